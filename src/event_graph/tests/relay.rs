//! Sharing a link's budget, so that one source's paste does not hold up another's line.

use super::mesh::{At, Mesh};
use super::rig::*;
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::START_MS;
use crate::event_graph::*;

/// Four nodes in a row. The first has scripted peers, and the last reads.
fn row_with_sources(count: u64) -> (Mesh, At, At) {
    let mut mesh = Mesh::default();
    let [hub, _, _, reader] = mesh.row(&synced());
    (0..count).for_each(|peer| mesh.nodes[hub].meet(PeerId(peer), visitor()));
    (mesh, hub, reader)
}

fn put(mesh: &mut Mesh, at: At, peer: u64, event: &Event) {
    mesh.nodes[at].put(PeerId(peer), event);
    mesh.settle();
}

#[test]
fn pastes_arrive_promptly_and_in_order_and_a_bystander_does_not_wait() {
    for (pasters, patience_ms) in [(1, 0), (4, 3000)] {
        let (mut mesh, hub, reader) = row_with_sources(pasters + 1);
        let genesis = mesh.nodes[hub].genesis();
        for paster in 1..=pasters {
            let paste = chain(&genesis, START_MS + paster, 180);
            paste.iter().for_each(|line| put(&mut mesh, hub, paster, line));
            assert!(mesh.ms_until_held(reader, &paste[179].id()) <= patience_ms + 100);
            let arrivals = mesh.nodes[reader].engine.journal().arrivals(180 * (paster - 1), 180);
            assert!(arrivals.unwrap().iter().map(|arrival| &arrival.event).eq(&paste));
        }
        mesh.pass(1000);
        let line = genesis.child(START_MS, "unrelated");
        put(&mut mesh, hub, 0, &line);
        assert!(mesh.ms_until_held(reader, &line.id()) <= patience_ms);
    }
}

/// The longest that a bystander's lines take while three sources each put 180 events a minute.
fn worst_delay_ms(next: impl Fn(&Event, &Event, u64) -> Event) -> u64 {
    let (mut mesh, hub, reader) = row_with_sources(4);
    let genesis = mesh.nodes[hub].genesis();
    let mut last = [(); 3].map(|()| genesis.clone());
    let mut lines = Vec::new();
    let mut worst_ms = 0;
    for turn in 0..500 {
        for (source, last) in (1..).zip(&mut last) {
            *last = next(&genesis, last, 3 * turn + source);
            put(&mut mesh, hub, source, last);
        }
        if turn % 20 == 0 {
            let line = genesis.child(START_MS + turn, "unrelated");
            put(&mut mesh, hub, 0, &line);
            lines.push((line.id(), turn));
        }
        mesh.pass(334);
        lines.retain(|(id, _)| !mesh.holds(reader, id));
        worst_ms = lines.iter().map(|(_, said)| (turn + 1 - said) * 334).fold(worst_ms, u64::max);
    }
    mesh.pass(10_000);
    assert_eq!(mesh.events(reader), mesh.events(hub));
    worst_ms
}

#[test]
fn steady_streams_at_the_limit_do_not_starve_a_bystander() {
    let worst_ms = worst_delay_ms(|_, last, n| last.child(START_MS + n, "stream"));
    assert!(worst_ms < 4000, "{worst_ms} ms");
}

#[test]
fn events_that_form_no_chain_are_found_by_comparing() {
    let worst_ms = worst_delay_ms(|genesis, last, n| {
        (if n % 2 == 0 { last } else { genesis }).child(START_MS + n, "scattered")
    });
    assert!(worst_ms < 7000, "{worst_ms} ms");
}

#[test]
fn a_trickle_into_a_closed_slot_leaves_the_budget_to_chat() {
    let mut mesh = Mesh::default();
    let [hub, reader] = mesh.row(&synced());
    let closed = DagId::from(mesh.open_slot().back(2));
    for n in 0..50 {
        let event = closed.genesis().child(closed.genesis().header.timestamp + n, "old");
        let visitor = mesh.add_holder(closed, &[event]);
        let link = mesh.dial(visitor, hub);
        mesh.hang_up(link);
    }
    let line = mesh.say(hub, "now");
    assert!(mesh.holds(reader, &line));
}

#[test]
fn a_legacy_peer_gets_a_line_that_follows_a_paste_within_seconds() {
    let mut rig = Rig::new(synced());
    let reader = PeerId(3);
    rig.meet(PEER, visitor());
    rig.meet(OTHER, visitor());
    rig.meet(reader, legacy());
    let paste = chain(&rig.genesis(), START_MS, 180);
    let line = paste[179].child(START_MS, "unrelated");
    paste.iter().for_each(|event| rig.put(PEER, event));
    rig.put(OTHER, &line);

    let mut puts = Vec::new();
    while puts.last() != Some(&line) {
        assert!(rig.now.mono_ms < 8000, "only {} puts", puts.len());
        rig.pass(50);
        puts.extend(rig.puts(reader));
        rig.answer_tips(reader, &[puts.last().unwrap()]);
    }
    assert!(puts.len() < 140, "most of the budget's last third is still there");
}

#[test]
fn a_raised_limit_paces_nothing() {
    let mut rig = Rig::new(Settings { flood_limit: 10_000_000, ..synced() });
    let mut generous = modern();
    generous.features.push((LIMIT_FEATURE.into(), 10_000_000));
    rig.meet(PEER, visitor());
    rig.meet(OTHER, generous);
    let lines = chain(&rig.genesis(), START_MS, 500);
    lines.iter().for_each(|line| rig.put(PEER, line));
    assert!(rig.puts(OTHER) == lines);
}

/// An engine that is putting as much as it may at once.
fn putting_large_events() -> Rig {
    let mut rig = Rig::new(synced());
    (0..6).for_each(|peer| rig.meet(PeerId(peer), modern()));
    rig.put(PeerId(0), &rig.genesis().child(START_MS, vec![1; MAX_CONTENT_BYTES]));
    rig
}

#[test]
fn a_large_own_event_that_has_to_wait_for_other_puts_follows_at_once() {
    let mut rig = putting_large_events();
    let own = rig.genesis().child(START_MS, vec![2; 10_000]);
    let link = rig.watch(std::slice::from_ref(&own));
    rig.engine.hand_over(link, PEER, None);
    assert!(!rig.puts(PEER).contains(&own));
    rig.pass(1);
    assert!(rig.puts(PEER) == [own]);
}

#[test]
fn a_small_static_event_does_not_wait_for_large_puts() {
    let mut rig = putting_large_events();
    rig.engine.publish_static(b"slash".into()).unwrap();
    assert!(rig.take(PEER, |message| matches!(message, GraphMessage::StaticPut(_))).is_some());
}
