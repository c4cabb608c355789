//! The two copies of the trees, and how they are kept in step while the node runs.
//!
//! A write goes to the redo log and into memory. A *checkpoint* later moves it from memory into sled,
//! which keeps sled's cost off a message's way. The log is *compacted* when most of it is outdated.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::base::{self, Base};
use super::checkpoint::Checkpoint;
use super::commit::Committer;
use super::damage::{Damage, DamageReport, now_ms};
use super::log_file::LogFile;
use super::recent::{Changes, Recent};
use super::recovery::Recovered;
use super::replay::{Draft, rebuild, sync_directory};
use super::space::{RESERVE_BYTES, Space};
use super::{StoreError, redo};

/// With this much in memory a checkpoint is due. With twice as much, writers wait for it.
pub(super) const CHECKPOINT_BYTES: usize = 2 << 20;
/// The log and sled may each be twice the live data, besides some slack.
const SLACK_BYTES: u64 = 4 << 20;
/// sled shortens its file on a thread of its own, just after a flush.
const SLED_LAG: Duration = Duration::from_millis(20);

pub(super) struct Copies {
    /// Held while sled's files change, and taken before `front`.
    pub checkpoint: Mutex<Checkpoint>,
    pub front: Mutex<Front>,
    /// Wakes the keeper and the writers that wait for it.
    pub changed: Condvar,
    pub committer: Committer,
    pub space: Space,
    pub report: DamageReport,
    pub path: PathBuf,
    cache_bytes: u64,
}

/// What reads and writes use.
pub(super) struct Front {
    pub log: Arc<LogFile>,
    pub recent: Recent,
    /// `None` while a broken one is being made anew.
    pub base: Option<Arc<Base>>,
    pub trees: BTreeSet<String>,
    /// Why the last checkpoint failed.
    pub failure: Option<StoreError>,
    /// A write to sled has failed, after which it takes none.
    is_base_broken: bool,
    /// Every tree has been held against its sum since sled was opened.
    is_base_checked: bool,
    /// Both copies have lost writes. Only a start guards against what may follow from that.
    has_lost_writes: bool,
    /// Where the older of the recent changes end in the log, and when that was.
    older_end: Option<(u64, u64)>,
}

impl Front {
    /// Whether writers must wait for a checkpoint.
    pub fn is_full(&self) -> bool {
        self.recent.newer.bytes() >= 2 * CHECKPOINT_BYTES
    }

    /// Fails if they would wait in vain, or must not write.
    pub fn check_room(&self) -> Result<(), StoreError> {
        if self.has_lost_writes {
            return Err(lost_writes());
        }
        self.failure.clone().filter(|_| self.is_full()).map_or(Ok(()), Err)
    }
}

fn lost_writes() -> StoreError {
    StoreError::Failed("it is damaged, and is repaired only when the node is restarted".into())
}

impl Copies {
    pub fn new(
        Recovered { base, log, checkpoint, changes }: Recovered,
        path: PathBuf,
        cache_bytes: u64,
        report: DamageReport,
    ) -> Result<Self, StoreError> {
        let unapplied = changes.trees().map(|(name, _)| name.to_owned());
        let front = Front {
            trees: base.tree_names().into_iter().chain(unapplied).collect(),
            log: Arc::new(log),
            recent: Recent { newer: changes, ..Recent::default() },
            base: Some(Arc::new(base)),
            failure: None,
            is_base_broken: false,
            is_base_checked: false,
            has_lost_writes: false,
            older_end: None,
        };
        Ok(Self {
            checkpoint: Mutex::new(checkpoint),
            front: Mutex::new(front),
            changed: Condvar::new(),
            committer: Committer::start()?,
            space: Space::of(&path)?,
            report,
            path,
            cache_bytes,
        })
    }

    /// Gets every write so far into sled.
    pub fn checkpoint(&self) -> Result<(), StoreError> {
        self.advance(&mut self.checkpoint.lock())
    }

