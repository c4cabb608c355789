//! Sharing out the room in a DAG, so that no peer can fill it for everyone.
//!
//! A plain quota for each peer would not do. An honest relay brings all that a filler gave it, and
//! honest events descend from that. So most of the room is free for all, up to a *waterline* that
//! rises through the hour and is the same on every node: what one node has taken below it, the next
//! can take too. The room above it is the *reserve*, which is for keeping up with chat. A peer gets
//! only a part of what is left there, and owes that until the waterline has risen past it.
//!
//! Amounts are fractions of a DAG's capacity, in events or in bytes, whichever is nearer its limit.

use std::collections::BTreeMap;

use super::connection::Connection;
use crate::clock::Now;
use crate::event_graph::dag::LARGE_BYTES;
use crate::event_graph::event::HEADER_BYTES;
use crate::event_graph::graph::Graph;
use crate::event_graph::{DagId, SLOT_MS, Slot};
use crate::net::PeerName;

/// The waterline when a slot opens, and when it closes. The static DAG has the second.
const FIRST_WATERLINE: f64 = 5.0 / 8.0;
const LAST_WATERLINE: f64 = 7.0 / 8.0;

/// A peer may owe this many times what it leaves to the others. A put gets the most, so that chat
/// still passes through a relay that has had to fetch all it may.
const PUT_WEIGHT: f64 = 7.0;
const FETCH_WEIGHT: f64 = 3.0;
const NEWCOMERS_WEIGHT: f64 = 1.0;

/// The part of the reserve for all inbound peers together, since connections are free.
const INBOUND_PART: f64 = 1.0 / 2.0;
/// One that owes less than `QUIET_DEBT` of the reserve may go on to this part. Both parts are within
/// what a node that has dialled us will fetch.
const QUIET_INBOUND_PART: f64 = 11.0 / 16.0;
const QUIET_DEBT: f64 = 1.0 / 256.0;

/// How long a peer that dialled us after the waterline was reached counts as a newcomer.
const NEWCOMER_MS: u64 = 60_000;
/// A debt this small is forgotten.
const TRIFLE: f64 = 1e-9;

/// How an event comes.
#[derive(Clone, Copy)]
pub(super) enum Way {
    /// It was put, and its parents are here.
    Put,
    /// It was fetched. The peer has this many more for us, of about this size each.
    Fetch { more_events: usize, mean_bytes: usize },
    /// It was fetched, and no end is in sight.
    Bulk,
}

/// The room that a peer asks for.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub dag: DagId,
    /// The size of the event's content and proof.
    pub bytes: usize,
    pub way: Way,
}

/// Who owes for room in the reserve.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Debtor {
    Dialled(PeerName),
    Inbound(PeerName),
    /// They share one debt, so that reconnecting gains nothing.
    Newcomers,
}

/// The use of one DAG's reserve.
struct Ledger {
    /// When an event first did not fit below the waterline.
    since_ms: u64,
    debts: BTreeMap<Debtor, f64>,
}

#[derive(Default)]
pub(super) struct Room {
    ledgers: BTreeMap<DagId, Ledger>,
}

impl Room {
    /// Whether the peer may have what it claims. Nothing is taken yet.
    pub fn admits(&mut self, graph: &Graph, conn: &Connection, claim: Claim, now: Now) -> bool {
        if graph.is_full(claim.dag) {
            return false;
        }
        let waterline = waterline(claim.dag, now);
        // A user who lets one peer put a whole DAG in a minute wants no shares.
        let is_shared = graph.settings.flood_limit < graph.settings.max_slot_events;
        if !is_shared || level(graph, claim.dag, 1, claim.bytes) <= waterline {
            return true;
        }
        let ledger = self.ledgers.entry(claim.dag);
        let ledger = ledger.or_insert(Ledger { since_ms: now.mono_ms, debts: BTreeMap::new() });
        let Some(Terms { events, bytes, weight }) = terms(conn, claim, now) else { return false };
        let before = level(graph, claim.dag, 0, 0).max(waterline);
        let after = level(graph, claim.dag, events, bytes);
        ledger.forgive_down_to(before - waterline);

        let debtor = ledger.debtor(conn, now);
        let weight = if debtor == Debtor::Newcomers { NEWCOMERS_WEIGHT } else { weight };
        let debt = ledger.debts.get(&debtor).unwrap_or(&0.0) + after - before;
        let leaves_enough = |left: f64| debt <= weight * left;
        if !conn.profile.inbound {
            return leaves_enough(1.0 - after);
        }
        let reserve = 1.0 - waterline;
        let is_quiet = debtor != Debtor::Newcomers && debt <= QUIET_DEBT * reserve;
        let part = if is_quiet { QUIET_INBOUND_PART } else { INBOUND_PART };
        let inbound_debt = ledger.inbound_debt() + after - before;
        leaves_enough(1.0 - after) && leaves_enough(part * reserve - inbound_debt)
    }

