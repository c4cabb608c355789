//! The tasks behind a channel: reading, writing, the heartbeat and an orderly close.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use event_listener::Event;
use smol::future::{FutureExt, yield_now};
use smol::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use smol::{Task, Timer};

use super::channel::RawPayload;
use super::frame::FrameReader;
use super::metering::Meter;
use super::transport::BoxStream;
use super::wire::Ping;
use super::{ChannelPtr, Message, Metering, NetError, Timeouts, timeout};

/// Frames are joined into writes of about this size.
const BATCH_BYTES: usize = 64 << 10;

/// This much of a long payload counts as a sign of life; a trickle does not.
const PROGRESS_BYTES: usize = 32 << 10;

const OVERSIZED_PREFIX_BYTES: usize = 256;

/// Unknown commands may take 1 MiB in 10 s before we pause reading.
const UNKNOWN_BUDGET: Metering = Metering::throttle(1 << 20, 10_000);

/// What an unknown command costs on top of its payload, so that empty ones are not free.
const UNKNOWN_OVERHEAD_BYTES: u32 = 32;

/// The reader lets other tasks run after this many frames.
const FRAMES_PER_TURN: u32 = 64;

/// After a stop: how long to go on with the queue, and how long to wait for the peer's hang-up.
const LINGER: Duration = Duration::from_secs(1);

pub type Reader = FrameReader<ReadHalf<BoxStream>>;

/// A socket whose handshake is done.
pub struct Connection {
    channel: ChannelPtr,
    reader: Reader,
    writer: Task<()>,
    timeouts: Timeouts,
}

/// What the reader tells the heartbeat.
#[derive(Default)]
struct Liveness {
    heard: AtomicBool,
    /// While we are not reading, the silence is not the peer's.
    paused: AtomicBool,
}

impl Connection {
    pub fn new(
        channel: ChannelPtr,
        reader: Reader,
        writer: WriteHalf<BoxStream>,
        magic: [u8; 4],
        timeouts: Timeouts,
    ) -> Self {
        let writer = smol::spawn(write(channel.clone(), writer, magic, timeouts));
        Self { channel, reader, writer, timeouts }
    }

    /// Dispatches frames until the channel stops, and says why it did. `woke` prompts a ping.
    pub async fn run(&mut self, woke: &Event) -> NetError {
        let channel = &self.channel;
        let liveness = Liveness::default();
        let stopped = async {
            channel.until_stopped().await;
            Err(NetError::Refused("we closed the connection"))
        };
        let Err(reason) = stopped
            .or(read(channel, &mut self.reader, &liveness))
            .or(heartbeat(channel, self.timeouts, &liveness, woke))
            .await;
        channel.stop();
        channel.clear_dispatches();
        reason
    }

    /// Lets the writer finish, since darkirc 0.5.1 bans for half a frame.
    pub async fn close(self) {
        let Self { channel, mut reader, writer, timeouts } = self;
        // Closing with unread input resets the connection and discards what we have written.
        let drain = async {
            while reader.skip(PROGRESS_BYTES).await.is_ok() {
                yield_now().await
            }
        };
        let linger = async {
            timeout(timeouts.reply, writer).await;
            Timer::after(LINGER).await;
        };
        linger.or(drain).await;
        channel.discard_backlog();
    }
}

async fn read(
    channel: &ChannelPtr,
    reader: &mut Reader,
    liveness: &Liveness,
) -> Result<Infallible, NetError> {
    let mut unknown = Meter::default();
    let started = Instant::now();
    loop {
        for _ in 0..FRAMES_PER_TURN {
            read_frame(channel, reader, liveness, &mut unknown, started).await?;
            liveness.heard.store(true, Ordering::Relaxed);
            if channel.is_stopped() {
                break;
            }
        }
        yield_now().await;
    }
}

