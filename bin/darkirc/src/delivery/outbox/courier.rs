//! Takes each conversation's waiting events on their journey, step by step as the policy says.

use std::collections::BTreeMap;

use darkirc_core::event_graph::proto::NackReason;
use darkirc_core::event_graph::{Cover, Engine, Link, Neighbour, Outgoing, PeerId, SpareState};
use darkirc_core::kvdb::StoreError;
use darkirc_core::net::PeerName;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::Graph;
use super::evidence::Lacks;
use super::ledger::Ledger;
use crate::delivery::policy::{self, Hour, Journey, Leg, Situation, Step, Trigger};
use crate::delivery::reason::Reason;
use crate::delivery::record::{Conversation, Failure, Record, Stage};
use crate::delivery::{SendMode, Settings};

/// How long one standing peer is kept for handing events to. With a fresh choice for each message,
/// a spy could intersect the neighbours of the nodes that relay them first.
const ROUTE_MS: std::ops::Range<u64> = 8 * 60_000..12 * 60_000;
const WITNESSES: usize = 2;
/// How long a spare goes on with a paste while another conversation waits for the next.
const SPARE_TURN_MS: u64 = 10_000;

pub(super) struct Courier {
    settings: Settings,
    pub mode: SendMode,
    /// Somebody could be typing.
    pub is_attended: bool,
    rng: StdRng,
    trips: BTreeMap<Conversation, Trip>,
    route: Option<Route>,
    spare: Option<SpareUse>,
}

/// A journey, and which events are on it.
struct Trip {
    journey: Journey,
    oldest: Link,
    /// The newest that has been handed over on this leg.
    newest: Option<Link>,
    reason: Reason,
    /// When it began, and the layer of its oldest event then.
    began: (u64, u64),
}

/// The standing peer that events are handed to, and those that are to get them from elsewhere.
struct Route {
    first: PeerId,
    witnesses: Vec<PeerName>,
    until_ms: u64,
}

/// A spare connection serves one conversation, or its host could tell that one node wrote both.
struct SpareUse {
    id: PeerId,
    conversation: Conversation,
    first_used_ms: u64,
    used_ms: u64,
    echo_ms: u64,
    /// Its echo is overdue. It is handed nothing more, and is closed at its time like any other.
    has_failed: bool,
}

impl Courier {
    pub fn new(settings: Settings, seed: [u8; 32]) -> Self {
        Self {
            settings,
            mode: SendMode::default(),
            is_attended: true,
            rng: StdRng::from_seed(seed),
            trips: BTreeMap::new(),
            route: None,
            spare: None,
        }
    }

    /// Why a conversation's events have not come back.
    pub fn reason(&self, conversation: &Conversation) -> Option<Reason> {
        self.trips.get(conversation).map(|trip| trip.reason.clone())
    }

    /// How long so many of a conversation's `events` will take, at the rate at which they come back.
    pub fn wait_ms(&self, conversation: &Conversation, events: u64, now_ms: u64) -> Option<u64> {
        let Trip { oldest, began: (began_ms, first_layer), .. } = self.trips.get(conversation)?;
        (events * (now_ms - began_ms)).checked_div(oldest.layer.saturating_sub(*first_layer))
    }

    pub fn on_refusal(&mut self, record: &Record, peer: PeerId, reason: NackReason) {
        let Some(Trip { journey, .. }) = self.trips.get_mut(&record.conversation) else { return };
        match &journey.leg {
            Leg::Peer(asked, _) if *asked == peer => {}
            Leg::Everyone(asked) if asked.contains(&peer) => {}
            _ => return,
        }
        journey.refusals.insert(peer, reason);
    }

    /// Starts a conversation's journey again, if it has come to waiting for the next round.
    pub fn hurry(&mut self, conversation: &Conversation) {
        let is_resting = |trip: &Trip| matches!(trip.journey.leg, Leg::Everyone(_) | Leg::Home);
        if self.trips.get(conversation).is_some_and(is_resting) {
            self.trips.remove(conversation);
        }
    }

