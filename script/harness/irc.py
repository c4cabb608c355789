"""An IRC client that sends and counts numbered lines in #bench."""

import re
import select
import socket
import sys
import time

from .waiting import PATIENCE, connect

NUMBERED = re.compile(rb"PRIVMSG #bench :line (\d+)")


class Client:
    """Works on whole buffers and in one thread, so that it costs little beside the server."""

    def __init__(self, server, nick, preamble=""):
        self.socket, self.partial, self.unsent, self.numbers, self.joined = connect(server.irc), b"", b"", [], False
        self.pongs = 0
        server.cleanup.enter_context(self.socket)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setblocking(False)
        self.unsent = f"{preamble}NICK {nick}\r\nUSER {nick} 0 * :{nick}\r\n".encode()
        pump([self], lambda: self.joined)

    def fileno(self):
        return self.socket.fileno()

    def write(self):
        self.unsent = self.unsent[self.socket.send(self.unsent) :]

    def read(self):
        data = self.socket.recv(1 << 20) or sys.exit("the server hung up")
        lines, _, self.partial = (self.partial + data).rpartition(b"\n")
        self.numbers += NUMBERED.findall(lines)
        self.take(lines)
        self.pongs += lines.count(b" PONG ")
        for token in re.findall(rb"\nPING (\S+)", b"\n" + lines):
            self.unsent += b"PONG " + token + b"\r\n"
        if not self.joined:
            self.unsent += b"JOIN #bench\r\n" if b" 001 " in lines else b""
            self.joined = b" 366 " in lines

    def take(self, lines):
        """For a subclass that wants more than the numbers."""

    def check(self, count):
        if list(map(int, self.numbers)) != list(range(count)):
            sys.exit(f"expected lines 0 to {count - 1} in order, got {len(self.numbers)} lines that are not")


def pump(clients, done):
    while not done():
        readable, writable, _ = select.select(clients, [c for c in clients if c.unsent], [], PATIENCE)
        if not readable and not writable:
            sys.exit("lines are missing")
        for client in readable:
            client.read()
        for client in writable:
            client.write()


def transfer(sender, receiver, count, bystanders=()):
    """Seconds until `count` more lines have gone from one to the other."""
    first = len(receiver.numbers)
    sender.unsent += b"".join(b"PRIVMSG #bench :line %d\r\n" % n for n in range(first, first + count))
    start = time.perf_counter()
    pump([sender, receiver, *bystanders], lambda: len(receiver.numbers) >= first + count)
    return time.perf_counter() - start


def rest(clients, seconds):
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        pump(clients, lambda: not any(client.unsent for client in clients))
        for client in select.select(clients, [], [], left)[0]:
            client.read()