    /// Whether sled has every write, and its files have a digest.
    pub fn is_settled(&self) -> bool {
        let checkpoint = self.checkpoint.lock();
        checkpoint.digest.is_some() && checkpoint.offset == self.front.lock().log.len()
    }

    /// Takes the digest of sled's files, without which the next start must make them anew.
    pub fn take_digest(&self, is_last: bool) -> Result<(), StoreError> {
        let checkpoint = &mut *self.checkpoint.lock();
        let mut next = Checkpoint { is_last, ..*checkpoint };
        if next.digest.is_none() {
            self.base(checkpoint)?.sync()?;
            std::thread::sleep(SLED_LAG);
            next = Checkpoint { digest: Some(base::digest(&self.path)?), is_last, ..*checkpoint };
        }
        if next != *checkpoint {
            *checkpoint = next;
            next.write(&self.path)?;
        }
        Ok(())
    }

    /// Gives the disk back what is outdated, if that is much.
    pub fn shrink(&self) -> Result<(), StoreError> {
        let checkpoint = &mut *self.checkpoint.lock();
        if checkpoint.offset <= 2 * checkpoint.live.bytes + SLACK_BYTES {
            return Ok(());
        }
        self.space.require(checkpoint.live.bytes + 2 * RESERVE_BYTES)?;
        self.compact(checkpoint)?;
        // sled hardly ever gives space back, and its file of values never, so they are made anew.
        if base::size(&self.path)? > 2 * (checkpoint.offset + SLACK_BYTES) {
            self.rebuild(checkpoint)?;
        }
        Ok(())
    }

    /// Makes sled anew after a read from `failed` has failed, unless that has been done meanwhile.
    pub fn repair(&self, failed: Option<Arc<Base>>) -> Result<(), StoreError> {
        let checkpoint = &mut *self.checkpoint.lock();
        if let Some(failed) = failed {
            self.give_up(&failed, true)?;
        }
        self.base(checkpoint).map(drop)
    }

    /// Makes sure that sled has dropped nothing. It comes before anything that takes sled for the
    /// whole truth, and would make such a gap last.
    pub fn check(&self) -> Result<(), StoreError> {
        self.checked_base(&mut self.checkpoint.lock()).map(drop)
    }

    fn checked_base(&self, checkpoint: &mut Checkpoint) -> Result<Arc<Base>, StoreError> {
        let base = self.base(checkpoint)?;
        let is_checked = self.front.lock().is_base_checked;
        if is_checked || base.is_sound(checkpoint.live, u64::MAX) {
            self.front.lock().is_base_checked = true;
            return Ok(base);
        }
        self.give_up(&base, true)?;
        drop(base);
        self.base(checkpoint)
    }

    /// A database that takes writes.
    fn base(&self, checkpoint: &mut Checkpoint) -> Result<Arc<Base>, StoreError> {
        let front = self.front.lock();
        if front.has_lost_writes {
            return Err(lost_writes());
        }
        let sound = front.base.clone().filter(|_| !front.is_base_broken);
        drop(front);
        sound.map_or_else(|| self.rebuild(checkpoint), Ok)
    }

    fn give_up(&self, base: &Arc<Base>, is_damaged: bool) -> Result<(), StoreError> {
        let mut front = self.front.lock();
        let is_current = front.base.as_ref().is_some_and(|it| Arc::ptr_eq(it, base));
        if is_current && !std::mem::replace(&mut front.is_base_broken, true) && is_damaged {
            base::condemn(&self.path, &self.report, None)?;
        }
        Ok(())
    }

    fn rebuild(&self, checkpoint: &mut Checkpoint) -> Result<Arc<Base>, StoreError> {
        self.space.require(RESERVE_BYTES)?;
        let (log, old) = {
            let front = &mut *self.front.lock();
            // One that is only too large goes on serving reads, from the files that it has open.
            (front.log.clone(), front.base.take_if(|_| front.is_base_broken))
        };
        drop(old);
        let rebuilt = rebuild(&self.path, self.cache_bytes, &log, checkpoint);
        let _old = self.front.lock().base.take();
        let (base, reading) = rebuilt?;
        if reading.damage_end.is_some() {
            self.front.lock().has_lost_writes = true;
            self.report.note(Damage::in_file(redo::FILE_NAME).losing(Some(0)).unmended());
            return Err(lost_writes());
        }
        let front = &mut *self.front.lock();
        (front.is_base_broken, front.is_base_checked) = (false, true);
        Ok(front.base.insert(Arc::new(base)).clone())
    }

