//! `darkirc tail`.

use serde_json::{Value, json};

use super::{Exit, Failure, RECONNECT, connect, json_line, print, remark, text};
use crate::chat::Reference;
use crate::config::{Location, Source};
use crate::logging::printable;
use crate::rpc::client::{CallError, Client};
use crate::rpc::request::RpcError;
use crate::timestamp::format_time;

const EXIT_STATUSES: &str = "\
It runs until it is ended, also across a restart of the node. Exit status:
  0  the output was closed
  1  the config cannot be read, or the output cannot be written
  2  the command line is wrong
  3  no node answers at the start
  4  the node does not know the target or the id, or the target has lost its key";

/// The arguments of `darkirc tail`.
#[derive(Clone, clap::Args)]
#[command(after_help = EXIT_STATUSES)]
pub struct TailOptions {
    /// A contact, or a channel in quotes, such as '#dev' [default: every conversation]
    target: Option<String>,
    /// Print a JSON object for each message
    #[arg(long)]
    json: bool,
    /// Resume after the message with this id, or with "start" print the whole history first
    #[arg(long, value_name = "ID", value_parser = id)]
    after: Option<String>,
    /// Follow no public channel
    #[arg(long)]
    private: bool,
    /// Count each printed private message as read, with all before it, so that they can expire
    #[arg(long)]
    mark_read: bool,
}

fn id(text: &str) -> Result<String, &'static str> {
    text.parse::<Reference>().map(|_| text.to_owned())
}

/// Why a connection was left.
enum Break {
    /// Another may do.
    Lost(Failure),
    Fatal(Failure),
}

impl From<CallError> for Break {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Lost(_)
            | CallError::Refused { code: RpcError::BUSY | RpcError::INTERNAL, .. } => {
                Self::Lost(Exit::NoNode.because(error))
            }
            CallError::Refused { .. } => Self::Fatal(Exit::Refused.because(error)),
        }
    }
}

struct Tail<'a> {
    options: &'a TailOptions,
    location: Location,
    /// The id of the last message that was printed.
    after: Option<String>,
    is_private: bool,
    has_begun: bool,
    is_connected: bool,
}

/// Prints the messages of a running node as they come.
pub fn tail(options: &TailOptions, source: &Source) -> Result<(), Failure> {
    let mut tail = Tail {
        options,
        location: source.locate(),
        after: options.after.clone(),
        is_private: options.private,
        has_begun: false,
        is_connected: false,
    };
    loop {
        let why = match tail.follow() {
            Ok(()) => return Ok(()),
            Err(Break::Lost(why)) if tail.has_begun => why,
            Err(Break::Lost(failure) | Break::Fatal(failure)) => return Err(failure),
        };
        if std::mem::take(&mut tail.is_connected) {
            remark(&format!("{why}. Waiting for it to come back"));
        }
        std::thread::sleep(RECONNECT);
    }
}

impl Tail<'_> {
    /// Prints what one connection brings, until the output is closed.
    fn follow(&mut self) -> Result<(), Break> {
        let open = || connect(&self.location).map_err(Break::Lost);
        // The marks have a connection of their own, so that neither side waits for the other to read.
        let (mut client, mut marker) = (open()?, self.options.mark_read.then(open).transpose()?);
        self.subscribe(&mut client)?;
        loop {
            let (method, message) = client.notification().map_err(CallError::Lost)?;
            if method == "message.ended" {
                return Err(Break::Fatal(Exit::Refused.because(text(&message, "message"))));
            }
            if method == "message.overflow" {
                remark(
                    "the history has lately reached history.max_mib, so messages may be missing",
                );
                continue;
            }
            let line = if self.options.json { json_line(&message) } else { in_words(&message) };
            if !print(&line).map_err(Break::Fatal)? {
                return Ok(());
            }
            self.after = Some(text(&message, "id").to_owned());
            if let Some(marker) = marker.as_mut().filter(|_| is_set(&message, "private")) {
                mark_read(marker, &message)?;
            }
        }
    }

    fn subscribe(&mut self, client: &mut Client) -> Result<(), CallError> {
        let target = &self.options.target;
        let request = json!({"target": target, "after": self.after, "private": self.is_private});
        let start = client.call("message.subscribe", request)?;
        if is_set(&start, "expired") {
            remark("the message to resume after has expired, so some later ones may have too");
        }
        self.after = Some(text(&start, "after").to_owned());
        (self.is_private, self.has_begun, self.is_connected) =
            (is_set(&start, "private"), true, true);
        Ok(())
    }
}

fn mark_read(client: &mut Client, message: &Value) -> Result<(), CallError> {
    let request = json!({"id": text(message, "id"), "target": text(message, "target")});
    match client.call("message.mark_read", request) {
        // It was withdrawn or forgotten meanwhile.
        Err(CallError::Refused { code: RpcError::NOT_FOUND, .. }) => Ok(()),
        outcome => outcome.map(drop),
    }
}

fn is_set(object: &Value, field: &str) -> bool {
    object.get(field) == Some(&Value::Bool(true))
}

fn in_words(message: &Value) -> String {
    let time = format_time(message.get("written_ms").and_then(Value::as_u64).unwrap_or_default());
    let from = message.get("from").and_then(Value::as_str).unwrap_or("(you)");
    let lead = match text(message, "kind") {
        "action" => format!("* {from}"),
        "reaction" => format!("* {from} reacts with"),
        "unreaction" => format!("* {from} takes back"),
        _ => format!("<{from}>"),
    };
    let (target, words) = (text(message, "target"), text(message, "text"));
    printable(&format!("{time:.19}Z {target} {lead} {words}")) + "\n"
}
