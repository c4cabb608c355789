//! What is stored about each generation: one event made for one message.

use std::sync::Arc;

use darkirc_core::codec::record::RecordError;
use darkirc_core::event_graph::{EventId, Link, Outgoing};

use super::receipt::{Errand, Receipt};
use super::{Fingerprint, Label, MsgId, Relation, Submission, stored};

/// Where a generation stands.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    bincode::Encode,
    bincode::Decode,
    serde::Serialize,
    serde::Deserialize,
)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// A user and a target. Messages keep their order within one, and are never tied to another's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Conversation {
    pub user: Arc<str>,
    pub target: Arc<str>,
}

impl Conversation {
    pub fn new(user: &str, target: &str) -> Self {
        Self { user: user.into(), target: target.into() }
    }
}

/// What it takes to make a message again.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Words {
    pub nick: String,
    pub text: String,
    pub sealed: bool,
}

/// Leaves out what it says, so that it cannot reach a log by accident.
impl std::fmt::Debug for Words {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Words").finish_non_exhaustive()
    }
}

/// Why the node gave up on a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    /// Each of its events was in a slot that closed before it had come back.
    SlotClosed { skew_ms: i64 },
    /// Peers refused each of its events.
    Refused { skew_ms: i64 },
    /// The reader's node has given no receipt.
    NotReceived,
    /// No event could be made, in the words of the composer or the prover.
    Unsendable(String),
}

/// Where a generation stands, with what is kept of it there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Queued(Words),
    Parked(Words),
    /// Its event waits outside the graph. It is delivered once it has a holder.
    Outside(Words, Link, Box<Outgoing>),
    /// It is delivered, and would be recreated for a peer that lacks it.
    Unconfirmed(Words, Link),
    /// It is delivered, and nothing more is done about it.
    Settled {
        link: Link,
        is_confirmed: bool,
    },
    Superseded {
        link: Option<Link>,
        by: Option<EventId>,
    },
    Failed {
        words: Words,
        link: Option<Link>,
        failure: Failure,
    },
    Cancelled {
        link: Option<Link>,
    },
}

/// One generation. It holds a count of the peers that have its event, and never who they are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub(super) key: Key,
    pub(super) conversation: Conversation,
    /// The key that its target had when it was accepted. It leaves under no other.
    pub(super) fingerprint: Option<Fingerprint>,
    /// The message that it answers or reacts to.
    pub(super) relation: Option<Relation>,
    /// What a receipt names it by, if its reader is an invited contact.
    pub(super) token: Option<u64>,
    pub(super) receipt: Receipt,
    pub(super) errand: Option<Errand>,
    /// Its first event was made as it was accepted, so its echo had that event's id.
    pub(super) was_echoed_as_event: bool,
    /// Its place in the order of sending: its id, until the user retries it.
    pub(super) position: u64,
    /// The recreations that it has been charged for.
    pub(super) attempts: u32,
    pub(super) created_ms: u64,
    /// When it reached its stage.
    pub(super) updated_ms: u64,
    /// When a generation of the message was first delivered.
    pub(super) delivered_ms: Option<u64>,
    /// The event of the message's first generation, if that is not this one.
    pub(super) first: Option<EventId>,
    pub(super) holders: u32,
    /// The user knows that it is not delivered, and is owed the outcome.
    pub(super) announced: bool,
    pub(super) stage: Stage,
}

/// A message as the history needs to know it.
pub(crate) struct Outbound {
    pub msgid: MsgId,
    pub user: String,
    pub target: String,
    pub fingerprint: Option<Fingerprint>,
    pub relation: Option<Relation>,
    pub created_ms: u64,
    pub first_event: Option<EventId>,
    pub fate: Fate,
}

pub(crate) enum Fate {
    /// None of its events is in the graph yet.
    Underway {
        nick: String,
        text: String,
    },
    Sent,
    /// It has failed or was cancelled.
    Withdrawn,
}

impl Record {
    pub(super) fn new(msgid: MsgId, message: Submission, wall_ms: u64) -> Self {
        let Submission { user, nick, target, text, sealed } = message;
        Self {
            key: Key { msgid, generation: 0 },
            conversation: Conversation::new(&user, &target),
            fingerprint: None,
            relation: None,
            token: None,
            receipt: Receipt::Unasked,
            errand: None,
            was_echoed_as_event: false,
            position: msgid.0,
            attempts: 0,
            created_ms: wall_ms,
            updated_ms: wall_ms,
            delivered_ms: None,
            first: None,
            holders: 0,
            announced: false,
            stage: Stage::Queued(Words { nick, text, sealed }),
        }
    }

