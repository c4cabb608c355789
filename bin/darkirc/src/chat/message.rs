//! A message as the history has it.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use darkirc_core::event_graph::EventId;

use super::keyring::{Author, Conversation};
use super::store::rows::Source;
use crate::delivery::{MsgId, Parent, RelationKind};

/// A message that takes longer than this to come is late.
pub(crate) const LATE_MS: u64 = 5 * 60_000;

/// Names a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageId {
    /// The id of its first event, which is the same on every node.
    Event(EventId),
    /// The id of a message of ours that has no event yet. It goes on naming the message here.
    Local(MsgId),
}

impl From<MessageId> for Parent {
    fn from(id: MessageId) -> Self {
        match id {
            MessageId::Event(id) => id.into(),
            MessageId::Local(msgid) => Self::Local(msgid),
        }
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Event(id) => id.fmt(f),
            Self::Local(msgid) => msgid.fmt(f),
        }
    }
}

impl FromStr for MessageId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let mut id = EventId::NULL;
        match hex::decode_to_slice(text, &mut id.0) {
            Ok(()) => Ok(Self::Event(id)),
            Err(_) => text.parse().map(Self::Local),
        }
    }
}

/// How a message refers to another of its conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Related {
    /// What it does to the other.
    pub kind: RelationKind,
    /// The other, if the history has it.
    pub parent: Option<MessageId>,
    /// The other's record, if it was written on this node.
    pub(crate) typed_parent: Option<MsgId>,
}

/// A message in its conversation.
#[derive(Clone, PartialEq, Eq)]
pub struct StoredMessage {
    /// Where it was said.
    pub conversation: Conversation,
    /// Its place there, in the order of arrival.
    pub position: u64,
    /// Its name.
    pub id: MessageId,
    /// Rises with the position: when it was written, or else just after the message before it.
    pub time_ms: u64,
    /// When its author's node says that it was written.
    pub written_ms: u64,
    /// When it came to this node.
    pub arrived_ms: u64,
    /// Who said it.
    pub author: Author,
    /// It may hold any characters.
    pub text: String,
    /// It is a reply or a reaction.
    pub related: Option<Related>,
    /// The order of arrival across all conversations.
    pub(crate) order: u64,
    /// It is the first of a run whose times are much later than their writing.
    pub(crate) begins_misdated_run: bool,
    pub(super) source: Source,
    /// The event that brought it, if that is not the one that names it.
    pub(super) alias: Option<EventId>,
}

impl StoredMessage {
    /// Whether it was written on this node, or with this node's key for a contact.
    pub fn is_own(&self) -> bool {
        matches!(self.source, Source::Typed(_)) || self.author == Author::Me
    }

    /// Whether it was written long before it came.
    pub fn is_late(&self) -> bool {
        self.arrived_ms.saturating_sub(self.written_ms) > LATE_MS
    }

    /// Whether its text is only to be shown beside another message.
    pub fn is_reaction(&self) -> bool {
        self.related.is_some_and(|related| related.kind.is_reaction())
    }

    /// The id of its delivery records, if it was written on this node.
    pub(crate) fn short_id(&self) -> Option<MsgId> {
        match &self.source {
            Source::Typed(typist) => Some(MsgId(typist.msgid)),
            Source::Network { .. } => None,
        }
    }

    /// Whether a client of this node sent it as a `NOTICE`.
    pub(crate) fn is_notice(&self) -> bool {
        matches!(&self.source, Source::Typed(typist) if typist.is_notice)
    }
}

/// Leaves out what it says, so that it cannot reach a log by accident.
impl fmt::Debug for StoredMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredMessage").field("position", &self.position).finish_non_exhaustive()
    }
}

/// Which end of a range a page is taken from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The first messages.
    Oldest,
    /// The last messages.
    Newest,
}

/// Some messages of one conversation.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Page {
    /// Oldest first. They are fewer than were asked for only if the range has no more.
    pub messages: Vec<StoredMessage>,
    /// The positions that were looked at, among which are those of withdrawn messages.
    pub covered: std::ops::Range<u64>,
}
