//! What to do next with a conversation's events that are outside the graph.
//!
//! They form a chain, and a peer that lacks the oldest lacks them all. So they make one journey,
//! and [`next_step`] decides by the oldest. It is a pure function.
//!
//! ```text
//! up to 3 spare connections ──▶ up to 3 standing peers, one at a time ──▶ everyone, with backoff
//! ```

use std::collections::{BTreeMap, BTreeSet};

use darkirc_core::event_graph::proto::NackReason;
use darkirc_core::event_graph::{Cover, Neighbour, PeerId, SpareState};
use darkirc_core::net::PeerName;

use super::reason::Reason;
use super::{SendMode, Settings};

const MAX_SPARES: u32 = 3;
const MAX_PEERS: usize = 3;
/// How long the next spare may take before a standing peer is used instead.
const SPARE_WAIT_MS: u64 = 30_000;
/// After a time without peers, how long those that we dial get to catch up with visitors.
const DIAL_WAIT_MS: u64 = 5000;
/// Peers must be silent about a closed slot at least this long before we take them to lack the event.
const MIN_SILENCE_MS: u64 = 60_000;
/// Bounds the backoff however large `max_rounds` is.
const MAX_DOUBLINGS: u32 = 16;

/// An echo takes a few hops.
const ECHO_ROUND_TRIPS: u64 = 4;
/// Allows for scheduling, which on loopback takes longer than the hops.
const ECHO_SLACK_MS: u64 = 250;
const ANONYMOUS_ECHO_MS: u64 = 5000;

/// One stage of a journey: who the events have been handed to.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Leg {
    #[default]
    Home,
    Spare(PeerId),
    Peer(PeerId, Cover),
    Everyone(BTreeSet<PeerId>),
}

/// The attempts to get one conversation's waiting events into the network.
#[derive(Clone, Debug, Default)]
pub(super) struct Journey {
    pub leg: Leg,
    /// When the leg began, or an event last came back.
    pub since_ms: u64,
    /// How long this leg's echo may take.
    pub echo_ms: u64,
    /// How many spare connections have been tried.
    pub spares: u32,
    /// The standing peers that have been tried alone.
    pub tried: Vec<PeerName>,
    /// How often they have gone to everyone.
    pub rounds: u32,
    /// What peers have said against the oldest on this leg.
    pub refusals: BTreeMap<PeerId, NackReason>,
    /// They have been handed to someone.
    pub has_left: bool,
    /// They had to wait for the node to find a peer.
    pub was_offline: bool,
}

/// The slot of the events.
#[derive(Clone, Debug)]
pub(super) enum Hour {
    Open,
    /// These peers have been seen to lack the oldest.
    Closed(Vec<PeerId>),
    /// No peer is asked about it: it has expired or, after the clock was set back, not begun.
    Gone,
}

/// Everything else that the decision depends on.
#[derive(Clone, Debug)]
pub(super) struct Situation<'a> {
    pub settings: &'a Settings,
    pub mode: SendMode,
    pub now_ms: u64,
    /// Of the oldest event.
    pub age_ms: u64,
    pub hour: Hour,
    /// Empty until the node has synced.
    pub peers: &'a [Neighbour],
    /// Whether the node dials peers at all.
    pub dials: bool,
    /// `Coming` while another conversation has it.
    pub spare: SpareState,
    /// When a spare was last used. A queue for them that is moving is worth waiting in.
    pub spare_used_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trigger {
    SlotClosed,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Until that monotonic time, unless something changes.
    Wait(u64, Reason),
    ToSpare(Neighbour),
    /// To one of these.
    ToOnePeer(Vec<Neighbour>),
    ToEveryone,
    /// To peers that have come since it went to everyone.
    ToNewcomers(Vec<PeerId>),
    /// This leg has failed.
    Recall,
    /// Make the message anew, or fail it.
    GiveUp(Trigger),
}

