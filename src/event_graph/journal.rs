//! Every stored event, in the order of arrival.

use std::ops::Range;

use log::warn;

use super::proto::EventPut;
use super::{Blob, DagId, Event, EventId, Header, MAX_PARENTS, Slot};
use crate::codec::record::{self, RecordError};
use crate::kvdb::{Batch, StoreError, StorePtr, Ticket, Transaction, Urgency};

/// Has the entries, in a store that has no files for them.
const TREE: &str = "darkirc_events";
const STATE_TREE: &str = "darkirc_events_state";
/// Keeps sequence numbers rising after the newest entries are pruned.
const NEXT_SEQ_KEY: &[u8] = b"next_seq";
/// No number from this one on has been used. A crash can take back an entry, and not a later write
/// that names it, so numbers are reserved before they are used.
const RESERVED_KEY: &[u8] = b"reserved";
const RESERVED_AT_ONCE: u64 = 1 << 20;
const RECORD_VERSION: u8 = 1;
const PAGE_ENTRIES: usize = 1024;

/// Where an event came from.
#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub enum Origin {
    /// Another node made it.
    Foreign,
    /// This node made it.
    Local {
        /// What the publisher wanted remembered with it. It never leaves the node.
        label: Vec<u8>,
    },
}

/// An event of an hourly DAG, as the application reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// Its place in the order of arrival: from 1, rising, with gaps, and never used twice.
    /// An event arrives after its parents.
    pub seq: u64,
    /// Its id.
    pub id: EventId,
    /// Its slot.
    pub slot: Slot,
    /// The event.
    pub event: Event,
    /// Where it came from.
    pub origin: Origin,
}

pub(super) struct StoredEvent {
    pub dag: DagId,
    pub origin: Origin,
    pub put: EventPut,
}

/// An entry as it is on disk. `bincode` goes by position, so this never changes.
#[derive(bincode::Encode, bincode::Decode)]
struct Stored<Bytes> {
    dag: StoredDag,
    /// Only an event of our own has one.
    label: Option<Bytes>,
    timestamp: u64,
    parents: [Option<[u8; 32]>; MAX_PARENTS],
    layer: u64,
    content_hash: [u8; 32],
    content: Bytes,
    blob: Bytes,
}

#[derive(bincode::Encode, bincode::Decode)]
enum StoredDag {
    Hour(u64),
    Static,
}

fn encode(dag: DagId, origin: &Origin, EventPut { event, blob }: &EventPut) -> Vec<u8> {
    let Header { timestamp, parents, layer, content_hash } = event.header;
    let stored = Stored {
        dag: dag.slot().map_or(StoredDag::Static, |slot| StoredDag::Hour(slot.start_ms())),
        label: if let Origin::Local { label } = origin { Some(label) } else { None },
        timestamp,
        parents: parents.map(|parent| (parent != EventId::NULL).then_some(parent.0)),
        layer,
        content_hash,
        content: &event.content,
        blob: &blob.0,
    };
    record::encode(RECORD_VERSION, &stored)
}

impl StoredEvent {
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let Stored { dag, label, timestamp, parents, layer, content_hash, content, blob } =
            record::decode(RECORD_VERSION, bytes)?;
        let parents = parents.map(|parent| parent.map_or(EventId::NULL, EventId));
        let event = Event { header: Header { timestamp, parents, layer, content_hash }, content };
        Ok(Self {
            dag: if let StoredDag::Hour(start) = dag {
                Slot::at(start).into()
            } else {
                DagId::Static
            },
            origin: label.map_or(Origin::Foreign, |label| Origin::Local { label }),
            put: EventPut { event, blob: Blob(blob) },
        })
    }

    fn into_arrival(self, seq: u64) -> Option<Arrival> {
        let Self { dag, origin, put: EventPut { event, .. } } = self;
        let slot = dag.slot().filter(|_| !event.is_header_only())?;
        Some(Arrival { seq, id: event.id(), slot, event, origin })
    }
}

fn seq_of(key: &[u8]) -> Option<u64> {
    key.try_into().ok().map(u64::from_be_bytes)
}

/// What the store calls a DAG's file.
fn file_of(dag: DagId) -> u64 {
    dag.slot().map_or(u64::MAX, Slot::start_ms)
}

/// Reads the journal. It needs no lock on the engine.
#[derive(Clone)]
pub struct JournalReader(pub(super) StorePtr);

impl JournalReader {
    /// Reads the journal in `store`, whether or not a graph has been opened on that.
    pub fn new(store: StorePtr) -> Self {
        Self(store)
    }

    pub(super) fn entry(&self, seq: u64) -> Result<Option<StoredEvent>, StoreError> {
        self.find(None, seq)
    }

    /// The same, which is quicker for knowing the DAG.
    pub(super) fn entry_in(&self, dag: DagId, seq: u64) -> Result<Option<StoredEvent>, StoreError> {
        self.find(Some(dag), seq)
    }

    fn find(&self, dag: Option<DagId>, seq: u64) -> Result<Option<StoredEvent>, StoreError> {
        let bytes = match self.0.event_files() {
            Some(files) => files.get(dag.map(file_of), seq)?,
            None => self.0.get(TREE, &seq.to_be_bytes())?,
        };
        Ok(bytes.and_then(|bytes| StoredEvent::decode(&bytes).ok()))
    }

