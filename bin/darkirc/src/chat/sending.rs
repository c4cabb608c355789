//! What may be sent, and under which key. When in doubt, nothing leaves.

use super::device::Device;
use super::invite;
use super::keyring::{Conversation, Keyring};
use super::lost_secrets::LostSecrets;
use super::message::MessageId;
use super::names::is_nick;
use super::privmsg::MAX_TEXT_BYTES;
use super::text::{CTCP, Speech, is_blank};
use crate::delivery::{Idempotency, RelationKind, Submission, SubmitError};

/// Tells whether the config file, as it is now, gives a channel a secret.
pub type SecretOnDisk = Box<dyn Fn(&str) -> bool + Send + Sync>;

/// What can show that the user takes a public channel for a secret one.
pub(super) struct Guards {
    pub lost_secrets: LostSecrets,
    pub has_secret_on_disk: SecretOnDisk,
}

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
    /// The key by which a retry is known. Only [`Chat::submit`](super::Chat::submit) looks it up.
    pub idempotency: Option<Idempotency>,
}

/// Why a message was not sent. The text is for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The target is neither a channel's name nor a contact's.
    #[error(
        "direct messages need a contact who has accepted your invite (/msg KeyServ INVITE name), or a [contact] in the config"
    )]
    UnknownTarget,
    /// It would go in the clear to a channel that the user knew to have a secret.
    #[error("the channel's secret has left the config, or was forgotten")]
    SecretGone,
    /// The channel's secret may have been replaced in a write that damage or a restore has taken.
    #[error(
        "the datastore was damaged or restored, and may have lost a newer secret for this channel"
    )]
    SecretInDoubt,
    /// It would go in the clear to a channel that is about to have a secret.
    #[error(
        "the config file gives this channel a secret that is not loaded yet. Load it with /quote REHASH"
    )]
    SecretNotLoaded,
    /// It has an invite or one of the node's secret keys, and its channel is public.
    #[error(
        "it has an invite or a secret key, which anyone who reads this public channel could use. Pass it on in private"
    )]
    InviteInPublic,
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
    guards: &Guards,
    from: &Sender,
    line: &Typed<'_>,
) -> Result<(Conversation, Vec<Submission>), SendError> {
    let conversation = keyring.conversation(line.target).ok_or(SendError::UnknownTarget)?;
    let (sealed, speech) = (conversation.fingerprint.is_some(), Speech::of(line.text));
    if !sealed && (line.expects_key || guards.lost_secrets.is_expected(&from.user, line.target)) {
        return Err(SendError::SecretGone);
    } else if sealed && guards.lost_secrets.is_in_doubt(&from.user, line.target) {
        return Err(SendError::SecretInDoubt);
    } else if !sealed && (guards.has_secret_on_disk)(line.target) {
        return Err(SendError::SecretNotLoaded);
    } else if !sealed && (invite::is_in(line.text) || keyring.has_secret_in(line.text)) {
        return Err(SendError::InviteInPublic);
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
