//! Records as they are on disk.
//!
//! `bincode` goes by position, so these types hold only plain values and never change. A new layout
//! gets a new version. `tests/storage.rs` pins their bytes.
//! They borrow from a record that is being written.

use std::borrow::Cow;

use bincode::{Decode, Encode};
use darkirc_core::codec::record::{self, RecordError};
use darkirc_core::event_graph::proto::EventPut;
use darkirc_core::event_graph::{Blob, Event, EventId, Header, Link, Outgoing, Slot};

use super::receipt::{Errand, Receipt, Wait};
use super::record::{Conversation, Failure, Key, Record, Stage, Words};
use super::{MsgId, Relation};

const VERSION: u8 = 2;

type Id = [u8; 32];
/// A slot's start, an id and a layer.
type StoredLink = (u64, Id, u64);
/// A nick, a text and whether it is sealed.
type StoredWords<'a> = (Cow<'a, str>, Cow<'a, str>, bool);

#[derive(Encode, Decode)]
struct StoredEvent<'a> {
    slot: u64,
    timestamp: u64,
    parents: [Option<Id>; 5],
    layer: u64,
    content_hash: [u8; 32],
    content: Cow<'a, [u8]>,
    blob: Cow<'a, [u8]>,
}

#[derive(Encode, Decode)]
enum StoredFailure {
    SlotClosed(i64),
    Refused(i64),
    Unsendable(String),
    NotReceived,
}

#[derive(Encode, Decode)]
enum StoredReceipt<'a> {
    Unasked,
    Awaited { words: StoredWords<'a>, is_expected: bool, since_ms: u64, sent_ms: u64, resends: u32 },
    Received,
}

#[derive(Encode, Decode)]
enum StoredStage<'a> {
    Queued(StoredWords<'a>),
    Parked(StoredWords<'a>),
    Outside(StoredWords<'a>, Box<StoredEvent<'a>>),
    Unconfirmed(StoredWords<'a>, StoredLink),
    Settled(StoredLink, bool),
    Superseded(Option<StoredLink>, Option<Id>),
    Failed(StoredWords<'a>, Option<StoredLink>, StoredFailure),
    Cancelled(Option<StoredLink>),
}

#[derive(Encode, Decode)]
struct Version2<'a> {
    msgid: u64,
    generation: u32,
    user: Cow<'a, str>,
    target: Cow<'a, str>,
    fingerprint: Option<[u8; 16]>,
    relation: Option<Vec<u8>>,
    token: Option<u64>,
    receipt: StoredReceipt<'a>,
    /// Its bytes, and whether it is quiet.
    errand: Option<(Vec<u8>, bool)>,
    was_echoed_as_event: bool,
    position: u64,
    attempts: u32,
    created_ms: u64,
    updated_ms: u64,
    delivered_ms: Option<u64>,
    first: Option<Id>,
    holders: u32,
    announced: bool,
    stage: StoredStage<'a>,
}

#[derive(Decode, PartialEq)]
enum State1 {
    Queued,
    Parked,
    Pending,
    Delivered,
    Superseded,
    Failed,
    Cancelled,
}

/// A record of format 1.
#[derive(Decode)]
pub(super) struct Version1<'a> {
    msgid: u64,
    generation: u32,
    position: u64,
    state: State1,
    user: String,
    nick: String,
    target: String,
    text: String,
    sealed: bool,
    attempts: u32,
    created_ms: u64,
    updated_ms: u64,
    link: Option<StoredLink>,
    event: Option<Box<StoredEvent<'a>>>,
    first: Option<Id>,
    superseded_by: Option<Id>,
    withdrawn: bool,
    holders: u32,
    announced: bool,
    failure: Option<String>,
}

impl<'a> Version1<'a> {
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        record::decode(1, bytes)
    }

    /// Its event, which format 1 stored in the graph at once, and whether it belongs there.
    pub fn event(&self) -> Option<(Link, bool)> {
        Some((link(self.link?), self.state != State1::Pending && !self.withdrawn))
    }

    fn upgrade(self) -> Result<Version2<'a>, RecordError> {
        let lacks = |what| RecordError::Damaged(format!("it lacks its {what}"));
        let (words, link) = ((self.nick.into(), self.text.into(), self.sealed), self.link);
        let delivered_ms = (self.state == State1::Delivered).then_some(self.updated_ms);
        let stage = match self.state {
            State1::Queued => StoredStage::Queued(words),
            State1::Parked => StoredStage::Parked(words),
            State1::Pending => {
                StoredStage::Outside(words, self.event.ok_or_else(|| lacks("event"))?)
            }
            State1::Delivered => StoredStage::Settled(link.ok_or_else(|| lacks("id"))?, false),
            State1::Superseded => StoredStage::Superseded(link, self.superseded_by),
            State1::Failed => {
                let why = StoredFailure::Unsendable(self.failure.unwrap_or_default());
                StoredStage::Failed(words, link, why)
            }
            State1::Cancelled => StoredStage::Cancelled(link),
        };
        Ok(Version2 {
            msgid: self.msgid,
            generation: self.generation,
            user: self.user.into(),
            target: self.target.into(),
            fingerprint: None,
            relation: None,
            token: None,
            receipt: StoredReceipt::Unasked,
            errand: None,
            was_echoed_as_event: false,
            position: self.position,
            attempts: self.attempts,
            created_ms: self.created_ms,
            updated_ms: self.updated_ms,
            delivered_ms,
            first: self.first,
            holders: self.holders,
            announced: self.announced,
            stage,
        })
    }
}

