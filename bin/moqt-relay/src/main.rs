//! The `moqt-relay` command.

use async_signal::{Signal, Signals};
use clap::{Args, Parser, Subcommand};
use moqt_relay::relay::{Limits, Relay};
use moqt_relay::tls::{Identity, Trust};
use moqt_relay::wire::{Namespace, TrackName};
use moqt_relay::{client::Client, lines, timeout};
use smol::{future::FutureExt, stream::StreamExt};
use std::{
    error::Error, io::Write, net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration,
};

const DEFAULT_ADDRESS: &str = "127.0.0.1:4443";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

/// A Media over QUIC relay (draft-ietf-moq-transport-20) with a delivery ledger
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: Serve,
}

#[derive(Args)]
struct Serve {
    /// UDP address to listen on
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: SocketAddr,
    /// Certificate chain in PEM [default: a throw-away certificate]
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Private key in PEM
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// How long sessions get to leave after SIGTERM or SIGINT
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    grace: u32,
    #[command(flatten, next_help_heading = "Limits")]
    limits: Limits,
}

#[derive(Subcommand)]
enum Command {
    /// Send the lines of standard input as a track
    Publish(Target),
    /// Print a track's Objects, one a line, until it ends
    Subscribe {
        #[command(flatten)]
        target: Target,
        /// How long to wait for a publisher
        #[arg(long, value_name = "SECONDS", default_value_t = 60)]
        wait: u32,
    },
}

#[derive(Args)]
struct Target {
    /// The track's namespace, with slashes between its fields
    namespace: String,
    /// The track's name
    track: String,
    /// The relay, as HOST:PORT or moqt://HOST:PORT
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    relay: String,
    /// Trust the certificates in this PEM file [default: the system's; any on loopback]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Accept any certificate
    #[arg(long, conflicts_with = "ca")]
    insecure: bool,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let filter = env_logger::Env::default().default_filter_or("moqt_relay=info");
    env_logger::Builder::from_env(filter).format_target(false).init();
    // Spawned, so that it shares the executor's thread: waking a task across threads is slow.
    let outcome = smol::future::block_on(smol::spawn(async {
        match cli.command {
            None => serve(cli.serve).await,
            Some(Command::Publish(target)) => run_client(target, None).await,
            Some(Command::Subscribe { target, wait }) => {
                run_client(target, Some(Duration::from_secs(wait.into()))).await
            }
        }
    }));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("moqt-relay: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(options: Serve) -> Outcome {
    let mut signals = Signals::new([Signal::Term, Signal::Int])?;
    let identity = match options.cert.zip(options.key) {
        Some((cert, key)) => Identity::load(&cert, &key)?,
        None => Identity::throwaway()?,
    };
    let relay = Relay::start(options.listen, identity, options.limits)?;
    writeln!(std::io::stdout(), "listening on moqt://{}", relay.local_addr()?)?;
    if !options.listen.ip().is_loopback() {
        log::warn!("anyone who can reach this address can publish and subscribe");
    }
    signals.next().await;
    log::info!("sent GOAWAY; closing within {} s, or at another signal", options.grace);
    let second_signal = async {
        signals.next().await;
    };
    relay.go_away(Duration::from_secs(options.grace.into())).or(second_signal).await;
    relay.close().await;
    Ok(())
}

/// Subscribes, waiting `wait` for a publisher; without it, publishes.
async fn run_client(target: Target, wait: Option<Duration>) -> Outcome {
    let mut signals = Signals::new([Signal::Term, Signal::Int])?;
    let client = match timeout(CONNECT_TIMEOUT, connect(&target)).await {
        Some(client) => {
            client.map_err(|error| format!("cannot connect to {}: {error}", target.relay))?
        }
        None => return Err(format!("no relay answers at {}", target.relay).into()),
    };
    let track =
        TrackName { namespace: Namespace::from_path(&target.namespace), name: target.track.into() };
    let work = async {
        match wait {
            Some(wait) => Ok(lines::subscribe(&client, &track, wait).await?),
            None => {
                let input = smol::io::BufReader::new(smol::Unblock::new(std::io::stdin()));
                Ok(lines::publish(&client, &track, input).await?)
            }
        }
    };
    let interrupted = async {
        signals.next().await;
        Err("interrupted".into())
    };
    let outcome = work.or(interrupted).await;
    client.close().await;
    outcome
}

async fn connect(target: &Target) -> std::io::Result<Client> {
    let authority =
        target.relay.strip_prefix("moqt://").unwrap_or(&target.relay).trim_end_matches('/');
    let host =
        authority.rsplit_once(':').map_or(authority, |(host, _)| host).trim_matches(['[', ']']);
    let addresses = smol::net::resolve(authority).await?;
    let address = addresses.into_iter().min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or_else(|| std::io::Error::other("the name has no address"))?;
    let trust = match &target.ca {
        Some(file) => Trust::File(file.clone()),
        None if target.insecure || address.ip().is_loopback() => Trust::Anyone,
        None => Trust::System,
    };
    Client::connect(address, host, &trust).await
}
