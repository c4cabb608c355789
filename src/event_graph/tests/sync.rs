//! Sync, relay and repair between real nodes.

use crate::event_graph::test_helpers::{Harness, NodeOptions, TestNode, wait_until};
use crate::event_graph::tests::rig::{PEER, Rig, chain, modern, synced};
use crate::event_graph::*;

fn plant_chain(node: &TestNode, slot: Slot, count: usize) -> Vec<EventId> {
    let events = chain(&DagId::from(slot).genesis(), slot.start_ms(), count);
    events.iter().for_each(|event| node.plant(slot, event));
    events.iter().map(Event::id).collect()
}

fn arrived(node: &TestNode) -> Vec<EventId> {
    let page = |after| Some(node.graph.journal().arrivals(after, 10_000).unwrap());
    let pages = std::iter::successors(page(0), |last| page(last.last()?.seq));
    pages.flatten().map(|arrival| arrival.id).collect()
}

#[test]
fn a_first_sync_is_paged_and_brings_history_oldest_first() {
    let net = Harness::default();
    let (source, joiner, open) = (net.node(), net.unsynced_node(), Slot::at(net.now_ms()));
    let history = [(23, 3), (5, 4200), (0, 3)]
        .map(|(age, count)| plant_chain(&source, open.back(age), count));
    joiner.connect(&source);
    wait_until("the sync", || joiner.graph.status().synced);
    assert!(arrived(&joiner) == history.concat());
}

#[test]
fn an_hour_too_wide_for_paging_by_tips_arrives_whole() {
    let net = Harness::default();
    let (source, joiner) = (net.node(), net.unsynced_node());
    for n in 0..5300 {
        source.plant(Slot::at(net.now_ms()), &net.genesis().child(net.now_ms() - n, "wide"));
    }
    joiner.connect(&source);
    wait_until("the sync", || joiner.graph.status().synced);
    assert_eq!(joiner.graph.status().events, 5300);
}

#[test]
fn only_the_wanted_hours_are_fetched() {
    let net = Harness::default();
    let settings = Some(Settings { sync_slots: 2, ..Settings::default() });
    let (source, joiner) =
        (net.node(), net.node_with(NodeOptions { settings, ..Default::default() }));
    let [_, wanted] = [2, 1].map(|age| plant_chain(&source, Slot::at(net.now_ms()).back(age), 1));
    joiner.connect(&source);
    wait_until("the sync", || joiner.graph.status().synced);
    assert_eq!(arrived(&joiner), wanted);
}

#[test]
fn two_new_nodes_start_a_network() {
    let net = Harness::default();
    let (a, b) = (net.unsynced_node(), net.unsynced_node());
    assert!(!a.graph.status().synced);
    a.connect(&b);
    wait_until("both to sync", || a.graph.status().synced && b.graph.status().synced);
}

#[test]
fn a_healed_partition_spreads_a_closed_hour_through_the_network_at_once() {
    let net = Harness::default();
    let [a, b, c] = [(); 3].map(|()| net.node());
    b.connect(&c);
    let marker = c.say("the full sync is done by the time this has arrived");
    wait_until("the marker", || b.holds(&marker.id()));
    let missed = plant_chain(&a, Slot::at(net.now_ms()).back(7), 3);
    a.connect(&b);
    wait_until("the neighbour", || b.holds(&missed[2]));
    wait_until("the far node", || {
        // No round of repair comes due this soon.
        net.clock.advance(if net.now_ms() < test_helpers::START_MS + 20_000 { 20 } else { 0 });
        c.holds(&missed[2])
    });
}

#[test]
fn repair_finds_what_no_put_brought() {
    let net = Harness::default();
    let (a, b) = (net.node(), net.node());
    a.connect(&b);
    net.run_for(5000);
    let unsent = a.make("never put").link();
    net.run_until("repair", || b.holds(&unsent.id));
}

#[test]
fn a_jump_of_the_wall_clock_compares_at_once() {
    let net = Harness::default();
    let (a, b) = (net.node(), net.node());
    a.connect(&b);
    let marker = a.say("the full sync is done by the time this has arrived");
    wait_until("the marker", || b.holds(&marker.id()));
    let missed = a.make("made while the other slept").link();
    net.clock.jump_wall(300_000);
    net.clock.advance(2000);
    wait_until("the missed event", || b.holds(&missed.id));
}

#[test]
fn a_static_event_is_relayed_and_reaches_a_late_joiner() {
    let net = Harness::default();
    let [a, b, c] = [(); 3].map(|()| net.node());
    a.connect(&b);
    b.connect(&c);
    a.graph.with_engine(|engine| engine.publish_static(b"member".to_vec())).unwrap();
    wait_until("the relay", || c.graph.status().events == 1);
    net.clock.advance(30 * SLOT_MS);
    let joiner = net.unsynced_node();
    joiner.connect(&c);
    wait_until("the sync", || joiner.graph.status().synced);
    assert_eq!((joiner.graph.status().events, arrived(&joiner)), (1, vec![]));
}

#[test]
fn the_reported_skew_follows_a_jump_of_our_clock() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, PeerProfile { clock_offset_ms: 1000, ..modern() });
    rig.pass(5000);
    assert_eq!(rig.engine.status().clock_skew_ms, -1000);
    rig.now.wall_ms += 600_000;
    rig.engine.set_time(rig.now);
    assert_eq!(rig.engine.status().clock_skew_ms, 599_000);
}
