//! Decoding from a QUIC stream, with bounded buffering.

use super::{Codes, Error, Message, ResetCode, Result, get_varint, message::MessageType};
use crate::budget::Budget;
use bytes::{Buf, Bytes, BytesMut};
use moqtap_codec::error::CodecError;

/// The most that is buffered to decode one control message or one Object's header.
const MAX_HEAD: usize = 66 * 1024;

/// The longest message that may carry Track Properties. The codec recurses into nested Immutable
/// Properties, so a message of the draft's full 64 KiB could overflow the stack.
const MAX_WITH_TRACK_PROPERTIES: u16 = 8 * 1024;

const READ_SIZE: usize = 16 * 1024;

/// The receiving side of a stream.
pub struct Reader {
    stream: quinn::RecvStream,
    buffer: BytesMut,
    pub(crate) codes: Codes,
}

impl Reader {
    /// Reads a raw QUIC `stream` from its start.
    pub fn new(stream: quinn::RecvStream) -> Self {
        Self::with_codes(stream, Codes::Plain)
    }

    pub(crate) fn with_codes(stream: quinn::RecvStream, codes: Codes) -> Self {
        Self { stream, buffer: BytesMut::new(), codes }
    }

    /// Runs `decode` on the next bytes, reading until it has enough, and returns its value and
    /// the length it used. Consumes nothing. `None` is a FIN before the first byte.
    pub(crate) async fn peek<T>(
        &mut self,
        mut decode: impl FnMut(&mut &[u8]) -> std::result::Result<T, CodecError>,
    ) -> Result<Option<(T, usize)>> {
        loop {
            if !self.buffer.is_empty() {
                let mut rest = self.buffer.as_ref();
                match decode(&mut rest) {
                    Ok(value) => {
                        return Ok(Some((value, self.buffer.len().saturating_sub(rest.len()))));
                    }
                    Err(error) if !error.is_incomplete() => return Err(error.into()),
                    Err(_) if self.buffer.len() > MAX_HEAD => return Err(Error::TooLarge),
                    Err(_) => {}
                }
            }
            match self.stream.read_chunk(READ_SIZE, true).await? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk.bytes),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(truncated()),
            }
        }
    }

    /// Like `peek`, but consumes what was decoded. Safe to cancel.
    pub(crate) async fn decode<T>(
        &mut self,
        decode: impl FnMut(&mut &[u8]) -> std::result::Result<T, CodecError>,
    ) -> Result<Option<T>> {
        let Some((value, length)) = self.peek(decode).await? else { return Ok(None) };
        self.buffer.advance(length);
        Ok(Some(value))
    }

    /// The next `length` bytes, in an allocation of their own so that keeping them pins no packet
    /// buffer. While they are incomplete they count against `budget`.
    pub(crate) async fn take(&mut self, length: usize, budget: &Budget) -> Result<Bytes> {
        let _reserved = budget.reserve(length).ok_or(Error::TooLarge)?;
        let mut bytes = Vec::with_capacity(length);
        bytes.extend_from_slice(self.buffer.get(..length).unwrap_or(&self.buffer));
        self.buffer.advance(bytes.len());
        while bytes.len() < length {
            let chunk = self.stream.read_chunk(length.saturating_sub(bytes.len()), true).await?;
            bytes.extend_from_slice(&chunk.ok_or_else(truncated)?.bytes);
        }
        Ok(bytes.into())
    }

    /// The type of a unidirectional stream (§3.4), left unconsumed.
    pub async fn stream_type(&mut self) -> Result<Option<u64>> {
        Ok(self.peek(get_varint).await?.map(|(kind, _)| kind))
    }

    /// The next control message, or `None` after a FIN. Safe to cancel.
    pub async fn message(&mut self) -> Result<Option<Message>> {
        self.decode(decode_message).await?.transpose()
    }

    /// Reads to the end and keeps nothing.
    pub(crate) async fn discard(&mut self) -> Result<()> {
        while self.stream.read_chunk(usize::MAX, true).await?.is_some() {}
        Ok(())
    }

    /// Sends STOP_SENDING, unless the stream has already ended.
    pub fn stop(&mut self, code: ResetCode) {
        self.stop_with(self.codes.encode(code));
    }

    pub(crate) fn stop_with(&mut self, code: quinn::VarInt) {
        let _ = self.stream.stop(code);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.stop(ResetCode::Cancelled);
    }
}

fn truncated() -> Error {
    Error::violation("a stream ended in the middle of a message or Object")
}

fn decode_message(input: &mut &[u8]) -> std::result::Result<Result<Message>, CodecError> {
    use MessageType::{FetchOk, Publish, RequestOk, SubscribeOk};
    let mut head = *input;
    let kind = MessageType::from_id(get_varint(&mut head)?);
    if matches!(kind, Some(Publish | SubscribeOk | FetchOk | RequestOk))
        && let Ok(length) = head.try_get_u16()
        && length > MAX_WITH_TRACK_PROPERTIES
    {
        // An answer fails only its request: a relay may be passing on what one publisher said.
        return match kind {
            Some(Publish) => Err(CodecError::MessageTooLong(length.into())),
            _ => Ok(Err(Error::TooLarge)),
        };
    }
    Message::decode(input).map(Ok)
}
