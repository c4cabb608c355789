//! Reading a DAG: its tips, the parents for a new event, and the pages that peers ask for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Ancestry, Dag, Index, Node, TipSet, View};
use crate::event_graph::proto::{Cursor, MAX_HEADERS, MAX_TIPS};
use crate::event_graph::{EventId, Header};

impl Dag {
    /// The members of a set that have no child in it.
    pub(super) fn tips_among(&self, member: impl Fn(Index, &Node) -> bool) -> TipSet {
        let mut tips = BTreeSet::new();
        let mut has_child = vec![false; self.nodes.len()];
        for (index, (&id, node)) in self.nodes.iter().enumerate().rev() {
            if member(index as Index, node) {
                if has_child.get(index) == Some(&false) {
                    tips.insert((Reverse(node.layer), id));
                }
                for parent in node.parents() {
                    if let Some(flag) = has_child.get_mut(parent as usize) {
                        *flag = true;
                    }
                }
            }
        }
        tips
    }

    /// The highest `limit` tips in `view`.
    pub fn tips(&self, view: View, limit: usize) -> Vec<(u64, EventId)> {
        let shown =
            |(_, id): &(_, EventId)| self.find(id).is_some_and(|(_, node)| view.shows(node));
        if self.tips.iter().take(limit).all(shown) {
            return highest(&self.tips, limit);
        }
        self.tips_of(|_, node| view.shows(node), limit)
    }

    /// The highest `limit` tips to build on, in a set that includes the ancestors of its members.
    /// A carrier at a tip is left out. Carriers are not pushed to legacy peers, so a spy could give
    /// one to this node alone, and know the event that builds on it to be ours.
    pub fn parents(&self, member: impl Fn(Index) -> bool, limit: usize) -> Vec<(u64, EventId)> {
        let is_fit =
            |index, node: &Node| member(index) && View::Servable.shows(node) && !node.carrier;
        let tips = highest(&self.tips, limit);
        if tips.iter().all(|(_, id)| self.find(id).is_some_and(|(at, node)| is_fit(at, node))) {
            return tips;
        }
        let mut spreading = Ancestry::default();
        for (index, ..) in self.iter().rev().filter(|&(index, _, node)| is_fit(index, node)) {
            spreading.add(self, index);
        }
        self.tips_of(|index, _| spreading.contains(index), limit)
    }

    /// The highest `limit` members of a set that have no child in it.
    pub fn tips_of(
        &self,
        member: impl Fn(Index, &Node) -> bool,
        limit: usize,
    ) -> Vec<(u64, EventId)> {
        highest(&self.tips_among(member), limit)
    }

    /// Our tips and an event from ever lower layers, so that a peer that lacks the tips still
    /// knows some.
    pub fn locator(&self, view: View) -> Vec<(u64, EventId)> {
        let mut known = self.tips(view, MAX_TIPS / 4);
        let top = known.first().map_or(0, |&(layer, _)| layer);
        let depths = std::iter::successors(Some(1u64), |depth| Some(depth + depth.div_ceil(2)));
        let mut samples: BTreeMap<_, Option<EventId>> =
            depths.map_while(|depth| Some((top.checked_sub(depth)?, None))).collect();
        for (&id, node) in self.nodes.iter().filter(|(_, node)| view.shows(node)) {
            if let Some(sample) = samples.get_mut(&node.layer.into()) {
                *sample = Some(sample.map_or(id, |other| other.min(id)));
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
        let beyond =
            self.iter().filter(|&(index, _, node)| view.shows(node) && !known.contains(index));
        let page = least(beyond.map(|(index, id, node)| (node.layer, id, index)), limit);
        page.into_iter().filter_map(|(_, id, index)| Some((index, id, self.at(index)?.1))).collect()
    }

    /// The set of `ids` that are here, with their ancestors.
    pub fn ancestry(&self, ids: impl IntoIterator<Item = EventId>) -> Ancestry {
        let mut ancestry = Ancestry::default();
        for (index, _) in ids.into_iter().filter_map(|id| self.find(&id)) {
            ancestry.add(self, index);
        }
        ancestry
    }

    /// The first page of headers in `view` that are not in `known`.
    pub fn headers_beyond(&self, known: &Ancestry, view: View) -> Vec<Header> {
        self.beyond(known, view, MAX_HEADERS).iter().map(|(.., node)| self.header(node)).collect()
    }

    /// The `limit` events in `view` that follow `cursor` in time, or precede it.
    pub fn range(&self, cursor: Cursor, backward: bool, limit: usize, view: View) -> Vec<Cursor> {
        let shown = self.iter().filter(|(.., node)| view.shows(node));
        let places = shown.map(|(_, id, node)| (node.timestamp, id));
        if backward {
            let page = least(places.filter(|&place| place < cursor).map(Reverse), limit);
            return page.into_iter().map(|Reverse(place)| place).collect();
        }
        least(places.filter(|&place| place > cursor), limit)
    }
}

fn highest(tips: &TipSet, limit: usize) -> Vec<(u64, EventId)> {
    tips.iter().take(limit).map(|&(Reverse(layer), id)| (layer.into(), id)).collect()
}

/// The `count` least items, in order.
fn least<T: Ord>(items: impl Iterator<Item = T>, count: usize) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    if items.len() > count {
        items.select_nth_unstable(count);
        items.truncate(count);
    }
    items.sort_unstable();
    items
}
