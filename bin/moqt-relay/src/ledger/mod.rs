//! What a track has delivered, what is a duplicate, and what will never exist.
//!
//! The ledger does no I/O and takes no lock: its track holds it under the track's one lock.
#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod group;
#[cfg(test)]
#[allow(clippy::arithmetic_side_effects)]
mod tests;

pub use crate::wire::fault::Fault;
pub use crate::wire::gaps::PriorGaps;
pub use crate::wire::properties::object_prior_gaps;

use crate::wire::{Location, Status, object::Object};
use group::Group;
use std::{collections::BTreeMap, ops::Bound};

/// The ledger remembers this many Groups: those with the highest IDs.
pub const WINDOW: usize = 32;

/// The ledger's verdict on an Object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// It is new: forward and cache it.
    Fresh,
    /// Neither forward nor cache it. The track goes on.
    Drop(Dropped),
    /// The track is malformed and must end (§2.4.2).
    Malformed(Fault),
}

/// Why an Object is dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dropped {
    /// It was forwarded before.
    Duplicate,
    /// A gap says that it does not exist.
    InGap,
}

/// What the ledger knows of a run of consecutive Groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Groups {
    /// One Group that has delivered Objects.
    Recorded,
    /// A gap covers them.
    Absent,
    /// Nothing.
    Unknown,
}

/// One track's ledger.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TrackEntry {
    groups: BTreeMap<u64, Group>,
    /// The largest Location of a normal Object.
    highest: Option<Location>,
    /// The Location of END_OF_TRACK.
    end: Option<Location>,
    /// The highest Group that was forgotten for want of memory.
    forgotten: Option<u64>,
}

impl TrackEntry {
    /// Decides whether a live Object is forwarded, and records it if so. An Object that is
    /// dropped or malformed changes nothing.
    ///
    /// The draft contradicts itself on gaps. §12.8 and §12.9 call a track malformed when an Object
    /// arrives inside an announced gap, or a gap covers an Object already received; §2.1 says
    /// that Objects can arrive out of order, that one which existed may cease to, and that the
    /// track is not malformed. We follow §2.1: the first is dropped and the second accepted. In
    /// dropping we also follow §9.1, which says not to cache or forward such an Object, over
    /// §9.4's ban on dropping Objects from a stream.
    ///
    /// Limits: an Object in a Group below the window is fresh unless a gap in the window covers
    /// it, and its own gaps are not kept. Gaps in upstream FETCH responses are not checked. A
    /// subscriber that reads §12.9 literally may end a track that the relay goes on with. The
    /// check is a binary search of the Group's distinct gaps, of which the highest 1024 are kept.
    pub fn claim_delivered(&mut self, group: u64, object: u64, gaps: PriorGaps) -> Claim {
        let claim = self.judge(Location::new(group, object), gaps);
        if claim == Claim::Fresh
            && let Some(record) = self.record_of(group)
        {
            record.deliver(object, gaps);
        }
        claim
    }

    /// [`Self::claim_delivered`] for a whole Object, with the other checks of §2.4.2.
    ///
    /// A duplicate may lower its Subgroup's [`Self::lowest_forwarded`]: it was forwarded, if by
    /// another path, and a lower value can only clear a FIRST_OBJECT flag.
    pub fn admit(&mut self, object: &Object, gaps: PriorGaps) -> Claim {
        let at = object.location;
        if let claim @ (Claim::Malformed(_) | Claim::Drop(Dropped::InGap)) = self.judge(at, gaps) {
            return claim;
        }
        if let Err(fault) = self.check_shape(object) {
            return Claim::Malformed(fault);
        }
        let claim = self.claim_delivered(at.group, at.object, gaps);
        if let Some(record) = self.groups.get_mut(&at.group) {
            record.note_subgroup(object);
            if claim == Claim::Fresh {
                record.note_extent(object);
            }
        }
        if claim != Claim::Fresh {
            return claim;
        }
        match object.status {
            Status::Normal => self.highest = self.highest.max(Some(at)),
            Status::EndOfGroup => {}
            Status::EndOfTrack => self.end = Some(at),
        }
        claim
    }

    /// Records that a FIN ended a Subgroup after the Object at `last`, and with it the Group if
    /// `ends_group`. Returns whether the Subgroup is now known to be complete.
    pub fn finish_subgroup(
        &mut self,
        last: Location,
        subgroup: u64,
        ends_group: bool,
    ) -> Result<bool, Fault> {
        let in_gap = self.in_gap(last);
        match self.groups.get_mut(&last.group) {
            Some(record) => record.finish(subgroup, last.object, ends_group, in_gap),
            None => Ok(true),
        }
    }

    /// The lowest Object ID forwarded in a Subgroup. Status Objects count; datagrams don't.
    pub fn lowest_forwarded(&self, group: u64, subgroup: u64) -> Option<u64> {
        self.groups.get(&group)?.lowest(subgroup)
    }

    /// Whether [`Self::lowest_forwarded`] accounts for all that a Subgroup has forwarded.
    pub fn remembers(&self, group: u64, subgroup: u64) -> bool {
        self.groups.get(&group).is_some_and(|record| record.remembers(subgroup))
    }

    /// Whether gaps cover all Object IDs strictly between `low` and `high`.
    pub(crate) fn nothing_between(&self, group: u64, low: u64, high: u64) -> bool {
        let (first, last) = (low.saturating_add(1), high.saturating_sub(1));
        first > last || self.groups.get(&group).is_some_and(|g| g.absent.covers(first, last))
    }

