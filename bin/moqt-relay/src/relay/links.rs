//! The sessions that the relay has with its upstreams just now, in the order of `--upstream`.

use super::{peer::Peer, upstream::Publisher};
use crate::{timeout, wait_for};
use event_listener::Event;
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};

/// How long a request waits for an upstream that is not connected.
pub(super) const CONNECT_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) enum Link {
    Down,
    Up(Publisher),
    /// The address leads to this relay.
    Itself,
}

pub(super) struct Links {
    each: Mutex<Vec<Link>>,
    changed: Event,
}

impl Links {
    pub fn new(count: usize) -> Self {
        Self { each: vec![Link::Down; count].into(), changed: Event::new() }
    }

    pub fn count(&self) -> usize {
        self.each.lock().len()
    }

    pub fn set(&self, index: usize, link: Link) {
        if let Some(slot) = self.each.lock().get_mut(index) {
            *slot = link;
        }
        self.changed.notify(usize::MAX);
    }

    pub fn is_itself(&self, index: usize) -> bool {
        matches!(self.each.lock().get(index), Some(Link::Itself))
    }

    /// Waits until this upstream takes requests. `None` if it is this relay.
    pub async fn session(&self, index: usize) -> Option<Publisher> {
        let usable = || match self.each.lock().get(index) {
            Some(Link::Up(up)) => up.peer.takes_requests().then(|| Some(up.clone())),
            Some(Link::Down) => None,
            Some(Link::Itself) | None => Some(None),
        };
        wait_for(&self.changed, usable).await
    }

    /// Those that take requests.
    pub fn peers(&self) -> Vec<Arc<Peer>> {
        let peer = |link: &Link| match link {
            Link::Up(up) if up.peer.takes_requests() => Some(up.peer.clone()),
            _ => None,
        };
        self.each.lock().iter().filter_map(peer).collect()
    }

    /// As [`Self::peers`], but waits a moment for one. `None` if all stay out of reach.
    pub async fn reachable(&self) -> Option<Vec<Arc<Peer>>> {
        let has_none = || self.each.lock().iter().all(|link| matches!(link, Link::Itself));
        let any = || Some(self.peers()).filter(|peers| !peers.is_empty() || has_none());
        timeout(CONNECT_WAIT, wait_for(&self.changed, any)).await
    }
}
