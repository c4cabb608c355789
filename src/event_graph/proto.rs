//! The event graph's messages as they are on the wire.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use darkfi_serial::SerialEncodable;

use super::{Event, EventId, Header, MAX_BLOB_BYTES, MAX_CONTENT_BYTES};
use crate::codec::{Decode, DecodeError, Encodable, Reader, encode_bytes};
use crate::net::{Message, Metering};
use crate::{impl_decode, impl_p2p_message};

/// The handshake feature of a node that sends and understands [`EventPutStatus`].
pub const STATUS_FEATURE: (&str, u32) = ("event_put_status", 1);
/// The handshake feature whose number is the new events a minute that a node takes from one peer.
pub const LIMIT_FEATURE: &str = "event_put_limit";

/// The most tips in a message.
pub const MAX_TIPS: usize = 1024;
/// The most headers in a reply.
pub const MAX_HEADERS: usize = 4096;
/// The most ids that we ask for at once.
pub const MAX_IDS: usize = 128;
/// The most events in a page of a range.
pub const MAX_RANGE: usize = 100;
/// The same between peers that offer statuses. One that knows only the shorter page sends that.
pub(super) const MAX_LONG_RANGE: usize = 2048;
/// A reply takes no further event once it is this large.
pub const REPLY_BYTES: usize = 6 << 20;

const PUT_BYTES: usize = MAX_CONTENT_BYTES + MAX_BLOB_BYTES + 256;
const EVENTS_BYTES: usize = REPLY_BYTES + PUT_BYTES + 256;
const TIPS_BYTES: usize = MAX_TIPS * 41 + 256;

/// A first sync asks about every DAG, and for the headers of each. These let a month of hours pass
/// at once, and hold what follows to a rate that costs us little.
const TIPS_METERING: Metering = Metering::throttle(1000, 5000);
const PAGES_METERING: Metering = Metering::throttle(1000, 25_000);

/// The rate-limit proof beside an event; empty on a network without rate limits.
#[derive(Clone, Debug, Default, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Blob(pub Vec<u8>);

impl Encodable for Blob {
    fn encode<W: Write>(&self, writer: &mut W) -> io::Result<usize> {
        encode_bytes(&self.0, writer)
    }
}

impl Decode for Blob {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self(reader.bytes()?.to_vec()))
    }
}

/// Events of one DAG, each with its layer. On the wire they are grouped by layer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tips(pub Vec<(u64, EventId)>);

impl Tips {
    /// The ids alone.
    pub fn ids(&self) -> impl Iterator<Item = EventId> {
        self.0.iter().map(|&(_, id)| id)
    }
}

impl Encodable for Tips {
    fn encode<W: Write>(&self, writer: &mut W) -> io::Result<usize> {
        let mut layers = BTreeMap::<u64, Vec<EventId>>::new();
        for &(layer, id) in &self.0 {
            layers.entry(layer).or_default().push(id);
        }
        layers.encode(writer)
    }
}

impl Decode for Tips {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let mut tips = Vec::new();
        for (layer, ids) in reader.list::<(u64, Vec<EventId>)>(MAX_TIPS)? {
            tips.extend(ids.into_iter().map(|id| (layer, id)));
        }
        (tips.len() <= MAX_TIPS).then_some(Self(tips)).ok_or(DecodeError::Invalid("number of tips"))
    }
}

/// A new event of an hourly DAG.
#[derive(Clone, Debug, PartialEq, Eq, SerialEncodable, bincode::Encode, bincode::Decode)]
pub struct EventPut {
    /// The event.
    pub event: Event,
    /// Its proof.
    pub blob: Blob,
}
impl_decode!(EventPut { event, blob });
impl_p2p_message!(EventPut, "EventGraph::EventPut", PUT_BYTES, Metering::NONE);

impl EventPut {
    /// The size of its content and proof.
    pub fn payload_bytes(&self) -> usize {
        self.event.content.len().saturating_add(self.blob.0.len())
    }
}

/// A new event of the static DAG.
#[derive(Clone, Debug, PartialEq, Eq, SerialEncodable)]
pub struct StaticPut {
    /// The event and its proof.
    pub put: EventPut,
}
impl_decode!(StaticPut { put });
impl_p2p_message!(StaticPut, "EventGraph::StaticPut", PUT_BYTES, Metering::throttle(200, 10_000));

/// Why a peer did not take an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerialEncodable)]
#[repr(u8)]
pub enum NackReason {
    /// Its slot has closed there.
    TooOld = 0,
    /// The peer has not finished its first sync.
    NotSynced = 1,
    /// It is stamped in the peer's future, is too large, or its proof was refused.
    Invalid = 2,
    /// The peer may take it later.
    Busy = 3,
}

/// What became of an [`EventPut`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum EventPutResult {
    /// The peer holds the event durably.
    Has {
        /// Whether this put is what brought it.
        inserted: bool,
    } = 0,
    /// The peer does not hold it.
    Nack {
        /// Why not.
        reason: NackReason,
    } = 1,
}

impl From<NackReason> for EventPutResult {
    fn from(reason: NackReason) -> Self {
        Self::Nack { reason }
    }
}

impl Encodable for EventPutResult {
    fn encode<W: Write>(&self, writer: &mut W) -> io::Result<usize> {
        match *self {
            Self::Has { inserted } => (0u8, inserted).encode(writer),
            Self::Nack { reason } => (1u8, reason).encode(writer),
        }
    }
}

