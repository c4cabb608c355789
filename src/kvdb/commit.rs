//! Group commit: one thread makes all the writes that are waiting durable at once.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use event_listener::{Event, EventListener};
use log::error;
use parking_lot::Mutex;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::redo::RedoLog;
use super::{Progress, StoreError, Ticket, Transaction};

/// The wait before a commit. It gathers a burst, and leaves the cores to the event being relayed.
const GATHER: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };
/// A store that is never idle pauses its writers to empty a redo log of this size.
const MAX_REDO_BYTES: u64 = 4 << 20;

struct Shared {
    state: Mutex<State>,
    /// A timer that wakes the thread. Waking it directly would cost each hop a sixth of a millisecond.
    alarm: File,
    progressed: Event,
}

struct State {
    progress: Progress,
    redo: Option<RedoLog>,
    /// The alarm is set, or the thread is at work.
    busy: bool,
    closing: bool,
}

/// The thread. Dropping this syncs what is left and ends it.
pub(super) struct Committer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Committer {
    pub fn start(db: sled::Db, path: &Path, redo: Option<RedoLog>) -> io::Result<Self> {
        let mut files =
            Files { log: File::open(path.join("db"))?, blobs: path.join("blobs"), next_blob: 0 };
        files.sync()?;
        File::open(path)?.sync_all()?;
        let state =
            Mutex::new(State { progress: Progress::default(), redo, busy: false, closing: false });
        let alarm =
            rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?.into();
        let shared = Arc::new(Shared { state, alarm, progressed: Event::new() });
        let own = shared.clone();
        let thread =
            thread::Builder::new().name("commit".into()).spawn(move || own.run(&db, files))?;
        Ok(Self { shared, thread: Some(thread) })
    }

    /// Has `apply` make a write, and takes on making it durable.
    pub fn write(
        &self,
        transaction: Transaction,
        apply: impl FnOnce(Transaction) -> Result<(), StoreError>,
    ) -> Result<Ticket, StoreError> {
        let State { progress, redo, busy, .. } = &mut *self.shared.state.lock();
        if !*busy {
            self.shared.set_alarm()?;
            *busy = true;
        }
        match (&progress.failed, redo) {
            (Some(why), _) => return Err(StoreError::Failed(why.clone())),
            (None, Some(redo)) => {
                redo.record(transaction, apply)?;
                progress.flushed = Ticket(progress.written.0 + 1);
            }
            (None, None) => apply(transaction)?,
        }
        progress.written.0 += 1;
        Ok(progress.written)
    }

    pub fn progress(&self) -> Progress {
        self.shared.state.lock().progress.clone()
    }

    pub fn listen(&self) -> EventListener {
        self.shared.progressed.listen()
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.shared.state.lock().closing = true;
        if self.shared.set_alarm().is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

impl Shared {
    fn set_alarm(&self) -> io::Result<()> {
        let once = Itimerspec { it_value: GATHER, it_interval: Timespec { tv_sec: 0, tv_nsec: 0 } };
        Ok(rustix::time::timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &once)
            .map(drop)?)
    }

    fn run(&self, db: &sled::Db, mut files: Files) {
        // A failure is final: after a failed `fsync` the kernel may have dropped the pages.
        if let Err(error) = self.commit_until_closed(db, &mut files) {
            error!("Cannot write to the datastore: {error}. Fix the cause and restart the node");
            self.state.lock().progress.failed = Some(error.to_string());
            self.progressed.notify(usize::MAX);
        }
    }

    fn commit_until_closed(&self, db: &sled::Db, files: &mut Files) -> Result<(), StoreError> {
        loop {
            (&self.alarm).read_exact(&mut [0; 8])?;
            self.commit(db, files)?;
            self.progressed.notify(usize::MAX);
            let mut state = self.state.lock();
            state.busy = state.progress.synced < state.progress.written;
            if state.busy {
                self.set_alarm()?;
            } else if state.closing {
                return Ok(());
            }
        }
    }

    fn commit(&self, db: &sled::Db, files: &mut Files) -> Result<(), StoreError> {
        let ticket = self.state.lock().progress.written;
        db.flush()?;
        files.sync()?;
        let State { progress, redo, .. } = &mut *self.state.lock();
        (progress.synced, progress.flushed) = (ticket, progress.flushed.max(ticket));
        if let Some(redo) =
            redo.as_mut().filter(|redo| ticket == progress.written || redo.len() > MAX_REDO_BYTES)
        {
            db.flush()?;
            redo.clear()?;
        }
        Ok(())
    }
}

/// What sled writes but never syncs: its log, and a file for each large page.
struct Files {
    log: File,
    blobs: PathBuf,
    /// Blob files are named by a rising log position; those below this are synced.
    next_blob: u64,
}

impl Files {
    fn sync(&mut self) -> io::Result<()> {
        let mut next_blob = self.next_blob;
        for entry in fs::read_dir(&self.blobs)? {
            let entry = entry?;
            let position = entry.file_name().to_str().and_then(|name| name.parse::<u64>().ok());
            if let Some(position) = position.filter(|&position| position >= self.next_blob) {
                match File::open(entry.path()) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    file => file?.sync_data()?,
                }
                next_blob = next_blob.max(position.saturating_add(1));
            }
        }
        if next_blob > self.next_blob {
            File::open(&self.blobs)?.sync_all()?;
            // The newest may still be being written, so it is synced again next time.
            self.next_blob = next_blob - 1;
        }
        self.log.sync_data()
    }
}
