//! Sequences of messages, connections, restarts and clock changes into the event graph.

#![no_main]

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use arbitrary::Arbitrary;
use darkirc_core::clock::Now;
use darkirc_core::event_graph::proto::*;
use darkirc_core::event_graph::test_helpers::{START_MS, put_of};
use darkirc_core::event_graph::*;
use darkirc_core::kvdb::MemoryStore;

const PEERS: u8 = 3;

/// Picks an event that has been made, counting back from the newest.
type Pick = u8;

/// A number that is near the right one, or anything at all.
#[derive(Clone, Copy, Debug, Arbitrary)]
enum Near {
    Right,
    Off(i8),
    Any(u64),
}

impl Near {
    fn to(self, right: u64, unit: i64) -> u64 {
        match self {
            Self::Right => right,
            Self::Off(by) => right.saturating_add_signed(i64::from(by) * unit),
            Self::Any(number) => number,
        }
    }
}

#[derive(Debug, Arbitrary)]
enum Step {
    Make { parents: (Pick, Option<Pick>), time: Near, layer: Near, size: u8 },
    MakeGenesis(Option<i8>),
    Publish,
    Withdraw(u8),
    Pass(u8),
    PassMinutes(u8),
    JumpMinutes(i8),
    Sync,
    DiskFull(bool),
    Restart,
    Peer(u8, Act),
}

#[derive(Debug, Arbitrary)]
enum Act {
    Connect {
        modern: bool,
        inbound: bool,
        limit: Option<u32>,
        offset_secs: i64,
    },
    Disconnect,
    /// Answers our oldest request truthfully, from all events made so far.
    Answer,
    Put(Pick),
    StaticPut(Pick),
    OversizedPut(Pick),
    OversizedEvents(Pick),
    Status(Pick, bool),
    TipReq(Pick),
    TipRep(Vec<(Near, Pick)>),
    HeaderReq(Pick, Vec<(Near, Pick)>),
    HeaderRep(Vec<Pick>),
    EventReq(Vec<Pick>),
    EventRep(Vec<Pick>),
    RangeReq {
        from: Pick,
        time: Near,
        backward: bool,
        limit: u32,
    },
}

struct Peer {
    modern: bool,
    requests: VecDeque<GraphMessage>,
}

struct World {
    engine: Engine,
    store: Arc<MemoryStore>,
    settings: Settings,
    now: Now,
    events: Vec<(DagId, Event)>,
    ours: Vec<Link>,
    /// The connection in each place. A new one gets a new id.
    places: BTreeMap<u8, PeerId>,
    peers: BTreeMap<PeerId, Peer>,
    connections: u64,
}

impl World {
    fn new(synced: bool, archive_mode: bool) -> Self {
        let settings = Settings {
            skip_dag_sync: synced,
            archive_mode,
            retention_slots: 2,
            sync_slots: 2,
            flood_limit: 30,
            max_slot_events: 40,
            ..Settings::default()
        };
        let (store, now) = (MemoryStore::new(), Now { wall_ms: START_MS, mono_ms: 0 });
        let engine = Engine::open(settings.clone(), store.clone(), None, now, [0; 32]).unwrap();
        let open = DagId::from(engine.open_slot());
        let (events, (ours, places, peers)) = (vec![(open, open.genesis())], Default::default());
        Self { engine, store, settings, now, events, ours, places, peers, connections: 0 }
    }

    fn pick(&self, pick: Pick) -> &(DagId, Event) {
        &self.events[self.events.len() - 1 - usize::from(pick) % self.events.len()]
    }

    fn event(&self, pick: Pick) -> &Event {
        &self.pick(pick).1
    }