    /// Notes that an event which was admitted has been stored.
    pub fn charge(&mut self, graph: &Graph, conn: &Connection, claim: Claim, now: Now) {
        let Some((ledger, dag)) = self.ledgers.get_mut(&claim.dag).zip(graph.dag(claim.dag)) else {
            return;
        };
        let bytes_before = dag.bytes().saturating_sub(HEADER_BYTES + claim.bytes);
        let before = fraction(graph, dag.id, dag.len().saturating_sub(1), bytes_before);
        let taken = level(graph, dag.id, 0, 0) - before.max(waterline(dag.id, now));
        if taken > 0.0 {
            *ledger.debts.entry(ledger.debtor(conn, now)).or_default() += taken;
        }
    }

    /// Forgets the DAGs that have expired.
    pub fn prune(&mut self, graph: &Graph) {
        self.ledgers.retain(|&dag, _| graph.dag(dag).is_some());
    }
}

impl Ledger {
    fn debtor(&self, conn: &Connection, now: Now) -> Debtor {
        let met_ms = conn.met.mono_ms;
        if !conn.profile.inbound {
            Debtor::Dialled(conn.identity.name())
        } else if met_ms > self.since_ms && now.mono_ms < met_ms + NEWCOMER_MS {
            Debtor::Newcomers
        } else {
            Debtor::Inbound(conn.identity.name())
        }
    }

    fn inbound_debt(&self) -> f64 {
        let inbound = self.debts.iter().filter(|(debtor, _)| !matches!(debtor, Debtor::Dialled(_)));
        inbound.map(|(_, debt)| debt).sum()
    }

    /// Lessens all debts alike, until together they are what still lies above the waterline.
    fn forgive_down_to(&mut self, total: f64) {
        let owed: f64 = self.debts.values().sum();
        if owed > total + TRIFLE {
            self.debts.retain(|_, debt| {
                *debt *= total / owed;
                *debt > TRIFLE
            });
        }
    }
}

/// What must fit in the reserve for a claim to be admitted.
struct Terms {
    events: usize,
    bytes: usize,
    weight: f64,
}

/// `None` if the claim gets nothing of the reserve.
fn terms(conn: &Connection, claim: Claim, now: Now) -> Option<Terms> {
    let alone = Terms { events: 1, bytes: claim.bytes, weight: FETCH_WEIGHT };
    let is_open = claim.dag == Slot::at(now.wall_ms).into();
    match claim.way {
        _ if is_open && claim.bytes >= LARGE_BYTES => None,
        Way::Put => Some(Terms { weight: PUT_WEIGHT, ..alone }),
        // Any part of history is worth having, and the waterline rises no further there.
        _ if !is_open && !conn.profile.inbound => Some(alone),
        // Chat builds on the newest events, so a fetch that stops short of those is of no use.
        Way::Fetch { more_events, mean_bytes } => Some(Terms {
            events: more_events.saturating_add(1),
            bytes: more_events.saturating_mul(mean_bytes).saturating_add(claim.bytes),
            ..alone
        }),
        Way::Bulk => None,
    }
}

fn waterline(dag: DagId, now: Now) -> f64 {
    let age_ms = dag.slot().map_or(SLOT_MS, |slot| now.wall_ms.saturating_sub(slot.start_ms()));
    let elapsed = age_ms.min(SLOT_MS) as f64 / SLOT_MS as f64;
    FIRST_WATERLINE + elapsed * (LAST_WATERLINE - FIRST_WATERLINE)
}

/// How full a DAG is with this many more events, which have this much content.
fn level(graph: &Graph, id: DagId, events: usize, bytes: usize) -> f64 {
    let (held, held_bytes) = graph.dag(id).map_or((0, 0), |dag| (dag.len(), dag.bytes()));
    let bytes =
        events.saturating_mul(HEADER_BYTES).saturating_add(bytes).saturating_add(held_bytes);
    fraction(graph, id, held.saturating_add(events), bytes)
}

fn fraction(graph: &Graph, id: DagId, events: usize, bytes: usize) -> f64 {
    let capacity = graph.capacity(id);
    let by_events = events as f64 / capacity.events.max(1) as f64;
    by_events.max(bytes as f64 / capacity.bytes.max(1) as f64)
}