async fn read_frame(
    channel: &ChannelPtr,
    reader: &mut Reader,
    liveness: &Liveness,
    unknown: &mut Meter,
    started: Instant,
) -> Result<(), NetError> {
    let header = reader.header().await?;
    let Some(dispatch) = channel.dispatch(&header.command) else {
        let cost =
            u32::try_from(header.len).unwrap_or(u32::MAX).saturating_add(UNKNOWN_OVERHEAD_BYTES);
        liveness.pause(unknown.charge(UNKNOWN_BUDGET, cost, started.elapsed())).await;
        return skip(reader, header.len, liveness).await;
    };
    let delay = dispatch.meter.lock().charge(dispatch.rate, 1, started.elapsed());
    liveness.pause(delay).await;
    let payload = if header.len > dispatch.max_bytes {
        let prefix = reader.take(header.len.min(OVERSIZED_PREFIX_BYTES)).await?.to_vec();
        skip(reader, header.len.saturating_sub(prefix.len()), liveness).await?;
        RawPayload::Oversized(prefix)
    } else {
        for len in (PROGRESS_BYTES..header.len).step_by(PROGRESS_BYTES) {
            reader.buffer(len).await?;
            liveness.progress().await;
        }
        RawPayload::Whole(reader.take(header.len).await?)
    };
    if !channel.is_stopped() {
        (dispatch.handler)(channel, payload);
    }
    Ok(())
}

async fn skip(reader: &mut Reader, len: usize, liveness: &Liveness) -> Result<(), NetError> {
    for _ in 0..len / PROGRESS_BYTES {
        reader.skip(PROGRESS_BYTES).await?;
        liveness.progress().await;
    }
    reader.skip(len % PROGRESS_BYTES).await
}

impl Liveness {
    async fn progress(&self) {
        self.heard.store(true, Ordering::Relaxed);
        yield_now().await;
    }

    async fn pause(&self, delay: Duration) {
        if !delay.is_zero() {
            self.paused.store(true, Ordering::Relaxed);
            Timer::after(delay).await;
            self.paused.store(false, Ordering::Relaxed);
            self.heard.store(true, Ordering::Relaxed);
        }
    }
}

/// Pings, and fails if nothing at all follows. A busy peer's pong may wait behind other frames.
async fn heartbeat(
    channel: &ChannelPtr,
    timeouts: Timeouts,
    liveness: &Liveness,
    woke: &Event,
) -> Result<Infallible, NetError> {
    // After a suspend the connection is probably dead, and the user is waiting.
    let short_patience = timeouts.reply.mul_f32(0.25);
    let mut rest = timeouts.heartbeat;
    loop {
        let mut suspect = timeout(rest, woke.listen()).await.is_some();
        let patience = loop {
            let patience = if suspect { short_patience } else { timeouts.reply };
            liveness.heard.store(false, Ordering::Relaxed);
            channel.trace_frame(Ping::NAME, "sent to");
            channel.send(&Ping { nonce: rand::random() });
            suspect = timeout(patience, woke.listen()).await.is_some();
            if !suspect {
                break patience;
            }
        };
        if !liveness.heard.load(Ordering::Relaxed) && !liveness.paused.load(Ordering::Relaxed) {
            return Err(NetError::TimedOut("waiting for the answer to a ping"));
        }
        rest = timeouts.heartbeat.saturating_sub(patience);
    }
}

async fn write(
    channel: ChannelPtr,
    mut writer: WriteHalf<BoxStream>,
    magic: [u8; 4],
    timeouts: Timeouts,
) {
    let mut stopped_at = None;
    while let Some(batch) = channel.next_batch(magic, BATCH_BYTES).await {
        for chunk in batch.chunks(BATCH_BYTES) {
            let write = async {
                writer.write_all(chunk).await?;
                writer.flush().await
            };
            let outcome = timeout(timeouts.heartbeat.saturating_add(timeouts.reply), write).await;
            if !matches!(outcome, Some(Ok(()))) {
                log::debug!("Can't write to peer {}: {outcome:?}", channel.id());
                channel.stop();
                return;
            }
            channel.written(chunk.len());
        }
        if channel.is_stopped() && stopped_at.get_or_insert_with(Instant::now).elapsed() > LINGER {
            break;
        }
        if batch.len() >= BATCH_BYTES {
            yield_now().await;
        }
    }
    let _ = writer.close().await;
}
