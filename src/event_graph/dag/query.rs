//! Reading a DAG: its tips, the parents for a new event, and the pages that peers ask for.
//!
//! A query takes memory for its answer and a bit for each node, whatever the DAG's shape.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::ancestry::Bits;
use super::nodes::Block;
use super::{Ancestry, Dag, Index, Node, Tip, View};
use crate::event_graph::EventId;
use crate::event_graph::proto::{Cursor, MAX_TIPS};

impl Dag {
    /// The highest `limit` tips in `view`.
    pub fn tips(&self, view: View, limit: usize) -> Vec<(u64, EventId)> {
        self.highest_fit(|_, node| view.shows(node), limit)
    }

    /// The highest `limit` tips to build on, in a set that includes the ancestors of its members.
    /// A carrier at a tip is left out. Carriers are not pushed to legacy peers, so a spy could give
    /// one to this node alone, and know the event that builds on it to be ours.
    pub fn parents(&self, member: impl Fn(Index) -> bool, limit: usize) -> Vec<(u64, EventId)> {
        let is_fit =
            |index, node: &Node| member(index) && View::Servable.shows(node) && !node.carrier;
        self.highest_fit(is_fit, limit)
    }

    /// The highest `limit` fit nodes that have no fit descendant, or else the genesis.
    fn highest_fit(
        &self,
        is_fit: impl Fn(Index, &Node) -> bool,
        limit: usize,
    ) -> Vec<(u64, EventId)> {
        let tips = listed(self.tips.iter().take(limit).copied());
        if tips.iter().all(|(_, id)| self.find(id).is_some_and(|(at, node)| is_fit(at, node))) {
            return tips;
        }
        let mut tips = Least::new(limit);
        let mut below = Bits::default();
        for (index, node) in self.nodes.iter().rev() {
            if !below.contains(index) {
                if index > 0 && !is_fit(index, node) {
                    continue;
                }
                tips.offer((Reverse(node.layer), node.id));
            }
            if self.sole_tips.contains(index) {
                break;
            }
            node.parents().for_each(|parent| below.insert(parent));
        }
        listed(tips.into_sorted())
    }

    /// The highest `limit` members of a set that have no child in it.
    pub fn tips_of(
        &self,
        member: impl Fn(Index, &Node) -> bool,
        limit: usize,
    ) -> Vec<(u64, EventId)> {
        let mut tips = Least::new(limit);
        let mut has_child = Bits::default();
        for (index, node) in self.nodes.iter().rev().filter(|&(index, node)| member(index, node)) {
            if !has_child.contains(index) {
                tips.offer((Reverse(node.layer), node.id));
            }
            node.parents().for_each(|parent| has_child.insert(parent));
        }
        listed(tips.into_sorted())
    }

    /// Our tips and an event from ever lower layers, so that a peer that lacks the tips still
    /// knows some.
    pub fn locator(&self, view: View) -> Vec<(u64, EventId)> {
        let mut known = self.tips(view, MAX_TIPS / 4);
        let top = known.first().map_or(0, |&(layer, _)| layer);
        let depths = std::iter::successors(Some(1u64), |depth| Some(depth + depth.div_ceil(2)));
        let mut samples: BTreeMap<_, Option<EventId>> =
            depths.map_while(|depth| Some((top.checked_sub(depth)?, None))).collect();
        for block in self.nodes.blocks() {
            if samples.range(block.layers.least..=block.layers.most).next().is_none() {
                continue;
            }
            for (_, node) in block.iter().filter(|(_, node)| view.shows(node)) {
                if let Some(sample) = samples.get_mut(&node.layer.into()) {
                    *sample = Some(sample.map_or(node.id, |other| other.min(node.id)));
                }
            }
        }
        known.extend(samples.into_iter().rev().filter_map(|(layer, id)| Some((layer, id?))));
        known
    }

    /// The first `limit` events in `view` that are not in `known`, by layer and id.
    pub fn beyond(
        &self,
        known: &Ancestry,
        view: View,
        limit: usize,
    ) -> Vec<(Index, EventId, &Node)> {
        let page = self.least(
            limit,
            |block| (!known.is_known_to_cover(block.indexes())).then_some(block.layers.least),
            |index, node| {
                let is_beyond = view.shows(node) && !known.contains(index);
                is_beyond.then_some((node.layer.into(), (node.id, index)))
            },
        );
        page.filter_map(|(_, (id, index))| Some((index, id, self.nodes.get(index)?))).collect()
    }

    /// The `limit` events in `view` that follow `cursor` in time, or precede it.
    pub fn range(&self, cursor: Cursor, backward: bool, limit: usize, view: View) -> Vec<Cursor> {
        let place = |index, node: &Node| {
            (index > 0 && view.shows(node)).then_some((node.timestamp, node.id))
        };
        if !backward {
            let floor = |block: &Block| (block.times.most >= cursor.0).then_some(block.times.least);
            let later = |index, node: &Node| place(index, node).filter(|&place| place > cursor);
            return self.least(limit, floor, later).collect();
        }
        let floor =
            |block: &Block| (block.times.least <= cursor.0).then_some(Reverse(block.times.most));
        let earlier = |index, node: &Node| {
            let (time, id) = place(index, node).filter(|&place| place < cursor)?;
            Some((Reverse(time), Reverse(id)))
        };
        self.least(limit, floor, earlier).map(|(Reverse(time), Reverse(id))| (time, id)).collect()
    }

    /// The `limit` least items that the nodes yield, in order. `floor` gives a key that no item of
    /// a block is below, or `None` if the block yields nothing.
    fn least<Key: Ord, Tie: Ord>(
        &self,
        limit: usize,
        floor: impl Fn(&Block) -> Option<Key>,
        item: impl Fn(Index, &Node) -> Option<(Key, Tie)>,
    ) -> impl Iterator<Item = (Key, Tie)> {
        let blocks = self.nodes.blocks().iter();
        let mut blocks: Vec<_> = blocks.filter_map(|block| Some((floor(block)?, block))).collect();
        blocks.sort_by(|a, b| a.0.cmp(&b.0));
        let mut least = Least::new(limit);
        for (floor, block) in blocks {
            if least.ceiling().is_some_and(|(key, _)| *key < floor) {
                break;
            }
            for item in block.iter().filter_map(|(index, node)| item(index, node)) {
                least.offer(item);
            }
        }
        least.into_sorted().into_iter()
    }
}

fn listed(tips: impl IntoIterator<Item = Tip>) -> Vec<(u64, EventId)> {
    tips.into_iter().map(|(Reverse(layer), id)| (layer.into(), id)).collect()
}

/// The least `limit` of the items that it is offered.
struct Least<T> {
    items: BinaryHeap<T>,
    limit: usize,
}

impl<T: Ord> Least<T> {
    fn new(limit: usize) -> Self {
        Self { items: BinaryHeap::new(), limit }
    }

    /// What an item has to be below, once there are enough.
    fn ceiling(&self) -> Option<&T> {
        self.items.peek().filter(|_| self.items.len() >= self.limit)
    }

    fn offer(&mut self, item: T) {
        if self.items.len() < self.limit {
            self.items.push(item);
        } else if let Some(mut greatest) = self.items.peek_mut().filter(|it| item < **it) {
            *greatest = item;
        }
    }

    fn into_sorted(self) -> Vec<T> {
        self.items.into_sorted_vec()
    }
}
