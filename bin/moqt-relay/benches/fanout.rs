//! Fan-out of 1 KB Objects to 1, 10 and 100 subscribers: Objects delivered per second of the
//! relay's CPU time, and its peak memory. Linux only.
//!
//! With `MOQ_RELAY` set to the path of `moq-relay`, that relay takes the same load in turn, and
//! the run fails if it does better. `script/moqt-bench` sets this up.

use moqt_relay::client::Client;
use moqt_relay::relay::Limits;
use moqt_relay::wire::object::{Object, Subgroup};
use moqt_relay::wire::{Location, Message, Namespace, TrackName, message, params::Params, vi};
use moqt_relay::{timeout, tls::Trust};
use smol::process::{Child, Command, Stdio};
use smol::{Timer, future::FutureExt, stream::StreamExt};
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const PAYLOAD: &[u8] = &[0x5A; 1000];
const GROUP_SIZE: u64 = 50;
const RUN_TIME: Duration = Duration::from_secs(4);
const ROUNDS: usize = 3;
/// Linux reports CPU time in hundredths of a second on every architecture in use.
const TICKS_PER_SECOND: f64 = 100.0;

/// In either load a Group starts only when every subscriber has the whole of the one before.
#[derive(Debug, Clone, Copy)]
enum Load {
    /// An Object every millisecond, as live media arrives.
    Paced,
    /// A Group at a time, as fast as it is delivered.
    Burst,
}

struct Sample {
    objects_per_cpu_second: f64,
    peak_mib: f64,
}

fn main() -> Result<()> {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        return Ok(());
    }
    smol::future::block_on(smol::spawn(compare(std::env::var("MOQ_RELAY").ok())))
}

async fn compare(reference: Option<String>) -> Result<()> {
    println!("| Load | Subscribers | Objects per CPU-second | Peak MiB | moq-relay | Peak MiB |");
    println!("|---|--:|--:|--:|--:|--:|");
    let mut behind = false;
    for load in [Load::Paced, Load::Burst] {
        for subscribers in [1, 10, 100] {
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                ours.push(measure(None, load, subscribers).await?);
                if let Some(program) = &reference {
                    theirs.push(measure(Some(program), load, subscribers).await?);
                }
            }
            let (ours, theirs) = (median(&ours), median(&theirs));
            let cells = |sample: &Option<Sample>| match sample {
                Some(s) => format!("{:.0} | {:.1}", s.objects_per_cpu_second, s.peak_mib),
                None => "- | -".into(),
            };
            println!("| {load:?} | {subscribers} | {} | {} |", cells(&ours), cells(&theirs));
            behind |= ours.zip(theirs).is_some_and(|(ours, theirs)| {
                ours.objects_per_cpu_second < theirs.objects_per_cpu_second
                    || ours.peak_mib > theirs.peak_mib
            });
        }
    }
    if behind { Err("moq-relay did better in at least one row".into()) } else { Ok(()) }
}

fn median(samples: &[Sample]) -> Option<Sample> {
    let middle = |field: fn(&Sample) -> f64| {
        let mut values: Vec<_> = samples.iter().map(field).collect();
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied()
    };
    Some(Sample {
        objects_per_cpu_second: middle(|s| s.objects_per_cpu_second)?,
        peak_mib: middle(|s| s.peak_mib)?,
    })
}

/// Starts our relay, or `reference` with a cache of the same size.
fn start(reference: Option<&str>) -> Result<(Child, SocketAddr)> {
    let address = UdpSocket::bind("127.0.0.1:0")?.local_addr()?;
    let mut command = Command::new(reference.unwrap_or(env!("CARGO_BIN_EXE_moqt-relay")));
    command.args(["--listen", &address.to_string()]);
    if reference.is_some() {
        command.args(["--listen-tls-generate", "localhost", "--auth-public", "**"]);
        command.args(["--cache-capacity", &Limits::DEFAULT.track_cache_size.to_string()]);
        command.args(["--log-level", "error"]);
    }
    Ok((command.stdout(Stdio::null()).kill_on_drop(true).spawn()?, address))
}

