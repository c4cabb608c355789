//! What all of a peer's machines need to know about its connection.

use std::collections::BTreeMap;

use super::dialect::Dialect;
use super::rate::{MINUTE_MS, Window};
use super::shortage::LeftOut;
use crate::clock::Now;
use crate::event_graph::dag::{Ancestry, Index, LARGE_BYTES};
use crate::event_graph::proto::{EventPut, LIMIT_FEATURE, STATUS_FEATURE};
use crate::event_graph::{DagId, EventId, Slot};
use crate::net::Identity;

/// How many puts a legacy peer takes in a minute, and what we assume of a peer that does not say.
const DEFAULT_PUT_LIMIT: u32 = 200;
/// The KiB of large events that we put to one peer in about a minute. A slow link must manage it.
const LARGE_BUDGET_KIB: u32 = 2048;
/// How far a put's timestamp may be from a legacy peer's clock, the round trip included.
const FRESH_MS: u64 = 45_000;
/// How long a peer may take over a put, besides the round trip.
pub(super) const SETTLE_MS: u64 = 1000;
/// A legacy peer is asked for no events this close to its turn of the hour, plus the round trip.
const ROTATION_MARGIN_MS: u64 = 5000;

/// Names a connection for as long as the process runs. It says nothing of the peer's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub u64);

/// What the handshake told us.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerProfile {
    /// The features that it lists.
    pub features: Vec<(String, u32)>,
    /// Whether it dialled us.
    pub inbound: bool,
    /// Whether the connection may run over an anonymity network.
    pub anonymous: bool,
    /// Its clock minus ours.
    pub clock_offset_ms: i64,
    /// How long a reply may take.
    pub reply_timeout_ms: u64,
}

impl PeerProfile {
    fn feature(&self, wanted: &str) -> Option<u32> {
        self.features.iter().find(|(name, _)| name == wanted).map(|&(_, number)| number)
    }

    /// Whether it must be treated as darkirc 0.5.1, having not offered statuses.
    pub fn is_legacy(&self) -> bool {
        self.feature(STATUS_FEATURE.0).is_none_or(|version| version < STATUS_FEATURE.1)
    }
}

/// The size of a large put, and 0 for any other.
fn large_kib(put: &EventPut) -> u32 {
    let bytes = put.payload_bytes();
    if bytes >= LARGE_BYTES { (bytes >> 10) as u32 } else { 0 }
}

/// What we have lately put to a peer, of one kind.
#[derive(Default)]
struct Spent {
    puts: Window,
    large_kib: Window,
}

pub(super) struct Connection {
    pub id: PeerId,
    pub profile: PeerProfile,
    pub dialect: &'static Dialect,
    pub identity: Identity,
    /// When its clock was compared with ours.
    pub met: Now,
    /// We have asked for it to be closed.
    pub is_closing: bool,
    /// When one of its machines next has something to do.
    pub wake_ms: u64,
    /// How long its last answer about tips took. Until then, a third of the reply timeout.
    pub round_trip_ms: u64,
    /// It answers requests, so it is synced and takes puts.
    pub answers: bool,
    /// A legacy peer may be fetching from us until then. A put would go stale waiting behind that.
    pub fetching_until: u64,
    /// The last event of a slot that any machine has put.
    pub last_put: EventId,
    /// The DAGs whose tips a machine wants, and when.
    pub tips_wanted: BTreeMap<DagId, u64>,
    /// What it has shown that it holds, in the open slot and those with watched events.
    pub shown: BTreeMap<Slot, Ancestry>,
    /// The same for the static DAG.
    pub shown_static: Ancestry,
    /// The same in every closed slot, if we dialled it.
    pub shown_closed: BTreeMap<Slot, Ancestry>,
    /// Static events that it has put and that wait for a pull, since its tips may leave them out.
    pub static_puts: Vec<EventId>,
    /// What we have sent it, with the ancestors, in the slots with watched events.
    pub given: BTreeMap<Slot, Ancestry>,
    /// Where it has events that we had no room for.
    pub left_out: LeftOut,
    /// The KiB that we have served it.
    pub served: Window,
    /// The `event_put_limit` in its handshake.
    stated_limit: Option<u32>,
    /// Our puts, against its limit. It counts those of the static DAG apart.
    spent: Spent,
    spent_static: Spent,
}

impl Connection {
    pub fn new(id: PeerId, profile: PeerProfile, identity: Identity, now: Now) -> Self {
        Self {
            id,
            dialect: if profile.is_legacy() { &Dialect::LEGACY } else { &Dialect::OURS },
            round_trip_ms: profile.reply_timeout_ms / 3,
            stated_limit: profile.feature(LIMIT_FEATURE),
            profile,
            identity,
            met: now,
            is_closing: false,
            wake_ms: now.mono_ms,
            answers: false,
            fetching_until: 0,
            last_put: EventId::NULL,
            tips_wanted: BTreeMap::new(),
            shown: BTreeMap::new(),
            shown_static: Ancestry::default(),
            shown_closed: BTreeMap::new(),
            static_puts: Vec::new(),
            given: BTreeMap::new(),
            left_out: LeftOut::default(),
            served: Window::default(),
            spent: Spent::default(),
            spent_static: Spent::default(),
        }
    }

    /// Whether the time `at_ms` has come. If not, the peer is woken when it does.
    pub fn due(&mut self, at_ms: u64, now: Now) -> bool {
        if at_ms > now.mono_ms {
            self.wake_at(at_ms);
        }
        at_ms <= now.mono_ms
    }

