//! Runs the node's own state machines on a faulty network in virtual time.
//!
//! `simulate [SEEDS] [FIRST_SEED] [VARIANT]` exits non-zero, and prints the seed, if a run breaks
//! a promise. A variant switches a mechanism off, to show what it is needed for.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test, run as a program"
)]

mod check;
mod legacy;
mod node;
mod scenario;
mod world;

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};

use clap::Parser;
use parking_lot::Mutex;

use check::Tally;

/// Which mechanism is switched off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Variant {
    Whole,
    NoMonitor,
    NoRebroadcast,
    NoWithdrawal,
    NoTrailer,
}

#[derive(Parser)]
struct Args {
    #[arg(default_value_t = 300)]
    seeds: u64,
    #[arg(default_value_t = 0)]
    first_seed: u64,
    #[arg(value_enum, default_value_t = Variant::Whole)]
    variant: Variant,
    /// Prints every input that this host is given.
    #[arg(long)]
    trace: Option<usize>,
}

fn main() -> ExitCode {
    let Args { seeds, first_seed, variant, trace } = Args::parse();
    let (next, total, failed) =
        (AtomicU64::new(first_seed), Mutex::new(Tally::default()), AtomicU64::new(0));
    let work = || {
        let claim =
            || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&seed| seed < first_seed + seeds);
        for seed in std::iter::from_fn(claim) {
            let tally = scenario::run(seed, variant, trace);
            if let Some(problem) = tally.problems.first()
                && failed.fetch_add(1, Ordering::Relaxed) < 10
            {
                println!("seed {seed}: {problem}");
            }
            total.lock().add(&tally);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let failed = failed.into_inner();
    println!("{variant:?}: {failed} of {seeds} seeds failed\n{}", total.into_inner());
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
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
        small_seeds().any(|seed| scenario::run(seed, variant, None).get(promise) > 0)
    }

    #[test]
    fn every_promise_holds() {
        let mut total = Tally::default();
        for seed in small_seeds().take(30) {
            let tally = scenario::run(seed, Variant::Whole, None);
            assert!(tally.problems.is_empty(), "seed {seed}: {:?}", tally.problems);
            total.add(&tally);
        }
        assert!(total.get(Count::Recreated) > 0 && total.get(Count::Crashes) > 0, "{total}");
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
    fn without_withdrawal_cancelled_messages_are_shown() {
        assert!(breaks(Variant::NoWithdrawal, Count::CancelledButShown));
    }

    #[test]
    fn without_the_trailer_messages_are_shown_twice() {
        assert!(breaks(Variant::NoTrailer, Count::Duplicated));
    }
}
