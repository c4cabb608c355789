//! The DAGs in memory, and what they take of the budget.

use std::collections::{BTreeMap, BTreeSet};

use super::budget::{Budget, Claim, Pool};
use super::dag::{Dag, EVENT_MEMORY, Index};
use super::event::HEADER_BYTES;
use super::proto::EventPut;
use super::{DagId, EventId, MAX_BLOB_BYTES, MAX_CONTENT_BYTES, SLOT_MS, Slot};

/// With no more slots than this, asking each is as quick as a directory.
const FEW_SLOTS: u32 = 48;
/// What an event takes in the directory.
const DIRECTORY_MEMORY: usize = 18;

/// An amount of each resource.
#[derive(Clone, Copy, Default)]
struct Usage {
    memory: u64,
    disk: u64,
}

pub(super) struct Dags {
    all: BTreeMap<DagId, Dag>,
    memory: Pool,
    disk: Pool,
    /// The start of each event's id, with its hour. It may also name an hour in vain.
    directory: Option<BTreeSet<(u32, u32)>>,
}

impl Dags {
    pub fn new(budget: Budget, retention_slots: u32) -> Self {
        // Besides the retained slots there are the static DAG, and one that has just expired.
        let count = u64::from(retention_slots) + 2;
        let mut dags = Self {
            all: BTreeMap::new(),
            memory: Pool::new(budget.memory_bytes, count, 3 * EVENT_MEMORY),
            disk: Pool::new(budget.disk_bytes, count, MAX_CONTENT_BYTES + MAX_BLOB_BYTES),
            directory: (retention_slots > FEW_SLOTS).then(BTreeSet::new),
        };
        dags.get_or_make(DagId::Static);
        dags
    }

    pub fn get(&self, id: DagId) -> Option<&Dag> {
        self.all.get(&id)
    }

    pub fn get_or_make(&mut self, id: DagId) -> &Dag {
        if !self.all.contains_key(&id) {
            self.note(Usage::default(), self.usage(&Dag::new(id)));
            self.list(id, &id.genesis().id());
        }
        self.all.entry(id).or_insert_with(|| Dag::new(id))
    }

    /// Oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Dag> {
        self.all.values()
    }

    /// The DAG that has this event.
    pub fn locate(&self, id: &EventId) -> Option<&Dag> {
        let has_it = |dag: &&Dag| dag.contains(id);
        let Some(directory) = &self.directory else { return self.iter().rev().find(has_it) };
        let hours = directory.range((prefix(id), 0)..=(prefix(id), u32::MAX));
        let slots = hours.map(|&(_, hour)| Slot::at(u64::from(hour) * SLOT_MS).into());
        slots.chain([DagId::Static]).filter_map(|dag| self.get(dag)).find(has_it)
    }

    /// How many more ordinary events, and how many more bytes, the budget has for a DAG.
    pub fn room(&self, id: DagId, claim: Claim) -> (u64, u64) {
        let used = self.get(id).map(|dag| self.usage(dag)).unwrap_or_default();
        let each = EVENT_MEMORY + self.directory_memory();
        (self.memory.room(used.memory, claim) / each as u64, self.disk.room(used.disk, claim))
    }

    /// See [`Dag::insert`].
    pub fn insert(
        &mut self,
        dag: DagId,
        id: EventId,
        put: &EventPut,
        seq: u64,
        local: bool,
    ) -> Option<Index> {
        self.list(dag, &id);
        self.change(dag, |dag| dag.insert(id, &put.event, put.payload_bytes(), seq, local))
    }

    /// Counts an entry of the journal that is not in its DAG.
    pub fn note_unloaded(&mut self, dag: DagId, put: &EventPut) {
        self.change(dag, |dag| dag.unloaded_bytes += HEADER_BYTES + put.payload_bytes());
    }

    /// Changes a DAG. Only [`Dags::insert`] may add events this way.
    pub fn change<T>(&mut self, id: DagId, change: impl FnOnce(&mut Dag) -> T) -> Option<T> {
        let per_event = self.directory_memory();
        let dag = self.all.get_mut(&id)?;
        let before = usage(dag, per_event);
        let result = change(dag);
        let after = usage(dag, per_event);
        self.note(before, after);
        Some(result)
    }

    pub fn refresh_servable(&mut self) {
        self.all.values_mut().for_each(Dag::refresh_servable);
    }

    /// Takes out the slots before `oldest`.
    pub fn remove_before(&mut self, oldest: Slot) -> Vec<Dag> {
        let kept = self.all.split_off(&oldest.into());
        let expired: Vec<_> = std::mem::replace(&mut self.all, kept).into_values().collect();
        for dag in &expired {
            self.note(self.usage(dag), Usage::default());
        }
        self.unlist(|hour| hour < hour_of(oldest));
        expired
    }

    /// Replaces a slot's DAG with an empty one, and returns it.
    pub fn empty(&mut self, slot: Slot) -> Option<Dag> {
        let id = slot.into();
        self.unlist(|hour| hour == hour_of(slot));
        self.list(id, &id.genesis().id());
        self.change(id, |dag| std::mem::replace(dag, Dag::new(id)))
    }

    /// If the DAGs take too much memory, the oldest slot that has more than its share.
    pub fn first_over_memory(&self) -> Option<Slot> {
        self.first_over(&self.memory, |usage| usage.memory)
    }

    /// The same for the disk.
    pub fn first_over_disk(&self) -> Option<Slot> {
        self.first_over(&self.disk, |usage| usage.disk)
    }

    fn first_over(&self, pool: &Pool, used: impl Fn(Usage) -> u64) -> Option<Slot> {
        if !pool.is_overdrawn() {
            return None;
        }
        let would_help = |dag: &&Dag| {
            let used_now = used(self.usage(dag));
            pool.beyond_share(used_now) > 0 && used_now > used(self.usage(&Dag::new(dag.id)))
        };
        self.iter().find(would_help)?.id.slot()
    }

    fn usage(&self, dag: &Dag) -> Usage {
        usage(dag, self.directory_memory())
    }

    /// For each event.
    fn directory_memory(&self) -> usize {
        if self.directory.is_some() { DIRECTORY_MEMORY } else { 0 }
    }

    fn note(&mut self, before: Usage, after: Usage) {
        self.memory.note(before.memory, after.memory);
        self.disk.note(before.disk, after.disk);
    }

    fn list(&mut self, dag: DagId, id: &EventId) {
        if let Some((directory, slot)) = self.directory.as_mut().zip(dag.slot()) {
            directory.insert((prefix(id), hour_of(slot)));
        }
    }

    fn unlist(&mut self, is_gone: impl Fn(u32) -> bool) {
        if let Some(directory) = &mut self.directory {
            directory.retain(|&(_, hour)| !is_gone(hour));
        }
    }
}

fn usage(dag: &Dag, per_event: usize) -> Usage {
    let memory = (dag.memory() + dag.len() * per_event) as u64;
    Usage { memory, disk: (dag.bytes() + dag.unloaded_bytes) as u64 }
}

fn prefix(id: &EventId) -> u32 {
    id.0.first_chunk().copied().map_or(0, u32::from_le_bytes)
}

fn hour_of(slot: Slot) -> u32 {
    (slot.start_ms() / SLOT_MS) as u32
}
