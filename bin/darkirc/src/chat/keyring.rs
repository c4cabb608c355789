//! The configured channels and contacts, and the messages that their keys make and open.

use std::collections::{BTreeMap, BTreeSet};

use log::warn;

use super::keys::{PublicKey, SecretKey};
use super::names::{MAX_NAME_BYTES, fold, is_channel, is_contact_name};
use super::privmsg::{Envelope, MAX_TEXT_BYTES, Privmsg, WRITTEN_TAG};
use super::sealing::{Sealer, field_bytes};

/// What is sealed in a field that only shows which key was used.
const BLANK: [u8; MAX_NAME_BYTES] = [0; MAX_NAME_BYTES];
/// In the sealed channel field, which darkirc 0.5.1 never reads: the time of writing follows.
const DATED: u8 = 1;
const MINUTE_MS: u64 = 60_000;
/// Text somewhat over the network's limit is still shown; beyond this it is not chat.
const MAX_READ_TEXT_BYTES: usize = 4 * MAX_TEXT_BYTES;

/// A `[channel]` table of the config.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Channel {
    /// With its `#`.
    pub name: String,
    /// Makes it a secret channel.
    pub secret: Option<SecretKey>,
    /// Shown to clients that join.
    pub topic: Option<String>,
}

/// A `[contact]` table of the config.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contact {
    /// The nick under which IRC clients know the contact.
    pub name: String,
    /// The contact's key.
    pub public: PublicKey,
    /// Our key for this contact.
    pub secret: SecretKey,
}

/// Why the configured channels and contacts cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyringError {
    /// No client could join it.
    #[error(
        "[channel.{0:?}]: expected a name of # and 1 to 23 ASCII characters, without comma or space"
    )]
    ChannelName(String),
    /// No client could address it.
    #[error("[contact.{0:?}]: expected a name that works as a nick, and is not a service's")]
    ContactName(String),
    /// It is unclear which key applies.
    #[error("{0:?} and {1:?} are the same name in IRC, but have different keys: rename one")]
    Clash(String, String),
}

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

/// A channel or a contact. With another key, the same name is another conversation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Conversation {
    /// The name, case-folded.
    pub name: String,
    /// Identifies the key, if it is encrypted.
    pub fingerprint: Option<[u8; 16]>,
}

impl Conversation {
    /// Whether it is a channel, and not a contact.
    pub fn is_channel(&self) -> bool {
        self.name.starts_with('#')
    }
}

/// Who wrote a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Author {
    /// Someone in a channel, who claims this nick. It may hold any characters.
    Nick(String),
    /// The contact of a direct conversation.
    Contact,
    /// The holder of our own key for a direct conversation.
    Me,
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

struct Keys {
    fingerprint: [u8; 16],
    shared: Sealer,
    /// For a contact: the box that only we can open, which marks our own messages.
    own: Option<Sealer>,
}

impl Keys {
    fn new(public: &PublicKey, secret: &SecretKey, own: Option<Sealer>) -> Self {
        Self { fingerprint: secret.fingerprint(public), shared: Sealer::new(public, secret), own }
    }
}

struct Target {
    name: String,
    topic: Option<String>,
    keys: Option<Keys>,
}

impl Target {
    fn conversation(&self) -> Conversation {
        let fingerprint = self.keys.as_ref().map(|keys| keys.fingerprint);
        Conversation { name: fold(&self.name), fingerprint }
    }
}

/// The channels and contacts of one reading of the config. Names match in any case.
#[derive(Clone, Default)]
pub struct Keyring(std::sync::Arc<BTreeMap<String, Target>>);

impl std::fmt::Debug for Keyring {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Keyring({} entries)", self.0.len())
    }
}

