//! The addresses that we know, and which to try next. No I/O: time and randomness are passed in.

pub mod file;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use rand::Rng;
use rand::seq::{IteratorRandom, SliceRandom};
use url::Host;

use super::backoff::backoff;
use super::{Address, Scheme};

/// How many addresses of each colour are kept.
pub const MAX_PER_COLOUR: usize = 512;

/// How many unproven addresses of each colour one peer can make us keep.
pub const MAX_PER_SOURCE: usize = 64;

/// Other nodes hear when an address was last seen only to the hour, which hides who our peers are.
const SHARED_PRECISION_SECS: u64 = 3600;

/// After this many failures a proven address turns grey, and after twice as many it is dropped.
const MAX_FAILURES: u32 = 3;

/// A proven address is probed again once it has not been seen for this long.
const STALE_SECS: u64 = 3600;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(600);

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

/// Who has named an address since the start, which says whether other nodes know it too. Whoever
/// has given an address to us alone can tell that a connection to it is ours.
#[derive(Clone, Debug, PartialEq, Eq)]
enum NamedBy {
    /// Nobody, or only inbound peers that we cannot tell apart.
    Nobody,
    OnePeer(Source),
    /// A seed, or two peers.
    Many,
}

#[derive(Clone, Debug)]
struct KnownHost {
    colour: Colour,
    last_seen: u64,
    source: Source,
    named_by: NamedBy,
    /// Failures in a row while our own connection was working.
    failures: u32,
    /// Dials since its last stable connection, even those that failed while we were offline.
    tries: u32,
    retry_at: Option<Instant>,
}

impl KnownHost {
    fn is_ready(&self, now: Instant) -> bool {
        self.retry_at.is_none_or(|at| at <= now)
    }
}

/// The four lists.
#[derive(Default)]
pub struct Hosts {
    entries: BTreeMap<Address, KnownHost>,
    unsaved: bool,
}

