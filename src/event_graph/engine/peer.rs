//! What the engine knows about one connection.

use std::collections::{HashMap, VecDeque};

use super::ingest::Inbox;
use super::legacy::Push;
use super::rate::{MINUTE_MS, Window};
use super::repair::Repair;
use super::transfer::Job;
use crate::clock::Now;
use crate::event_graph::dag::LARGE_BYTES;
use crate::event_graph::proto::{EventPut, EventPutStatus, LIMIT_FEATURE, STATUS_FEATURE};
use crate::event_graph::{EventId, Slot};
use crate::kvdb::Ticket;

/// What a legacy peer takes in a minute, and what we assume of a peer that does not say.
const DEFAULT_PUT_LIMIT: u32 = 200;
/// How long a legacy peer that dialled us may be on a seed visit, which bans for graph messages.
const SEED_VISIT_MS: u64 = 3000;
const ANONYMOUS_SEED_VISIT_MS: u64 = 20_000;

/// How much of such events is put within the budget's span. A slow link must be able to take it.
const LARGE_BUDGET_KIB: u32 = 2048;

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

pub(super) struct Peer {
    pub id: PeerId,
    pub profile: PeerProfile,
    /// Until then it is not a peer, and is sent nothing.
    pub held_until: Option<u64>,
    /// We have asked for its connection to be closed.
    pub dismissed: bool,
    /// When something of its own next comes due.
    pub wake_ms: u64,
    /// Of its last answer about tips; a cautious guess until then.
    pub round_trip_ms: u64,
    /// Its new events, against our limit.
    pub puts_received: Window,
    /// Our puts, against its limit.
    puts_sent: Window,
    /// The same for the KiB of large ones.
    large_sent: Window,
    /// The KiB that we have served it.
    pub served: Window,
    /// The slot that was open when it connected.
    pub first_slot: Slot,
    /// Withdrawn events that were on offer while it was connected, which it may still fetch.
    pub owed: HashMap<EventId, Slot>,
    /// It missed a relay, and is owed our tips.
    pub behind: bool,
    pub inbox: Inbox,
    /// Statuses, each waiting until that write is durable.
    pub replies: VecDeque<(Ticket, EventPutStatus)>,
    pub job: Option<Job>,
    pub repair: Repair,
    pub push: Push,
}

impl Peer {
    pub fn new(id: PeerId, profile: PeerProfile, now_ms: u64, open: Slot) -> Self {
        let hold_ms = match profile.inbound && profile.is_legacy() {
            true if profile.anonymous => ANONYMOUS_SEED_VISIT_MS,
            true => SEED_VISIT_MS,
            false => 0,
        };
        Self {
            id,
            round_trip_ms: profile.reply_timeout_ms / 3,
            profile,
            held_until: Some(now_ms + hold_ms),
            dismissed: false,
            wake_ms: now_ms,

            puts_received: Window::default(),
            puts_sent: Window::default(),
            large_sent: Window::default(),
            served: Window::default(),
            first_slot: open,
            owed: HashMap::new(),
            behind: false,
            inbox: Inbox::default(),
            replies: VecDeque::new(),
            job: None,
            repair: Repair::default(),
            push: Push::new(open),
        }
    }

    pub fn is_active(&self) -> bool {
        self.held_until.is_none()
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

    /// What its wall clock shows.
    pub fn clock(&self, now: Now) -> u64 {
        now.wall_ms.saturating_add_signed(self.profile.clock_offset_ms)
    }

    /// How many puts we allow ourselves, 10% under its limit, and over what span. The span is
    /// longer than a minute because puts can be delayed and then counted together.
    pub fn put_budget(&self) -> (u32, u64) {
        let stated = self.profile.feature(LIMIT_FEATURE).filter(|_| !self.profile.is_legacy());
        let limit = stated.unwrap_or(DEFAULT_PUT_LIMIT);
        ((limit - limit.div_ceil(10)).max(1), MINUTE_MS + self.profile.reply_timeout_ms)
    }

    /// When to look again, if it may not be sent a put now.
    pub fn out_of_budget(&mut self, now: Now) -> Option<u64> {
        self.puts_sent.full_until(self.put_budget().0, now.mono_ms)
    }

    /// Whether the event is too large to be put now. It is left for the peer to fetch.
    pub fn is_too_large(&mut self, put: &EventPut, now: Now) -> bool {
        large_kib(put) > 0 && self.large_sent.full_until(LARGE_BUDGET_KIB, now.mono_ms).is_some()
    }

    /// Counts a put to it, unless that would exceed the budget.
    pub fn spend_put(&mut self, put: &EventPut, now: Now) -> bool {
        let allowed = self.out_of_budget(now).is_none() && !self.is_too_large(put, now);
        if allowed {
            let (_, span_ms) = self.put_budget();
            self.puts_sent.add(now.mono_ms, span_ms);
            self.large_sent.add_many(large_kib(put), now.mono_ms, span_ms);
        }
        allowed
    }
}
