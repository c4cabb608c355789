//! Makes either copy of the trees from the other: sled from the redo log, and the log from sled.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::base::{self, Base};
use super::checkpoint::Checkpoint;
use super::log_file::{LogFile, Reading, START};
use super::recent::Changes;
use super::sums::{Sum, Sums};
use super::{Batch, StoreError, Transaction, medium, redo};

const DRAFT_NAME: &str = "darkirc_redo_draft";
/// How much is gathered in memory for one write.
const STEP_BYTES: usize = 1 << 20;
/// Damage costs a whole frame, so they are kept small.
pub(super) const FRAME_BYTES: usize = 4 << 10;

/// Applies the log's whole frames to `base`.
pub(super) fn replay(
    log: &LogFile,
    offsets: Range<u64>,
    base: &Base,
) -> Result<Reading, StoreError> {
    let mut changes = Changes::default();
    let reading = log.read(offsets, |_, payload| {
        changes.add(redo::decode(payload)?);
        if changes.bytes() > STEP_BYTES {
            base.apply(&std::mem::take(&mut changes))?;
        }
        Ok(())
    })?;
    base.apply(&changes)?;
    Ok(reading)
}

/// Replaces sled's files with a database that has the log up to the `checkpoint`.
pub(super) fn rebuild(
    path: &Path,
    cache_bytes: u64,
    log: &LogFile,
    checkpoint: &mut Checkpoint,
) -> Result<(Base, Reading), StoreError> {
    (checkpoint.digest, checkpoint.is_last) = (None, false);
    Checkpoint { offset: START, time_ms: 0, ..*checkpoint }.write(path)?;
    base::files(path)?.iter().try_for_each(fs::remove_file)?;
    let base = Base::open(path, cache_bytes)?;
    let reading = replay(log, START..checkpoint.offset, &base)?;
    checkpoint.live = base.save()?;
    checkpoint.write(path)?;
    Ok((base, reading))
}

/// A new redo log that has yet to take the place of the old. Dropping it removes its file.
pub(super) struct Draft {
    pub log: LogFile,
    /// Of what was copied.
    pub sums: Sums,
    /// Whether sled could give all that it has.
    pub is_whole: bool,
    name: DraftName,
    synced_len: u64,
}

struct DraftName(PathBuf);

impl Drop for DraftName {
    fn drop(&mut self) {
        // It is gone already if the draft was finished.
        let _ = fs::remove_file(&self.0);
    }
}

impl Draft {
    /// Copies every tree of `base`, and calls `pause` after each frame.
    pub fn of(
        base: &Base,
        path: &Path,
        mut pause: impl FnMut() -> Result<(), StoreError>,
    ) -> Result<Self, StoreError> {
        Self::remove_unfinished(path);
        let name = DraftName(path.join(DRAFT_NAME));
        let log = LogFile::create(medium::open(&name.0)?);
        let mut draft = Self { log, sums: Sums::default(), is_whole: true, name, synced_len: 0 };
        for tree in base.tree_names() {
            let (mut batch, mut bytes, mut sum) = (Batch::default(), 0, Sum::default());
            for entry in base.range(&tree, &[]) {
                let Ok((key, value)) = entry else {
                    draft.is_whole = false;
                    break;
                };
                bytes += key.len() + value.len();
                sum.add(Sum::of(&key, &value));
                batch = batch.put(key, value);
                if bytes >= FRAME_BYTES {
                    draft.add_batch(&tree, std::mem::take(&mut batch))?;
                    bytes = 0;
                    pause()?;
                }
            }
            // Even an empty one, since a tree's existence counts.
            draft.add_batch(&tree, batch)?;
            draft.sums.0.insert(tree, sum);
        }
        Ok(draft)
    }

    pub fn remove_unfinished(path: &Path) {
        drop(DraftName(path.join(DRAFT_NAME)));
    }

    /// Adds the frames of the `old` log at these offsets.
    pub fn add_frames(&mut self, old: &LogFile, offsets: Range<u64>) -> Result<(), StoreError> {
        match old.read(offsets, |_, payload| Ok(self.add(payload)?))?.damage_end {
            None => Ok(()),
            Some(_) => Err(StoreError::Failed(format!("its file {} is damaged", redo::FILE_NAME))),
        }
    }

    /// Puts it in the place of the redo log in `path`. That lasts once the directory is synced.
    pub fn finish(self, path: &Path) -> io::Result<LogFile> {
        self.log.sync()?;
        fs::rename(&self.name.0, path.join(redo::FILE_NAME))?;
        Ok(self.log)
    }

    fn add_batch(&mut self, tree: &str, batch: Batch) -> io::Result<()> {
        self.add(&redo::encode(&Transaction(vec![(tree.to_owned(), batch)]))?)
    }

    fn add(&mut self, payload: &[u8]) -> io::Result<()> {
        let end = self.log.append(payload).end;
        if end - self.synced_len > STEP_BYTES as u64 {
            self.log.sync()?;
            self.synced_len = end;
        }
        Ok(())
    }
}

pub(super) fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