    /// Reads a stored record.
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        stored::decode(bytes)
    }

    pub(super) fn state(&self) -> State {
        match self.stage {
            Stage::Queued(_) => State::Queued,
            Stage::Parked(_) => State::Parked,
            Stage::Outside(..) if self.holders == 0 => State::Pending,
            Stage::Outside(..) | Stage::Unconfirmed(..) | Stage::Settled { .. } => State::Delivered,
            Stage::Superseded { .. } => State::Superseded,
            Stage::Failed { .. } => State::Failed,
            Stage::Cancelled { .. } => State::Cancelled,
        }
    }

    pub(super) fn is_confirmed(&self) -> bool {
        matches!(self.stage, Stage::Settled { is_confirmed: true, .. })
    }

    pub(super) fn is_received(&self) -> bool {
        self.receipt == Receipt::Received
    }

    pub(super) fn expects_receipt(&self) -> bool {
        matches!(self.receipt, Receipt::Awaited(_, wait) if wait.is_expected)
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.errand.as_ref().is_some_and(|errand| errand.is_quiet)
    }

    pub(super) fn link(&self) -> Option<Link> {
        match self.stage {
            Stage::Queued(_) | Stage::Parked(_) => None,
            Stage::Outside(_, link, _)
            | Stage::Unconfirmed(_, link)
            | Stage::Settled { link, .. } => Some(link),
            Stage::Superseded { link, .. }
            | Stage::Failed { link, .. }
            | Stage::Cancelled { link } => link,
        }
    }

    pub(super) fn words(&self) -> Option<&Words> {
        match &self.stage {
            Stage::Queued(words)
            | Stage::Parked(words)
            | Stage::Outside(words, ..)
            | Stage::Unconfirmed(words, _)
            | Stage::Failed { words, .. } => Some(words),
            Stage::Settled { .. } | Stage::Superseded { .. } | Stage::Cancelled { .. } => None,
        }
    }

    /// The same, or those that are kept for want of a receipt.
    pub(super) fn kept_words(&self) -> Option<&Words> {
        match &self.receipt {
            Receipt::Awaited(words, _) => Some(words),
            _ => self.words(),
        }
    }

    /// What it says, if that is still kept.
    pub(super) fn text(&self) -> &str {
        self.kept_words().map_or("", |words| &words.text)
    }

    /// The message as it was typed, if its words are still kept.
    pub(super) fn submission(&self) -> Option<Submission> {
        let Words { nick, text, sealed } = self.words()?.clone();
        let (user, target) =
            (self.conversation.user.to_string(), self.conversation.target.to_string());
        Some(Submission { user, nick, target, text, sealed })
    }

    /// What the graph is to store with its event.
    pub(super) fn label(&self) -> Vec<u8> {
        Label::bytes(self.key.msgid, &self.conversation.user)
    }

    /// This record at another stage.
    pub(super) fn at(&self, stage: Stage, wall_ms: u64) -> Self {
        let receipt = match stage {
            Stage::Superseded { .. } | Stage::Cancelled { .. } => Receipt::Unasked,
            _ => self.receipt.clone(),
        };
        let (conversation, errand) = (self.conversation.clone(), self.errand.clone());
        Self { stage, updated_ms: wall_ms, conversation, receipt, errand, ..*self }
    }

    /// Moves a queued or parked record on, with its event.
    pub(super) fn give_event(&mut self, outgoing: Outgoing, wall_ms: u64) {
        if let Stage::Queued(words) | Stage::Parked(words) = &mut self.stage {
            self.stage = Stage::Outside(std::mem::take(words), outgoing.link(), Box::new(outgoing));
            self.updated_ms = wall_ms;
        }
    }

    pub(super) fn superseded(&self, wall_ms: u64) -> Self {
        self.at(Stage::Superseded { link: self.link(), by: None }, wall_ms)
    }

    /// The event whose id is the message's on every node.
    pub(super) fn first_event(&self) -> Option<EventId> {
        self.first.or(self.link().map(|link| link.id))
    }

    pub(super) fn outbound(&self) -> Outbound {
        let was_sent_before = self.key.generation > 0 && self.delivered_ms.is_some();
        let fate = match &self.stage {
            Stage::Queued(words) | Stage::Parked(words) | Stage::Outside(words, ..)
                if !was_sent_before =>
            {
                Fate::Underway { nick: words.nick.clone(), text: words.text.clone() }
            }
            // Only the sending again was cancelled.
            Stage::Cancelled { .. } if was_sent_before && self.token.is_some() => Fate::Sent,
            Stage::Failed { .. } | Stage::Cancelled { .. } => Fate::Withdrawn,
            _ => Fate::Sent,
        };
        Outbound {
            msgid: self.key.msgid,
            user: self.conversation.user.to_string(),
            target: self.conversation.target.to_string(),
            fingerprint: self.fingerprint,
            relation: self.relation,
            created_ms: self.created_ms,
            first_event: self.first_event(),
            fate,
        }
    }
}
