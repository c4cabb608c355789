"""Figures that are measured on request. Each describes one subject in words."""

import contextlib
import re
import statistics
import subprocess
import sys
import time

from harness.irc import Client, pump, rest, transfer
from harness.servers import Node
from harness.waiting import PATIENCE, until

from .subjects import INSPIRCD, UNLIMITED, conversation

LINES_AN_HOUR = 50_000
HISTORY_LINES = 1_000_000
IDLE_SECONDS = 20


def paste(subject, cleanup):
    _, _, clients = conversation(subject, cleanup)
    seconds = transfer(*clients, 150)
    clients[1].check(150)
    return f"all 150 in {seconds * 1000:.1f} ms"


def idle(subject, cleanup):
    _, relay, clients = conversation(subject, cleanup)
    clients += (Client(relay, "carol"),)
    transfer(*clients[:2], 10)
    rest(clients, 2)
    before = relay.cpu_seconds()
    rest(clients, IDLE_SECONDS)
    used = sum(seconds - before.get(thread, 0) for thread, seconds in relay.cpu_seconds().items())
    return f"{relay.mib():.1f} MiB, {used / IDLE_SECONDS:.3%} of a core"


def fill(holder, hours_ago, per_hour, extra="", padding=b""):
    """Has another node send `holder` numbered lines in each of these past hours."""
    for hour, age in enumerate(hours_ago):
        with contextlib.ExitStack() as cleanup:
            held = holder.start(extra=f"{UNLIMITED}\n{extra}", hours_ago=age).linked(0).status()["events"]
            author = Node(cleanup, holder.binary).start(holder, f"{UNLIMITED}\ndags_count = 1", hours_ago=age).linked(1)
            typist = Client(author, "alice")
            numbers = range(hour * per_hour, (hour + 1) * per_hour)
            typist.unsent += b"".join(b"PRIVMSG #bench :line %d%s\r\n" % (n, padding) for n in numbers)
            pump([typist], lambda: not typist.unsent)
            until("the hour is held", lambda: holder.status()["events"] >= held + per_hour)
        holder.stop()


def sync(subject, cleanup, per_hour=200):
    if subject is INSPIRCD:
        return "no history"
    holder = Node(cleanup, subject)
    fill(holder, range(23, -1, -1), per_hour)
    holder.start().linked(0)

    start = time.perf_counter()
    node = Node(cleanup, subject).start(holder, synced=False)
    reader = Client(node, "bob")
    pump([reader], lambda: len(reader.numbers) >= 24 * per_hour)
    seconds = time.perf_counter() - start
    reader.check(24 * per_hour)
    return f"all {24 * per_hour:,} in {seconds:.2f} s, {node.mib():.0f} MiB"


class Pager(Client):
    """A client that fetches history itself, and keeps the ids that it is given."""

    def __init__(self, server):
        self.ids = []
        super().__init__(server, "bob", "CAP REQ :draft/chathistory message-tags\r\nCAP END\r\n")

    def take(self, lines):
        self.ids += re.findall(rb"msgid=(\w+)", lines)

    def ask(self, command):
        """Milliseconds until the whole answer has come."""
        self.numbers, self.ids, pongs = [], [], self.pongs
        self.unsent += command + b"\r\nPING x\r\n"
        start = time.perf_counter()
        pump([self], lambda: self.pongs > pongs)
        return (time.perf_counter() - start) * 1000


def history(subject, cleanup):
    if subject is INSPIRCD:
        return "no history"
    # The events expire after an hour, so that the figures are the message store's.
    node, extra = Node(cleanup, subject), 'history_retention_dags = 1\ndags_count = 1\nhistory.public_days = "forever"'
    hours = HISTORY_LINES // LINES_AN_HOUR
    fill(node, range(2 * hours, 0, -2), LINES_AN_HOUR, extra, b" and some forty more bytes, as chat has")
    node.start(extra=extra).linked(0).stop()

    start = time.perf_counter()
    reader = Pager(node.start(extra=extra))
    seconds = time.perf_counter() - start
    samples = []
    for age in range(2 * hours, 0, -2):
        when = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(time.time() - (age - 1) * 3600))
        samples.append(reader.ask(b"CHATHISTORY BEFORE #bench timestamp=%s 100" % when.encode()))
        samples.append(reader.ask(b"CHATHISTORY BEFORE #bench msgid=%s 100" % reader.ids[0]))
        end = (hours - age // 2 + 1) * LINES_AN_HOUR - 100
        if list(map(int, reader.numbers)) != list(range(end - 100, end)):
            sys.exit(f"the page before line {end} is wrong")
    paged_mib = node.mib()
    search = reader.ask(b"SEARCH absent") / 1000
    empty = Node(cleanup, subject).start(extra=extra)
    Pager(empty)
    disk = node.disk_mib()
    return (
        f"start {seconds:.2f} s, page {statistics.median(samples):.1f} ms (worst {max(samples):.1f}), "
        f"{paged_mib - empty.mib():.1f} MiB more than empty; search {search:.1f} s, then {node.mib() - empty.mib():.1f} MiB more; "
        f"{disk:.0f} MiB on disk"
    )


def mesh(subject, cleanup):
    if subject is INSPIRCD:
        return "no discovery"
    seed = Node(cleanup, subject).start(net="outbound_connections = 0\ninbound_connections = 64").linked(0)
    start = time.perf_counter()
    nodes = [Node(cleanup, subject).start(seed=seed, net="outbound_connections = 4") for _ in range(20)]
    until("the mesh forms", lambda: all(node.status()["peers"] >= 4 for node in nodes))
    return f"in {time.perf_counter() - start:.1f} s"


def proving(subject, cleanup, count=20):
    if subject is INSPIRCD:
        return "no proofs"
    identity = subprocess.run([subject, "--gen-rln-identity"], capture_output=True, check=True).stdout
    secret, commitment = (line.split()[-1] for line in identity.splitlines())
    author, reader = Node(cleanup, subject), Node(cleanup, subject)
    (author.home / "members").write_bytes(commitment)
    extra = f'rln_enabled = true\nrln.members = "{author.home}/members"'
    net = "outbound_connections = 0\nmagic_bytes = [1, 2, 3, 4]"
    reader.start(author.start(extra=extra, net=net), extra, net=net).linked(1)
    alice, bob = clients = Client(author, "alice"), Client(reader, "bob")
    alice.unsent += b"PRIVMSG NickServ :IMPORT me %s\r\n" % secret
    alice.unsent += b"".join(b"PRIVMSG #bench :line %d\r\n" % n for n in range(count))
    rest(clients, 0.1)
    samples, deadline = [], time.monotonic() + PATIENCE
    while len(bob.numbers) < count and time.monotonic() < deadline:
        alice.unsent += b"PING x\r\n"
        start = time.perf_counter()
        pump(clients, lambda: alice.pongs > len(samples))
        samples.append((time.perf_counter() - start) * 1000)
        rest(clients, 0.02)
    bob.check(count)
    return f"median {statistics.median(samples):.2f} ms, worst {max(samples):.2f} ms"


FIGURES = {
    "paste": paste,
    "idle": idle,
    "sync": sync,
    "sync10": lambda subject, cleanup: sync(subject, cleanup, 2000),
    "history": history,
    "mesh": mesh,
    "proving": proving,
}
