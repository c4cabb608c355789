//! What a sender is told about the connections that it can use.

use super::connection::{Connection, PeerId};
use super::handover::Handover;
use crate::net::PeerName;

/// A connection that an event can be handed over on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Neighbour {
    /// The connection.
    pub id: PeerId,
    /// The same for two connections to one node.
    pub name: PeerName,
    /// Whether we dialled it.
    pub is_dialled: bool,
    /// Whether it may run over an anonymity network.
    pub is_anonymous: bool,
    /// The last round trip. `None` until the peer answers requests.
    pub round_trip_ms: Option<u64>,
    /// How long a reply may take.
    pub reply_timeout_ms: u64,
    /// The monotonic time until which what it was handed may be held up by throttles and fetches.
    pub busy_until_ms: u64,
}

impl Neighbour {
    pub(super) fn of(conn: &Connection, handover: &Handover) -> Self {
        Self {
            id: conn.id,
            name: conn.identity.name(),
            is_dialled: !conn.profile.inbound,
            is_anonymous: conn.profile.anonymous,
            round_trip_ms: conn.answers.then_some(conn.round_trip_ms),
            reply_timeout_ms: conn.profile.reply_timeout_ms,
            busy_until_ms: handover.busy_until,
        }
    }
}

/// Whether there is a spare connection: one that cannot be linked to the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpareState {
    /// None can be expected.
    Unavailable,
    /// One is being opened, or will be when it is wanted.
    Coming,
    /// One is open, and its host answers.
    Ready(Neighbour),
}
