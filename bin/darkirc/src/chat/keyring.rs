//! The channels and contacts, and their keys.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::boxed::Keys;
use super::keys::{PublicKey, SecretKey};
use super::names::{fold, is_channel, is_contact_name};
use super::secrets::Secret;
use super::time::SLACK_MS;
use crate::delivery::Fingerprint;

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

/// A secret that a channel had before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Retired {
    pub fingerprint: Fingerprint,
    pub since_ms: u64,
    /// The present secret took its place.
    pub is_latest: bool,
}

impl Retired {
    /// Whether an event with this timestamp is too late. A rotation that is dated in the future was
    /// made by a wrong clock, and has happened all the same.
    pub fn hides(self, stamp_ms: u64, now_ms: u64) -> bool {
        stamp_ms > self.since_ms || self.since_ms > now_ms.saturating_add(SLACK_MS)
    }
}

#[derive(Clone)]
enum Key {
    Public,
    /// With a channel's earlier secrets, the latest first, and when each was retired.
    Boxed(Arc<Keys>, Vec<(Arc<Keys>, u64)>),
    /// An invited contact, whose keys change with every message.
    Paired(Fingerprint),
}

#[derive(Clone)]
struct Target {
    name: String,
    topic: Option<String>,
    key: Key,
}

impl Target {
    fn conversation(&self) -> Conversation {
        let fingerprint = match &self.key {
            Key::Public => None,
            Key::Boxed(keys, _) => Some(keys.fingerprint),
            Key::Paired(fingerprint) => Some(*fingerprint),
        };
        Conversation { name: fold(&self.name), fingerprint }
    }
}

/// By folded name.
type Targets = Arc<BTreeMap<String, Target>>;

/// Channels and contacts, and their keys. Names match in any case.
#[derive(Clone, Default)]
pub struct Keyring {
    targets: Targets,
    /// Those of the config alone, without the ones that came by invite.
    configured: Targets,
}

impl std::fmt::Debug for Keyring {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Keyring({} entries)", self.targets.len())
    }
}

