//! The sled database, which has every tree as of the last checkpoint.
//!
//! On damaged files sled may panic, or silently drop writes. So a panic is caught here, and the files
//! are checked against a digest, and the trees against their sums, before they are trusted.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::damage::{Damage, DamageReport};
use super::recent::Changes;
use super::sums::{Sum, Sums};
use super::values::{self, Values};
use super::{Entry, StoreError};
use crate::codec::record;

const LOG_FILE: &str = "db";
const BLOB_DIRECTORY: &str = "blobs";
/// A tree that only this module sees, with one entry.
const SUMS: &str = "darkirc_sums";
const SUMS_VERSION: u8 = 3;

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Whether the store would catch a panic on this thread, and treat it as damage. It is for a panic
/// hook that ends the process.
pub fn catches_panic() -> bool {
    IS_GUARDED.get()
}

fn guarded<T>(work: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    let was_guarded = IS_GUARDED.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(was_guarded);
    outcome.unwrap_or_else(|_| Err(StoreError::Failed("its database is damaged".into())))
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error) => error.into(),
            other => Self::Failed(other.to_string()),
        }
    }
}

pub(super) struct Base {
    trees: RwLock<BTreeMap<String, sled::Tree>>,
    /// What the trees should hold. It follows every change, and is never read back from them.
    sums: Mutex<Sums>,
    db: sled::Db,
    values: Arc<Values>,
    path: PathBuf,
}

impl Base {
    /// Opens or creates the database in the directory `path`.
    pub fn open(path: &Path, cache_bytes: u64) -> Result<Self, StoreError> {
        guarded(|| {
            let config = sled::Config::new().path(path).cache_capacity(cache_bytes);
            let db = config.flush_every_ms(None).open().map_err(|error| match error {
                sled::Error::Io(io) if io.to_string().contains("could not acquire lock") => {
                    StoreError::Locked(path.to_owned())
                }
                other => other.into(),
            })?;
            let mut trees = BTreeMap::new();
            for name in db.tree_names() {
                if let Ok(text) = str::from_utf8(&name) {
                    trees.insert(text.to_owned(), db.open_tree(&name)?);
                }
            }
            let stored = trees.remove(SUMS).map(|tree| tree.get(SUMS)).transpose()?.flatten();
            let sums = stored.and_then(|bytes| record::decode(SUMS_VERSION, &bytes).ok());
            let sums = Mutex::new(sums.unwrap_or_default());
            let values = Arc::new(Values::open(path)?);
            Ok(Self { trees: RwLock::new(trees), sums, db, values, path: path.to_owned() })
        })
    }

    pub fn tree_names(&self) -> Vec<String> {
        self.trees.read().keys().cloned().collect()
    }

    pub fn get(&self, tree: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let trees = self.trees.read();
        let Some(entries) = trees.get(tree) else { return Ok(None) };
        let stored = guarded(|| Ok(entries.get(key)?))?;
        stored.map(|stored| self.values.get(tree, key, &stored)).transpose()
    }

    /// A tree's entries from the key `from` on.
    pub fn range(
        &self,
        tree: &str,
        from: &[u8],
    ) -> impl Iterator<Item = Result<Entry, StoreError>> + use<> {
        let mut entries = self.trees.read().get(tree).map(|tree| tree.range(from..));
        let (values, tree) = (self.values.clone(), tree.to_owned());
        std::iter::from_fn(move || {
            let entries = entries.as_mut()?;
            let entry = guarded(|| Ok(entries.next().transpose()?)).transpose()?;
            Some(
                entry.and_then(|(key, stored)| {
                    Ok((key.to_vec(), values.get(&tree, &key, &stored)?))
                }),
            )
        })
    }

    /// Applies `changes`, which a crash may leave half done.
    pub fn apply(&self, changes: &Changes) -> Result<(), StoreError> {
        guarded(|| {
            let Sums(sums) = &mut *self.sums.lock();
            for (name, entries) in changes.trees() {
                let (tree, sum) = (self.created(name)?, sums.entry(name.to_owned()).or_default());
                let mut all_stored = Vec::new();
                for (key, value) in entries {
                    let stored = value.as_ref().map(|value| self.values.put(name, key, value));
                    all_stored.push((key, stored.transpose()?));
                }
                // Or a power cut could leave sled with references to nothing.
                self.values.sync()?;
                for (key, stored) in all_stored {
                    let old = match stored {
                        Some(stored) => {
                            sum.add(values::sum(name, key, &stored));
                            tree.insert(key.as_slice(), stored)?
                        }
                        None => tree.remove(key)?,
                    };
                    sum.remove(old.map(|old| values::sum(name, key, &old)).unwrap_or_default());
                }
            }
            Ok(())
        })
    }

