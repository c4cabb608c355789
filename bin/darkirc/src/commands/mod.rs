//! `darkirc send`, `tail` and `status`: the subcommands that talk to a running node.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod send;
mod status;
mod tail;

use std::fmt::Write as _;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Value, json};

pub use self::send::{SendOptions, send};
pub(crate) use self::status::StatusOptions;
pub use self::status::status;
pub use self::tail::{TailOptions, tail};
use crate::config::Location;
use crate::logging::printable;
use crate::rpc::client::Client;
use crate::rpc::socket;
use crate::rpc::status::STATUS;

/// The pause between tries to reach a node that has gone away.
const RECONNECT: Duration = Duration::from_millis(250);

/// The exit statuses. 2 is for a wrong command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Other = 1,
    NoNode = 3,
    Refused = 4,
    Timeout = 5,
    Failed = 6,
    Unknown = 7,
    CannotDeliver = 8,
}

impl Exit {
    fn because(self, why: impl ToString) -> Failure {
        Failure { exit: self, why: why.to_string() }
    }
}

/// Why a command did not succeed.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Failure {
    exit: Exit,
    why: String,
}

impl Failure {
    /// The status to exit with.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(self.exit as u8)
    }
}

/// Connects to the owner's socket. The TCP port is no way out, since any user could be listening there.
fn connect(location: &Location) -> Result<Client, Failure> {
    let datastore = location.datastore.as_ref();
    let datastore =
        datastore.map_err(|why| Exit::Other.because(format!("{why}. Or give --datastore")))?;
    let path = socket::path_in(datastore).display().to_string();
    let mut client = Client::in_datastore(datastore).map_err(|error| {
        Exit::NoNode.because(match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => format!(
                "no node answers at {path}: start darkirc, or run this as its user and with its config"
            ),
            _ => format!("can't use {path}: {error}. Run this as the node's user"),
        })
    })?;
    if location.is_listen_given {
        let wanted = location.rpc_listen.as_ref().map_err(|why| Exit::Other.because(why))?;
        let status = client.call(STATUS, json!([])).map_err(|why| Exit::NoNode.because(why))?;
        if text(&status, "rpc_listen") != wanted.to_string() {
            let why =
                format!("the node at {path} is not the one at {wanted}: give its --datastore");
            return Err(Exit::NoNode.because(why));
        }
    }
    Ok(client)
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object.get(field).and_then(Value::as_str).unwrap_or_default()
}

/// JSON on one line, with nothing unescaped that steers a terminal or that some readers end a line at.
fn json_line(value: &Value) -> String {
    let mut line = String::new();
    for character in value.to_string().chars() {
        match character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            true => drop(write!(line, "\\u{:04x}", u32::from(character))),
            false => line.push(character),
        }
    }
    line + "\n"
}

/// Returns whether anybody still reads it.
fn print(output: &str) -> Result<bool, Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(output.as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Exit::Other.because(format!("can't write the output: {error}"))),
    }
}

fn remark(words: &str) {
    let _ = writeln!(io::stderr(), "darkirc: {}", printable(words));
}