pub(super) fn next_step(journey: &Journey, situation: &Situation<'_>) -> Step {
    if situation.peers.is_empty() {
        return Step::Wait(u64::MAX, Reason::NoPeers);
    } else if journey.has_left && count(situation.peers) < situation.settings.min_peers {
        return Step::Wait(u64::MAX, Reason::TooFewPeers);
    }
    match (&situation.hour, &journey.leg) {
        (Hour::Open, Leg::Home) => depart(journey, situation),
        (Hour::Open, Leg::Everyone(asked)) => repeat(journey, asked, situation),
        (Hour::Open, Leg::Spare(id)) => match situation.spare {
            SpareState::Ready(spare) if spare.id == *id => await_echo(journey, &spare, situation),
            _ => Step::Recall,
        },
        (Hour::Open, Leg::Peer(id, _)) => {
            match situation.peers.iter().find(|peer| peer.id == *id) {
                Some(peer) if journey.refusals.is_empty() => await_echo(journey, peer, situation),
                _ => Step::Recall,
            }
        }
        (_, Leg::Home) => recreate(journey, situation),
        _ => Step::Recall,
    }
}

/// The peers whose word counts: those that we dialled, if there are any. Anyone can dial us, and
/// a visitor must not be able to make the node repeat, and so reveal, its own messages.
pub(super) fn heeded(peers: &[Neighbour]) -> impl Iterator<Item = &Neighbour> {
    let has_dialled = peers.iter().any(|peer| peer.is_dialled);
    peers.iter().filter(move |peer| peer.is_dialled == has_dialled)
}

/// How many nodes these connections lead to.
pub(super) fn count<'a>(peers: impl IntoIterator<Item = &'a Neighbour>) -> usize {
    peers.into_iter().map(|peer| peer.name).collect::<BTreeSet<_>>().len()
}

/// How long an event that is handed to `first`, or to a typical peer, may take to come back.
pub(super) fn echo_ms(peers: &[Neighbour], first: Option<&Neighbour>) -> u64 {
    let mut round_trips: Vec<_> = heeded(peers).filter_map(|peer| peer.round_trip_ms).collect();
    round_trips.sort_unstable();
    let typical_ms = round_trips.get(round_trips.len() / 2).copied();
    let round_trip_ms = typical_ms.max(first.and_then(|peer| peer.round_trip_ms)).unwrap_or(0);
    let is_anonymous = heeded(peers).chain(first).any(|peer| peer.is_anonymous);
    let least_ms = if is_anonymous { ANONYMOUS_ECHO_MS } else { 0 };
    least_ms.max(ECHO_SLACK_MS + ECHO_ROUND_TRIPS * round_trip_ms)
}

/// The same on a spare connection. Its host sees this time, so it must not depend on the standing
/// peers, which could set it to mark us. The host itself can stretch it only so far.
pub(super) fn spare_echo_ms(spare: &Neighbour) -> u64 {
    echo_ms(&[], Some(spare)).min(3 * ANONYMOUS_ECHO_MS)
}

/// When to stop waiting for what was handed to `peer`. By being busy, the peer can put that
/// off by at most its reply timeout.
pub(super) fn echo_deadline(since_ms: u64, echo_ms: u64, peer: &Neighbour) -> u64 {
    peer.busy_until_ms.clamp(since_ms, since_ms + peer.reply_timeout_ms) + echo_ms
}

fn backoff_ms(settings: &Settings, doublings: u32) -> u64 {
    settings.retry_ms() << doublings.min(settings.max_rounds.saturating_sub(1)).min(MAX_DOUBLINGS)
}

fn wait_for_spare(until_ms: u64, spare: SpareState) -> Step {
    match spare {
        SpareState::Unavailable => Step::Wait(until_ms, Reason::SpareUnavailable),
        _ => Step::Wait(until_ms, Reason::SpareComing),
    }
}

