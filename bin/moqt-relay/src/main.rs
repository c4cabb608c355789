//! The `moqt-relay` command.

mod command;

use clap::error::{ContextKind, ContextValue};
use clap::{Parser, Subcommand};
use command::{client, serve, token};
use std::{process::ExitCode, time::Duration};

/// A Media over QUIC relay (draft-ietf-moq-transport-20) with a delivery ledger
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Send the lines of standard input as a track
    Publish(client::Target),
    /// Print a track's Objects, one a line, until it ends
    Subscribe {
        #[command(flatten)]
        target: client::Target,
        /// How long to wait for a publisher
        #[arg(long, value_name = "SECONDS", default_value_t = 60)]
        wait: u32,
    },
    /// Print a token, or make the key that signs tokens
    Token(token::Options),
}

/// clap quotes an argument that it cannot place, and that may be a token or a URL with one.
fn without_tokens(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand]
    {
        // Every JWT starts with these letters, which encode `{"`.
        if let Some(ContextValue::String(text)) = error.get(kind)
            && let Some((before, _)) = text.split_once("jwt=").or(text.split_once("eyJ"))
        {
            error.insert(kind, ContextValue::String(format!("{before}…")));
            error.remove(ContextKind::Suggested);
        }
    }
    error
}

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| without_tokens(error).exit());
    let filter = env_logger::Env::default().default_filter_or("moqt_relay=info");
    env_logger::Builder::from_env(filter).format_target(false).init();
    // Spawned, so that it shares the executor's thread: waking a task across threads is slow.
    let outcome = smol::future::block_on(smol::spawn(async {
        match cli.command {
            None => serve::run(cli.serve).await,
            Some(Command::Token(options)) => token::run(options),
            Some(Command::Publish(target)) => client::run(target, None).await,
            Some(Command::Subscribe { target, wait }) => {
                client::run(target, Some(Duration::from_secs(wait.into()))).await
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
