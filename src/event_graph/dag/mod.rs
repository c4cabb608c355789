//! The shape of one DAG, in memory. Contents stay in the journal.
//!
//! The order of arrival shows who a node's neighbours are, so nothing that peers see may follow it.
//! Ties are broken by id.

mod ancestry;
mod node;
mod nodes;
mod query;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub(super) use self::ancestry::Ancestry;
use self::ancestry::Bits;
pub(super) use self::node::{Index, LARGE_BYTES, MAX_NODES, Node};
use self::nodes::Nodes;
use super::event::{Fault, HEADER_BYTES};
use super::{DagId, Event, EventId, Header};

/// The hash of smaller content is read from the journal with it, when a header is served.
const KEPT_HASH_FROM_BYTES: usize = 2 << 10;

/// What an ordinary event takes: its node, and its place in a table that has just doubled.
pub(super) const EVENT_MEMORY: usize = 84;
/// What a tip or a kept hash takes in a B-tree whose nodes are half full.
const TREE_ENTRY_MEMORY: usize = 80;
/// The DAG itself, its genesis, and the first node of the tree of tips.
const EMPTY_MEMORY: usize = 1280;

/// Sorts the highest layer first.
type Tip = (Reverse<u32>, EventId);

/// Which events a peer is told of. Each view includes the ancestors of what it includes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum View {
    All,
    /// Those whose whole ancestry we have the content of.
    Servable,
}

impl View {
    pub fn shows(self, node: &Node) -> bool {
        self == Self::All || !node.unservable
    }
}

/// Why an event cannot join a DAG as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unfit {
    Orphan,
    Malformed(Fault),
}

pub(super) struct Dag {
    pub id: DagId,
    nodes: Nodes,
    tips: BTreeSet<Tip>,
    /// The nodes that were the only tip when they came, and so descend from all before them.
    sole_tips: Bits,
    /// The hashes of content that is too large to read for the sake of a header.
    content_hashes: BTreeMap<EventId, [u8; 32]>,
    /// How many events came without their content.
    pub header_only_count: usize,
    /// The journal entries of headers whose content came later. They are kept, since descendants
    /// that were stored in between could not be loaded without them.
    filled_seqs: Vec<u64>,
    /// Content has come for a header, so some nodes may be wrongly marked as unservable.
    pub servable_is_stale: bool,
    bytes: usize,
    /// The size of its entries in the journal that were not loaded, for lack of memory.
    pub unloaded_bytes: usize,
}

impl Dag {
    pub fn new(id: DagId) -> Self {
        let mut dag = Self {
            id,
            nodes: Nodes::default(),
            tips: BTreeSet::new(),
            sole_tips: Bits::default(),
            content_hashes: BTreeMap::new(),
            header_only_count: 0,
            filled_seqs: Vec::new(),
            servable_is_stale: false,
            bytes: 0,
            unloaded_bytes: 0,
        };
        let genesis = id.genesis();
        dag.insert(genesis.id(), &genesis, 0, 0, false);
        dag
    }

    /// How many events it has besides the genesis.
    pub fn len(&self) -> usize {
        self.nodes.len() - 1
    }

    /// The size of its events and their blobs.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The memory that it takes. It is reckoned from counts, so that it grows without jumps.
    pub fn memory(&self) -> usize {
        EMPTY_MEMORY
            + self.len() * EVENT_MEMORY
            + (self.tips.len() + self.content_hashes.len()) * TREE_ENTRY_MEMORY
            + self.filled_seqs.len() * 2 * size_of::<u64>()
    }

    pub fn find(&self, id: &EventId) -> Option<(Index, &Node)> {
        self.nodes.find(id)
    }

    pub fn contains(&self, id: &EventId) -> bool {
        self.find(id).is_some()
    }

    /// Whether it holds the event with its content.
    pub fn holds(&self, id: &EventId) -> bool {
        self.find(id).is_some_and(|(_, node)| !node.header_only)
    }

    /// Whether it holds only the event's header.
    pub fn is_header_only(&self, id: &EventId) -> bool {
        self.find(id).is_some_and(|(_, node)| node.header_only)
    }

    pub fn at(&self, index: Index) -> Option<(EventId, &Node)> {
        self.nodes.get(index).map(|node| (node.id, node))
    }

