//! `darkirc send`.

use std::io::{self, IsTerminal, Read};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Exit, Failure, RECONNECT, connect, json_line, print, remark, text};
use crate::config::{Location, Source};
use crate::delivery::Milestone;
use crate::rpc::client::{CallError, Client};
use crate::rpc::request::RpcError;
use crate::rpc::{MAX_LINE_TEXT_BYTES, Outcome};

/// The node is asked to wait this long at a time, so that it soon notices if the command is ended.
const STEP: Duration = Duration::from_secs(5);
/// How much longer than that it may take to reply.
const GRACE: Duration = Duration::from_secs(5);

const EXIT_STATUSES: &str = "\
Exit status:
  0  it is on the node's disk, and has come as far as --wait asks
  1  not sent: the input or the config cannot be read
  2  not sent: the command line is wrong
  3  not sent: no node answers
  4  not sent: the node refuses it
  5  the time is up. It stays queued, and the node goes on trying
  6  the node has given up on it, or it was cancelled
  7  what became of it is unknown. Try again with the same --key";

/// The arguments of `darkirc send`.
#[derive(Clone, clap::Args)]
#[command(after_help = EXIT_STATUSES)]
pub struct SendOptions {
    /// A contact, or a channel in quotes, such as '#dev'
    target: String,
    /// What to say, which other users can see in `ps` [default: all of standard input]
    text: Option<String>,
    /// Exit only once the message has come this far
    #[arg(long, value_name = "UNTIL")]
    wait: Option<Milestone>,
    /// How long to wait, such as 90 or 5m
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = duration)]
    timeout: Duration,
    /// An idempotency key: the same command with it is no second message
    #[arg(long)]
    key: Option<String>,
    /// The nick that a channel sees [default: anon]
    #[arg(long)]
    nick: Option<String>,
    /// Answer the message with this msgid
    #[arg(long, value_name = "MSGID")]
    reply_to: Option<String>,
    /// Refuse unless the target is a secret channel or a contact
    #[arg(long)]
    private: bool,
    /// Print one JSON object instead of the message's id
    #[arg(long)]
    json: bool,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|secs| Duration::try_from_secs_f64(secs).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(text).ok());
    duration.ok_or("expected seconds, or a time such as 5m")
}

/// The part of a reply that decides what follows.
#[derive(Deserialize)]
struct Progress {
    outcome: Outcome,
    reason: Option<String>,
    records: Vec<Value>,
}

impl Progress {
    fn of(reply: &Value) -> Result<Self, Failure> {
        Self::deserialize(reply).map_err(unknown)
    }
}

/// Sends a message through a running node.
pub fn send(options: &SendOptions, source: &Source) -> Result<(), Failure> {
    let words = match &options.text {
        Some(text) => tidy(text),
        None => read_input(),
    };
    let words = words.map_err(|why| Exit::Other.because(format!("not sent: {why}")))?;
    let (location, started) = (source.locate(), Instant::now());
    let mut client = connect(&location)?;
    // The reply comes before any waiting, so that a timeout is known to leave the message queued.
    let request = json!({
        "target": options.target,
        "text": words,
        "nick": options.nick,
        "key": options.key,
        "reply_to": options.reply_to,
        "private": options.private,
        "wait": options.wait,
        "timeout_secs": 0,
    });
    let reply = client.call_within(options.timeout.max(GRACE), "message.send", request);
    let mut reply = reply.map_err(|error| match error {
        CallError::Refused { code, .. } if code != RpcError::INTERNAL => {
            Exit::Refused.because(error)
        }
        _ => unknown(error),
    })?;
    if let Some(goal) = options.wait {
        let left = || options.timeout.saturating_sub(started.elapsed());
        wait(client, &location, goal, left, &mut reply)?;
    }
    let progress = Progress::of(&reply)?;
    let ids = progress.records.iter().map(|record| format!("{}\n", text(record, "msgid")));
    // The status is about the message, which has been taken on whether or not this can be printed.
    if let Err(why) = print(&if options.json { json_line(&reply) } else { ids.collect() }) {
        remark(&why.to_string());
    }
    conclude(options, progress)
}

/// Brings `reply` up to date until the wait is over, also across a restart of the node.
fn wait(
    client: Client,
    location: &Location,
    goal: Milestone,
    left: impl Fn() -> Duration,
    reply: &mut Value,
) -> Result<(), Failure> {
    let records = Progress::of(reply)?.records;
    let ids: Vec<_> = records.iter().map(|record| text(record, "short_id")).collect();
    let mut client = Some(client);
    while Progress::of(reply)?.outcome == Outcome::Timeout && !left().is_zero() {
        let Some(connected) = &mut client else {
            std::thread::sleep(left().min(RECONNECT));
            client = connect(location).ok();
            continue;
        };
        let step = left().min(STEP);
        let request = json!({"ids": ids, "wait": goal, "timeout_secs": step.as_secs_f64()});
        match connected.call_within(step.saturating_add(GRACE), "message.wait", request) {
            Ok(Value::Object(news)) => {
                // Only the first reply has `duplicate`.
                if let Some(fields) = reply.as_object_mut() {
                    fields.extend(news);
                }
            }
            Err(CallError::Refused { code, message })
                if !matches!(code, RpcError::BUSY | RpcError::INTERNAL) =>
            {
                return Err(unknown(format!("message.wait: {message}")));
            }
            _ => client = None,
        }
    }
    Ok(())
}

fn conclude(options: &SendOptions, progress: Progress) -> Result<(), Failure> {
    let reason = progress.reason.map(|reason| format!(" ({reason})"));
    match (progress.outcome, options.wait) {
        (Outcome::Reached, _) => Ok(()),
        (Outcome::Timeout, goal) => Err(Exit::Timeout.because(format!(
            "not {} within {}{}. The message stays queued, and the node goes on trying",
            json!(goal).as_str().unwrap_or_default(),
            humantime::format_duration(options.timeout),
            reason.unwrap_or_default(),
        ))),
        (Outcome::Failed, _) => Err(Exit::Failed.because(match reason {
            Some(reason) => format!("the message has failed{reason}"),
            None => "the message was cancelled".into(),
        })),
        (Outcome::Unknown, _) => {
            Err(Exit::Unknown.because("it was sent earlier, and its records have expired"))
        }
    }
}

fn unknown(why: impl std::fmt::Display) -> Failure {
    Exit::Unknown
        .because(format!("{why}. The message may be queued: with the same --key, a retry is safe"))
}

fn read_input() -> Result<String, String> {
    if io::stdin().is_terminal() {
        remark("type the message, and then Ctrl-D on a line of its own");
    }
    // With room for the carriage returns, which do not count.
    let (mut bytes, limit) = (Vec::new(), MAX_LINE_TEXT_BYTES.saturating_mul(4));
    let read = io::stdin().lock().take(limit as u64).read_to_end(&mut bytes);
    if read.map_err(|error| format!("can't read standard input: {error}"))? >= limit {
        return Err(too_long());
    }
    let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    tidy(text.ok_or("standard input is not UTF-8 text")?)
}

/// Takes out what an editor or a shell adds.
fn tidy(text: &str) -> Result<String, String> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    match text.trim_end_matches(['\r', '\n']) {
        "" => Err("it has no text".into()),
        text if text.len() > MAX_LINE_TEXT_BYTES => Err(too_long()),
        text => Ok(text.to_owned()),
    }
}

fn too_long() -> String {
    format!("a text has at most {} KiB", MAX_LINE_TEXT_BYTES / 1024)
}