    pub fn wake_at(&mut self, at_ms: u64) {
        self.wake_ms = self.wake_ms.min(at_ms);
    }

    /// Has the peer asked for a DAG's tips at `at_ms`, unless that will happen sooner.
    pub fn want_tips(&mut self, dag: DagId, at_ms: u64) {
        let planned = self.tips_wanted.entry(dag).or_insert(at_ms);
        *planned = at_ms.min(*planned);
        self.wake_at(at_ms);
    }

    pub fn has_shown(&self, slot: Slot, index: Index) -> bool {
        index == 0 || self.shown.get(&slot).is_some_and(|shown| shown.contains(index))
    }

    pub fn shown_in(&self, dag: DagId) -> Option<&Ancestry> {
        match dag {
            DagId::Hour(slot) => self.shown.get(&slot),
            DagId::Static => Some(&self.shown_static),
        }
    }

    /// What its wall clock shows.
    pub fn clock(&self, now: Now) -> u64 {
        now.wall_ms.saturating_add_signed(self.profile.clock_offset_ms)
    }

    /// Our clock minus its clock, counting any jump that ours has made since we met.
    pub fn skew_ms(&self, now: Now) -> i64 {
        let steady_ms =
            self.met.wall_ms.saturating_add(now.mono_ms.saturating_sub(self.met.mono_ms));
        let jump_ms = now.wall_ms.wrapping_sub(steady_ms).cast_signed();
        jump_ms.saturating_sub(self.profile.clock_offset_ms)
    }

    /// Whether it would accept a put with this timestamp. No peer takes one from its future.
    pub fn accepts_stamp(&self, timestamp: u64, now: Now) -> bool {
        if !self.dialect.is_strict_about_time {
            return timestamp <= self.clock(now).saturating_add(FRESH_MS);
        }
        self.clock(now).abs_diff(timestamp).saturating_add(self.round_trip_ms) <= FRESH_MS
    }

    /// The timestamp for a carrier, which it judges by its own clock.
    pub fn carrier_stamp(&self, now: Now) -> u64 {
        let is_skewed = self.profile.clock_offset_ms.unsigned_abs() > FRESH_MS / 3;
        if is_skewed { self.clock(now) } else { now.wall_ms }
    }

    /// Notes that it is fetching from us, or is about to.
    pub fn expect_fetch(&mut self, now: Now) {
        self.fetching_until = now.mono_ms + 2 * (SETTLE_MS + self.round_trip_ms);
    }

    /// The earliest slot that its clock can have shown when it sent what we are now reading.
    pub fn reveal_slot(&self, now: Now) -> Slot {
        Slot::at(self.clock(now).saturating_sub(ROTATION_MARGIN_MS + self.round_trip_ms))
    }

    /// Whether it may be asked for events whose ids it gave us in that slot. At the turn of the hour
    /// a legacy peer forgets which ids it gave, and then strikes for such a request.
    pub fn may_fetch(&self, dag: DagId, revealed_in: Slot, now: Now) -> bool {
        let arrival = self.clock(now).saturating_add(ROTATION_MARGIN_MS + 2 * self.round_trip_ms);
        let has_forgotten = self.dialect.is_strict_about_time && Slot::at(arrival) != revealed_in;
        dag == DagId::Static || !has_forgotten
    }

    /// How many puts we allow ourselves, 10% under its limit, and over what span. The span is
    /// longer than a minute because puts can be delayed and then counted together.
    pub fn put_budget(&self) -> (u32, u64) {
        let stated = self.stated_limit.filter(|_| self.dialect.has_statuses);
        let limit = stated.unwrap_or(DEFAULT_PUT_LIMIT);
        ((limit - limit.div_ceil(10)).max(1), MINUTE_MS + self.profile.reply_timeout_ms)
    }

    pub fn puts_left(&mut self, now: Now) -> u32 {
        self.put_budget().0.saturating_sub(self.spent.puts.count(now.mono_ms))
    }

    /// When to look again, if it may not be sent a put for a slot now.
    pub fn out_of_budget(&mut self, now: Now) -> Option<u64> {
        self.spent.puts.full_until(self.put_budget().0, now.mono_ms)
    }

    /// The same for the static DAG.
    pub fn static_out_of_budget(&mut self, now: Now) -> Option<u64> {
        self.spent_static.puts.full_until(self.put_budget().0, now.mono_ms)
    }

    /// Whether the budget has room for a put.
    pub fn can_spend(&mut self, dag: DagId, is_large: bool, now: Now) -> bool {
        let (limit, _) = self.put_budget();
        let Spent { puts, large_kib } = self.spent_on(dag);
        let is_too_large =
            is_large && large_kib.full_until(LARGE_BUDGET_KIB, now.mono_ms).is_some();
        !is_too_large && puts.full_until(limit, now.mono_ms).is_none()
    }

    /// Counts a put to it, unless that would exceed the budget.
    pub fn spend_put(&mut self, dag: DagId, put: &EventPut, now: Now) -> bool {
        let allowed = self.can_spend(dag, large_kib(put) > 0, now);
        if allowed {
            let (_, span_ms) = self.put_budget();
            let spent = self.spent_on(dag);
            spent.puts.add(now.mono_ms, span_ms);
            spent.large_kib.add_many(large_kib(put), now.mono_ms, span_ms);
        }
        allowed
    }

    fn spent_on(&mut self, dag: DagId) -> &mut Spent {
        match dag {
            DagId::Hour(_) => &mut self.spent,
            DagId::Static => &mut self.spent_static,
        }
    }
}
