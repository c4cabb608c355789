//! Variable-length integers (§1.4.1), and the byte strings whose lengths they give.

use bytes::BufMut;
use moqtap_codec::{error::CodecError, varint::Moqt18, varint::VarInt};

/// `value` as the codec's integer.
pub fn vi(value: u64) -> VarInt {
    VarInt::from_u64_moqt(value)
}

/// Appends a variable-length integer (§1.4.1).
pub fn put_varint(out: &mut impl BufMut, value: u64) {
    vi(value).encode_moqt::<Moqt18>(out);
}

/// Takes a variable-length integer off the front of `input`.
pub fn get_varint(input: &mut &[u8]) -> Result<u64, CodecError> {
    Ok(VarInt::decode_moqt::<Moqt18>(input)?.into_inner())
}

/// Takes `length` bytes off the front of `input`.
pub(super) fn get_slice<'a>(input: &mut &'a [u8], length: u64) -> Result<&'a [u8], CodecError> {
    let length = usize::try_from(length).map_err(|_| CodecError::UnexpectedEnd)?;
    input.split_off(..length).ok_or(CodecError::UnexpectedEnd)
}
