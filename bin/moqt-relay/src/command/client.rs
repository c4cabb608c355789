//! `publish` and `subscribe`.

use super::{DEFAULT_ADDRESS, Outcome};
use async_signal::{Signal, Signals};
use moqt_relay::tls::{CertificateHash, Trust};
use moqt_relay::wire::{Namespace, TrackName};
use moqt_relay::{address::Address, client::Client, lines, timeout};
use smol::{future::FutureExt, stream::StreamExt};
use std::{io, path::PathBuf, time::Duration};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Target {
    /// The track's namespace, with slashes between its fields
    namespace: String,
    /// The track's name
    track: String,
    /// The relay: HOST:PORT or moqt://HOST:PORT for raw QUIC, https://HOST:PORT for WebTransport.
    /// Add ?jwt=TOKEN if it needs one
    #[arg(long, value_name = "URL", default_value = DEFAULT_ADDRESS)]
    relay: String,
    /// Trust the certificates in this PEM file [default: the system's; any on loopback]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Accept only the certificate with this SHA-256, as a relay prints it
    #[arg(long, value_name = "HEX", conflicts_with_all = ["ca", "insecure"])]
    cert_hash: Option<CertificateHash>,
    /// Accept any certificate
    #[arg(long, conflicts_with = "ca")]
    insecure: bool,
}

/// Subscribes, waiting `wait` for a publisher; without it, publishes.
pub async fn run(target: Target, wait: Option<Duration>) -> Outcome {
    let mut signals = Signals::new([Signal::Term, Signal::Int])?;
    let address: Address = target.relay.parse()?;
    let client = timeout(CONNECT_TIMEOUT, connect(&target, &address))
        .await
        .ok_or_else(|| format!("no relay answers at {address}"))?
        .map_err(|error| format!("cannot connect to {address}: {error}"))?;
    let track =
        TrackName { namespace: Namespace::from_path(&target.namespace), name: target.track.into() };
    let work = async {
        let outcome = match wait {
            Some(wait) => lines::subscribe(&client, &track, wait).await,
            None => {
                let input = smol::io::BufReader::new(smol::Unblock::new(io::stdin()));
                lines::publish(&client, &track, input).await
            }
        };
        // A stream's error does not say why its session was closed.
        outcome.map_err(|error| match client.session.transport().close_reason() {
            Some(reason) => reason.to_string().replace(char::is_control, " ").into(),
            None => error.into(),
        })
    };
    let interrupted = async {
        signals.next().await;
        Err("interrupted".into())
    };
    let outcome = work.or(interrupted).await;
    client.close().await;
    outcome
}

async fn connect(target: &Target, address: &Address) -> io::Result<Client> {
    if let Some(hash) = target.cert_hash {
        return Client::connect_pinned(&target.relay, hash).await;
    }
    let socket = address.resolve().await?;
    let trust = match &target.ca {
        Some(file) => Trust::File(file.clone()),
        None if target.insecure || socket.ip().is_loopback() => Trust::Anyone,
        None => Trust::System,
    };
    Client::connect_at(address, socket, &trust).await
}
