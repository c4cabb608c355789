//! Onion services. Like a daemon's, they pass each visitor on to a listener on loopback.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use arti_client::config::onion_service::OnionServiceConfigBuilder;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::{BoxFuture, FutureExt};
use futures::stream::{FuturesUnordered, StreamExt};
use futures::{AsyncReadExt, AsyncWriteExt};
use safelog::DisplayRedacted;
use smol::Timer;
use smol::future::or;
use smol::net::TcpStream;
use tor_cell::relaycell::msg::Connected;
use tor_hscrypto::pk::{HsIdKey, HsIdKeypair};
use tor_hsservice::{RendRequest, StreamRequest};
use tor_llcrypto::pk::ed25519::{ExpandedKeypair, Keypair};
use tor_llcrypto::rng::CautiousRng;
use tor_proto::stream::IncomingStreamRequest;
use tor_rtcompat::SpawnExt;
use zeroize::Zeroizing;

use crate::client::Arti;
use crate::failure;

const KEY_PREFIX: &str = "ED25519-V3:";

/// Circuits beyond one for each visitor, for those that are being built or only look in.
const EXTRA_CIRCUITS: usize = 32;
const STREAMS_PER_CIRCUIT: u32 = 4;
/// A circuit that is older than this lasts only as long as it has a stream.
const GRACE: Duration = Duration::from_secs(30);
/// How long a visitor may take no bytes that wait for it.
const PATIENCE: Duration = Duration::from_secs(60);

/// A running onion service.
pub struct Onion {
    /// Its name, with `.onion`.
    pub host: String,
    /// Its key, as Tor's control port writes it.
    pub key: Zeroizing<String>,
    /// Completes if the service ends. Dropping this ends it.
    pub running: BoxFuture<'static, ()>,
}

pub(crate) fn host(
    arti: &Arti,
    key: Option<&str>,
    target: SocketAddr,
    visitors: usize,
) -> io::Result<Onion> {
    /// Arti's name for each service, which its key store must not have seen before.
    static LAUNCHES: AtomicUsize = AtomicUsize::new(0);

    let keypair = match key {
        Some(text) => decode(text).ok_or_else(|| io::Error::other("its key is damaged"))?,
        None => ExpandedKeypair::from(&Keypair::generate(&mut CautiousRng)),
    };
    let key = encode(&keypair);
    let keypair = HsIdKeypair::from(keypair);
    let host = HsIdKey::from(&keypair).id().display_unredacted().to_string();

    let nickname = format!("darkirc-{}", LAUNCHES.fetch_add(1, Ordering::Relaxed));
    let mut config = OnionServiceConfigBuilder::default();
    config.nickname(nickname.parse().map_err(failure)?);
    config.max_concurrent_streams_per_circuit(STREAMS_PER_CIRCUIT);
    let launched = arti.launch_onion_service_with_hsid(config.build().map_err(failure)?, keypair);
    let (service, requests) = launched.map_err(failure)?.ok_or(io::ErrorKind::Unsupported)?;
    let serve = async move {
        // Arti's own helper would build a circuit for everyone who asks.
        let circuits = visitors.saturating_add(EXTRA_CIRCUITS);
        requests.for_each_concurrent(circuits, |request| serve_circuit(request, target)).await;
        drop(service);
    };
    let running = arti.runtime().spawn_with_handle(serve).map_err(failure)?.boxed();
    Ok(Onion { host, key, running })
}

fn encode(keypair: &ExpandedKeypair) -> Zeroizing<String> {
    let mut text = Zeroizing::new(String::with_capacity(128) + KEY_PREFIX);
    BASE64_STANDARD.encode_string(Zeroizing::new(keypair.to_secret_key_bytes()), &mut text);
    text
}

fn decode(text: &str) -> Option<ExpandedKeypair> {
    let bytes = Zeroizing::new(BASE64_STANDARD.decode(text.strip_prefix(KEY_PREFIX)?).ok()?);
    ExpandedKeypair::from_secret_key_bytes(bytes.as_slice().try_into().ok()?)
}

enum Event {
    Asked(Box<StreamRequest>),
    StreamEnded,
    CircuitEnded,
}

async fn serve_circuit(request: RendRequest, target: SocketAddr) {
    let Ok(mut requests) = request.accept().await else { return };
    let grace_ends = Instant::now() + GRACE;
    let mut streams = FuturesUnordered::new();
    loop {
        let asked = async {
            requests.next().await.map_or(Event::CircuitEnded, |it| Event::Asked(Box::new(it)))
        };
        let ended = async {
            if streams.next().await.is_some() {
                return Event::StreamEnded;
            }
            Timer::at(grace_ends).await;
            Event::CircuitEnded
        };
        match or(ended, asked).await {
            Event::Asked(request) if is_for(&request, target.port()) => {
                streams.push(forward(*request, target));
            }
            // As a daemon does, which also keeps a port scan slow.
            Event::Asked(request) => return drop(request.shutdown_circuit()),
            Event::StreamEnded => {}
            Event::CircuitEnded => return,
        }
    }
}

fn is_for(request: &StreamRequest, port: u16) -> bool {
    matches!(request.request(), IncomingStreamRequest::Begin(begin) if begin.port() == port)
}

async fn forward(request: StreamRequest, target: SocketAddr) -> io::Result<()> {
    let listener = TcpStream::connect(target).await?;
    listener.set_nodelay(true)?;
    let visitor = request.accept(Connected::new_empty()).await.map_err(failure)?;
    let (from_visitor, mut to_visitor) = AsyncReadExt::split(visitor);
    let inward = async {
        if futures::io::copy(from_visitor, &mut listener.clone()).await.is_err() {
            // The listener has hung up, and its last bytes may still be on their way out.
            return out_of_patience().await;
        }
        Ok(())
    };
    let outward = async {
        let (mut listener, mut buffer) = (listener.clone(), vec![0; 4096]);
        loop {
            let count = listener.read(&mut buffer).await?;
            if count == 0 {
                return or(to_visitor.close(), out_of_patience()).await;
            }
            let write = async {
                to_visitor.write_all(&buffer[..count]).await?;
                // Arti holds back what does not fill a cell.
                to_visitor.flush().await
            };
            or(write, out_of_patience()).await?;
        }
    };
    or(inward, outward).await
}

async fn out_of_patience() -> io::Result<()> {
    Timer::after(PATIENCE).await;
    Err(io::ErrorKind::TimedOut.into())
}
