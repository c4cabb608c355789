//! Checks the redo log and sled at the start, and mends either from the other.
//!
//! | sled's files | The log is whole | The log is damaged |
//! |---|---|---|
//! | match their digest and sums | both are used | it is made anew. Writes since the checkpoint may be lost |
//! | were being changed | sled is made anew | the same, but any write may be lost |
//! | are damaged | sled is made anew | both are made from what is left of the log, or else of sled |

use std::path::Path;

use log::info;

use super::base::{self, Base};
use super::checkpoint::{self, Checkpoint};
use super::damage::{Damage, DamageReport, now_ms};
use super::log_file::{LogFile, Reading, START};
use super::recent::Changes;
use super::replay::{Draft, rebuild, replay, sync_directory};
use super::{StoreError, medium, redo};

/// A start reads no larger tree to check its sum. Those wait for a compaction or an erasure.
pub(super) const CHECKED_TREE_BYTES: u64 = 16 << 20;

/// Both copies, which agree up to the checkpoint.
pub(super) struct Recovered {
    pub base: Base,
    pub log: LogFile,
    pub checkpoint: Checkpoint,
    /// What the log has beyond that.
    pub changes: Changes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    Sound,
    Unknown,
    Damaged,
}

pub(super) struct Recovery<'a> {
    pub path: &'a Path,
    pub cache_bytes: u64,
    pub report: &'a DamageReport,
}