    fn tips(&self, picks: Vec<(Near, Pick)>) -> Tips {
        let tip = |(layer, pick): (Near, Pick)| {
            (layer.to(self.event(pick).header.layer, 1), self.event(pick).id())
        };
        Tips(picks.into_iter().map(tip).collect())
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Make { parents: (first, second), time, layer, size } => {
                let parents = [first].into_iter().chain(second).map(|pick| self.event(pick));
                let parents: Vec<_> =
                    parents.map(|event| (event.header.layer, event.id())).collect();
                let mut event = Event::new(
                    time.to(self.now.wall_ms, 5000),
                    &parents,
                    vec![size; (size % 8).into()],
                );
                event.header.layer = layer.to(event.header.layer, 1);
                self.events.push((self.pick(first).0, event));
            }
            Step::MakeGenesis(hours) => {
                let slot = |hours| {
                    Slot::at(Near::Off(hours % 4).to(self.now.wall_ms, SLOT_MS as i64)).into()
                };
                let dag = hours.map_or(DagId::Static, slot);
                self.events.push((dag, dag.genesis()));
            }
            Step::Publish => {
                let outgoing = self.engine.draft(self.ours.len().to_string().into(), None);
                if self.engine.publish(&outgoing, Vec::new()).is_ok() {
                    self.engine.offer_to(&outgoing, None);
                    self.ours.push(outgoing.link());
                    self.events.push((outgoing.slot.into(), outgoing.put.event));
                }
            }
            Step::Withdraw(n) => self
                .ours
                .get(usize::from(n))
                .into_iter()
                .for_each(|link| self.engine.withdraw(*link)),
            Step::Pass(quarters) => self.pass(u64::from(quarters) * 250),
            Step::PassMinutes(minutes) => self.pass(u64::from(minutes) * 60_000),
            Step::JumpMinutes(minutes) => {
                self.now.wall_ms = Near::Off(minutes).to(self.now.wall_ms, 60_000);
                self.pass(0);
            }
            Step::Sync => {
                self.store.sync();
                self.engine.store_progressed();
            }
            Step::DiskFull(full) => self.store.set_full(full),
            Step::Restart => {
                self.store.set_full(false);
                self.peers.clear();
                self.engine = Engine::open(
                    self.settings.clone(),
                    self.store.clone(),
                    None,
                    self.now,
                    [0; 32],
                )
                .unwrap();
            }
            Step::Peer(place, act) => self.act(place % PEERS, act),
        }
        self.carry_out();
    }

    fn pass(&mut self, ms: u64) {
        self.now = Now { wall_ms: self.now.wall_ms + ms, mono_ms: self.now.mono_ms + ms };
        self.engine.set_time(self.now);
        let rests = (0..1000).any(|_| {
            self.engine.tick();
            self.carry_out();
            self.engine.next_deadline() > self.now.mono_ms
        });
        assert!(rests, "the engine would spin");
    }

    fn act(&mut self, place: u8, act: Act) {
        let id = self.places.get(&place).copied().unwrap_or(PeerId(0));
        let message = match act {
            Act::Connect { modern, inbound, limit, offset_secs } => {
                self.disconnect(id);
                let status = modern.then(|| (STATUS_FEATURE.0.to_owned(), STATUS_FEATURE.1));
                let features =
                    status.into_iter().chain(limit.map(|n| (LIMIT_FEATURE.into(), n))).collect();
                // As far as the handshake lets it go.
                let clock_offset_ms = offset_secs.saturating_mul(1000).clamp(-1 << 60, 1 << 60);
                let profile = PeerProfile {
                    features,
                    inbound,
                    anonymous: false,
                    clock_offset_ms,
                    reply_timeout_ms: 15_000,
                };
                self.connections += 1;
                let id = PeerId(self.connections);
                self.places.insert(place, id);
                self.peers.insert(id, Peer { modern, requests: VecDeque::new() });
                return self.engine.connect(id, profile);
            }
            Act::Disconnect => return self.disconnect(id),
            Act::Answer => match self.peers.get_mut(&id).and_then(|peer| peer.requests.pop_front())
            {
                Some(request) => self.answer(request),
                None => return,
            },
            Act::Put(pick) => GraphMessage::EventPut(put_of(self.event(pick)).into()),
            Act::StaticPut(pick) => {
                GraphMessage::StaticPut(StaticPut { put: put_of(self.event(pick)) }.into())
            }
            Act::OversizedPut(pick) => {
                return self.engine.receive_oversized_put(id, self.event(pick).header);
            }
            Act::OversizedEvents(pick) => {
                return self.engine.receive_oversized_events(id, self.event(pick).header);
            }
            Act::Status(pick, has) => {
                let result = if has {
                    EventPutResult::Has { inserted: true }
                } else {
                    NackReason::Busy.into()
                };
                GraphMessage::EventPutStatus(EventPutStatus { id: self.event(pick).id(), result })
            }
            Act::TipReq(pick) => {
                GraphMessage::TipReq(TipReq { dag: self.pick(pick).0.to_string() })
            }
            Act::TipRep(tips) => GraphMessage::TipRep(TipRep { tips: self.tips(tips) }),
            Act::HeaderReq(pick, known) => GraphMessage::HeaderReq(HeaderReq {
                dag: self.pick(pick).0.to_string(),
                known: self.tips(known),
            }),
            Act::HeaderRep(picks) => GraphMessage::HeaderRep(HeaderRep {
                headers: picks.iter().map(|p| self.event(*p).header).collect(),
            }),
            Act::EventReq(picks) => GraphMessage::EventReq(EventReq {
                ids: picks.iter().map(|p| self.event(*p).id()).collect(),
            }),
            Act::EventRep(picks) => events(picks.iter().map(|pick| self.event(*pick))),
            Act::RangeReq { from, time, backward, limit } => {
                let (dag, event) = self.pick(from);
                let cursor = (time.to(event.header.timestamp, 1), event.id());
                GraphMessage::RangeReq(RangeReq { dag: dag.to_string(), cursor, backward, limit })
            }
        };
        self.engine.receive(id, message);
    }

    fn answer(&self, request: GraphMessage) -> GraphMessage {
        let all = |name: &str| {
            let dag: DagId = name.parse().unwrap();
            let made = self.events.iter().filter(|(of, e)| *of == dag && e.header.layer > 0);
            let mut all: Vec<_> =
                made.map(|(_, event)| event.header).chain([dag.genesis().header]).collect();
            all.sort_by_cached_key(|header| (header.layer, header.id()));
            all.dedup();
            all
        };
        match request {
            GraphMessage::TipReq(TipReq { dag }) => {
                let all = all(&dag);
                let parents: HashSet<_> = all.iter().flat_map(Header::links).collect();
                let tips =
                    all.iter().map(|h| (h.layer, h.id())).filter(|(_, id)| !parents.contains(id));
                GraphMessage::TipRep(TipRep { tips: Tips(tips.collect()) })
            }
            GraphMessage::HeaderReq(HeaderReq { dag, .. }) => {
                GraphMessage::HeaderRep(HeaderRep { headers: all(&dag).split_off(1) })
            }
            GraphMessage::EventReq(EventReq { ids }) => events(
                ids.iter()
                    .filter_map(|id| self.events.iter().map(|(_, e)| e).find(|e| e.id() == *id)),
            ),
            other => other,
        }
    }

    fn disconnect(&mut self, id: PeerId) {
        if self.peers.remove(&id).is_some() {
            self.engine.disconnect(id);
        }
    }

    fn carry_out(&mut self) {
        for action in self.engine.take_actions() {
            match action {
                Action::Send(id, message) => {
                    let Some(peer) = self.peers.get_mut(&id) else { continue };
                    match message {
                        GraphMessage::EventPutStatus(_) => {
                            assert!(peer.modern, "0.5.1 would ban us")
                        }
                        GraphMessage::EventPut(put) => assert!(!put.event.content.is_empty()),
                        GraphMessage::TipReq(_)
                        | GraphMessage::HeaderReq(_)
                        | GraphMessage::EventReq(_) => peer.requests.push_back(message),
                        _ => {}
                    }
                }
                Action::Ban(id) | Action::Disconnect(id) => self.disconnect(id),
                _ => {}
            }
        }
    }
}

fn events<'a>(events: impl Iterator<Item = &'a Event>) -> GraphMessage {
    let events: Vec<_> = events.cloned().collect();
    GraphMessage::EventRep(EventRep { blobs: vec![Blob::default(); events.len()], events })
}

libfuzzer_sys::fuzz_target!(|input: (bool, bool, Vec<Step>)| {
    let (synced, archive_mode, steps) = input;
    let mut world = World::new(synced, archive_mode);
    for place in 0..2 {
        let connect =
            Act::Connect { modern: place == 0, inbound: false, limit: None, offset_secs: 0 };
        world.step(Step::Peer(place, connect));
    }
    steps.into_iter().for_each(|step| world.step(step));
    for arrival in world.engine.journal().arrivals(0, 1000).unwrap() {
        assert!(arrival.slot.admits(arrival.event.header.timestamp));
        assert!(arrival.event.header.links().count() > 0);
    }
});
