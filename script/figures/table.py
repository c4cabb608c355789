"""The figures that are compared with the released build.

Each function takes all the subjects, and returns for each a number for every row that it fills, or None.
"""

import contextlib
import functools
import signal
import statistics
import time

from harness.irc import Client, pump, rest, transfer
from harness.servers import Node
from harness.waiting import until
from harness.wire import HOUR_MS, Chains, Supplier, privmsg, slot_of

from .subjects import INSPIRCD, UNLIMITED, conversation

FLOW_LINES = 20_000
FLOW_RUNS = 7
TYPED_LINES = 11
TYPING_SECONDS = 2
DAY_EVENTS = 480_000


def in_turn(measure):
    def measure_all(subjects):
        results = []
        for subject in subjects:
            with contextlib.ExitStack() as cleanup:
                results.append(measure(subject, cleanup))
        return results

    return measure_all


@in_turn
def one_flow(subject, cleanup):
    first, relay, clients = conversation(subject, cleanup, UNLIMITED)
    # One server would write each line to a third client as well.
    bystanders = [] if subject is INSPIRCD else [Client(relay, "carol")]
    rest([*clients, *bystanders], 1)
    seconds = transfer(*clients, FLOW_LINES, bystanders)
    clients[1].check(FLOW_LINES)
    first.receipted()
    return FLOW_LINES / seconds


def flow(subjects):
    """One run is over in a second or two, and can be off by a third."""
    runs = [one_flow(subjects) for _ in range(FLOW_RUNS)]
    return [[statistics.median(rates)] for rates in zip(*runs)]


def latency(subjects):
    """The subjects take turns, so that they share the waiting and the machine's moods."""
    with contextlib.ExitStack() as cleanup:
        chats = [conversation(subject, cleanup)[1:] for subject in subjects]
        everyone = [client for relay, clients in chats for client in (*clients, Client(relay, "carol"))]
        rest(everyone, 1)
        samples = [[] for _ in chats]
        for _ in range(TYPED_LINES):
            for (_, clients), times in zip(chats, samples):
                times.append(transfer(*clients, 1) * 1000)
                rest(everyone, TYPING_SECONDS / len(chats))
        for _, clients in chats:
            clients[1].check(TYPED_LINES)
        return [[statistics.median(times), relay.mib()] for (relay, _), times in zip(chats, samples)]


@functools.lru_cache(maxsize=1)
def chat(open_slot, hours, per_hour):
    chains = Chains()
    for hour in range(hours):
        numbers = range(hour * per_hour, (hour + 1) * per_hour)
        lines = (privmsg(b"#bench", b"line %d and some forty more bytes, as chat has" % n) for n in numbers)
        chains.extend(open_slot - (hours - 1 - hour) * HOUR_MS, lines)
    return chains


def holding(node, count):
    until(f"the node holds {count} events", lambda: node.status()["events"] == count, pause=0.02)
    return node


def filled(subject, cleanup, hours, per_hour, extra=""):
    """A node that has fetched this much chat from a scripted peer, and is done with it."""
    # A turn of the hour would drop events that the figure counts on.
    while time.time() % 3600 > 3600 - 240:
        time.sleep(1)
    supplier = Supplier(cleanup, chat(slot_of(int(time.time() * 1000)), hours, per_hour))
    node = Node(cleanup, subject).start(supplier, f"{UNLIMITED}\n{extra}", synced=False)
    return holding(node, hours * per_hour).settled()


@in_turn
def day(subject, cleanup):
    if subject is INSPIRCD:
        return None
    empty_mib = Node(cleanup, subject).start().linked(0).settled().mib()
    node = filled(subject, cleanup, 24, DAY_EVENTS // 24)
    bytes_each = lambda: (node.settled().mib() - empty_mib) * 2**20 / DAY_EVENTS

    def restart(how):
        node.stop(how)
        start = time.perf_counter()
        holding(node.start(), DAY_EVENTS)
        return time.perf_counter() - start

    fetched = bytes_each()
    after_kill = restart(signal.SIGKILL)
    node.settled()
    after_stop = restart(signal.SIGTERM)
    return [fetched, bytes_each(), after_stop, after_kill]


def joining(hours, per_hour):
    @in_turn
    def join(subject, cleanup):
        if subject is INSPIRCD:
            return None
        extra = f"history_retention_dags = {max(hours, 24)}\ndags_count = {max(hours, 24)}"
        holder = filled(subject, cleanup, hours, per_hour, extra)
        holder.stop()
        holder.start(extra=extra).linked(0).settled()
        start = time.perf_counter()
        reader = Client(Node(cleanup, subject).start(holder, extra, synced=False), "bob")
        pump([reader], lambda: len(reader.numbers) >= hours * per_hour)
        seconds = time.perf_counter() - start
        reader.check(hours * per_hour)
        return [seconds]

    return join


# For each figure, its function, and the heading and format of each of its rows.
FIGURES = {
    "flow": (flow, [("lines a second through three nodes", "{:,.0f}")]),
    "latency": (latency, [("client to client, median", "{:.2f} ms"), ("a quiet relay's memory", "{:.1f} MiB")]),
    "day": (
        day,
        [
            ("memory for each of 480,000 events, as fetched", "{:.0f} bytes"),
            ("the same after a restart", "{:.0f} bytes"),
            ("restart with them, after a clean stop", "{:.2f} s"),
            ("the same after kill -9", "{:.2f} s"),
        ],
    ),
    "month": (joining(720, 50), [("joining 720 hours of 50 messages", "{:.2f} s")]),
    "hour": (joining(1, 100_000), [("joining one hour of 100,000", "{:.2f} s")]),
}
