//! The tasks behind a channel: reading, writing, the heartbeat and an orderly close.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use event_listener::Event;
use smol::future::{FutureExt, yield_now};
use smol::io::{AsyncWriteExt, WriteHalf};
use smol::{Task, Timer};

use super::buffers::EVICTED;
use super::reading::{self, Liveness, PROGRESS_BYTES, Reader};
use super::transport::BoxStream;
use super::turns::Turns;
use super::wire::Ping;
use super::{ChannelPtr, Message, NetError, Timeouts, timeout};

/// After a stop: how long to go on with the queue, and how long to wait for the peer's hang-up.
const LINGER: Duration = Duration::from_secs(1);

/// A socket whose handshake is done.
pub struct Connection {
    channel: ChannelPtr,
    reader: Reader,
    writer: Task<()>,
    timeouts: Timeouts,
}

impl Connection {
    pub fn new(
        channel: ChannelPtr,
        reader: Reader,
        writer: WriteHalf<BoxStream>,
        timeouts: Timeouts,
    ) -> Self {
        let writer = smol::spawn(write(channel.clone(), writer, timeouts));
        Self { channel, reader, writer, timeouts }
    }

    /// Dispatches frames until the channel stops, and says why it did. `woke` prompts a ping.
    pub async fn run(&mut self, woke: &Event, turns: &Turns) -> NetError {
        let channel = &self.channel;
        let liveness = Liveness::default();
        let stopped = async {
            channel.until_stopped().await;
            let is_evicted = channel.account().is_evicted();
            Err(if is_evicted { EVICTED } else { NetError::Refused("we closed the connection") })
        };
        let Err(reason) = stopped
            .or(reading::run(channel, &mut self.reader, &liveness, turns))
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
            // Half a frame can no longer be finished. We stay silent until the peer gives up on us.
            let has_cut_frame = channel.account().is_evicted() && channel.account().is_mid_frame();
            let would_ban = has_cut_frame && channel.info().features.is_empty();
            Timer::after(if would_ban { longest_silence(timeouts) } else { LINGER }).await;
        };
        linger.or(drain).await;
        channel.queue.discard();
    }
}

/// By then a peer that has heard nothing has hung up.
fn longest_silence(timeouts: Timeouts) -> Duration {
    timeouts.heartbeat.saturating_add(timeouts.reply)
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

async fn write(channel: ChannelPtr, mut writer: WriteHalf<BoxStream>, timeouts: Timeouts) {
    let evicted = async {
        channel.account().until_evicted().await;
        log::warn!("Dropping peer {}: it keeps too much of our memory waiting", channel.id());
    };
    evicted.or(write_queue(&channel, &mut writer, timeouts)).await;
    channel.stop();
    channel.queue.discard();
}

async fn write_queue(channel: &ChannelPtr, writer: &mut WriteHalf<BoxStream>, timeouts: Timeouts) {
    let mut stopped_at = None;
    while let Some(chunk) = channel.queue.next().await {
        let is_late =
            channel.is_stopped() && stopped_at.get_or_insert_with(Instant::now).elapsed() > LINGER;
        let last = chunk.whole_frames().filter(|_| is_late);
        let write = async {
            writer.write_all(last.unwrap_or(chunk.bytes())).await?;
            writer.flush().await
        };
        channel.account().set_mid_frame(true);
        let outcome = timeout(longest_silence(timeouts), write).await;
        if !matches!(outcome, Some(Ok(()))) {
            log::debug!("Can't write to peer {}: {outcome:?}", channel.id());
            return;
        }
        channel.account().set_mid_frame(last.is_none() && !chunk.ends_frame());
        if last.is_some() {
            break;
        }
        let is_full = chunk.is_full();
        channel.queue.written(chunk);
        if is_full {
            yield_now().await;
        }
    }
    let _ = writer.close().await;
}
