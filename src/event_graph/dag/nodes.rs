//! A DAG's nodes, in the order of arrival and by id.
//!
//! They lie in blocks of one size, so that growing copies little and the allocator can reuse what
//! an expired hour frees. Events arrive roughly in the order of their layers and times, so a query
//! can pass over most blocks by their spans alone.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;

use super::node::{Index, Node};
use crate::event_graph::EventId;

const BLOCK_NODES: usize = 256;
/// A block grows by no more than this, since each of thousands of hours has an unfinished one.
const GROWTH_NODES: usize = 32;

/// The least and the greatest of some values.
#[derive(Clone, Copy)]
pub struct Span {
    pub least: u64,
    pub most: u64,
}

impl Span {
    const EMPTY: Self = Self { least: u64::MAX, most: 0 };

    fn include(&mut self, value: u64) {
        *self = Self { least: self.least.min(value), most: self.most.max(value) };
    }
}

pub struct Block {
    first: Index,
    nodes: Vec<Node>,
    pub layers: Span,
    pub times: Span,
}

impl Block {
    pub fn indexes(&self) -> std::ops::Range<Index> {
        self.first..self.first + self.nodes.len() as Index
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Index, &Node)> {
        self.indexes().zip(&self.nodes)
    }
}

#[derive(Default)]
pub struct Nodes {
    blocks: Vec<Block>,
    by_id: HashTable<Index>,
    /// Keyed, since an author can choose some bits of an id by trying.
    hasher: RandomState,
}

impl Nodes {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    #[cfg(test)]
    pub fn allocated_bytes(&self) -> usize {
        let places = self.blocks.last().map_or(0, |it| it.first as usize + it.nodes.capacity());
        places * size_of::<Node>()
            + self.blocks.capacity() * size_of::<Block>()
            + self.by_id.allocation_size()
    }

    pub fn get(&self, index: Index) -> Option<&Node> {
        get(&self.blocks, index)
    }

    pub fn get_mut(&mut self, index: Index) -> Option<&mut Node> {
        let index = index as usize;
        self.blocks.get_mut(index / BLOCK_NODES)?.nodes.get_mut(index % BLOCK_NODES)
    }

    pub fn find(&self, id: &EventId) -> Option<(Index, &Node)> {
        // The newest is the usual parent, and needs no hashing.
        let newest = self.blocks.last()?.iter().next_back();
        newest.filter(|(_, node)| node.id == *id).or_else(|| {
            let is_it = |&index: &Index| self.get(index).is_some_and(|node| node.id == *id);
            let &index = self.by_id.find(hash(&self.hasher, id), is_it)?;
            Some((index, self.get(index)?))
        })
    }

    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Index, &Node)> {
        self.blocks.iter().flat_map(Block::iter)
    }

    pub fn into_nodes(self) -> impl Iterator<Item = Node> {
        self.blocks.into_iter().flat_map(|block| block.nodes)
    }

    /// Adds a node whose id is new.
    pub fn push(&mut self, node: Node) -> Index {
        let Self { blocks, by_id, hasher } = self;
        let index = by_id.len() as Index;
        let rehash = |&index: &Index| get(blocks, index).map_or(0, |node| hash(hasher, &node.id));
        by_id.insert_unique(hash(hasher, &node.id), index, rehash);
        if (index as usize).is_multiple_of(BLOCK_NODES) {
            let nodes = Vec::new();
            blocks.push(Block { first: index, nodes, layers: Span::EMPTY, times: Span::EMPTY });
        }
        if let Some(block) = blocks.last_mut() {
            if block.nodes.len() == block.nodes.capacity() {
                block.nodes.reserve_exact(block.nodes.len().clamp(1, GROWTH_NODES));
            }
            block.layers.include(node.layer.into());
            block.times.include(node.timestamp);
            block.nodes.push(node);
        }
        index
    }
}

fn get(blocks: &[Block], index: Index) -> Option<&Node> {
    let index = index as usize;
    blocks.get(index / BLOCK_NODES)?.nodes.get(index % BLOCK_NODES)
}

/// Nobody can make many ids that share eight bytes.
fn hash(hasher: &RandomState, id: &EventId) -> u64 {
    hasher.hash_one(id.0.first_chunk().copied().map_or(0, u64::from_le_bytes))
}
