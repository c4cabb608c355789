//! What waits to be written to one peer.
//!
//! Messages are encoded straight into chunks of one size. So a large one is never copied, its
//! memory is given back as it leaves, and the allocator is left with no odd gaps.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::collections::VecDeque;
use std::io::{self, Write};

use event_listener::Event;
use parking_lot::Mutex;

use super::buffers::{Account, Held, SMALL_BYTES};
use super::{Frame, Message};
use crate::codec::{Encodable, VarInt, encode_bytes};

const CHUNK_BYTES: usize = 32 << 10;

/// Bytes for one write.
#[derive(Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    /// Where the last frame that ends in it does so.
    frame_end: Option<usize>,
}

impl Chunk {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// As much of it as leaves no frame half written, if a frame ends in it.
    pub fn whole_frames(&self) -> Option<&[u8]> {
        self.bytes.get(..self.frame_end?)
    }

    pub fn ends_frame(&self) -> bool {
        self.frame_end == Some(self.bytes.len())
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= CHUNK_BYTES
    }
}

struct Chunks {
    waiting: VecDeque<Chunk>,
    /// Includes the chunk that is being written.
    held: Held,
    is_closed: bool,
}

/// Adds one frame to the waiting chunks.
struct Appender<'a> {
    waiting: &'a mut VecDeque<Chunk>,
    appended: usize,
}

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.waiting.back().is_none_or(Chunk::is_full) {
            let capacity = if self.waiting.is_empty() { 512 } else { CHUNK_BYTES };
            self.waiting.push_back(Chunk { bytes: Vec::with_capacity(capacity), frame_end: None });
        }
        let Some(Chunk { bytes: last, .. }) = self.waiting.back_mut() else { return Ok(0) };
        let taken = bytes.get(..CHUNK_BYTES.saturating_sub(last.len())).unwrap_or(bytes);
        last.extend_from_slice(taken);
        self.appended = self.appended.saturating_add(taken.len());
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct SendQueue {
    magic: [u8; 4],
    account: Account,
    chunks: Mutex<Chunks>,
    filled: Event,
    drained: Event,
}

impl SendQueue {
    pub fn new(magic: [u8; 4], account: Account) -> Self {
        let chunks = Chunks { waiting: VecDeque::new(), held: account.hold(0), is_closed: false };
        Self { magic, account, chunks: chunks.into(), filled: Event::new(), drained: Event::new() }
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    /// How much has not been written yet.
    pub fn bytes(&self) -> usize {
        self.chunks.lock().held.bytes()
    }

    pub fn push_message<M: Message>(&self, message: &M) {
        let mut length = Counter(0);
        let _ = message.encode(&mut length);
        self.push(|appender| {
            encode_bytes(M::NAME.as_bytes(), appender)?;
            VarInt(length.0).encode(appender)?;
            message.encode(appender).map(drop)
        });
    }

    pub fn push_frame(&self, frame: &Frame) {
        self.push(|appender| appender.write_all(frame.bytes()));
    }

    fn push(&self, encode: impl FnOnce(&mut Appender<'_>) -> io::Result<()>) {
        let mut chunks = self.chunks.lock();
        let mut appender = Appender { waiting: &mut chunks.waiting, appended: 0 };
        // Writing to memory does not fail.
        let _ = appender.write_all(&self.magic).and_then(|()| encode(&mut appender));
        let appended = appender.appended;
        if let Some(last) = chunks.waiting.back_mut() {
            last.frame_end = Some(last.bytes.len());
        }
        chunks.held.grow(appended);
        drop(chunks);
        self.filled.notify(1);
    }

    /// The next chunk, which must then be given to [`SendQueue::written`]. `None` once the queue
    /// is closed and empty.
    pub async fn next(&self) -> Option<Chunk> {
        loop {
            let filled = self.filled.listen();
            {
                let mut chunks = self.chunks.lock();
                let next = chunks.waiting.pop_front();
                if next.is_some() || chunks.is_closed {
                    return next;
                }
                chunks.waiting.shrink_to(16);
            }
            filled.await;
        }
    }

    pub fn written(&self, chunk: Chunk) {
        self.chunks.lock().held.shrink(chunk.bytes.len());
        self.drained.notify(1);
    }

    /// Returns once the peer has read all but a little.
    pub async fn until_drained(&self) {
        while self.bytes() >= SMALL_BYTES {
            let drained = self.drained.listen();
            if self.bytes() >= SMALL_BYTES {
                drained.await;
            }
        }
    }

    /// Says that nothing more will come.
    pub fn close(&self) {
        self.chunks.lock().is_closed = true;
        self.filled.notify(1);
    }

    pub fn discard(&self) {
        let mut chunks = self.chunks.lock();
        chunks.waiting = VecDeque::new();
        chunks.held.shrink(usize::MAX);
    }
}

/// Measures an encoding.
struct Counter(u64);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.saturating_add(bytes.len() as u64);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
