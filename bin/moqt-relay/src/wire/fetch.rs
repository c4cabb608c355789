//! Fetch streams (§11.4.4).
//!
//! The draft leaves the encoding of an End of Range open. Here it is the flags, an absolute Group
//! ID and an absolute Object ID, as in aiomoqt. The codec takes the IDs for deltas, and in that
//! reading a range could not end in the Group of the Object before it.

use super::object::{Intake, Object};
use super::{Error, GroupOrder, Location, Reader, Result, get_varint, put_varint, vi};
use moqtap_codec::draft20::data_stream::{FetchHeader, FetchObjectHeader};
use moqtap_codec::error::CodecError;

/// The type of a fetch stream.
pub const FETCH_STREAM: u64 = 0x05;

const SUBGROUP_ID: u64 = 0x03;
const OBJECT_ID: u64 = 0x04;
const GROUP_ID: u64 = 0x08;
const PRIORITY: u64 = 0x10;
const PROPERTIES: u64 = 0x20;
const DATAGRAM: u64 = 0x40;

/// Why a range holds no Objects (§11.4.4.2). The values are Serialization Flags.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    /// They do not exist.
    NonExistent = 0x8C,
    /// Nobody could say.
    Unknown = 0x10C,
    /// The publisher did not say in time.
    TimedOut = 0x20C,
}

/// One entry of a fetch stream.
#[derive(Debug)]
pub enum Record {
    /// An Object.
    Object(Object),
    /// An End of Range, which covers everything since the previous record up to this Location.
    End(Missing, Location),
}

impl Record {
    /// The Location that the stream has reached with it.
    pub fn location(&self) -> Location {
        match self {
            Self::Object(object) => object.location,
            Self::End(_, location) => *location,
        }
    }
}

/// Whether `next` comes after `prior` on a fetch stream.
pub(crate) fn follows(order: GroupOrder, prior: Option<Location>, next: Location) -> bool {
    prior.is_none_or(|prior| match order {
        GroupOrder::Descending if prior.group != next.group => next.group < prior.group,
        _ => next > prior,
    })
}

enum Head {
    Object(FetchObjectHeader),
    End(Missing, Location),
}

impl Head {
    fn decode(input: &mut &[u8]) -> std::result::Result<Self, CodecError> {
        let mut rest = *input;
        let flags = get_varint(&mut rest)?;
        let kinds = [Missing::NonExistent, Missing::Unknown, Missing::TimedOut];
        let Some(missing) = kinds.into_iter().find(|&kind| kind as u64 == flags) else {
            return FetchObjectHeader::decode(input).map(Self::Object);
        };
        *input = rest;
        Ok(Self::End(missing, Location::new(get_varint(input)?, get_varint(input)?)))
    }
}

/// An incoming fetch stream.
pub struct FetchReader {
    /// The request it answers.
    pub request_id: u64,
    reader: Reader,
    intake: Intake,
    prior: Option<Location>,
    prior_subgroup: Option<u64>,
    prior_priority: Option<u8>,
}

impl FetchReader {
    /// Reads the FETCH_HEADER.
    pub async fn new(mut reader: Reader, intake: Intake) -> Result<Self> {
        let header = reader.decode(|input| FetchHeader::decode(input)).await?;
        let header = header.ok_or_else(|| Error::violation("a stream has no header"))?;
        let request_id = header.request_id.into();
        Ok(Self {
            request_id,
            reader,
            intake,
            prior: None,
            prior_subgroup: None,
            prior_priority: None,
        })
    }

    /// The next record of a response in this `order`, or `None` after a FIN.
    pub async fn next(&mut self, order: GroupOrder) -> Result<Option<Record>> {
        let record = match self.reader.decode(Head::decode).await? {
            None => return Ok(None),
            Some(Head::End(missing, location)) => Record::End(missing, location),
            Some(Head::Object(header)) => {
                let length = header.payload_length.into();
                let mut object = self.resolve(header, order).ok_or_else(|| {
                    Error::violation("a fetched Object's fields overflow or have no prior Object")
                })?;
                object.payload = self.intake.read(&mut self.reader, 0, length).await?;
                Record::Object(object)
            }
        };
        let prior = self.prior.replace(record.location());
        if !follows(order, prior, record.location()) {
            return Err(Error::violation("a fetch stream is out of order"));
        }
        Ok(Some(record))
    }