impl Keyring {
    /// Checks the names and derives the boxes.
    pub fn new(channels: Vec<Channel>, contacts: Vec<Contact>) -> Result<Self, KeyringError> {
        let channels = channels.into_iter().map(|Channel { name, secret, topic }| {
            if !is_channel(&name) {
                return Err(KeyringError::ChannelName(name));
            }
            let boxed = |secret| Key::Boxed(Keys::of_channel(secret).into(), Vec::new());
            Ok(Target { name, topic, key: secret.map_or(Key::Public, boxed) })
        });
        let contacts = contacts.into_iter().map(|Contact { name, public, secret }| {
            if !is_contact_name(&name) {
                return Err(KeyringError::ContactName(name));
            }
            let key = Key::Boxed(Keys::of_contact(public, secret).into(), Vec::new());
            Ok(Target { name, topic: None, key })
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
            entries.insert(name, entry);
        }
        let targets = Arc::new(entries);
        Ok(Self { configured: targets.clone(), targets })
    }

    /// The config's part of this.
    pub(crate) fn configured(&self) -> Self {
        Self { targets: self.configured.clone(), configured: self.configured.clone() }
    }

    /// The config's part, with the channels and the contacts that came by invite. A contact of the
    /// config hides an invited one of the same name.
    pub(super) fn with_invited(
        &self,
        secrets: &[Secret],
        contacts: Vec<(String, Fingerprint)>,
    ) -> Self {
        let mut targets = (*self.configured).clone();
        for secret in secrets {
            let keys = |bytes| Arc::new(Keys::of_channel(SecretKey::from_bytes(bytes)));
            let retired = secret.retired.iter().map(|&(bytes, since_ms)| (keys(bytes), since_ms));
            let key = Key::Boxed(keys(secret.current), retired.collect());
            let new = Target { name: secret.name.clone(), topic: None, key: Key::Public };
            targets.entry(fold(&secret.name)).or_insert(new).key = key;
        }
        for (name, id) in contacts {
            targets.entry(fold(&name)).or_insert(Target {
                name,
                topic: None,
                key: Key::Paired(id),
            });
        }
        Self { targets: targets.into(), configured: self.configured.clone() }
    }

    /// The conversation with a valid channel name or a contact's name.
    pub fn conversation(&self, name: &str) -> Option<Conversation> {
        let folded = fold(name);
        match self.targets.get(&folded) {
            Some(entry) => Some(entry.conversation()),
            None => is_channel(name).then_some(Conversation { name: folded, fingerprint: None }),
        }
    }

    /// Every channel and contact that the config or an invite names.
    pub fn conversations(&self) -> impl Iterator<Item = Conversation> {
        self.targets.values().map(Target::conversation)
    }

    /// What differs from `old`, in phrases for the user.
    pub(crate) fn changes_since(&self, old: &Self) -> Vec<String> {
        let key_of = |target: &Target| target.conversation().fingerprint;
        let names: BTreeSet<_> = old.targets.keys().chain(self.targets.keys()).collect();
        let mut changes = Vec::new();
        for folded in names {
            let (before, after) = (old.targets.get(folded), self.targets.get(folded));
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
        self.targets.get(&fold(name)).map(|entry| entry.name.as_str())
    }

    /// The topic that the config gives this channel.
    pub fn topic(&self, name: &str) -> Option<&str> {
        self.targets.get(&fold(name))?.topic.as_deref()
    }

    /// The name under which the config has this key now: `target`, unless that was renamed.
    pub(super) fn holder_of(&self, fingerprint: [u8; 16], target: &str) -> Option<&str> {
        let has_key = |it: &&Target| {
            it.conversation().fingerprint == Some(fingerprint)
                && is_channel(&it.name) == is_channel(target)
        };
        let named = self.targets.get(&fold(target)).filter(has_key);
        named.or_else(|| self.targets.values().find(has_key)).map(|it| it.name.as_str())
    }

    /// The keys of a secret channel, or of a contact of the config.
    pub(super) fn keys(&self, name: &str) -> Option<&Keys> {
        match &self.targets.get(&fold(name))?.key {
            Key::Boxed(keys, _) => Some(keys),
            Key::Public | Key::Paired(_) => None,
        }
    }

    /// Whether `text` has one of the secret keys, as a config writes it.
    pub(super) fn has_secret_in(&self, text: &str) -> bool {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric());
        let mut secrets =
            words.filter(|word| (32..=44).contains(&word.len())).flat_map(str::parse::<SecretKey>);
        secrets.any(|secret| self.keyed().any(|(_, keys, _)| keys.secret == secret))
    }

    /// The keys of one channel: the present ones, and then the retired, the latest first.
    pub(super) fn secrets_of(
        &self,
        channel: &str,
    ) -> impl Iterator<Item = (&Keys, Option<Retired>)> {
        let own = self
            .keyed()
            .filter(move |(name, ..)| is_channel(name) && name.eq_ignore_ascii_case(channel));
        own.map(|(_, keys, retired)| (keys, retired))
    }

    /// What names an invited contact.
    pub(super) fn pair(&self, name: &str) -> Option<Fingerprint> {
        match self.targets.get(&fold(name))?.key {
            Key::Paired(id) => Some(id),
            Key::Public | Key::Boxed(..) => None,
        }
    }

    /// The same keys for all of them, and then the channels' retired ones.
    pub(super) fn keyed(&self) -> impl Iterator<Item = (&str, &Keys, Option<Retired>)> {
        let boxed = || {
            self.targets.values().filter_map(|target| match &target.key {
                Key::Boxed(keys, retired) => Some((target.name.as_str(), &**keys, retired)),
                Key::Public | Key::Paired(_) => None,
            })
        };
        let retired = boxed().flat_map(|(name, _, retired)| {
            retired.iter().enumerate().map(move |(place, &(ref keys, since_ms))| {
                let retired =
                    Retired { fingerprint: keys.fingerprint, since_ms, is_latest: place == 0 };
                (name, &**keys, Some(retired))
            })
        });
        boxed().map(|(name, keys, _)| (name, keys, None)).chain(retired)
    }
}
