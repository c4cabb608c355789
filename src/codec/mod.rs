//! The wire encoding. `darkfi-serial` writes it; reading is done here, because its decoder
//! reserves memory for whatever length a peer claims and takes any non-zero byte for `true`.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

pub mod record;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

pub use darkfi_serial::{Encodable, VarInt, serialize as encode};

/// Why bytes are not the value they should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The input ends early, or a count claims more than is there.
    #[error("the data ends early")]
    Truncated,
    /// Bytes follow the value.
    #[error("{0} unexpected bytes follow the data")]
    Trailing(usize),
    /// A field holds something that its type does not allow.
    #[error("invalid {0}")]
    Invalid(&'static str),
}

/// A value that can be read from untrusted bytes.
pub trait Decode: Sized {
    /// The size of the shortest encoding, which bounds how many values an input can hold.
    const MIN_BYTES: usize = 1;

    /// Reads one value and leaves `reader` after it.
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError>;
}

/// Decodes a value that fills `bytes` exactly.
pub fn decode<T: Decode>(bytes: &[u8]) -> Result<T, DecodeError> {
    let mut reader = Reader::new(bytes);
    let value = reader.read()?;
    match reader.rest().len() {
        0 => Ok(value),
        extra => Err(DecodeError::Trailing(extra)),
    }
}

/// Writes what `Vec<u8>` encodes to, in one call instead of one per byte.
pub fn encode_bytes(bytes: &[u8], writer: &mut impl Write) -> io::Result<usize> {
    let prefix = VarInt(bytes.len() as u64).encode(writer)?;
    writer.write_all(bytes)?;
    Ok(prefix.saturating_add(bytes.len()))
}

/// A position in untrusted bytes.
#[derive(Clone, Debug)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Starts at the first byte.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The next value.
    pub fn read<T: Decode>(&mut self) -> Result<T, DecodeError> {
        T::decode(self)
    }

    /// The next `len` bytes.
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        let (taken, rest) = self.0.split_at_checked(len).ok_or(DecodeError::Truncated)?;
        self.0 = rest;
        Ok(taken)
    }

    /// What has not been read.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// A variable-length integer in its shortest form.
    pub fn varint(&mut self) -> Result<u64, DecodeError> {
        let (value, least) = match self.read::<u8>()? {
            0xFD => (self.read::<u16>()?.into(), 0xFD),
            0xFE => (self.read::<u32>()?.into(), 0x1_0000),
            0xFF => (self.read::<u64>()?, 0x1_0000_0000),
            small => (small.into(), 0),
        };
        (value >= least)
            .then_some(value)
            .ok_or(DecodeError::Invalid("length: not in shortest form"))
    }

    /// A count of items of at least `item_bytes` each, no greater than the input can hold.
    pub fn count(&mut self, item_bytes: usize) -> Result<usize, DecodeError> {
        let count = usize::try_from(self.varint()?).map_err(|_| DecodeError::Truncated)?;
        let fits = count.checked_mul(item_bytes.max(1)).is_some_and(|len| len <= self.0.len());
        fits.then_some(count).ok_or(DecodeError::Truncated)
    }

    /// A length-prefixed byte string.
    pub fn bytes(&mut self) -> Result<&'a [u8], DecodeError> {
        let len = self.count(1)?;
        self.take(len)
    }

    /// A length-prefixed UTF-8 string.
    pub fn text(&mut self) -> Result<&'a str, DecodeError> {
        str::from_utf8(self.bytes()?).map_err(|_| DecodeError::Invalid("text: not UTF-8"))
    }

    /// A list of at most `max` items, for items that are far larger in memory than encoded.
    pub fn list<T: Decode>(&mut self, max: usize) -> Result<Vec<T>, DecodeError> {
        let count = self.count(T::MIN_BYTES)?;
        if count > max {
            return Err(DecodeError::Invalid("list: too many items"));
        }
        (0..count).map(|_| self.read()).collect()
    }
}

/// Implements [`Decode`] for a struct by reading the named fields in order.
#[macro_export]
macro_rules! impl_decode {
    ($name:ident { $($field:ident),* $(,)? }) => {
        impl $crate::codec::Decode for $name {
            fn decode(
                reader: &mut $crate::codec::Reader<'_>,
            ) -> Result<Self, $crate::codec::DecodeError> {
                Ok(Self { $($field: reader.read()?),* })
            }
        }
    };
}

impl<const N: usize> Decode for [u8; N] {
    const MIN_BYTES: usize = N;

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.take(N)?.try_into().map_err(|_| DecodeError::Truncated)
    }
}

macro_rules! decode_integers {
    ($($integer:ty),*) => {$(
        impl Decode for $integer {
            const MIN_BYTES: usize = size_of::<Self>();

            fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                reader.read().map(Self::from_le_bytes)
            }
        }
    )*};
}

decode_integers!(u8, u16, u32, u64);

impl Decode for bool {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        match reader.read::<u8>()? {
            0 => Ok(false),
            1 => Ok(true),
            _ => Err(DecodeError::Invalid("boolean")),
        }
    }
}

impl Decode for String {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.text().map(str::to_owned)
    }
}

impl Decode for url::Url {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.text()?.parse().map_err(|_| DecodeError::Invalid("URL"))
    }
}

impl<T: Decode> Decode for Option<T> {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.read::<bool>()?.then(|| reader.read()).transpose()
    }
}

impl<T: Decode> Decode for Vec<T> {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.list(usize::MAX)
    }
}

impl<A: Decode, B: Decode> Decode for (A, B) {
    const MIN_BYTES: usize = A::MIN_BYTES.saturating_add(B::MIN_BYTES);

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok((reader.read()?, reader.read()?))
    }
}
