//! The configured channels and contacts, and their keys.

use std::collections::{BTreeMap, BTreeSet};

use log::warn;

use super::keys::{PublicKey, SecretKey};
use super::names::{fold, is_channel, is_contact_name};
use super::sealing::Sealer;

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

pub(super) struct Keys {
    fingerprint: [u8; 16],
    pub shared: Sealer,
    /// Seals the channel field of what darkirc 0.5.1 is not to show. It cannot open that.
    pub aside: Sealer,
    /// For a contact: the box that only we can open, which marks our own messages.
    pub own: Option<Sealer>,
}

impl Keys {
    fn new(public: &PublicKey, secret: &SecretKey, own: Option<Sealer>) -> Self {
        let aside = secret.derive_aside(public);
        Self {
            fingerprint: secret.fingerprint(public),
            shared: Sealer::new(public, secret),
            aside: Sealer::new(&aside.public_key(), &aside),
            own,
        }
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

    /// The name under which the config has this key now: `target`, unless that was renamed.
    pub(super) fn holder_of(&self, fingerprint: [u8; 16], target: &str) -> Option<&str> {
        let has_key = |it: &&Target| {
            it.keys.as_ref().is_some_and(|keys| keys.fingerprint == fingerprint)
                && is_channel(&it.name) == is_channel(target)
        };
        let named = self.0.get(&fold(target)).filter(has_key);
        named.or_else(|| self.0.values().find(has_key)).map(|it| it.name.as_str())
    }

    pub(super) fn keys(&self, name: &str) -> Option<&Keys> {
        self.0.get(&fold(name))?.keys.as_ref()
    }

    /// The secret channels and contacts.
    pub(super) fn keyed(&self) -> impl Iterator<Item = (&str, &Keys)> {
        self.0.values().filter_map(|target| Some((target.name.as_str(), target.keys.as_ref()?)))
    }
}
