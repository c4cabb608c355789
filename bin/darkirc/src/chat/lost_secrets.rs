//! Remembers which channels have had a secret, so that the loss of one is noticed even after a
//! restart, and nothing meant for its members goes out in the clear.

use darkirc_core::codec::record;
use darkirc_core::kvdb::{Batch, StoreError, StorePtr};

use super::keyring::Keyring;
use super::names::fold;

/// Has a random mark for each such channel, and a copy for each user who has accepted the loss.
const TREE: &str = "darkirc_irc_sealed";
const VERSION: u8 = 1;

pub(super) struct LostSecrets(pub StorePtr);

fn key(user: Option<&str>, channel: &str) -> [u8; 32] {
    blake3::hash(&record::encode(VERSION, &(user, fold(channel)))).into()
}

impl LostSecrets {
    /// A new mark voids what users accepted the last time that the secret was lost.
    pub fn note(&self, keyring: &Keyring) -> Result<(), StoreError> {
        let mut marks = Batch::default();
        for channel in
            keyring.conversations().filter(|it| it.is_channel() && it.fingerprint.is_some())
        {
            marks = marks
                .put(key(None, &channel.name), record::encode(VERSION, &rand::random::<u64>()));
        }
        if !marks.is_empty() {
            self.0.write(TREE, marks)?;
        }
        Ok(())
    }

    /// Whether the user may still believe that this channel has a secret. In doubt, they may.
    pub fn is_expected(&self, user: &str, channel: &str) -> bool {
        let mark = |user| self.0.get(TREE, &key(user, channel));
        match mark(None) {
            Ok(None) => false,
            Ok(secret) => mark(Some(user)) != Ok(secret),
            Err(_) => true,
        }
    }

    pub fn accept(&self, user: &str, channel: &str) {
        if let Ok(Some(mark)) = self.0.get(TREE, &key(None, channel)) {
            // If this fails, their messages there are still refused.
            let _ = self.0.write(TREE, Batch::default().put(key(Some(user), channel), mark));
        }
    }
}
