//! `darkirc status`.

use serde_json::{Value, json};

use super::{Exit, Failure, connect, json_line, print};
use crate::cli::Arguments;
use crate::config::{Location, Source};
use crate::rpc::status::{self, STATUS, Status};

#[derive(Clone, Default, clap::Args)]
#[command(
    after_help = "Exit status: 0, or 1 if no node answers, or with --check 8 if it cannot deliver."
)]
pub(crate) struct StatusOptions {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Fail if the node cannot deliver a message now, and say why
    #[arg(long)]
    check: bool,
}

/// Prints how a running node is doing.
pub fn status(arguments: &Arguments, source: &Source) -> Result<(), Failure> {
    let StatusOptions { json, check } = arguments.status;
    let result = ask(&source.locate()).map_err(|why| Exit::Other.because(why))?;
    let status = Status::read(&result).map_err(|why| Exit::Other.because(why))?;
    print(&if json { json_line(&result) } else { status.to_string() })?;
    match status.obstacles().join("; ") {
        why if check && !why.is_empty() => {
            Err(Exit::CannotDeliver.because(format!("the node cannot deliver: {why}")))
        }
        _ => Ok(()),
    }
}

/// The port serves other users, and nodes of an earlier release. It is told nothing private.
fn ask(location: &Location) -> Result<Value, String> {
    match (connect(location), &location.rpc_listen) {
        (Ok(mut client), _) => {
            client.call(STATUS, json!([])).map_err(|why| format!("no status from the node: {why}"))
        }
        // Such a node tells its port nothing, so whatever answers there is not it.
        (Err(why), _) if location.is_owner_only && !location.is_listen_given => {
            Err(why.to_string())
        }
        (Err(_), Ok(address)) => status::ask(address),
        (Err(_), Err(why)) => Err(why.to_string()),
    }
}
