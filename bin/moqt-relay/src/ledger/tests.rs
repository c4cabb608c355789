use super::{Claim::*, Dropped::*, Fault::*, *};
use crate::ranges::MAX_RUNS;
use proptest::prelude::*;

const NONE: PriorGaps = PriorGaps { group: None, object: None };

fn object_gap(gap: u64) -> PriorGaps {
    PriorGaps { object: Some(gap), ..NONE }
}

fn group_gap(gap: u64) -> PriorGaps {
    PriorGaps { group: Some(gap), ..NONE }
}

fn object(group: u64, subgroup: impl Into<Option<u64>>, id: u64) -> Object {
    Object::new(Location::new(group, id), subgroup.into(), "x".into())
}

fn status(group: u64, subgroup: u64, id: u64, status: Status) -> Object {
    let mut object = object(group, subgroup, id);
    object.status = status;
    object
}

fn ledger_of(objects: &[Object]) -> TrackEntry {
    let mut ledger = TrackEntry::default();
    for object in objects {
        assert_eq!(ledger.admit(object, NONE), Fresh);
    }
    ledger
}

#[track_caller]
fn assert_rejected(ledger: &mut TrackEntry, object: &Object, gaps: PriorGaps, expected: Claim) {
    let before = ledger.clone();
    assert_eq!(ledger.admit(object, gaps), expected);
    assert_eq!(*ledger, before, "a rejected Object left a trace");
}

#[test]
fn each_object_is_fresh_once() {
    let mut ledger = TrackEntry::default();
    let claims = [(1, 5), (1, 3), (2, 5), (1, 5)].map(|(g, o)| ledger.claim_delivered(g, o, NONE));
    assert_eq!(claims, [Fresh, Fresh, Fresh, Drop(Duplicate)]);
}

#[test]
fn an_object_inside_a_gap_is_dropped() {
    let mut ledger = TrackEntry::default();
    assert_eq!(ledger.claim_delivered(3, 10, object_gap(2)), Fresh);
    let claims = [7, 8, 9, 11].map(|id| ledger.claim_delivered(3, id, NONE));
    assert_eq!(claims, [Fresh, Drop(InGap), Drop(InGap), Fresh]);
    assert_eq!(ledger.claim_delivered(4, 9, NONE), Fresh);
    assert_rejected(&mut ledger, &object(3, 7, 8), object_gap(8), Drop(InGap));
}

#[test]
fn a_group_inside_a_gap_is_dropped() {
    let mut ledger = TrackEntry::default();
    assert_eq!(ledger.claim_delivered(10, 0, group_gap(2)), Fresh);
    let claims = [7, 8, 9, 11].map(|group| ledger.claim_delivered(group, 0, NONE));
    assert_eq!(claims, [Fresh, Drop(InGap), Drop(InGap), Fresh]);
}

#[test]
fn a_gap_may_cover_what_has_arrived() {
    let mut ledger = ledger_of(&[object(8, 0, 0), object(10, 0, 0)]);
    assert_eq!(ledger.claim_delivered(10, 2, PriorGaps { group: Some(2), object: Some(2) }), Fresh);
    assert_eq!(ledger.claim_delivered(8, 1, NONE), Drop(InGap));
    assert_eq!(ledger.claim_delivered(10, 1, NONE), Drop(InGap));
}

#[test]
fn two_group_gap_values_are_malformed_and_leave_no_trace() {
    let mut ledger = TrackEntry::default();
    for (id, gaps) in [(0, NONE), (1, group_gap(0)), (2, group_gap(0)), (3, NONE)] {
        assert_eq!(ledger.claim_delivered(10, id, gaps), Fresh);
    }
    let gaps = PriorGaps { group: Some(3), object: Some(2) };
    assert_rejected(&mut ledger, &object(10, 1, 9), gaps, Malformed(ConflictingGroupGaps));
    assert_rejected(&mut ledger, &object(10, 1, 3), gaps, Malformed(ConflictingGroupGaps));
}

#[test]
fn a_gap_larger_than_its_id_is_malformed() {
    let mut ledger = TrackEntry::default();
    assert_rejected(&mut ledger, &object(4, 0, 2), object_gap(3), Malformed(GapBelowZero));
    assert_rejected(&mut ledger, &object(4, 0, 2), group_gap(5), Malformed(GapBelowZero));
    assert_eq!(ledger.claim_delivered(4, 2, PriorGaps { group: Some(4), object: Some(2) }), Fresh);
}

