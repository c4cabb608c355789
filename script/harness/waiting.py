"""Ports, and waiting for things to happen."""

import contextlib
import itertools
import random
import socket
import sys
import time

PATIENCE = 180
# Below those that the system gives to outgoing connections, one of which could take a port before its server does.
PORTS = itertools.cycle(random.sample(range(20_000, 30_000), 10_000))


def is_free(port):
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def free_ports(count):
    return list(itertools.islice(filter(is_free, PORTS), count))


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