    /// Does what is due for every conversation, and returns when to come back.
    pub fn poll(
        &mut self,
        ledger: &mut Ledger,
        lacks: &Lacks,
        graph: &mut dyn Graph,
    ) -> Result<u64, StoreError> {
        self.trips.retain(|conversation, _| ledger.oldest_outside(conversation).is_some());
        let mut wake_ms = u64::MAX;
        self.retire_spare(graph.engine());
        let fronts = ledger.lanes.keys().filter_map(|it| ledger.oldest_outside(it));
        // The one that has waited longest gets the next spare.
        let since_ms = |it| self.trips.get(it).map_or(u64::MAX, |trip| trip.journey.since_ms);
        let mut fronts: Vec<_> =
            fronts.map(|it| (since_ms(&it.conversation), it.clone())).collect();
        fronts.sort_by_key(|(since_ms, record)| (*since_ms, record.position));
        for (_, oldest) in fronts {
            wake_ms = wake_ms.min(self.advance(ledger, lacks, graph, &oldest)?);
        }
        wake_ms = wake_ms.min(self.end_turn_on_spare(graph.engine()));
        let has_work = self.is_attended
            || !ledger.lanes.is_empty()
            || self.spare_in_use(graph.engine()).is_some();
        graph.engine().want_spare(has_work && self.mode != SendMode::Flood);
        Ok(wake_ms.min(self.retire_spare(graph.engine())))
    }

    /// Takes steps for the conversation of `oldest` until it has to wait.
    fn advance(
        &mut self,
        ledger: &mut Ledger,
        lacks: &Lacks,
        graph: &mut dyn Graph,
        oldest: &Record,
    ) -> Result<u64, StoreError> {
        let conversation = &oldest.conversation;
        let engine = graph.engine();
        let newest = ledger.lanes.get(conversation).and_then(|lane| lane.newest_saved());
        let newest = newest.and_then(|msgid| ledger.unsent(msgid)).map(|it| &it.stage);
        let (Stage::Outside(words, link, _), Some(Stage::Outside(.., newest))) =
            (&oldest.stage, newest)
        else {
            return Ok(u64::MAX);
        };
        let now = engine.now();
        if link.slot == engine.open_slot()
            && !engine.can_hand_over(*link)
            && !engine.holds(&link.id)
        {
            // A parent is gone. No peer refused it, so making it anew costs no attempt.
            let renewal = ledger.renewal(oldest, words, oldest.attempts, now.wall_ms)?;
            ledger.end(graph, oldest, renewal.into(), None)?;
            return Ok(now.mono_ms);
        }
        let peers = if engine.is_synced() { engine.neighbours() } else { Vec::new() };
        let mut trip = self.take_trip(conversation, *link, peers.is_empty(), now.mono_ms);
        loop {
            let engine = graph.engine();
            let situation = Situation {
                settings: &self.settings,
                mode: self.mode,
                now_ms: now.mono_ms,
                age_ms: now.wall_ms.abs_diff(oldest.updated_ms),
                hour: match link.slot {
                    slot if slot == engine.open_slot() => Hour::Open,
                    slot if engine.compares(slot) => Hour::Closed(lacks.of(&link.id).collect()),
                    _ => Hour::Gone,
                },
                peers: &peers,
                dials: engine.dials(),
                spare: self.spare_for(engine, conversation, &trip.journey),
                spare_used_ms: self.spare_busy_until(engine),
            };
            match policy::next_step(&trip.journey, &situation) {
                Step::Wait(until_ms, reason) => {
                    self.send_followers(engine, &mut trip, newest.link());
                    self.trips.insert(conversation.clone(), Trip { reason, ..trip });
                    return Ok(until_ms);
                }
                Step::GiveUp(trigger) => {
                    self.give_up(ledger, graph, oldest, trigger)?;
                    return Ok(now.mono_ms);
                }
                step => self.take(graph, step, conversation, &mut trip, newest, &peers),
            }
        }
    }

    /// The conversation's trip, brought up to date with its `oldest` event.
    fn take_trip(
        &mut self,
        conversation: &Conversation,
        oldest: Link,
        is_offline: bool,
        now_ms: u64,
    ) -> Trip {
        let mut trip = self.trips.remove(conversation).unwrap_or_else(|| Trip {
            journey: Journey { since_ms: now_ms, ..Journey::default() },
            oldest,
            newest: None,
            reason: Reason::NoReceipt,
            began: (now_ms, oldest.layer),
        });
        let journey = &mut trip.journey;
        if is_offline || trip.reason == Reason::NoPeers {
            // What was tried says nothing of the next peers, so start again with the most private way.
            let has_left = journey.has_left;
            trip.began = (now_ms, oldest.layer);
            *journey =
                Journey { since_ms: now_ms, has_left, was_offline: true, ..Journey::default() };
        } else if trip.oldest != oldest {
            journey.since_ms = now_ms;
            journey.rounds = 0;
            journey.spares = 0;
            journey.refusals.clear();
        }
        Trip { oldest, ..trip }
    }

