"""The peer protocol, as much as it takes to offer a node events and to pester it."""

import bisect
import contextlib
import io
import socket
import struct
import threading
import time

from blake3 import blake3

MAGIC = bytes([251, 229, 199, 181])
HOUR_MS = 3_600_000
NULL = bytes(32)
MAX_HEADERS = 4096


def u64(number):
    return struct.pack("<Q", number)


def varint(number):
    if number < 0xFD:
        return bytes([number])
    return b"\xfd" + struct.pack("<H", number) if number <= 0xFFFF else b"\xfe" + struct.pack("<I", number)


def counted(data):
    return varint(len(data)) + data


def listed(items):
    return varint(len(items)) + b"".join(items)


def frame_head(command, length):
    return MAGIC + counted(command) + varint(length)


def frame(command, payload):
    return frame_head(command, len(payload)) + payload


def slot_of(wall_ms):
    return wall_ms - wall_ms % HOUR_MS


def slot_name(slot):
    return counted(b"%d" % slot)


def privmsg(channel, text):
    return b"\0\0" + counted(channel) + counted(b"script") + counted(text)


def read_varint(stream):
    first = read_exactly(stream, 1)[0]
    return first if first < 0xFD else int.from_bytes(read_exactly(stream, 2 << (first - 0xFD)), "little")


def read_counted(stream):
    return read_exactly(stream, read_varint(stream))


def read_exactly(stream, count):
    data = stream.read(count)
    if len(data) < count:
        raise ConnectionError("the node hung up")
    return data


class Event:
    __slots__ = ("timestamp", "layer", "header", "id", "encoded")

    def __init__(self, timestamp, parent_id, layer, content):
        self.timestamp, self.layer = timestamp, layer
        self.header = u64(timestamp) + parent_id + 4 * NULL + u64(layer) + blake3(content).digest()
        self.id = blake3(self.header).digest()
        self.encoded = self.header + counted(content)

    @classmethod
    def genesis(cls, slot):
        return cls(slot, NULL, 0, b"darkirc-v1")

    def child(self, timestamp, content):
        return Event(timestamp, self.id, self.layer + 1, content)

    def put(self):
        return frame(b"EventGraph::EventPut", self.encoded + counted(b""))


class Chains:
    """One chain of events in each of some slots."""

    def __init__(self):
        self.slots, self.by_id = {}, {}

    def extend(self, slot, contents):
        """Each event is stamped a millisecond after its parent, so that time and layer agree."""
        chain = self.slots.setdefault(slot, [Event.genesis(slot)])
        for content in contents:
            event = chain[-1].child(chain[-1].timestamp + 1, content)
            chain.append(event)
            self.by_id[event.id] = event
        return chain[-1]

    def named(self, name):
        return self.slots.get(int(name), []) if name.isdigit() else []

    def tips(self, request):
        chain = self.named(read_counted(request))
        return listed([u64(tip.layer) + listed([tip.id]) for tip in chain[-1:]])

    def headers(self, request):
        chain, known = self.named(read_counted(request)), 0
        for _ in range(read_varint(request)):
            layer = int.from_bytes(request.read(8), "little")
            ids = [request.read(32) for _ in range(read_varint(request))]
            if layer < len(chain) and chain[layer].id in ids:
                known = max(known, layer)
        return listed([event.header for event in chain[known + 1 : known + 1 + MAX_HEADERS]])

    def events(self, request):
        ids = [request.read(32) for _ in range(read_varint(request))]
        return self.page([self.by_id[id] for id in ids if id in self.by_id])

    def range(self, request):
        """Only forwards, which is how a node asks."""
        chain = self.named(read_counted(request))
        timestamp, id, _, limit = struct.unpack("<Q32s?I", request.read(45))
        start = max(1, bisect.bisect_right(chain, (timestamp, id), key=lambda event: (event.timestamp, event.id)))
        page = chain[start : start + limit]
        cursor = u64(page[-1].timestamp) + page[-1].id if page else u64(timestamp) + id
        return self.page(page) + cursor + bytes([start + limit >= len(chain)])

    @staticmethod
    def page(events):
        return listed([event.encoded for event in events]) + listed([counted(b"")] * len(events))


class Peer:
    """A connection whose handshake has been sent. It reads only when asked to."""

    def __init__(self, sock, wall_secs=None):
        self.socket, self.stream, self.sending = sock, sock.makefile("rb"), threading.Lock()
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        version, name = u64(0) + u64(5) + u64(1) + counted(b"") * 2, counted(b"darkirc")
        features = listed([counted(b"event_put_status") + struct.pack("<I", 1)])
        clock, receiver = u64(int(wall_secs or time.time())), counted(b"tcp://127.0.0.1:1")
        self.send(frame(b"version", counted(b"") + name + version + clock + receiver + b"\0\0" + features))
        self.send(frame(b"verack", version + name))

    def send(self, data):
        with self.sending:
            self.socket.sendall(data)

    def serve(self, chains):
        """Answers requests until the connection ends."""
        answers = {
            b"ping": (b"pong", lambda request: request.read()),
            b"EventGraph::TipReq": (b"EventGraph::TipRep", chains.tips),
            b"EventGraph::HeaderReq": (b"EventGraph::HeaderRep", chains.headers),
            b"EventGraph::EventReq": (b"EventGraph::EventRep", chains.events),
            b"EventGraph::RangeReq": (b"EventGraph::RangeRep", chains.range),
        }
        with contextlib.suppress(OSError, ValueError):
            while read_exactly(self.stream, len(MAGIC)):
                command, payload = read_counted(self.stream), read_counted(self.stream)
                if command in answers:
                    reply, answer = answers[command]
                    self.send(frame(reply, answer(io.BytesIO(payload))))

    def serve_in_background(self, chains):
        threading.Thread(target=self.serve, args=[chains], daemon=True).start()


class Supplier:
    """A port on which whoever dials is served `chains`."""

    def __init__(self, cleanup, chains):
        self.listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.p2p = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, args=[chains], daemon=True).start()

    def accept(self, chains):
        with contextlib.suppress(OSError):
            while True:
                Peer(self.listener.accept()[0]).serve_in_background(chains)
