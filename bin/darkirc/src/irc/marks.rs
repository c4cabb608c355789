//! What the store remembers for IRC: how far each user has been shown each conversation, where
//! they have read to, which events are repeats, and which channels have had a secret. No names or
//! words are in it.

use std::collections::HashSet;

use darkirc_core::codec::record;
use darkirc_core::event_graph::EventId;
use darkirc_core::kvdb::{Batch, StoreError, StorePtr};
use log::warn;

use super::index::Cursor;
use crate::chat::{Conversation, Keyring, fold};

const CURSOR_TREE: &str = "darkirc_irc_cursors";
const READ_TREE: &str = "darkirc_irc_read";
/// Journal number to hour. A repeat must stay hidden when its first generation has been pruned.
const REPEAT_TREE: &str = "darkirc_irc_repeats";
const SEALED_TREE: &str = "darkirc_irc_sealed";
const RECORD_VERSION: u8 = 1;

pub(super) struct Marks(pub StorePtr);

fn key(user: &str, conversation: &Conversation) -> [u8; 32] {
    let fields = (user, &conversation.name, conversation.fingerprint);
    blake3::hash(&record::encode(RECORD_VERSION, &fields)).into()
}

fn name_key(user: Option<&str>, name: &str) -> [u8; 32] {
    blake3::hash(&record::encode(RECORD_VERSION, &(user, fold(name)))).into()
}

impl Marks {
    /// A mark that cannot be read counts as none: lines are then repeated, never lost.
    fn get<T: bincode::Decode<()>>(&self, tree: &str, key: &[u8]) -> Option<T> {
        record::decode(RECORD_VERSION, &self.0.get(tree, key).ok()??).ok()
    }

    fn put(&self, tree: &str, key: &[u8], value: impl bincode::Encode) -> Result<(), StoreError> {
        let batch = Batch::default().put(key, record::encode(RECORD_VERSION, &value));
        self.0.write(tree, batch).map(drop)
    }

    pub fn cursor(&self, user: &str, conversation: &Conversation) -> Cursor {
        self.get(CURSOR_TREE, &key(user, conversation)).unwrap_or_default()
    }

    /// Moves the cursor forward, never back.
    pub fn advance(&self, user: &str, conversation: &Conversation, to: Cursor) {
        let stored = self.cursor(user, conversation);
        let moved = stored.furthest(to);
        if moved != stored
            && let Err(error) = self.put(CURSOR_TREE, &key(user, conversation), moved)
        {
            warn!("Cannot record what an IRC client has been shown: {error}");
        }
    }

    /// Whether darkirc 0.5.1 showed this event to the user.
    pub fn shown_by_legacy(&self, user: &str, id: &EventId) -> bool {
        matches!(self.0.get(&format!("darkirc_user_{user}"), &id.0), Ok(Some(_)))
    }

    /// The time of the user's `MARKREAD`.
    pub fn read_until(&self, user: &str, conversation: &Conversation) -> Option<u64> {
        self.get(READ_TREE, &key(user, conversation))
    }

    pub fn set_read_until(
        &self,
        user: &str,
        conversation: &Conversation,
        time_ms: u64,
    ) -> Result<(), StoreError> {
        self.put(READ_TREE, &key(user, conversation), time_ms)
    }

    /// Remembers which channels have a secret, so that losing one is noticed even after a restart.
    /// The new random mark voids what users accepted the last time it was lost.
    pub fn note_secrets(&self, keyring: &Keyring) {
        for channel in
            keyring.conversations().filter(|it| it.is_channel() && it.fingerprint.is_some())
        {
            if let Err(error) =
                self.put(SEALED_TREE, &name_key(None, &channel.name), rand::random::<u64>())
            {
                warn!("Cannot record which channels have a secret: {error}");
            }
        }
    }

    /// Whether the user may still believe that this channel has a secret. In doubt, they may.
    pub fn expects_secret(&self, user: &str, name: &str) -> bool {
        let mark = |user| self.0.get(SEALED_TREE, &name_key(user, name));
        match mark(None) {
            Ok(None) => false,
            Ok(secret) => mark(Some(user)) != Ok(secret),
            Err(_) => true,
        }
    }

    pub fn accept_lost_secret(&self, user: &str, name: &str) {
        if let Some(mark) = self.get::<u64>(SEALED_TREE, &name_key(None, name)) {
            // If this fails, their messages there are still refused.
            let _ = self.put(SEALED_TREE, &name_key(Some(user), name), mark);
        }
    }

    pub fn add_repeat(&self, seq: u64, hour: u32) -> Result<(), StoreError> {
        self.put(REPEAT_TREE, &seq.to_be_bytes(), hour)
    }

    /// The journal numbers of the repeats, after removing those of slots before `floor`.
    pub fn repeats(&self, floor: u32) -> Result<HashSet<u64>, StoreError> {
        let (mut kept, mut expired) = (HashSet::new(), Batch::default());
        self.0.for_each(REPEAT_TREE, |key, value| {
            match (key.try_into(), record::decode::<u32>(RECORD_VERSION, value)) {
                (Ok(seq), Ok(hour)) if hour >= floor => drop(kept.insert(u64::from_be_bytes(seq))),
                _ => expired = std::mem::take(&mut expired).remove(key),
            }
            Ok::<_, StoreError>(())
        })?;
        if !expired.is_empty() {
            self.0.write(REPEAT_TREE, expired)?;
        }
        Ok(kept)
    }
}
