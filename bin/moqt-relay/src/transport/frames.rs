//! HTTP/3's integers and frames (RFC 9114 §7.1), read within a `Reader`'s bound.

use crate::wire::{Reader, Result};
use moqtap_codec::error::CodecError;
use web_transport_proto::{Frame, VarInt};

/// HTTP/3's error codes, by their names in its RFC and in WebTransport's.
pub(super) mod code {
    use quinn::VarInt;
    pub const NO_ERROR: VarInt = VarInt::from_u32(0x100);
    pub const GENERAL_PROTOCOL_ERROR: VarInt = VarInt::from_u32(0x101);
    pub const STREAM_CREATION_ERROR: VarInt = VarInt::from_u32(0x103);
    pub const REQUEST_REJECTED: VarInt = VarInt::from_u32(0x10B);
}

fn take_integer(input: &mut &[u8]) -> std::result::Result<VarInt, CodecError> {
    VarInt::decode(input).map_err(|_| CodecError::UnexpectedEnd)
}

/// The next integer, or `None` if the stream ends or fails first.
pub(super) async fn integer(reader: &mut Reader) -> Option<VarInt> {
    reader.decode(take_integer).await.ok().flatten()
}

/// The content of the next frame of type `wanted`, or `None` after a FIN. Others are skipped.
pub(super) async fn next(reader: &mut Reader, wanted: Frame) -> Result<Option<Vec<u8>>> {
    let frame = |input: &mut &[u8]| {
        let kind = Frame(take_integer(input)?);
        let length = take_integer(input)?.into_inner().try_into().unwrap_or(usize::MAX);
        let content = input.split_off(..length).ok_or(CodecError::UnexpectedEnd)?;
        Ok((kind == wanted).then(|| content.to_vec()))
    };
    loop {
        match reader.decode(frame).await? {
            Some(None) => {}
            found => return Ok(found.flatten()),
        }
    }
}

/// Appends a frame.
pub(super) fn put(out: &mut Vec<u8>, kind: Frame, content: &[u8]) {
    kind.encode(out);
    VarInt::from_u32(content.len() as u32).encode(out);
    out.extend_from_slice(content);
}
