//! Sets of a DAG's nodes, at a bit for each.

use std::ops::Range;

use super::{Dag, Index, Node};
use crate::event_graph::EventId;

#[derive(Clone, Default)]
pub(super) struct Bits(Vec<u64>);

impl Bits {
    pub fn contains(&self, index: Index) -> bool {
        self.0.get(index as usize / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    pub fn insert(&mut self, index: Index) {
        *self.word_of(index) |= 1 << (index % 64);
    }

    fn insert_all_before(&mut self, index: Index) {
        *self.word_of(index) |= (1 << (index % 64)) - 1;
        self.0[..index as usize / 64].fill(u64::MAX);
    }

    fn word_of(&mut self, index: Index) -> &mut u64 {
        let place = index as usize / 64;
        if self.0.len() <= place {
            self.0.resize(place + 1, 0);
        }
        &mut self.0[place]
    }
}

/// A set of nodes that includes the ancestors of each.
#[derive(Clone, Default)]
pub struct Ancestry(Bits);

impl Ancestry {
    pub fn contains(&self, index: Index) -> bool {
        index == 0 || self.0.contains(index)
    }

    /// How many nodes it has besides the genesis.
    pub fn len(&self) -> usize {
        let all: usize = self.0.0.iter().map(|word| word.count_ones() as usize).sum();
        all - usize::from(self.0.contains(0))
    }

    /// Adds a node and its ancestors, and returns those that were not there.
    pub fn add(&mut self, dag: &Dag, index: Index) -> Vec<Index> {
        let mut added = Vec::new();
        let mut stack = vec![index];
        while let Some(index) = stack.pop() {
            if !self.contains(index)
                && let Some((_, node)) = dag.at(index)
            {
                self.0.insert(index);
                added.push(index);
                stack.extend(node.parents());
            }
        }
        added
    }

    /// Adds another set of the same DAG.
    pub fn add_all(&mut self, other: &Self) {
        let (Bits(words), Bits(others)) = (&mut self.0, &other.0);
        words.resize(words.len().max(others.len()), 0);
        for (word, other) in words.iter_mut().zip(others) {
            *word |= other;
        }
    }

    /// A quick test, which says no unless the range is made of whole words.
    pub(super) fn is_known_to_cover(&self, range: Range<Index>) -> bool {
        let words = self.0.0.get(range.start as usize / 64..(range.end as usize).div_ceil(64));
        words.is_some_and(|words| words.iter().all(|&word| word == u64::MAX))
    }
}

impl Dag {
    /// The set of `ids` that are here, with their ancestors.
    pub fn ancestry(&self, ids: impl IntoIterator<Item = EventId>) -> Ancestry {
        let mut set = Bits::default();
        let mut newest = 0;
        for (index, _) in ids.into_iter().filter_map(|id| self.find(&id)) {
            set.insert(index);
            newest = newest.max(index);
        }
        for index in (1..=newest).rev() {
            if !set.contains(index) {
                continue;
            }
            if self.sole_tips.contains(index) {
                set.insert_all_before(index);
                break;
            }
            for parent in self.nodes.get(index).into_iter().flat_map(Node::parents) {
                set.insert(parent);
            }
        }
        Ancestry(set)
    }
}
