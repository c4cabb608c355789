//! Running the relay: its options, its signals and its certificate.

use super::{DEFAULT_ADDRESS, Outcome};
use async_signal::{Signal, Signals};
use clap::value_parser;
use moqt_relay::relay::{Limits, Relay, Settings};
use moqt_relay::{monitor, tls::Identity, tls::Trust, token::Key};
use smol::{Timer, future::FutureExt, net::TcpListener, stream::StreamExt};
use std::io::{self, Write};
use std::time::{Duration, SystemTime};
use std::{convert::Infallible, net::SocketAddr, path::PathBuf};

#[derive(clap::Args)]
pub struct Options {
    /// UDP address to listen on, for raw QUIC and WebTransport
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: SocketAddr,
    /// Certificate chain in PEM, read again at SIGHUP [default: a throw-away certificate]
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Private key in PEM
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// Require tokens signed with this key, which `token --new-key` makes [default: open to all]
    #[arg(long, value_name = "FILE")]
    auth_key: Option<PathBuf>,
    /// TCP address for GET /metrics and GET /health [default: none]
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<SocketAddr>,
    /// How long sessions get to leave after SIGTERM or SIGINT
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    grace: u32,
    /// How long after its last packet a publisher, subscriber or upstream is given up
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..=3600),
        default_value_t = Settings::default().peer_timeout.as_secs())]
    peer_timeout: u64,
    /// Ask this relay for tracks: moqt://HOST:PORT or https://HOST:PORT, with ?jwt=TOKEN if it needs
    /// one. May be repeated
    #[arg(long, value_name = "URL")]
    upstream: Vec<String>,
    /// Trust the upstreams' certificates in this PEM file [default: the system's; any on loopback]
    #[arg(long, value_name = "FILE", requires = "upstream")]
    upstream_ca: Option<PathBuf>,
    /// Accept any certificate from an upstream
    #[arg(long, requires = "upstream", conflicts_with = "upstream_ca")]
    upstream_insecure: bool,
    /// How long subscribers are kept once a track has lost every upstream
    #[arg(long, value_name = "SECONDS", default_value_t = Settings::default().upstream_grace.as_secs())]
    upstream_grace: u64,
    #[command(flatten, next_help_heading = "Limits")]
    limits: Limits,
    /// Most requests, and most data streams, that one session may have open
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(8..=65536),
        default_value_t = Settings::default().max_streams)]
    max_streams: u32,
}

impl Options {
    fn settings(&self) -> io::Result<Settings> {
        let mut settings = Settings::default();
        settings.peer_timeout = Duration::from_secs(self.peer_timeout);
        settings.max_streams = self.max_streams;
        settings.key = self.auth_key.as_deref().map(Key::load).transpose()?;
        settings.upstreams =
            self.upstream.iter().map(|url| url.parse()).collect::<Result<_, _>>()?;
        let anyone = self.upstream_insecure.then_some(Trust::Anyone);
        settings.upstream_trust = self.upstream_ca.clone().map(Trust::File).or(anyone);
        settings.upstream_grace = Duration::from_secs(self.upstream_grace);
        Ok(settings)
    }

    /// The operator's certificate, if there is one.
    fn load_identity(&self) -> Option<io::Result<Identity>> {
        Some(Identity::load(self.cert.as_ref()?, self.key.as_ref()?))
    }
}

pub async fn run(options: Options) -> Outcome {
    let mut signals = Signals::new([Signal::Term, Signal::Int])?;
    let hangups = Signals::new([Signal::Hup])?;
    let identity = options.load_identity().unwrap_or_else(Identity::throwaway)?;
    let hash = identity.hash();
    let relay =
        Relay::start_with(options.listen, identity, options.limits.clone(), options.settings()?)?;
    let mut greeting = format!("listening on moqt://{}\n", relay.local_addr()?);
    if options.cert.is_none() {
        greeting += &format!("certificate hash: {hash}\n");
    }
    let mut listener = None;
    if let Some(address) = options.metrics_listen {
        let bound = TcpListener::bind(address).await;
        let bound =
            bound.map_err(|error| format!("cannot listen on {address} for metrics: {error}"))?;
        greeting += &format!("metrics: http://{}\n", listener.insert(bound).local_addr()?);
    }
    // In one write, since a script may close the pipe once it has the first line.
    io::stdout().write_all(greeting.as_bytes())?;
    if options.auth_key.is_none() && !options.listen.ip().is_loopback() {
        log::warn!("anyone who can reach this address can publish and subscribe; see --auth-key");
    }
    let monitor = async {
        match listener {
            Some(listener) => monitor::serve(listener, &relay).await,
            None => std::future::pending().await,
        }
    };
    let chores = monitor.or(reload(&relay, &options, hangups)).or(renew(&relay, &options));
    let until_stopped = async {
        signals.next().await;
        log::info!("sent GOAWAY; closing within {} s, or at another signal", options.grace);
        let second_signal = async {
            signals.next().await;
        };
        relay.go_away(Duration::from_secs(options.grace.into())).or(second_signal).await;
    };
    until_stopped.or(async { match chores.await {} }).await;
    relay.close().await;
    Ok(())
}

/// Reads the operator's certificate again at each SIGHUP.
async fn reload(relay: &Relay, options: &Options, mut hangups: Signals) -> Infallible {
    while hangups.next().await.is_some() {
        match options.load_identity().map(|identity| relay.set_identity(identity?)) {
            Some(Ok(())) => log::info!("reloaded the certificate"),
            Some(Err(error)) => log::error!("keeping the old certificate: {error}"),
            None => log::info!("there is no --cert to reload"),
        }
    }
    std::future::pending().await
}

/// Replaces a throw-away certificate before it expires. It goes by the wall clock, as clients do.
async fn renew(relay: &Relay, options: &Options) -> Infallible {
    let mut made = SystemTime::now();
    while options.cert.is_none() {
        Timer::after(Duration::from_secs(10)).await;
        if !Identity::is_due(made, SystemTime::now()) {
            continue;
        }
        let renewed = Identity::throwaway().and_then(|identity| {
            let hash = identity.hash();
            relay.set_identity(identity).map(|()| hash)
        });
        match renewed {
            Ok(hash) => {
                made = SystemTime::now();
                log::warn!("renewed the throw-away certificate; clients must now pin {hash}");
                let _ = writeln!(io::stdout(), "certificate hash: {hash}");
            }
            Err(error) => log::error!("cannot renew the throw-away certificate: {error}"),
        }
    }
    std::future::pending().await
}
