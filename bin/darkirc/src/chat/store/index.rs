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

/// Where the row with some id is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
struct Pointer {
    bucket: u16,
    /// More of the id's hash.
    tag: [u8; 4],
    place: Place,
}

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
    buckets: Table<u16, Vec<Pointer>>,
    /// The ids of the last round, in the order in which they were added.
    chunks: Table<u64, Vec<Pointer>>,
    /// Those of them that their buckets have not collected yet.
    queue: BTreeSet<Pointer>,
}

impl Index {
    pub fn open(store: &StorePtr, state: IndexState) -> Result<Self, StoreError> {
        let (mut chunks, mut queue) =
            (Table::<_, Vec<Pointer>>::new(store, QUEUE_TREE, 1), BTreeSet::new());
        for chunk in state.added.saturating_sub(ROUND) / IDS_PER_CHUNK..=state.added / IDS_PER_CHUNK
        {
            let pointers = chunks.get(&chunk)?.into_iter().flatten();
            for (count, pointer) in (chunk.saturating_mul(IDS_PER_CHUNK)..state.added).zip(pointers)
            {
                if next_turn(pointer.bucket, count) >= state.added {
                    queue.insert(*pointer);
                }
            }
        }
        Ok(Self { state, buckets: Table::new(store, BUCKET_TREE, CACHED_BUCKETS), chunks, queue })
    }

    /// The positions in the log `number` that may have this id, in order.
    pub fn positions(&mut self, number: u64, id: &[u8]) -> Result<BTreeSet<u64>, StoreError> {
        let first = self.pointer(id, (number, 0));
        let wanted = first..=Pointer { place: (number, u64::MAX), ..first };
        let has_had_turn = u64::from(first.bucket).saturating_mul(IDS_PER_TURN) < self.state.added;
        let collected = if has_had_turn { self.buckets.get(&first.bucket)? } else { None };
        let collected = collected.into_iter().flatten();
        let pointers =
            self.queue.range(wanted.clone()).chain(collected.filter(|it| wanted.contains(it)));
        Ok(pointers.map(|pointer| pointer.place.1).collect())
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
            *self.chunks.edit(&old)? = None;
        }
        let pointer = self.pointer(id, place);
        self.chunks.edit(&chunk)?.get_or_insert_default().push(pointer);
        self.queue.insert(pointer);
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
        let first = Pointer { bucket, tag: [0; 4], place: (0, 0) };
        let own = first..Pointer { bucket: bucket.saturating_add(1), ..first };
        let stored = self.buckets.get(&bucket)?.cloned().unwrap_or_default();
        let mut kept = Vec::new();
        for &pointer in stored.iter().chain(self.queue.range(own.clone())) {
            if !is_gone(pointer.place)? {
                kept.push(pointer);
            }
        }
        if kept != stored {
            *self.buckets.edit(&bucket)? = Some(kept).filter(|kept| !kept.is_empty());
        }
        self.queue.extract_if(own, |_| true).for_each(drop);
        Ok(())
    }

    fn pointer(&self, id: &[u8], place: Place) -> Pointer {
        let hash = blake3::keyed_hash(&self.state.salt, &[&place.0.to_be_bytes(), id].concat());
        let &[high, low, a, b, c, d, ..] = hash.as_bytes();
        let bucket = (u64::from(u16::from_be_bytes([high, low])) % BUCKETS) as u16;
        Pointer { bucket, tag: [a, b, c, d], place }
    }
}

/// The first count of ids after `count` at which it is this bucket's turn.
fn next_turn(bucket: u16, count: u64) -> u64 {
    let round_start = (count / ROUND).saturating_mul(ROUND);
    let turn = round_start.saturating_add(u64::from(bucket).saturating_mul(IDS_PER_TURN));
    if turn > count { turn } else { turn.saturating_add(ROUND) }
}
