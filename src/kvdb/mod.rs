//! The key-value store. This is the only module that names `sled`.
//!
//! A write is visible at once and returns a [`Ticket`]. It is then *flushed*, which survives the
//! end of the process, and then *synced*, which survives a power cut. Writes reach each stage in
//! the order they were made.
//!
//! On disk every tree is there twice: in sled, and in a redo log with checksums. Each mends the other.
//! Events are in files of their own, one for each DAG.
//!
//! Every value is sealed under a key of its tree. What is removed is not wiped, so to *erase* a tree's
//! removed values is to seal the rest anew and destroy the old key.

mod base;
mod checkpoint;
mod commit;
mod copies;
mod damage;
mod database;
mod disk;
mod eraser;
mod event_file;
mod event_files;
#[cfg(any(test, feature = "test-helpers"))]
mod faulty;
mod keeper;
mod key_file;
mod log_file;
mod medium;
mod memory;
mod migration;
mod recent;
mod recovery;
mod redo;
mod replay;
mod restoration;
mod sealed;
mod snapshot;
mod space;
mod sums;
#[cfg(test)]
mod tests;
mod upgrade;
mod values;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use base::catches_panic;
pub use damage::{DAMAGED_DIRECTORY, Damage};
pub use disk::SledStore;
use event_listener::EventListener;
#[cfg(any(test, feature = "test-helpers"))]
pub use faulty::{Fault, FaultyStore};
#[allow(deprecated)]
pub use memory::MemoryStore;
pub use migration::Migration;
pub use restoration::Restoration;
pub use snapshot::Snapshot;

/// The version of everything that this release keeps in the store.
pub const FORMAT_VERSION: u32 = 3;

/// The keys of a tree whose name ends in this are sealed too. To scan such a tree is slow.
pub const BY_NAME: &str = "_by_name";

/// Has a key for each erasure that is asked for: the [`Urgency`], then the tree's name.
const ERASURE_TREE: &str = "darkirc_erasures";

/// A write's place in the order of all writes. The default precedes them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// The last write that has reached each stage.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// Visible to reads.
    pub written: Ticket,
    /// Survives `kill -9`.
    pub flushed: Ticket,
    /// Survives a power cut.
    pub synced: Ticket,
    /// Why writes do not reach the disk, if so. It ends when they do again.
    pub failed: Option<String>,
}

/// Why the store could not do something.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// Too little space is left to write safely.
    #[error("the disk is full")]
    Full,
    /// A later release wrote the store.
    #[error(
        "its format is version {0}, and this release reads up to version {FORMAT_VERSION}: upgrade darkirc"
    )]
    NewerFormat(u32),
    /// Another process has the store open.
    #[error("another process is using {0}")]
    Locked(PathBuf),
    /// The disk or the database failed.
    #[error("{0}")]
    Failed(String),
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// Changes to one tree, of which a crash keeps all or none.
#[derive(Clone, Debug, Default)]
pub struct Batch(Vec<(Vec<u8>, Option<Vec<u8>>)>);

impl Batch {
    /// Also sets `key` to `value`.
    pub fn put(mut self, key: impl Into<Vec<u8>>, value: Vec<u8>) -> Self {
        self.0.push((key.into(), Some(value)));
        self
    }

    /// Also removes `key`.
    pub fn remove(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.0.push((key.into(), None));
        self
    }

    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// How soon what was removed must be erased. An erasure rewrites the whole tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// As soon as can be: the user took something back.
    Now = 0,
    /// Within a day: something has expired.
    Daily = 1,
}

/// Changes to several trees, of which a crash keeps all or none.
#[derive(Clone, Debug, Default)]
pub struct Transaction(Vec<(String, Batch)>);

impl Transaction {
    /// Also applies `batch` to `tree`.
    pub fn with(mut self, tree: &str, batch: Batch) -> Self {
        match self.0.iter_mut().find(|(name, _)| name == tree) {
            Some((_, earlier)) => earlier.0.extend(batch.0),
            None if batch.is_empty() => {}
            None => self.0.push((tree.to_owned(), batch)),
        }
        self
    }

    /// Also has all that was removed from `tree`, or replaced in it, made unrecoverable.
    pub fn erasing(self, tree: &str, urgency: Urgency) -> Self {
        let request = [&[urgency as u8], tree.as_bytes()].concat();
        self.with(ERASURE_TREE, Batch::default().put(request, Vec::new()))
    }
}

