//! Remembers which channels have had a secret, so that the loss of one is noticed even after a
//! restart, and nothing meant for its members goes out in the clear.

use darkirc_core::codec::record;
use darkirc_core::kvdb::{Batch, StoreError, StorePtr};

use super::keyring::Keyring;
use super::names::fold;
use super::secrets;

/// Has a random mark for each such channel, and a copy for each user who has accepted the loss.
const TREE: &str = "darkirc_irc_sealed";
const VERSION: u8 = 1;

/// The mark under this name stands for every channel: damage may have taken a secret with its mark.
const ANY_CHANNEL: &str = "";
/// A channel's mark under this user says that damage may have taken a newer secret than the one it has.
const DOUBTER: Option<&str> = Some("\0");

pub(super) struct LostSecrets {
    store: StorePtr,
    any_mark: Vec<u8>,
}

fn new_mark() -> Vec<u8> {
    record::encode(VERSION, &rand::random::<u64>())
}

fn key(user: Option<&str>, channel: &str) -> [u8; 32] {
    blake3::hash(&record::encode(VERSION, &(user, fold(channel)))).into()
}

/// A new mark for each channel that has a secret.
fn marks_of(user: Option<&str>, keyring: &Keyring) -> Batch {
    let mut marks = Batch::default();
    for channel in keyring.conversations().filter(|it| it.is_channel() && it.fingerprint.is_some())
    {
        marks = marks.put(key(user, &channel.name), new_mark());
    }
    marks
}

impl LostSecrets {
    pub fn open(store: &StorePtr, keyring: &Keyring) -> Result<Self, StoreError> {
        let any_key = key(None, ANY_CHANNEL);
        if store.damage().is_some_and(|it| !it.is_told && it.doubted_trees.contains(secrets::TREE))
        {
            store.write(TREE, marks_of(DOUBTER, keyring).put(any_key, new_mark()))?;
        }
        Ok(Self { store: store.clone(), any_mark: store.get(TREE, &any_key)?.unwrap_or_default() })
    }

    /// A new mark voids what users accepted the last time that the secret was lost.
    pub fn note(&self, keyring: &Keyring) -> Result<(), StoreError> {
        let marks = marks_of(None, keyring);
        if !marks.is_empty() {
            self.store.write(TREE, marks)?;
        }
        Ok(())
    }

    /// Whether the user may still believe that this channel has a secret. In doubt, they may.
    pub fn is_expected(&self, user: &str, channel: &str) -> bool {
        match self.mark(channel) {
            Ok(None) => false,
            Ok(mark) => self.store.get(TREE, &key(Some(user), channel)) != Ok(mark),
            Err(_) => true,
        }
    }

    /// Whether the channel's secret may be one that was replaced to exclude a member.
    pub fn is_in_doubt(&self, user: &str, channel: &str) -> bool {
        if self.any_mark.is_empty() {
            return false;
        }
        match self.store.get(TREE, &key(DOUBTER, channel)) {
            Ok(None) => false,
            Ok(mark) => self.store.get(TREE, &key(Some(user), channel)) != Ok(mark),
            Err(_) => true,
        }
    }

    pub fn accept_doubt(&self, user: &str, channel: &str) {
        if let Ok(Some(mark)) = self.store.get(TREE, &key(DOUBTER, channel)) {
            self.note_accepted(user, channel, mark);
        }
    }

    pub fn accept(&self, user: &str, channel: &str) {
        if let Ok(Some(mark)) = self.mark(channel) {
            self.note_accepted(user, channel, mark);
        }
    }

    fn note_accepted(&self, user: &str, channel: &str, mark: Vec<u8>) {
        // If this fails, their messages there are still refused.
        let _ = self.store.write(TREE, Batch::default().put(key(Some(user), channel), mark));
    }

    fn mark(&self, channel: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let mut mark = self.store.get(TREE, &key(None, channel))?.unwrap_or_default();
        mark.extend(&self.any_mark);
        Ok(Some(mark).filter(|mark| !mark.is_empty()))
    }
}