    /// Starts another leg, or adds peers to this one.
    fn take(
        &mut self,
        graph: &mut dyn Graph,
        step: Step,
        conversation: &Conversation,
        trip: &mut Trip,
        newest: &Outgoing,
        peers: &[Neighbour],
    ) {
        let journey = &mut trip.journey;
        let now_ms = graph.engine().now().mono_ms;
        if !matches!(step, Step::ToNewcomers(_)) {
            trip.newest = None;
        }
        journey.leg = match step {
            Step::ToSpare(spare) => {
                let echo_ms = policy::spare_echo_ms(&spare);
                journey.echo_ms = self.rng.gen_range(echo_ms..2 * echo_ms);
                journey.spares += 1;
                let earlier = self.spare.take().filter(|earlier| earlier.id == spare.id);
                self.spare = Some(SpareUse {
                    id: spare.id,
                    conversation: conversation.clone(),
                    first_used_ms: earlier.map_or(now_ms, |earlier| earlier.first_used_ms),
                    used_ms: now_ms,
                    echo_ms: journey.echo_ms,
                    has_failed: false,
                });
                Leg::Spare(spare.id)
            }
            Step::ToOnePeer(choices) => {
                let Some((first, witnesses)) = self.choose_route(&choices, peers, now_ms) else {
                    return;
                };
                journey.echo_ms = policy::echo_ms(peers, Some(&first));
                journey.tried.push(first.name);
                Leg::Peer(first.id, Cover::new(witnesses, journey.echo_ms))
            }
            Step::ToEveryone => {
                journey.echo_ms = policy::echo_ms(peers, None);
                journey.rounds += 1;
                trip.newest = Some(newest.link());
                graph.rebroadcast(newest, None);
                Leg::Everyone(peers.iter().map(|peer| peer.id).collect())
            }
            Step::ToNewcomers(newcomers) => {
                let Leg::Everyone(asked) = &mut journey.leg else { return };
                asked.retain(|id| peers.iter().any(|peer| peer.id == *id));
                journey.refusals.retain(|id, _| asked.contains(id));
                for peer in newcomers {
                    asked.insert(peer);
                    graph.rebroadcast(newest, Some(peer));
                }
                return;
            }
            Step::Recall | Step::Wait(..) | Step::GiveUp(_) => {
                if let Some(spare) = &mut self.spare {
                    spare.has_failed |= journey.leg == Leg::Spare(spare.id);
                }
                Leg::Home
            }
        };
        journey.has_left |= journey.leg != Leg::Home;
        journey.since_ms = now_ms;
        journey.refusals.clear();
    }

    /// Sends along the present leg the events that have not gone that way yet.
    fn send_followers(&mut self, engine: &mut Engine, trip: &mut Trip, newest: Link) {
        // A conversation that keeps talking must not keep the spare from one that waits.
        let must_yield = matches!(trip.journey.leg, Leg::Spare(_)) && self.is_spare_awaited();
        if (must_yield && trip.newest.is_some()) || trip.newest == Some(newest) {
            return;
        }
        trip.newest = Some(newest);
        match &trip.journey.leg {
            Leg::Home => {}
            Leg::Peer(peer, cover) => engine.hand_over(newest, *peer, Some(cover)),
            Leg::Everyone(peers) => {
                for &to in peers {
                    engine.hand_over(newest, to, None);
                }
            }
            Leg::Spare(id) => {
                engine.hand_over(newest, *id, None);
                if let Some(spare) = &mut self.spare {
                    spare.used_ms = engine.now().mono_ms;
                }
            }
        }
    }