    /// Every event but the genesis, parents first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Index, EventId, &Node)> {
        self.nodes
            .iter()
            .filter(|&(index, _)| index > 0)
            .map(|(index, node)| (index, node.id, node))
    }

    /// The keys of its entries in the journal.
    pub fn seqs(&self) -> impl Iterator<Item = u64> {
        self.iter().map(|(.., node)| node.seq).chain(self.filled_seqs.iter().copied())
    }

    pub fn top_layer(&self) -> u64 {
        self.tips.first().map_or(0, |&(Reverse(layer), _)| layer.into())
    }

    /// The ids of a node's parents.
    pub fn links(&self, node: &Node) -> Vec<EventId> {
        node.parents().filter_map(|index| Some(self.nodes.get(index)?.id)).collect()
    }

    /// The header of an event with large content. Any other is cheap to read from the journal.
    pub fn kept_header(&self, node: &Node) -> Option<Header> {
        let &content_hash = self.content_hashes.get(&node.id)?;
        let id = |place: Option<Index>| Some(self.nodes.get(place?)?.id);
        let parents = node.places().map(|place| id(place).unwrap_or(EventId::NULL));
        Some(Header { timestamp: node.timestamp, parents, layer: node.layer.into(), content_hash })
    }

    /// Whether `header` fits here. `pending` knows the layers of events that will join before it.
    pub fn check(
        &self,
        header: &Header,
        pending: impl Fn(&EventId) -> Option<u64>,
    ) -> Result<(), Unfit> {
        let mut highest = 0;
        for parent in header.links() {
            let layer = self.find(&parent).map(|(_, node)| node.layer.into());
            highest = layer.or_else(|| pending(&parent)).ok_or(Unfit::Orphan)?.max(highest);
        }
        if header.layer != highest + 1 {
            return Err(Unfit::Malformed(Fault::Layer));
        }
        let in_time = self.id.slot().is_none_or(|slot| slot.admits(header.timestamp));
        if in_time { Ok(()) } else { Err(Unfit::Malformed(Fault::Timestamp)) }
    }

    /// Adds an event that passed [`Dag::check`], or adds the content to its header. `bytes` is
    /// the size of the content and the blob.
    pub fn insert(
        &mut self,
        id: EventId,
        event: &Event,
        bytes: usize,
        seq: u64,
        local: bool,
    ) -> Index {
        self.bytes += HEADER_BYTES + bytes;
        if bytes >= KEPT_HASH_FROM_BYTES {
            self.content_hashes.insert(id, event.header.content_hash);
        }
        if let Some((index, _)) = self.find(&id)
            && let Some(node) = self.nodes.get_mut(index)
        {
            debug_assert!(node.header_only, "an event was inserted twice");
            self.filled_seqs.push(node.seq);
            node.seq = seq;
            node.set_content(event, bytes);
            self.servable_is_stale = true;
            return index;
        }
        let mut node = Node::new(id, event, bytes, seq, local);
        node.set_places(event.header.parents.map(|id| {
            if id == EventId::NULL { None } else { self.find(&id).map(|(index, _)| index) }
        }));
        debug_assert_eq!(
            node.parents().count(),
            event.header.links().count(),
            "a parent is missing"
        );
        self.header_only_count += usize::from(node.header_only);
        self.push(node)
    }

    fn push(&mut self, mut node: Node) -> Index {
        for parent in node.parents().filter_map(|index| self.nodes.get(index)) {
            node.unservable |= parent.unservable;
            self.tips.remove(&(Reverse(parent.layer), parent.id));
        }
        self.tips.insert((Reverse(node.layer), node.id));
        let index = self.nodes.push(node);
        if self.tips.len() == 1 {
            self.sole_tips.insert(index);
        }
        index
    }

    /// Notes that a peer has supplied an event that this node made.
    pub fn mark_foreign(&mut self, id: &EventId) {
        if let Some((index, _)) = self.find(id)
            && let Some(node) = self.nodes.get_mut(index)
        {
            node.local = false;
        }
    }

    /// An event and its descendants, parents first.
    pub fn with_descendants(&self, root: Index) -> Vec<Index> {
        let mut family = vec![root];
        for (index, _, node) in self.iter().skip(root as usize) {
            if node.parents().any(|parent| family.binary_search(&parent).is_ok()) {
                family.push(index);
            }
        }
        family
    }

    /// Removes the nodes from [`Dag::with_descendants`], whose contents and blobs came to `bytes`.
    /// This invalidates every [`Index`].
    pub fn remove(&mut self, family: &[Index], bytes: usize) {
        debug_assert!(family.is_sorted());
        self.bytes = self.bytes.saturating_sub(family.len() * HEADER_BYTES + bytes);
        self.tips.clear();
        self.sole_tips = Bits::default();
        let moved = |index| index - family.partition_point(|&removed| removed < index) as Index;
        for (index, mut node) in (0..).zip(std::mem::take(&mut self.nodes).into_nodes()) {
            if family.binary_search(&index).is_ok() {
                self.content_hashes.remove(&node.id);
            } else {
                node.set_places(node.places().map(|place| place.map(moved)));
                self.push(node);
            }
        }
    }

    /// Works out again which nodes are unservable, if content has come. It walks the whole DAG.
    pub fn refresh_servable(&mut self) {
        if !std::mem::take(&mut self.servable_is_stale) {
            return;
        }
        let mut unservable = Bits::default();
        for index in 0..self.nodes.len() as Index {
            let Some(node) = self.nodes.get_mut(index) else { break };
            node.unservable = node.header_only || node.parents().any(|at| unservable.contains(at));
            if node.unservable {
                unservable.insert(index);
            }
        }
    }
}
