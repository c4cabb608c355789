//! The sled database. It stores what it is given, so `sealed` stands between it and the node.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use event_listener::EventListener;
use parking_lot::RwLock;
use sled::transaction::{TransactionError, Transactional};

use super::commit::Committer;
use super::redo::{RedoLog, boot_id};
use super::{Batch, Entry, FORMAT_VERSION, Progress, Store, StoreError, Ticket, Transaction};

pub(super) const REDO_FILE: &str = "darkirc_redo";
pub(super) const META_TREE: &str = "darkirc_meta";
pub(super) const VERSION_KEY: &[u8] = b"format_version";

/// New data is refused below this much free space, because sled cannot recover from a failed
/// write without a restart.
const RESERVE_BYTES: u64 = 8 << 20;
/// All writes are refused below this much.
const LAST_RESERVE_BYTES: u64 = 2 << 20;
/// How much may be written between two looks at the free space.
const UNCHECKED_BYTES: usize = 16 << 10;
const SCAN_BYTES: usize = 1 << 20;

pub(super) struct Database {
    committer: Committer,
    trees: RwLock<HashMap<String, sled::Tree>>,
    db: sled::Db,
    directory: File,
    unchecked_bytes: AtomicUsize,
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error) => error.into(),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl Database {
    /// Opens or creates the database in the directory `path`. A newer format is refused.
    pub fn open(path: &Path, cache_bytes: u64) -> Result<Self, StoreError> {
        let config = sled::Config::new().path(path).cache_capacity(cache_bytes);
        let db = config.flush_every_ms(None).open().map_err(|error| match error {
            sled::Error::Io(io) if io.to_string().contains("could not acquire lock") => {
                StoreError::Locked(path.to_owned())
            }
            other => other.into(),
        })?;
        read_format(&db)?;
        let replay = |writes: Vec<Transaction>| {
            for transaction in writes {
                let trees = transaction.0.iter().map(|(name, _)| db.open_tree(name));
                apply(&trees.collect::<Result<Vec<_>, _>>()?, transaction)?;
            }
            Ok(db.flush().map(drop)?)
        };
        let redo =
            boot_id().map(|id| RedoLog::open(&path.join(REDO_FILE), &id, replay)).transpose()?;
        let mut trees = HashMap::new();
        for name in db.tree_names() {
            if let Ok(text) = str::from_utf8(&name) {
                trees.insert(text.to_owned(), db.open_tree(&name)?);
            }
        }
        Ok(Self {
            committer: Committer::start(db.clone(), path, redo)?,
            trees: RwLock::new(trees),
            db,
            directory: File::open(path)?,
            unchecked_bytes: AtomicUsize::new(UNCHECKED_BYTES),
        })
    }

    /// Its format, unless it is new or only darkirc 0.5.1 has used it.
    pub fn format(&self) -> Result<Option<u32>, StoreError> {
        read_format(&self.db)
    }

    /// From here on an earlier release refuses it.
    pub fn raise_format(&self) -> Result<(), StoreError> {
        if self.format()? != Some(FORMAT_VERSION) {
            let version = FORMAT_VERSION.to_be_bytes().into();
            self.write(META_TREE, Batch::default().put(VERSION_KEY, version))?;
        }
        self.sync()
    }

    /// Blocks until every write so far would survive a power cut.
    pub fn sync(&self) -> Result<(), StoreError> {
        smol::future::block_on((self as &dyn Store).synced(self.progress().written))
    }

    pub fn has_tree(&self, name: &str) -> bool {
        self.trees.read().contains_key(name)
    }

    /// Copies every tree of `other` but the `skipped`. They can be read after the next open.
    pub fn copy_from(&self, other: &Self, skipped: &[&str]) -> Result<(), StoreError> {
        for name in other.db.tree_names() {
            if skipped.iter().any(|skipped| name == skipped.as_bytes()) {
                continue;
            }
            let copy = self.db.open_tree(&name)?;
            for entry in &other.db.open_tree(&name)? {
                let (key, value) = entry?;
                copy.insert(key, value)?;
            }
        }
        Ok(())
    }

    fn existing(&self, name: &str) -> Option<sled::Tree> {
        self.trees.read().get(name).cloned()
    }

    fn created(&self, name: &str) -> Result<sled::Tree, StoreError> {
        if let Some(tree) = self.existing(name) {
            return Ok(tree);
        }
        let tree = self.db.open_tree(name)?;
        self.trees.write().insert(name.to_owned(), tree.clone());
        Ok(tree)
    }

    fn require_space(&self, bytes: u64) -> Result<(), StoreError> {
        if let Some(why) = self.progress().failed {
            return Err(StoreError::Failed(why));
        }
        let disk = rustix::fs::fstatvfs(&self.directory).map_err(std::io::Error::from)?;
        // Some file systems report no size at all.
        let full = disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < bytes;
        if full { Err(StoreError::Full) } else { Ok(()) }
    }
}

