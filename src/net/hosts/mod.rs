//! The addresses that we know, and which to try next. No I/O: time and randomness are passed in.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use rand::Rng;
use rand::seq::SliceRandom;
use url::Host;

use super::{Address, Scheme};

/// How many addresses of each colour are kept.
pub const MAX_PER_COLOUR: usize = 512;

/// How many unproven addresses of each colour one peer can make us keep.
pub const MAX_PER_SOURCE: usize = 64;

/// Other nodes hear when an address was last seen only to the hour, which hides who our peers are.
const SHARED_PRECISION_SECS: u64 = 3600;

/// What we know of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Colour {
    /// We can't dial its scheme.
    Dark,
    /// We have only heard of it.
    Grey,
    /// It passed a probe.
    White,
    /// We have had a real connection to it.
    Gold,
}

/// Who told us of an address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    /// A configured seed, or the hostlist file.
    Trusted,
    /// A peer, by its host; on loopback also by its port.
    Peer(Host, Option<u16>),
    /// An inbound peer with no address of its own. They count as one, since reconnecting is free.
    Unnamed,
}

#[derive(Clone, Debug)]
struct Entry {
    colour: Colour,
    last_seen: u64,
    source: Source,
    failures: u32,
    #[expect(dead_code, reason = "read by outbound slots")]
    retry_at: Option<Instant>,
}

/// The four lists.
#[derive(Default)]
pub struct Hosts {
    entries: BTreeMap<Address, Entry>,
}

impl Hosts {
    /// Adds an address, and says whether it is new.
    pub fn insert(
        &mut self,
        address: Address,
        colour: Colour,
        last_seen: u64,
        source: Source,
    ) -> bool {
        if let Some(known) = self.entries.get_mut(&address) {
            if source == Source::Trusted {
                known.source = source;
            }
            if known.colour <= Colour::Grey {
                known.last_seen = known.last_seen.max(last_seen);
            }
            return false;
        }
        self.make_room(colour, &source);
        self.entries
            .insert(address, Entry { colour, last_seen, source, failures: 0, retry_at: None });
        true
    }

    /// Drops an address of `source` if that has its share, or else one of the largest source if
    /// the list is full. A flood therefore displaces only itself.
    fn make_room(&mut self, colour: Colour, source: &Source) {
        let list = || self.entries.iter().filter(|(_, entry)| entry.colour == colour);
        let mut counts = HashMap::<&Source, usize>::new();
        for (_, entry) in list() {
            *counts.entry(&entry.source).or_default() += 1;
        }
        let capped = colour <= Colour::Grey && *source != Source::Trusted;
        let crowded = if capped && counts.get(source).is_some_and(|n| *n >= MAX_PER_SOURCE) {
            Some(source)
        } else if counts.values().sum::<usize>() >= MAX_PER_COLOUR {
            counts
                .iter()
                .max_by_key(|(source, count)| (**count, **source))
                .map(|(source, _)| *source)
        } else {
            return;
        };
        let worst = list()
            .filter(|(_, entry)| Some(&entry.source) == crowded)
            .min_by_key(|(_, entry)| (std::cmp::Reverse(entry.failures), entry.last_seen));
        if let Some(address) = worst.map(|(address, _)| address.clone()) {
            self.entries.remove(&address);
        }
    }

    /// The answer to a `getaddr`: up to `max` addresses with a `preferred` scheme and `max` more,
    /// proven ones first.
    pub fn share(
        &self,
        max: usize,
        preferred: &[Scheme],
        rng: &mut impl Rng,
    ) -> Vec<(&Address, u64)> {
        let mut all: Vec<_> = self.entries.iter().filter(|(_, e)| e.failures == 0).collect();
        all.shuffle(rng);
        all.sort_by_key(|(_, entry)| entry.colour < Colour::White);
        let (wanted, others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|(address, _)| preferred.contains(&address.scheme()));
        let chosen = wanted.into_iter().take(max).chain(others.into_iter().take(max));
        let rounded = |secs: u64| secs - secs % SHARED_PRECISION_SECS;
        chosen.map(|(address, entry)| (address, rounded(entry.last_seen))).collect()
    }

    /// How many addresses have `colour`.
    pub fn count(&self, colour: Colour) -> usize {
        self.entries.values().filter(|entry| entry.colour == colour).count()
    }
}
