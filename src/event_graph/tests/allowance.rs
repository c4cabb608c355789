//! Many peers that each leave as much waiting as they may.

use std::sync::Arc;

use super::Doorman;
use super::rig::*;
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::START_MS;
use crate::event_graph::*;

const ALLOWANCE: usize = 1 << 20;
const HONEST: PeerId = PeerId(100);

fn orphan(name: u64, bytes: usize) -> Event {
    Event::new(START_MS + name, &[(1, EventId([1; 32]))], vec![1; bytes])
}

fn hoard_puts(rig: &mut Rig, peer: PeerId) {
    rig.meet(peer, visitor());
    (0..20).for_each(|n| rig.put(peer, &orphan(n, 50_000)));
}

fn hoard_fetched_events(rig: &mut Rig, peer: PeerId) {
    let orphans: Vec<_> = (0..10).map(|n| orphan(n, 50_000)).collect();
    rig.meet(peer, visitor());
    rig.put(peer, &Event::new(START_MS, &[(99, orphans[0].id())], vec![1]));
    let headers = orphans.iter().map(|event| event.header).collect();
    rig.engine.receive(peer, GraphMessage::HeaderRep(HeaderRep { headers }));
    rig.supply(peer, &orphans[..9]);
}

fn hoard_tips(rig: &mut Rig, peer: PeerId) {
    rig.engine.connect(peer, visitor());
    let invented = |n: u32| (1, EventId(blake3::hash(&n.to_le_bytes()).into()));
    let tips = Tips((0..1000).map(invented).collect());
    while rig.take(peer, |message| matches!(message, GraphMessage::TipReq(_))).is_some() {
        rig.engine.receive(peer, GraphMessage::TipRep(TipRep { tips: tips.clone() }));
    }
}

fn hoard_statuses(rig: &mut Rig, peer: PeerId) {
    rig.meet(peer, visitor());
    let event = rig.genesis().child(START_MS, "again and again");
    (0..3000).for_each(|_| rig.put(peer, &event));
}

#[test]
fn hoarders_share_one_allowance_and_an_honest_peer_keeps_what_it_needs() {
    for hoard in [hoard_puts, hoard_fetched_events, hoard_tips, hoard_statuses] {
        let mut rig = Rig::new(synced());
        rig.engine.set_waiting_bytes(ALLOWANCE);
        rig.meet(HONEST, modern());
        let events = chain(&rig.genesis(), START_MS + 1, 3);
        rig.put(HONEST, &events[1]);
        rig.put(HONEST, &events[2]);
        let mut most = 0;
        for peer in (0..8).map(PeerId) {
            hoard(&mut rig, peer);
            most = most.max(rig.engine.waiting_bytes());
        }
        assert!((ALLOWANCE / 3..=ALLOWANCE).contains(&most), "{most}");

        rig.supply(HONEST, &events[..1]);
        assert!(rig.engine.holds(&events[2].id()));
        rig.statuses(HONEST);
        (0..8).for_each(|peer| rig.engine.disconnect(PeerId(peer)));
        assert_eq!(rig.engine.waiting_bytes(), 0);
    }
}

#[test]
fn a_reply_larger_than_the_allowance_is_stored_if_its_parents_are_here() {
    let mut rig = Rig::new(synced());
    rig.engine.set_waiting_bytes(ALLOWANCE);
    let events: Vec<_> =
        (0..6).map(|n| rig.genesis().child(START_MS + n, vec![1; 1 << 20])).collect();
    rig.engine.connect(PEER, modern());
    rig.answer_tips(PEER, &[&events[0]]);
    let headers = events.iter().map(|event| event.header).collect();
    rig.engine.receive(PEER, GraphMessage::HeaderRep(HeaderRep { headers }));
    rig.supply(PEER, &events);
    assert_eq!(rig.engine.status().events, 6);
}

#[test]
fn events_do_not_pile_up_before_a_slow_admission() {
    let mut rig = Rig::new(synced());
    let admission: AdmissionPtr = Arc::new(Doorman);
    rig.engine =
        Engine::open(synced(), rig.store.clone(), Some(admission), rig.now, [0; 32]).unwrap();
    rig.engine.set_waiting_bytes(ALLOWANCE);
    let mut is_judged = |peer: u64, bytes| {
        rig.meet(PeerId(peer), visitor());
        let event = rig.genesis().child(START_MS + peer, vec![1; bytes]);
        let put = EventPut { event, blob: Blob(b"good".to_vec()) };
        rig.engine.receive(PeerId(peer), GraphMessage::EventPut(put.into()));
        rig.engine.take_actions().iter().any(|action| matches!(action, Action::Verify(..)))
    };
    assert_eq!((0..8).filter(|&peer| is_judged(peer, 400_000)).count(), 3);
    assert!(is_judged(HONEST.0, 100));
}
