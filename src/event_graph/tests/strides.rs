//! Handing a peer like us more own events than its budget has puts for.

use super::rig::*;
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::START_MS;
use crate::event_graph::*;

const HAS: EventPutResult = EventPutResult::Has { inserted: true };

/// The events that `peer` is told of when it asks for the open slot's headers.
fn listed(rig: &mut Rig, peer: PeerId) -> Vec<EventId> {
    let dag = DagId::from(rig.engine.open_slot()).to_string();
    let request = HeaderReq { dag, known: tips(&[&rig.genesis()]) };
    rig.engine.receive(peer, GraphMessage::HeaderReq(request));
    match rig.take(peer, |message| matches!(message, GraphMessage::HeaderRep(_))) {
        Some(GraphMessage::HeaderRep(reply)) => reply.headers.iter().map(Header::id).collect(),
        _ => panic!("no answer"),
    }
}

/// A node that has handed `PEER` a chain of 1,200 events.
fn striding() -> (Rig, Vec<Event>) {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    rig.meet(OTHER, modern());
    let events = chain(&rig.genesis(), START_MS, 1200);
    let link = rig.watch(&events);
    rig.engine.hand_over(link, PEER, None);
    (rig, events)
}

#[test]
fn a_stride_is_listed_to_the_peer_that_was_put_it_and_to_no_other() {
    let (mut rig, events) = striding();
    assert_eq!(listed(&mut rig, PEER), events[..500].iter().map(Event::id).collect::<Vec<_>>());
    assert_eq!(listed(&mut rig, OTHER), []);
    let slot = rig.engine.open_slot();
    rig.engine.withdraw(Link { slot, id: events[499].id(), layer: 500 });
    assert_eq!(listed(&mut rig, PEER).len(), 499);
}

#[test]
fn one_stride_is_out_at_a_time_and_a_light_event_does_not_wait_for_it() {
    let (mut rig, events) = striding();
    assert_eq!(rig.puts(PEER), [events[499].clone()]);
    let aside = rig.engine.draft_as(b"aside".to_vec(), None, Weight::Light);
    rig.engine.watch(&aside, Vec::new());
    rig.engine.hand_over(aside.link(), PEER, None);
    assert_eq!(rig.puts(PEER), [aside.put.event]);
    rig.status(PEER, &events[499], HAS);
    assert_eq!(rig.puts(PEER), [events[999].clone()]);
    rig.pass(modern().reply_timeout_ms);
    assert_eq!(rig.puts(PEER), [events[1199].clone()], "silence holds it up only so long");
}

#[test]
fn a_branch_waits_for_the_event_that_it_builds_on() {
    let (mut rig, events) = striding();
    let branch = events[700].child(START_MS, "made anew");
    let link = rig.watch(std::slice::from_ref(&branch));
    rig.engine.hand_over(link, PEER, None);
    rig.status(PEER, &events[499], HAS);
    rig.status(PEER, &events[999], HAS);
    assert_eq!(rig.puts(PEER)[..3], [events[499].clone(), events[999].clone(), branch]);
}

#[test]
fn the_author_relays_only_the_event_that_it_put() {
    let (mut rig, events) = striding();
    rig.status(PEER, &events[499], HAS);
    rig.pass(1000);
    assert!(rig.engine.holds(&events[0].id()));
    let relayed = rig.puts(OTHER);
    assert_eq!((relayed.len(), relayed.last()), (1, Some(&events[499])));
}

#[test]
fn a_stride_that_finds_the_peer_busy_goes_again_whole_and_first() {
    let (mut rig, events) = striding();
    rig.puts(PEER);
    rig.status(PEER, &events[499], NackReason::Busy.into());
    rig.pass(1000);
    assert_eq!(rig.puts(PEER), [events[499].clone()]);
    assert_eq!(listed(&mut rig, PEER), events[..500].iter().map(Event::id).collect::<Vec<_>>());
}

#[test]
fn a_request_for_headers_may_be_for_a_stride_until_the_last_is_held() {
    let (mut rig, events) = striding();
    assert_eq!([PEER, OTHER].map(|peer| rig.engine.is_handing_over_to(peer)), [true, false]);
    [499, 999, 1199].into_iter().for_each(|last| rig.status(PEER, &events[last], HAS));
    assert!(!rig.engine.is_handing_over_to(PEER));
}
