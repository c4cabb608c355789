//! One publisher and its subscribers, all in this process and so on one clock.

use crate::{Result, process::RelayProcess};
use bytes::Bytes;
use moqt_relay::wire::object::{Object, Subgroup};
use moqt_relay::wire::{Location, Message, Namespace, TrackName, message, params::Params, vi};
use moqt_relay::{client::Client, tls::Trust};
use smol::{Timer, future::FutureExt, stream::StreamExt};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub const PAYLOAD_SIZE: usize = 1000;
const FILLING: [u8; PAYLOAD_SIZE - 8] = [0x5A; _];
const GROUP_SIZE: usize = 50;
const RUN_TIME: Duration = Duration::from_secs(4);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Debug, Clone, Copy)]
pub enum Transport {
    Quic,
    WebTransport,
}

/// In every load a Group starts only when every subscriber has the whole of the one before.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Load {
    /// An Object every 10 ms, so that none queues behind another.
    Light,
    /// An Object every millisecond, as live media arrives.
    Paced,
    /// A Group at a time, as fast as it is delivered.
    Burst,
}

impl Load {
    /// The time from one Object to the next, unless they come in bursts.
    pub fn interval(self) -> Option<Duration> {
        match self {
            Self::Light => Some(Duration::from_millis(10)),
            Self::Paced => Some(Duration::from_millis(1)),
            Self::Burst => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Case {
    pub transport: Transport,
    pub load: Load,
    pub subscribers: usize,
}

/// The first cells of its row.
impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let transport = match self.transport {
            Transport::Quic => "QUIC",
            Transport::WebTransport => "WebTransport",
        };
        write!(f, "{transport} | {:?} | {}", self.load, self.subscribers)
    }
}

pub struct Sample {
    pub objects_per_cpu_second: f64,
    pub peak_mib: f64,
    /// Unless they come in bursts, each Object's time to each subscriber. The first Group is left out.
    pub delays_ms: Vec<f64>,
}

/// A payload that starts with the time.
pub fn payload() -> Bytes {
    [&START.elapsed().as_secs_f64().to_be_bytes()[..], &FILLING].concat().into()
}

/// How long ago `payload` was made, if it is intact.
pub fn age_ms(payload: &[u8]) -> Option<f64> {
    let (made, filling) = payload.split_first_chunk()?;
    (filling == FILLING)
        .then(|| (START.elapsed().as_secs_f64() - f64::from_be_bytes(*made)) * 1000.0)
}

pub async fn drive(relay: &RelayProcess, case: Case) -> Result<Sample> {
    let track = TrackName { namespace: Namespace::from_path("bench"), name: "track".into() };
    let url = match case.transport {
        Transport::Quic => format!("moqt://{}/", relay.address),
        Transport::WebTransport => format!("https://{}/", relay.address),
    };
    let connect = || Client::connect_url(&url, &Trust::Anyone);
    let publisher = connect().await?;
    let mut announcement = publisher.publish_namespace(&track.namespace).await?;
    announcement.reply().await?;
    let (report, reports) = smol::channel::unbounded();
    let mut readers = Vec::new();
    let send = async {
        for _ in 0..case.subscribers {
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
        let (started, cpu_before) = (Instant::now(), relay.cpu_seconds()?);
        let (mut group, mut delivered, mut delays_ms) = (0, 0, Vec::new());
        while started.elapsed() < RUN_TIME {
            send_group(&publisher, group, case.load).await?;
            for _ in 0..case.subscribers {
                let delays = reports.recv().await??;
                delivered += delays.len();
                if case.load != Load::Burst && group > 0 {
                    delays_ms.extend(delays);
                }
            }
            group += 1;
        }
        Ok(Sample {
            objects_per_cpu_second: delivered as f64 / (relay.cpu_seconds()? - cpu_before),
            peak_mib: relay.peak_mib()?,
            delays_ms,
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
    let mut clock = load.interval().map(Timer::interval);
    for id in 0..GROUP_SIZE as u64 {
        if let Some(clock) = &mut clock {
            clock.next().await;
        }
        stream.write(&Object::new(Location::new(group, id), Some(0), payload())).await?;
    }
    Ok(())
}

/// Reads one Group and returns its Objects' delays. Fails unless all of it arrives intact.
async fn read_group(client: &Client) -> Result<Vec<f64>> {
    let (mut stream, mut delays) =
        (client.accept_subgroup().await?, Vec::with_capacity(GROUP_SIZE));
    while let Some(object) = stream.next().await? {
        delays.extend(age_ms(&object.payload));
    }
    match delays.len() {
        GROUP_SIZE => Ok(delays),
        intact => Err(format!("a Group had {intact} Objects").into()),
    }
}