    fn resolve(&mut self, header: FetchObjectHeader, order: GroupOrder) -> Option<Object> {
        let group_delta = header.group_id_delta.map(u64::from);
        let object_delta = header.object_id_delta.map(u64::from);
        let location = match (self.prior, group_delta) {
            (None, _) => Location::new(group_delta?, object_delta?),
            (Some(prior), None) => {
                Location::new(prior.group, prior.object.checked_add(object_delta.unwrap_or(1))?)
            }
            (Some(prior), Some(delta)) => Location {
                group: match order {
                    GroupOrder::Ascending => prior.group.checked_add(delta)?.checked_add(1)?,
                    GroupOrder::Descending => prior.group.checked_sub(delta)?.checked_sub(1)?,
                },
                object: object_delta.or(prior.object.checked_add(1))?,
            },
        };
        let subgroup = match header.subgroup_id_mode() {
            _ if header.is_datagram() => None,
            0 => Some(0),
            1 => Some(self.prior_subgroup?),
            2 => Some(self.prior_subgroup?.checked_add(1)?),
            _ => Some(header.subgroup_id?.into()),
        };
        let mut object = Object::new(location, subgroup, bytes::Bytes::new());
        object.priority = header.publisher_priority.or(self.prior_priority)?;
        object.properties = header.properties.unwrap_or_default().into();
        self.prior_subgroup = subgroup.or(self.prior_subgroup);
        self.prior_priority = Some(object.priority);
        Some(object)
    }
}

/// An outgoing fetch stream. Records must come in its order. Dropping it sends a FIN.
pub struct FetchWriter {
    /// The stream.
    pub stream: quinn::SendStream,
    order: GroupOrder,
    prior: Option<Location>,
}

impl FetchWriter {
    /// Writes nothing yet: call `start` next.
    pub fn new(stream: quinn::SendStream, order: GroupOrder) -> Self {
        Self { stream, order, prior: None }
    }

    /// Writes the FETCH_HEADER.
    pub async fn start(&mut self, request_id: u64) -> Result<()> {
        let mut out = Vec::new();
        FetchHeader { request_id: vi(request_id) }.encode(&mut out);
        Ok(self.stream.write_all(&out).await?)
    }

    /// Writes an Object.
    pub async fn object(&mut self, object: &Object) -> Result<()> {
        let Location { group, object: id } = object.location;
        if !follows(self.order, self.prior, object.location) {
            return Err(Error::Encode(CodecError::InvalidField));
        }
        let (group_delta, object_delta) = match self.prior.replace(object.location) {
            None => (Some(group), id),
            Some(prior) if prior.group == group => (None, id.abs_diff(prior.object)),
            Some(prior) => (Some(group.abs_diff(prior.group).saturating_sub(1)), id),
        };
        let properties = (!object.properties.is_empty()).then(|| object.properties.to_vec());
        let flags = OBJECT_ID
            | PRIORITY
            | group_delta.map_or(0, |_| GROUP_ID)
            | object.subgroup.map_or(DATAGRAM, |_| SUBGROUP_ID)
            | properties.as_ref().map_or(0, |_| PROPERTIES);
        let header = FetchObjectHeader {
            serialization_flags: vi(flags),
            group_id_delta: group_delta.map(vi),
            subgroup_id: object.subgroup.map(vi),
            object_id_delta: Some(vi(object_delta)),
            publisher_priority: Some(object.priority),
            properties,
            payload_length: vi(object.payload.len() as u64),
        };
        let mut head = Vec::new();
        header.encode(&mut head).map_err(Error::Encode)?;
        self.stream.write_chunk(head.into()).await?;
        Ok(self.stream.write_chunk(object.payload.clone()).await?)
    }

    /// Writes an End of Range, unless the stream has already reached `through`.
    pub async fn end_of_range(&mut self, missing: Missing, through: Location) -> Result<()> {
        if !follows(self.order, self.prior, through) {
            return Ok(());
        }
        self.prior = Some(through);
        let mut out = Vec::new();
        for value in [missing as u64, through.group, through.object] {
            put_varint(&mut out, value);
        }
        Ok(self.stream.write_all(&out).await?)
    }
}
