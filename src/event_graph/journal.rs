//! Every stored event, in the order of arrival.

use log::warn;

use super::proto::EventPut;
use super::{Blob, DagId, Event, EventId, Header, MAX_PARENTS, Slot};
use crate::codec::record::{self, RecordError};
use crate::kvdb::{Batch, StoreError, StorePtr, Ticket, Transaction, Urgency};

const TREE: &str = "darkirc_events";
const STATE_TREE: &str = "darkirc_events_state";
/// Keeps sequence numbers rising after the newest entries are pruned.
const NEXT_SEQ_KEY: &[u8] = b"next_seq";
const RECORD_VERSION: u8 = 1;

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

/// Reads the journal. It needs no lock on the engine.
#[derive(Clone)]
pub struct JournalReader(pub(super) StorePtr);

impl JournalReader {
    /// Reads the journal in `store`, whether or not a graph has been opened on that.
    pub fn new(store: StorePtr) -> Self {
        Self(store)
    }

    pub(super) fn entry(&self, seq: u64) -> Result<Option<StoredEvent>, StoreError> {
        Ok(self.0.get(TREE, &seq.to_be_bytes())?.and_then(|bytes| StoredEvent::decode(&bytes).ok()))
    }

    /// The same, which is quicker for knowing the DAG.
    pub(super) fn entry_in(&self, _: DagId, seq: u64) -> Result<Option<StoredEvent>, StoreError> {
        self.entry(seq)
    }

    /// The arrival with this number, unless it has been pruned.
    pub fn arrival(&self, seq: u64) -> Result<Option<Arrival>, StoreError> {
        Ok(self.entry(seq)?.and_then(|entry| entry.into_arrival(seq)))
    }

    /// Up to `limit` arrivals that follow number `after`. An empty result means there are no more.
    pub fn arrivals(&self, mut after: u64, limit: usize) -> Result<Vec<Arrival>, StoreError> {
        let mut found = Vec::new();
        while found.is_empty() && after < u64::MAX {
            let page = self.0.scan(TREE, &(after + 1).to_be_bytes(), limit)?;
            if page.is_empty() {
                break;
            }
            for (key, bytes) in page {
                after = seq_of(&key).unwrap_or(u64::MAX);
                found.extend(
                    StoredEvent::decode(&bytes).ok().and_then(|entry| entry.into_arrival(after)),
                );
            }
        }
        Ok(found)
    }
}

pub(super) struct Journal {
    pub reader: JournalReader,
    next_seq: u64,
    /// Of the last append.
    pub ticket: Ticket,
}

impl Journal {
    /// Opens the journal, passing each entry to `visit` in order.
    pub fn open(
        store: StorePtr,
        mut visit: impl FnMut(u64, StoredEvent),
    ) -> Result<Self, StoreError> {
        let kept = store.get(STATE_TREE, NEXT_SEQ_KEY)?;
        let (mut next_seq, mut damaged) = (kept.and_then(|bytes| seq_of(&bytes)).unwrap_or(1), 0);
        store.for_each(TREE, |key, bytes| {
            let seq = seq_of(key).filter(|&seq| seq < u64::MAX / 2);
            next_seq = next_seq.max(seq.unwrap_or(0) + 1);
            match (seq, StoredEvent::decode(bytes)) {
                (Some(seq), Ok(entry)) => visit(seq, entry),
                _ => damaged += 1,
            }
            Ok::<_, StoreError>(())
        })?;
        if damaged > 0 {
            warn!(
                "Skipped {damaged} damaged events in the datastore; peers will supply them again"
            );
        }
        Ok(Self { reader: JournalReader(store), next_seq, ticket: Ticket::default() })
    }

    pub fn store(&self) -> &StorePtr {
        &self.reader.0
    }

    pub fn last_seq(&self) -> u64 {
        self.next_seq.saturating_sub(1)
    }

    pub fn append(
        &mut self,
        dag: DagId,
        origin: &Origin,
        put: &EventPut,
    ) -> Result<u64, StoreError> {
        let (seq, bytes) = (self.next_seq, encode(dag, origin, put));
        self.ticket = self.store().write(TREE, Batch::default().put(seq.to_be_bytes(), bytes))?;
        self.next_seq = seq.saturating_add(1);
        Ok(seq)
    }

    /// Removes a DAG, all of whose entries are `seqs`.
    pub fn remove_dag(&self, _: DagId, seqs: impl Iterator<Item = u64>) -> Result<(), StoreError> {
        self.remove(seqs)
    }

    pub fn remove(&self, seqs: impl IntoIterator<Item = u64>) -> Result<(), StoreError> {
        let mut seqs = seqs.into_iter().peekable();
        if seqs.peek().is_none() {
            return Ok(());
        }
        let next_seq = self.next_seq.to_be_bytes().to_vec();
        self.store().write(STATE_TREE, Batch::default().put(NEXT_SEQ_KEY, next_seq))?;
        for seq in seqs {
            self.store().write(TREE, Batch::default().remove(seq.to_be_bytes()))?;
        }
        // With the config's keys, an expired event would still give up its message.
        self.store().commit(Transaction::default().erasing(TREE, Urgency::Daily)).map(drop)
    }
}
