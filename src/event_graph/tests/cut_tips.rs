//! A peer with more tips than one reply can name.

use std::collections::BTreeSet;

use super::rig::*;
use super::scripted::Scripted;
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::{START_MS, put_of};
use crate::event_graph::*;

/// `count` children of the genesis.
fn siblings(dag: impl Into<DagId>, count: usize) -> Vec<Event> {
    let genesis = dag.into().genesis();
    (0..count).map(|n| genesis.child(START_MS, n.to_string())).collect()
}

fn put_static(rig: &mut Rig, peer: PeerId, events: &[Event]) {
    for event in events {
        rig.engine.receive(peer, GraphMessage::StaticPut(StaticPut { put: put_of(event) }.into()));
    }
}

/// A node that got these static events from a peer that has left.
fn holding_static(events: &[Event]) -> Rig {
    let mut rig = Rig::new(synced());
    rig.meet(OTHER, modern());
    put_static(&mut rig, OTHER, events);
    rig.engine.disconnect(OTHER);
    rig.actions.clear();
    rig.engine.take_actions();
    rig
}

#[test]
fn a_static_event_beyond_the_cut_is_put_once_and_a_new_one_still_arrives() {
    let events = siblings(DagId::Static, MAX_TIPS + 76);
    let mut rig = holding_static(&events);
    let mut peer = Scripted::connect(&mut rig, PEER, legacy());
    peer.hold(DagId::Static, &events);
    peer.run(&mut rig, 30_000);
    let puts = peer.puts();
    assert_eq!((puts.len(), BTreeSet::from_iter(&puts).len()), (76, 76));
    rig.engine.publish_static(b"new".to_vec()).unwrap();
    peer.run(&mut rig, 5000);
    assert_eq!(peer.puts().len(), 77);
}

#[test]
fn static_events_are_not_put_back_to_the_peer_that_sent_them() {
    let events = siblings(DagId::Static, MAX_TIPS + 76);
    let mut rig = Rig::new(synced());
    let mut peer = Scripted::connect(&mut rig, PEER, legacy());
    peer.run(&mut rig, 0);
    peer.hold(DagId::Static, &events);
    put_static(&mut rig, PEER, &events);
    rig.engine.publish_static(b"new".to_vec()).unwrap();
    peer.run(&mut rig, 5000);
    assert_eq!(peer.puts().len(), 1);
}

#[test]
fn static_puts_leave_the_budget_for_chat_alone() {
    let mut rig = holding_static(&siblings(DagId::Static, 400));
    let mut peer = Scripted::connect(&mut rig, PEER, legacy());
    peer.run(&mut rig, 30_000);
    assert_eq!(peer.puts().len(), 180, "they have a budget of their own");
    let event = rig.genesis().child(rig.now.wall_ms, "chat");
    let link = rig.watch(std::slice::from_ref(&event));
    rig.engine.hand_over(link, PEER, None);
    assert_eq!(rig.puts(PEER), [event]);
    peer.run(&mut rig, 180_000);
    assert_eq!(peer.puts().len(), 400);
}

#[test]
fn a_static_event_that_the_peer_does_not_take_is_put_ever_less_often() {
    let mut rig = holding_static(&siblings(DagId::Static, 1));
    let mut peer = Scripted::connect(&mut rig, PEER, legacy());
    peer.refuses_static = true;
    peer.run(&mut rig, 120_000);
    assert!((2..=8).contains(&peer.puts().len()), "{}", peer.puts().len());
}

#[test]
fn a_static_put_whose_parent_is_beyond_the_cut_is_fetched() {
    let mut events = siblings(DagId::Static, MAX_TIPS + 2);
    events.sort_by_key(Event::id);
    let mut rig = Rig::new(synced());
    let mut peer = Scripted::connect(&mut rig, PEER, legacy());
    peer.hold(DagId::Static, &events);
    peer.run(&mut rig, 0);
    let child = [events[MAX_TIPS].child(START_MS, "child")];
    peer.hold(DagId::Static, &child);
    put_static(&mut rig, PEER, &child);
    peer.run(&mut rig, 0);
    assert!(rig.engine.holds(&child[0].id()));
}

