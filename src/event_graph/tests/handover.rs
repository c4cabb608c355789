//! Handing own events to standing peers, and the evidence that comes of it.

use super::rig::*;
use crate::event_graph::Finding::{Confirmed, Held, Lacked, Returned};
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::START_MS;
use crate::event_graph::*;
use crate::net::{Identity, PeerName};

const HAS: EventPutResult = EventPutResult::Has { inserted: true };
const WITNESS: PeerId = PeerId(3);

fn meet_as(rig: &mut Rig, peer: PeerId, name: u64, profile: PeerProfile) {
    rig.engine.connect_as(peer, profile, Identity::new(PeerName(name)));
    rig.answer_tips(peer, &[]);
}

/// A node that has handed an event to `PEER`, with a visitor and a witness beside it.
fn after_handing_over() -> (Rig, Event) {
    let mut rig = Rig::new(synced());
    meet_as(&mut rig, PEER, 1, modern());
    meet_as(&mut rig, OTHER, 2, visitor());
    meet_as(&mut rig, WITNESS, 3, modern());
    let event = rig.genesis().child(START_MS, "mine");
    let link = rig.watch(std::slice::from_ref(&event));
    rig.engine.hand_over(link, PEER, Some(&Cover::new(vec![PeerName(3)], 500)));
    assert_eq!([PEER, OTHER, WITNESS].map(|peer| rig.puts(peer).len()), [1, 0, 0]);
    (rig, event)
}

#[test]
fn it_is_relayed_when_the_peers_tips_show_it_and_to_a_silent_witness_later() {
    let (mut rig, event) = after_handing_over();
    assert_eq!(rig.fetch(OTHER, &[&event]), []);
    rig.answer_tips(PEER, &[&event]);
    assert_eq!(rig.findings(), [Held(1), Returned]);
    assert_eq!([PEER, OTHER, WITNESS].map(|peer| rig.puts(peer).len()), [0, 1, 0]);
    rig.pass(500);
    assert_eq!(rig.puts(WITNESS), std::slice::from_ref(&event));
    rig.status(WITNESS, &event, HAS);
    assert_eq!(rig.findings(), [Held(2)], "we gave it to the witness");
}

#[test]
fn a_visitors_copy_lets_it_in_and_only_a_witness_confirms() {
    let (mut rig, event) = after_handing_over();
    rig.put(OTHER, &event);
    assert_eq!((rig.findings(), rig.engine.holds(&event.id())), (vec![Returned, Held(1)], true));
    rig.put(WITNESS, &event);
    assert_eq!(rig.findings(), [Held(2), Confirmed]);
    rig.pass(500);
    assert_eq!(rig.puts(WITNESS), []);
}

#[test]
fn a_fetched_parent_is_an_echo() {
    let (mut rig, event) = after_handing_over();
    rig.put(WITNESS, &event.child(START_MS, "an answer"));
    assert_eq!(rig.asked_for(WITNESS), Some(vec![event.id()]));
    rig.supply(WITNESS, &[event]);
    assert_eq!(rig.findings(), [Returned, Held(1), Confirmed]);
}

#[test]
fn a_witness_that_was_given_a_descendant_confirms_nothing() {
    let (mut rig, event) = after_handing_over();
    rig.status(PEER, &event, HAS);
    let answer = event.child(START_MS, "an answer");
    rig.put(PEER, &answer);
    rig.status(WITNESS, &answer, HAS);
    assert_eq!(rig.findings(), [Held(1), Returned, Held(2)]);
}

#[test]
fn a_second_connection_to_the_holder_neither_counts_nor_confirms() {
    let (mut rig, event) = after_handing_over();
    meet_as(&mut rig, PeerId(4), 1, modern());
    rig.put(PeerId(4), &event);
    rig.status(PEER, &event, HAS);
    assert_eq!((rig.findings(), rig.engine.status().peers), (vec![Returned, Held(1)], 3));
}

#[test]
fn after_a_restart_only_a_host_that_was_never_met_confirms() {
    for (first, later_name, confirms) in
        [(modern(), 1, false), (modern(), 2, true), (visitor(), 2, false)]
    {
        let mut rig = Rig::new(synced());
        meet_as(&mut rig, PEER, 1, first);
        let event = rig.genesis().child(START_MS, "mine");
        let link = rig.watch(std::slice::from_ref(&event));
        rig.engine.hand_over(link, PEER, None);
        rig.status(PEER, &event, HAS);

        let mut rig = Rig::open(synced(), rig.store, START_MS);
        rig.engine.watch_again(link, None, Vec::new());
        rig.engine.connect_as(PEER, modern(), Identity::new(PeerName(later_name)));
        rig.answer_tips(PEER, &[&event]);
        assert_eq!(rig.findings().contains(&Confirmed), confirms, "{later_name}");
    }
}

