//! The retained DAGs, kept in step with the journal.

use std::collections::BTreeSet;

use log::{trace, warn};

use super::budget::{Budget, Claim};
use super::dag::{Dag, Index, MAX_NODES, Node, Unfit};
use super::dags::Dags;
use super::journal::{Journal, Origin, StoredEvent};
use super::proto::{Blob, EventPut};
use super::{AdmissionPtr, DagId, EventId, Header, Settings, Slot};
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
    dags: Dags,
    pub journal: Journal,
    pub settings: Settings,
    /// Slots before this one have been dropped.
    pruned_before: Slot,
    /// Slots from this one on have the room of an open one. A node that lags needs the end of an
    /// hour, which its peers took while that was open. No room comes free before the grace ends.
    roomy_from: Slot,
}

impl Graph {
    pub fn open(
        store: StorePtr,
        settings: Settings,
        budget: Budget,
        admission: Option<&AdmissionPtr>,
        wall_ms: u64,
    ) -> Result<Self, StoreError> {
        let pruned_before = Self::oldest_kept(&settings, wall_ms);
        let mut dags = Dags::new(budget, settings.retention_slots);
        let mut unloaded = BTreeSet::<DagId>::new();
        let mut stale = Vec::new();
        let journal = Journal::open(store, |seq, StoredEvent { dag, origin, put }| {
            if dag < pruned_before.into() {
                if !settings.archive_mode {
                    stale.push(seq);
                }
                return;
            }
            if unloaded.contains(&dag) {
                dags.note_unloaded(dag, &put);
            } else if !restore(&mut dags, dag, seq, &origin, &put) {
                stale.push(seq);
                return;
            }
            if let Some(admission) = admission {
                admission.recall(dag, &put);
            }
            while let Some(slot) = dags.first_over_memory() {
                let bytes = dags.empty(slot).map_or(0, |dag| dag.bytes());
                dags.change(slot.into(), |dag| dag.unloaded_bytes = bytes);
                unloaded.insert(slot.into());
            }
        })?;
        journal.remove(stale)?;
        if !unloaded.is_empty() {
            let count = unloaded.len();
            warn!(
                "The events of {count} stored hours do not fit in memory_mib, and are left on disk"
            );
        }
        dags.refresh_servable();
        let roomy_from = Self::open_before_grace(wall_ms);
        let mut graph = Self { dags, journal, settings, pruned_before, roomy_from };
        graph.fit_on_disk()?;
        Ok(graph)
    }

    /// Removes the oldest of the hours with more than their share, until the rest fit.
    fn fit_on_disk(&mut self) -> Result<(), StoreError> {
        while !self.settings.archive_mode
            && let Some(dag) = self.dags.first_over_disk().and_then(|slot| self.dags.empty(slot))
        {
            warn!("Removing the events of slot {}, which do not fit in disk_mib", dag.id);
            self.journal.remove_dag(dag.id, dag.seqs())?;
        }
        Ok(())
    }

    fn open_before_grace(wall_ms: u64) -> Slot {
        Slot::at(wall_ms.saturating_sub(PRUNE_GRACE_MS))
    }

    fn oldest_kept(settings: &Settings, wall_ms: u64) -> Slot {
        Self::open_before_grace(wall_ms).back(settings.retention_slots.saturating_sub(1))
    }

    /// Makes a DAG for each slot retained while `open` is the open one.
    pub fn open_slots(&mut self, open: Slot) {
        self.roomy_from = self.roomy_from.min(open);
        for age in 0..self.settings.retention_slots.max(1) {
            self.dags.get_or_make(open.back(age).into());
        }
    }

