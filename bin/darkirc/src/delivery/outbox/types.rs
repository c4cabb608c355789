//! What the outbox takes and gives.

use darkirc_core::event_graph::{Engine, Link, Outgoing, PeerId};
use darkirc_core::kvdb::{StoreError, Ticket};

use crate::delivery::{MsgId, Permit, State, Submission};

/// The event graph as the outbox uses it. The simulator replaces the provided methods to show
/// that delivery depends on them.
pub trait Graph {
    /// The engine, which has been told the time.
    fn engine(&mut self) -> &mut Engine;

    /// Sends an event again; see [`Engine::offer_to`].
    fn rebroadcast(&mut self, outgoing: &Outgoing, only: Option<PeerId>) -> Vec<(PeerId, u64)> {
        self.engine().offer_to(outgoing, only)
    }

    /// Takes an event back; see [`Engine::withdraw`].
    fn withdraw(&mut self, link: Link) {
        self.engine().withdraw(link);
    }
}

impl Graph for Engine {
    fn engine(&mut self) -> &mut Engine {
        self
    }
}

/// Messages that the node has taken responsibility for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Accepted {
    /// Their ids, in order.
    pub msgids: Vec<MsgId>,
    /// They may be echoed once this write is synced.
    pub ticket: Ticket,
}

/// Why a message was not accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SubmitError {
    /// `max_queued` has been reached.
    #[error("{0} messages are already waiting to be delivered")]
    TooMany(usize),
    /// It could not be recorded.
    #[error("it cannot be saved: {0}")]
    Store(#[from] StoreError),
}

/// A proof to be made, and handed to [`Outbox::on_proof`](super::Outbox::on_proof).
pub struct ProofJob {
    /// The message slot.
    pub permit: Permit,
    /// The event, without its blob.
    pub outgoing: Outgoing,
}

/// A message that is open or has failed.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Undelivered {
    /// Its id.
    pub msgid: MsgId,
    /// Its channel or contact.
    pub target: String,
    /// Where its newest generation stands.
    pub state: State,
    /// Why, in plain words.
    pub reason: String,
    /// When it was accepted.
    pub created_ms: u64,
    /// What it says, which only its author is shown.
    #[serde(skip)]
    pub message: Submission,
}
