//! Own events that were taken back. A recreation names its first event, and anyone can rebuild a
//! public one, so a node that holds them must look like one that does not.

use std::collections::HashMap;

use super::{Dag, Index, Node};
use crate::event_graph::EventId;
use crate::event_graph::event::HEADER_BYTES;

#[derive(Default)]
pub(super) struct Withdrawn {
    pub count: usize,
    pub bytes: usize,
    /// Where those are that gave up their id, and can no longer be revived.
    buried: HashMap<EventId, Index>,
}

impl Dag {
    /// Hides an event that has no witness and its descendants, and returns those newly hidden.
    pub fn withdraw(&mut self, id: &EventId) -> Vec<EventId> {
        let Some((root, _)) = self.find(id).filter(|(_, node)| !node.witnessed) else {
            return Vec::new();
        };
        let mut hidden = Vec::new();
        for index in self.family(root) {
            if let Some((&id, node)) = self.nodes.get_index_mut(index as usize)
                && !std::mem::replace(&mut node.withdrawn, true)
            {
                hidden.push(id);
            }
        }
        self.recount();
        hidden
    }

    /// Frees the ids of a withdrawn event and its descendants, so that a peer's copy joins as a new
    /// event. Ours would differ from it in content, blob or place.
    pub fn bury(&mut self, id: &EventId) {
        let Some((root, _, Node { withdrawn: true, .. })) = self.nodes.get_full(id) else { return };
        for index in self.family(root as Index) {
            let mut unreachable = EventId::NULL;
            unreachable.0[..4].copy_from_slice(&index.to_le_bytes());
            if let Ok(id) = self.nodes.replace_index(index as usize, unreachable)
                && id != unreachable
            {
                self.withdrawn.buried.insert(id, index);
            }
        }
    }

    /// Whether we made and withdrew this event before a peer supplied it or an ancestor.
    pub fn has_buried(&self, id: &EventId) -> bool {
        self.withdrawn.buried.contains_key(id)
    }

    /// The index of an event that a witness would show.
    pub fn find_revivable(&self, id: &EventId) -> Option<Index> {
        self.nodes.get_index_of(id).map(|index| index as Index)
    }

    pub fn find_even_withdrawn(&self, id: &EventId) -> Option<(Index, &Node)> {
        let index = self.find_revivable(id).or_else(|| self.withdrawn.buried.get(id).copied())?;
        self.at(index).map(|(_, node)| (index, node))
    }

    /// An event and its descendants, parents first.
    fn family(&self, root: Index) -> Vec<Index> {
        let mut family = vec![root];
        for (index, _, node) in self.iter().skip(root as usize) {
            if node.parents().any(|parent| family.binary_search(&parent).is_ok()) {
                family.push(index);
            }
        }
        family
    }

    /// Catches up with a change in what is withdrawn. It walks the whole DAG.
    pub(super) fn recount(&mut self) {
        self.tips = self.tips_among(|_, node| !node.withdrawn);
        let withdrawn = || self.nodes.values().filter(|node| node.withdrawn);
        self.withdrawn.count = withdrawn().count();
        self.withdrawn.bytes = withdrawn().map(|node| HEADER_BYTES + node.bytes as usize).sum();
    }
}
