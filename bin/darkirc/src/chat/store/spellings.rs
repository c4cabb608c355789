//! How others spell a public channel. We match names in any case, but darkirc 0.5.1 compares them
//! exactly, so only an answer in its readers' spelling reaches them.

use bincode::{Decode, Encode};

/// How many messages have a vote.
const VOTES: usize = 16;

/// For the latest messages from other nodes, oldest first: when each was written, and a bit for
/// each capital in its channel's name.
#[derive(Clone, Default, Encode, Decode)]
pub(in crate::chat) struct Spellings(Vec<(u64, u32)>);

fn capitals(name: &str) -> u32 {
    name.bytes().rev().fold(0, |bits, byte| bits << 1 | u32::from(byte.is_ascii_uppercase()))
}

impl Spellings {
    pub fn note(&mut self, name: &str, written_ms: u64) {
        let place = self.0.partition_point(|&(earlier_ms, _)| earlier_ms <= written_ms);
        self.0.insert(place, (written_ms, capitals(name)));
        self.0.drain(..self.0.len().saturating_sub(VOTES));
    }

    /// `name` as most of them spell it. In a tie `name` stays, or else the latest wins.
    pub fn commonest(&self, name: &str) -> String {
        let votes = |bits: &u32| self.0.iter().filter(|(_, other)| other == bits).count();
        let candidates = self.0.iter().map(|&(_, bits)| bits).chain([capitals(name)]);
        let mut bits = candidates.max_by_key(votes).unwrap_or_default();
        let mut spelling = String::new();
        for c in name.chars() {
            spelling.push(if bits & 1 == 1 {
                c.to_ascii_uppercase()
            } else {
                c.to_ascii_lowercase()
            });
            bits >>= 1;
        }
        spelling
    }
}
