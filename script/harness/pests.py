"""Peers that misbehave towards one node on loopback, each in one way, again and again."""

import contextlib
import os
import random
import socket
import struct
import threading
import time

from .wire import HOUR_MS, NULL, Chains, Event, Peer, frame, frame_head, listed, privmsg, slot_name, slot_of, u64

MIB = 1 << 20
LARGEST_REPLY = 7 * MIB
# A connection lasts no longer than this, which also bounds the script's own memory.
LIFE_SECONDS = 20
COMMANDS = [
    b"EventGraph::" + name
    for name in b"EventPut StaticPut EventPutStatus TipReq TipRep HeaderReq HeaderRep EventReq EventRep RangeReq RangeRep".split()
] + [b"addr", b"getaddr", b"ping", b"version", b"unknown"]


class Pest:
    """One connection. Each way of misbehaving is a method that returns when its time is up."""

    # What the pests have given the node, so that others can ask for it.
    large_ids = [NULL]

    def __init__(self, sock, clock):
        self.socket, self.clock, self.end = sock, clock, time.monotonic() + random.uniform(0.5, 1) * LIFE_SECONDS

    def now_ms(self):
        return int(self.clock.now() * 1000)

    def rounds(self, pause):
        while time.monotonic() < self.end:
            yield
            time.sleep(pause)

    def peer(self, chains=None):
        """It reads only if it has something to serve."""
        peer = Peer(self.socket, self.clock.now())
        if chains:
            peer.serve_in_background(chains)
        return peer

    def ask_without_reading(self):
        peer = self.peer()
        for _ in self.rounds(0.05):
            name = slot_name(slot_of(self.now_ms()) - random.choice([0, 0, 1, 2, 3]) * HOUR_MS)
            requests = [
                frame(b"EventGraph::HeaderReq", name + listed([])),
                frame(b"EventGraph::EventReq", listed(self.large_ids[-16:])),
                frame(b"EventGraph::RangeReq", name + u64(0) + NULL + b"\0" + struct.pack("<I", 4096)),
            ]
            peer.send(random.choice(requests) * 10)

    def trickle(self):
        peer, length = self.peer(), random.choice([100_000, MIB, LARGEST_REPLY])
        burst, drip = random.choice([(0, 1), (0, 32 << 10), (length - 100, 1)])
        peer.send(frame_head(b"EventGraph::EventRep", length) + bytes(burst))
        for _ in zip(self.rounds(0.5), range((length - burst - 1) // drip)):
            peer.send(bytes(drip))

    def offer_endless_tips(self):
        chains, tag = Chains(), os.urandom(8).hex().encode()
        slot = slot_of(self.now_ms()) - random.choice([0, 0, 0, 1, 5]) * HOUR_MS
        grow = lambda: chains.extend(slot, (privmsg(b"#noise", tag) for _ in range(2000)))
        grow()
        peer = self.peer(chains)
        for _ in self.rounds(1):
            peer.send(grow().put())

    def put_large_events(self):
        peer = self.peer(Chains())
        for _ in self.rounds(0.5):
            event = Event.genesis(slot_of(self.now_ms())).child(self.now_ms(), os.urandom(MIB))
            peer.send(event.put())
            Pest.large_ids = [*self.large_ids[-15:], event.id]

    def put_orphans(self):
        """It supplies ever more ancestors, none of which leads anywhere, or else says nothing."""
        chains, size = Chains(), random.choice([100, 50_000, MIB])
        peer = self.peer(random.choice([chains, None]))
        for _ in self.rounds(0.5):
            event, family = Event(self.now_ms(), os.urandom(32), 2, b"orphan"), {}
            for _ in range(min(200, 9 * MIB // size)):
                family[event.id] = event
                event = event.child(self.now_ms(), bytes(size))
            chains.by_id = family
            peer.send(event.put())

    def send_garbage(self):
        peer = self.peer()
        for _ in self.rounds(0.05):
            peer.send(frame(random.choice(COMMANDS), os.urandom(random.choice([0, 34, 300, 70_000, 2 * MIB]))))

    def linger_in_the_handshake(self):
        self.socket.sendall(frame(b"early", bytes(120_000)))
        time.sleep(random.uniform(0, 3))

    def come_and_go(self):
        self.peer().send(frame(b"EventGraph::HeaderReq", slot_name(slot_of(self.now_ms())) + listed([])))
        time.sleep(0.05)


CROWD = {
    Pest.ask_without_reading: 26,
    Pest.trickle: 12,
    Pest.offer_endless_tips: 4,
    Pest.put_large_events: 3,
    Pest.put_orphans: 6,
    Pest.send_garbage: 3,
    Pest.linger_in_the_handshake: 4,
    Pest.come_and_go: 2,
}


def pester(port, clock, connections):
    """Runs the crowd until this process is ended, and counts its connections."""

    def persist(misbehave):
        while True:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), LIFE_SECONDS) as sock:
                with connections.get_lock():
                    connections.value += 1
                try:
                    misbehave(Pest(sock, clock))
                finally:
                    sock.shutdown(socket.SHUT_RDWR)
            time.sleep(0.1)

    for misbehave, count in CROWD.items():
        for _ in range(count):
            threading.Thread(target=persist, args=[misbehave]).start()