    /// Stores the sums and syncs. Returns their total.
    pub fn save(&self) -> Result<Sum, StoreError> {
        let sums = self.sums.lock().clone();
        guarded(|| {
            Ok(self.db.open_tree(SUMS)?.insert(SUMS, record::encode(SUMS_VERSION, &sums))?)
        })?;
        self.sync()?;
        Ok(sums.total())
    }

    /// Takes the trees as they are for right.
    pub fn set_sums(&self, sums: Sums) {
        *self.sums.lock() = sums;
    }

    /// Whether the sums have this `total`, and each tree of up to `most_bytes` matches its own.
    pub fn is_sound(&self, total: Sum, most_bytes: u64) -> bool {
        let sums = self.sums.lock().clone();
        let mut checked = sums.0.iter().filter(|(_, sum)| sum.bytes <= most_bytes);
        sums.total() == total && checked.all(|(tree, &sum)| self.count(tree) == Ok(sum))
    }

    fn count(&self, tree: &str) -> Result<Sum, StoreError> {
        let mut sum = Sum::default();
        for entry in self.range(tree, &[]) {
            let (key, value) = entry?;
            sum.add(Sum::of(&key, &value));
        }
        Ok(sum)
    }

    /// sled's own flush is no `fsync`, and leaves out the file that it makes for each large page.
    pub fn sync(&self) -> Result<(), StoreError> {
        guarded(|| Ok(self.db.flush()?))?;
        let directories = [self.path.join(BLOB_DIRECTORY), self.path.clone()];
        for path in files(&self.path)?.iter().chain(&directories) {
            match File::open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                file => file?.sync_data()?,
            }
        }
        Ok(())
    }

    fn created(&self, name: &str) -> Result<sled::Tree, StoreError> {
        if let Some(tree) = self.trees.read().get(name) {
            return Ok(tree.clone());
        }
        let tree = self.db.open_tree(name)?;
        self.trees.write().insert(name.to_owned(), tree.clone());
        Ok(tree)
    }
}

/// Whether some process has the database in `path` open.
pub(super) fn is_in_use(path: &Path) -> bool {
    let is_locked = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    File::open(path.join(LOG_FILE)).is_ok_and(is_locked)
}

/// sled lets go of its files a moment after it is dropped.
pub(super) fn await_release(path: &Path) -> io::Result<()> {
    File::open(path.join(LOG_FILE))?.lock()
}

/// The database's files in the directory `path`, in order.
pub(super) fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        match entry.file_name().to_str().unwrap_or_default() {
            BLOB_DIRECTORY => {
                for blob in fs::read_dir(entry.path())? {
                    files.push(blob?.path());
                }
            }
            "conf" | LOG_FILE | values::FILE_NAME => files.push(entry.path()),
            name if name.starts_with("snap.") => files.push(entry.path()),
            _ => {}
        }
    }
    files.sort();
    Ok(files)
}

pub(super) fn exists(path: &Path) -> bool {
    path.join(LOG_FILE).exists()
}

pub(super) fn size(path: &Path) -> io::Result<u64> {
    Ok(files(path)?.iter().filter_map(|file| file.metadata().ok()).map(|it| it.len()).sum())
}

/// Checksums of the database's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(super) struct Digest {
    pub files: u32,
    /// Apart, because sled removes old blobs at times of its own, so a change here may be no damage.
    pub blobs: u32,
}

pub(super) fn digest(path: &Path) -> io::Result<Digest> {
    let (mut plain, mut blobs) = (crc32fast::Hasher::new(), crc32fast::Hasher::new());
    for file in files(path)? {
        let hasher = if file.parent() == Some(path) { &mut plain } else { &mut blobs };
        let mut reader = BufReader::with_capacity(64 << 10, File::open(file)?);
        while let bytes @ [_, ..] = reader.fill_buf()? {
            let len = bytes.len();
            hasher.update(bytes);
            reader.consume(len);
        }
    }
    Ok(Digest { files: plain.finalize(), blobs: blobs.finalize() })
}

/// Reports the database's files as damaged, and keeps them aside.
pub(super) fn condemn(
    path: &Path,
    report: &DamageReport,
    lost_since_ms: Option<u64>,
) -> io::Result<()> {
    report.note(Damage::in_file(LOG_FILE).losing(lost_since_ms));
    for file in files(path)? {
        report.keep_aside(&file);
    }
    Ok(())
}
