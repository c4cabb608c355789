//! The rules that keep darkirc 0.5.1 from striking or banning us.

use super::rig::*;
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::{START_MS, put_of};
use crate::event_graph::*;

fn with_legacy_peer() -> Rig {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, legacy());
    rig
}

#[test]
fn an_inbound_peer_hears_nothing_until_a_seed_visit_would_be_over() {
    for (anonymous, hold_ms) in [(false, 3000), (true, 20_000)] {
        let mut rig = Rig::new(synced());
        rig.engine.connect(PEER, PeerProfile { inbound: true, anonymous, ..legacy() });
        let outgoing = rig.engine.draft(b"mine".to_vec(), None);
        rig.engine.publish(&outgoing, Vec::new()).unwrap();
        assert_eq!(rig.engine.broadcast(&outgoing), []);
        assert_eq!(rig.engine.offer_to(&outgoing, None), []);
        rig.pass(hold_ms - 1);
        assert_eq!((rig.take(PEER, |_| true), rig.engine.connection_count()), (None, 0));
        rig.pass(1);
        assert!(rig.take(PEER, |_| true).is_some());
    }
}

#[test]
fn only_one_request_for_tips_is_outstanding() {
    let mut rig = Rig::new(synced());
    rig.engine.connect(PEER, legacy());
    rig.pass(10_000);
    assert_eq!(std::iter::from_fn(|| rig.take(PEER, |_| true)).count(), 1);
}

#[test]
fn an_unsynced_node_answers_only_peers_that_offer_statuses() {
    let mut rig = Rig::new(Settings::default());
    rig.engine.connect(PEER, legacy());
    rig.engine.connect(OTHER, modern());
    assert_eq!(rig.tips_for(PEER, DagId::Static), None);
    assert!(rig.tips_for(OTHER, DagId::Static).is_some());
}

#[test]
fn old_events_go_below_carriers_ten_layers_at_a_time() {
    let mut rig = Rig::new(synced());
    let old = chain(&rig.genesis(), START_MS - 120_000, 15);
    rig.hold(&old);
    rig.meet(PEER, legacy());
    rig.pass(2000);
    let [first] = &rig.puts(PEER)[..] else { panic!("not one put") };
    assert_eq!((&first.content[..], first.header.parents[0]), (CARRIER_CONTENT, old[9].id()));

    rig.pass(5000);
    rig.answer_tips(PEER, &[]);
    assert_eq!(rig.puts(PEER), [], "it is still fetching");
    rig.pass(2000);
    rig.answer_tips(PEER, &[first]);
    rig.pass(2000);
    let [second] = &rig.puts(PEER)[..] else { panic!("not one put") };
    assert_eq!(second.header.parents[0], old[14].id());

    rig.pass(2000);
    rig.answer_tips(PEER, &[first, second]);
    rig.pass(10_000);
    assert_eq!(rig.puts(PEER), []);
}

#[test]
fn a_fresh_descendant_saves_making_a_carrier() {
    let mut rig = Rig::new(synced());
    let old = rig.genesis().child(START_MS - 120_000, "old");
    let fresh = old.child(START_MS, "fresh");
    rig.hold(&[old, fresh.clone()]);
    rig.meet(PEER, legacy());
    rig.pass(2000);
    assert_eq!(rig.puts(PEER), [fresh]);
}

#[test]
fn freshness_is_judged_by_the_peers_clock() {
    let mut rig = Rig::new(synced());
    rig.hold(&[rig.genesis().child(START_MS, "now, by our clock")]);
    rig.meet(PEER, PeerProfile { clock_offset_ms: -180_000, ..legacy() });
    rig.pass(2000);
    let [carrier] = &rig.puts(PEER)[..] else { panic!("not one put") };
    assert!(carrier.header.timestamp.abs_diff(START_MS - 180_000) <= 2000);
}

#[test]
fn a_peer_gets_at_most_nine_tenths_of_its_limit() {
    let limited = PeerProfile {
        features: [modern().features, vec![(LIMIT_FEATURE.into(), 50)]].concat(),
        ..modern()
    };
    for (profile, budget) in [(legacy(), 180), (limited, 45)] {
        let mut rig = Rig::new(Settings { flood_limit: 1000, ..synced() });
        rig.meet(PEER, profile);
        rig.meet(OTHER, modern());
        let events = chain(&rig.genesis(), START_MS + 40_000, 190);
        events.iter().for_each(|event| rig.put(OTHER, event));
        let mut puts = Vec::new();
        let mut last = events[189].clone();
        for _ in 0..740 {
            last = last.child(rig.now.wall_ms, "more");
            rig.put(OTHER, &last);
            rig.pass(100);
            puts.extend(rig.puts(PEER));
            rig.answer_tips(PEER, &[puts.last().unwrap()]);
        }
        assert!((budget * 2 / 3..=budget).contains(&puts.len()), "{}", puts.len());
        while puts.last() != Some(&last) {
            assert!(rig.now.mono_ms < 150_000, "it is caught up once there is budget");
            rig.pass(100);
            puts.extend(rig.puts(PEER));
            rig.answer_tips(PEER, &[puts.last().unwrap()]);
        }
    }
}

