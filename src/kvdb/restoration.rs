//! Makes a new store from the pieces of a [`Snapshot`](super::Snapshot), which may be anything.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::damage::{Damage, DamageReport};
use super::database::{Database, META_TREE};
use super::key_file::KeyFile;
use super::log_file::LogFile;
use super::recovery::Recovery;
use super::replay::sync_directory;
use super::snapshot::{CHANGES, EVENT, EVENT_FILE, HEAD, Head};
use super::{Batch, FORMAT_VERSION, Store, StoreError, base, event_files, redo};
use crate::codec::record;
use crate::private_file;

/// Under this key, until the node has allowed for the restore, is when the snapshot was taken.
const RESTORED_KEY: &[u8] = b"restored_from";
const CACHE_BYTES: u64 = 4 << 20;
/// How much of a file waits in memory for its sync.
const UNSYNCED_BYTES: u64 = 4 << 20;
/// Each tree takes memory. A datastore of darkirc 0.5.1 has two for each hour that it kept.
const MAX_TREES: usize = 20_000;
const MAX_NAME_BYTES: usize = 255;

impl dyn Store + '_ {
    /// When the snapshot was taken that the store has been restored from, in milliseconds since 1970.
    /// All writes since then are lost.
    pub fn restored_from_ms(&self) -> Result<Option<u64>, StoreError> {
        let time = self.get(META_TREE, RESTORED_KEY)?;
        Ok(time.map(|bytes| bytes.try_into().map_or(0, u64::from_be_bytes)))
    }

    /// Notes that the writes so far have allowed for that, after which it is forgotten.
    pub fn note_restore_handled(&self) -> Result<(), StoreError> {
        self.write(META_TREE, Batch::default().remove(RESTORED_KEY)).map(drop)
    }
}

/// A store that is being made. Its directory is of no use unless it is finished.
pub struct Restoration {
    path: PathBuf,
    taken_ms: u64,
    damage: Option<Damage>,
    trees: BTreeSet<String>,
    log: NewFile,
    events: Option<NewFile>,
}

fn invalid(what: &str) -> StoreError {
    StoreError::Failed(format!("the copy of the datastore has {what}"))
}

impl Restoration {
    /// Begins in the empty directory `path`, with the `first` piece. The store has the passphrase that
    /// it had, unless it is given a new one.
    pub fn begin(path: &Path, first: &[u8], passphrase: Option<&str>) -> Result<Self, StoreError> {
        let head: Head = match first {
            [HEAD, format, ..] if u32::from(*format) > FORMAT_VERSION => {
                return Err(StoreError::NewerFormat((*format).into()));
            }
            [HEAD, head @ ..] => {
                record::decode(FORMAT_VERSION as u8, head).map_err(|_| invalid("a bad head"))?
            }
            _ => return Err(invalid("no head")),
        };
        match passphrase {
            Some(passphrase) => KeyFile::write_locked(path, &head.keys, passphrase)?,
            None => KeyFile::write_stored(path, &head.key_file)?,
        }
        private_file::create_dir(&path.join(event_files::DIRECTORY))?;
        Ok(Self {
            path: path.to_owned(),
            taken_ms: head.taken_ms,
            damage: head.damage,
            trees: BTreeSet::new(),
            log: NewFile::create(&path.join(redo::FILE_NAME))?,
            events: None,
        })
    }

    /// Takes the next piece.
    pub fn add(&mut self, piece: &[u8]) -> Result<(), StoreError> {
        match (piece, &mut self.events) {
            ([CHANGES, entry @ ..], _) => {
                for (tree, _) in redo::decode(entry).map_err(|_| invalid("a bad entry"))?.0 {
                    if tree.len() > MAX_NAME_BYTES || self.trees.len() > MAX_TREES {
                        return Err(invalid("too many trees, or too long a name for one"));
                    }
                    self.trees.insert(tree);
                }
                self.log.add(entry)
            }
            ([EVENT_FILE, name @ ..], _) => {
                let is_plain = |byte: u8| byte.is_ascii_hexdigit() || byte == b'-';
                let name = str::from_utf8(name).ok().filter(|name| name.bytes().all(is_plain));
                let name = name.ok_or_else(|| invalid("a bad name for a file"))?;
                let next = NewFile::create(&self.path.join(event_files::DIRECTORY).join(name))?;
                self.events.replace(next).map_or(Ok(()), NewFile::finish)
            }
            ([EVENT, event @ ..], Some(file)) => file.add(event),
            _ => Err(invalid("a piece that is unknown or out of place")),
        }
    }

    /// Makes the store ready to be opened, and returns when its snapshot was taken.
    pub fn finish(self) -> Result<u64, StoreError> {
        let Self { path, taken_ms, damage, log, events, .. } = self;
        log.finish()?;
        events.map_or(Ok(()), NewFile::finish)?;
        sync_directory(&path.join(event_files::DIRECTORY))?;

        let report = DamageReport::open(&path);
        let recovered =
            Recovery { path: &path, cache_bytes: CACHE_BYTES, report: &report }.run()?;
        if report.get().is_some() {
            return Err(StoreError::Failed("the disk does not give back what it was given".into()));
        } else if let Some(damage) = damage {
            report.note(Damage { is_kept_aside: false, ..damage });
        }
        let database = Database::start(recovered, &path, CACHE_BYTES, report)?;
        if database.format()? != Some(FORMAT_VERSION) {
            return Err(invalid("no version"));
        }
        let time = taken_ms.to_be_bytes().into();
        database.write(META_TREE, Batch::default().put(RESTORED_KEY, time))?;
        database.prepare_to_stop()?;
        drop(database);
        base::await_release(&path)?;
        sync_directory(&path)?;
        Ok(taken_ms)
    }
}

struct NewFile {
    log: LogFile,
    synced_len: u64,
}

impl NewFile {
    fn create(path: &Path) -> Result<Self, StoreError> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        Ok(Self { log: LogFile::create(file), synced_len: 0 })
    }

    fn add(&mut self, payload: &[u8]) -> Result<(), StoreError> {
        let end = self.log.append(payload).end;
        if end.saturating_sub(self.synced_len) > UNSYNCED_BYTES {
            self.log.sync()?;
            self.synced_len = end;
        }
        Ok(())
    }

    fn finish(self) -> Result<(), StoreError> {
        Ok(self.log.sync()?)
    }
}
