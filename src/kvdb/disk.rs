//! The store on disk: how its parts are opened and put together.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use event_listener::EventListener;
use log::info;

use super::base;
use super::checkpoint::Checkpoint;
use super::damage::{Damage, DamageReport};
use super::database::{Database, META_TREE, VERSION_KEY, parse_format};
use super::eraser::{self, Eraser};
use super::event_files::EventFiles;
use super::key_file::{self, KeyFile};
use super::recovery::Recovery;
use super::sealed::Sealed;
use super::snapshot::Snapshot;
use super::{
    Batch, ERASURE_TREE, Entry, EventStore, Progress, Store, StoreError, Ticket, Transaction,
    Urgency, redo, upgrade,
};
use crate::private_file;

/// The first format that has a key file.
const FIRST_SEALED_FORMAT: u32 = 2;
/// The first that has every tree in the redo log too.
const FIRST_LOGGED_FORMAT: u32 = 3;

/// A sealed sled database that only its owner can read.
pub struct SledStore {
    eraser: Eraser,
    events: EventFiles,
    pub(super) sealed: Arc<Sealed>,
    _lock: File,
}

impl SledStore {
    /// Opens or creates the store in the directory `path`, unless it has a passphrase.
    pub fn open(path: &Path, cache_bytes: u64) -> Result<Arc<Self>, StoreError> {
        Self::unlock(path, cache_bytes, None)
    }

    /// Whether a node, or darkirc 0.5.1, has the store in `path` open.
    pub fn is_in_use(path: &Path) -> bool {
        base::is_in_use(path)
    }

    /// Whether `path` has a store that is of an earlier format, which opening it would change for good.
    pub fn is_outdated(path: &Path) -> bool {
        base::exists(path) && !redo::exists(path) && Checkpoint::read(path).is_none()
    }

    /// Whether `path` has a store, or what is left of one.
    pub fn exists(path: &Path) -> bool {
        base::exists(path) || key_directory(path).is_some()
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
        let events = EventFiles::open(sealed.clone())?;
        upgrade::move_events(&sealed, &events)?;
        let store = Self { eraser: Eraser::start(sealed.clone())?, events, sealed, _lock: lock };
        if passphrase.is_some() && !store.sealed.keys.read().has_passphrase() {
            store.set_passphrase(passphrase)?;
            info!("Locked the datastore. From now on it needs its passphrase");
        }
        Ok(Arc::new(store))
    }

    /// The store as it is once the erasures that are due have been done. Those can take a while, and
    /// are given up unless it `may_go_on`.
    pub fn snapshot(&self, may_go_on: impl Fn() -> bool) -> Result<Snapshot, StoreError> {
        Snapshot::take(&self.sealed, &self.events, || {
            std::thread::sleep(eraser::PAUSE);
            may_go_on()
        })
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
        let erase = |tree: &String| eraser::erase(&self.sealed, tree, || true).map(drop);
        // The events' new keys must not be sealed under an old one.
        trees.iter().try_for_each(erase).and_then(|()| self.events.renew_keys()).map_err(|why| {
            StoreError::Failed(format!(
                "the passphrase is changed, but the old keys are replaced only later: {why}"
            ))
        })
    }
}

/// Where the key file is, which an unfinished upgrade may not have moved yet.
fn key_directory(path: &Path) -> Option<PathBuf> {
    let places = [path.join(upgrade::COPIED), path.join(upgrade::MOVING), path.to_owned()];
    let names = [key_file::FILE_NAME, key_file::TWIN_NAME];
    places.into_iter().find(|place| names.iter().any(|name| place.join(name).exists()))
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
    let report = DamageReport::open(path);
    let recovery = Recovery { path, cache_bytes, report: &report };
    let recovered = if recovery.has_copies() {
        recovery.run()?
    } else {
        let base = recovery.open_alone()?;
        let format = parse_format(base.get(META_TREE, VERSION_KEY)?)?;
        if format < Some(FIRST_SEALED_FORMAT) && upgrade::is_needed(&base) {
            upgrade::copy(base, path, cache_bytes, passphrase)?;
            return open_sealed(path, cache_bytes, passphrase);
        }
        let has_vanished = format.is_none() && keys.as_ref().is_some_and(|it| !it.trees.is_empty());
        if has_vanished || format >= Some(FIRST_LOGGED_FORMAT) {
            report.note(Damage::in_file(redo::FILE_NAME).losing(Some(0)));
        }
        recovery.start_log(base)?
    };
    let database = Database::start(recovered, path, cache_bytes, report)?;
    let mut keys = match keys {
        Some(keys) => keys,
        None if database.format()? >= Some(FIRST_SEALED_FORMAT) => {
            let (name, twin) = (key_file::FILE_NAME, key_file::TWIN_NAME);
            return Err(StoreError::Failed(format!(
                "its file {name} is missing, as is {twin}, and nothing in it can be read without one"
            )));
        }
        None => KeyFile::create(path, passphrase)?,
    };
    keys.mend(&database.copies().report)?;
    database.raise_format()?;
    let sealed = Sealed::new(database, keys);
    if sealed.database.damage().is_some_and(|damage| damage.lost_since_ms.is_some()) {
        let doubted_trees = sealed.keys.read().trees.keys().cloned().collect();
        sealed.database.copies().report.note(Damage { doubted_trees, ..Damage::default() });
        sealed.remove_unreadable()?;
    }
    Ok(sealed)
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

    fn event_files(&self) -> Option<&dyn EventStore> {
        Some(&self.events)
    }

    fn damage(&self) -> Option<Damage> {
        self.sealed.database.damage()
    }

    fn note_damage_told(&self, told: &Damage) {
        self.sealed.database.note_damage_told(told);
    }

    fn prepare_to_stop(&self) -> Result<(), StoreError> {
        self.sealed.database.prepare_to_stop()
    }
}
