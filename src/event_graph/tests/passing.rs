//! Chat from a peer while a long fetch from that peer goes on.

use super::rig::*;
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::START_MS;
use crate::event_graph::*;

const STORED: EventPutResult = EventPutResult::Has { inserted: true };

/// `PEER` has put the top of a flood and listed the rest, of which it has supplied nothing yet.
fn fetching_a_flood() -> (Rig, Vec<Event>) {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    rig.meet(OTHER, modern());
    let flood = chain(&rig.genesis(), START_MS, 3 * MAX_IDS);
    rig.put(PEER, flood.last().unwrap());
    let headers = flood.iter().map(|event| event.header).collect();
    rig.engine.receive(PEER, GraphMessage::HeaderRep(HeaderRep { headers }));
    assert_eq!(rig.asked_for(PEER).unwrap().len(), MAX_IDS);
    (rig, flood)
}

#[test]
fn a_put_whose_parents_are_here_is_stored_answered_and_relayed_at_once() {
    let (mut rig, _) = fetching_a_flood();
    let line = rig.genesis().child(START_MS, "line");
    rig.put(PEER, &line);
    assert_eq!(rig.statuses(PEER), [STORED]);
    assert_eq!(rig.puts(OTHER), [line]);
}

#[test]
fn puts_that_build_on_a_part_of_the_flood_wait_for_only_that_part() {
    let (mut rig, flood) = fetching_a_flood();
    let lines = chain(&flood[MAX_IDS - 1], START_MS + 1, 2);
    lines.iter().for_each(|line| rig.put(PEER, line));
    assert_eq!(rig.statuses(PEER), []);

    rig.supply(PEER, &flood[..MAX_IDS]);
    assert_eq!(rig.statuses(PEER), [STORED; 2]);
    assert_eq!(rig.puts(OTHER), lines);

    flood[MAX_IDS..].chunks(MAX_IDS).for_each(|events| rig.supply(PEER, events));
    assert_eq!(rig.statuses(PEER), [EventPutResult::Has { inserted: false }]);
    assert_eq!(rig.engine.waiting_bytes(), 0);
}

/// Its author relays on the answer, and would stand out if this node relayed later.
#[test]
fn a_put_that_the_fetch_brings_is_relayed_once_as_it_is_answered() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    rig.meet(OTHER, modern());
    let mut events = chain(&rig.genesis(), START_MS, 3 * MAX_IDS);
    rig.put(PEER, events.last().unwrap());
    let line = events[0].child(START_MS, "line");
    let copy = Event { content: b"not what was fetched".into(), ..line.clone() };
    (0..2).for_each(|_| rig.put(PEER, &copy));
    events.insert(1, line.clone());
    let headers = events.iter().map(|event| event.header).collect();
    rig.engine.receive(PEER, GraphMessage::HeaderRep(HeaderRep { headers }));

    events[..2 * MAX_IDS].chunks(MAX_IDS).for_each(|events| rig.supply(PEER, events));
    assert_eq!(rig.statuses(PEER), [STORED, EventPutResult::Has { inserted: false }]);
    assert_eq!(rig.puts(OTHER), [line]);
}

/// The copies can be tiny and the event large, so each one that was loaded would cost us its size.
#[test]
fn copies_of_a_put_that_wait_together_are_relayed_once() {
    let (mut rig, flood) = fetching_a_flood();
    let line = flood[0].child(START_MS, "line");
    (0..10).for_each(|_| rig.put(PEER, &line));

    rig.supply(PEER, &flood[..MAX_IDS]);
    assert_eq!(rig.puts(OTHER), [line]);
    let statuses = rig.statuses(PEER);
    assert_eq!(statuses[0], STORED);
    assert_eq!(statuses[1..], [EventPutResult::Has { inserted: false }; 9]);
}
