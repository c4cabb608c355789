//! What the engine tells its caller.

use std::sync::Arc;

use super::connection::PeerId;
use crate::event_graph::proto::{EventPut, GraphMessage};
use crate::event_graph::{DagId, EventId, Fault, Route, Slot};

/// Something that the caller must do.
#[derive(Debug)]
pub enum Action {
    /// Send a message.
    Send(PeerId, GraphMessage),
    /// Count a strike against a peer.
    Strike(PeerId, Fault),
    /// Ban a peer for flooding.
    Ban(PeerId),
    /// Close a connection without blame.
    Disconnect(PeerId),
    /// Have the admission judge these events in order, and pass that to
    /// [`Engine::verified`](super::Engine::verified).
    Verify(PeerId, DagId, Vec<(Arc<EventPut>, Route)>),
    /// Tell the application.
    Signal(Signal),
}

/// What the owner of locally made events needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// This is the first evidence that a peer holds one of our own events.
    Witnessed {
        /// The event.
        id: EventId,
        /// Who holds it.
        peer: PeerId,
    },
    /// We hold all of a legacy peer's tips, so it lacked whatever in that slot it has not shown.
    Compared {
        /// The peer.
        peer: PeerId,
        /// The slot.
        slot: Slot,
        /// The monotonic time at which we asked.
        asked_ms: u64,
    },
    /// A connection now counts as a peer.
    PeerUp(PeerId),
    /// A peer has gone.
    PeerDown(PeerId),
    /// The first sync is done.
    Synced,
    /// Another slot is now the open one.
    Rotated,
}

/// How the node is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Whether the first sync is done.
    pub synced: bool,
    /// How many peers there are. Two connections to one node count once.
    pub peers: usize,
    /// How far the first sync has come.
    pub slots_synced: u32,
    /// How far it has to go in all.
    pub slots_to_sync: u32,
    /// The events in the retained DAGs.
    pub events: usize,
    /// How far our clock is ahead of the median peer's.
    pub clock_skew_ms: i64,
    /// Arrivals of older slots have been pruned. `None` in archive mode.
    pub history_floor: Option<Slot>,
}