/// A node and a peer that both hold an open slot with too many tips. The event is among the lowest,
/// which a peer like us leaves out. Its children are the highest, which a legacy peer leaves out.
fn wide_hour(profile: PeerProfile) -> (Rig, Scripted, Event) {
    let mut rig = Rig::new(synced());
    let mut events = siblings(rig.engine.open_slot(), MAX_TIPS + 76);
    events.sort_by_key(Event::id);
    let mut peer = Scripted::connect(&mut rig, PEER, profile);
    peer.hold(rig.engine.open_slot(), &events);
    peer.run(&mut rig, 0);
    assert_eq!(rig.engine.status().events, events.len());
    (rig, peer, events.swap_remove(1))
}

#[test]
fn chat_beyond_the_cut_is_not_pushed_to_a_peer_that_holds_it() {
    let (mut rig, ..) = wide_hour(legacy());
    rig.engine.disconnect(PEER);
    let mut peer = Scripted::connect(&mut rig, OTHER, legacy());
    peer.hold(rig.engine.open_slot(), &siblings(rig.engine.open_slot(), MAX_TIPS + 76));
    peer.run(&mut rig, 5000);
    assert_eq!(peer.puts(), []);
}

#[test]
fn an_event_beyond_the_cut_is_pulled() {
    for profile in [legacy(), modern()] {
        let is_legacy = profile.is_legacy();
        let (mut rig, mut peer, low) = wide_hour(profile);
        let genesis = rig.genesis();
        let mut lowest = (0..).map(|n| genesis.child(START_MS + 1, n.to_string()));
        let hidden = match is_legacy {
            true => low.child(START_MS, "highest"),
            false => lowest.find(|event| event.id() < low.id()).unwrap(),
        };
        peer.hold(rig.engine.open_slot(), std::slice::from_ref(&hidden));
        peer.run(&mut rig, if is_legacy { 2000 } else { 35_000 });
        assert!(rig.engine.holds(&hidden.id()), "{is_legacy}");
    }
}

#[test]
fn our_event_beyond_the_cut_is_delivered_and_is_not_taken_for_lost() {
    let (mut rig, mut peer, low) = wide_hour(legacy());
    let own = low.child(START_MS, "ours");
    let link = rig.watch(std::slice::from_ref(&own));
    rig.engine.hand_over(link, PEER, None);
    peer.run(&mut rig, 2000);
    assert_eq!(rig.findings(), [Finding::Held(1), Finding::Returned]);
    assert_eq!(peer.puts(), [own.id()]);

    let slot = rig.engine.open_slot();
    rig.engine.disconnect(PEER);
    rig.pass(SLOT_MS);
    for holds_it in [true, false] {
        let id = PeerId(3 + u64::from(holds_it));
        let mut peer = Scripted::connect(&mut rig, id, legacy());
        peer.hold(slot, &siblings(slot, MAX_TIPS + 76));
        peer.hold(slot, if holds_it { std::slice::from_ref(&own) } else { &[] });
        peer.run(&mut rig, 0);
        let is_lacked = rig.findings().contains(&Finding::Lacked { peer: id, had_claimed: false });
        assert_eq!(is_lacked, !holds_it);
    }
}

#[test]
fn what_a_cut_leaves_out_is_listed_at_a_bounded_rate() {
    let mut rig = Rig::new(synced());
    let mut peer = Scripted::connect(&mut rig, PEER, legacy());
    peer.hold(rig.engine.open_slot(), &siblings(rig.engine.open_slot(), MAX_TIPS + 2000));
    peer.run(&mut rig, 25_000);
    let listings =
        peer.received.iter().filter(|(_, sent)| matches!(sent, GraphMessage::HeaderReq(_)));
    // One that brings the events, and then 2,000 headers every 10.4 s.
    assert_eq!(listings.count(), 4);
}
