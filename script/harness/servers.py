"""Real servers on loopback, each in a directory of its own."""

import contextlib
import json
import os
import pathlib
import re
import signal
import subprocess
import sys
import tempfile
import time

from .waiting import connect, free_ports, until


def stop_servers_on_sigterm():
    """They have sessions of their own, so only an orderly exit stops them."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))


class Server:
    def __init__(self, cleanup):
        self.cleanup, self.process = cleanup, None
        self.home = pathlib.Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="darkirc-script-")))
        self.irc, self.p2p, self.rpc = free_ports(3)
        cleanup.callback(self.stop)

    def run(self, command, config, environment=()):
        (self.home / "config").write_text(config)
        with open(self.home / "log", "a") as log:
            self.process = subprocess.Popen(
                [*command, "--config", self.home / "config"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, "HOME": str(self.home), "FAKETIME_DONT_FAKE_MONOTONIC": "1", **dict(environment)},
                start_new_session=True,
            )
        return self

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            # Under faketime the server is a child, and the wrapper exits after it.
            children = pathlib.Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
            os.kill(int(children[0]) if children else self.process.pid, how)
            self.process.wait()

    def mib(self, field="VmRSS"):
        status = pathlib.Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024

    def disk_mib(self):
        blocks = 0
        for file in (self.home / "db").rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                blocks += file.stat().st_blocks
        return blocks / 2048

    def settled(self):
        """Waits until it has done what it was given."""

        def is_idle():
            before = sum(self.cpu_seconds().values())
            time.sleep(0.5)
            return abs(sum(self.cpu_seconds().values()) - before) < 0.01

        until("the node is idle", is_idle)
        return self

    def cpu_seconds(self):
        seconds = {}
        for thread in pathlib.Path(f"/proc/{self.process.pid}/task").glob("*/schedstat"):
            with contextlib.suppress(OSError):
                seconds[thread] = int(thread.read_text().split()[0]) / 1e9
        return seconds


class Node(Server):
    def __init__(self, cleanup, binary, wrapper=(), environment=()):
        """`wrapper` is a command that becomes the node, and so gives it its process id."""
        super().__init__(cleanup)
        self.binary, self.wrapper, self.environment = binary, wrapper, environment

    def start(self, peer=None, extra="", synced=True, hours_ago=0, seed=None, net="outbound_connections = 0"):
        peers, seeds, own = ([f"tcp://127.0.0.1:{node.p2p}"] if node else [] for node in (peer, seed, self))
        config = f"""irc_listen = "tcp://127.0.0.1:{self.irc}"
            rpc.rpc_listen = "tcp://127.0.0.1:{self.rpc}"
            datastore = "{self.home}/db"
            skip_dag_sync = {json.dumps(synced)}
            autojoin = []
            {extra}
            [net]
            localnet = true
            {net}
            active_profiles = ["tcp"]
            profiles.tcp = {{ seeds = {seeds}, peers = {peers}, inbound = {own}, external_addrs = {own if seed else []} }}"""
        clock = ["faketime", "-f", f"-{hours_ago}h"] if hours_ago else []
        return self.run([*self.wrapper, *clock, self.binary], config, self.environment)

    def status(self):
        with connect(self.rpc) as rpc:
            rpc.sendall(b'{"jsonrpc": "2.0", "id": 1, "method": "node.status", "params": []}\n')
            return json.loads(rpc.makefile().readline())["result"]

    def linked(self, peers):
        until("the nodes are linked", lambda: self.status()["peers"] == peers)
        return self

    def receipted(self):
        until("every message is receipted", lambda: not self.status()["undelivered"])


class Inspircd(Server):
    def start(self):
        config = f"""<server name="bench.invalid" description="bench" network="bench">
            <bind address="127.0.0.1" port="{self.irc}" type="clients">
            <connect allow="*" resolvehostnames="no" fakelag="no" threshold="100000000" commandrate="1000000000"
                     recvq="64M" softsendq="64M" hardsendq="64M" pingfreq="600">
            <performance netbuffersize="65534">
            <path runtimedir="{self.home}" datadir="{self.home}" logdir="{self.home}">"""
        return self.run(["inspircd", "--nofork", "--nopid", "--nolog", "--runasroot"], config)

    def receipted(self):
        """It gives no receipts."""
