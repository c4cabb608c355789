//! Tells the generations of a recreated message apart, for a reader that keeps no history.

use std::collections::HashMap;

use super::content::Message;
use super::keyring::Author;

const HOUR_MS: u64 = 3_600_000;

/// Remembers the messages that were shown, in 16 bytes each.
#[derive(Clone, Debug, Default)]
pub struct Dedup {
    /// The latest hour in which a generation of each message was seen.
    seen: HashMap<[u8; 12], u32>,
}

fn hour(ms: u64) -> u32 {
    u32::try_from(ms / HOUR_MS).unwrap_or(u32::MAX)
}

impl Dedup {
    /// Whether no other generation came before `message`, which the event `id` holds in the slot
    /// that starts at `slot_ms`. The words are part of the key, so nobody can hide another's
    /// message by claiming its id.
    pub fn is_new(&mut self, id: &[u8; 32], slot_ms: u64, message: &Message) -> bool {
        let (kind, nick) = match &message.author {
            Author::Nick(nick) => (0, nick.as_str()),
            Author::Contact => (1, ""),
            Author::Me => (2, ""),
        };
        let mut hasher = blake3::Hasher::new();
        hasher.update(message.first.as_ref().unwrap_or(id)).update(&[kind]);
        for field in [&message.conversation.name, nick, &message.text] {
            hasher.update(&(field.len() as u64).to_le_bytes()).update(field.as_bytes());
        }
        let mut key = [0; 12];
        hasher.finalize_xof().fill(&mut key);
        let earlier = self.seen.get(&key).copied();
        self.seen.insert(key, hour(slot_ms).max(earlier.unwrap_or(0)));
        earlier.is_none()
    }

    /// Forgets the messages of which no generation is in the slot at `slot_ms` or a later one.
    pub fn forget_before(&mut self, slot_ms: u64) {
        self.seen.retain(|_, seen| *seen >= hour(slot_ms));
    }
}
