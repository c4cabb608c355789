//! Group commit: one thread makes all the writes that are waiting durable at once.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use event_listener::{Event, EventListener};
use log::error;
use parking_lot::{Condvar, Mutex};

use super::redo::RedoLog;
use super::{Batch, Progress, StoreError, Ticket};

/// The wait before a commit. It gathers a burst, and leaves the cores to the event being relayed.
const GATHER: Duration = Duration::from_millis(2);
/// A store that is never idle pauses its writers to empty a redo log of this size.
const MAX_REDO_BYTES: u64 = 4 << 20;

struct Shared {
    state: Mutex<State>,
    written: Condvar,
    progressed: Event,
}

struct State {
    progress: Progress,
    redo: Option<RedoLog>,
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
        let state = Mutex::new(State { progress: Progress::default(), redo, closing: false });
        let shared = Arc::new(Shared { state, written: Condvar::new(), progressed: Event::new() });
        let own = shared.clone();
        let thread =
            thread::Builder::new().name("commit".into()).spawn(move || own.run(&db, files))?;
        Ok(Self { shared, thread: Some(thread) })
    }

    /// Has `apply` make a write, and takes on making it durable.
    pub fn write(
        &self,
        tree: &str,
        batch: Batch,
        apply: impl FnOnce(Batch) -> Result<(), StoreError>,
    ) -> Result<Ticket, StoreError> {
        let State { progress, redo, .. } = &mut *self.shared.state.lock();
        match (&progress.failed, redo) {
            (Some(why), _) => return Err(StoreError::Failed(why.clone())),
            (None, Some(redo)) => {
                redo.record(tree, batch, apply)?;
                progress.flushed = Ticket(progress.written.0 + 1);
            }
            (None, None) => apply(batch)?,
        }
        progress.written.0 += 1;
        self.shared.written.notify_one();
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
        self.shared.written.notify_one();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn run(&self, db: &sled::Db, mut files: Files) {
        while self.wait_for_writes() {
            thread::sleep(GATHER);
            let result = self.commit(db, &mut files);
            // A failure is final: after a failed `fsync` the kernel may have dropped the pages.
            if let Err(error) = &result {
                error!(
                    "Cannot write to the datastore: {error}. Fix the cause and restart the node"
                );
                self.state.lock().progress.failed = Some(error.to_string());
            }
            self.progressed.notify(usize::MAX);
            if result.is_err() {
                return;
            }
        }
    }

    /// False once the store is closing and all is synced.
    fn wait_for_writes(&self) -> bool {
        let is_idle = |state: &State| state.progress.synced == state.progress.written;
        let mut state = self.state.lock();
        self.written.wait_while(&mut state, |state| is_idle(state) && !state.closing);
        !is_idle(&state)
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
