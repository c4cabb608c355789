//! Group commit: one thread flushes writes and another syncs them, each as many at once as wait.
//! They are separate so that a slow `fsync` never delays a flush, which a broadcast waits for.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use event_listener::{Event, EventListener};
use log::error;
use parking_lot::{Condvar, Mutex};

use super::{Progress, Ticket};

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    written: Condvar,
    flushed: Condvar,
    progressed: Event,
}

#[derive(Default)]
struct State {
    progress: Progress,
    closing: bool,
    flusher_done: bool,
}

/// The two threads. Dropping this syncs what is left and ends them.
pub(super) struct Committer {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Committer {
    pub fn start(db: sled::Db, path: &Path) -> io::Result<Self> {
        let mut files =
            Files { log: File::open(path.join("db"))?, blobs: path.join("blobs"), next_blob: 0 };
        files.sync()?;
        File::open(path)?.sync_all()?;
        let shared = Arc::<Shared>::default();
        let (flusher, syncer) = (shared.clone(), shared.clone());
        let threads = vec![
            thread::Builder::new().name("flush".into()).spawn(move || flusher.flush_loop(&db))?,
            thread::Builder::new().name("sync".into()).spawn(move || syncer.sync_loop(files))?,
        ];
        Ok(Self { shared, threads })
    }

    /// The ticket for a write that has just been applied.
    pub fn next_ticket(&self) -> Ticket {
        let mut state = self.shared.state.lock();
        state.progress.written.0 += 1;
        self.shared.written.notify_one();
        state.progress.written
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
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn flush_loop(&self, db: &sled::Db) {
        loop {
            let mut state = self.state.lock();
            let idle = |state: &State| state.progress.flushed == state.progress.written;
            self.written.wait_while(&mut state, |state| idle(state) && !state.closing);
            if idle(&state) || state.progress.failed.is_some() {
                state.flusher_done = true;
                self.flushed.notify_one();
                return;
            }
            let ticket = state.progress.written;
            drop(state);
            self.report(db.flush().map(drop), |progress| progress.flushed = ticket);
            self.flushed.notify_one();
        }
    }

    fn sync_loop(&self, mut files: Files) {
        loop {
            let mut state = self.state.lock();
            let idle = |state: &State| state.progress.synced == state.progress.flushed;
            self.flushed.wait_while(&mut state, |state| idle(state) && !state.flusher_done);
            if idle(&state) || state.progress.failed.is_some() {
                return;
            }
            let ticket = state.progress.flushed;
            drop(state);
            self.report(files.sync(), |progress| progress.synced = ticket);
        }
    }

    /// A failure is final: after a failed `fsync` the kernel may have dropped the dirty pages.
    fn report(&self, result: Result<(), impl ToString>, advance: impl FnOnce(&mut Progress)) {
        match result.map_err(|error| error.to_string()) {
            Ok(()) => advance(&mut self.state.lock().progress),
            Err(why) => {
                error!("Cannot write to the datastore: {why}. Fix the cause and restart the node");
                self.state.lock().progress.failed = Some(why);
            }
        }
        self.progressed.notify(usize::MAX);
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