impl Decode for EventPutResult {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        match reader.read::<u8>()? {
            0 => Ok(Self::Has { inserted: reader.read()? }),
            1 => match reader.read::<u8>()? {
                0 => Ok(NackReason::TooOld.into()),
                1 => Ok(NackReason::NotSynced.into()),
                2 => Ok(NackReason::Invalid.into()),
                3 => Ok(NackReason::Busy.into()),
                _ => Err(DecodeError::Invalid("nack reason")),
            },
            _ => Err(DecodeError::Invalid("status")),
        }
    }
}

/// The answer to an [`EventPut`]. Sent only to peers that list [`STATUS_FEATURE`], because
/// darkirc 0.5.1 bans for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerialEncodable)]
pub struct EventPutStatus {
    /// The event that was put.
    pub id: EventId,
    /// What became of it.
    pub result: EventPutResult,
}
impl_decode!(EventPutStatus { id, result });

impl Message for EventPutStatus {
    const NAME: &'static str = "EventGraph::EventPutStatus";
    const MAX_BYTES: usize = 34;
    const METERING: Metering = Metering::DEFAULT;
    // It is receipt state.
    const IS_MONITORED: bool = false;
}

/// Asks for a DAG's tips.
#[derive(Clone, Debug, PartialEq, Eq, SerialEncodable)]
pub struct TipReq {
    /// The DAG's name.
    pub dag: String,
}
impl_decode!(TipReq { dag });
impl_p2p_message!(TipReq, "EventGraph::TipReq", 64, TIPS_METERING);

/// Answers a [`TipReq`].
#[derive(Clone, Debug, PartialEq, Eq, SerialEncodable)]
pub struct TipRep {
    /// The events that have no child.
    pub tips: Tips,
}
impl_decode!(TipRep { tips });
impl_p2p_message!(TipRep, "EventGraph::TipRep", TIPS_BYTES, TIPS_METERING);

/// Asks for the headers that are neither among `known` nor their ancestors.
#[derive(Clone, Debug, PartialEq, Eq, SerialEncodable)]
pub struct HeaderReq {
    /// The DAG's name.
    pub dag: String,
    /// Events that the sender holds.
    pub known: Tips,
}
impl_decode!(HeaderReq { dag, known });
impl_p2p_message!(HeaderReq, "EventGraph::HeaderReq", TIPS_BYTES, PAGES_METERING);

/// Answers a [`HeaderReq`].
#[derive(Clone, Debug, PartialEq, Eq, SerialEncodable)]
pub struct HeaderRep {
    /// By layer and id, cut at [`MAX_HEADERS`].
    pub headers: Vec<Header>,
}
impl_decode!(HeaderRep { headers });
impl_p2p_message!(HeaderRep, "EventGraph::HeaderRep", MAX_HEADERS * 208 + 3, PAGES_METERING);

/// Asks for events by id.
#[derive(Clone, Debug, PartialEq, Eq, SerialEncodable)]
pub struct EventReq {
    /// Their ids.
    pub ids: Vec<EventId>,
}
impl_decode!(EventReq { ids });
impl_p2p_message!(
    EventReq,
    "EventGraph::EventReq",
    MAX_HEADERS * 32 + 3,
    Metering::throttle(2000, 1000)
);

/// Answers an [`EventReq`].
#[derive(Clone, Debug, Default, PartialEq, Eq, SerialEncodable)]
pub struct EventRep {
    /// The events.
    pub events: Vec<Event>,
    /// The blob of each.
    pub blobs: Vec<Blob>,
}
impl_p2p_message!(EventRep, "EventGraph::EventRep", EVENTS_BYTES, Metering::throttle(2000, 1000));

impl Decode for EventRep {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let events: Vec<_> = reader.list(MAX_HEADERS)?;
        let blobs = reader.list(events.len())?;
        let paired = blobs.len() == events.len();
        paired.then_some(Self { events, blobs }).ok_or(DecodeError::Invalid("number of blobs"))
    }
}

/// A place in the order by timestamp and id.
pub type Cursor = (u64, EventId);

/// Asks for a page of a slot's events in time order.
#[derive(Clone, Debug, PartialEq, Eq, SerialEncodable)]
pub struct RangeReq {
    /// The DAG's name.
    pub dag: String,
    /// The page starts after this place.
    pub cursor: Cursor,
    /// Whether the page goes back in time.
    pub backward: bool,
    /// The most events wanted.
    pub limit: u32,
}
impl_decode!(RangeReq { dag, cursor, backward, limit });
impl_p2p_message!(RangeReq, "EventGraph::RangeReq", 128, Metering::throttle(200, 5000));

/// Answers a [`RangeReq`].
#[derive(Clone, Debug, PartialEq, Eq, SerialEncodable)]
pub struct RangeRep {
    /// The page.
    pub page: EventRep,
    /// Where the next page starts.
    pub next: Cursor,
    /// Whether there is no next page.
    pub exhausted: bool,
}
impl_decode!(RangeRep { page, next, exhausted });
impl_p2p_message!(RangeRep, "EventGraph::RangeRep", EVENTS_BYTES, PAGES_METERING);

/// Any message of the event graph, as the engine takes and gives them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant holds the message of its name")]
pub enum GraphMessage {
    EventPut(Arc<EventPut>),
    StaticPut(Arc<StaticPut>),
    EventPutStatus(EventPutStatus),
    TipReq(TipReq),
    TipRep(TipRep),
    HeaderReq(HeaderReq),
    HeaderRep(HeaderRep),
    EventReq(EventReq),
    EventRep(EventRep),
    RangeReq(RangeReq),
    RangeRep(RangeRep),
}
