//! What the network does, as it happens, for a monitor.
//!
//! A spare connection has no [`Monitor`], and a message can opt out with
//! [`Message::IS_MONITORED`](super::Message::IS_MONITORED).

use std::sync::atomic::{AtomicBool, Ordering};

use super::{Address, ChannelId};
use crate::clock::ClockPtr;
use crate::publisher::{Publisher, Subscription};

/// How far a subscriber may fall behind before it loses the oldest.
pub(super) const BACKLOG: usize = 2048;

/// Something that the network has done. Outbound slots are numbered from 0.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// A message was queued for a connection.
    Sent(Traffic),
    /// A message with a known command has arrived.
    Received(Traffic),
    /// A peer has dialled us.
    InboundConnected(ChannelId, Address),
    /// Such a peer has gone.
    InboundDisconnected(ChannelId, Address),
    /// An outbound slot has nothing to dial.
    SlotSleeping(usize),
    /// It is dialling this address.
    SlotConnecting(usize, Address),
    /// It has a peer.
    SlotConnected(usize, ChannelId, Address),
    /// Its dial has failed or its peer has gone, for this reason.
    SlotDisconnected(usize, String),
    /// The search for addresses, in this round counted from 1, has reached a step.
    Discovery(u32, DiscoveryStep),
}

/// One message, without its payload.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The connection.
    pub channel: ChannelId,
    /// The peer's address.
    pub address: Address,
    /// The command.
    pub command: &'static str,
    /// When, by the wall clock.
    pub wall_ms: u64,
}

/// What the search for addresses is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiscoveryStep {
    /// Asking the peers.
    AskPeers,
    /// Visiting the seeds.
    VisitSeeds,
    /// Waiting for the next round.
    Wait,
}

pub(super) struct Monitor {
    is_on: AtomicBool,
    publisher: Publisher<Activity>,
    clock: ClockPtr,
}

impl Monitor {
    pub fn new(clock: ClockPtr) -> Self {
        Self { is_on: AtomicBool::new(false), publisher: Publisher::new(BACKLOG), clock }
    }

    pub fn switch(&self, is_on: bool) {
        self.is_on.store(is_on, Ordering::Relaxed);
    }

    pub fn subscribe(&self) -> Subscription<Activity> {
        self.publisher.subscribe()
    }

    /// Publishes what `describe` returns. While the switch is off it is not called.
    pub fn note(&self, describe: impl FnOnce() -> Activity) {
        if self.is_on.load(Ordering::Relaxed) {
            self.publisher.notify(describe());
        }
    }

    pub fn wall_ms(&self) -> u64 {
        self.clock.now().wall_ms
    }
}
