//! Reading a connection's frames, and handing them to their protocols.
//!
//! A request waits until the peer has read the earlier replies. Other frames pass it meanwhile:
//! two nodes that each stopped reading until the other had read would wait for ever. Reading stops
//! only for a peer with more requests outstanding than any real node has.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use event_listener::Event;
use memmap2::MmapMut;
use parking_lot::Mutex;
use smol::Timer;
use smol::future::{FutureExt, yield_now};
use smol::io::ReadHalf;

use super::buffers::{Held, SMALL_BYTES};
use super::channel::{Dispatch, RawPayload};
use super::frame::FrameReader;
use super::metering::Meter;
use super::transport::BoxStream;
use super::turns::{Turns, Worker};
use super::{ChannelPtr, Metering, NetError};

/// This much of a long payload counts as a sign of life; a trickle does not.
pub const PROGRESS_BYTES: usize = 32 << 10;

const OVERSIZED_PREFIX_BYTES: usize = 256;

/// Unknown commands may take 1 MiB in 10 s before we pause reading.
const UNKNOWN_BUDGET: Metering = Metering::throttle(1 << 20, 10_000);

/// What an unknown command costs on top of its payload, so that empty ones are not free.
const UNKNOWN_OVERHEAD_BYTES: u32 = 32;

/// The reader lets other tasks run after this many frames, however cheap they are.
const FRAMES_PER_TURN: u32 = 64;

/// Reading stops while this much waits in requests.
const WAITING_REQUEST_BYTES: usize = 128 << 10;
const REQUEST_OVERHEAD_BYTES: usize = 128;

pub type Reader = FrameReader<ReadHalf<BoxStream>>;

/// What the reader tells the heartbeat.
#[derive(Default)]
pub struct Liveness {
    pub heard: AtomicBool,
    /// While we are not reading, the silence is not the peer's.
    pub paused: AtomicBool,
}

impl Liveness {
    async fn progress(&self) {
        self.heard.store(true, Ordering::Relaxed);
        yield_now().await;
    }

    async fn pause(&self, delay: Duration) {
        if !delay.is_zero() {
            self.paused_for(Timer::after(delay)).await;
        }
    }

    async fn paused_for<T>(&self, wait: impl Future<Output = T>) -> T {
        self.paused.store(true, Ordering::Relaxed);
        let result = wait.await;
        self.paused.store(false, Ordering::Relaxed);
        self.heard.store(true, Ordering::Relaxed);
        result
    }
}

struct Request {
    dispatch: Arc<Dispatch>,
    payload: Vec<u8>,
}

struct Requests {
    waiting: VecDeque<Request>,
    held: Held,
}

struct Reading<'a> {
    channel: &'a ChannelPtr,
    liveness: &'a Liveness,
    worker: Worker<'a>,
    requests: Mutex<Requests>,
    requests_changed: Event,
    started: Instant,
}

/// Reads until the connection fails.
pub async fn run(
    channel: &ChannelPtr,
    reader: &mut Reader,
    liveness: &Liveness,
    turns: &Turns,
) -> Result<Infallible, NetError> {
    let reading = Reading {
        channel,
        liveness,
        worker: turns.worker(),
        requests: Requests { waiting: VecDeque::new(), held: channel.account().hold(0) }.into(),
        requests_changed: Event::new(),
        started: Instant::now(),
    };
    reading.read(reader).or(reading.serve()).await
}

