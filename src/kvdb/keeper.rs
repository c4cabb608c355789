//! The thread that decides when to make a checkpoint, to compact, and to take a digest.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use log::debug;

use super::StoreError;
use super::copies::{CHECKPOINT_BYTES, Copies};

/// It looks for work this often, since to be woken by a write would slow that write.
const TICK: Duration = Duration::from_millis(500);
/// While writes keep coming, a checkpoint is put off no longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// After a digest, which reads all of sled, or after a failure, it rests this many times as long.
const REST_FACTOR: u32 = 50;
const LONGEST_REST: Duration = Duration::from_secs(300);

/// Dropping this ends the thread.
pub(super) struct Keeper {
    copies: Arc<Copies>,
    is_closing: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Keeper {
    pub fn start(copies: Arc<Copies>) -> io::Result<Self> {
        let (is_closing, now) = (Arc::<AtomicBool>::default(), Instant::now());
        let worker = Worker {
            copies: copies.clone(),
            is_closing: is_closing.clone(),
            last_len: 0,
            settled_at: now,
            settle_from: now,
            shrink_from: now,
        };
        let thread = thread::Builder::new().name("keeper".into()).spawn(|| worker.run())?;
        Ok(Self { copies, is_closing, thread: Some(thread) })
    }

    pub fn stop(&mut self) {
        let front = self.copies.front.lock();
        self.is_closing.store(true, Ordering::Relaxed);
        drop(front);
        self.copies.changed.notify_all();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Worker {
    copies: Arc<Copies>,
    is_closing: Arc<AtomicBool>,
    /// The log's length at the last look.
    last_len: u64,
    settled_at: Instant,
    settle_from: Instant,
    shrink_from: Instant,
}

enum Task {
    /// Memory is short, or the last checkpoint failed.
    Checkpoint,
    /// The same and a digest, if there is anything new and it is time.
    Settle { is_quiet: bool },
}

impl Worker {
    fn run(mut self) {
        while let Some(task) = self.next_task() {
            let outcome = match task {
                Task::Checkpoint => self.checkpoint(),
                Task::Settle { is_quiet } => self.settle(is_quiet),
            };
            if let Err(error) = outcome {
                debug!("Cannot make a checkpoint, and will try again: {error}");
            }
        }
    }

    fn next_task(&mut self) -> Option<Task> {
        let (mut front, tick) = (self.copies.front.lock(), Instant::now() + TICK);
        loop {
            let is_time = Instant::now() >= tick;
            let is_due = match front.failure {
                Some(_) => is_time,
                None => front.recent.newer.bytes() >= CHECKPOINT_BYTES,
            };
            if self.is_closing.load(Ordering::Relaxed) {
                return None;
            } else if is_due {
                return Some(Task::Checkpoint);
            } else if is_time {
                let len = front.log.len();
                return Some(Task::Settle {
                    is_quiet: std::mem::replace(&mut self.last_len, len) == len,
                });
            }
            self.copies.changed.wait_until(&mut front, tick);
        }
    }

    fn checkpoint(&mut self) -> Result<(), StoreError> {
        self.copies.checkpoint()?;
        let started = Instant::now();
        if started >= self.shrink_from {
            self.copies.shrink().inspect_err(|_| self.shrink_from = after_rest(started))?;
        }
        Ok(())
    }

    fn settle(&mut self, is_quiet: bool) -> Result<(), StoreError> {
        let now = Instant::now();
        if self.copies.is_settled() {
            self.settled_at = now;
        } else if now >= self.settle_from && (is_quiet || now >= self.settled_at + LONGEST_WAIT) {
            let checkpointed = self.checkpoint();
            let started = Instant::now();
            let digested = self.copies.take_digest(false);
            (self.settled_at, self.settle_from) = (Instant::now(), after_rest(started));
            return checkpointed.and(digested);
        }
        Ok(())
    }
}

fn after_rest(started: Instant) -> Instant {
    Instant::now() + LONGEST_REST.min(started.elapsed().saturating_mul(REST_FACTOR))
}