#[test]
fn a_subgroup_keeps_its_priority_and_its_end() {
    let mut ledger = ledger_of(&[object(1, 0, 0), object(1, 0, 2)]);
    let mut louder = object(1, 0, 1);
    louder.priority = 0;
    assert_rejected(&mut ledger, &louder, NONE, Malformed(PriorityChanged));
    let finish =
        |ledger: &mut TrackEntry, id| ledger.finish_subgroup(Location::new(1, id), 0, false);
    assert_eq!(finish(&mut ledger, 0), Err(PastSubgroupEnd));
    assert_eq!(finish(&mut ledger, 2), Ok(true));
    assert_eq!(finish(&mut ledger, 0), Err(ConflictingSubgroupEnds));
    assert_rejected(&mut ledger, &object(1, 0, 5), object_gap(1), Malformed(PastSubgroupEnd));
    assert_eq!(ledger.admit(&object(1, 1, 5), NONE), Fresh);
}

#[test]
fn a_fin_after_an_object_in_a_gap_contradicts_nothing() {
    let mut ledger = TrackEntry::default();
    assert_eq!(ledger.admit(&object(1, 0, 3), object_gap(2)), Fresh);
    assert_eq!(ledger.finish_subgroup(Location::new(1, 2), 0, true), Ok(false));
    assert_eq!(ledger.admit(&object(1, 0, 4), NONE), Fresh);
}

#[test]
fn nothing_lies_past_the_end_of_a_group_or_the_track() {
    let mut last = object(3, None, 1);
    last.ends_group = true;
    let ends = [status(1, 0, 1, Status::EndOfGroup), object(2, 0, 1), last, object(4, 0, 5)];
    let mut ledger = ledger_of(&ends);
    assert_eq!(ledger.finish_subgroup(Location::new(2, 1), 0, true), Ok(true));
    for group in 1..=3 {
        assert_rejected(&mut ledger, &object(group, 1, 2), NONE, Malformed(PastGroupEnd));
    }
    assert_eq!(ledger.admit(&status(2, 1, 2, Status::EndOfGroup), NONE), Fresh);
    assert_rejected(
        &mut ledger,
        &status(4, 1, 4, Status::EndOfGroup),
        NONE,
        Malformed(PastGroupEnd),
    );
    assert_rejected(
        &mut ledger,
        &status(0, 0, 0, Status::EndOfTrack),
        NONE,
        Malformed(PastTrackEnd),
    );
    assert_eq!(ledger.admit(&status(4, 0, 6, Status::EndOfTrack), NONE), Fresh);
    assert_rejected(&mut ledger, &object(5, 0, 0), NONE, Malformed(PastTrackEnd));
}

#[test]
fn lowest_forwarded_is_per_subgroup_and_counts_statuses_but_not_datagrams() {
    let end = status(1, 2, 9, Status::EndOfGroup);
    let mut ledger =
        ledger_of(&[object(1, 0, 5), object(1, 0, 3), object(1, 1, 4), object(1, None, 0), end]);
    let lowest =
        |ledger: &TrackEntry| [0, 1, 2, 3].map(|subgroup| ledger.lowest_forwarded(1, subgroup));
    assert_eq!(lowest(&ledger), [Some(3), Some(4), Some(9), None]);
    assert_eq!(ledger.lowest_forwarded(2, 0), None);
    assert_eq!(ledger.admit(&object(1, 1, 0), NONE), Drop(Duplicate));
    assert_eq!(lowest(&ledger)[1], Some(0));
}

#[test]
fn the_window_holds_the_highest_32_groups() {
    let mut ledger = ledger_of(&(0..=32).map(|group| object(group, 0, 0)).collect::<Vec<_>>());
    assert_eq!(ledger.claim_delivered(1, 0, NONE), Drop(Duplicate));
    assert_eq!(ledger.claim_delivered(0, 0, NONE), Fresh);
    assert_eq!(
        (ledger.groups.len(), ledger.remembers(0, 0), ledger.remembers(1, 0)),
        (32, false, true)
    );
}

#[test]
fn a_group_keeps_a_bounded_number_of_gaps_and_subgroups() {
    let mut ledger = TrackEntry::default();
    for n in 0..=MAX_RUNS as u64 {
        assert_eq!(ledger.admit(&object(0, n, 2 * n + 1), object_gap(1)), Fresh);
    }
    assert_eq!([2, 0].map(|id| ledger.claim_delivered(0, id, NONE)), [Drop(InGap), Fresh]);
    let oldest_kept = (MAX_RUNS + 1 - group::MAX_SUBGROUPS) as u64;
    assert!(ledger.remembers(0, oldest_kept) && !ledger.remembers(0, oldest_kept - 1));
}

