//! Fan-out of 1 KB Objects to 1, 10 and 100 subscribers, over raw QUIC and WebTransport: Objects
//! delivered per second of the relay's CPU time, its peak memory, and the delay it adds. Linux only.
//!
//! With `MOQ_RELAY` set to the path of `moq-relay`, that relay takes the same load in turn, and
//! the run fails unless ours meets its goal. `script/moqt-bench` sets this up.
//!
//! Arguments choose rows: `WebTransport Paced 10` runs the one that has all three.

mod direct;
mod load;
mod process;

use load::{Case, Load, Sample, Transport};
use process::RelayProcess;
use std::time::Duration;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ROUNDS: usize = 3;
/// With several subscribers, ours must beat moq-relay by this factor in CPU time and in memory.
/// With one, it must only not be worse.
const GOAL: f64 = 2.0;

/// The samples of one case. Without a reference, `theirs` is empty.
struct Row {
    case: Case,
    ours: Vec<Sample>,
    theirs: Vec<Sample>,
}

fn main() -> Result<()> {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let words: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let (costs, delays) =
        (cases(&[Load::Paced, Load::Burst], &words), cases(&[Load::Light], &words));
    if costs.is_empty() && delays.is_empty() {
        return Err(format!("no row has all of {words:?}").into());
    }
    smol::future::block_on(smol::spawn(async move {
        let reference = std::env::var("MOQ_RELAY").ok();
        let (missed, mut timed) = compare_costs(&costs, reference.as_deref()).await?;
        for case in delays {
            timed.push(take_turns(case, reference.as_deref()).await?);
        }
        compare_delays(&timed).await?;
        match missed {
            0 => Ok(()),
            _ => Err(format!("{missed} of {} rows missed the goal", costs.len()).into()),
        }
    }))
}

/// The cases with these loads whose row has all of `words`.
fn cases(loads: &[Load], words: &[String]) -> Vec<Case> {
    let mut cases = Vec::new();
    for transport in [Transport::Quic, Transport::WebTransport] {
        for &load in loads {
            cases.extend([1, 10, 100].map(|subscribers| Case { transport, load, subscribers }));
        }
    }
    let has = |case: &Case, word| {
        case.to_string().split(" | ").any(|cell| cell.eq_ignore_ascii_case(word))
    };
    cases.retain(|case| words.iter().all(|word| has(case, word)));
    cases
}

/// Prints the table of CPU time and memory, and returns how many rows missed the goal, and all of them.
async fn compare_costs(cases: &[Case], reference: Option<&str>) -> Result<(usize, Vec<Row>)> {
    if !cases.is_empty() {
        println!(
            "| Transport | Load | Subscribers | Objects per CPU-second | moq-relay | Ratio \
             | Peak MiB | moq-relay | Ratio | Goal |\n|---|---|--:|--:|--:|--:|--:|--:|--:|---|"
        );
    }
    let (mut missed, mut rows) = (0, Vec::new());
    for &case in cases {
        let Row { ours, theirs, .. } = rows.push_mut(take_turns(case, reference).await?);
        let (rate, peak) = (|s: &Sample| s.objects_per_cpu_second, |s: &Sample| s.peak_mib);
        let (our_rate, our_peak) = (median(ours, rate), median(ours, peak));
        if reference.is_none() {
            println!("| {case} | {our_rate:.0} | - | - | {our_peak:.1} | - | - | - |");
            continue;
        }
        let (their_rate, their_peak) = (median(theirs, rate), median(theirs, peak));
        let (speed, size) = (our_rate / their_rate, our_peak / their_peak);
        let goal = if case.subscribers > 1 { GOAL } else { 1.0 };
        let met = speed >= goal && size <= 1.0 / goal;
        missed += usize::from(!met);
        println!(
            "| {case} | {our_rate:.0} | {their_rate:.0} | {speed:.2} \
             | {our_peak:.1} | {their_peak:.1} | {size:.2} | {} |",
            if met { "met" } else { "MISSED" }
        );
    }
    Ok((missed, rows))
}

/// Prints the table of added delay: the time from the publisher's write to a subscriber's read,
/// less the median of that time with no relay between them.
async fn compare_delays(rows: &[Row]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    println!("\nDelay added to that of a direct connection:\n");
    println!(
        "| Transport | Load | Subscribers | Median ms | moq-relay | 99th percentile ms | moq-relay |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|");
    for Row { case, ours, theirs } in rows {
        let Some(interval) = case.load.interval() else { continue };
        let direct = percentile(direct::delays(interval).await?, 50);
        let added = |samples: &[Sample], rank| {
            let delays: Vec<_> = samples.iter().flat_map(|s| &s.delays_ms).copied().collect();
            if delays.is_empty() {
                "-".into()
            } else {
                format!("{:.2}", percentile(delays, rank) - direct)
            }
        };
        let cells = [50, 99].map(|rank| format!("{} | {}", added(ours, rank), added(theirs, rank)));
        println!("| {case} | {} |", cells.join(" | "));
    }
    Ok(())
}

async fn take_turns(case: Case, reference: Option<&str>) -> Result<Row> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(measure(case, None).await?);
        if reference.is_some() {
            theirs.push(measure(case, reference).await?);
        }
    }
    Ok(Row { case, ours, theirs })
}

async fn measure(case: Case, reference: Option<&str>) -> Result<Sample> {
    let run = async { load::drive(&RelayProcess::start(reference).await?, case).await };
    let outcome = moqt_relay::timeout(Duration::from_secs(60), run).await;
    let outcome = outcome.unwrap_or_else(|| Err("it stalled or lost Objects".into()));
    outcome
        .map_err(|error| format!("{} at {case}: {error}", reference.unwrap_or("moqt-relay")).into())
}

fn median(samples: &[Sample], field: impl Fn(&Sample) -> f64) -> f64 {
    percentile(samples.iter().map(field).collect(), 50)
}

/// The least value that `rank` per cent of `values` do not exceed.
fn percentile(mut values: Vec<f64>, rank: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    let place = (values.len() * rank).div_ceil(100).saturating_sub(1);
    values.get(place).copied().unwrap_or(f64::NAN)
}
