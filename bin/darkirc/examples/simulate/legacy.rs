//! A model of darkirc 0.5.1: what it serves, what it drops, and what it strikes and bans for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use darkirc_core::event_graph::proto::{
    EventPut, EventRep, EventReq, GraphMessage, HeaderRep, HeaderReq, MAX_HEADERS, MAX_IDS,
    MAX_TIPS, TipRep, Tips,
};
use darkirc_core::event_graph::{Blob, DagId, Event, EventId, MAX_DRIFT_MS, PeerId, Slot};

use crate::world::{Input, Output};

/// How many of the hosts in a run are behind the built-in onion service.
pub const ONION_SHARE: f64 = 0.3;

const REPLY_TIMEOUT_MS: u64 = 65_000;
const SYNC_RETRY_MS: u64 = 25_000;
const RELAY_QUEUE: usize = 256;

#[derive(Default)]
struct Dag {
    events: BTreeMap<EventId, Event>,
    tips: BTreeSet<(u64, EventId)>,
}

/// A put whose parents are being fetched, a layer for each round trip.
struct Fetch {
    /// The event that was put comes first.
    events: Vec<Event>,
    deadline_ms: u64,
}

#[derive(Default)]
struct Connection {
    is_inbound: bool,
    /// They wait while parents are fetched, and are judged only when their turn comes.
    puts: VecDeque<Event>,
    fetch: Option<Fetch>,
    counted: VecDeque<u64>,
    strikes: u32,
    /// Its events that wait to be relayed, each with its time. They die with the connection.
    to_relay: VecDeque<(u64, Event)>,
    /// When its latest new events came.
    accepted: VecDeque<u64>,
}

/// After losing all its peers it is silent until one has supplied the open slot.
#[derive(Default)]
struct Sync {
    retry_ms: u64,
    bodies_owed: BTreeSet<EventId>,
    events: Vec<Event>,
}

#[derive(Default)]
pub struct Legacy {
    /// Contents that its user is about to send.
    pub to_say: Vec<Vec<u8>>,
    /// It listens through its built-in onion service, and so relays to no peer that dialled it.
    is_behind_onion: bool,
    dags: BTreeMap<DagId, Dag>,
    connections: BTreeMap<PeerId, Connection>,
    revealed: BTreeSet<EventId>,
    sync: Option<Sync>,
    now_ms: u64,
    wall_ms: u64,
    outputs: Vec<Output>,
}

impl Legacy {
    pub fn new(is_behind_onion: bool) -> Box<Self> {
        Box::new(Self { is_behind_onion, ..Self::default() })
    }

    /// Takes an input, and returns the true time at which it next needs one.
    pub fn handle(
        &mut self,
        input: Input,
        now_ms: u64,
        wall_ms: u64,
        outputs: &mut Vec<Output>,
    ) -> u64 {
        if Slot::at(wall_ms) != Slot::at(self.wall_ms) {
            self.revealed.clear();
        }
        (self.now_ms, self.wall_ms) = (now_ms, wall_ms);
        match input {
            Input::Connect(peer, profile, _) => {
                let connection = Connection { is_inbound: profile.inbound, ..Default::default() };
                self.connections.insert(peer, connection);
            }
            Input::Disconnect(peer) => self.forget(peer),
            Input::Message(peer, message) if self.connections.contains_key(&peer) => {
                self.receive(peer, message)
            }
            Input::Message(..) | Input::ConnectSpare(..) | Input::Wake => {}
        }
        for content in std::mem::take(&mut self.to_say) {
            let parents: Vec<_> = self.dag(self.open()).tips.iter().rev().copied().collect();
            self.accept(None, vec![Event::new(wall_ms, &parents, content)]);
        }
        let fetches = self
            .connections
            .iter()
            .filter_map(|(&peer, connection)| Some((connection.fetch.as_ref()?.deadline_ms, peer)));
        let fetch = fetches.min();
        if let Some((deadline_ms, peer)) = fetch
            && deadline_ms <= now_ms
        {
            self.close(peer);
        }
        let wake_ms = [fetch.map(|(deadline_ms, _)| deadline_ms), self.relay(), self.try_sync()];
        outputs.append(&mut self.outputs);
        wake_ms.into_iter().flatten().min().unwrap_or(u64::MAX)
    }

    /// The content of every event that it has stored.
    pub fn contents(&self) -> impl Iterator<Item = &[u8]> {
        self.dags.values().flat_map(|dag| dag.events.values()).map(|event| &event.content[..])
    }

    fn open(&self) -> DagId {
        Slot::at(self.wall_ms).into()
    }

    fn dag(&mut self, id: DagId) -> &mut Dag {
        self.dags.entry(id).or_insert_with(|| {
            let genesis = id.genesis();
            Dag { tips: [(0, genesis.id())].into(), events: [(genesis.id(), genesis)].into() }
        })
    }

    fn served(&self, name: &str) -> Option<DagId> {
        let open = Slot::at(self.wall_ms);
        name.parse().ok().filter(|id: &DagId| {
            id.slot().is_none_or(|slot| (open.back(23)..=open).contains(&slot))
        })
    }