#[test]
fn gaps_are_read_among_other_properties_and_inside_immutable_ones() {
    let both = PriorGaps { group: Some(2), object: Some(3) };
    assert_eq!(object_prior_gaps(&[]), Ok(NONE));
    assert_eq!(object_prior_gaps(&[0x01, 2, 0x3C, 9, 0x3B, 2, 0x02, 3, 0x3A, 7]), Ok(both));
    assert_eq!(object_prior_gaps(&[0x0B, 2, 0x3E, 3, 0x31, 2]), Ok(both));
}

#[test]
fn properties_show_faults_of_their_own() {
    for (raw, fault) in [
        (&[0x3C, 1, 0, 1][..], RepeatedGap),
        (&[0x0B, 2, 0x3E, 1, 0x33, 1], RepeatedGap),
        (&[0x0B, 2, 0x0B, 0], RepeatedImmutableProperties),
        (&[0x0B, 0, 0, 0], RepeatedImmutableProperties),
        (&[0xC0, 0x40, 0x00, 1], MandatoryPropertyOnObject),
        (&[0x01, 5, 0], UnparsableProperties),
        (&[0x01, 0xC1, 0, 0], PropertyOutOfBounds),
        (&[2, 0, 255, 255, 255, 255, 255, 255, 255, 255, 255, 0], PropertyOutOfBounds),
    ] {
        assert_eq!(object_prior_gaps(raw), Err(fault), "{raw:?}");
    }
}

#[test]
fn reading_gaps_does_not_allocate() {
    let raw = [0x01, 2, 7, 7, 0x0A, 2, 0x3E, 3, 0x31, 2];
    let counted = allocation_counter::measure(|| {
        assert_eq!(object_prior_gaps(&raw), Ok(PriorGaps { group: Some(2), object: Some(3) }));
        assert_eq!(object_prior_gaps(&[0x3C, 1, 0, 1]), Err(RepeatedGap));
    });
    assert_eq!(counted.count_total, 0);
}

#[test]
fn objects_without_properties_cost_the_ledger_no_allocation() {
    let mut ledger = ledger_of(&[object(0, 0, 0)]);
    let objects: Vec<_> = (1..10_000).map(|id| object(0, 0, id)).collect();
    let counted = allocation_counter::measure(|| {
        for object in &objects {
            assert_eq!(ledger.admit(object, object_prior_gaps(&object.properties).unwrap()), Fresh);
        }
    });
    assert_eq!(counted.count_total, 0);
}

fn id() -> impl Strategy<Value = u64> {
    prop_oneof![9 => 0..8u64, 1 => u64::MAX - 1..=u64::MAX]
}

proptest! {
    #[test]
    fn agrees_with_a_list_of_everything_accepted(
        claims in prop::collection::vec((id(), id(), prop::option::of(0..3u64), prop::option::of(0..3u64)), 0..60)
    ) {
        let (mut ledger, mut accepted) = (TrackEntry::default(), Vec::<(u64, u64, PriorGaps)>::new());
        for (g, o, group, object) in claims {
            let inside = |id: u64, before: u64, gap: Option<u64>| (before - gap.unwrap_or(0)..before).contains(&id);
            let same_group = || accepted.iter().filter(|old| old.0 == g);
            let expected = if group.unwrap_or(0) > g || object.unwrap_or(0) > o {
                Malformed(GapBelowZero)
            } else if accepted.iter().any(|old| inside(g, old.0, old.2.group)) {
                Drop(InGap)
            } else if group.is_some() && same_group().any(|old| old.2.group.is_some() && old.2.group != group) {
                Malformed(ConflictingGroupGaps)
            } else if same_group().any(|old| inside(o, old.1, old.2.object)) {
                Drop(InGap)
            } else if same_group().any(|old| old.1 == o) {
                Drop(Duplicate)
            } else {
                accepted.push((g, o, PriorGaps { group, object }));
                Fresh
            };
            prop_assert_eq!(ledger.claim_delivered(g, o, PriorGaps { group, object }), expected);
        }
    }
}

#[test]
fn the_first_missing_location_is_past_all_that_is_delivered_absent_or_finished() {
    let mut ledger = TrackEntry::default();
    let mut admit = |group, id, gaps| {
        ledger.admit(&Object::new(Location::new(group, id), Some(0), "x".into()), gaps);
        if id == 3 {
            ledger.finish_subgroup(Location::new(group, id), 0, false).unwrap();
        }
        let Location { group, object } = ledger.first_missing(Location::new(5, 1));
        (group, object)
    };
    let none = PriorGaps::default();
    assert_eq!(admit(5, 1, none), (5, 2));
    assert_eq!(admit(5, 3, PriorGaps { object: Some(1), group: None }), (5, 4));
    assert_eq!(admit(9, 0, none), (6, 0));
    assert_eq!(admit(8, 1, PriorGaps { object: None, group: Some(2) }), (8, 0));
}
