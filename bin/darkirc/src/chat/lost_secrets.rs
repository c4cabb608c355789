//! Remembers which channels have had a secret, so that the loss of one is noticed even after a
//! restart, and nothing meant for its members goes out in the clear.

use darkirc_core::codec::record;
use darkirc_core::kvdb::{Batch, Store, StoreError, StorePtr};

use super::keyring::Keyring;
use super::names::{fold, is_channel};
use super::secrets;

/// Has a random mark for each such channel, and a copy for each user who has accepted the loss.
const TREE: &str = "darkirc_irc_sealed";
const VERSION: u8 = 1;

/// The mark under this name stands for every channel: damage or a restore may have taken a secret with its mark.
const ANY_CHANNEL: &str = "";

pub(super) struct LostSecrets {
    store: StorePtr,
    any_mark: Vec<u8>,
    /// Whether any channel has a mark under its [`doubt_key`].
    has_doubts: bool,
}

fn new_mark() -> Vec<u8> {
    record::encode(VERSION, &rand::random::<u64>())
}

fn key(user: Option<&str>, channel: &str) -> [u8; 32] {
    blake3::hash(&record::encode(VERSION, &(user, fold(channel)))).into()
}

/// A mark here says that damage or a restore may have taken a newer secret than the one that the
/// channel has. It follows from the key of the channel's own mark, since the tree has no names.
fn doubt_key(mark_key: &[u8]) -> [u8; 32] {
    blake3::derive_key("darkirc: a secret in doubt", mark_key)
}

fn doubt_key_of(channel: &str) -> [u8; 32] {
    doubt_key(&key(None, channel))
}

/// A new mark, under `key_of` its name, for each channel that has a secret.
fn marks_of(keyring: &Keyring, key_of: fn(&str) -> [u8; 32]) -> Batch {
    let mut marks = Batch::default();
    for channel in keyring.conversations().filter(|it| it.is_channel() && it.fingerprint.is_some())
    {
        marks = marks.put(key_of(&channel.name), new_mark());
    }
    marks
}

/// Fails for a message that a restore has brought back, if it would go under a channel's secret. That may
/// have been rotated since, to leave someone out.
pub(super) fn check_not_restored(store: &dyn Store, target: &str) -> Result<(), String> {
    if is_channel(target) && store.restored_from_ms().is_ok_and(|time| time.is_some()) {
        return Err(format!(
            "it comes from a backup, and the secret of {target} may have been rotated since; ask a \
             member first"
        ));
    }
    Ok(())
}

impl LostSecrets {
    pub fn open(store: &StorePtr, keyring: &Keyring) -> Result<Self, StoreError> {
        let (any_key, any_doubt_key) = (key(None, ANY_CHANNEL), doubt_key_of(ANY_CHANNEL));
        let is_damaged = store
            .damage()
            .is_some_and(|it| !it.is_told && it.doubted_trees.contains(secrets::TREE));
        if is_damaged || store.restored_from_ms()?.is_some() {
            // Even a secret of the config may have been rotated since a backup.
            let mut marks = marks_of(keyring, doubt_key_of).put(any_doubt_key, new_mark());
            // A secret that the config lacks just now may be put back later.
            store.for_each(TREE, |key, _| {
                marks = std::mem::take(&mut marks).put(doubt_key(key), new_mark());
                Ok::<_, StoreError>(())
            })?;
            if is_damaged || store.tree_names().iter().any(|tree| tree == secrets::TREE) {
                marks = marks.put(any_key, new_mark());
            }
            store.write(TREE, marks)?;
        }
        let any_mark = store.get(TREE, &any_key)?.unwrap_or_default();
        let has_doubts = store.get(TREE, &any_doubt_key)?.is_some();
        Ok(Self { store: store.clone(), any_mark, has_doubts })
    }

    /// A new mark voids what users accepted the last time that the secret was lost.
    pub fn note(&self, keyring: &Keyring) -> Result<(), StoreError> {
        let marks = marks_of(keyring, |channel| key(None, channel));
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
        if !self.has_doubts {
            return false;
        }
        match self.store.get(TREE, &doubt_key_of(channel)) {
            Ok(None) => false,
            Ok(mark) => self.store.get(TREE, &key(Some(user), channel)) != Ok(mark),
            Err(_) => true,
        }
    }

    pub fn accept_doubt(&self, user: &str, channel: &str) {
        if let Ok(Some(mark)) = self.store.get(TREE, &doubt_key_of(channel)) {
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