    fn advance(&self, checkpoint: &mut Checkpoint) -> Result<(), StoreError> {
        let end = self.front.lock().log.len();
        let mut outcome = Ok(());
        // Twice, if an earlier one failed and has left its changes.
        while outcome.is_ok() && checkpoint.offset < end {
            outcome = self.apply_older(checkpoint);
        }
        self.front.lock().failure = outcome.clone().err();
        self.changed.notify_all();
        outcome
    }

    fn apply_older(&self, checkpoint: &mut Checkpoint) -> Result<(), StoreError> {
        self.space.require(RESERVE_BYTES)?;
        let base = self.base(checkpoint)?;
        let (changes, (offset, time_ms)) = self.freeze();
        // sled takes no transactions, so it must never be ahead of what a power cut leaves of the log.
        self.committer.sync()?;
        self.drop_digest(checkpoint)?;
        let live = match base.apply(&changes).and_then(|()| base.save()) {
            Ok(live) => live,
            Err(error) => return self.give_up(&base, error != StoreError::Full).and(Err(error)),
        };
        *checkpoint = Checkpoint { offset, time_ms, live, ..*checkpoint };
        {
            let front = &mut *self.front.lock();
            (front.recent.older, front.older_end) = Default::default();
        }
        Ok(checkpoint.write(&self.path)?)
    }

    /// Sets apart the changes so far, unless there are such from a checkpoint that failed.
    fn freeze(&self) -> (Arc<Changes>, (u64, u64)) {
        let Front { log, recent, older_end, .. } = &mut *self.front.lock();
        let end = *older_end.get_or_insert_with(|| {
            recent.older = Arc::new(std::mem::take(&mut recent.newer));
            (log.len(), now_ms())
        });
        self.changed.notify_all();
        (recent.older.clone(), end)
    }

    fn drop_digest(&self, checkpoint: &mut Checkpoint) -> Result<(), StoreError> {
        if checkpoint.digest.is_some() {
            let changing = Checkpoint { digest: None, is_last: false, ..*checkpoint };
            changing.write(&self.path)?;
            *checkpoint = changing;
        }
        Ok(())
    }

    /// Replaces the log with a copy of sled, followed by the frames since that copy was begun. Those
    /// make up for whatever changed as it was made.
    fn compact(&self, checkpoint: &mut Checkpoint) -> Result<(), StoreError> {
        let (base, begun) = (self.checked_base(checkpoint)?, checkpoint.offset);
        self.drop_digest(checkpoint)?;
        let mut draft = Draft::of(&base, &self.path, || {
            let is_due = self.front.lock().recent.newer.bytes() >= CHECKPOINT_BYTES;
            if is_due { self.advance(checkpoint) } else { Ok(()) }
        })?;
        if !draft.is_whole {
            self.give_up(&base, true)?;
            return self.base(checkpoint).map(drop);
        }
        let old = self.front.lock().log.clone();
        draft.add_frames(&old, begun..checkpoint.offset)?;
        draft.log.sync()?;
        let (log_id, offset) = (draft.log.id().unwrap_or_default(), draft.log.len());

        let front = &mut *self.front.lock();
        draft.add_frames(&old, checkpoint.offset..old.len())?;
        front.log = Arc::new(draft.finish(&self.path)?);
        if let Some((end, _)) = &mut front.older_end {
            *end = *end - checkpoint.offset + offset;
        }
        *checkpoint = Checkpoint { log_id, offset, ..*checkpoint };
        sync_directory(&self.path)?;
        Ok(checkpoint.write(&self.path)?)
    }
}