    /// How many of the `gaps` of an Object in `group` are news, if the Object is. Every Object of
    /// a Group may repeat the gap before that Group.
    pub(crate) fn new_gaps(&self, group: u64, gaps: PriorGaps) -> u64 {
        let is_known = || self.groups.get(&group).is_some_and(|g| g.prior_group_gap.is_some());
        u64::from(gaps.object > Some(0))
            .saturating_add((gaps.group > Some(0) && !is_known()).into())
    }

    /// The lowest Group in the window.
    pub(crate) fn window_start(&self) -> Option<u64> {
        self.groups.keys().next().copied()
    }

    /// Whether `group` is too old for the ledger to tell a duplicate.
    pub(crate) fn is_below_window(&self, group: u64) -> bool {
        Some(group) <= self.forgotten
            || (self.groups.len() >= WINDOW && Some(group) < self.window_start())
    }

    /// The first Location in the window, from `floor` on, that may exist and was not delivered.
    pub(crate) fn first_missing(&self, floor: Location) -> Location {
        let mut at = floor.max(Location::new(self.window_start().unwrap_or(0), 0));
        let newest = self.groups.keys().next_back().copied();
        for (&id, record) in self.groups.range(at.group..) {
            if record.gap_start(id).unwrap_or(id) > at.group {
                break;
            }
            let from = if id == at.group { at.object } else { 0 };
            if let Some(object) = record.first_missing(from, Some(id) < newest) {
                return Location::new(id, object);
            }
            at = Location::new(id.saturating_add(1), 0);
        }
        at
    }

    /// The largest Location of a normal Object.
    pub(crate) fn highest(&self) -> Option<Location> {
        self.highest
    }

    /// About the memory that it takes.
    pub(crate) fn footprint(&self) -> usize {
        self.groups.values().map(Group::footprint).sum()
    }

    /// Narrows the window by its lowest Group. False if that is its only one.
    pub(crate) fn forget_lowest(&mut self) -> bool {
        let has_others = self.groups.len() > 1;
        if has_others {
            self.forgotten = self.groups.pop_first().map(|(id, _)| id);
        }
        has_others
    }

    /// The Location of END_OF_TRACK.
    pub(crate) fn end(&self) -> Option<Location> {
        self.end
    }

    /// The run of Object IDs known not to exist that holds `from`, or else the first above it.
    pub(crate) fn absent_from(&self, from: Location) -> Option<(u64, u64)> {
        if self.in_group_gap(from.group) {
            return Some((0, u64::MAX));
        }
        self.groups.get(&from.group)?.absent_from(from.object)
    }

    /// The run of Groups around `group` of which the same is known, as (what, first, last).
    pub(crate) fn groups_around(&self, group: u64) -> (Groups, u64, u64) {
        if self.groups.contains_key(&group) {
            return (Groups::Recorded, group, group);
        }
        let below = self.groups.range(..group).next_back();
        let above = self.groups.range(group..).next();
        let first = below.map_or(0, |(id, _)| id.saturating_add(1));
        let last = above.map_or(u64::MAX, |(id, _)| id.saturating_sub(1));
        let gap_starts = self.groups.range(group..).filter_map(|(&id, g)| g.gap_start(id));
        match gap_starts.min() {
            Some(start) if start <= group => (Groups::Absent, first.max(start), last),
            Some(start) => (Groups::Unknown, first, last.min(start.saturating_sub(1))),
            None => (Groups::Unknown, first, last),
        }
    }

    fn judge(&self, at: Location, gaps: PriorGaps) -> Claim {
        if gaps.group > Some(at.group) || gaps.object > Some(at.object) {
            return Claim::Malformed(Fault::GapBelowZero);
        }
        if self.in_group_gap(at.group) {
            return Claim::Drop(Dropped::InGap);
        }
        let Some(record) = self.groups.get(&at.group) else { return Claim::Fresh };
        if record.prior_group_gap.zip(gaps.group).is_some_and(|(old, new)| old != new) {
            Claim::Malformed(Fault::ConflictingGroupGaps)
        } else if record.absent.contains(at.object) {
            Claim::Drop(Dropped::InGap)
        } else if record.delivered.contains(at.object) {
            Claim::Drop(Dropped::Duplicate)
        } else {
            Claim::Fresh
        }
    }

    fn check_shape(&self, object: &Object) -> Result<(), Fault> {
        let at = object.location;
        let ends_early = object.status == Status::EndOfTrack && self.highest > Some(at);
        if ends_early || self.end.is_some_and(|end| at > end) {
            return Err(Fault::PastTrackEnd);
        }
        self.groups.get(&at.group).map_or(Ok(()), |record| record.check(object))
    }

    /// Whether a gap covers `at`.
    pub(crate) fn in_gap(&self, at: Location) -> bool {
        self.in_group_gap(at.group)
            || self.groups.get(&at.group).is_some_and(|record| record.absent.contains(at.object))
    }

    fn in_group_gap(&self, group: u64) -> bool {
        let mut later = self.groups.range((Bound::Excluded(group), Bound::Unbounded));
        later.any(|(&id, record)| record.gap_start(id).is_some_and(|start| start <= group))
    }

    /// The record of `group`, moving the window up if need be. `None` below the window.
    fn record_of(&mut self, group: u64) -> Option<&mut Group> {
        debug_assert!(self.groups.len() <= WINDOW);
        if self.is_below_window(group) {
            return None;
        }
        if self.groups.len() >= WINDOW && !self.groups.contains_key(&group) {
            self.groups.pop_first();
        }
        Some(self.groups.entry(group).or_default())
    }
}
