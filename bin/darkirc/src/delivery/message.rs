//! A message as its author typed it.

use std::fmt;

use darkirc_core::codec::record;
use darkirc_core::event_graph::EventId;

use super::MsgId;
use super::receipt::Errand;
use super::relation::Relation;

const LABEL_VERSION: u8 = 1;

/// One message to send.
#[derive(Clone, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Submission {
    /// The IRC user who is told what becomes of it.
    pub user: String,
    /// The nick that it is sent under.
    pub nick: String,
    /// A channel as it is on the wire, or a contact's name.
    pub target: String,
    /// What it says, in at most 512 bytes.
    pub text: String,
    /// Whether the target had a key when it was typed. If so it never leaves in the clear.
    pub sealed: bool,
}

/// Leaves out what it says, so that it cannot reach a log by accident.
impl fmt::Debug for Submission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Submission").finish_non_exhaustive()
    }
}

/// Turns messages into the content of events.
pub trait Composer: Send + Sync {
    /// The content, with fresh nonces and, for a recreation, a trailer that names the `first`
    /// generation. An error says in plain words why the message cannot be sent.
    fn compose(&self, message: &Submission, first: Option<EventId>) -> Result<Vec<u8>, String>;

    /// The same, with all that the outbox knows. This is the one that the outbox calls.
    fn compose_with(
        &self,
        message: &Submission,
        particulars: Particulars,
    ) -> Result<Vec<u8>, String> {
        self.compose(message, particulars.first)
    }

    /// Identifies the key that `target` has now. A message is tied to that as it is accepted.
    fn fingerprint(&self, _target: &str) -> Option<Fingerprint> {
        None
    }

    /// Identifies the key that `content` is sealed with, if that is one of ours.
    fn fingerprint_in(&self, _content: &[u8]) -> Option<Fingerprint> {
        None
    }

    /// Fails, saying why, if the key that a message to `target` is tied to is gone.
    fn check_key(&self, _target: &str, _fingerprint: Fingerprint) -> Result<(), String> {
        Ok(())
    }
}

/// Identifies a key, and does not reveal it.
pub type Fingerprint = [u8; 16];

/// What goes into an event's content besides the [`Submission`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Particulars {
    /// For a recreation, the first generation's event.
    pub first: Option<EventId>,
    /// The key that the message is tied to.
    pub fingerprint: Option<Fingerprint>,
    /// When it was accepted.
    pub written_ms: u64,
    /// When this event is made.
    pub made_ms: u64,
    pub(crate) relation: Option<Relation>,
    /// What the reader's receipt is to name it by.
    pub(crate) token: Option<u64>,
    pub(crate) errand: Option<Errand>,
}

/// Whether two user names are one person's. Format 1 kept the `@device` with the name.
pub(super) fn is_same_user(a: &str, b: &str) -> bool {
    a.split('@').next() == b.split('@').next()
}

/// What the event graph remembers with an event of our own.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Label {
    /// The message that the event was made for.
    pub msgid: MsgId,
    /// Who typed it.
    pub user: String,
}

impl Label {
    /// The label in a local origin. A carrier has none.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (msgid, user) = record::decode(LABEL_VERSION, bytes).ok()?;
        Some(Self { msgid: MsgId(msgid), user })
    }

    /// The bytes to publish an event with.
    pub fn encode(&self) -> Vec<u8> {
        Self::bytes(self.msgid, &self.user)
    }

    pub(super) fn bytes(msgid: MsgId, user: &str) -> Vec<u8> {
        record::encode(LABEL_VERSION, &(msgid.0, user))
    }
}
