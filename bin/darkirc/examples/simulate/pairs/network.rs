//! Whole chats and their relays, in visits of a minute or two that lie hours apart.

use std::sync::Arc;

use darkirc::chat::{Chat, Parts, Privmsg};
use darkirc_core::clock::{Clock, TestClock};
use darkirc_core::event_graph::proto::{GraphMessage, LIMIT_FEATURE, STATUS_FEATURE};
use darkirc_core::event_graph::{Action, Engine, EventGraph, PeerId, PeerProfile, Settings};
use darkirc_core::kvdb::{Batch, MemoryStore, Store, Ticket};
use darkirc_core::net::{Identity, PeerName};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::liars::Liar;
use crate::world::{Input, Output};

/// The users' nodes come first.
pub const RELAYS: [usize; 2] = [2, 3];
/// It says that it has every event, and keeps none.
pub const SWALLOWER: usize = 4;
const START_MS: u64 = 1_800_000_000_000;

pub struct Host {
    pub store: Arc<MemoryStore>,
    pub clock: Arc<TestClock>,
    graph: Arc<EventGraph>,
    pub chat: Option<Arc<Chat>>,
}

impl Host {
    fn boot(store: Arc<MemoryStore>, clock: Arc<TestClock>, is_user: bool) -> Self {
        let settings = Settings { skip_dag_sync: !is_user, ..Settings::default() };
        let graph = EventGraph::open(settings, store.clone(), clock.clone(), None).unwrap();
        graph.divert_actions();
        graph.with_engine(|engine| engine.set_dials(true));
        let chat = || Chat::open(Parts::new(store.clone(), graph.clone(), clock.clone())).unwrap();
        Self { chat: is_user.then(chat), store, clock, graph }
    }

    pub fn backup(&self) -> Arc<MemoryStore> {
        copy(&self.store)
    }
}

fn copy(store: &MemoryStore) -> Arc<MemoryStore> {
    let copy = MemoryStore::new();
    for tree in store.tree_names() {
        let entries = store.scan(&tree, &[], usize::MAX).unwrap().into_iter();
        copy.write(
            &tree,
            entries.fold(Batch::default(), |batch, (key, value)| batch.put(key, value)),
        )
        .unwrap();
    }
    copy.sync();
    copy
}

