//! Frames: `magic`, command, length, payload.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::fmt;
use std::sync::Arc;

use smol::io::{AsyncRead, AsyncReadExt, ErrorKind};

use super::{Message, NetError};
use crate::codec::{DecodeError, Reader, VarInt, encode};

/// A frame that claims a longer payload ends the connection.
pub const MAX_PAYLOAD_BYTES: usize = 1 << 30;

const MAX_COMMAND_BYTES: u64 = 255;

/// The read buffer's size between bursts.
const IDLE_BUFFER_BYTES: usize = 2048;

/// The read buffer grows to this under load, and beyond it only to hold one payload.
const BUSY_BUFFER_BYTES: usize = 32 << 10;

/// An encoded message, without the network's magic. Cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Frame(Arc<[u8]>);

impl Frame {
    /// Encodes `message`.
    pub fn new<M: Message>(message: &M) -> Self {
        Self::raw(M::NAME, &encode(message))
    }

    /// A frame with any command and payload.
    pub fn raw(command: &str, payload: &[u8]) -> Self {
        let length = |bytes: &[u8]| encode(&VarInt(bytes.len() as u64));
        let command = command.as_bytes();
        Self([&length(command), command, &length(payload), payload].concat().into())
    }

    /// The frame as it goes on the wire.
    pub fn to_bytes(&self, magic: [u8; 4]) -> Vec<u8> {
        [&magic[..], &self.0].concat()
    }

    /// Its length on the wire.
    pub fn wire_len(&self) -> usize {
        self.0.len().saturating_add(4)
    }

    /// All of it but the magic.
    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn append_to(&self, magic: [u8; 4], buffer: &mut Vec<u8>) {
        buffer.extend_from_slice(&magic);
        buffer.extend_from_slice(&self.0);
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Frame({:?}, {} bytes)", Reader::new(&self.0).text(), self.wire_len())
    }
}

/// What precedes a payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameHeader {
    /// The command.
    pub command: String,
    /// The payload's length, at most [`MAX_PAYLOAD_BYTES`].
    pub len: usize,
}

impl FrameHeader {
    /// Reads a header. [`DecodeError::Truncated`] means that more bytes may complete it.
    pub fn read(reader: &mut Reader<'_>, magic: [u8; 4]) -> Result<Self, DecodeError> {
        if reader.read::<[u8; 4]>()? != magic {
            return Err(DecodeError::Invalid("magic bytes: it belongs to another network"));
        }
        if reader.clone().varint()? > MAX_COMMAND_BYTES {
            return Err(DecodeError::Invalid("command: over 255 bytes"));
        }
        let command = reader.read()?;
        let len = usize::try_from(reader.varint()?).ok().filter(|len| *len <= MAX_PAYLOAD_BYTES);
        Ok(Self { command, len: len.ok_or(DecodeError::Invalid("length: over 1 GiB"))? })
    }
}

/// Splits a stream into frames. Memory follows the bytes that arrive, never a claimed length.
pub struct FrameReader<R> {
    stream: R,
    magic: [u8; 4],
    buffer: Vec<u8>,
    /// The unread bytes are `buffer[start..end]`.
    start: usize,
    end: usize,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    /// Reads frames of the network that `magic` names.
    pub fn new(stream: R, magic: [u8; 4]) -> Self {
        Self { stream, magic, buffer: Vec::new(), start: 0, end: 0 }
    }

    /// The next header. Its payload must then be taken or skipped.
    pub async fn header(&mut self) -> Result<FrameHeader, NetError> {
        loop {
            let mut reader = Reader::new(self.unread());
            match FrameHeader::read(&mut reader, self.magic) {
                Ok(header) => {
                    self.start = self.end.saturating_sub(reader.rest().len());
                    return Ok(header);
                }
                Err(DecodeError::Truncated) => self.fill(0).await?,
                Err(error) => return Err(NetError::violation(format!("a frame with {error}"))),
            }
        }
    }

    /// Waits until the next `len` bytes are in memory.
    pub async fn buffer(&mut self, len: usize) -> Result<(), NetError> {
        while self.unread().len() < len {
            self.fill(len).await?;
        }
        Ok(())
    }

    /// The next `len` bytes.
    pub async fn take(&mut self, len: usize) -> Result<&[u8], NetError> {
        self.buffer(len).await?;
        let start = self.start;
        self.start = start.saturating_add(len);
        Ok(self.buffer.get(start..self.start).unwrap_or_default())
    }

    /// Fills `target` with the next bytes, which need no room in the reader's own buffer.
    pub(super) async fn take_into(&mut self, target: &mut [u8]) -> Result<(), NetError> {
        let (buffered, rest) = target.split_at_mut(target.len().min(self.unread().len()));
        buffered.copy_from_slice(self.take(buffered.len()).await?);
        self.stream.read_exact(rest).await.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => NetError::Closed,
            _ => error.into(),
        })
    }

    /// Discards the next `len` bytes.
    pub async fn skip(&mut self, mut len: usize) -> Result<(), NetError> {
        loop {
            let skipped = len.min(self.unread().len());
            self.start = self.start.saturating_add(skipped);
            len = len.saturating_sub(skipped);
            if len == 0 {
                return Ok(());
            }
            self.fill(0).await?;
        }
    }

    /// The magic bytes of the header that has just been refused.
    pub(super) fn refused_magic(&self) -> Option<[u8; 4]> {
        self.unread().first_chunk().copied()
    }

    /// Makes `bytes` the next to be read.
    pub(super) fn put_back(&mut self, bytes: &[u8]) {
        self.buffer = [bytes, self.unread()].concat();
        self.start = 0;
        self.end = self.buffer.len();
    }

    fn unread(&self) -> &[u8] {
        self.buffer.get(self.start..self.end).unwrap_or_default()
    }

    /// Reads once, with room to move towards `wanted` unread bytes.
    async fn fill(&mut self, wanted: usize) -> Result<(), NetError> {
        debug_assert!(self.start <= self.end && self.end <= self.buffer.len());
        let was_full = self.end == self.buffer.len();
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end = self.unread().len();
            self.start = 0;
        }
        let size = match (was_full, self.end) {
            (false, 0) => IDLE_BUFFER_BYTES,
            (false, _) => self.buffer.len(),
            (true, _) => self.buffer.len().saturating_mul(2).min(wanted.max(BUSY_BUFFER_BYTES)),
        };
        let size = size.max(IDLE_BUFFER_BYTES).max(self.end.saturating_add(1));
        self.buffer.resize(size, 0);
        if self.end < IDLE_BUFFER_BYTES {
            self.buffer.shrink_to(size);
        }
        match self.stream.read(self.buffer.get_mut(self.end..).unwrap_or_default()).await {
            Ok(0) => return Err(NetError::Closed),
            Ok(read) => self.end = self.end.saturating_add(read),
            // How TLS reports a hang-up without `close_notify`.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(NetError::Closed),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