/// A key and its value.
pub type Entry = (Vec<u8>, Vec<u8>);

/// Where a store keeps the journal's events apart from its trees. It is for the event graph alone.
///
/// A DAG is named by the start of its hour, and the static one by `u64::MAX`. An event is an exception
/// to the order of writes: until it is synced, a crash can take it back and keep a later write.
pub trait EventStore {
    /// Adds an event whose `number` is higher than any so far.
    fn append(&self, dag: u64, number: u64, record: Vec<u8>) -> Result<Ticket, StoreError>;

    /// The number of a DAG's last event.
    fn last_number(&self, dag: u64) -> Option<u64>;

    /// The event with this number, which is looked for in every DAG if none is given.
    fn get(&self, dag: Option<u64>, number: u64) -> Result<Option<Vec<u8>>, StoreError>;

    /// Events in order, from the number `from` on. Only an empty result means that there are no more.
    fn scan(&self, from: u64, limit: usize) -> Result<Vec<(u64, Vec<u8>)>, StoreError>;

    /// Removes all of a DAG's events, and gives their space back.
    fn remove_dag(&self, dag: u64) -> Result<(), StoreError>;

    /// Removes single events, which costs as much as writing their DAGs again.
    fn remove(&self, numbers: Vec<u64>) -> Result<(), StoreError>;
}

/// Named trees of ordered keys. Reading a tree that does not exist finds it empty.
pub trait Store: Send + Sync {
    /// The value of `key`.
    fn get(&self, tree: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;

    /// Entries in order, from the key `from` on: at most `limit`, and fewer if they are large.
    /// Only an empty result means that there are no more.
    fn scan(&self, tree: &str, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError>;

    /// Applies `batch`.
    fn write(&self, tree: &str, batch: Batch) -> Result<Ticket, StoreError>;

    /// Applies `transaction`. The provided method writes one tree after another, so a store that
    /// can crash should replace it.
    fn commit(&self, transaction: Transaction) -> Result<Ticket, StoreError> {
        let mut ticket = self.progress().written;
        for (tree, batch) in transaction.0 {
            ticket = self.write(&tree, batch)?;
        }
        Ok(ticket)
    }

    /// The trees that exist.
    fn tree_names(&self) -> Vec<String>;

    /// Fails when there is no room to take on new data. Some is kept for finishing what has begun.
    fn check_space(&self) -> Result<(), StoreError>;

    /// How far the writes have come.
    fn progress(&self) -> Progress;

    /// Fires when writes that were waiting are flushed or synced, or the store fails.
    fn listen(&self) -> EventListener;

    /// Where the journal keeps its events. Without these it keeps them in a tree.
    fn event_files(&self) -> Option<&dyn EventStore> {
        None
    }

    /// The damage that this run has found, with any earlier that the user was never told of.
    fn damage(&self) -> Option<Damage> {
        None
    }

    /// Notes that the user knows of this damage, unless more has been found since.
    fn note_damage_told(&self, _told: &Damage) {}

    /// Blocks until the files are such that the next start is quick, and that damage to one of them
    /// loses nothing. It is for when no more will be written.
    fn prepare_to_stop(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

/// A shared [`Store`].
pub type StorePtr = Arc<dyn Store>;

impl dyn Store + '_ {
    /// Waits until the write with this ticket would survive a power cut.
    pub async fn synced(&self, ticket: Ticket) -> Result<(), StoreError> {
        loop {
            let changed = self.listen();
            match self.progress() {
                Progress { synced, .. } if synced >= ticket => return Ok(()),
                Progress { failed: Some(why), .. } => return Err(StoreError::Failed(why)),
                _ => changed.await,
            }
        }
    }

    /// Visits every entry of `tree` in order, holding few in memory at once.
    pub fn for_each<E: From<StoreError>>(
        &self,
        tree: &str,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut from = Vec::new();
        loop {
            let mut page = self.scan(tree, &from, 256)?;
            page.iter().try_for_each(|(key, value)| visit(key, value))?;
            let Some((last, _)) = page.pop() else { return Ok(()) };
            from = last;
            from.push(0);
        }
    }
}
