//! The ledger's record of one Group.

use crate::ranges::RangeSet;
use crate::wire::{Status, fault::Fault, gaps::PriorGaps, object::Object};
use std::collections::BTreeMap;

/// The most Subgroups remembered in a Group. One more, and the lowest is forgotten.
pub(super) const MAX_SUBGROUPS: usize = 256;

/// A node of the tree of Subgroups, which holds at least five unless it is the only one.
const SUBGROUP_NODE: usize = 11 * size_of::<(u64, Subgroup)>() + 32;
/// A Group's place in the ledger's tree, whose nodes may be half empty.
const GROUP_SLOT: usize = 2 * size_of::<(u64, Group)>();

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Group {
    pub delivered: RangeSet,
    /// The Object IDs inside a Prior Object ID Gap.
    pub absent: RangeSet,
    pub prior_group_gap: Option<u64>,
    /// The highest ID of a normal Object.
    highest: Option<u64>,
    /// The Group's final Object (§2.4.2).
    last: Option<u64>,
    subgroups: BTreeMap<u64, Subgroup>,
    /// The highest Subgroup ID that was forgotten.
    forgotten: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Subgroup {
    priority: u8,
    lowest: u64,
    highest: u64,
    /// The last Object before a FIN.
    last: Option<u64>,
}

impl Group {
    pub fn deliver(&mut self, object: u64, gaps: PriorGaps) {
        self.delivered.insert(object, object);
        self.prior_group_gap = self.prior_group_gap.or(gaps.group);
        if let Some(gap @ 1..) = gaps.object {
            self.absent.insert(object.saturating_sub(gap), object.saturating_sub(1));
        }
    }

    /// The first Group in the gap before this one, whose ID is `id`.
    pub fn gap_start(&self, id: u64) -> Option<u64> {
        self.prior_group_gap.map(|gap| id.saturating_sub(gap))
    }

    pub fn check(&self, object: &Object) -> Result<(), Fault> {
        let id = object.location.object;
        if let Some(subgroup) = object.subgroup.and_then(|id| self.subgroups.get(&id)) {
            if subgroup.priority != object.priority {
                return Err(Fault::PriorityChanged);
            }
            if subgroup.last.is_some_and(|last| id > last) {
                return Err(Fault::PastSubgroupEnd);
            }
        }
        // A status just after the final Object only says again that the Group has ended (§9.1).
        let slack = u64::from(object.status != Status::Normal);
        let past_end = self.last.is_some_and(|last| id > last.saturating_add(slack));
        if past_end || (ends_group(object) && self.highest > Some(id)) {
            return Err(Fault::PastGroupEnd);
        }
        Ok(())
    }

    pub fn note_subgroup(&mut self, object: &Object) {
        let (Some(subgroup), id) = (object.subgroup, object.location.object) else { return };
        let new = Subgroup { priority: object.priority, lowest: id, highest: id, last: None };
        let record = self.subgroups.entry(subgroup).or_insert(new);
        record.lowest = record.lowest.min(id);
        record.highest = record.highest.max(id);
        if self.subgroups.len() > MAX_SUBGROUPS {
            self.forgotten = self.forgotten.max(self.subgroups.pop_first().map(|(id, _)| id));
        }
    }

    pub fn note_extent(&mut self, object: &Object) {
        if object.status == Status::Normal {
            self.highest = self.highest.max(Some(object.location.object));
        }
        if ends_group(object) {
            self.end_at(object.location.object);
        }
    }

    pub fn finish(
        &mut self,
        subgroup: u64,
        last: u64,
        ends_group: bool,
        in_gap: bool,
    ) -> Result<bool, Fault> {
        let record = self.subgroups.get_mut(&subgroup);
        let fault = match &record {
            Some(record) if record.last.is_some_and(|end| end != last) => {
                Some(Fault::ConflictingSubgroupEnds)
            }
            Some(record) if record.highest > last => Some(Fault::PastSubgroupEnd),
            _ if ends_group && self.highest > Some(last) => Some(Fault::PastGroupEnd),
            _ => None,
        };
        if let Some(fault) = fault {
            // A stream that ends on an Object which does not exist contradicts nothing.
            return if in_gap { Ok(false) } else { Err(fault) };
        }
        if let Some(record) = record {
            record.last = Some(last);
        }
        if ends_group {
            self.end_at(last);
        }
        Ok(true)
    }

    pub fn lowest(&self, subgroup: u64) -> Option<u64> {
        self.subgroups.get(&subgroup).map(|record| record.lowest)
    }

    pub fn remembers(&self, subgroup: u64) -> bool {
        self.forgotten < Some(subgroup)
    }

    pub fn absent_from(&self, object: u64) -> Option<(u64, u64)> {
        let tail = self.last.and_then(|last| last.checked_add(1)).map(|first| (first, u64::MAX));
        self.absent.run_from(object).into_iter().chain(tail).min()
    }

    /// The first Object ID at or after `from` that may exist and was not delivered. In a Group that
    /// `is_past`, finished Subgroups are taken to be all there were.
    pub fn first_missing(&self, mut from: u64, is_past: bool) -> Option<u64> {
        while let Some(end) = self.delivered.end_of_run(from).max(self.absent.end_of_run(from)) {
            from = end.checked_add(1)?;
        }
        let is_finished = is_past
            && !self.subgroups.is_empty()
            && self.subgroups.values().all(|subgroup| subgroup.last.is_some());
        let last = self.last.or(self.highest.filter(|_| is_finished));
        last.is_none_or(|last| from <= last).then_some(from)
    }

    /// About the memory that it takes.
    pub fn footprint(&self) -> usize {
        let subgroups = self.subgroups.len().div_ceil(5).saturating_mul(SUBGROUP_NODE);
        let parts = [subgroups, self.delivered.footprint(), self.absent.footprint()];
        parts.into_iter().fold(GROUP_SLOT, usize::saturating_add)
    }

    fn end_at(&mut self, last: u64) {
        self.last = Some(self.last.map_or(last, |known| known.min(last)));
    }
}

fn ends_group(object: &Object) -> bool {
    object.ends_group || object.status != Status::Normal
}
