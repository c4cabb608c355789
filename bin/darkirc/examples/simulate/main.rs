//! Runs the node's own state machines on a faulty network in virtual time.
//!
//! `simulate [SEEDS] [FIRST_SEED] [VARIANT]` exits non-zero, and prints the seed, if a run breaks
//! a promise. A variant switches a mechanism off, to show what it is needed for. With `--spies` it
//! measures instead how often spies name the author of a message, and with `--pairs` it follows
//! two invited contacts. With `--spread` it measures how messages cross a large network.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test, run as a program"
)]

mod check;
mod disk;
mod island;
mod legacy;
mod liars;
mod node;
#[cfg(test)]
mod onion;
mod pairs;
#[cfg(test)]
mod pastes;
mod scenario;
mod spies;
mod spread;
mod world;

use std::ops::Range;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};

use clap::Parser;
use parking_lot::Mutex;

use check::Tally;

/// Which mechanism is switched off, or what else goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Variant {
    Whole,
    NoMonitor,
    NoRebroadcast,
    NoTrailer,
    /// No peer counts as dialled, so a delivered message is never made anew.
    NoConfirmation,
    /// Invited contacts switch their receipts off. Only for `--pairs`.
    NoReceipts,
    /// Every message goes to every peer at once.
    Flood,
    /// Disks tear writes, flip bits, fail syncs and fill up.
    BadDisks,
}

#[derive(Parser)]
struct Args {
    #[arg(default_value_t = 300)]
    seeds: u64,
    #[arg(default_value_t = 0)]
    first_seed: u64,
    #[arg(value_enum, default_value_t = Variant::Whole)]
    variant: Variant,
    /// Prints every input that this host is given, and the records that each changes.
    #[arg(long)]
    trace: Option<usize>,
    /// Sets spies on this many messages for each kind of network, in place of the seeds.
    #[arg(long)]
    spies: Option<usize>,
    /// Each seed is two invited contacts over some weeks, in place of a network over an hour.
    #[arg(long)]
    pairs: bool,
    /// Times messages across a network of this many nodes over Tor, in place of the seeds.
    #[arg(long, value_name = "NODES")]
    spread: Option<usize>,
    /// The messages a minute on that network. Each rate is a run.
    #[arg(long, value_delimiter = ',', default_value = "20", requires = "spread")]
    rates: Vec<u64>,
    /// For how long they are written.
    #[arg(long, default_value_t = 3, requires = "spread")]
    minutes: u64,
}

fn main() -> ExitCode {
    let Args { seeds, first_seed, variant, trace, spies, pairs, spread, rates, minutes } =
        Args::parse();
    let holds = match (spies, spread) {
        (Some(messages), _) => spies::report(messages, first_seed, variant),
        (_, Some(nodes)) => spread::report(nodes, &rates, minutes, first_seed),
        _ if pairs => pairs::report(first_seed..first_seed + seeds, variant),
        _ => check_seeds(first_seed..first_seed + seeds, variant, trace),
    };
    if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// One seed in four is an island.
fn run(seed: u64, variant: Variant, trace: Option<usize>) -> Tally {
    if seed % 4 == 3 {
        island::run(seed, variant, trace)
    } else {
        scenario::run(seed, variant, trace)
    }
}

fn check_seeds(seeds: Range<u64>, variant: Variant, trace: Option<usize>) -> bool {
    let (total, failed) = (Mutex::new(Tally::default()), AtomicU64::new(0));
    in_parallel(seeds.clone(), |seed| {
        let tally = run(seed, variant, trace);
        if let Some(problem) = tally.problems.first()
            && failed.fetch_add(1, Ordering::Relaxed) < 10
        {
            println!("seed {seed}: {problem}");
        }
        total.lock().add(&tally);
    });
    let failed = failed.into_inner();
    println!("{variant:?}: {failed} of {} seeds failed\n{}", seeds.count(), total.into_inner());
    failed == 0
}

fn in_parallel(numbers: Range<u64>, work: impl Fn(u64) + Sync) {
    let numbers = Mutex::new(numbers);
    let claim = || numbers.lock().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| std::iter::from_fn(claim).for_each(&work));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::check::Count;
    use super::*;

    /// Larger networks are too slow for an unoptimised build.
    fn small_seeds() -> impl Iterator<Item = u64> {
        (0..2000).filter(|&seed| scenario::size(seed) <= 5)
    }

    fn breaks(variant: Variant, promise: Count) -> bool {
        small_seeds().any(|seed| run(seed, variant, None).get(promise) > 0)
    }

    #[test]
    fn every_promise_holds() {
        let mut total = Tally::default();
        for seed in small_seeds().take(30) {
            let tally = run(seed, Variant::Whole, None);
            assert!(tally.problems.is_empty(), "seed {seed}: {:?}", tally.problems);
            total.add(&tally);
        }
        assert!(total.get(Count::Recreated) > 0 && total.get(Count::Crashes) > 0, "{total}");
    }

    #[test]
    fn on_bad_disks_only_reported_damage_loses_a_message() {
        for seed in small_seeds().take(15) {
            let tally = run(seed, Variant::BadDisks, None);
            assert!(tally.problems.is_empty(), "seed {seed}: {:?}", tally.problems);
        }
    }

    #[test]
    fn invited_contacts_lose_nothing_unless_they_switch_receipts_off() {
        let counts: Vec<_> = (0..3).map(|seed| pairs::run(seed, Variant::Whole)).collect();
        assert!(counts.iter().all(|it| it.breaches() == 0 && it.get("shown") > 0));
        assert!((0..20).any(|seed| pairs::run(seed, Variant::NoReceipts).get("Missing") > 0));
    }

    #[test]
    fn a_seed_replays_exactly() {
        let seed = small_seeds().next().unwrap();
        assert_eq!(
            scenario::run(seed, Variant::Whole, None),
            scenario::run(seed, Variant::Whole, None)
        );
    }

    #[test]
    fn without_rebroadcast_messages_go_missing() {
        assert!(breaks(Variant::NoRebroadcast, Count::Missing));
    }

    #[test]
    fn without_confirmation_messages_stay_on_their_island() {
        assert!(breaks(Variant::NoConfirmation, Count::Stranded));
    }

    #[test]
    fn a_spy_names_the_author_of_a_flood_but_not_of_what_left_on_a_spare() {
        let network = spies::Network { spy_percent: 10, ours_percent: 30, has_spares: true };
        let recall =
            |variant| spies::recall(network, spies::Attack::Listen, 10, 0, variant).first_sender;
        assert!(recall(Variant::Flood) >= 0.7 && recall(Variant::Whole) <= 0.1);
    }

    #[test]
    fn without_the_trailer_messages_are_shown_twice() {
        assert!(breaks(Variant::NoTrailer, Count::Duplicated));
    }
}
