//! Hearing a legacy peer that never relays, as darkirc 0.5.1 behind its own onion service.

use super::rig::*;
use super::scripted::Scripted;
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::START_MS;
use crate::event_graph::*;

fn with_peer(profile: PeerProfile) -> (Rig, Scripted) {
    let mut rig = Rig::new(Settings::default());
    let mut peer = Scripted::connect(&mut rig, PEER, profile);
    peer.run(&mut rig, 4000);
    assert!(rig.engine.is_synced());
    (rig, peer)
}

/// Whether the node gets `events` within `ms` of the peer's getting them.
fn hears(rig: &mut Rig, peer: &mut Scripted, events: &[Event], ms: u64) -> bool {
    peer.hold(rig.engine.open_slot(), events);
    peer.run(rig, ms);
    events.iter().all(|event| rig.engine.holds(&event.id()))
}

/// How often the peer is asked for the open slot's tips in the next minute.
fn requests_in_a_minute(rig: &mut Rig, peer: &mut Scripted) -> usize {
    peer.received.clear();
    peer.run(rig, 60_000);
    peer.asked_for_tips(rig.engine.open_slot()).len()
}

#[test]
fn every_message_of_a_peer_that_never_relays_comes_within_a_second() {
    let (mut rig, mut peer) = with_peer(legacy());
    let events = chain(&rig.genesis(), START_MS, 8);
    for (batch, quiet_ms) in [(0..1, 350), (1..2, 0), (2..7, 120_000), (7..8, 0)] {
        assert!(hears(&mut rig, &mut peer, &events[batch], 1000));
        peer.run(&mut rig, quiet_ms);
    }
}

#[test]
fn a_single_new_event_is_fetched_without_asking_for_headers() {
    let (mut rig, mut peer) = with_peer(legacy());
    let event = rig.genesis().child(START_MS, "next");
    assert!(hears(&mut rig, &mut peer, &[event], 1000));
    assert!(!peer.received.iter().any(|(_, sent)| matches!(sent, GraphMessage::HeaderReq(_))));
}

#[test]
fn a_short_branch_that_the_tip_does_not_bring_is_fetched_by_its_headers() {
    let (mut rig, mut peer) = with_peer(legacy());
    let [long, short] = [(0, 5), (1, 3)].map(|(n, len)| chain(&rig.genesis(), START_MS + n, len));
    assert!(hears(&mut rig, &mut peer, &long, 1000));
    assert!(hears(&mut rig, &mut peer, &short, 1000));
}

#[test]
fn only_a_dialled_legacy_peer_that_has_not_relayed_is_polled() {
    let inbound = PeerProfile { inbound: true, ..legacy() };
    for (profile, has_relayed, is_polled) in [
        (legacy(), false, true),
        (legacy(), true, false),
        (inbound, false, false),
        (modern(), false, false),
    ] {
        let (mut rig, mut peer) = with_peer(profile);
        if has_relayed {
            let event = rig.genesis().child(START_MS, "relayed");
            peer.hold(rig.engine.open_slot(), std::slice::from_ref(&event));
            rig.put(PEER, &event);
        }
        let requests = requests_in_a_minute(&mut rig, &mut peer);
        assert!(if is_polled { 60..66 } else { 1..6 }.contains(&requests), "{requests}");
    }
}

#[test]
fn a_peer_that_stops_relaying_is_polled_until_it_has_relayed_three_events() {
    let (mut rig, mut peer) = with_peer(legacy());
    let events = chain(&rig.genesis(), START_MS, 6);
    let relay = |rig: &mut Rig, peer: &mut Scripted, n: usize| {
        peer.hold(rig.engine.open_slot(), &events[n..=n]);
        rig.put(PEER, &events[n]);
    };
    relay(&mut rig, &mut peer, 0);
    assert!(hears(&mut rig, &mut peer, &events[1..2], 35_000));
    assert!(hears(&mut rig, &mut peer, &events[2..3], 1000));
    let is_polled = [3, 4, 5].map(|n| {
        relay(&mut rig, &mut peer, n);
        requests_in_a_minute(&mut rig, &mut peer) >= 60
    });
    assert_eq!(is_polled, [true, true, false]);
}

#[test]
fn our_own_sending_neither_starts_nor_moves_the_polling() {
    for has_relayed in [false, true] {
        let [silent, sending] = [false, true].map(|sends| {
            let (mut rig, mut peer) = with_peer(legacy());
            let events = chain(&rig.genesis(), START_MS, 2);
            if has_relayed {
                rig.put(PEER, &events[0]);
            }
            peer.hold(rig.engine.open_slot(), &events);
            peer.run(&mut rig, 300);
            if sends {
                // The request for its receipt also finds the event that was not relayed.
                let link = rig.watch(&[rig.genesis().child(START_MS, "ours")]);
                rig.engine.hand_over(link, PEER, None);
            }
            peer.run(&mut rig, 5000);
            assert_eq!(rig.findings().contains(&Finding::Returned), sends);
            peer.received.clear();
            peer.run(&mut rig, 60_000);
            peer.asked_for_tips(rig.engine.open_slot())
        });
        assert!(silent.len() > 25);
        assert_eq!(silent, sending);
    }
}

/// An author that learns late of the receipt relays late, and stands out by that.
#[test]
fn the_request_for_a_receipt_does_not_wait_behind_a_poll() {
    let (mut rig, _) = with_peer(legacy());
    let is_for_tips = |sent: &GraphMessage| matches!(sent, GraphMessage::TipReq(_));
    rig.pass(1000);
    assert!(rig.take(PEER, is_for_tips).is_some());
    let link = rig.watch(&[rig.genesis().child(START_MS, "ours")]);
    rig.engine.hand_over(link, PEER, None);
    rig.pass(10);
    assert!(rig.take(PEER, is_for_tips).is_some());
    rig.pass(10_000);
    assert_eq!(std::iter::from_fn(|| rig.take(PEER, is_for_tips)).count(), 2, "four at most");
}

/// It is silent about a slot that it has not opened, and strikes for ids from before it did.
#[test]
fn nothing_is_polled_around_the_turn_of_the_hour_and_nothing_is_lost() {
    let next = Slot::at(START_MS).next();
    let mut rig = Rig::open(synced(), Default::default(), next.start_ms() - 10_000);
    let mut peer = Scripted::connect(&mut rig, PEER, legacy());
    peer.run(&mut rig, 6000);
    let last = rig.genesis().child(rig.now.wall_ms, "in the last seconds");
    peer.received.clear();
    assert!(!hears(&mut rig, &mut peer, std::slice::from_ref(&last), 6500));
    assert_eq!(peer.received, []);
    let first = rig.genesis().child(rig.now.wall_ms, "in the first seconds");
    assert!(hears(&mut rig, &mut peer, &[first], 4500) && rig.engine.holds(&last.id()));
    assert!(requests_in_a_minute(&mut rig, &mut peer) >= 60);
}