fn depart(journey: &Journey, situation: &Situation<'_>) -> Step {
    let &Situation { settings, mode, now_ms, peers, spare, .. } = situation;
    if mode == SendMode::Strict {
        let rest_ms = journey.spares.checked_sub(MAX_SPARES).map(|n| backoff_ms(settings, n));
        let rested_ms = journey.since_ms + rest_ms.unwrap_or(0);
        return match spare {
            _ if now_ms < rested_ms => Step::Wait(rested_ms, Reason::NoReceipt),
            SpareState::Ready(spare) => Step::ToSpare(spare),
            _ => wait_for_spare(u64::MAX, spare),
        };
    }
    if mode == SendMode::Flood {
        return Step::ToEveryone;
    }
    if journey.spares < MAX_SPARES && journey.tried.is_empty() {
        let until_ms = journey.since_ms.max(situation.spare_used_ms) + SPARE_WAIT_MS;
        match spare {
            SpareState::Ready(spare) => return Step::ToSpare(spare),
            SpareState::Coming if now_ms < until_ms => return wait_for_spare(until_ms, spare),
            _ => {}
        }
    }
    let has_only_visitors = situation.dials && !peers.iter().any(|peer| peer.is_dialled);
    if journey.was_offline && has_only_visitors && now_ms < journey.since_ms + DIAL_WAIT_MS {
        return Step::Wait(journey.since_ms + DIAL_WAIT_MS, Reason::NoReceipt);
    }
    let mut untried: Vec<_> = heeded(peers).copied().collect();
    untried.retain(|peer| !journey.tried.contains(&peer.name));
    if untried.iter().any(|peer| peer.round_trip_ms.is_some()) {
        untried.retain(|peer| peer.round_trip_ms.is_some());
    }
    if count(peers) == 1 || untried.is_empty() || journey.tried.len() >= MAX_PEERS {
        return Step::ToEveryone;
    }
    Step::ToOnePeer(untried)
}

fn await_echo(journey: &Journey, peer: &Neighbour, situation: &Situation<'_>) -> Step {
    let until_ms = echo_deadline(journey.since_ms, journey.echo_ms, peer);
    if situation.now_ms < until_ms { Step::Wait(until_ms, Reason::NoReceipt) } else { Step::Recall }
}

fn repeat(journey: &Journey, asked: &BTreeSet<PeerId>, situation: &Situation<'_>) -> Step {
    let Situation { settings, peers, now_ms, .. } = *situation;
    let refusal = |peer: &Neighbour| journey.refusals.get(&peer.id).copied();
    let is_invalid = heeded(peers).any(|peer| refusal(peer) == Some(NackReason::Invalid));
    let wait_ms = backoff_ms(settings, journey.rounds.saturating_sub(1)).max(journey.echo_ms);
    let until_ms = journey.since_ms + wait_ms;
    if now_ms >= until_ms {
        return if is_invalid { Step::GiveUp(Trigger::Refused) } else { Step::ToEveryone };
    }
    // Only an author sends an event that is not in the graph. A visitor must not be able to bring
    // that about just by connecting, while another peer may still answer.
    let is_awaited = peers.iter().any(|peer| asked.contains(&peer.id) && refusal(peer).is_none());
    let newcomers = peers.iter().filter(|peer| !asked.contains(&peer.id));
    let newcomers: Vec<_> =
        newcomers.filter(|peer| peer.is_dialled || !is_awaited).map(|peer| peer.id).collect();
    if !newcomers.is_empty() {
        return Step::ToNewcomers(newcomers);
    }
    let refusal = peers.iter().find_map(refusal);
    Step::Wait(until_ms, refusal.map_or(Reason::NoReceipt, Reason::Refused))
}

/// Nothing is sent about a closed slot: repair shows by itself what each peer holds there.
fn recreate(journey: &Journey, situation: &Situation<'_>) -> Step {
    let &Situation { settings, now_ms, age_ms, peers, spare, .. } = situation;
    // An attempt that could not leave would be wasted.
    if situation.mode == SendMode::Strict && !matches!(spare, SpareState::Ready(_)) {
        return wait_for_spare(u64::MAX, spare);
    }
    let is_lacked = match &situation.hour {
        Hour::Closed(lacking) => heeded(peers).any(|peer| lacking.contains(&peer.id)),
        Hour::Open | Hour::Gone => true,
    };
    let silence_ms = MIN_SILENCE_MS.max(settings.retry_ms() * u64::from(settings.max_rounds));
    let until_ms = match is_lacked {
        true => now_ms + settings.retry_ms().saturating_sub(age_ms),
        false => journey.since_ms + silence_ms,
    };
    if now_ms < until_ms {
        return Step::Wait(until_ms, Reason::SlotClosed);
    }
    Step::GiveUp(Trigger::SlotClosed)
}
