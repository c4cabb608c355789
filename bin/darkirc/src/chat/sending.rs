//! What may be sent, and under which key. When in doubt, nothing leaves.

use darkirc_core::event_graph::EventId;
use parking_lot::RwLock;

use super::content::{ComposeError, Draft};
use super::device::Device;
use super::extras::Extras;
use super::keyring::{Conversation, Keyring};
use super::lost_secrets::LostSecrets;
use super::message::{LATE_MS, MessageId};
use super::names::is_nick;
use super::privmsg::MAX_TEXT_BYTES;
use super::text::{CTCP, Speech, is_blank};
use crate::delivery::{Composer, Fingerprint, Particulars, RelationKind, Submission, SubmitError};

/// Who writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sender {
    pub(super) user: String,
    pub(super) device: Option<String>,
    pub(super) nick: String,
}

impl Sender {
    /// Channels see the `nick`. The `user` is told what becomes of messages, and stays on the node.
    pub fn new(user: &str, nick: &str) -> Self {
        Self { user: user.to_owned(), device: None, nick: nick.to_owned() }
    }

    pub(crate) fn on(device: &Device, nick: &str) -> Self {
        Self { device: Some(device.name.clone()), ..Self::new(&device.user, nick) }
    }
}

/// A line to send.
#[derive(Clone, Copy, Default)]
pub(crate) struct Typed<'a> {
    /// A contact's name, or a channel as it goes on the wire unless others spell it differently.
    pub target: &'a str,
    pub text: &'a str,
    pub is_notice: bool,
    /// The writer has been shown this conversation as an encrypted one.
    pub expects_key: bool,
    /// The message that it answers or reacts to.
    pub refers_to: Option<(RelationKind, MessageId)>,
}

/// Why a message was not sent. The text is for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The target is neither a channel's name nor a contact's.
    #[error("direct messages need a [contact] with that name in the config")]
    UnknownTarget,
    /// It would go in the clear to a channel that the user knew to have a secret.
    #[error("the channel's secret has left the config")]
    SecretGone,
    /// It is a request that the readers' clients would answer.
    #[error("CTCP and DCC can reveal who you are; only /me is passed on")]
    Ctcp,
    /// The network does not allow the nick.
    #[error("a nick has 1 to 24 letters, digits or -_[]\\^{{}}|`")]
    Nick,
    /// There is nothing to send.
    #[error("it has no text")]
    Empty,
    /// It reacts to a message that is not in the conversation.
    #[error("the message that it reacts to is not in this conversation")]
    UnknownParent,
    /// A reaction is never split.
    #[error("a reaction has at most {MAX_TEXT_BYTES} bytes")]
    LongReaction,
    /// The node could not take it on.
    #[error(transparent)]
    NotAccepted(#[from] SubmitError),
}

/// The conversation that a line goes to, and the messages that it makes.
pub(super) fn prepare(
    keyring: &Keyring,
    lost_secrets: &LostSecrets,
    from: &Sender,
    line: &Typed<'_>,
) -> Result<(Conversation, Vec<Submission>), SendError> {
    let conversation = keyring.conversation(line.target).ok_or(SendError::UnknownTarget)?;
    let (sealed, speech) = (conversation.fingerprint.is_some(), Speech::of(line.text));
    if !sealed && (line.expects_key || lost_secrets.is_expected(&from.user, line.target)) {
        return Err(SendError::SecretGone);
    } else if speech.words.contains(CTCP) {
        return Err(SendError::Ctcp);
    } else if !is_nick(&from.nick) {
        return Err(SendError::Nick);
    } else if is_blank(line.text) {
        return Err(SendError::Empty);
    } else if line.refers_to.is_some_and(|(kind, _)| kind.is_reaction())
        && line.text.len() > MAX_TEXT_BYTES
    {
        return Err(SendError::LongReaction);
    }
    let submission = |text| Submission {
        user: from.user.clone(),
        nick: from.nick.clone(),
        target: line.target.to_owned(),
        text,
        sealed,
    };
    Ok((conversation, speech.parts().into_iter().map(submission).collect()))
}

/// The node's one keyring, with which delivery makes events. Its lock is held only to copy it.
pub(super) struct CurrentKeys(RwLock<Keyring>);

impl CurrentKeys {
    pub fn new(keyring: Keyring) -> Self {
        Self(RwLock::new(keyring))
    }

    pub fn get(&self) -> Keyring {
        self.0.read().clone()
    }

    pub fn set(&self, keyring: Keyring) {
        *self.0.write() = keyring;
    }
}

/// The name under which `keyring` has the key that a message to `target` is tied to.
fn holder<'a>(keyring: &'a Keyring, target: &str, key: Fingerprint) -> Result<&'a str, String> {
    keyring.holder_of(key, target).ok_or_else(|| {
        match keyring.conversation(target).and_then(|it| it.fingerprint) {
            None => ComposeError::KeyGone(target.to_owned()).to_string(),
            Some(_) => format!(
                "the key for {target} has changed since you wrote this, and it goes to no other; \
                 write it again to use the new one"
            ),
        }
    })
}

impl Composer for CurrentKeys {
    fn compose(&self, message: &Submission, first: Option<EventId>) -> Result<Vec<u8>, String> {
        self.compose_with(message, Particulars { first, ..Particulars::default() })
    }

    fn compose_with(
        &self,
        message: &Submission,
        particulars: Particulars,
    ) -> Result<Vec<u8>, String> {
        let (keyring, Submission { nick, target, text, sealed, .. }) = (self.get(), message);
        let Particulars { first, fingerprint, written_ms, made_ms, relation } = particulars;
        let target = match fingerprint {
            Some(key) => holder(&keyring, target, key)?,
            // It is from format 1, and its key had gone by the time of the upgrade.
            None if *sealed => return Err(ComposeError::KeyGone(target.clone()).to_string()),
            None => target,
        };
        let draft = Draft { target, nick, text, sealed: *sealed, first: first.map(|id| id.0) };
        let is_late = made_ms.saturating_sub(written_ms) > LATE_MS;
        let extras = Extras { written_ms: is_late.then_some(written_ms), relation };
        keyring.compose_with(draft, extras).map_err(|error| error.to_string())
    }

    fn fingerprint(&self, target: &str) -> Option<Fingerprint> {
        self.get().conversation(target)?.fingerprint
    }

    fn fingerprint_in(&self, content: &[u8]) -> Option<Fingerprint> {
        self.get().open(content)?.conversation.fingerprint
    }

    fn check_key(&self, target: &str, fingerprint: Fingerprint) -> Result<(), String> {
        holder(&self.get(), target, fingerprint).map(drop)
    }
}
