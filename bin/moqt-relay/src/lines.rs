//! Lines of text as a track: one Object each, all in one Group.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use crate::client::Client;
use crate::session::Request;
use crate::wire::object::{Object, Subgroup, SubgroupReader};
use crate::wire::params::{Params, key};
use crate::wire::{self, DoneCode, Location, Message, Refusal, RefusalCode, Status, TrackName};
use crate::{Either, either, timeout};
use smol::future::FutureExt;
use smol::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

const MAX_LINE: u64 = 1 << 20;
/// How long after PUBLISH_DONE the subscriber waits for a stream that it counts.
const LATE_STREAM: Duration = Duration::from_secs(5);

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Wire(#[from] wire::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the relay refused: {0}")]
    Refused(String),
    #[error("the track ended early: {0}")]
    Ended(String),
    #[error("a line is longer than {MAX_LINE} bytes")]
    LongLine,
    #[error("lines may be missing: a stream was cut short")]
    Incomplete,
}

fn printable(reason: &[u8]) -> String {
    String::from_utf8_lossy(reason).replace(char::is_control, " ")
}

async fn accepted(request: &mut Request) -> Result<(), Error> {
    match request.reply().await? {
        Message::RequestOk(_) | Message::SubscribeOk(_) => Ok(()),
        Message::RequestError(error) => Err(Error::Refused(printable(&error.reason_phrase))),
        other => Err(wire::Error::unexpected(&other).into()),
    }
}

/// Publishes the lines of `input`, and returns once the relay has taken them all.
pub async fn publish(
    client: &Client,
    track: &TrackName,
    input: impl AsyncBufRead + Unpin,
) -> Result<(), Error> {
    let mut request = client.publish(track, 0, Params::default(), Params::default()).await?;
    accepted(&mut request).await?;
    let cancelled = async {
        loop {
            request.next().await?;
        }
    };
    let streams = send_lines(client, input).or(refuse_requests(client)).or(cancelled).await?;
    request.send(&wire::publish_done(DoneCode::TrackEnded, streams, "")).await?;
    let _ = request.stream.finish();
    while request.reader.message().await?.is_some() {}
    Ok(())
}

/// Returns the number of streams it opened.
async fn send_lines(client: &Client, mut input: impl AsyncBufRead + Unpin) -> Result<u64, Error> {
    // The time as Group ID keeps two runs on one track from contradicting each other (§2.4.3).
    let group = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
    let header = Subgroup {
        group,
        id: Some(0),
        ends_group: true,
        first_object: true,
        ..Subgroup::default()
    };
    let mut writer = None;
    for id in 0.. {
        let mut line = Vec::new();
        if (&mut input).take(MAX_LINE + 1).read_until(b'\n', &mut line).await? == 0 {
            break;
        }
        line.pop_if(|last| *last == b'\n');
        if line.len() as u64 > MAX_LINE {
            return Err(Error::LongLine);
        }
        let writer = match &mut writer {
            Some(writer) => writer,
            none => none.insert(client.open_subgroup(header).await?),
        };
        writer.write(&Object::new(Location::new(group, id), Some(0), line.into())).await?;
    }
    let Some(mut writer) = writer else { return Ok(0) };
    let _ = writer.stream.finish();
    match writer.stream.stopped().await.map_err(io::Error::other)? {
        Some(code) => Err(wire::Error::Cancelled(wire::Codes::decode(code)).into()),
        None => Ok(1),
    }
}

async fn refuse_requests(client: &Client) -> Result<u64, Error> {
    loop {
        match client.accept_request().await {
            Ok((mut request, _)) => {
                let refusal = Refusal::new(RefusalCode::NotSupported, "no lines are kept");
                let _ = request.send(&refusal.message()).await;
            }
            Err(wire::Error::Cancelled(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Prints a track's Objects as lines until it ends. Waits up to `wait` for a publisher.
pub async fn subscribe(client: &Client, track: &TrackName, wait: Duration) -> Result<(), Error> {
    let wait = u64::try_from(wait.as_millis()).unwrap_or(u64::MAX);
    let mut request = client
        .subscribe(track, Params::default().with_number(key::RENDEZVOUS_TIMEOUT, wait))
        .await?;
    accepted(&mut request).await?;
    let transport = client.session.transport();
    let mut streams = Streams::new(client);
    // Kept between turns of the loop, since it is not safe to cancel.
    let mut next_stream = Box::pin(transport.next_uni());
    let done = loop {
        let data = either(transport.read_datagram(), &mut next_stream);
        match either(streams.failure(), either(data, request.reply())).await {
            Either::Left(error) => return Err(error),
            Either::Right(Either::Left(Either::Left(datagram))) => {
                print(&Object::from_datagram(&datagram?, 0)?.1)?;
            }
            Either::Right(Either::Left(Either::Right(stream))) => {
                streams.start(stream?);
                next_stream.set(transport.next_uni());
            }
            Either::Right(Either::Right(message)) => {
                if let Message::PublishDone(done) = message? {
                    break done;
                }
            }
        }
    };
    while streams.started < done.stream_count.into() {
        streams.start(timeout(LATE_STREAM, &mut next_stream).await.ok_or(Error::Incomplete)??);
        next_stream.set(transport.next_uni());
    }
    let complete = streams.finish().await;
    match DoneCode::from_u64(done.status_code.into()) {
        Some(DoneCode::TrackEnded) => complete,
        _ => Err(Error::Ended(printable(&done.reason_phrase))),
    }
}

/// The subgroup streams being printed, each by a task of its own.
struct Streams<'a> {
    client: &'a Client,
    started: u64,
    cut_short: bool,
    report: smol::channel::Sender<Error>,
    failures: smol::channel::Receiver<Error>,
}

impl<'a> Streams<'a> {
    fn new(client: &'a Client) -> Self {
        let (report, failures) = smol::channel::unbounded();
        Self { client, started: 0, cut_short: false, report, failures }
    }

    fn start(&mut self, stream: wire::Reader) {
        self.started = self.started.saturating_add(1);
        let (intake, report) = (self.client.intake.clone(), self.report.clone());
        let print_all = async {
            let mut stream = SubgroupReader::new(stream, intake).await?;
            while let Some(object) = stream.next().await? {
                smol::unblock(move || print(&object)).await?;
            }
            Ok(())
        };
        smol::spawn(async move {
            if let Err(error) = print_all.await {
                let _ = report.try_send(error);
            }
        })
        .detach();
    }

    /// The next error that ends the command. A reset stream only earns a warning.
    async fn failure(&mut self) -> Error {
        next_failure(&self.failures, &mut self.cut_short).await.unwrap_or(Error::Incomplete)
    }

    async fn finish(mut self) -> Result<(), Error> {
        drop(self.report);
        match next_failure(&self.failures, &mut self.cut_short).await {
            Some(error) => Err(error),
            None if self.cut_short => Err(Error::Incomplete),
            None => Ok(()),
        }
    }
}

async fn next_failure(
    failures: &smol::channel::Receiver<Error>,
    cut_short: &mut bool,
) -> Option<Error> {
    loop {
        match failures.recv().await.ok()? {
            Error::Wire(error @ wire::Error::Cancelled(_)) => {
                log::warn!("lines may be missing: {error}")
            }
            other => return Some(other),
        }
        *cut_short = true;
    }
}

fn print(object: &Object) -> io::Result<()> {
    if object.status != Status::Normal {
        return Ok(());
    }
    let mut out = io::stdout().lock();
    out.write_all(&object.payload)?;
    out.write_all(b"\n")
}