    fn send(&mut self, peer: PeerId, message: GraphMessage) {
        self.outputs.push(Output::Send(peer, message));
    }

    fn forget(&mut self, peer: PeerId) {
        if self.connections.remove(&peer).is_some() && self.connections.is_empty() {
            self.sync = Some(Sync::default());
        }
    }

    fn close(&mut self, peer: PeerId) {
        self.outputs.push(Output::Close(peer));
        self.forget(peer);
    }

    fn ban(&mut self, peer: PeerId, why: &str) {
        self.outputs.push(Output::Punish(peer, format!("ban: {why}")));
        self.close(peer);
    }

    fn strike(&mut self, peer: PeerId, why: &str) {
        self.outputs.push(Output::Punish(peer, format!("strike: {why}")));
        if let Some(connection) = self.connections.get_mut(&peer) {
            connection.strikes += 1;
            if connection.strikes == 5 {
                self.close(peer);
            }
        }
    }

    fn receive(&mut self, peer: PeerId, message: GraphMessage) {
        match message {
            GraphMessage::EventPutStatus(_) => self.ban(peer, "an unknown command"),
            GraphMessage::HeaderRep(_) | GraphMessage::EventRep(_) if self.sync.is_some() => {
                self.go_on_syncing(peer, message)
            }
            _ if self.sync.is_some() => {}
            GraphMessage::EventPut(put) => {
                self.connections.get_mut(&peer).unwrap().puts.push_back(put.event.clone())
            }
            GraphMessage::EventRep(reply) => {
                if let Some(mut fetch) = self.connections.get_mut(&peer).unwrap().fetch.take() {
                    fetch.events.extend(reply.events);
                    self.fetch_parents(peer, fetch.events);
                }
            }
            GraphMessage::TipReq(request) => {
                if let Some(id) = self.served(&request.dag) {
                    let tips = Tips(self.dag(id).tips.iter().take(MAX_TIPS).copied().collect());
                    self.revealed.extend(tips.ids());
                    self.send(peer, GraphMessage::TipRep(TipRep { tips }));
                }
            }
            GraphMessage::HeaderReq(request) => self.serve_headers(peer, &request),
            GraphMessage::EventReq(request) => self.serve_events(peer, &request.ids),
            _ => {}
        }
        while let Some(connection) =
            self.connections.get_mut(&peer).filter(|connection| connection.fetch.is_none())
            && let Some(event) = connection.puts.pop_front()
        {
            self.judge(peer, event);
        }
    }

    fn serve_headers(&mut self, peer: PeerId, request: &HeaderReq) {
        let Some(id) = self.served(&request.dag).filter(|&id| id != DagId::Static) else { return };
        let (dag, mut known, mut stack) =
            (self.dag(id), BTreeSet::new(), Vec::from_iter(request.known.ids()));
        while let Some(id) = stack.pop() {
            stack.extend(
                dag.events
                    .get(&id)
                    .filter(|_| known.insert(id))
                    .into_iter()
                    .flat_map(|event| event.header.links()),
            );
        }
        let beyond =
            dag.events.iter().filter(|(id, event)| !known.contains(*id) && event.header.layer > 0);
        let page: BTreeMap<_, _> =
            beyond.map(|(&id, event)| ((event.header.layer, id), event.header)).collect();
        self.revealed.extend(page.keys().take(MAX_HEADERS).map(|&(_, id)| id));
        self.send(
            peer,
            GraphMessage::HeaderRep(HeaderRep {
                headers: page.into_values().take(MAX_HEADERS).collect(),
            }),
        );
    }

    fn serve_events(&mut self, peer: PeerId, ids: &[EventId]) {
        if ids.len() > MAX_IDS || ids.iter().any(|id| !self.revealed.contains(id)) {
            return self.strike(peer, "too many ids, or one that was not revealed");
        }
        let find = |id| self.dags.values().find_map(|dag| dag.events.get(id)).cloned();
        let events: Vec<_> = ids.iter().filter_map(find).collect();
        if !events.is_empty() {
            self.revealed.extend(events.iter().flat_map(|event| event.header.links()));
            self.send(
                peer,
                GraphMessage::EventRep(EventRep {
                    blobs: vec![Blob::default(); events.len()],
                    events,
                }),
            );
        }
    }

    fn judge(&mut self, peer: PeerId, event: Event) {
        if self.dag(self.open()).events.contains_key(&event.id()) {
            return;
        }
        let counted = &mut self.connections.get_mut(&peer).unwrap().counted;
        counted.retain(|&at_ms| at_ms + 60_000 > self.now_ms);
        counted.push_back(self.now_ms);
        if counted.len() > 200 {
            self.ban(peer, "a 201st put in a minute");
        } else if event.header.timestamp < Slot::at(self.wall_ms).start_ms() {
        } else if event.header.timestamp.abs_diff(self.wall_ms) > MAX_DRIFT_MS {
            self.strike(peer, "a put more than a minute from the clock");
        } else {
            self.fetch_parents(peer, vec![event]);
        }
    }