impl Reading<'_> {
    async fn read(&self, reader: &mut Reader) -> Result<Infallible, NetError> {
        let mut unknown = Meter::default();
        loop {
            for _ in 0..FRAMES_PER_TURN {
                self.read_frame(reader, &mut unknown).await?;
                self.liveness.heard.store(true, Ordering::Relaxed);
                if self.channel.is_stopped() {
                    break;
                }
            }
            yield_now().await;
        }
    }

    async fn read_frame(&self, reader: &mut Reader, unknown: &mut Meter) -> Result<(), NetError> {
        let header = reader.header().await?;
        let (len, now) = (header.len, self.started.elapsed());
        let Some(dispatch) = self.channel.dispatch(&header.command) else {
            let cost =
                u32::try_from(len).unwrap_or(u32::MAX).saturating_add(UNKNOWN_OVERHEAD_BYTES);
            self.liveness.pause(unknown.charge(UNKNOWN_BUDGET, cost, now)).await;
            return self.skip(reader, len).await;
        };
        let delay = dispatch.meter.lock().charge(dispatch.rate, 1, now);
        self.liveness.pause(delay).await;
        if len > dispatch.max_bytes {
            let prefix = reader.take(len.min(OVERSIZED_PREFIX_BYTES)).await?.to_vec();
            self.skip(reader, len.saturating_sub(prefix.len())).await?;
            self.worker.work(|| self.handle(&dispatch, RawPayload::Oversized(prefix))).await;
        } else if dispatch.sizer.is_some() {
            self.read_request(reader, dispatch, len).await?;
        } else if len < SMALL_BYTES {
            let payload = RawPayload::Whole(reader.take(len).await?);
            self.worker.work(|| self.handle(&dispatch, payload)).await;
        } else {
            self.read_large(reader, &dispatch, len).await?;
        }
        Ok(())
    }

    async fn read_large(
        &self,
        reader: &mut Reader,
        dispatch: &Dispatch,
        len: usize,
    ) -> Result<(), NetError> {
        let held = self.liveness.paused_for(self.channel.account().reserve(len)).await;
        // The allocator would keep this memory after its use, and then all later amounts like it.
        let mut payload = MmapMut::map_anon(len)?;
        for part in payload.chunks_mut(PROGRESS_BYTES) {
            reader.take_into(part).await?;
            held.note_progress();
            self.liveness.progress().await;
        }
        self.worker.work_in_turn(|| self.handle(dispatch, RawPayload::Whole(&payload))).await;
        Ok(())
    }

    async fn read_request(
        &self,
        reader: &mut Reader,
        dispatch: Arc<Dispatch>,
        len: usize,
    ) -> Result<(), NetError> {
        let has_room = |it: &mut Requests| (it.held.bytes() < WAITING_REQUEST_BYTES).then_some(());
        self.liveness.paused_for(self.when(has_room)).await;
        self.requests.lock().held.grow(len.saturating_add(REQUEST_OVERHEAD_BYTES));
        let mut payload = vec![0; len];
        reader.take_into(&mut payload).await?;
        self.requests.lock().waiting.push_back(Request { dispatch, payload });
        self.requests_changed.notify(usize::MAX);
        // Unless it has to wait, it is answered before the next frame is read.
        yield_now().await;
        Ok(())
    }

    async fn serve(&self) -> Result<Infallible, NetError> {
        let account = self.channel.account();
        loop {
            let Request { dispatch, payload } = self.when(|it| it.waiting.pop_front()).await;
            self.channel.queue.until_drained().await;
            let answer = || self.handle(&dispatch, RawPayload::Whole(&payload));
            let answer_or_size = || {
                let sizer = dispatch.sizer.as_ref().filter(|_| account.is_scarce());
                let needed = sizer.map(|it| it(&payload)).filter(|&bytes| bytes >= SMALL_BYTES);
                if needed.is_none() {
                    answer();
                }
                needed
            };
            if let Some(bytes) = self.worker.work_in_turn(answer_or_size).await {
                let room = account.reserve(bytes).await;
                let answer_in_room = || {
                    drop(room);
                    answer();
                };
                self.worker.work_in_turn(answer_in_room).await;
            }
            self.requests.lock().held.shrink(payload.len().saturating_add(REQUEST_OVERHEAD_BYTES));
            self.requests_changed.notify(usize::MAX);
        }
    }

    /// Waits until `probe` finds something among the requests.
    async fn when<T>(&self, probe: impl Fn(&mut Requests) -> Option<T>) -> T {
        loop {
            let changed = self.requests_changed.listen();
            let found = probe(&mut self.requests.lock());
            match found {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }

    fn handle(&self, dispatch: &Dispatch, payload: RawPayload<'_>) {
        if !self.channel.is_stopped() {
            (dispatch.handler)(self.channel, payload);
        }
    }

    async fn skip(&self, reader: &mut Reader, len: usize) -> Result<(), NetError> {
        for _ in 0..len / PROGRESS_BYTES {
            reader.skip(PROGRESS_BYTES).await?;
            self.liveness.progress().await;
        }
        reader.skip(len % PROGRESS_BYTES).await
    }
}
