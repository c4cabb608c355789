//! How a message refers to an earlier one of its conversation.

use darkirc_core::event_graph::EventId;

use super::MsgId;

/// The start of a message's id. It fits in a sealed field, and no two messages of a conversation
/// share one.
pub(crate) type IdPrefix = [u8; 9];

pub(crate) fn id_prefix(id: &[u8; 32]) -> IdPrefix {
    id.first_chunk().copied().unwrap_or_default()
}

/// What a message does to the one that it refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RelationKind {
    /// It answers it.
    Reply = 1,
    /// Its text, such as an emoji, is to be shown beside it.
    React = 2,
    /// It takes back such a reaction.
    Unreact = 3,
}

impl RelationKind {
    /// Whether the message means nothing without the other.
    pub fn is_reaction(self) -> bool {
        self != Self::Reply
    }

    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        [Self::Reply, Self::React, Self::Unreact].into_iter().find(|&kind| kind as u8 == byte)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parent {
    Event(IdPrefix),
    /// A message of ours that had no event yet.
    Local(MsgId),
}

impl From<EventId> for Parent {
    fn from(id: EventId) -> Self {
        Self::Event(id_prefix(&id.0))
    }
}

impl Parent {
    /// The two kinds differ in length.
    pub fn to_bytes(self) -> Vec<u8> {
        match self {
            Self::Event(prefix) => prefix.into(),
            Self::Local(msgid) => msgid.0.to_be_bytes().into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Relation {
    pub kind: RelationKind,
    pub parent: Parent,
}

impl Relation {
    /// As records and rows store it.
    pub fn to_bytes(self) -> Vec<u8> {
        [vec![self.kind as u8], self.parent.to_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&kind, parent) = bytes.split_first()?;
        let parent = match parent.try_into() {
            Ok(prefix) => Parent::Event(prefix),
            Err(_) => Parent::Local(MsgId(u64::from_be_bytes(parent.try_into().ok()?))),
        };
        Some(Self { kind: RelationKind::from_byte(kind)?, parent })
    }
}
