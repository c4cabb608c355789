//! Turns messages into the content of events, and back.

use super::extras::Extras;
use super::keyring::{Author, Conversation, Keyring, Keys};
use super::names::{MAX_NAME_BYTES, is_channel};
use super::privmsg::{Envelope, MAX_TEXT_BYTES, Privmsg};
use super::sealing::field_bytes;
use super::text::is_blank;

/// What is sealed in a field that only shows which key was used.
const BLANK: [u8; MAX_NAME_BYTES] = [0; MAX_NAME_BYTES];
/// Text somewhat over the network's limit is still shown; beyond this it is not chat.
const MAX_READ_TEXT_BYTES: usize = 4 * MAX_TEXT_BYTES;
/// A public reaction has three empty fields, which darkirc 0.5.1 does not show. Its real ones are
/// a `Privmsg` under this tag of the envelope.
const REACTION_TAG: u8 = 4;

/// Why a message cannot be made. The text is for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ComposeError {
    /// It was to be encrypted, and now cannot be.
    #[error("the key for {0} is no longer in the config")]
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
            Some(keys) => seal(keys, draft, extras).ok_or(ComposeError::Cipher),
            None if draft.sealed || !is_channel(draft.target) => {
                Err(ComposeError::KeyGone(draft.target.to_owned()))
            }
            None => Ok(write_clear(draft, extras)),
        }
    }

    /// The message in an event's content, if there is one that we can read. A reaction is none.
    pub fn open(&self, content: &[u8]) -> Option<Message> {
        self.open_whole(content).filter(|it| !it.extras.is_reaction()).map(|it| it.message)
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
        Some(Opened { message, extras, spelling: Some(fields.channel.to_owned()) })
    }

    fn unseal(&self, fields: Privmsg<'_>) -> Option<Opened> {
        let mut keyed = self.keyed().peekable();
        keyed.peek()?;
        let probe = field_bytes(fields.channel, BLANK.len())?;
        let (name, keys, extras) =
            keyed.find_map(|(name, keys)| Some((name, keys, open_probe(keys, &probe)?)))?;
        let author = match &keys.own {
            Some(own) if own.open_field(fields.nick, BLANK.len()).is_some() => Author::Me,
            Some(_) => Author::Contact,
            None => {
                let padded = keys.shared.open_field(fields.nick, MAX_NAME_BYTES)?;
                Author::Nick(String::from_utf8_lossy(&padded).trim_end_matches('\0').to_owned())
            }
        };
        let text = keys.shared.open_field(fields.text, MAX_READ_TEXT_BYTES)?;
        let message = Message {
            conversation: self.conversation(name)?,
            author,
            text: String::from_utf8_lossy(&text).into_owned(),
            first: fields.trailer.and_then(|sealed| keys.shared.open(sealed)?.try_into().ok()),
        };
        Some(Opened { message, extras, spelling: None })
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

fn seal(keys: &Keys, draft: Draft<'_>, extras: Extras) -> Option<Vec<u8>> {
    let mut padded_nick = draft.nick.as_bytes().to_vec();
    padded_nick.resize(MAX_NAME_BYTES, 0);
    let nick = match &keys.own {
        Some(own) => own.seal_field(&BLANK)?,
        None => keys.shared.seal_field(&padded_nick)?,
    };
    let trailer = match draft.first {
        Some(id) => Some(keys.shared.seal(&id)?),
        None => None,
    };
    let probe = if extras.is_reaction() { &keys.aside } else { &keys.shared };
    let message = Privmsg {
        channel: &probe.seal_field(&extras.channel_field())?,
        nick: &nick,
        text: &keys.shared.seal_field(draft.text.as_bytes())?,
        trailer: trailer.as_deref(),
    };
    Some(message.encode())
}

/// What a sealed channel field says, if it is of this conversation.
fn open_probe(keys: &Keys, probe: &[u8]) -> Option<Extras> {
    if let Some(field) = keys.shared.open(probe) {
        return Some(Extras::in_channel_field(&field).of_a_shown_message());
    }
    Some(Extras::in_channel_field(&keys.aside.open(probe)?)).filter(|extras| extras.is_reaction())
}