    /// The peer that events go to for now, if it is among the `choices`, and else a new one.
    fn choose_route(
        &mut self,
        choices: &[Neighbour],
        peers: &[Neighbour],
        now_ms: u64,
    ) -> Option<(Neighbour, Vec<PeerName>)> {
        let kept = self.route.take().filter(|route| now_ms < route.until_ms);
        let is_kept = |peer: &&Neighbour| kept.as_ref().is_some_and(|route| route.first == peer.id);
        let first = *choices.iter().find(is_kept).or_else(|| choices.choose(&mut self.rng))?;
        let mut route = kept.filter(|route| route.first == first.id).unwrap_or_else(|| Route {
            first: first.id,
            witnesses: Vec::new(),
            until_ms: now_ms + self.rng.gen_range(ROUTE_MS),
        });
        let others = peers.iter().filter(|peer| peer.is_dialled && peer.name != first.name);
        let mut others: Vec<_> = others.map(|peer| peer.name).collect();
        others.shuffle(&mut self.rng);
        route.witnesses.retain(|name| others.contains(name));
        for name in others {
            if route.witnesses.len() < WITNESSES && !route.witnesses.contains(&name) {
                route.witnesses.push(name);
            }
        }
        Some((first, self.route.insert(route).witnesses.clone()))
    }

    /// The spare connection, if it is open and has been handed something.
    fn spare_in_use(&self, engine: &Engine) -> Option<Neighbour> {
        match (engine.spare(), &self.spare) {
            (SpareState::Ready(spare), Some(used)) if spare.id == used.id => Some(spare),
            _ => None,
        }
    }

    /// Until when the latest spare is busy with what it was handed.
    fn spare_busy_until(&self, engine: &Engine) -> u64 {
        let used_ms = self.spare.as_ref().map_or(0, |spare| spare.used_ms);
        self.spare_in_use(engine).map_or(used_ms, |it| policy::echo_deadline(used_ms, 0, &it))
    }

    fn is_spare_awaited(&self) -> bool {
        self.trips.values().any(|trip| trip.reason == Reason::SpareComing)
    }

    /// The spare as one conversation sees it. A used one is given to a new journey of its own
    /// conversation only while no other waits for the next.
    fn spare_for(
        &self,
        engine: &Engine,
        conversation: &Conversation,
        journey: &Journey,
    ) -> SpareState {
        let (Some(spare), Some(used)) = (self.spare_in_use(engine), &self.spare) else {
            return engine.spare();
        };
        let may_reuse =
            used.conversation == *conversation && !used.has_failed && !self.is_spare_awaited();
        if may_reuse || journey.leg == Leg::Spare(spare.id) {
            SpareState::Ready(spare)
        } else {
            SpareState::Coming
        }
    }

    /// Leaves the rest of a paste for a later spare if another conversation waits, and returns when
    /// that is due.
    fn end_turn_on_spare(&self, engine: &mut Engine) -> u64 {
        let is_wanted = self.spare_in_use(engine).is_some() && self.is_spare_awaited();
        let Some(used) = self.spare.as_ref().filter(|_| is_wanted) else { return u64::MAX };
        if engine.now().mono_ms < used.first_used_ms + SPARE_TURN_MS {
            return used.first_used_ms + SPARE_TURN_MS;
        }
        engine.stop_feeding_spare();
        u64::MAX
    }

    /// Hangs up a used spare when its time is over, and returns that time. Hanging up at the echo
    /// would tell the host how far from it we are.
    fn retire_spare(&mut self, engine: &mut Engine) -> u64 {
        let (Some(spare), Some(used)) = (self.spare_in_use(engine), &self.spare) else {
            return u64::MAX;
        };
        let until_ms = policy::echo_deadline(used.used_ms, used.echo_ms, &spare);
        let busy_ms = self.spare_busy_until(engine);
        if engine.now().mono_ms < until_ms {
            return until_ms;
        }
        engine.close_spare();
        if let Some(used) = &mut self.spare {
            used.used_ms = busy_ms;
        }
        u64::MAX
    }

    /// Makes the message anew, or fails it if it has had all its attempts.
    fn give_up(
        &self,
        ledger: &mut Ledger,
        graph: &mut dyn Graph,
        record: &Record,
        trigger: Trigger,
    ) -> Result<(), StoreError> {
        let engine = graph.engine();
        if let Some(words) = record.words().filter(|_| record.attempts < self.settings.max_attempts)
        {
            let renewal =
                ledger.renewal(record, words, record.attempts + 1, engine.now().wall_ms)?;
            return ledger.end(graph, record, renewal.into(), None);
        }
        let skew_ms = engine.status().clock_skew_ms;
        let failure = match trigger {
            Trigger::SlotClosed => Failure::SlotClosed { skew_ms },
            Trigger::Refused => Failure::Refused { skew_ms },
        };
        ledger.fail(graph, std::slice::from_ref(record), failure)
    }
}
