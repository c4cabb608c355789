"""A subject is the path of a darkirc binary, or InspIRCd."""

from harness.irc import Client, rest
from harness.servers import Inspircd, Node

INSPIRCD = "inspircd"
UNLIMITED = "event_graph.flood_limit = 100000000\ndelivery.max_queued = 50000"


def conversation(subject, cleanup, extra=""):
    """The first and the middle of three nodes in a chain, and a client at each end."""
    if subject is INSPIRCD:
        first = relay = last = Inspircd(cleanup).start()
    else:
        first = Node(cleanup, subject).start(extra=extra).linked(0)
        relay = Node(cleanup, subject).start(first, extra).linked(1)
        last = Node(cleanup, subject).start(relay, extra).linked(1)
    clients = Client(first, "alice"), Client(last, "bob")
    rest(clients, 1)
    return first, relay, clients
