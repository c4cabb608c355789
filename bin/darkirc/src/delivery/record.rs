//! What is stored about each generation: one event made for one message.

use darkirc_core::codec::record::{self, RecordError};
use darkirc_core::event_graph::{EventId, Link, Outgoing};

use super::{MsgId, Submission};

const VERSION: u8 = 1;

/// Where a generation stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Accepted, with no event yet.
    Queued,
    /// Waiting for rate-limit budget.
    Parked,
    /// Its event is made, and no peer is known to hold it.
    Pending,
    /// A peer holds its event.
    Delivered,
    /// Another generation has taken its place.
    Superseded,
    /// The node has given up, and the user is told.
    Failed,
    /// The user took it back.
    Cancelled,
}

impl State {
    /// Whether the node is still working on it.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Queued | Self::Parked | Self::Pending)
    }

    /// Its name, as users see it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Parked => "parked",
            Self::Pending => "pending",
            Self::Delivered => "delivered",
            Self::Superseded => "superseded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

/// Names a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(super) struct Key {
    pub msgid: MsgId,
    pub generation: u32,
}

impl Key {
    /// Sorts by message, then by generation.
    pub fn to_bytes(self) -> Vec<u8> {
        [&self.msgid.0.to_be_bytes()[..], &self.generation.to_be_bytes()].concat()
    }
}

/// One generation. It holds a count of the peers that have its event, and never who they are.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Record {
    pub(super) key: Key,
    /// Its place in the order of sending: its id, until the user retries it.
    pub(super) position: u64,
    pub(super) state: State,
    /// Its nick and text are empty once they are no longer needed.
    pub(super) message: Submission,
    /// The recreations that it has been charged for.
    pub(super) attempts: u32,
    pub(super) created_ms: u64,
    /// When its event was made or, once it is closed, when it closed.
    pub(super) updated_ms: u64,
    pub(super) link: Option<Link>,
    /// The event and its blob, while it is pending.
    pub(super) outgoing: Option<Outgoing>,
    /// The event of the message's first generation, if that is not this one.
    pub(super) first: Option<EventId>,
    pub(super) superseded_by: Option<EventId>,
    pub(super) withdrawn: bool,
    pub(super) holders: u32,
    /// The user knows that it is not delivered, and is owed the outcome.
    pub(super) announced: bool,
    /// Why it failed.
    pub(super) failure: Option<String>,
}

/// A generation as the RPC shows it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Report {
    /// The message.
    pub msgid: MsgId,
    /// Its event's id, once it has one.
    #[serde(serialize_with = "in_hex")]
    pub event_id: Option<EventId>,
    /// Where it stands.
    pub state: State,
    /// The recreations that it has been charged for.
    pub attempts: u32,
    /// The event that took this one's place.
    #[serde(serialize_with = "in_hex")]
    pub superseded_by: Option<EventId>,
    /// How many peers are known to hold its event.
    pub holders: u32,
    /// The channel or contact.
    pub target: String,
    /// When the message was accepted.
    pub created_ms: u64,
}

fn in_hex<S: serde::Serializer>(id: &Option<EventId>, serializer: S) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&id.map(|id| id.to_string()), serializer)
}

impl Record {
    pub(super) fn new(msgid: MsgId, message: Submission, wall_ms: u64) -> Self {
        Self {
            key: Key { msgid, generation: 0 },
            position: msgid.0,
            state: State::Queued,
            message,
            attempts: 0,
            created_ms: wall_ms,
            updated_ms: wall_ms,
            link: None,
            outgoing: None,
            first: None,
            superseded_by: None,
            withdrawn: false,
            holders: 0,
            announced: false,
            failure: None,
        }
    }

    /// Reads a stored record.
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        record::decode(VERSION, bytes)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        record::encode(VERSION, self)
    }

    pub(super) fn event_id(&self) -> Option<EventId> {
        self.link.map(|link| link.id)
    }

    /// This record with its event made.
    pub(super) fn with_event(&self, outgoing: Outgoing, wall_ms: u64) -> Self {
        let (link, outgoing) = (Some(outgoing.link()), Some(outgoing));
        Self { state: State::Pending, updated_ms: wall_ms, link, outgoing, ..self.clone() }
    }

    /// This record closed. Only a failed one keeps its plaintext, for a retry.
    pub(super) fn closed(&self, state: State, wall_ms: u64) -> Self {
        let withdrawn = state != State::Delivered && self.link.is_some();
        let mut closed =
            Self { state, updated_ms: wall_ms, outgoing: None, withdrawn, ..self.clone() };
        if state != State::Failed {
            (closed.message.nick, closed.message.text, closed.failure) = Default::default();
        }
        closed
    }

    /// The generation that follows this one, with no event yet.
    pub(super) fn successor(&self, attempts: u32, wall_ms: u64) -> Self {
        Self {
            key: Key { generation: self.key.generation.saturating_add(1), ..self.key },
            position: self.position,
            attempts,
            created_ms: self.created_ms,
            first: self.first.or(self.event_id()),
            announced: self.announced,
            ..Self::new(self.key.msgid, self.message.clone(), wall_ms)
        }
    }

    /// What the RPC shows of it.
    pub fn report(&self) -> Report {
        Report {
            msgid: self.key.msgid,
            event_id: self.event_id(),
            state: self.state,
            attempts: self.attempts,
            superseded_by: self.superseded_by,
            holders: self.holders,
            target: self.message.target.clone(),
            created_ms: self.created_ms,
        }
    }
}
