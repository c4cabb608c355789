//! How much one session may take of what all sessions need: a supplier's turns to fetch, and the
//! request streams to the upstreams.
//!
//! Another relay speaks for many clients and gets more, but never all, since anyone can pose as one.

use parking_lot::Mutex;
use smol::lock::{Semaphore, SemaphoreGuardArc};
use std::collections::HashMap;
use std::sync::{Arc, Weak};

/// Few enough that unread fetch streams leave room in a publisher's window for its live Objects.
pub(super) const MAX_FETCHES: usize = 8;
/// These count within `MAX_FETCHES`, since an upstream answers no more than that at once.
const KEPT_FOR_CATCH_UP: usize = 2;
const CLIENT_FETCHES: usize = 2;
const RELAY_FETCHES: usize = 4;

/// For whom the relay fetches.
#[derive(Clone, Copy)]
pub(super) enum Fetcher {
    CatchUp,
    Session { id: u64, is_relay: bool },
}

/// Limits the relay's concurrent FETCH requests to one publisher or upstream.
pub(super) struct Turns {
    all: Arc<Semaphore>,
    for_sessions: Arc<Semaphore>,
    /// The share of each session that has or awaits a turn.
    shares: Mutex<HashMap<u64, Weak<Semaphore>>>,
}

/// Dropping it gives the turn back.
pub(super) struct Turn {
    _held: Vec<SemaphoreGuardArc>,
}

impl Turns {
    pub fn new(is_upstream: bool) -> Self {
        let kept = if is_upstream { KEPT_FOR_CATCH_UP } else { 0 };
        Self {
            all: Arc::new(Semaphore::new(MAX_FETCHES)),
            for_sessions: Arc::new(Semaphore::new(MAX_FETCHES - kept)),
            shares: Mutex::default(),
        }
    }

    pub async fn take(&self, fetcher: Fetcher) -> Turn {
        let mut held = Vec::new();
        if let Fetcher::Session { id, is_relay } = fetcher {
            let share = self.share(id, if is_relay { RELAY_FETCHES } else { CLIENT_FETCHES });
            held.push(share.acquire_arc().await);
            held.push(self.for_sessions.acquire_arc().await);
        }
        held.push(self.all.acquire_arc().await);
        Turn { _held: held }
    }

    fn share(&self, session: u64, size: usize) -> Arc<Semaphore> {
        let mut shares = self.shares.lock();
        if let Some(share) = shares.get(&session).and_then(Weak::upgrade) {
            return share;
        }
        shares.retain(|_, share| share.strong_count() > 0);
        let share = Arc::new(Semaphore::new(size));
        shares.insert(session, Arc::downgrade(&share));
        share
    }
}

/// Limits one session's requests that keep one of the relay's waiting at each upstream.
pub(super) struct Places {
    /// For SUBSCRIBE and TRACK_STATUS, until they are answered.
    pub unanswered: Semaphore,
    /// For subscriptions to tracks that are published here, and might yet come from upstream too.
    pub local: Arc<Semaphore>,
    eighth: usize,
}

impl Places {
    /// QUIC does not tell how many streams an upstream allows, so our own number stands in.
    pub fn new(max_streams: u32) -> Self {
        let eighth = (max_streams as usize / 8).max(1);
        Self { unanswered: Semaphore::new(eighth), local: Arc::new(Semaphore::new(eighth)), eighth }
    }

    /// Lets a relay have half of the streams unanswered.
    pub fn widen(&self) {
        self.unanswered.add_permits(3 * self.eighth);
    }
}
