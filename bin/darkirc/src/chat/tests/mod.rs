//! A chat on one node, with the test playing the network and the clock.

#![allow(clippy::arithmetic_side_effects)]

mod arrival;
mod clock;
mod expiry;
mod following;
mod keyring;
mod rekeying;
mod sending;
mod storage;

use std::sync::Arc;

use darkirc_core::event_graph::test_helpers::{Harness, NodeOptions, TestNode, wait_until};
use darkirc_core::event_graph::{DagId, Engine, Event, EventId, SLOT_MS, Slot};
use darkirc_core::kvdb::{MemoryStore, Store};

use super::extras::Extras;
use super::*;

const DAY_MS: u64 = 24 * SLOT_MS;

/// A secret channel `#vault` and a contact, whose keys follow from `seed`.
fn keys(contact: &str, seed: u8) -> Keyring {
    let key = |n: u8| bs58::encode([n; 32]).into_string().parse::<SecretKey>().unwrap();
    let vault = Channel { name: "#vault".into(), secret: Some(key(1)), topic: None };
    let contact = Contact { name: contact.into(), public: key(seed).public_key(), secret: key(2) };
    Keyring::new(vec![vault], vec![contact]).unwrap()
}

struct Rig {
    net: Harness,
    node: TestNode,
    store: Arc<MemoryStore>,
    chat: Arc<Chat>,
    /// A peer whose clock agrees with ours.
    peer: Option<TestNode>,
}

impl Rig {
    fn new() -> Self {
        Self::with(HistorySettings::default())
    }

    fn with(history: HistorySettings) -> Self {
        Self::open(Harness::default(), MemoryStore::new(), history)
    }

    fn open(net: Harness, store: Arc<MemoryStore>, history: HistorySettings) -> Self {
        let node = net.node_with(NodeOptions { store: Some(store.clone()), ..Default::default() });
        let parts = Parts::new(store.clone(), node.graph.clone(), net.clock.clone());
        let chat = Chat::open(Parts { keyring: keys("ally", 3), history, ..parts }).unwrap();
        let rig = Self { net, node, store, chat, peer: None };
        rig.settle();
        rig
    }

    /// As after `kill -9`: what the history had not saved is gone.
    fn restart(self) -> Self {
        let Self { net, node, store, chat, peer } = self;
        chat.delivery().stop();
        drop((node, chat, peer));
        Self::open(net, store, HistorySettings::default())
    }

    fn settle(&self) {
        self.node.graph.with_engine(Engine::tick);
        while self.chat.turn().unwrap().is_none() {}
    }

    /// Moves the wall clock alone, so that no peer agrees with it.
    fn jump(&self, ms: i64) {
        self.save();
        self.net.clock.jump_wall(ms);
        self.settle();
    }

    /// Has a peer agree with the clock for long enough to prove it right.
    fn meet_peer(&mut self) {
        self.meet_peer_briefly();
        self.net.clock.advance(10 * 60_000);
        self.meet_peer_briefly();
    }

    fn meet_peer_briefly(&mut self) {
        self.peer = None;
        wait_until("it is alone", || self.node.graph.status().peers == 0);
        self.node.connect(self.peer.insert(self.net.node()));
        wait_until("it has a peer", || self.node.graph.status().peers == 1);
        self.settle();
    }

    fn pass_days(&mut self, days: u64) {
        self.jump((days * DAY_MS) as i64);
        self.meet_peer();
    }

    fn save(&self) {
        self.chat.history().lock().save().unwrap();
    }

    /// An event comes that was made at `stamp_ms`.
    fn receive(&self, content: Vec<u8>, stamp_ms: u64) -> Event {
        let slot = Slot::at(stamp_ms);
        let event = DagId::from(slot).genesis().child(stamp_ms, content);
        self.node.plant(slot, &event);
        self.settle();
        event
    }

    /// Someone wrote `text` this long ago.
    fn hear(&self, target: &str, text: &str, ago_ms: u64) -> Event {
        let draft = Draft { target, nick: "bob", text, sealed: false, first: None };
        self.receive(keys("ally", 3).compose(draft).unwrap(), self.net.now_ms() - ago_ms)
    }

    fn say(&self, target: &str, text: &str) -> StoredMessage {
        let line = Typed { target, text, ..Typed::default() };
        self.chat.accept(&Sender::new("alice", "alice"), &line).unwrap().0.remove(0)
    }

    fn conversation(&self, name: &str) -> Conversation {
        self.chat.keyring().conversation(name).unwrap()
    }

    fn messages(&self, name: &str) -> Vec<StoredMessage> {
        let page = self.chat.history().page(
            &self.conversation(name),
            0..u64::MAX,
            End::Oldest,
            usize::MAX,
        );
        page.unwrap().messages
    }

    fn texts(&self, name: &str) -> Vec<String> {
        self.messages(name).into_iter().map(|message| message.text).collect()
    }

    fn read(&self, name: &str) {
        let now_ms = self.net.now_ms() + SLOT_MS;
        assert!(self.chat.history().mark_read("alice", &self.conversation(name), now_ms).unwrap());
    }

    fn anchor(&self, name: &str, id: MessageId) -> Option<u64> {
        self.chat.history().anchor_ms(&self.conversation(name), id).unwrap()
    }

    /// Whether any saved value has these words. A `MemoryStore` is not sealed.
    fn stores(&self, text: &str) -> bool {
        self.save();
        let trees = self.store.tree_names().into_iter();
        let mut entries = trees.flat_map(|tree| self.store.scan(&tree, &[], usize::MAX).unwrap());
        entries.any(|(_, value)| String::from_utf8_lossy(&value).contains(text))
    }

    fn is_to_be_erased_now(&self, tree: &str) -> bool {
        self.store.get("darkirc_erasures", &[b"\0", tree.as_bytes()].concat()).unwrap().is_some()
    }
}