/// What an outbound slot is looking for.
pub struct Wanted<'a> {
    /// The source of the address in each of the other slots.
    pub in_use: Vec<&'a Source>,
    /// How many slots one untrusted source may fill.
    pub most_per_source: usize,
    /// The lowest colour that will do.
    pub least: Colour,
    /// Whether to take the best colour on offer rather than any.
    pub prefer_known: bool,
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
        self.unsaved = true;
        let named_by = NamedBy::Nobody;
        self.entries.insert(
            address,
            KnownHost {
                colour,
                last_seen,
                source,
                named_by,
                failures: 0,
                tries: 0,
                retry_at: None,
            },
        );
        debug_assert!(self.count(colour) <= MAX_PER_COLOUR);
        true
    }

    /// Records that `source` has just named `address`.
    pub fn note_named(&mut self, address: &Address, source: &Source) {
        let Some(entry) = self.entries.get_mut(address) else { return };
        entry.named_by = match (&entry.named_by, source) {
            (_, Source::Unnamed) => return,
            (NamedBy::OnePeer(first), _) if first == source => return,
            (NamedBy::Nobody, Source::Peer(..)) => NamedBy::OnePeer(source.clone()),
            _ => NamedBy::Many,
        };
    }

    /// The hosts that a spare connection may go to, in two lists of falling safety: those that are
    /// commonly known, and those from the hostlist file.
    pub fn for_spares(&self) -> [Vec<&Address>; 2] {
        let mut common = Vec::new();
        let mut saved = Vec::new();
        for (address, entry) in &self.entries {
            if entry.colour == Colour::Dark || entry.failures > 0 {
                continue;
            } else if entry.named_by == NamedBy::Many {
                common.push(address);
            } else if entry.source == Source::Trusted {
                saved.push(address);
            }
        }
        [common, saved]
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
            .min_by_key(|(_, entry)| (Reverse(entry.failures), entry.last_seen));
        if let Some(address) = worst.map(|(address, _)| address.clone()) {
            self.entries.remove(&address);
        }
    }

    /// Records a handshake with `address`, which earns it at least `colour`.
    pub fn reached(&mut self, address: &Address, colour: Colour, unix_secs: u64) {
        self.update(address, |entry| {
            entry.colour = entry.colour.max(colour);
            entry.last_seen = unix_secs;
            entry.failures = 0;
        });
    }

    /// Records a failure to connect while our own connection was working.
    pub fn blame(&mut self, address: &Address) {
        self.update(address, |entry| {
            entry.failures += 1;
            if entry.failures >= MAX_FAILURES {
                entry.colour = entry.colour.min(Colour::Grey);
            }
        });
        if self.entries.get(address).is_some_and(|entry| entry.failures >= 2 * MAX_FAILURES) {
            self.remove(address);
        }
    }

    /// Changes an entry, and keeps the list that it moves to within bounds.
    fn update(&mut self, address: &Address, change: impl FnOnce(&mut KnownHost)) {
        if let Some(mut entry) = self.entries.remove(address) {
            change(&mut entry);
            self.make_room(entry.colour, &entry.source);
            self.entries.insert(address.clone(), entry);
            self.unsaved = true;
        }
    }

    pub fn remove(&mut self, address: &Address) {
        self.unsaved |= self.entries.remove(address).is_some();
    }

    /// Leaves `address` alone for a while, about four times as long with each try.
    pub fn postpone(&mut self, address: &Address, now: Instant, rng: &mut impl Rng) {
        if let Some(entry) = self.entries.get_mut(address) {
            let wait = backoff(FIRST_RETRY, entry.tries.saturating_mul(2), LONGEST_RETRY, rng);
            entry.retry_at = Some(now + wait);
            entry.tries = entry.tries.saturating_add(1);
        }
    }

    /// Makes the next wait for `address` a short one again.
    pub fn forgive(&mut self, address: &Address) {
        if let Some(entry) = self.entries.get_mut(address) {
            entry.tries = 0;
        }
    }

    /// Ends every wait no later than `deadline`.
    pub fn retry_by(&mut self, deadline: Instant) {
        for entry in self.entries.values_mut() {
            entry.retry_at = entry.retry_at.map(|at| at.min(deadline));
        }
    }

    /// When the next wait ends.
    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.entries.values().filter_map(|entry| entry.retry_at).filter(|at| *at > now).min()
    }

    /// Whether some address that we can dial is new, or was stable when last used.
    pub fn has_untried(&self) -> bool {
        self.entries.values().any(|entry| entry.colour > Colour::Dark && entry.tries == 0)
    }

    /// An address for a slot, from one of the sources that fill the fewest so far. Choosing the
    /// source first means that sending more addresses wins a peer no more slots.
    pub fn pick(
        &self,
        wanted: &Wanted<'_>,
        usable: impl Fn(&Address) -> bool,
        now: Instant,
        rng: &mut impl Rng,
    ) -> Option<(Address, Source)> {
        let load = |source: &Source| wanted.in_use.iter().filter(|used| **used == source).count();
        let mut by_source = BTreeMap::<&Source, Vec<_>>::new();
        for (address, entry) in &self.entries {
            let has_room =
                entry.source == Source::Trusted || load(&entry.source) < wanted.most_per_source;
            if entry.colour >= wanted.least && entry.is_ready(now) && has_room && usable(address) {
                by_source.entry(&entry.source).or_default().push((address, entry));
            }
        }
        let mut sources: Vec<_> = by_source.into_iter().collect();
        sources.shuffle(rng);
        let (source, mut offers) = sources.into_iter().min_by_key(|(source, _)| load(source))?;
        offers.shuffle(rng);
        let rank =
            |entry: &KnownHost| (Reverse(entry.tries), wanted.prefer_known.then_some(entry.colour));
        let (address, _) = offers.into_iter().max_by_key(|(_, entry)| rank(entry))?;
        Some((address.clone(), source.clone()))
    }

    /// Up to `count` addresses to probe: grey ones, and proven ones that are stale or have failed.
    pub fn due(
        &self,
        count: usize,
        usable: impl Fn(&Address) -> bool,
        now: Instant,
        unix_secs: u64,
        rng: &mut impl Rng,
    ) -> Vec<Address> {
        let in_doubt = |entry: &KnownHost| match entry.colour {
            Colour::Dark => false,
            Colour::Grey => true,
            _ => entry.failures > 0 || unix_secs.saturating_sub(entry.last_seen) > STALE_SECS,
        };
        let due = self.entries.iter().filter(|(a, e)| in_doubt(e) && e.is_ready(now) && usable(a));
        due.map(|(address, _)| address).choose_multiple(rng, count).into_iter().cloned().collect()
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