    /// Drops the slots that have expired.
    pub fn prune(&mut self, wall_ms: u64) {
        self.roomy_from = Self::open_before_grace(wall_ms);
        let oldest = Self::oldest_kept(&self.settings, wall_ms);
        let has_advanced = oldest > self.pruned_before;
        self.pruned_before = oldest;
        if !has_advanced {
            return;
        }
        let expired = self.dags.remove_before(oldest);
        if !self.settings.archive_mode {
            for dag in &expired {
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
        self.dags.get(id.into())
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
        self.dags.iter().rev()
    }

    pub fn refresh_servable(&mut self) {
        self.dags.refresh_servable();
    }

    /// The DAG that has this event.
    pub fn locate(&self, id: &EventId) -> Option<&Dag> {
        self.dags.locate(id)
    }

    /// Reads an event back with its blob.
    pub fn load(&self, dag: &Dag, id: &EventId) -> Option<EventPut> {
        match dag.find(id)? {
            (0, _) => Some(EventPut { event: dag.id.genesis(), blob: Blob::default() }),
            (_, node) => self.read(dag, node),
        }
    }

    /// An event's header. Large content is not read for it.
    pub fn header(&self, dag: &Dag, node: &Node) -> Option<Header> {
        dag.kept_header(node).or_else(|| Some(self.read(dag, node)?.event.header))
    }

    fn read(&self, dag: &Dag, node: &Node) -> Option<EventPut> {
        match self.journal.reader.entry_in(dag.id, node.seq) {
            Ok(entry) => entry.map(|entry| entry.put),
            Err(error) => {
                warn!("Cannot read an event from the datastore: {error}");
                None
            }
        }
    }

    /// How much a DAG may hold in all. That falls as other DAGs take the common part of the budget,
    /// but never below this one's share.
    pub fn capacity(&self, id: DagId) -> Capacity {
        let Settings { max_slot_events, max_slot_mib, .. } = self.settings;
        let (claim, max_mib) = match id {
            DagId::Static => (Claim::Static, max_slot_mib.min(STATIC_MIB)),
            DagId::Hour(slot) if slot < self.roomy_from => (Claim::Closed, max_slot_mib),
            DagId::Hour(_) => (Claim::Open, max_slot_mib),
        };
        let (events, bytes) = self.dag(id).map_or((0, 0), |dag| (dag.len(), dag.bytes()));
        let (more_events, more_bytes) = self.dags.room(id, claim);
        let events = more_events.saturating_add(events as u64).min(max_slot_events.into());
        let bytes = more_bytes.saturating_add(bytes as u64).min(u64::from(max_mib) << 20);
        Capacity {
            events: (events as usize).min(MAX_NODES - 1),
            bytes: bytes.try_into().unwrap_or(usize::MAX),
        }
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
        let dag = self.dags.get(dag).ok_or(InsertError::Unfit)?;
        if dag.len() + 1 >= MAX_NODES {
            return Err(InsertError::Full);
        }
        dag.check(&put.event.header, |_| None).map_err(|_: Unfit| InsertError::Unfit)?;
        let seq = self.journal.append(dag.id, origin, put)?;
        // The same line for every event, and with no peer, so that it does not show which are ours.
        trace!("Stored event {id:?} in DAG {}, layer {}", dag.id, put.event.header.layer);
        self.dags.insert(dag.id, id, put, seq, *origin != Origin::Foreign).ok_or(InsertError::Unfit)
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
        let removed: Vec<_> = nodes.iter().filter_map(|(id, _)| self.load(dag, id)).collect();
        // If this is cut short, the rest are orphans, which the next start removes.
        self.journal.remove(nodes.iter().map(|(_, node)| node.seq))?;
        let bytes = removed.iter().map(EventPut::payload_bytes).sum();
        self.dags.change(slot.into(), |dag| dag.remove(&family, bytes));
        Ok(removed)
    }
}

/// Adds an entry of the journal to its DAG. False if it has no place there.
fn restore(dags: &mut Dags, dag: DagId, seq: u64, origin: &Origin, put: &EventPut) -> bool {
    let id = put.event.id();
    let is_local = *origin != Origin::Foreign;
    let held = dags.get_or_make(dag);
    if held.holds(&id) {
        // Format 1 stored a peer's copy beside an own event that had been withdrawn.
        if !is_local {
            dags.change(dag, |dag| dag.mark_foreign(&id));
        }
        return false;
    }
    // If an ancestor was pruned or damaged, a peer will supply both again.
    held.check(&put.event.header, |_| None).is_ok()
        && dags.insert(dag, id, put, seq, is_local).is_some()
}
