//! Objects on subgroup streams (§11.4.2) and in datagrams (§11.3).
//!
//! The codec reads and writes the headers. The Objects on a stream are framed here, because the
//! codec's reader copies and allocates for each one and stops at IDs of 62 bits.

use super::properties::DEFAULT_PRIORITY;
use super::varint::get_slice;
use super::{Error, Location, Reader, Result, Status, get_varint, put_varint, vi};
use crate::budget::Budget;
use bytes::{BufMut, Bytes};
use moqtap_codec::draft20::data_stream::{DatagramHeader, SubgroupHeader};
use moqtap_codec::error::CodecError;
use std::{sync::Arc, time::Instant};

/// An Object (§11.2.1). Its bytes are shared, so copies are cheap.
#[derive(Debug, Clone)]
pub struct Object {
    /// Its Group ID and Object ID.
    pub location: Location,
    /// Its Subgroup ID; `None` for a datagram.
    pub subgroup: Option<u64>,
    /// The Publisher Priority.
    pub priority: u8,
    /// The Object Status.
    pub status: Status,
    /// A datagram's END_OF_GROUP bit.
    pub ends_group: bool,
    /// Its properties, exactly as received.
    pub properties: Bytes,
    /// Its payload.
    pub payload: Bytes,
    /// When its header arrived.
    pub received: Instant,
    frame: Option<Frame>,
}

/// An Object as it was framed upstream. Downstream the framing is nearly always the same.
#[derive(Debug, Clone)]
struct Frame {
    delta: u64,
    has_properties: bool,
    bytes: Bytes,
}

impl Object {
    /// A normal Object of default priority, without properties.
    pub fn new(location: Location, subgroup: Option<u64>, payload: Bytes) -> Self {
        Self {
            location,
            subgroup,
            priority: DEFAULT_PRIORITY,
            status: Status::Normal,
            ends_group: false,
            properties: Bytes::new(),
            payload,
            received: Instant::now(),
            frame: None,
        }
    }

    /// The memory that keeping it takes, bookkeeping included.
    pub(crate) fn footprint(&self) -> usize {
        self.payload.len().saturating_add(self.properties.len()).saturating_add(320)
    }

    /// Decodes a datagram into its Track Alias and Object.
    pub fn from_datagram(datagram: &[u8], default_priority: u8) -> Result<(u64, Self)> {
        let mut payload = datagram;
        let header = DatagramHeader::decode(&mut payload)?;
        if !header.properties_block_well_formed() || !header.properties_permitted() {
            return Err(Error::violation("a datagram's properties are empty or on a status"));
        }
        if header.has_status() && !payload.is_empty() {
            return Err(Error::violation("a datagram has both a status and a payload"));
        }
        let location = Location::new(header.group_id.into(), header.object_id.into());
        let object = Self {
            priority: header.publisher_priority.unwrap_or(default_priority),
            status: header.status(),
            ends_group: header.is_end_of_group(),
            properties: header.properties.into(),
            ..Self::new(location, None, Bytes::copy_from_slice(payload))
        };
        Ok((header.track_alias.into(), object))
    }

    /// Encodes it as a datagram.
    pub fn to_datagram(&self, alias: u64) -> Bytes {
        self.to_datagram_after(&[], alias)
    }

    /// Encodes it as a datagram that starts with its transport's `prefix`.
    pub(crate) fn to_datagram_after(&self, prefix: &[u8], alias: u64) -> Bytes {
        let has_status = self.payload.is_empty() && !self.ends_group;
        let header = DatagramHeader {
            datagram_type: flag(!self.properties.is_empty(), 0x01)
                | flag(self.ends_group, 0x02)
                | flag(self.location.object == 0, 0x04)
                | flag(has_status, 0x20),
            track_alias: vi(alias),
            group_id: vi(self.location.group),
            object_id: vi(self.location.object),
            publisher_priority: Some(self.priority),
            properties: self.properties.to_vec(),
            object_status: has_status.then_some(self.status),
        };
        let mut out = Vec::with_capacity(self.footprint());
        out.put_slice(prefix);
        header.encode(&mut out);
        out.put_slice(&self.payload);
        out.into()
    }
}

fn flag(set: bool, bit: u8) -> u8 {
    if set { bit } else { 0 }
}

/// A SUBGROUP_HEADER.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Subgroup {
    /// The Track Alias.
    pub alias: u64,
    /// The Group ID.
    pub group: u64,
    /// The Subgroup ID; `None` stands for the ID of the stream's first Object.
    pub id: Option<u64>,
    /// The Publisher Priority; `None` stands for the track's default.
    pub priority: Option<u8>,
    /// The PROPERTIES bit.
    pub has_properties: bool,
    /// The END_OF_GROUP bit.
    pub ends_group: bool,
    /// The FIRST_OBJECT bit.
    pub first_object: bool,
}

impl Subgroup {
    fn decode(input: &mut &[u8]) -> std::result::Result<Self, CodecError> {
        let header = SubgroupHeader::decode(input)?;
        Ok(Self {
            alias: header.track_alias.into(),
            group: header.group_id.into(),
            id: (header.subgroup_id_mode() != 1).then_some(header.subgroup_id.into()),
            priority: header.publisher_priority,
            has_properties: header.has_properties(),
            ends_group: header.is_end_of_group(),
            first_object: header.is_first_object(),
        })
    }

    fn encode(&self) -> Vec<u8> {
        let id_mode = self.id.map_or(0x02, |id| flag(id != 0, 0x04));
        let header = SubgroupHeader {
            header_type: 0x10
                | id_mode
                | flag(self.has_properties, 0x01)
                | flag(self.ends_group, 0x08)
                | flag(self.priority.is_none(), 0x20)
                | flag(self.first_object, 0x40),
            track_alias: vi(self.alias),
            group_id: vi(self.group),
            subgroup_id: vi(self.id.unwrap_or(0)),
            publisher_priority: self.priority,
        };
        let mut out = Vec::new();
        header.encode(&mut out);
        out
    }
}