    /// Some of the entries that follow number `after`, each with its number.
    fn page(&self, after: u64, limit: usize) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        let Some(from) = after.checked_add(1) else { return Ok(Vec::new()) };
        if let Some(files) = self.0.event_files() {
            return files.scan(from, limit);
        }
        let page = self.0.scan(TREE, &from.to_be_bytes(), limit)?;
        Ok(page.into_iter().map(|(key, bytes)| (seq_of(&key).unwrap_or(u64::MAX), bytes)).collect())
    }

    /// The arrival with this number, unless it has been pruned.
    pub fn arrival(&self, seq: u64) -> Result<Option<Arrival>, StoreError> {
        Ok(self.entry(seq)?.and_then(|entry| entry.into_arrival(seq)))
    }

    /// Up to `limit` arrivals that follow number `after`. An empty result means there are no more.
    pub fn arrivals(&self, mut after: u64, limit: usize) -> Result<Vec<Arrival>, StoreError> {
        let mut found = Vec::new();
        while found.is_empty() {
            let page = self.page(after, limit)?;
            let Some(&(last, _)) = page.last() else { break };
            after = last;
            for (seq, bytes) in page {
                found.extend(StoredEvent::decode(&bytes).ok().and_then(|it| it.into_arrival(seq)));
            }
        }
        Ok(found)
    }
}

pub(super) struct Journal {
    pub reader: JournalReader,
    last_seq: u64,
    /// The numbers that may be used.
    reserved: Range<u64>,
    /// Of the last append.
    pub ticket: Ticket,
}

impl Journal {
    /// Opens the journal, passing each entry to `visit` in order.
    pub fn open(
        store: StorePtr,
        mut visit: impl FnMut(u64, StoredEvent),
    ) -> Result<Self, StoreError> {
        let number =
            |key| Ok::<_, StoreError>(store.get(STATE_TREE, key)?.and_then(|it| seq_of(&it)));
        let mut last_seq = number(NEXT_SEQ_KEY)?.map_or(0, |next| next.saturating_sub(1));
        let unused = number(RESERVED_KEY)?.unwrap_or(1);
        let (reader, mut after, mut damaged) = (JournalReader(store), 0, 0);
        loop {
            let page = reader.page(after, PAGE_ENTRIES)?;
            let Some(&(last, _)) = page.last() else { break };
            after = last;
            for (seq, bytes) in page.into_iter().filter(|&(seq, _)| seq < u64::MAX / 2) {
                last_seq = last_seq.max(seq);
                match StoredEvent::decode(&bytes) {
                    Ok(entry) => visit(seq, entry),
                    Err(_) => damaged += 1,
                }
            }
        }
        if damaged > 0 {
            warn!(
                "Skipped {damaged} damaged events in the datastore; peers will supply them again"
            );
        }
        let next_seq = unused.max(last_seq.saturating_add(1));
        Ok(Self { reader, last_seq, reserved: next_seq..next_seq, ticket: Ticket::default() })
    }

    pub fn store(&self) -> &StorePtr {
        &self.reader.0
    }

    pub fn last_seq(&self) -> u64 {
        self.last_seq
    }

    pub fn append(
        &mut self,
        dag: DagId,
        origin: &Origin,
        put: &EventPut,
    ) -> Result<u64, StoreError> {
        if self.reserved.is_empty() {
            let end = self.reserved.start.saturating_add(RESERVED_AT_ONCE);
            self.note(RESERVED_KEY, end)?;
            self.reserved.end = end;
        }
        let (seq, bytes) = (self.reserved.start, encode(dag, origin, put));
        self.ticket = match self.store().event_files() {
            Some(files) => files.append(file_of(dag), seq, bytes)?,
            None => self.store().write(TREE, Batch::default().put(seq.to_be_bytes(), bytes))?,
        };
        (self.last_seq, self.reserved.start) = (seq, seq.saturating_add(1));
        Ok(seq)
    }

    /// Removes a DAG, all of whose entries are `seqs`.
    pub fn remove_dag(
        &self,
        dag: DagId,
        seqs: impl Iterator<Item = u64>,
    ) -> Result<(), StoreError> {
        let Some(files) = self.store().event_files() else { return self.remove(seqs) };
        if files.last_number(file_of(dag)).is_none() {
            return Ok(());
        }
        // Even if the disk is too full for the note, since this makes room.
        let noted = self.note(NEXT_SEQ_KEY, self.last_seq.saturating_add(1));
        files.remove_dag(file_of(dag)).and(noted)
    }

    pub fn remove(&self, seqs: impl IntoIterator<Item = u64>) -> Result<(), StoreError> {
        let seqs: Vec<_> = seqs.into_iter().collect();
        if seqs.is_empty() {
            return Ok(());
        }
        self.note(NEXT_SEQ_KEY, self.last_seq.saturating_add(1))?;
        if let Some(files) = self.store().event_files() {
            return files.remove(seqs);
        }
        for seq in seqs {
            self.store().write(TREE, Batch::default().remove(seq.to_be_bytes()))?;
        }
        // With the config's keys, an expired event would still give up its message.
        self.store().commit(Transaction::default().erasing(TREE, Urgency::Daily)).map(drop)
    }

    fn note(&self, key: &[u8], number: u64) -> Result<(), StoreError> {
        let batch = Batch::default().put(key, number.to_be_bytes().into());
        self.store().write(STATE_TREE, batch).map(drop)
    }
}
