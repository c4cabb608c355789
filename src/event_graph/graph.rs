//! The retained DAGs, kept in step with the journal.

use std::collections::BTreeMap;

use log::{trace, warn};

use super::dag::{Dag, Index, Unfit};
use super::journal::{Journal, Origin, StoredEvent};
use super::proto::{Blob, EventPut};
use super::{AdmissionPtr, DagId, EventId, Settings, Slot};
use crate::kvdb::{StoreError, StorePtr};

/// An expired slot stays this long, for a peer that was given its headers just before.
pub(super) const PRUNE_GRACE_MS: u64 = 5 * 60_000;

/// The static DAG never expires and every new node fetches it, so it is kept small.
const STATIC_MIB: u32 = 16;

/// Why an event was not stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InsertError {
    /// Its slot is not retained, or it does not fit there.
    #[error("the event does not fit into a retained slot")]
    Unfit,
    /// Its DAG has reached its limit.
    #[error("this hour's event graph is full")]
    Full,
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The most that one DAG holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Capacity {
    pub events: usize,
    pub bytes: usize,
}

pub(super) struct Graph {
    dags: BTreeMap<DagId, Dag>,
    pub journal: Journal,
    pub settings: Settings,
    /// Slots before this one have been dropped.
    pruned_before: Slot,
}

impl Graph {
    pub fn open(
        store: StorePtr,
        settings: Settings,
        admission: Option<&AdmissionPtr>,
        wall_ms: u64,
    ) -> Result<Self, StoreError> {
        let pruned_before = Self::oldest_kept(&settings, wall_ms);
        let mut dags = BTreeMap::from([(DagId::Static, Dag::new(DagId::Static))]);
        let mut stale = Vec::new();
        let journal = Journal::open(store, |seq, StoredEvent { dag, origin, put }| {
            if dag < pruned_before.into() {
                if !settings.archive_mode {
                    stale.push(seq);
                }
                return;
            }
            let dag = dags.entry(dag).or_insert_with(|| Dag::new(dag));
            let id = put.event.id();
            let is_local = origin != Origin::Foreign;
            // Format 1 stored a peer's copy beside an own event that had been withdrawn.
            if !is_local {
                dag.mark_foreign(&id);
            }
            if dag.holds(&id) || dag.check(&put.event.header, |_| None).is_err() {
                // An ancestor was pruned or damaged; a peer will supply both again.
                stale.push(seq);
                return;
            }
            dag.insert(id, &put.event, put.payload_bytes(), seq, is_local);
            if let Some(admission) = admission {
                admission.recall(dag.id, &put);
            }
        })?;
        journal.remove(stale)?;
        for dag in dags.values_mut() {
            dag.refresh_servable();
        }
        Ok(Self { dags, journal, settings, pruned_before })
    }

    fn oldest_kept(settings: &Settings, wall_ms: u64) -> Slot {
        Slot::at(wall_ms.saturating_sub(PRUNE_GRACE_MS))
            .back(settings.retention_slots.saturating_sub(1))
    }

    /// Makes a DAG for each slot retained while `open` is the open one.
    pub fn open_slots(&mut self, open: Slot) {
        for age in 0..self.settings.retention_slots.max(1) {
            let id = open.back(age).into();
            self.dags.entry(id).or_insert_with(|| Dag::new(id));
        }
    }

    /// Drops the slots that have expired.
    pub fn prune(&mut self, wall_ms: u64) {
        let oldest = Self::oldest_kept(&self.settings, wall_ms);
        let has_advanced = oldest > self.pruned_before;
        self.pruned_before = oldest;
        if !has_advanced {
            return;
        }
        let kept = self.dags.split_off(&oldest.into());
        let expired = std::mem::replace(&mut self.dags, kept);
        if !self.settings.archive_mode {
            for dag in expired.values() {
                if let Err(error) = self.journal.remove_dag(dag.id, dag.seqs()) {
                    warn!("Cannot remove expired events: {error}");
                }
            }
        }
    }

    /// The oldest slot whose events can be read, or `None` if all are archived.
    pub fn history_floor(&self) -> Option<Slot> {
        (!self.settings.archive_mode).then_some(self.pruned_before)
    }

    pub fn dag(&self, id: impl Into<DagId>) -> Option<&Dag> {
        self.dags.get(&id.into())
    }