/// How much Object data one session's streams may make us hold.
#[derive(Clone)]
pub struct Intake {
    max_object: usize,
    incomplete: Arc<Budget>,
}

impl Intake {
    /// Allows payloads of `max_object` bytes, and eight such Objects in progress at once.
    pub fn new(max_object: usize) -> Self {
        let total = max_object.max(1 << 20).saturating_mul(8);
        Self { max_object, incomplete: Arc::new(Budget::new(total)) }
    }

    /// Reads `head` bytes and the `payload` bytes after them.
    pub(super) async fn read(&self, from: &mut Reader, head: usize, payload: u64) -> Result<Bytes> {
        let payload = usize::try_from(payload).ok().filter(|&length| length <= self.max_object);
        from.take(payload.ok_or(Error::TooLarge)?.saturating_add(head), &self.incomplete).await
    }
}

/// The fields before an Object's payload.
struct Head {
    delta: u64,
    properties: std::ops::Range<usize>,
    payload: u64,
    status: u64,
}

impl Head {
    fn decode(input: &mut &[u8], has_properties: bool) -> std::result::Result<Self, CodecError> {
        let available = input.len();
        let delta = get_varint(input)?;
        let length = if has_properties { get_varint(input)? } else { 0 };
        let start = available.saturating_sub(input.len());
        get_slice(input, length)?;
        let properties = start..available.saturating_sub(input.len());
        let payload = get_varint(input)?;
        let status = if payload == 0 { get_varint(input)? } else { Status::Normal as u64 };
        Ok(Self { delta, properties, payload, status })
    }
}

/// An incoming subgroup stream.
pub struct SubgroupReader {
    /// The stream's header.
    pub header: Subgroup,
    /// The stream.
    pub reader: Reader,
    intake: Intake,
    previous: Option<u64>,
}

impl SubgroupReader {
    /// Reads the header.
    pub async fn new(mut reader: Reader, intake: Intake) -> Result<Self> {
        let header = reader.decode(Subgroup::decode).await?;
        let header = header.ok_or_else(|| Error::violation("a stream has no header"))?;
        Ok(Self { header, reader, intake, previous: None })
    }

    /// The next Object, or `None` after a FIN.
    pub async fn next(&mut self) -> Result<Option<Object>> {
        let has_properties = self.header.has_properties;
        let head = self.reader.peek(|input| Head::decode(input, has_properties)).await?;
        let Some((head, length)) = head else { return Ok(None) };
        let received = Instant::now();
        let id = match self.previous {
            Some(previous) => previous.checked_add(head.delta).and_then(|id| id.checked_add(1)),
            None => Some(head.delta),
        }
        .ok_or_else(|| Error::violation("an Object ID overflows"))?;
        let status = Status::from_u64(head.status)
            .ok_or_else(|| Error::violation(format!("unknown Object Status {}", head.status)))?;
        if status != Status::Normal && !head.properties.is_empty() {
            return Err(Error::violation("a status Object has properties"));
        }
        let bytes = self.intake.read(&mut self.reader, length, head.payload).await?;
        self.previous = Some(id);
        Ok(Some(Object {
            location: Location::new(self.header.group, id),
            subgroup: Some(*self.header.id.get_or_insert(id)),
            priority: self.header.priority.unwrap_or(DEFAULT_PRIORITY),
            status,
            ends_group: false,
            properties: bytes.slice(head.properties),
            payload: bytes.slice(length..),
            received,
            frame: Some(Frame { delta: head.delta, has_properties, bytes }),
        }))
    }
}

/// An outgoing subgroup stream. Dropping it sends a FIN.
pub struct SubgroupWriter {
    /// The stream.
    pub stream: quinn::SendStream,
    /// The header, until it leaves with the first Object.
    header: Option<Subgroup>,
    has_properties: bool,
    previous: Option<u64>,
}

impl SubgroupWriter {
    /// Writes nothing until the first Object.
    pub fn new(stream: quinn::SendStream, header: Subgroup) -> Self {
        Self { stream, header: Some(header), has_properties: header.has_properties, previous: None }
    }

    /// Writes `object`, whose ID must be above that of the one before.
    pub async fn write(&mut self, object: &Object) -> Result<()> {
        let id = object.location.object;
        let delta = match self.previous {
            Some(previous) => id.checked_sub(previous).and_then(|step| step.checked_sub(1)),
            None => Some(id),
        }
        .filter(|_| self.has_properties || object.properties.is_empty())
        .ok_or(Error::Encode(CodecError::InvalidField))?;
        self.previous = Some(id);
        if let Some(header) = self.header.take() {
            self.stream.write_chunk(header.encode().into()).await?;
        }
        if let Some(frame) = &object.frame
            && (frame.delta, frame.has_properties) == (delta, self.has_properties)
        {
            return Ok(self.stream.write_chunk(frame.bytes.clone()).await?);
        }
        let mut head = Vec::new();
        put_varint(&mut head, delta);
        if self.has_properties {
            put_varint(&mut head, object.properties.len() as u64);
            head.put_slice(&object.properties);
        }
        put_varint(&mut head, object.payload.len() as u64);
        if object.payload.is_empty() {
            put_varint(&mut head, object.status as u64);
            return Ok(self.stream.write_chunk(head.into()).await?);
        }
        Ok(self.stream.write_all_chunks(&mut [head.into(), object.payload.clone()]).await?)
    }
}
