//! The thread that erases: it gives a tree a new key, seals what is left under that, and destroys
//! the old key. A tree with two keys is one whose erasure was cut short.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use log::{trace, warn};

use super::sealed::Sealed;
use super::{Batch, ERASURE_TREE, Store, StoreError, Urgency};

/// Lets the removals that belong together be erased together.
const GATHER: Duration = Duration::from_millis(200);
/// Leaves the store to the node between two pages.
pub(super) const PAUSE: Duration = Duration::from_millis(1);
/// A tree rests this many times as long as its erasure took, so that a large one costs no more.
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
        let worker = Worker { store, woken, was_woken: false, resting: BTreeMap::new() };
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

/// The store is being closed.
struct Closing;

struct Worker {
    store: Arc<Sealed>,
    woken: Receiver<()>,
    was_woken: bool,
    /// Until when each tree is left alone.
    resting: BTreeMap<String, Instant>,
}

impl Worker {
    fn run(mut self) {
        while self.round().is_ok() {}
    }

    fn round(&mut self) -> Result<(), Closing> {
        self.sleep(GATHER)?;
        self.was_woken = false;
        self.resting.retain(|_, until| *until > Instant::now());
        let store = self.store.clone();
        let due = due_trees(&store).unwrap_or_else(|error| {
            warn!("Cannot read which erasures are due, and will try again: {error}");
            BTreeSet::new()
        });
        for tree in due {
            if self.resting.contains_key(&tree) {
                continue;
            }
            let started = Instant::now();
            let rest = match erase(&store, &tree, || self.sleep(PAUSE).is_ok()) {
                Ok(true) => started.elapsed() * REST_FACTOR,
                Ok(false) => return Err(Closing),
                Err(error) => {
                    warn!("Cannot erase what was removed from {tree}, and will try again: {error}");
                    LOOK_AGAIN
                }
            };
            self.resting.insert(tree, Instant::now() + rest);
        }
        let next = self.resting.values().min();
        let wait = next.map_or(LOOK_AGAIN, |until| until.saturating_duration_since(Instant::now()));
        if !self.was_woken && self.woken.recv_timeout(wait) == Err(RecvTimeoutError::Disconnected) {
            return Err(Closing);
        }
        Ok(())
    }

    fn sleep(&mut self, time: Duration) -> Result<(), Closing> {
        let end = Instant::now() + time;
        loop {
            match self.woken.recv_timeout(end.saturating_duration_since(Instant::now())) {
                Ok(()) => self.was_woken = true,
                Err(RecvTimeoutError::Timeout) => return Ok(()),
                Err(RecvTimeoutError::Disconnected) => return Err(Closing),
            }
        }
    }
}

pub(super) fn due_trees(store: &Sealed) -> Result<BTreeSet<String>, StoreError> {
    let requests = store.scan(ERASURE_TREE, &[], MAX_REQUESTS)?;
    let trees = &store.keys.read().trees;
    let unfinished = trees.iter().filter(|(_, keys)| keys.previous.is_some());
    let mut due: BTreeSet<_> = unfinished.map(|(tree, _)| tree.clone()).collect();
    for (request, _) in requests {
        let Some((&urgency, name)) = request.split_first() else { continue };
        let tree = String::from_utf8_lossy(name).into_owned();
        if urgency == Urgency::Now as u8
            || trees.get(&tree).is_none_or(|it| it.age_secs() >= DAY_SECS)
        {
            due.insert(tree);
        }
    }
    Ok(due)
}

/// Erases all that has been removed from `tree` so far, and tells whether it came to the end.
/// Between two pages it asks whether it `may_go_on`.
pub(super) fn erase(
    store: &Sealed,
    tree: &str,
    mut may_go_on: impl FnMut() -> bool,
) -> Result<bool, StoreError> {
    let _turn = store.erasure_turn.lock();
    // First, since a new key would take the place of one that is still needed.
    if !retire_previous_key(store, tree, &mut may_go_on)? {
        return Ok(false);
    }
    let requests = [Urgency::Now, Urgency::Daily].map(|it| [&[it as u8], tree.as_bytes()].concat());
    store.rotate(tree, ERASURE_TREE, requests.into_iter().fold(Batch::default(), Batch::remove))?;
    retire_previous_key(store, tree, &mut may_go_on)
}

fn retire_previous_key(
    store: &Sealed,
    tree: &str,
    may_go_on: &mut impl FnMut() -> bool,
) -> Result<bool, StoreError> {
    let keys = store.keys.read().trees.get(tree).cloned();
    let Some(mut keys) = keys.filter(|keys| keys.previous.is_some()) else { return Ok(true) };
    store.database.copies().check()?;
    let mut from = Vec::new();
    while let Some(next) = store.reseal(tree, &from)? {
        if !may_go_on() {
            return Ok(false);
        }
        from = next;
    }
    // Neither a power cut nor damage must bring back a value that only the old key opens.
    store.database.copies().checkpoint()?;
    keys.previous = None;
    store.keys.write().set_keys(tree, keys)?;
    trace!("Erased what was removed from the tree {tree}");
    Ok(true)
}