pub(super) fn encode(record: &Record) -> Vec<u8> {
    record::encode(VERSION, &Version2::from(record))
}

/// Reads a record of any version.
pub(super) fn decode(bytes: &[u8]) -> Result<Record, RecordError> {
    match record::decode::<Version2<'_>>(VERSION, bytes) {
        Err(RecordError::Version(1)) => Version1::decode(bytes)?.upgrade().map(Record::from),
        stored => stored.map(Record::from),
    }
}

fn link((slot, id, layer): StoredLink) -> Link {
    Link { slot: Slot::at(slot), id: EventId(id), layer }
}

fn stored_words(words: &Words) -> StoredWords<'_> {
    (words.nick.as_str().into(), words.text.as_str().into(), words.sealed)
}

fn words((nick, text, sealed): StoredWords<'_>) -> Words {
    Words { nick: nick.into_owned(), text: text.into_owned(), sealed }
}

impl<'a> From<&'a Outgoing> for StoredEvent<'a> {
    fn from(Outgoing { slot, put: EventPut { event, blob } }: &'a Outgoing) -> Self {
        let Header { timestamp, parents, layer, content_hash } = event.header;
        let parents = parents.map(|parent| (parent != EventId::NULL).then_some(parent.0));
        let (slot, content, blob) =
            (slot.start_ms(), Cow::from(&event.content), Cow::from(&blob.0));
        Self { slot, timestamp, parents, layer, content_hash, content, blob }
    }
}

impl From<StoredEvent<'_>> for Outgoing {
    fn from(stored: StoredEvent<'_>) -> Self {
        let StoredEvent { slot, timestamp, parents, layer, content_hash, content, blob } = stored;
        let parents = parents.map(|parent| parent.map_or(EventId::NULL, EventId));
        let (content, blob) = (content.into_owned(), blob.into_owned());
        let event = Event { header: Header { timestamp, parents, layer, content_hash }, content };
        Self { slot: Slot::at(slot), put: EventPut { event, blob: Blob(blob) } }
    }
}

impl<'a> From<&'a Stage> for StoredStage<'a> {
    fn from(stage: &'a Stage) -> Self {
        let words = stored_words;
        let link = |it: Link| (it.slot.start_ms(), it.id.0, it.layer);
        match stage {
            Stage::Queued(kept) => Self::Queued(words(kept)),
            Stage::Parked(kept) => Self::Parked(words(kept)),
            Stage::Outside(kept, _, event) => {
                Self::Outside(words(kept), Box::new((&**event).into()))
            }
            Stage::Unconfirmed(kept, at) => Self::Unconfirmed(words(kept), link(*at)),
            Stage::Settled { link: at, is_confirmed } => Self::Settled(link(*at), *is_confirmed),
            Stage::Superseded { link: at, by } => Self::Superseded(at.map(link), by.map(|id| id.0)),
            Stage::Cancelled { link: at } => Self::Cancelled(at.map(link)),
            Stage::Failed { words: kept, link: at, failure } => {
                let failure = match failure.clone() {
                    Failure::SlotClosed { skew_ms } => StoredFailure::SlotClosed(skew_ms),
                    Failure::Refused { skew_ms } => StoredFailure::Refused(skew_ms),
                    Failure::Unsendable(why) => StoredFailure::Unsendable(why),
                    Failure::NotReceived => StoredFailure::NotReceived,
                };
                Self::Failed(words(kept), at.map(link), failure)
            }
        }
    }
}

