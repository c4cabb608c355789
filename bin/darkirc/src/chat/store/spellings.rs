//! How others spell a public channel. We match names in any case, but darkirc 0.5.1 compares them
//! exactly, so only an answer in its readers' spelling reaches them.

use bincode::{Decode, Encode};
use darkirc_core::event_graph::EventId;

/// How many messages have a vote, and for how long.
const VOTES: usize = 16;
const VOTE_MS: u64 = 86_400_000;

#[derive(Clone, Encode, Decode)]
struct Vote {
    written_ms: u64,
    /// A bit for each capital in the channel's name.
    capitals: u32,
    event: [u8; 32],
}

/// The latest messages from other nodes, oldest first.
#[derive(Clone, Default, Encode, Decode)]
pub(in crate::chat) struct Spellings(Vec<Vote>);

fn capitals(name: &str) -> u32 {
    name.bytes().rev().fold(0, |bits, byte| bits << 1 | u32::from(byte.is_ascii_uppercase()))
}

impl Spellings {
    pub fn note(&mut self, name: &str, written_ms: u64, event: EventId) {
        let place = self.0.partition_point(|vote| vote.written_ms <= written_ms);
        self.0.insert(place, Vote { written_ms, capitals: capitals(name), event: event.0 });
        self.0.drain(..self.0.len().saturating_sub(VOTES));
    }

    /// `name` as most of them spell it. In a tie `name` stays, or else the latest wins.
    ///
    /// A peer could give a rare spelling to this node alone, and so recognise its messages. So a vote
    /// for anything but `name` or lower case counts only if its event `is_widely_held`.
    pub fn commonest(
        &self,
        name: &str,
        now_ms: u64,
        is_widely_held: impl Fn(&EventId) -> bool,
    ) -> String {
        let own = capitals(name);
        let counts = |vote: &&Vote| {
            now_ms.saturating_sub(vote.written_ms) < VOTE_MS
                && ([0, own].contains(&vote.capitals) || is_widely_held(&EventId(vote.event)))
        };
        let cast: Vec<_> = self.0.iter().filter(counts).map(|vote| vote.capitals).collect();
        let votes = |bits: &u32| cast.iter().filter(|other| *other == bits).count();
        let mut bits = cast.iter().copied().chain([own]).max_by_key(votes).unwrap_or(own);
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