    /// Where an event is, if it is in this DAG.
    pub fn index_of(&self, dag: impl Into<DagId>, id: &EventId) -> Option<Index> {
        self.dag(dag)?.find(id).map(|(index, _)| index)
    }

    /// Whether this DAG has the event with its content.
    pub fn holds(&self, dag: impl Into<DagId>, id: &EventId) -> bool {
        self.dag(dag).is_some_and(|dag| dag.holds(id))
    }

    /// Whether this DAG has the content of the event and of all its ancestors.
    pub fn can_serve(&self, dag: impl Into<DagId>, id: &EventId) -> bool {
        self.dag(dag).and_then(|dag| dag.find(id)).is_some_and(|(_, node)| !node.unservable)
    }

    /// Newest first.
    pub fn dags(&self) -> impl Iterator<Item = &Dag> {
        self.dags.values().rev()
    }

    pub fn refresh_servable(&mut self) {
        for dag in self.dags.values_mut() {
            dag.refresh_servable();
        }
    }

    /// The DAG that has this event.
    pub fn locate(&self, id: &EventId) -> Option<&Dag> {
        self.dags().find(|dag| dag.contains(id))
    }

    /// Reads an event back with its blob.
    pub fn load(&self, dag: &Dag, id: &EventId) -> Option<EventPut> {
        match dag.find(id)? {
            (0, _) => Some(EventPut { event: dag.id.genesis(), blob: Blob::default() }),
            (_, node) => match self.journal.reader.entry_in(dag.id, node.seq) {
                Ok(entry) => entry.map(|entry| entry.put),
                Err(error) => {
                    warn!("Cannot read an event from the datastore: {error}");
                    None
                }
            },
        }
    }

    /// How much a DAG may hold in all.
    pub fn capacity(&self, id: DagId) -> Capacity {
        let Settings { max_slot_events, mut max_slot_mib, .. } = self.settings;
        if id == DagId::Static {
            max_slot_mib = max_slot_mib.min(STATIC_MIB);
        }
        Capacity { events: max_slot_events as usize, bytes: (max_slot_mib as usize) << 20 }
    }

    /// Whether a DAG takes no more events from peers.
    pub fn is_full(&self, id: DagId) -> bool {
        let Capacity { events, bytes } = self.capacity(id);
        self.dag(id).is_some_and(|dag| dag.len() >= events || dag.bytes() >= bytes)
    }

    /// Stores an event that is not held yet, however full its DAG is.
    pub fn insert(
        &mut self,
        dag: DagId,
        id: EventId,
        put: &EventPut,
        origin: &Origin,
    ) -> Result<Index, InsertError> {
        let dag = self.dags.get_mut(&dag).ok_or(InsertError::Unfit)?;
        dag.check(&put.event.header, |_| None).map_err(|_: Unfit| InsertError::Unfit)?;
        let seq = self.journal.append(dag.id, origin, put)?;
        // The same line for every event, and with no peer, so that it does not show which are ours.
        trace!("Stored event {id:?} in DAG {}, layer {}", dag.id, put.event.header.layer);
        Ok(dag.insert(id, &put.event, put.payload_bytes(), seq, *origin != Origin::Foreign))
    }

    /// The same, unless the DAG is full. An exemption for our own events would show which they are.
    pub fn insert_if_room(
        &mut self,
        dag: DagId,
        id: EventId,
        put: &EventPut,
        origin: &Origin,
    ) -> Result<Index, InsertError> {
        if self.is_full(dag) { Err(InsertError::Full) } else { self.insert(dag, id, put, origin) }
    }

    /// Removes an event and its descendants, and returns them. This invalidates the DAG's indexes.
    pub fn remove(&mut self, slot: Slot, root: Index) -> Result<Vec<EventPut>, StoreError> {
        let Some(dag) = self.dag(slot) else { return Ok(Vec::new()) };
        let family = dag.with_descendants(root);
        let nodes: Vec<_> = family.iter().filter_map(|&index| dag.at(index)).collect();
        let removed = nodes.iter().filter_map(|(id, _)| self.load(dag, id)).collect();
        // If this is cut short, the rest are orphans, which the next start removes.
        self.journal.remove(nodes.iter().map(|(_, node)| node.seq))?;
        if let Some(dag) = self.dags.get_mut(&slot.into()) {
            dag.remove(&family);
        }
        Ok(removed)
    }
}