impl From<StoredStage<'_>> for Stage {
    fn from(stage: StoredStage<'_>) -> Self {
        match stage {
            StoredStage::Queued(kept) => Self::Queued(words(kept)),
            StoredStage::Parked(kept) => Self::Parked(words(kept)),
            StoredStage::Outside(kept, event) => {
                let outgoing = Outgoing::from(*event);
                Self::Outside(words(kept), outgoing.link(), Box::new(outgoing))
            }
            StoredStage::Unconfirmed(kept, at) => Self::Unconfirmed(words(kept), link(at)),
            StoredStage::Settled(at, is_confirmed) => {
                Self::Settled { link: link(at), is_confirmed }
            }
            StoredStage::Superseded(at, by) => {
                Self::Superseded { link: at.map(link), by: by.map(EventId) }
            }
            StoredStage::Cancelled(at) => Self::Cancelled { link: at.map(link) },
            StoredStage::Failed(kept, at, failure) => {
                let failure = match failure {
                    StoredFailure::SlotClosed(skew_ms) => Failure::SlotClosed { skew_ms },
                    StoredFailure::Refused(skew_ms) => Failure::Refused { skew_ms },
                    StoredFailure::Unsendable(why) => Failure::Unsendable(why),
                    StoredFailure::NotReceived => Failure::NotReceived,
                };
                Self::Failed { words: words(kept), link: at.map(link), failure }
            }
        }
    }
}

impl<'a> From<&'a Receipt> for StoredReceipt<'a> {
    fn from(receipt: &'a Receipt) -> Self {
        match receipt {
            Receipt::Unasked => Self::Unasked,
            Receipt::Awaited(words, wait) => {
                let Wait { is_expected, since_ms, sent_ms, resends } = *wait;
                Self::Awaited {
                    words: stored_words(words),
                    is_expected,
                    since_ms,
                    sent_ms,
                    resends,
                }
            }
            Receipt::Received => Self::Received,
        }
    }
}

impl From<StoredReceipt<'_>> for Receipt {
    fn from(receipt: StoredReceipt<'_>) -> Self {
        match receipt {
            StoredReceipt::Unasked => Self::Unasked,
            StoredReceipt::Awaited { words: kept, is_expected, since_ms, sent_ms, resends } => {
                Self::Awaited(
                    Box::new(words(kept)),
                    Wait { is_expected, since_ms, sent_ms, resends },
                )
            }
            StoredReceipt::Received => Self::Received,
        }
    }
}

impl<'a> From<&'a Record> for Version2<'a> {
    fn from(record: &'a Record) -> Self {
        Self {
            msgid: record.key.msgid.0,
            generation: record.key.generation,
            user: Cow::Borrowed(&record.conversation.user),
            target: Cow::Borrowed(&record.conversation.target),
            fingerprint: record.fingerprint,
            relation: record.relation.map(Relation::to_bytes),
            token: record.token,
            receipt: (&record.receipt).into(),
            errand: record.errand.clone().map(|errand| (errand.bytes, errand.is_quiet)),
            was_echoed_as_event: record.was_echoed_as_event,
            position: record.position,
            attempts: record.attempts,
            created_ms: record.created_ms,
            updated_ms: record.updated_ms,
            delivered_ms: record.delivered_ms,
            first: record.first.map(|id| id.0),
            holders: record.holders,
            announced: record.announced,
            stage: (&record.stage).into(),
        }
    }
}

impl From<Version2<'_>> for Record {
    fn from(stored: Version2<'_>) -> Self {
        Self {
            key: Key { msgid: MsgId(stored.msgid), generation: stored.generation },
            conversation: Conversation::new(&stored.user, &stored.target),
            fingerprint: stored.fingerprint,
            relation: stored.relation.as_deref().and_then(Relation::from_bytes),
            token: stored.token,
            receipt: stored.receipt.into(),
            errand: stored.errand.map(|(bytes, is_quiet)| Errand { bytes, is_quiet }),
            was_echoed_as_event: stored.was_echoed_as_event,
            position: stored.position,
            attempts: stored.attempts,
            created_ms: stored.created_ms,
            updated_ms: stored.updated_ms,
            delivered_ms: stored.delivered_ms,
            first: stored.first.map(EventId),
            holders: stored.holders,
            announced: stored.announced,
            stage: stored.stage.into(),
        }
    }
}

impl Encode for Record {
    fn encode<E: bincode::enc::Encoder>(
        &self,
        encoder: &mut E,
    ) -> Result<(), bincode::error::EncodeError> {
        Version2::from(self).encode(encoder)
    }
}

impl<C> Decode<C> for Record {
    fn decode<D: bincode::de::Decoder<Context = C>>(
        decoder: &mut D,
    ) -> Result<Self, bincode::error::DecodeError> {
        <Version2<'_> as Decode<C>>::decode(decoder).map(Self::from)
    }
}

bincode::impl_borrow_decode!(Record);
