//! Finds a message's position by its id. An answer may be wrong or stale, so the row has the last
//! word.
//!
//! sled spends memory on every entry, and time on every scattered write. So ids share a fixed number
//! of buckets, and a new id first goes into a queue. The buckets take turns to collect theirs.

use std::collections::BTreeSet;

use bincode::{Decode, Encode};
use darkirc_core::kvdb::{StoreError, StorePtr, Transaction};

use super::rows::Place;
use super::table::Table;

const BUCKET_TREE: &str = "darkirc_history_ids";
const QUEUE_TREE: &str = "darkirc_history_new_ids";
const BUCKETS: u64 = 1 << 13;
/// A bucket has its turn after each so many ids.
const IDS_PER_TURN: u64 = 8;
/// After this many more ids, an id has left the queue.
const ROUND: u64 = BUCKETS * IDS_PER_TURN;
const IDS_PER_CHUNK: u64 = 64;
const CACHED_BUCKETS: usize = 64;

/// The part of an id's hash that does not choose its bucket, and where its row is.
type Pointer = ([u8; 4], Place);

/// What the index keeps in the summary.
#[derive(Clone, Copy, Encode, Decode)]
pub(super) struct IndexState {
    /// Secret, or a peer could make events whose ids all fall into one bucket.
    salt: [u8; 32],
    added: u64,
}

impl Default for IndexState {
    fn default() -> Self {
        Self { salt: rand::random(), added: 0 }
    }
}

pub(super) struct Index {
    pub state: IndexState,
    buckets: Table<Vec<Pointer>>,
    /// The ids of the last round with their buckets, in the order in which they were added.
    chunks: Table<Vec<(u16, Pointer)>>,
    /// The same by bucket, less those that have been collected since the start.
    queue: BTreeSet<(u16, Pointer)>,
}

impl Index {
    pub fn open(store: &StorePtr, state: IndexState) -> Result<Self, StoreError> {
        let (mut chunks, mut queue) = (Table::<Vec<_>>::new(store, QUEUE_TREE, 1), BTreeSet::new());
        for chunk in state.added.saturating_sub(ROUND) / IDS_PER_CHUNK..=state.added / IDS_PER_CHUNK
        {
            queue.extend(chunks.get(&chunk.to_be_bytes())?.into_iter().flatten().copied());
        }
        Ok(Self { state, buckets: Table::new(store, BUCKET_TREE, CACHED_BUCKETS), chunks, queue })
    }

    /// The positions in the log `number` that may have this id, in order.
    pub fn positions(&mut self, number: u64, id: &[u8]) -> Result<BTreeSet<u64>, StoreError> {
        let (bucket, tag) = self.hash(number, id);
        let wanted = (tag, (number, 0))..=(tag, (number, u64::MAX));
        let queued = self.queue.range((bucket, *wanted.start())..=(bucket, *wanted.end()));
        let collected = self.buckets.get(&bucket.to_be_bytes())?.into_iter().flatten();
        let pointers =
            queued.map(|(_, pointer)| pointer).chain(collected.filter(|it| wanted.contains(it)));
        Ok(pointers.map(|&(_, (_, position))| position).collect())
    }

    /// Adds an id. The bucket whose turn it is also forgets the places that `is_gone`.
    pub fn add(
        &mut self,
        id: &[u8],
        place: Place,
        is_gone: impl FnMut(Place) -> Result<bool, StoreError>,
    ) -> Result<(), StoreError> {
        let count = self.state.added;
        if count.is_multiple_of(IDS_PER_TURN) {
            self.collect((count / IDS_PER_TURN % BUCKETS) as u16, is_gone)?;
        }
        let chunk = count / IDS_PER_CHUNK;
        if count.is_multiple_of(IDS_PER_CHUNK)
            && let Some(old) = chunk.checked_sub(ROUND / IDS_PER_CHUNK + 1)
        {
            *self.chunks.edit(&old.to_be_bytes())? = None;
        }
        let (bucket, tag) = self.hash(place.0, id);
        self.chunks
            .edit(&chunk.to_be_bytes())?
            .get_or_insert_default()
            .push((bucket, (tag, place)));
        self.queue.insert((bucket, (tag, place)));
        self.state.added = count.saturating_add(1);
        Ok(())
    }

    pub fn changed_count(&self) -> usize {
        self.buckets.changed_count().saturating_add(self.chunks.changed_count())
    }

    pub fn add_changes(&self, transaction: Transaction) -> Transaction {
        self.buckets.add_changes(self.chunks.add_changes(transaction))
    }

    pub fn mark_saved(&mut self) {
        self.buckets.mark_saved();
        self.chunks.mark_saved();
    }

    fn collect(
        &mut self,
        bucket: u16,
        mut is_gone: impl FnMut(Place) -> Result<bool, StoreError>,
    ) -> Result<(), StoreError> {
        let key = bucket.to_be_bytes();
        let own = (bucket, ([0; 4], (0, 0)))..=(bucket, ([u8::MAX; 4], (u64::MAX, u64::MAX)));
        let stored = self.buckets.get(&key)?.cloned().unwrap_or_default();
        let mut kept = Vec::new();
        for &pointer in stored.iter().chain(self.queue.range(own.clone()).map(|(_, it)| it)) {
            if !is_gone(pointer.1)? {
                kept.push(pointer);
            }
        }
        kept.sort_unstable();
        kept.dedup();
        if kept != stored {
            *self.buckets.edit(&key)? = Some(kept).filter(|kept| !kept.is_empty());
        }
        self.queue.extract_if(own, |_| true).for_each(drop);
        Ok(())
    }

    fn hash(&self, number: u64, id: &[u8]) -> (u16, [u8; 4]) {
        let hash = blake3::keyed_hash(&self.state.salt, &[&number.to_be_bytes(), id].concat());
        let &[high, low, a, b, c, d, ..] = hash.as_bytes();
        ((u64::from(u16::from_be_bytes([high, low])) % BUCKETS) as u16, [a, b, c, d])
    }
}