/// Applies each batch of `transaction` to the tree in the same place of `trees`.
fn apply(trees: &[sled::Tree], Transaction(batches): Transaction) -> Result<(), StoreError> {
    // A sled batch takes a global lock, which one change can do without.
    if let ([tree], [(_, Batch(changes))]) = (trees, batches.as_slice())
        && let [(key, value)] = changes.as_slice()
    {
        match value {
            Some(value) => tree.insert(key, value.as_slice())?,
            None => tree.remove(key)?,
        };
        return Ok(());
    }
    let mut batches: Vec<_> = batches.into_iter().map(|(_, batch)| to_sled(batch)).collect();
    match trees {
        [] => Ok(()),
        [tree] => Ok(tree.apply_batch(batches.pop().unwrap_or_default())?),
        _ => {
            let result = trees.transaction(|views| {
                for (view, batch) in views.iter().zip(&batches) {
                    view.apply_batch(batch)?;
                }
                Ok(())
            });
            result.map_err(|(TransactionError::Abort(error) | TransactionError::Storage(error))| {
                error.into()
            })
        }
    }
}

fn to_sled(Batch(changes): Batch) -> sled::Batch {
    let mut batch = sled::Batch::default();
    for (key, value) in changes {
        match value {
            Some(value) => batch.insert(key, value),
            None => batch.remove(key),
        }
    }
    batch
}

fn read_format(db: &sled::Db) -> Result<Option<u32>, StoreError> {
    let Some(stored) = db.open_tree(META_TREE)?.get(VERSION_KEY)? else { return Ok(None) };
    match stored.as_ref().try_into().map(u32::from_be_bytes) {
        Ok(version) if version <= FORMAT_VERSION => Ok(Some(version)),
        Ok(version) => Err(StoreError::NewerFormat(version)),
        Err(_) => Err(StoreError::Failed("its format version is damaged".into())),
    }
}

impl Store for Database {
    fn get(&self, tree: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let Some(tree) = self.existing(tree) else { return Ok(None) };
        Ok(tree.get(key)?.map(|value| value.to_vec()))
    }

    fn scan(&self, tree: &str, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        for entry in self.existing(tree).iter().flat_map(|tree| tree.range(from..)).take(limit) {
            let (key, value) = entry?;
            page.push((key.to_vec(), value.to_vec()));
            bytes += value.len();
            if bytes > SCAN_BYTES {
                break;
            }
        }
        Ok(page)
    }

    fn write(&self, tree: &str, batch: Batch) -> Result<Ticket, StoreError> {
        self.commit(Transaction(vec![(tree.to_owned(), batch)]))
    }

    fn commit(&self, transaction: Transaction) -> Result<Ticket, StoreError> {
        let changes = transaction.0.iter().flat_map(|(_, batch)| &batch.0);
        let bytes = changes.flat_map(|(_, value)| value).map(Vec::len).sum();
        if bytes > 0
            && self.unchecked_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > UNCHECKED_BYTES
        {
            self.require_space(LAST_RESERVE_BYTES)?;
            self.unchecked_bytes.store(0, Ordering::Relaxed);
        }
        let trees = transaction.0.iter().map(|(name, _)| self.created(name));
        let trees = trees.collect::<Result<Vec<_>, _>>()?;
        self.committer.write(transaction, |transaction| apply(&trees, transaction))
    }

    fn tree_names(&self) -> Vec<String> {
        self.trees.read().keys().cloned().collect()
    }

    fn check_space(&self) -> Result<(), StoreError> {
        self.require_space(RESERVE_BYTES)
    }

    fn progress(&self) -> Progress {
        self.committer.progress()
    }

    fn listen(&self) -> EventListener {
        self.committer.listen()
    }
}
