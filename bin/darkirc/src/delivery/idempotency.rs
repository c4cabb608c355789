//! The keys by which a bot's retry is told from a new message.
//!
//! A key is written in one transaction with its line's records, so a crash keeps both or neither.

use std::collections::{BTreeMap, HashMap};

use darkirc_core::codec::record;
use darkirc_core::event_graph::{SLOT_MS, Slot};
use darkirc_core::kvdb::{Batch, StoreError, StorePtr, Transaction, Urgency};

use super::tracker::Tracker;
use super::{Fingerprint, MsgId};

/// By the id of the line's first message.
pub(super) const TREE: &str = "darkirc_outbound_keys";
const VERSION: u8 = 1;
/// Beyond this the oldest key goes, unless its line has yet to be delivered.
pub(super) const MAX_KEYS: usize = 10_000;
/// A key lasts as long as its line's records, and at least this long.
const LEAST_LIFE_MS: u64 = 24 * SLOT_MS;

type Hash = [u8; 32];

/// An idempotency key and what was asked under it, as hashes.
#[derive(Clone, Copy)]
pub(crate) struct Idempotency {
    key: Hash,
    request: Hash,
}

impl Idempotency {
    /// `request` is all that a retry has to repeat.
    pub fn new(key: &str, request: &[&str]) -> Self {
        let request = blake3::hash(&record::encode(VERSION, &(key, request)));
        Self { key: blake3::hash(key.as_bytes()).into(), request: request.into() }
    }
}

/// What a key has been used for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum EarlierUse {
    /// The same request, which made these messages.
    Same(Vec<MsgId>),
    Other,
    /// A line that was cancelled or forgotten, of which nothing is left to compare.
    Erased,
}

/// A used key. It is on disk as it stands here.
#[derive(Clone, bincode::Encode, bincode::Decode)]
pub(super) struct Entry {
    key: Hash,
    /// It would confirm a guess at the text, so it is erased when that is.
    request: Option<Hash>,
    fingerprint: Option<Fingerprint>,
    /// The line's messages have the ids from `first` up to `end`.
    first: u64,
    end: u64,
    created_ms: u64,
}

impl Entry {
    pub fn new(
        Idempotency { key, request }: Idempotency,
        msgids: &[MsgId],
        fingerprint: Option<Fingerprint>,
        created_ms: u64,
    ) -> Option<Self> {
        let (first, end) = (msgids.first()?.0, msgids.last()?.0.saturating_add(1));
        Some(Self { key, request: Some(request), fingerprint, first, end, created_ms })
    }

    /// The change that stores it.
    pub fn writing(&self) -> Transaction {
        Transaction::default().with(TREE, self.put(Batch::default()))
    }

    fn put(&self, batch: Batch) -> Batch {
        batch.put(self.first.to_be_bytes(), record::encode(VERSION, self))
    }

    fn msgids(&self) -> impl Iterator<Item = MsgId> {
        (self.first..self.end).map(MsgId)
    }
}

pub(super) struct UsedKeys {
    store: StorePtr,
    /// By their first message, and so the oldest first.
    entries: BTreeMap<u64, Entry>,
    firsts: HashMap<Hash, u64>,
    swept_in: Option<Slot>,
}

impl UsedKeys {
    /// An entry that cannot be read is not passed over, or its line could be sent twice.
    pub fn open(store: StorePtr) -> Result<Self, StoreError> {
        let (entries, firsts) = Default::default();
        let mut keys = Self { store: store.clone(), entries, firsts, swept_in: None };
        store.for_each(TREE, |_, bytes| {
            record::decode(VERSION, bytes).map(|entry| keys.remember(entry)).map_err(|error| {
                StoreError::Failed(format!("an entry of the tree {TREE} cannot be read: {error}"))
            })
        })?;
        Ok(keys)
    }

    pub fn earlier_use(&self, asked: &Idempotency) -> Option<EarlierUse> {
        let entry = self.entries.get(self.firsts.get(&asked.key)?)?;
        Some(match entry.request {
            Some(request) if request == asked.request => EarlierUse::Same(entry.msgids().collect()),
            Some(_) => EarlierUse::Other,
            None => EarlierUse::Erased,
        })
    }

    /// Takes in an entry that has been written.
    pub fn remember(&mut self, entry: Entry) {
        self.firsts.insert(entry.key, entry.first);
        self.entries.insert(entry.first, entry);
    }

    /// Makes room for one more. The keys of unsent lines stay, and `max_queued` bounds those.
    pub fn make_room(&mut self, is_unsent: impl Fn(MsgId) -> bool) -> Result<(), StoreError> {
        let excess = (self.entries.len() + 1).saturating_sub(MAX_KEYS);
        let sent = self.entries.values().filter(|entry| !entry.msgids().any(&is_unsent));
        self.remove(sent.take(excess).map(|entry| entry.first).collect())
    }

    /// Once an hour, removes the keys whose time is up.
    pub fn expire(&mut self, wall_ms: u64) -> Result<(), StoreError> {
        if self.swept_in == Some(Slot::at(wall_ms)) {
            return Ok(());
        }
        let (tracker, mut expired) = (Tracker(self.store.clone()), Vec::new());
        for entry in self.entries.values() {
            let mut is_kept = wall_ms.saturating_sub(entry.created_ms) < LEAST_LIFE_MS;
            for msgid in entry.msgids() {
                is_kept = is_kept || tracker.current(msgid)?.is_some();
            }
            expired.extend((!is_kept).then_some(entry.first));
        }
        self.remove(expired)?;
        self.swept_in = Some(Slot::at(wall_ms));
        Ok(())
    }

    /// Erases what was asked for the line that this message is of. Its key stays used.
    pub fn erase_line(&mut self, msgid: MsgId) -> Result<(), StoreError> {
        let line = self.entries.range(..=msgid.0).next_back().map(|(_, entry)| entry);
        self.erase(line.filter(|entry| msgid.0 < entry.end).into_iter().cloned().collect())
    }

    /// The same, for every line under one of these secrets or contacts' keys.
    pub fn erase_under(&mut self, fingerprints: &[Fingerprint]) -> Result<(), StoreError> {
        let is_under = |it: &&Entry| it.fingerprint.is_some_and(|it| fingerprints.contains(&it));
        self.erase(self.entries.values().filter(is_under).cloned().collect())
    }

    fn erase(&mut self, mut entries: Vec<Entry>) -> Result<(), StoreError> {
        entries.retain(|entry| entry.request.is_some());
        let mut batch = Batch::default();
        for entry in &mut entries {
            (entry.request, entry.fingerprint) = (None, None);
            batch = entry.put(batch);
        }
        self.commit(batch, Urgency::Now)?;
        entries.into_iter().for_each(|entry| self.remember(entry));
        Ok(())
    }

    fn remove(&mut self, firsts: Vec<u64>) -> Result<(), StoreError> {
        let batch =
            firsts.iter().fold(Batch::default(), |batch, it| batch.remove(it.to_be_bytes()));
        self.commit(batch, Urgency::Daily)?;
        for entry in firsts.iter().filter_map(|first| self.entries.remove(first)) {
            self.firsts.remove(&entry.key);
        }
        Ok(())
    }

    fn commit(&self, batch: Batch, urgency: Urgency) -> Result<(), StoreError> {
        if !batch.is_empty() {
            self.store.commit(Transaction::default().with(TREE, batch).erasing(TREE, urgency))?;
        }
        Ok(())
    }
}