impl Keyring {
    /// Checks the names and derives the boxes.
    pub fn new(channels: Vec<Channel>, contacts: Vec<Contact>) -> Result<Self, KeyringError> {
        let channels = channels.into_iter().map(|Channel { name, secret, topic }| {
            if !is_channel(&name) {
                return Err(KeyringError::ChannelName(name));
            }
            let keys = secret.map(|secret| Keys::new(&secret.public_key(), &secret, None));
            Ok(Target { name, topic, keys })
        });
        let contacts = contacts.into_iter().map(|Contact { name, public, secret }| {
            if !is_contact_name(&name) {
                return Err(KeyringError::ContactName(name));
            }
            let own = Sealer::new(&secret.public_key(), &secret);
            Ok(Target { name, topic: None, keys: Some(Keys::new(&public, &secret, Some(own))) })
        });
        let mut entries = BTreeMap::<String, Target>::new();
        for entry in channels.chain(contacts) {
            let entry = entry?;
            let Conversation { name, fingerprint } = entry.conversation();
            let same_key = |other: &&Target| other.conversation().fingerprint == fingerprint;
            if let Some(other) = entries.get(&name) {
                if !same_key(&other) {
                    return Err(KeyringError::Clash(other.name.clone(), entry.name));
                }
                continue;
            }
            if let Some(other) = entries.values().find(same_key).filter(|_| fingerprint.is_some()) {
                let (first, second) = (&other.name, &entry.name);
                warn!(
                    "{first} and {second} have the same key, so one will show the messages of both"
                );
            }
            entries.insert(name, entry);
        }
        Ok(Self(entries.into()))
    }

    /// The conversation with a valid channel name or a contact's name.
    pub fn conversation(&self, name: &str) -> Option<Conversation> {
        let folded = fold(name);
        match self.0.get(&folded) {
            Some(entry) => Some(entry.conversation()),
            None => is_channel(name).then_some(Conversation { name: folded, fingerprint: None }),
        }
    }

    /// Every configured channel and contact.
    pub fn conversations(&self) -> impl Iterator<Item = Conversation> {
        self.0.values().map(Target::conversation)
    }

    /// What differs from `old`, in phrases for the user.
    pub(crate) fn changes_since(&self, old: &Self) -> Vec<String> {
        let key_of = |target: &Target| target.conversation().fingerprint;
        let names: BTreeSet<_> = old.0.keys().chain(self.0.keys()).collect();
        let mut changes = Vec::new();
        for folded in names {
            let (before, after) = (old.0.get(folded), self.0.get(folded));
            let name = after.or(before).map_or("", |target| &target.name);
            let kind = if is_channel(name) { "secret channel" } else { "contact" };
            match (before.and_then(key_of), after.and_then(key_of)) {
                (None, Some(_)) => changes.push(format!("added the {kind} {name}")),
                (Some(_), None) => changes.push(format!("removed the {kind} {name}")),
                (was, is) if was != is => changes.push(format!("the {kind} {name} has a new key")),
                _ => {}
            }
            if old.topic(name) != self.topic(name) {
                changes.push(format!("the topic of {name} has changed"));
            }
        }
        changes
    }

    /// How the config spells this channel or contact.
    pub fn spelling(&self, name: &str) -> Option<&str> {
        self.0.get(&fold(name)).map(|entry| entry.name.as_str())
    }

    /// The topic that the config gives this channel.
    pub fn topic(&self, name: &str) -> Option<&str> {
        self.0.get(&fold(name))?.topic.as_deref()
    }

    /// An event's content, with fresh nonces. It is sealed if the target has a key now, and is
    /// never in the clear if the target had one when it was typed.
    pub fn compose(&self, draft: Draft<'_>) -> Result<Vec<u8>, ComposeError> {
        self.compose_dated(draft, None)
    }

    /// The name under which the config has this key now: `target`, unless that was renamed.
    pub(super) fn holder_of(&self, fingerprint: [u8; 16], target: &str) -> Option<&str> {
        let has_key = |it: &&Target| {
            it.keys.as_ref().is_some_and(|keys| keys.fingerprint == fingerprint)
                && is_channel(&it.name) == is_channel(target)
        };
        let named = self.0.get(&fold(target)).filter(has_key);
        named.or_else(|| self.0.values().find(has_key)).map(|it| it.name.as_str())
    }