    fn fetch_parents(&mut self, peer: PeerId, events: Vec<Event>) {
        let (dag, fetched) =
            (self.dag(self.open()), BTreeSet::from_iter(events.iter().map(Event::id)));
        let parents = events.iter().flat_map(|event| event.header.links());
        let missing: BTreeSet<_> =
            parents.filter(|id| !dag.events.contains_key(id) && !fetched.contains(id)).collect();
        if missing.is_empty() {
            return self.accept(Some(peer), events);
        }
        self.send(peer, GraphMessage::EventReq(EventReq { ids: missing.into_iter().collect() }));
        let deadline_ms = self.now_ms + REPLY_TIMEOUT_MS;
        self.connections.get_mut(&peer).unwrap().fetch = Some(Fetch { events, deadline_ms });
    }

    /// Stores events and relays the first, which is the one that was put.
    fn accept(&mut self, from: Option<PeerId>, events: Vec<Event>) {
        let put = events[0].clone();
        let is_new = !self.dag(self.open()).events.contains_key(&put.id());
        self.store(events);
        if !is_new || !self.dag(self.open()).events.contains_key(&put.id()) {
            return;
        }
        let Some(connection) = from.and_then(|peer| self.connections.get_mut(&peer)) else {
            return self.broadcast(None, put);
        };
        // From the seventh event in ten seconds it waits a quarter of a second for each over six.
        let start_ms = connection.to_relay.back().map_or(self.now_ms, |&(at_ms, _)| at_ms);
        connection.accepted.retain(|&at_ms| at_ms + 10_000 > start_ms);
        connection.accepted.push_back(start_ms);
        let wait_ms = 250 * connection.accepted.len().saturating_sub(6) as u64;
        if connection.to_relay.len() < RELAY_QUEUE {
            connection.to_relay.push_back((start_ms + wait_ms, put));
        }
    }

    fn store(&mut self, mut events: Vec<Event>) {
        events.sort_by_key(|event| event.header.layer);
        for event in events {
            let (dag, header) = (self.dag(self.open()), event.header);
            if header.layer > 0
                && header.links().all(|id| dag.events.contains_key(&id))
                && dag.events.insert(event.id(), event).is_none()
            {
                dag.tips.retain(|(_, tip)| !header.parents.contains(tip));
                dag.tips.insert((header.layer, header.id()));
                self.revealed.extend(header.links());
            }
        }
    }

    /// Relays what is due, and returns when more will be.
    fn relay(&mut self) -> Option<u64> {
        let (mut due, now_ms) = (Vec::new(), self.now_ms);
        for (&peer, connection) in &mut self.connections {
            while let Some((_, event)) = connection.to_relay.pop_front_if(|(at, _)| *at <= now_ms) {
                due.push((peer, event));
            }
        }
        for (from, event) in due {
            self.broadcast(Some(from), event);
        }
        self.connections.values().filter_map(|it| it.to_relay.front()).map(|&(at, _)| at).min()
    }

    fn broadcast(&mut self, from: Option<PeerId>, event: Event) {
        let put = Arc::new(EventPut { event, blob: Blob::default() });
        for (&peer, connection) in &self.connections {
            if Some(peer) != from && !(self.is_behind_onion && connection.is_inbound) {
                self.outputs.push(Output::Send(peer, GraphMessage::EventPut(put.clone())));
            }
        }
    }

    fn try_sync(&mut self) -> Option<u64> {
        let (open, turn) = (self.open(), (self.now_ms / SYNC_RETRY_MS) as usize);
        let peer = *self.connections.keys().nth(turn.checked_rem(self.connections.len())?)?;
        if self.sync.as_ref()?.retry_ms <= self.now_ms {
            self.sync = Some(Sync { retry_ms: self.now_ms + SYNC_RETRY_MS, ..Sync::default() });
            let known = Tips(self.dag(open).tips.iter().copied().collect());
            self.send(peer, GraphMessage::HeaderReq(HeaderReq { dag: open.to_string(), known }));
        }
        self.sync.as_ref().map(|sync| sync.retry_ms)
    }

    fn go_on_syncing(&mut self, peer: PeerId, message: GraphMessage) {
        let sync = self.sync.as_mut().unwrap();
        match message {
            GraphMessage::HeaderRep(reply) => {
                sync.bodies_owed = reply.headers.iter().map(|header| header.id()).collect()
            }
            GraphMessage::EventRep(reply)
                if reply.events.iter().all(|event| sync.bodies_owed.remove(&event.id())) =>
            {
                sync.events.extend(reply.events);
            }
            _ => return,
        }
        sync.retry_ms = self.now_ms + SYNC_RETRY_MS;
        let ids: Vec<_> = sync.bodies_owed.iter().take(MAX_IDS).copied().collect();
        if ids.is_empty() {
            let events = self.sync.take().unwrap().events;
            return self.store(events);
        }
        self.send(peer, GraphMessage::EventReq(EventReq { ids }));
    }
}