#[test]
fn our_own_events_leave_six_at_once_and_then_one_a_second() {
    let burst = |rig: &mut Rig| {
        let draft = || rig.engine.paced_until().is_none().then(|| rig.engine.draft(vec![1], None));
        std::iter::from_fn(draft).take(100).count()
    };
    let mut rig = with_legacy_peer();
    assert_eq!(burst(&mut rig), 6);
    rig.pass(1000);
    assert_eq!(burst(&mut rig), 1);
    rig.engine.disconnect(PEER);
    rig.meet(OTHER, modern());
    assert_eq!(burst(&mut rig), 100);
}

#[test]
fn nothing_is_asked_for_around_its_rotation() {
    for (before_ms, is_asked) in [(20_000, true), (2000, false)] {
        let mut rig = Rig::open(
            synced(),
            Default::default(),
            Slot::at(START_MS).next().start_ms() - before_ms,
        );
        rig.meet(PEER, legacy());
        rig.put(PEER, &chain(&rig.genesis(), rig.now.wall_ms, 2)[1]);
        assert_eq!(rig.asked_for(PEER).is_some(), is_asked);
    }
}

#[test]
fn what_descends_from_skipped_content_is_not_named_to_it() {
    let mut rig = with_legacy_peer();
    rig.meet(OTHER, modern());
    let (slot, huge) = (rig.engine.open_slot(), rig.genesis().child(START_MS, "imagine 8 MiB"));
    let child = huge.child(START_MS, "child");
    rig.engine.receive_oversized_put(OTHER, huge.header);
    rig.put(OTHER, &child);
    rig.pass(5000);
    assert_eq!(rig.tips_for(OTHER, slot), Some(vec![child.id()]));
    assert_eq!(
        (rig.tips_for(PEER, slot), rig.puts(PEER)),
        (Some(vec![rig.genesis().id()]), vec![])
    );
    assert_eq!(rig.engine.draft(vec![1], None).put.event.header.layer, 1);

    // A peer that lied about the size cannot keep the content from us.
    rig.put(OTHER, &huge);
    assert_eq!(rig.tips_for(PEER, slot), Some(vec![rig.genesis().id()]), "one walk serves many");
    rig.pass(1000);
    assert_eq!(rig.tips_for(PEER, slot), Some(vec![child.id()]));
}

#[test]
fn the_static_dag_is_walked_and_pushed_parents_first() {
    let events = chain(&DagId::Static.genesis(), 1, 3);
    let mut rig = Rig::new(synced());
    rig.engine.connect(OTHER, legacy());
    rig.take(OTHER, |_| true);
    rig.engine.receive(OTHER, GraphMessage::TipRep(TipRep { tips: tips(&[&events[2]]) }));
    rig.answer_tips(OTHER, &[]);
    for event in events.iter().rev() {
        assert_eq!(rig.asked_for(OTHER), Some(vec![event.id()]));
        rig.supply(OTHER, std::slice::from_ref(event));
    }
    rig.meet(PEER, legacy());
    let pushed: Vec<_> = std::iter::from_fn(|| rig.take(PEER, |_| true)).collect();
    let expected =
        events.iter().map(|event| GraphMessage::StaticPut(StaticPut { put: put_of(event) }.into()));
    assert_eq!(pushed, expected.collect::<Vec<_>>());
}

#[test]
fn its_tips_are_evidence_for_our_event_and_the_ancestors() {
    let mut rig = with_legacy_peer();
    let own = chain(&rig.genesis(), START_MS, 2);
    rig.hold(&own);
    rig.engine.offer_to(&Outgoing { slot: rig.engine.open_slot(), put: put_of(&own[1]) }, None);
    rig.pass(2000);
    rig.answer_tips(PEER, &[&own[1]]);
    for event in own {
        let expected = Signal::Witnessed { id: event.id(), peer: PEER };
        assert!(
            rig.actions
                .iter()
                .any(|action| matches!(action, Action::Signal(signal) if *signal == expected))
        );
    }
}

#[test]
fn chat_is_pushed_past_a_wide_flood_that_the_peer_lacks() {
    let mut rig = Rig::new(synced());
    let old = |n: u64| rig.genesis().child(START_MS - 120_000, n.to_string());
    let mut events: Vec<_> = (0..10_000).map(old).collect();
    let line = events[0].child(START_MS, "line");
    events.push(line.clone());
    rig.hold(&events);
    rig.meet(PEER, legacy());
    rig.pass(2000);
    assert_eq!(rig.puts(PEER), [line]);
}

#[test]
fn no_carrier_is_made_for_carriers_alone() {
    let mut rig = Rig::new(synced());
    rig.hold(&chain_of(CARRIER_CONTENT, &rig.genesis(), START_MS - 120_000, 10_000));
    rig.meet(PEER, legacy());
    rig.pass(5000);
    assert_eq!(rig.puts(PEER), []);
}
