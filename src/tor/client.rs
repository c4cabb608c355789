//! The running client.

use std::fs::{self, DirBuilder};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arti_client::{BootstrapBehavior, StreamPrefs, TorClient};
use futures::future::{BoxFuture, FutureExt};
use futures::{AsyncRead, AsyncWrite};
use futures_rustls::rustls::crypto::ring;
use smol::Timer;
use smol::channel::{self, Sender};
use smol::lock::OnceCell;
use tor_rtcompat::ToplevelBlockOn;
use tor_rtcompat::smol::SmolRustlsRuntime;

use crate::clock::GuardsView;
use crate::progress::{self, Progress};
use crate::{Config, Onion, failure, onion};

/// The wait after a bootstrap that has failed. Each has tried many relays.
const BOOTSTRAP_RETRY: Duration = Duration::from_secs(30);

pub(crate) type Arti = TorClient<SmolRustlsRuntime>;

/// A byte stream through Tor.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// A Tor client. Dropping it ends its thread.
pub struct Tor {
    arti: Arc<Arti>,
    bootstrapped: Arc<OnceCell<()>>,
    _keeps_running: Sender<()>,
}

impl Tor {
    /// Starts to bootstrap, and calls `report` with the progress every second from then on.
    pub fn start(config: Config, report: Box<dyn Fn(Progress) + Send + Sync>) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&config.directory)?;
        // What Arti noted of the last run's services is of no use without their short-lived keys.
        let _ = fs::remove_dir_all(config.directory.join("state/hss"));
        // It fails only if the program has chosen a provider already.
        #[allow(
            deprecated,
            reason = "ring builds everywhere, but has no post-quantum key exchange"
        )]
        let _ = ring::default_provider().install_default();
        let runtime = SmolRustlsRuntime::create()?;
        let builder = TorClient::with_runtime(runtime.clone()).config(config.arti);
        let arti = builder.bootstrap_behavior(BootstrapBehavior::Manual).create_unbootstrapped();
        let arti = arti.map_err(failure)?;

        let bootstrapped = Arc::new(OnceCell::new());
        let (keeps_running, dropped) = channel::bounded(1);
        let work = run(arti.clone(), bootstrapped.clone(), report);
        let until_dropped = async move { dropped.recv().await.unwrap_or_default() };
        // Checking Tor's directory takes seconds, which would stall IRC on the node's thread.
        let thread = std::thread::Builder::new().name("tor".into());
        thread.spawn(move || runtime.block_on(smol::future::or(until_dropped, work)))?;
        Ok(Self { arti, bootstrapped, _keeps_running: keeps_running })
    }

    /// Completes once it knows enough of Tor's relays to build circuits.
    pub async fn until_bootstrapped(&self) {
        self.bootstrapped.wait().await;
    }

    /// Opens a stream on a circuit that no other stream shares. Tor resolves `host`.
    pub fn dial(&self, host: String, port: u16) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        async move {
            let mut preferences = StreamPrefs::new();
            preferences.isolate_every_stream();
            let stream = self.arti.connect_with_prefs((host, port), &preferences).await;
            Ok(Box::new(stream.map_err(failure)?) as _)
        }
        .boxed()
    }

    /// Forwards the same port of an onion service to `target`, for up to `visitors` at a time.
    /// `key` is as Tor's control port writes it. Without one, the service gets a new name.
    pub fn host(
        &self,
        key: Option<&str>,
        target: SocketAddr,
        visitors: usize,
    ) -> io::Result<Onion> {
        onion::host(&self.arti, key, target, visitors)
    }
}

async fn run(
    arti: Arc<Arti>,
    bootstrapped: Arc<OnceCell<()>>,
    report: Box<dyn Fn(Progress) + Send + Sync>,
) {
    let (failed, failures) = channel::bounded(1);
    let guards_view = OnceLock::new();
    let bootstrap = async {
        while let Err(error) = arti.bootstrap().await {
            let _ = failed.force_send(error);
            Timer::after(BOOTSTRAP_RETRY).await;
        }
        let _ = bootstrapped.set(()).await;
        if let Some(view) = GuardsView::ask(&arti).await {
            guards_view.get_or_init(|| view);
        }
    };
    futures::future::join(bootstrap, progress::watch(&arti, failures, &guards_view, report)).await;
}
