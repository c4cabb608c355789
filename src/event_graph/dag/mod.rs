//! The shape of one DAG, in memory. Contents stay in the journal.
//!
//! The order of arrival shows who a node's neighbours are, so nothing that peers see may follow it.
//! Ties are broken by id.

mod query;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::event::{CARRIER_CONTENT, Fault, HEADER_BYTES, MAX_PARENTS};
use super::{DagId, Event, EventId, Header};

/// A node's position in its DAG. Parents come before their children; the genesis is 0.
pub(super) type Index = u32;

/// No chat message is this large.
pub(super) const LARGE_BYTES: usize = 8 << 10;

const NO_PARENT: Index = Index::MAX;

/// Highest layer first.
type TipSet = BTreeSet<(Reverse<u32>, EventId)>;

pub(super) struct Node {
    pub timestamp: u64,
    /// Its key in the journal.
    pub seq: u64,
    content_hash: [u8; 32],
    parents: [Index; MAX_PARENTS],
    pub layer: u32,
    /// This node made it. No answer to a peer may depend on that.
    pub local: bool,
    /// Only its header is held.
    pub header_only: bool,
    /// We lack its content or an ancestor's, so a peer could not fetch its whole ancestry from us.
    pub unservable: bool,
    pub carrier: bool,
    /// The size of its content and blob.
    bytes: u32,
}

impl Node {
    pub fn is_large(&self) -> bool {
        self.bytes as usize >= LARGE_BYTES
    }

    pub fn parents(&self) -> impl Iterator<Item = Index> + use<> {
        self.parents.into_iter().filter(|&parent| parent != NO_PARENT)
    }
}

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

/// A set of nodes that includes the ancestors of each.
#[derive(Clone, Default)]
pub(super) struct Ancestry(Vec<u64>);

impl Ancestry {
    pub fn contains(&self, index: Index) -> bool {
        let word = self.0.get(index as usize / 64);
        index == 0 || word.is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    /// Adds a node and its ancestors, and returns those that were not there.
    pub fn add(&mut self, dag: &Dag, index: Index) -> Vec<Index> {
        self.0.resize(dag.nodes.len().div_ceil(64), 0);
        let mut added = Vec::new();
        let mut stack = vec![index];
        while let Some(index) = stack.pop() {
            if !self.contains(index)
                && let Some((_, node)) = dag.at(index)
            {
                self.0[index as usize / 64] |= 1 << (index % 64);
                added.push(index);
                stack.extend(node.parents());
            }
        }
        added
    }

    /// Adds another set of the same DAG.
    pub fn add_all(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        for (word, other) in self.0.iter_mut().zip(&other.0) {
            *word |= other;
        }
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
    nodes: IndexMap<EventId, Node>,
    tips: TipSet,
    /// How many events came without their content.
    pub header_only_count: usize,
    /// The journal entries of headers whose content came later. They are kept, since descendants
    /// that were stored in between could not be loaded without them.
    filled_seqs: Vec<u64>,
    /// Content has come for a header, so some nodes may be wrongly marked as unservable.
    pub servable_is_stale: bool,
    bytes: usize,
}

impl Dag {
    pub fn new(id: DagId) -> Self {
        let mut dag = Self {
            id,
            nodes: IndexMap::new(),
            tips: TipSet::new(),
            header_only_count: 0,
            filled_seqs: Vec::new(),
            servable_is_stale: false,
            bytes: 0,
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

    pub fn find(&self, id: &EventId) -> Option<(Index, &Node)> {
        let (index, _, node) = self.nodes.get_full(id)?;
        Some((index as Index, node))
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
        self.nodes.get_index(index as usize).map(|(&id, node)| (id, node))
    }

    /// Every event but the genesis, parents first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Index, EventId, &Node)> {
        self.nodes.iter().enumerate().skip(1).map(|(index, (&id, node))| (index as Index, id, node))
    }

    /// The keys of its entries in the journal.
    pub fn seqs(&self) -> impl Iterator<Item = u64> {
        self.iter().map(|(.., node)| node.seq).chain(self.filled_seqs.iter().copied())
    }

    pub fn top_layer(&self) -> u64 {
        self.tips.first().map_or(0, |&(Reverse(layer), _)| layer.into())
    }

    pub fn header(&self, node: &Node) -> Header {
        let parents = node.parents.map(|index| self.at(index).map_or(EventId::NULL, |(id, _)| id));
        let &Node { timestamp, layer, content_hash, .. } = node;
        Header { timestamp, parents, layer: layer.into(), content_hash }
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
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        let Header { timestamp, parents, layer, content_hash } = event.header;
        let header_only = event.is_header_only();
        let carrier = event.content == CARRIER_CONTENT;
        if let Some((index, _, node)) = self.nodes.get_full_mut(&id) {
            debug_assert!(node.header_only, "an event was inserted twice");
            self.filled_seqs.push(node.seq);
            node.seq = seq;
            node.header_only = header_only;
            node.carrier = carrier;
            node.bytes = bytes;
            self.servable_is_stale = true;
            return index as Index;
        }
        let index = self.nodes.len() as Index;
        let mut node = Node {
            timestamp,
            seq,
            content_hash,
            parents: [NO_PARENT; MAX_PARENTS],
            layer: layer as u32,
            local,
            header_only,
            unservable: header_only,
            carrier,
            bytes,
        };
        for (place, id) in
            node.parents.iter_mut().zip(parents).filter(|(_, id)| *id != EventId::NULL)
        {
            if let Some((index, parent)) = self.find(&id) {
                *place = index;
                node.unservable |= parent.unservable;
                self.tips.remove(&(Reverse(parent.layer), id));
            }
        }
        debug_assert_eq!(
            node.parents().count(),
            event.header.links().count(),
            "a parent is missing"
        );
        self.tips.insert((Reverse(node.layer), id));
        self.header_only_count += usize::from(header_only);
        self.nodes.insert(id, node);
        index
    }

    /// Notes that a peer has supplied an event that this node made.
    pub fn mark_foreign(&mut self, id: &EventId) {
        if let Some(node) = self.nodes.get_mut(id) {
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

    /// Removes the nodes from [`Dag::with_descendants`]. This invalidates every [`Index`].
    pub fn remove(&mut self, family: &[Index]) {
        debug_assert!(family.is_sorted());
        for (index, (id, mut node)) in (0..).zip(std::mem::take(&mut self.nodes)) {
            if family.binary_search(&index).is_ok() {
                self.bytes -= HEADER_BYTES + node.bytes as usize;
                continue;
            }
            for parent in node.parents.iter_mut().filter(|parent| **parent != NO_PARENT) {
                *parent -= family.partition_point(|removed| removed < parent) as Index;
            }
            self.nodes.insert(id, node);
        }
        self.tips = self.tips_among(|_, _| true);
    }

    /// Works out again which nodes are unservable, if content has come. It walks the whole DAG.
    pub fn refresh_servable(&mut self) {
        if !std::mem::take(&mut self.servable_is_stale) {
            return;
        }
        let mut unservable = Vec::with_capacity(self.nodes.len());
        for node in self.nodes.values_mut() {
            node.unservable = node.header_only
                || node.parents().any(|at| unservable.get(at as usize) == Some(&true));
            unservable.push(node.unservable);
        }
    }
}
