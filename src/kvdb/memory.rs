//! A store in memory whose disk the caller plays, for tests and the simulator.

#![allow(deprecated)]

use std::collections::BTreeMap;
use std::sync::Arc;

use event_listener::{Event, EventListener};
use parking_lot::Mutex;

use super::{Batch, Entry, Progress, Store, StoreError, Ticket, Transaction};

/// Writes advance only when told to, and a crash can take back any that are not synced.
#[derive(Default)]
#[cfg_attr(
    not(any(test, feature = "test-helpers")),
    deprecated(note = "it is for tests: turn on the feature `test-helpers`")
)]
pub struct MemoryStore {
    state: Mutex<State>,
    progressed: Event,
}

#[derive(Default)]
struct State {
    trees: BTreeMap<String, BTreeMap<Vec<u8>, Vec<u8>>>,
    progress: Progress,
    /// For each write that is not synced, the batch that takes it back.
    undo: Vec<(Ticket, String, Batch)>,
    full: bool,
}

impl State {
    fn apply(&mut self, tree: &str, batch: Batch) -> Batch {
        let tree = self.trees.entry(tree.to_owned()).or_default();
        let change = |(key, value): (Vec<u8>, Option<Vec<u8>>)| {
            let old = match value {
                Some(value) => tree.insert(key.clone(), value),
                None => tree.remove(&key),
            };
            (key, old)
        };
        let mut undo: Vec<_> = batch.0.into_iter().map(change).collect();
        undo.reverse();
        Batch(undo)
    }
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// Flushes every write.
    pub fn flush(&self) {
        let mut state = self.state.lock();
        state.progress.flushed = state.progress.written;
        self.progressed.notify(usize::MAX);
    }

    /// Flushes and syncs every write.
    pub fn sync(&self) {
        let mut state = self.state.lock();
        state.progress.synced = state.progress.written;
        state.undo.clear();
        drop(state);
        self.flush();
    }

    /// Loses the writes after `last_kept` that are not synced.
    pub fn crash(&self, last_kept: Ticket) {
        let mut state = self.state.lock();
        while let Some((_, tree, undo)) = state.undo.pop_if(|(ticket, ..)| *ticket > last_kept) {
            state.apply(&tree, undo);
        }
        drop(state);
        self.sync();
    }

    /// Makes the disk full, or not.
    pub fn set_full(&self, full: bool) {
        self.state.lock().full = full;
    }
}

impl Store for MemoryStore {
    fn get(&self, tree: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.state.lock().trees.get(tree).and_then(|tree| tree.get(key)).cloned())
    }

    fn scan(&self, tree: &str, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        let state = self.state.lock();
        let entries =
            state.trees.get(tree).into_iter().flat_map(|tree| tree.range(from.to_vec()..));
        Ok(entries.take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn write(&self, tree: &str, batch: Batch) -> Result<Ticket, StoreError> {
        self.commit(Transaction(vec![(tree.to_owned(), batch)]))
    }

    fn commit(&self, transaction: Transaction) -> Result<Ticket, StoreError> {
        self.check_space()?;
        let mut state = self.state.lock();
        state.progress.written.0 += 1;
        let ticket = state.progress.written;
        for (tree, batch) in transaction.0 {
            let undo = state.apply(&tree, batch);
            state.undo.push((ticket, tree, undo));
        }
        Ok(ticket)
    }

    fn tree_names(&self) -> Vec<String> {
        self.state.lock().trees.keys().cloned().collect()
    }

    fn check_space(&self) -> Result<(), StoreError> {
        if self.state.lock().full { Err(StoreError::Full) } else { Ok(()) }
    }

    fn progress(&self) -> Progress {
        self.state.lock().progress.clone()
    }

    fn listen(&self) -> EventListener {
        self.progressed.listen()
    }
}
