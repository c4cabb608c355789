//! The store on disk: how its parts are opened and put together.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use event_listener::EventListener;
use log::info;

use super::database::Database;
use super::eraser::{self, Eraser};
use super::key_file::{self, KeyFile};
use super::sealed::Sealed;
use super::{
    Batch, ERASURE_TREE, Entry, Progress, Store, StoreError, Ticket, Transaction, Urgency, upgrade,
};
use crate::private_file;

/// The first format that has a key file.
const FIRST_SEALED_FORMAT: u32 = 2;

/// A sealed sled database that only its owner can read.
pub struct SledStore {
    eraser: Eraser,
    sealed: Arc<Sealed>,
    _lock: File,
}

impl SledStore {
    /// Opens or creates the store in the directory `path`, unless it has a passphrase.
    pub fn open(path: &Path, cache_bytes: u64) -> Result<Arc<Self>, StoreError> {
        Self::unlock(path, cache_bytes, None)
    }

    /// Whether a node, or darkirc 0.5.1, has the store in `path` open.
    pub fn is_in_use(path: &Path) -> bool {
        let is_locked =
            |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        File::open(path.join("db")).is_ok_and(is_locked)
    }

    /// Whether the store in `path` has a passphrase.
    pub fn needs_passphrase(path: &Path) -> Result<bool, StoreError> {
        key_directory(path).map_or(Ok(false), |place| KeyFile::needs_passphrase(&place))
    }

    /// Fails if `passphrase` would not open the store in `path`. A running node may have that open.
    pub fn check_passphrase(path: &Path, passphrase: &str) -> Result<(), StoreError> {
        key_directory(path).map_or(Ok(()), |it| KeyFile::read(&it, Some(passphrase)).map(drop))
    }

    /// Opens or creates the store. One that has no passphrase yet is locked with this one, and a
    /// wrong one changes nothing.
    pub fn unlock(
        path: &Path,
        cache_bytes: u64,
        passphrase: Option<&str>,
    ) -> Result<Arc<Self>, StoreError> {
        let lock = lock_directory(path)?;
        let sealed = Arc::new(open_sealed(path, cache_bytes, passphrase)?);
        let store = Self { eraser: Eraser::start(sealed.clone())?, sealed, _lock: lock };
        if passphrase.is_some() && !store.sealed.keys.read().has_passphrase() {
            store.set_passphrase(passphrase)?;
            info!("Locked the datastore. From now on it needs its passphrase");
        }
        Ok(Arc::new(store))
    }

    /// Changes or removes the passphrase. Every tree also gets a new key, so that a copy of the old
    /// key file opens no value from here on.
    pub fn set_passphrase(&self, passphrase: Option<&str>) -> Result<(), StoreError> {
        // Asked for first, so that the next start goes on with it after a crash.
        let mut erasures = Transaction::default();
        for tree in self.sealed.keys.read().trees.keys() {
            erasures = erasures.erasing(tree, Urgency::Now);
        }
        self.sealed.commit(erasures)?;
        self.sealed.keys.write().set_passphrase(passphrase)?;
        let trees: Vec<_> = self.sealed.keys.read().trees.keys().cloned().collect();
        for tree in trees {
            eraser::erase(&self.sealed, &tree, || true).map_err(|why| {
                StoreError::Failed(format!(
                    "the passphrase is changed, but the old keys are replaced only later: {why}"
                ))
            })?;
        }
        Ok(())
    }
}

/// Where the key file is, which an unfinished upgrade may not have moved yet.
fn key_directory(path: &Path) -> Option<PathBuf> {
    let places = [path.join(upgrade::COPIED), path.join(upgrade::MOVING), path.to_owned()];
    places.into_iter().find(|place| place.join(key_file::FILE_NAME).exists())
}

fn lock_directory(path: &Path) -> Result<File, StoreError> {
    private_file::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o700))?;
    let directory = File::open(path)?;
    match directory.try_lock() {
        Ok(()) => Ok(directory),
        Err(TryLockError::WouldBlock) => Err(StoreError::Locked(path.to_owned())),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn open_sealed(
    path: &Path,
    cache_bytes: u64,
    passphrase: Option<&str>,
) -> Result<Sealed, StoreError> {
    upgrade::finish(path)?;
    // Before the database, which writes as it opens.
    let keys = KeyFile::read(path, passphrase)?;
    KeyFile::remove_drafts(path)?;
    let database = Database::open(path, cache_bytes)?;
    let is_sealed = database.format()? >= Some(FIRST_SEALED_FORMAT);
    if !is_sealed && upgrade::is_needed(&database) {
        upgrade::copy(database, path, cache_bytes, passphrase)?;
        return open_sealed(path, cache_bytes, passphrase);
    }
    let keys = match keys {
        Some(keys) => keys,
        None if is_sealed => {
            let name = key_file::FILE_NAME;
            return Err(StoreError::Failed(format!(
                "its file {name} is missing, and nothing in it can be read without that"
            )));
        }
        None => KeyFile::create(path, passphrase)?,
    };
    database.raise_format()?;
    Ok(Sealed::new(database, keys))
}

impl Store for SledStore {
    fn get(&self, tree: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.sealed.get(tree, key)
    }

    fn scan(&self, tree: &str, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        self.sealed.scan(tree, from, limit)
    }

    fn write(&self, tree: &str, batch: Batch) -> Result<Ticket, StoreError> {
        self.sealed.write(tree, batch)
    }

    fn commit(&self, transaction: Transaction) -> Result<Ticket, StoreError> {
        let asks_for_erasure = transaction.0.iter().any(|(tree, _)| tree == ERASURE_TREE);
        let ticket = self.sealed.commit(transaction)?;
        if asks_for_erasure {
            self.eraser.wake();
        }
        Ok(ticket)
    }

    fn tree_names(&self) -> Vec<String> {
        self.sealed.tree_names()
    }

    fn check_space(&self) -> Result<(), StoreError> {
        self.sealed.check_space()
    }

    fn progress(&self) -> Progress {
        self.sealed.progress()
    }

    fn listen(&self) -> EventListener {
        self.sealed.listen()
    }
}