async fn measure(reference: Option<&str>, load: Load, subscribers: u64) -> Result<Sample> {
    let (relay, address) = start(reference)?;
    let run = timeout(Duration::from_secs(60), drive(relay.id(), address, load, subscribers));
    run.await.ok_or("the relay stalled or lost Objects")?
}

async fn drive(pid: u32, address: SocketAddr, load: Load, subscribers: u64) -> Result<Sample> {
    let track = TrackName { namespace: Namespace::from_path("bench"), name: "track".into() };
    let connect = || Client::connect(address, "localhost", &Trust::Anyone);
    let publisher = connect().await?;
    let mut announcement = publisher.publish_namespace(&track.namespace).await?;
    announcement.reply().await?;
    let (report, reports) = smol::channel::unbounded();
    let mut readers = Vec::new();
    let send = async {
        for _ in 0..subscribers {
            let client = connect().await?;
            let mut request = client.subscribe(&track, Params::default()).await?;
            let Message::SubscribeOk(_) = request.reply().await? else {
                return Err("SUBSCRIBE was refused".into());
            };
            let report = report.clone();
            readers.push(smol::spawn(async move {
                let _held = request;
                while report.try_send(read_group(&client).await).is_ok() {}
            }));
        }
        let (started, cpu_before, mut group) = (Instant::now(), cpu_seconds(pid)?, 0);
        while started.elapsed() < RUN_TIME {
            send_group(&publisher, group, load).await?;
            for _ in 0..subscribers {
                reports.recv().await??;
            }
            group += 1;
        }
        let delivered = (group * GROUP_SIZE * subscribers) as f64;
        Ok(Sample {
            objects_per_cpu_second: delivered / (cpu_seconds(pid)? - cpu_before),
            peak_mib: peak_mib(pid)?,
        })
    };
    send.or(accept_subscriptions(&publisher)).await
}

async fn accept_subscriptions(publisher: &Client) -> Result<Sample> {
    let mut held = Vec::new();
    loop {
        let (mut request, first) = publisher.accept_request().await?;
        if let Message::Subscribe(_) = first {
            let ok = message::SubscribeOk {
                track_alias: vi(0),
                parameters: Vec::new(),
                track_properties: Vec::new(),
            };
            request.send(&Message::SubscribeOk(ok)).await?;
        }
        held.push(request);
    }
}

async fn send_group(publisher: &Client, group: u64, load: Load) -> Result<()> {
    let header = Subgroup {
        group,
        id: Some(0),
        ends_group: true,
        first_object: true,
        ..Subgroup::default()
    };
    let mut stream = publisher.open_subgroup(header).await?;
    let mut clock = Timer::interval(Duration::from_millis(1));
    for id in 0..GROUP_SIZE {
        if let Load::Paced = load {
            clock.next().await;
        }
        stream.write(&Object::new(Location::new(group, id), Some(0), PAYLOAD.into())).await?;
    }
    Ok(())
}

/// Reads one Group, and fails unless all of it arrives intact.
async fn read_group(client: &Client) -> Result<()> {
    let (mut stream, mut intact) = (client.accept_subgroup().await?, 0);
    while let Some(object) = stream.next().await? {
        intact += u64::from(object.payload == PAYLOAD);
    }
    if intact == GROUP_SIZE { Ok(()) } else { Err(format!("a Group had {intact} Objects").into()) }
}

/// User and system time of all threads.
fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit_once(')').ok_or("unexpected /proc/PID/stat")?.1.split_whitespace();
    let ticks: std::result::Result<f64, _> = fields.skip(11).take(2).map(str::parse::<f64>).sum();
    Ok(ticks? / TICKS_PER_SECOND)
}

fn peak_mib(pid: u32) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(kib.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}