impl Recovery<'_> {
    /// Whether the datastore has been opened in a format that keeps two copies.
    pub fn has_copies(&self) -> bool {
        redo::exists(self.path) || Checkpoint::read(self.path).is_some()
    }

    /// Opens a database that is new, or that sled alone has kept so far.
    pub fn open_alone(&self) -> Result<Base, StoreError> {
        let base = Base::open(self.path, self.cache_bytes)?;
        let mut changes = Changes::default();
        for transaction in redo::read_earlier(self.path) {
            changes.add(transaction);
        }
        base.apply(&changes)?;
        Ok(base)
    }

    /// Gives `base` a new redo log.
    pub fn start_log(&self, base: Base) -> Result<Recovered, StoreError> {
        base.sync()?;
        let draft = Draft::of(&base, self.path, || Ok(()))?;
        let (sums, is_whole) = (draft.sums.clone(), draft.is_whole);
        if !is_whole {
            self.condemn_sled(Some(0))?;
        }
        let log = draft.finish(self.path)?;
        sync_directory(self.path)?;
        if !is_whole {
            drop(base);
            return self.rebuild(log);
        }
        base.set_sums(sums);
        let checkpoint = Checkpoint { live: base.save()?, ..at_end_of(&log) };
        checkpoint.write(self.path)?;
        Ok(Recovered { base, log, checkpoint, changes: Changes::default() })
    }

    pub fn run(&self) -> Result<Recovered, StoreError> {
        if base::is_in_use(self.path) {
            return Err(StoreError::Locked(self.path.to_owned()));
        }
        Draft::remove_unfinished(self.path);
        let file = medium::open(&self.path.join(redo::FILE_NAME))?;
        let (log, mut reading) = LogFile::open(file, |_, _| Ok(()))?;
        let checkpoint = self.checkpoint_of(&log);
        if let Some(offset) = checkpoint.map(|it| it.offset).filter(|&offset| offset > log.len()) {
            reading.damage_end = reading.damage_end.max(Some(offset));
        }
        let condition = self.condition(checkpoint);
        if reading.damage_end.is_some() {
            return self.replace_log(log, reading, checkpoint.unwrap_or_default(), condition);
        }
        let recovered = self.use_whole_log(log, checkpoint, condition)?;
        if self.report.get().is_none_or(|damage| damage.lost_since_ms.is_none()) {
            return Ok(recovered);
        }
        // A frame that was skipped must not come back later, when its key may be gone.
        recovered.base.apply(&recovered.changes)?;
        self.start_log(recovered.base)
    }

    fn use_whole_log(
        &self,
        log: LogFile,
        checkpoint: Option<Checkpoint>,
        condition: Condition,
    ) -> Result<Recovered, StoreError> {
        match (condition, checkpoint) {
            (Condition::Sound, Some(checkpoint)) => {
                match self.open_sound(checkpoint, CHECKED_TREE_BYTES)? {
                    Some(base) => return self.resume(base, log, checkpoint),
                    None => self.condemn_sled(None)?,
                }
            }
            (Condition::Damaged, _) => self.condemn_sled(None)?,
            _ => info!("The datastore was not closed, so it is being read from its log"),
        }
        self.rebuild(log)
    }

    fn checkpoint_of(&self, log: &LogFile) -> Option<Checkpoint> {
        let Some(checkpoint) = Checkpoint::read(self.path) else {
            // A crash at the first start can leave it missing or empty.
            if self.path.join(checkpoint::FILE_NAME).metadata().is_ok_and(|file| file.len() > 0) {
                self.report.note(Damage::in_file(checkpoint::FILE_NAME));
            }
            return None;
        };
        if log.id().is_none_or(|id| id == checkpoint.log_id) {
            return Some(checkpoint);
        }
        // Without a digest, a crash came as the log was replaced. With one, backups were mixed.
        if checkpoint.digest.is_some() {
            let _ = self.condemn_sled(Some(0));
        }
        None
    }

    fn condition(&self, checkpoint: Option<Checkpoint>) -> Condition {
        let Some(expected) = checkpoint.and_then(|it| it.digest) else { return Condition::Unknown };
        match base::digest(self.path) {
            Ok(found) if found == expected => Condition::Sound,
            Ok(found) if found.files == expected.files => Condition::Unknown,
            _ => Condition::Damaged,
        }
    }

    /// `None` if sled cannot make sense of its files.
    fn open_sled(&self, checkpoint: Checkpoint) -> Result<Option<Base>, StoreError> {
        // sled writes as it opens.
        Checkpoint { digest: None, is_last: false, ..checkpoint }.write(self.path)?;
        match Base::open(self.path, self.cache_bytes) {
            Err(StoreError::Failed(_)) => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// The same if it has not all that it had at the `checkpoint`, in trees of up to `most_bytes`.
    fn open_sound(
        &self,
        checkpoint: Checkpoint,
        most_bytes: u64,
    ) -> Result<Option<Base>, StoreError> {
        Ok(self.open_sled(checkpoint)?.filter(|base| base.is_sound(checkpoint.live, most_bytes)))
    }

    fn rebuild(&self, log: LogFile) -> Result<Recovered, StoreError> {
        let mut checkpoint = at_end_of(&log);
        let (base, reading) = rebuild(self.path, self.cache_bytes, &log, &mut checkpoint)?;
        self.note_skipped(reading, 0);
        Ok(Recovered { base, log, checkpoint, changes: Changes::default() })
    }

    fn replace_log(
        &self,
        log: LogFile,
        reading: Reading,
        checkpoint: Checkpoint,
        mut condition: Condition,
    ) -> Result<Recovered, StoreError> {
        let mut base = None;
        if condition == Condition::Sound {
            base = self.open_sound(checkpoint, u64::MAX)?;
            if base.is_none() {
                condition = Condition::Damaged;
            }
        }
        // Without its header the log's end is unknown, unless the store was closed.
        let ends_in_sled = reading.damage_end <= Some(checkpoint.offset)
            || (checkpoint.is_last && log.id().is_none());
        let lost_since_ms = match condition {
            Condition::Sound if ends_in_sled => None,
            Condition::Sound => Some(checkpoint.time_ms),
            Condition::Unknown | Condition::Damaged => Some(0),
        };
        self.report.note(Damage::in_file(redo::FILE_NAME).losing(lost_since_ms));
        self.report.keep_aside(&self.path.join(redo::FILE_NAME));
        let is_log_of_use = reading.end > START;
        if condition == Condition::Damaged {
            self.condemn_sled(Some(0))?;
        }
        let is_sled_of_use = condition != Condition::Damaged || !is_log_of_use;
        if base.is_none() && is_sled_of_use && base::exists(self.path) {
            // If this fails, so does the opening.
            let _ = base::await_release(self.path);
            base = self.open_sled(checkpoint)?;
        }
        if let Some(base) = base
            && let Ok(reading) = replay(&log, checkpoint.offset.max(START)..reading.end, &base)
        {
            self.note_skipped(reading, checkpoint.time_ms);
            return self.start_log(base);
        }
        self.condemn_sled(Some(0))?;
        self.start_log(self.rebuild(log)?.base)
    }

    fn resume(
        &self,
        base: Base,
        log: LogFile,
        checkpoint: Checkpoint,
    ) -> Result<Recovered, StoreError> {
        let mut changes = Changes::default();
        let reading = log.read(checkpoint.offset..log.len(), |_, payload| {
            changes.add(redo::decode(payload)?);
            Ok(())
        })?;
        self.note_skipped(reading, checkpoint.time_ms);
        let checkpoint = Checkpoint { digest: None, is_last: false, ..checkpoint };
        Ok(Recovered { base, log, checkpoint, changes })
    }

    /// A failing disk can give a frame at the first reading of the log, and not at the second.
    fn note_skipped(&self, reading: Reading, since_ms: u64) {
        if reading.damage_end.is_some() {
            self.report.note(Damage::in_file(redo::FILE_NAME).losing(Some(since_ms)));
        }
    }

    fn condemn_sled(&self, lost_since_ms: Option<u64>) -> Result<(), StoreError> {
        Ok(base::condemn(self.path, self.report, lost_since_ms)?)
    }
}

fn at_end_of(log: &LogFile) -> Checkpoint {
    let log_id = log.id().unwrap_or_default();
    Checkpoint { log_id, offset: log.len(), time_ms: now_ms(), ..Checkpoint::default() }
}
