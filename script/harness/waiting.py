"""Ports, and waiting for things to happen."""

import contextlib
import socket
import sys
import time

PATIENCE = 180


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def until(what, probe, pause=0.002):
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting until {what}")
        time.sleep(pause)
    return found


def connect(port):
    def attempt():
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port))

    return until(f"port {port} is open", attempt)