    /// The same as [`Keyring::compose`], for a message that also says when it was written.
    pub(super) fn compose_dated(
        &self,
        draft: Draft<'_>,
        written_ms: Option<u64>,
    ) -> Result<Vec<u8>, ComposeError> {
        let Draft { target, nick, text, sealed, first } = draft;
        let mut padded_nick = BLANK;
        let nick_place = padded_nick.get_mut(..nick.len()).filter(|_| text.len() <= MAX_TEXT_BYTES);
        nick_place.ok_or(ComposeError::TooLong)?.copy_from_slice(nick.as_bytes());

        let Some(keys) = self.0.get(&fold(target)).and_then(|entry| entry.keys.as_ref()) else {
            if sealed || !is_channel(target) {
                return Err(ComposeError::KeyGone(target.to_owned()));
            }
            let trailer = first.as_ref().map(|id| id.as_slice());
            let mut content = Privmsg { channel: target, nick, text, trailer }.encode();
            if let Some(Ok(minutes)) = written_ms.map(|ms| u32::try_from(ms / MINUTE_MS)) {
                Envelope::add(&mut content, WRITTEN_TAG, &minutes.to_le_bytes());
            }
            return Ok(content);
        };
        let nick = match &keys.own {
            Some(own) => own.seal_field(&BLANK).ok_or(ComposeError::Cipher)?,
            None => keys.shared.seal_field(&padded_nick).ok_or(ComposeError::Cipher)?,
        };
        let trailer =
            first.map(|id| keys.shared.seal(&id).ok_or(ComposeError::Cipher)).transpose()?;
        let message = Privmsg {
            channel: &keys
                .shared
                .seal_field(&channel_field(written_ms))
                .ok_or(ComposeError::Cipher)?,
            nick: &nick,
            text: &keys.shared.seal_field(text.as_bytes()).ok_or(ComposeError::Cipher)?,
            trailer: trailer.as_deref(),
        };
        Ok(message.encode())
    }

    /// The message in an event's content, if there is one that we can read.
    pub fn open(&self, content: &[u8]) -> Option<Message> {
        self.open_dated(content).map(|(message, _)| message)
    }

    /// The same, with the time of writing if the message gives one.
    pub(super) fn open_dated(&self, content: &[u8]) -> Option<(Message, Option<u64>)> {
        let (fields, envelope) = Privmsg::decode_with_envelope(content).ok()?;
        let (message, written_ms) = if is_channel(fields.channel) {
            let minutes = envelope.field(WRITTEN_TAG).and_then(|bytes| bytes.try_into().ok());
            let minutes = minutes.map(|bytes| u64::from(u32::from_le_bytes(bytes)));
            (self.read_clear(fields)?, minutes.map(|minutes| minutes.saturating_mul(MINUTE_MS)))
        } else {
            self.unseal(fields)?
        };
        (1..=MAX_READ_TEXT_BYTES).contains(&message.text.len()).then_some((message, written_ms))
    }

    fn read_clear(&self, fields: Privmsg<'_>) -> Option<Message> {
        // Anyone can name a secret channel in the clear; only holders of its key may speak there.
        let conversation = self.conversation(fields.channel).filter(|c| c.fingerprint.is_none())?;
        Some(Message {
            conversation,
            author: Author::Nick(fields.nick.chars().take(MAX_NAME_BYTES).collect()),
            text: fields.text.to_owned(),
            first: fields.trailer.and_then(|id| id.try_into().ok()),
        })
    }

    fn unseal(&self, fields: Privmsg<'_>) -> Option<(Message, Option<u64>)> {
        let mut keyed = self.0.values().filter_map(|e| Some((e, e.keys.as_ref()?))).peekable();
        keyed.peek()?;
        let probe = field_bytes(fields.channel, BLANK.len())?;
        let (entry, keys, field) =
            keyed.find_map(|(it, keys)| Some((it, keys, keys.shared.open(&probe)?)))?;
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
            conversation: entry.conversation(),
            author,
            text: String::from_utf8_lossy(&text).into_owned(),
            first: fields.trailer.and_then(|sealed| keys.shared.open(sealed)?.try_into().ok()),
        };
        let written = field.strip_prefix(&[DATED]).and_then(|rest| rest.first_chunk());
        Some((message, written.map(|bytes| u64::from_le_bytes(*bytes))))
    }
}

fn channel_field(written_ms: Option<u64>) -> Vec<u8> {
    let mut field = Vec::new();
    if let Some(written_ms) = written_ms {
        field.push(DATED);
        field.extend(written_ms.to_le_bytes());
    }
    field.resize(BLANK.len(), 0);
    field
}
