//! Group commit: one thread makes all the writes that are waiting durable at once.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use event_listener::{Event, EventListener, Listener};
use parking_lot::Mutex;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::log_file::LogFile;
use super::{Progress, StoreError, Ticket};

/// The wait before a commit. It gathers a burst, and leaves the cores to the event being relayed.
const GATHER: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };
/// The same after a commit of a burst that goes on, where a sync costs more than the wait.
const GATHER_BURST: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
const BURST_WRITES: u64 = 16;
const RETRY: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };
/// What is not synced stays in memory, so a writer that is this far ahead of the disk waits.
const MAX_UNSYNCED_BYTES: usize = 4 << 20;

struct Shared {
    state: Mutex<State>,
    /// A timer that wakes the thread. Waking it directly would cost each hop a sixth of a millisecond.
    alarm: File,
    progressed: Event,
}

#[derive(Default)]
struct State {
    progress: Progress,
    /// Why the last commit failed. No write is taken until one has succeeded.
    failure: Option<StoreError>,
    /// The files that were written to since the last commit began, and how much.
    unsynced: Vec<Arc<LogFile>>,
    unsynced_bytes: usize,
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
    pub fn start() -> io::Result<Self> {
        let alarm =
            rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?.into();
        let shared = Arc::new(Shared { state: Mutex::default(), alarm, progressed: Event::new() });
        let own = shared.clone();
        let thread = thread::Builder::new().name("commit".into()).spawn(move || own.run())?;
        Ok(Self { shared, thread: Some(thread) })
    }

    /// Fails while the disk does.
    pub fn check(&self) -> Result<(), StoreError> {
        self.shared.state.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// Returns once the disk can take another write.
    pub fn make_room(&self) -> Result<(), StoreError> {
        let is_ahead = self.shared.state.lock().unsynced_bytes > MAX_UNSYNCED_BYTES;
        if is_ahead { self.sync() } else { self.check() }
    }

    /// Takes on making durable the `bytes` that were just appended to `file`.
    pub fn add(&self, file: &Arc<LogFile>, bytes: usize) -> Ticket {
        let state = &mut *self.shared.state.lock();
        if !state.busy {
            state.busy = self.shared.set_alarm(GATHER).is_ok();
        }
        if !state.unsynced.iter().any(|known| Arc::ptr_eq(known, file)) {
            state.unsynced.push(file.clone());
        }
        state.unsynced_bytes += bytes;
        state.progress.written.0 += 1;
        state.progress.flushed = state.progress.written;
        state.progress.written
    }

    /// Blocks until every write so far would survive a power cut.
    pub fn sync(&self) -> Result<(), StoreError> {
        let ticket = self.progress().written;
        loop {
            let progressed = self.listen();
            if self.progress().synced >= ticket {
                return Ok(());
            }
            self.check()?;
            progressed.wait();
        }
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
        if self.shared.set_alarm(GATHER).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

impl Shared {
    fn set_alarm(&self, after: Timespec) -> io::Result<()> {
        let once = Itimerspec { it_value: after, it_interval: Timespec { tv_sec: 0, tv_nsec: 0 } };
        rustix::time::timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &once)?;
        Ok(())
    }

    fn run(&self) {
        while (&self.alarm).read_exact(&mut [0; 8]).is_ok() {
            let wait = match self.commit() {
                Ok(..BURST_WRITES) => GATHER,
                Ok(_) => GATHER_BURST,
                Err(_) => RETRY,
            };
            self.progressed.notify(usize::MAX);
            let mut state = self.state.lock();
            let is_done = state.unsynced.is_empty();
            if state.closing && (is_done || state.failure.is_some()) {
                return;
            }
            state.busy = !is_done && self.set_alarm(wait).is_ok();
        }
    }

    /// Returns how many writes it has made durable.
    fn commit(&self) -> Result<u64, StoreError> {
        let (ticket, mut files) = {
            let state = &mut *self.state.lock();
            state.unsynced_bytes = 0;
            (state.progress.written, std::mem::take(&mut state.unsynced))
        };
        let outcome = files.iter().try_for_each(|file| file.sync()).map_err(StoreError::from);
        let state = &mut *self.state.lock();
        state.failure = outcome.clone().err();
        state.progress.failed = state.failure.as_ref().map(StoreError::to_string);
        outcome.inspect_err(|_| state.unsynced.append(&mut files))?;
        Ok(ticket.0 - std::mem::replace(&mut state.progress.synced, ticket).0)
    }
}
