//! The node's keys, with which delivery makes events.

use bincode::{Decode, Encode};
use darkirc_core::codec::record;
use darkirc_core::event_graph::EventId;
use darkirc_core::kvdb::{StoreError, StorePtr};
use parking_lot::RwLock;

use super::content::{ComposeError, Draft};
use super::extras::Extras;
use super::keyring::Keyring;
use super::lost_secrets::check_not_restored;
use super::message::LATE_MS;
use super::names::KEY_SERV;
use super::pairs::{Body, NewSecret, Pairs, Refusal};
use crate::delivery::{self, Composer, Fingerprint, Particulars, Submission};

const ERRAND_VERSION: u8 = 1;

/// A message that the node itself writes. A record stores it as it stands here.
#[derive(Encode, Decode)]
pub(super) enum Errand {
    /// Whatever a pair owes its contact.
    Answer,
    /// A pair turns the guest with this key away.
    Refusal(Fingerprint, [u8; 32], Refusal),
    /// The channel's secret with this fingerprint, which is looked up so that no record has a copy.
    Secret(Fingerprint),
    /// The text goes under this retired secret.
    Warning(Fingerprint),
}

impl From<Errand> for delivery::Errand {
    fn from(errand: Errand) -> Self {
        let is_quiet = !matches!(errand, Errand::Secret(_));
        Self { bytes: record::encode(ERRAND_VERSION, &errand), is_quiet }
    }
}

pub(super) struct CurrentKeys {
    /// Its lock is held only to copy it.
    keyring: RwLock<Keyring>,
    pub pairs: Pairs,
    store: StorePtr,
}

impl CurrentKeys {
    pub fn open(store: &StorePtr) -> Result<Self, StoreError> {
        Ok(Self { keyring: RwLock::default(), pairs: Pairs::open(store)?, store: store.clone() })
    }

    pub fn get(&self) -> Keyring {
        self.keyring.read().clone()
    }

    pub fn set(&self, keyring: Keyring) {
        *self.keyring.write() = keyring;
    }

    fn write_to_pair(
        &self,
        id: Fingerprint,
        body: Body,
        particulars: &Particulars,
    ) -> Result<Vec<u8>, String> {
        let content = self.pairs.write(id, body, particulars.token, particulars.made_ms);
        content.map_err(|error| error.to_string())?.ok_or_else(|| ComposeError::Cipher.to_string())
    }

    fn run_errand(
        &self,
        errand: &[u8],
        message: &Submission,
        particulars: &Particulars,
    ) -> Result<Vec<u8>, String> {
        let (keyring, made_ms) = (self.get(), particulars.made_ms);
        let gone = || ComposeError::KeyGone(message.target.clone()).to_string();
        let body =
            match record::decode(ERRAND_VERSION, errand).map_err(|error| error.to_string())? {
                Errand::Answer => Body::Nothing,
                Errand::Secret(key) => Body::Secret(
                    new_secret(&keyring, key).ok_or("the channel no longer has that secret")?,
                ),
                Errand::Refusal(id, guest, why) => {
                    return self.pairs.refuse(id, guest, why, made_ms).ok_or_else(gone);
                }
                Errand::Warning(retired) => {
                    let (_, keys, _) =
                        keyring.keyed().find(|it| it.1.fingerprint == retired).ok_or_else(gone)?;
                    let extras = Extras { made_ms: Some(made_ms), ..Extras::default() };
                    let first = particulars.first.map(|id| id.0);
                    return keys.seal(KEY_SERV, &message.text, first, extras).ok_or_else(gone);
                }
            };
        let name = holder(&keyring, &message.target, particulars.fingerprint.ok_or_else(gone)?)?;
        self.write_to_pair(keyring.pair(name).ok_or_else(gone)?, body, particulars)
    }
}

fn new_secret(keyring: &Keyring, key: Fingerprint) -> Option<NewSecret> {
    let (channel, ..) = keyring.keyed().find(|(_, keys, _)| keys.fingerprint == key)?;
    let mut secrets = keyring.secrets_of(channel).skip_while(|(keys, _)| keys.fingerprint != key);
    let secret = secrets.next()?.0.secret.to_bytes();
    let earlier: Vec<_> = secrets.filter_map(|(_, retired)| retired).collect();
    Some(NewSecret {
        channel: channel.to_owned(),
        secret,
        rotated_ms: earlier.first()?.since_ms,
        replaces: earlier.iter().map(|retired| retired.fingerprint).collect(),
    })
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
        if let Some(errand) = &particulars.errand {
            return self.run_errand(&errand.bytes, message, &particulars);
        }
        let (keyring, Submission { nick, target, text, sealed, .. }) = (self.get(), message);
        let Particulars { first, fingerprint, written_ms, made_ms, relation, .. } = particulars;
        let target = match fingerprint {
            Some(key) => holder(&keyring, target, key)?,
            // It is from format 1, and its key had gone by the time of the upgrade.
            None if *sealed => return Err(ComposeError::KeyGone(target.clone()).to_string()),
            None => target,
        };
        let first = first.map(|id| id.0);
        if let Some(id) = keyring.pair(target) {
            let body = Body::Text { first, written_ms, relation, text: text.clone() };
            return self.write_to_pair(id, body, &particulars);
        }
        let is_late = made_ms.saturating_sub(written_ms) > LATE_MS;
        let extras =
            Extras { written_ms: is_late.then_some(written_ms), made_ms: Some(made_ms), relation };
        let draft = Draft { target, nick, text, sealed: *sealed, first };
        keyring.compose_with(draft, extras).map_err(|error| error.to_string())
    }

    fn fingerprint(&self, target: &str) -> Option<Fingerprint> {
        self.get().conversation(target)?.fingerprint
    }

    fn fingerprint_in(&self, content: &[u8]) -> Option<Fingerprint> {
        self.get().open(content)?.conversation.fingerprint
    }

    fn check_key(&self, target: &str, fingerprint: Fingerprint) -> Result<(), String> {
        check_not_restored(&*self.store, target)?;
        holder(&self.get(), target, fingerprint).map(drop)
    }
}