pub struct Network {
    pub hosts: Vec<Host>,
    pub rng: StdRng,
    /// Who dialled whom. A link's place is its id at both ends.
    links: Vec<Option<[usize; 2]>>,
    /// The content of every event that was put.
    recorded: Vec<Vec<u8>>,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        let host = |n| Host::boot(MemoryStore::new(), TestClock::new(START_MS), n < RELAYS[0]);
        let hosts = (0..SWALLOWER).map(host).collect();
        Self { hosts, rng: StdRng::seed_from_u64(seed), links: Vec::new(), recorded: Vec::new() }
    }

    pub fn chat(&self, user: usize) -> &Arc<Chat> {
        self.hosts[user].chat.as_ref().unwrap()
    }

    pub fn now_ms(&self) -> u64 {
        self.hosts[RELAYS[0]].clock.now().wall_ms
    }

    pub fn connect(&mut self, ends: [usize; 2]) {
        let id = PeerId(self.links.len() as u64);
        self.links.push(Some(ends));
        let wall_ms =
            |n| self.hosts.get(n).map_or(self.now_ms(), |it: &Host| it.clock.now().wall_ms) as i64;
        for (host, other) in [(ends[0], ends[1]), (ends[1], ends[0])] {
            let profile = PeerProfile {
                features: [STATUS_FEATURE, (LIMIT_FEATURE, 200)]
                    .map(|(it, n)| (it.to_owned(), n))
                    .into(),
                inbound: host == ends[1],
                anonymous: false,
                clock_offset_ms: wall_ms(other) - wall_ms(host),
                reply_timeout_ms: 15_000,
            };
            if let Some(host) = self.hosts.get(host) {
                let identity = Identity::new(PeerName(other as u64 + 1));
                host.graph.with_engine(|engine| engine.connect_as(id, profile, identity));
            }
        }
    }

    fn close(&mut self, id: PeerId) {
        for end in self.links[id.0 as usize].take().into_iter().flatten() {
            if let Some(host) = self.hosts.get(end) {
                host.graph.with_engine(|engine| engine.disconnect(id));
            }
        }
    }

    fn close_where(&mut self, is_closed: impl Fn([usize; 2]) -> bool) {
        for id in 0..self.links.len() {
            if self.links[id].is_some_and(&is_closed) {
                self.close(PeerId(id as u64));
            }
        }
    }

    /// Ends every connection, and lets `ms` pass.
    pub fn pause(&mut self, ms: u64) {
        self.close_where(|_| true);
        self.hosts.iter().for_each(|host| host.clock.advance(ms));
    }

    /// Starts a user's node again: from a `backup`, or else after a power cut.
    pub fn restart(&mut self, user: usize, backup: Option<&MemoryStore>) {
        self.close_where(|ends| ends.contains(&user));
        let Host { store, clock, .. } = &self.hosts[user];
        let disk = store.progress();
        store.crash(Ticket(self.rng.gen_range(disk.synced.0..=disk.written.0)));
        self.hosts[user] = Host::boot(backup.map_or(store.clone(), copy), clock.clone(), true);
    }

    /// A second passes on the relays and on the nodes of the `running` users.
    pub fn tick(&mut self, running: &[usize]) {
        self.hosts.iter().for_each(|host| host.clock.advance(1000));
        let awake = [running, &RELAYS].concat();
        for &n in &awake {
            self.hosts[n].store.sync();
            self.hosts[n].graph.with_engine(Engine::store_progressed);
            self.hosts[n].graph.with_engine(Engine::tick);
        }
        loop {
            let mut is_quiet = true;
            for &n in &awake {
                if let Some(chat) = &self.hosts[n].chat {
                    chat.run_once().unwrap();
                }
                self.hosts[n].store.flush();
                for action in self.hosts[n].graph.divert_actions() {
                    is_quiet = false;
                    match action {
                        Action::Send(id, message) => self.carry(n, id, message),
                        Action::Disconnect(id) | Action::Ban(id) => self.close(id),
                        _ => {}
                    }
                }
            }
            if is_quiet {
                return;
            }
        }
    }

    fn carry(&mut self, from: usize, id: PeerId, message: GraphMessage) {
        let Some(ends) = self.links[id.0 as usize] else { return };
        let to = ends[usize::from(ends[0] == from)];
        if let GraphMessage::EventPut(put) = &message
            && from < RELAYS[0]
        {
            self.recorded.push(put.event.content.clone());
        }
        if to != SWALLOWER {
            self.hosts[to].graph.with_engine(|engine| engine.receive(id, message));
        } else if let Some(Output::Send(_, reply)) =
            Liar::Swallower.handle(Input::Message(id, message), &mut self.rng)
        {
            self.carry(to, id, reply);
        }
    }

    /// A relay publishes recorded content again, whole or with its fields mixed.
    pub fn replay(&mut self) {
        let mut pick =
            || self.recorded.choose(&mut self.rng).and_then(|it| Privmsg::decode(it).ok());
        let (Some(one), Some(other)) = (pick(), pick()) else { return };
        let latest = self.recorded.last().and_then(|it| Privmsg::decode(it).ok()).unwrap_or(one);
        let mixed = [Privmsg { text: other.text, ..one }, Privmsg { nick: one.channel, ..one }];
        let contents: Vec<_> = [latest, one].iter().chain(&mixed).map(Privmsg::encode).collect();
        let Some(link) = self.links.iter().position(|it| *it == Some(RELAYS)) else { return };
        for content in contents {
            let put =
                self.hosts[RELAYS[0]].graph.with_engine(|engine| engine.draft(content, None)).put;
            self.carry(RELAYS[1], PeerId(link as u64), GraphMessage::EventPut(put.into()));
        }
    }
}
