//! Events and their ids.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::fmt;
use std::io::{self, Write};

use crate::codec::{Decode, DecodeError, Encodable, Reader, encode_bytes};

/// The most content that is stored. Of a larger event only the header is kept.
pub const MAX_CONTENT_BYTES: usize = 1 << 20;
/// The same limit for the blob beside an event.
pub const MAX_BLOB_BYTES: usize = 64 << 10;
/// The most parents that an event has.
pub const MAX_PARENTS: usize = 5;
/// The content of a carrier: a chat message with three empty fields, which no client is shown.
pub const CARRIER_CONTENT: &[u8] = &[0; 5];

pub(super) const HEADER_BYTES: usize = 208;

/// The BLAKE3 hash of an event's header.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, bincode::Encode, bincode::Decode)]
pub struct EventId(pub [u8; 32]);

impl EventId {
    /// Fills the unused places among an event's parents.
    pub const NULL: Self = Self([0; 32]);
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.8}", self.to_string())
    }
}

/// What an event's id covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// When its author says it was made, in milliseconds since 1970.
    pub timestamp: u64,
    /// Its parents, padded with [`EventId::NULL`].
    pub parents: [EventId; MAX_PARENTS],
    /// One more than the highest layer among its parents.
    pub layer: u64,
    /// The BLAKE3 hash of its content.
    pub content_hash: [u8; 32],
}

impl Header {
    /// The event's id.
    pub fn id(&self) -> EventId {
        let mut bytes = [0; HEADER_BYTES];
        // The buffer has exactly a header's size.
        let _ = self.encode(&mut bytes.as_mut_slice());
        EventId(blake3::hash(&bytes).into())
    }

    /// Its parents without the padding.
    pub fn links(&self) -> impl Iterator<Item = EventId> + use<> {
        self.parents.into_iter().filter(|&parent| parent != EventId::NULL)
    }

    /// The checks that need no other event.
    pub(super) fn check(&self) -> Result<(), Fault> {
        let repeated = self.links().any(|a| self.links().filter(|&b| a == b).count() > 1);
        if repeated || self.links().next().is_none() {
            return Err(Fault::Parents);
        }
        if self.layer == 0 { Err(Fault::Layer) } else { Ok(()) }
    }
}

/// A node of the graph.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Event {
    /// Its place in the graph.
    pub header: Header,
    /// What it says; the graph does not interpret it.
    pub content: Vec<u8>,
}

impl Event {
    /// An event on the first five `parents`, each given with its layer.
    pub fn new(timestamp: u64, parents: &[(u64, EventId)], content: Vec<u8>) -> Self {
        let content_hash = blake3::hash(&content).into();
        let mut header = Header { timestamp, parents: [EventId::NULL; 5], layer: 0, content_hash };
        for (place, &(layer, id)) in header.parents.iter_mut().zip(parents) {
            *place = id;
            header.layer = header.layer.max(layer.saturating_add(1));
        }
        Self { header, content }
    }

    /// An event whose only parent is this one.
    pub fn child(&self, timestamp: u64, content: impl Into<Vec<u8>>) -> Self {
        Self::new(timestamp, &[(self.header.layer, self.id())], content.into())
    }

    /// Its id.
    pub fn id(&self) -> EventId {
        self.header.id()
    }

    /// Whether only its header is here, because the content was too large to keep.
    pub(crate) fn is_header_only(&self) -> bool {
        self.content.is_empty()
    }

    /// Whether only its header is here.
    #[deprecated(note = "use `content.is_empty()`")]
    pub fn is_hollow(&self) -> bool {
        self.is_header_only()
    }

    pub(super) fn check_content(&self) -> Result<(), Fault> {
        let whole =
            !self.is_header_only() && blake3::hash(&self.content) == self.header.content_hash;
        if whole { Ok(()) } else { Err(Fault::Content) }
    }
}

/// What makes an event malformed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// Its content is empty, or is not what its header says.
    #[error("an event's content does not match its hash")]
    Content,
    /// It has no parents, or names one twice.
    #[error("an event has no parents, or the same one twice")]
    Parents,
    /// Its layer does not follow from its parents'.
    #[error("an event has the wrong layer")]
    Layer,
    /// Its timestamp lies outside the slot of its ancestors.
    #[error("an event's timestamp lies outside its slot")]
    Timestamp,
    /// The network requires a rate-limit proof, and it has none.
    #[error("an event has no rate-limit proof")]
    MissingBlob,
}

impl Encodable for EventId {
    fn encode<W: Write>(&self, writer: &mut W) -> io::Result<usize> {
        writer.write_all(&self.0).map(|()| self.0.len())
    }
}

impl Decode for EventId {
    const MIN_BYTES: usize = 32;

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.read().map(Self)
    }
}

impl Encodable for Header {
    fn encode<W: Write>(&self, writer: &mut W) -> io::Result<usize> {
        self.timestamp.encode(writer)?;
        self.parents.iter().try_for_each(|parent| writer.write_all(&parent.0))?;
        self.layer.encode(writer)?;
        writer.write_all(&self.content_hash).map(|()| HEADER_BYTES)
    }
}

impl Decode for Header {
    const MIN_BYTES: usize = HEADER_BYTES;

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let timestamp = reader.read()?;
        let mut parents = [EventId::NULL; MAX_PARENTS];
        for parent in &mut parents {
            *parent = reader.read()?;
        }
        Ok(Self { timestamp, parents, layer: reader.read()?, content_hash: reader.read()? })
    }
}

/// In stored records the padding, which is most of a header, takes a byte for each place.
impl bincode::Encode for Header {
    fn encode<E: bincode::enc::Encoder>(
        &self,
        encoder: &mut E,
    ) -> Result<(), bincode::error::EncodeError> {
        let parents = self.parents.map(|parent| (parent != EventId::NULL).then_some(parent));
        bincode::Encode::encode(&(self.timestamp, parents, self.layer, self.content_hash), encoder)
    }
}

impl<C> bincode::Decode<C> for Header {
    fn decode<D: bincode::de::Decoder<Context = C>>(
        decoder: &mut D,
    ) -> Result<Self, bincode::error::DecodeError> {
        let (timestamp, parents, layer, content_hash): (_, [Option<_>; MAX_PARENTS], _, _) =
            bincode::Decode::decode(decoder)?;
        let parents = parents.map(|parent| parent.unwrap_or(EventId::NULL));
        Ok(Self { timestamp, parents, layer, content_hash })
    }
}

bincode::impl_borrow_decode!(Header);

impl Encodable for Event {
    fn encode<W: Write>(&self, writer: &mut W) -> io::Result<usize> {
        let header = self.header.encode(writer)?;
        Ok(header.saturating_add(encode_bytes(&self.content, writer)?))
    }
}

impl Decode for Event {
    const MIN_BYTES: usize = HEADER_BYTES + 1;

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self { header: reader.read()?, content: reader.bytes()?.to_vec() })
    }
}
