//! Turns messages into the content of events, and back.

use super::boxed::{Unsealed, Writer};
use super::extras::Extras;
use super::keyring::{Author, Conversation, Keyring, Retired};
use super::names::{MAX_NAME_BYTES, is_channel};
use super::privmsg::{Envelope, MAX_READ_TEXT_BYTES, MAX_TEXT_BYTES, Privmsg};
use super::sealing::{SealId, field_bytes};
use super::text::is_blank;

/// A public reaction has three empty fields, which darkirc 0.5.1 does not show. Its real ones are
/// a `Privmsg` under this tag of the envelope.
const REACTION_TAG: u8 = 4;

/// Why a message cannot be made. The text is for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ComposeError {
    /// It was to be encrypted, and now cannot be.
    #[error("the key for {0} is no longer in the config, or was forgotten")]
    KeyGone(String),
    /// A field is longer than the network allows.
    #[error("the nick or the text is too long")]
    TooLong,
    /// The cipher refused.
    #[error("it could not be encrypted")]
    Cipher,
}

/// A message that we can read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Where it was said.
    pub conversation: Conversation,
    /// Who said it.
    pub author: Author,
    /// It may hold any characters.
    pub text: String,
    /// If it is a recreation, the id that its first event is claimed to have.
    pub first: Option<[u8; 32]>,
}

/// A message to send.
#[derive(Clone, Copy, Debug)]
pub struct Draft<'a> {
    /// A channel as it goes on the wire, or a contact's name.
    pub target: &'a str,
    /// The author's nick.
    pub nick: &'a str,
    /// At most [`MAX_TEXT_BYTES`].
    pub text: &'a str,
    /// Whether the target had a key when the user typed this.
    pub sealed: bool,
    /// For a recreation, the id of the first event.
    pub first: Option<[u8; 32]>,
}

/// All that an event's content says.
pub(super) struct Opened {
    pub message: Message,
    pub extras: Extras,
    /// How a public message spells its channel.
    pub spelling: Option<String>,
    /// Names the sealing of a private one.
    pub seal: Option<SealId>,
    /// It is under a secret that its channel no longer uses.
    pub retired: Option<Retired>,
}

impl Keyring {
    /// An event's content, with fresh nonces. It is sealed if the target has a key now, and is
    /// never in the clear if the target had one when it was typed.
    pub fn compose(&self, draft: Draft<'_>) -> Result<Vec<u8>, ComposeError> {
        self.compose_with(draft, Extras::default())
    }

    pub(super) fn compose_with(
        &self,
        draft: Draft<'_>,
        extras: Extras,
    ) -> Result<Vec<u8>, ComposeError> {
        if draft.nick.len() > MAX_NAME_BYTES || draft.text.len() > MAX_TEXT_BYTES {
            return Err(ComposeError::TooLong);
        }
        match self.keys(draft.target) {
            Some(keys) => {
                keys.seal(draft.nick, draft.text, draft.first, extras).ok_or(ComposeError::Cipher)
            }
            None if draft.sealed || !is_channel(draft.target) => {
                Err(ComposeError::KeyGone(draft.target.to_owned()))
            }
            None => Ok(write_clear(draft, extras)),
        }
    }

    /// The message in an event's content, if there is one that we can read. A reaction is none.
    pub fn open(&self, content: &[u8]) -> Option<Message> {
        let opened = self.open_whole(content)?;
        (!opened.extras.is_reaction() && opened.retired.is_none()).then_some(opened.message)
    }

    pub(super) fn open_whole(&self, content: &[u8]) -> Option<Opened> {
        let (fields, envelope) = Privmsg::decode_with_envelope(content).ok()?;
        let opened = match fields.channel {
            channel if channel.is_empty() || is_channel(channel) => {
                self.read_clear(fields, &envelope)?
            }
            _ => self.unseal(fields)?,
        };
        let limit = if opened.extras.is_reaction() { MAX_TEXT_BYTES } else { MAX_READ_TEXT_BYTES };
        (opened.message.text.len() <= limit && !is_blank(&opened.message.text)).then_some(opened)
    }

    fn read_clear(&self, outer: Privmsg<'_>, envelope: &Envelope<'_>) -> Option<Opened> {
        let (mut fields, mut extras) = (outer, Extras::in_envelope(envelope));
        if outer.channel.is_empty() && extras.is_reaction() {
            fields = Privmsg::decode(envelope.field(REACTION_TAG)?).ok()?;
        } else {
            extras = extras.of_a_shown_message();
        }
        // Anyone can name a secret channel in the clear; only holders of its key may speak there.
        let conversation = self.conversation(fields.channel).filter(|c| c.fingerprint.is_none())?;
        let message = Message {
            conversation,
            author: Author::Nick(fields.nick.chars().take(MAX_NAME_BYTES).collect()),
            text: fields.text.to_owned(),
            first: outer.trailer.and_then(|id| id.try_into().ok()),
        };
        Some(Opened {
            message,
            extras,
            spelling: Some(fields.channel.to_owned()),
            seal: None,
            retired: None,
        })
    }

    fn unseal(&self, fields: Privmsg<'_>) -> Option<Opened> {
        let mut keyed = self.keyed().peekable();
        keyed.peek()?;
        let probe = field_bytes(fields.channel, MAX_NAME_BYTES)?;
        let (name, retired, Unsealed { writer, text, first, extras, seal }) =
            keyed.find_map(|(name, keys, retired)| {
                Some((name, retired, keys.unseal(&probe, fields)?))
            })?;
        let author = match writer {
            Writer::Nick(nick) => Author::Nick(nick),
            Writer::Contact => Author::Contact,
            Writer::Me => Author::Me,
        };
        let message = Message { conversation: self.conversation(name)?, author, text, first };
        Some(Opened { message, extras, spelling: None, seal: Some(seal), retired })
    }
}

fn write_clear(draft: Draft<'_>, extras: Extras) -> Vec<u8> {
    let Draft { target: channel, nick, text, first, .. } = draft;
    let (fields, trailer) = (Privmsg { channel, nick, text, trailer: None }, first.as_ref());
    let shown = if extras.is_reaction() {
        Privmsg { channel: "", nick: "", text: "", trailer: None }
    } else {
        fields
    };
    let mut content = Privmsg { trailer: trailer.map(|id| id.as_slice()), ..shown }.encode();
    extras.add_to(&mut content);
    if extras.is_reaction() {
        Envelope::add(&mut content, REACTION_TAG, &fields.encode());
    }
    content
}