#[test]
fn a_closed_slot_is_lacked_by_a_peer_whose_tips_omit_it_or_that_fetches_it() {
    for fetches in [false, true] {
        let (mut rig, event) = after_handing_over();
        rig.status(PEER, &event, HAS);
        [PEER, OTHER, WITNESS].into_iter().for_each(|peer| rig.engine.disconnect(peer));
        rig.pass(SLOT_MS);
        rig.findings();
        let newcomer = PeerId(4);
        rig.engine.connect(newcomer, modern());
        if fetches {
            assert_eq!(rig.fetch(newcomer, &[&event]).len(), 1);
        } else {
            rig.answer_tips(newcomer, &[]);
        }
        assert_eq!(rig.findings(), [Lacked { peer: newcomer, had_claimed: false }]);
        assert_eq!(rig.puts(newcomer), []);
    }
}

#[test]
fn stale_events_go_to_a_legacy_peer_below_carriers_ten_at_a_time() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, legacy());
    rig.meet(OTHER, legacy());
    let old = chain(&rig.genesis(), START_MS - 120_000, 15);
    let link = rig.watch(&old);
    rig.engine.hand_over(link, PEER, None);
    let [carrier] = &rig.puts(PEER)[..] else { panic!("not one put") };
    assert_eq!((&carrier.content[..], carrier.header.parents[0]), (CARRIER_CONTENT, old[9].id()));
    assert_eq!(rig.fetch(PEER, &[&old[9], &old[0], &old[10]]), [old[9].clone(), old[0].clone()]);
    assert_eq!(rig.fetch(OTHER, &[&old[9], carrier]), []);
    rig.pass(10);
    rig.answer_tips(PEER, &[carrier]);
    assert!(rig.engine.holds(&old[9].id()) && !rig.engine.holds(&old[10].id()));
    assert_eq!(rig.puts(PEER)[0].header.parents[0], old[14].id());
}

#[test]
fn a_chain_longer_than_the_budget_goes_in_strides() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    let events = chain(&rig.genesis(), START_MS, 2000);
    let link = rig.watch(&events);
    rig.engine.hand_over(link, PEER, None);
    let mut puts = Vec::new();
    while let [put] = &rig.puts(PEER)[..] {
        rig.status(PEER, put, HAS);
        puts.push(put.clone());
    }
    assert!(puts.len() <= 180 && puts.last() == events.last(), "{}", puts.len());
    assert_eq!(rig.fetch(PEER, &[&events[1]]), [events[1].clone()]);
}

#[test]
fn a_peer_that_was_syncing_is_tried_again_soon_but_not_after_a_withdrawal() {
    let (mut rig, event) = after_handing_over();
    rig.status(PEER, &event, NackReason::NotSynced.into());
    assert_eq!(rig.findings(), [Finding::Refused(PEER, NackReason::NotSynced)]);
    rig.pass(250);
    assert_eq!(rig.puts(PEER), std::slice::from_ref(&event));
    rig.status(PEER, &event, NackReason::NotSynced.into());
    rig.engine.withdraw(Link { slot: rig.engine.open_slot(), id: event.id(), layer: 1 });
    rig.pass(5000);
    assert_eq!(rig.puts(PEER), []);
}

#[test]
fn a_withdrawal_leaves_in_the_graph_what_a_peer_has_supplied() {
    let (mut rig, event) = after_handing_over();
    rig.put(OTHER, &event);
    // As after a restart, which forgets who holds it.
    let link = Link { slot: rig.engine.open_slot(), id: event.id(), layer: 1 };
    rig.engine.unwatch(link);
    rig.engine.watch_again(link, None, Vec::new());
    rig.engine.withdraw(link);
    assert!(rig.engine.holds(&event.id()));
}

#[test]
fn visitors_without_end_are_not_counted_without_end() {
    let (mut rig, event) = after_handing_over();
    for peer in (10..400).map(PeerId) {
        rig.engine.connect(peer, visitor());
        rig.put(peer, &event);
        rig.engine.disconnect(peer);
    }
    assert_eq!(rig.findings().last(), Some(&Held(256)));
}

#[test]
fn a_receipt_for_an_earlier_put_does_not_end_a_legacy_peers_fetch() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, legacy());
    rig.meet(OTHER, modern());
    let [mine, relayed, later] =
        ["mine", "relayed", "later"].map(|it| rig.genesis().child(START_MS, it));
    let link = rig.watch(std::slice::from_ref(&mine));
    rig.engine.hand_over(link, PEER, None);
    rig.put(OTHER, &relayed);
    rig.pass(10);
    rig.fetch(PEER, &[&rig.genesis()]);
    rig.answer_tips(PEER, &[&mine]);
    rig.put(OTHER, &later);
    assert_eq!(rig.puts(PEER), [mine, relayed]);
}
