//! The thread that erases: it gives a tree a new key, seals what is left under that, and destroys
//! the old key. A tree with two keys is one whose erasure was cut short.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use log::{trace, warn};

use super::key_file::TreeKeys;
use super::sealed::Sealed;
use super::{Batch, ERASURE_TREE, Store, StoreError, Urgency};

/// Lets the removals that belong together be erased together.
const GATHER: Duration = Duration::from_millis(200);
/// Leaves the store to the node between two pages.
const PAUSE: Duration = Duration::from_millis(1);
/// The thread rests this many times as long as it has worked, however large the trees are.
const REST_FACTOR: u32 = 20;
const LOOK_AGAIN: Duration = Duration::from_secs(600);
const DAY_SECS: u64 = 86_400;
/// There are two at most for each tree.
const MAX_REQUESTS: usize = 1024;

/// Dropping this ends the thread. What it had left to do is taken up at the next start.
pub(super) struct Eraser {
    alarm: Option<SyncSender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Eraser {
    pub fn start(store: Arc<Sealed>) -> io::Result<Self> {
        let (alarm, woken) = sync_channel(1);
        let worker = Worker { store, woken, was_woken: false };
        let thread = thread::Builder::new().name("eraser".into()).spawn(|| worker.run())?;
        Ok(Self { alarm: Some(alarm), thread: Some(thread) })
    }

    pub fn wake(&self) {
        if let Some(alarm) = &self.alarm {
            // If it is full, the thread is about to wake anyway.
            let _ = alarm.try_send(());
        }
    }
}

impl Drop for Eraser {
    fn drop(&mut self) {
        self.alarm = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

enum Stop {
    Closing,
    Failed(StoreError),
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

struct Worker {
    store: Arc<Sealed>,
    woken: Receiver<()>,
    was_woken: bool,
}

impl Worker {
    fn run(mut self) {
        loop {
            let failure = match self.round() {
                Ok(()) => continue,
                Err(Stop::Closing) => return,
                Err(Stop::Failed(error)) => error,
            };
            warn!(
                "Cannot erase what was removed from the datastore, and will try again: {failure}"
            );
            if self.sleep(LOOK_AGAIN).is_err() {
                return;
            }
        }
    }

    fn round(&mut self) -> Result<(), Stop> {
        self.sleep(GATHER)?;
        self.was_woken = false;
        let started = Instant::now();
        // Before any new key, which would take the place of one that is still needed.
        self.finish_all()?;
        self.rotate_due()?;
        self.finish_all()?;
        self.sleep(started.elapsed() * REST_FACTOR)?;
        if !self.was_woken
            && self.woken.recv_timeout(LOOK_AGAIN) == Err(RecvTimeoutError::Disconnected)
        {
            return Err(Stop::Closing);
        }
        Ok(())
    }

    fn sleep(&mut self, time: Duration) -> Result<(), Stop> {
        let end = Instant::now() + time;
        loop {
            match self.woken.recv_timeout(end.saturating_duration_since(Instant::now())) {
                Ok(()) => self.was_woken = true,
                Err(RecvTimeoutError::Timeout) => return Ok(()),
                Err(RecvTimeoutError::Disconnected) => return Err(Stop::Closing),
            }
        }
    }

    fn rotate_due(&self) -> Result<(), StoreError> {
        for (request, _) in self.store.scan(ERASURE_TREE, &[], MAX_REQUESTS)? {
            let Some((&urgency, name)) = request.split_first() else { continue };
            let tree = String::from_utf8_lossy(name);
            let is_due = self.store.keys.read().trees.get(&*tree).is_none_or(|keys| {
                let is_time = urgency == Urgency::Now as u8 || keys.age_secs() >= DAY_SECS;
                is_time && keys.previous.is_none()
            });
            if is_due {
                let requests =
                    [Urgency::Now, Urgency::Daily].map(|it| [&[it as u8], name].concat());
                let removal = requests.into_iter().fold(Batch::default(), Batch::remove);
                self.store.rotate(&tree, ERASURE_TREE, removal)?;
            }
        }
        Ok(())
    }

    fn finish_all(&mut self) -> Result<(), Stop> {
        let trees = self.store.keys.read().trees.clone();
        for (tree, keys) in trees.into_iter().filter(|(_, keys)| keys.previous.is_some()) {
            self.finish(&tree, keys)?;
        }
        Ok(())
    }

    fn finish(&mut self, tree: &str, mut keys: TreeKeys) -> Result<(), Stop> {
        let mut from = Vec::new();
        while let Some(next) = self.store.reseal(tree, &from)? {
            from = next;
            self.sleep(PAUSE)?;
        }
        // A power cut must not bring back a value that only the old key opens.
        self.store.database.sync()?;
        keys.previous = None;
        self.store.keys.write().set_keys(tree, keys)?;
        trace!("Erased what was removed from the tree {tree}");
        Ok(())
    }
}
