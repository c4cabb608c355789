//! What is kept, for how long, and who is shown it.

use std::sync::Arc;

use super::rig::*;
use crate::codec::encode;
use crate::event_graph::proto::{EventReq, GraphMessage};
use crate::event_graph::test_helpers::START_MS;
use crate::event_graph::*;
use crate::kvdb::{Batch, MemoryStore, Store};

fn journal(rig: &Rig) -> Vec<(u64, EventId)> {
    let arrivals = rig.engine.journal().arrivals(0, 100).unwrap();
    arrivals.iter().map(|arrival| (arrival.seq, arrival.id)).collect()
}

fn publish(rig: &mut Rig, after: Option<Link>) -> Link {
    let outgoing = rig.engine.draft(b"mine".to_vec(), after);
    rig.engine.publish(&outgoing, b"label".to_vec()).unwrap();
    outgoing.link()
}

#[test]
fn a_restart_remembers_which_events_are_foreign() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    let answered = publish(&mut rig, None);
    rig.put(PEER, &Event::new(START_MS, &[(answered.layer, answered.id)], b"answer".to_vec()));
    let [alone, own_child] = [(); 2].map(|()| publish(&mut rig, None));

    let rig = Rig::open(synced(), rig.store, START_MS);
    assert_eq!(
        [answered, alone, own_child].map(|link| rig.engine.is_witnessed(link)),
        [true, false, false]
    );
    let origin = |seq| rig.engine.journal().arrival(seq).unwrap().unwrap().origin;
    assert_eq!(
        [origin(1), origin(2)],
        [Origin::Local { label: b"label".to_vec() }, Origin::Foreign]
    );
}

#[test]
fn expired_slots_are_pruned_unless_archived_and_numbers_never_repeat() {
    for archive_mode in [false, true] {
        let settings = Settings { archive_mode, retention_slots: 2, ..synced() };
        let mut rig = Rig::new(settings.clone());
        let old = publish(&mut rig, None);
        rig.pass(SLOT_MS);
        assert!(rig.engine.holds(&old.id));
        rig.pass(SLOT_MS);
        assert!(!rig.engine.holds(&old.id));
        assert_eq!(journal(&rig).len(), usize::from(archive_mode));

        let mut rig = Rig::open(settings, rig.store, rig.now.wall_ms);
        let new = publish(&mut rig, None);
        assert!(journal(&rig).last().is_some_and(|&(seq, id)| seq > 1 && id == new.id));
    }
}

/// The bytes of format 1, which later formats must go on reading.
#[test]
fn the_journal_keeps_its_bytes() {
    let mut rig = Rig::new(synced());
    publish(&mut rig, None);
    let stored = rig.store.get("darkirc_events", &1u64.to_be_bytes()).unwrap().unwrap();
    let expected = [
        "0100fd002dedaaa201000001056c6162656cfdc054f6aaa201000001fb4bc00c62682da2d30c0d27",
        "829c8edccc2fa83bb4327a5449b41c62d316e1f40000000001eb3c4771aa8569b685dfdc9abd26ef",
        "a43b2f0f0686e3fe3d8ea40475c14f3f5b046d696e6500",
    ];
    assert_eq!(hex::encode(stored), expected.concat());
}

#[test]
fn a_withdrawn_event_takes_its_descendants_until_evidence_comes() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    let [kept, withdrawn, descendant] = [(); 3].map(|()| publish(&mut rig, None));
    rig.engine.withdraw(withdrawn);
    assert_eq!(rig.tips_for(PEER, kept.slot), Some(vec![kept.id]));
    assert_eq!(
        rig.engine.draft(vec![1], Some(descendant)).put.event.header.parents[..2],
        [kept.id, EventId::NULL]
    );
    rig.engine.witness(withdrawn);
    assert_eq!(rig.tips_for(PEER, kept.slot), Some(vec![withdrawn.id]));
}

#[test]
fn a_later_peer_cannot_tell_that_we_hold_a_withdrawn_event() {
    let mut rig = Rig::new(synced());
    rig.meet(OTHER, legacy());
    let outgoing = rig.engine.draft(b"mine".to_vec(), None);
    let (event, link) = (&outgoing.put.event, outgoing.link());
    rig.engine.publish(&outgoing, Vec::new()).unwrap();
    rig.engine.withdraw(link);
    rig.meet(PEER, legacy());
    let is_served = [OTHER, PEER].map(|peer| {
        rig.engine.receive(peer, GraphMessage::EventReq(EventReq { ids: vec![link.id] }));
        rig.take(peer, |message| matches!(message, GraphMessage::EventRep(_))).is_some()
    });
    assert_eq!(is_served, [true, false], "only the peer that may have its header");

    rig.put(PEER, &event.child(START_MS, "probe"));
    assert_eq!(rig.asked_for(PEER), Some(vec![link.id]));
    rig.supply(PEER, std::slice::from_ref(event));
    assert!(rig.engine.is_witnessed(link));
    assert_eq!(journal(&rig).len(), 2, "the peer's copy has taken the place of ours");
}

#[test]
fn a_legacy_peer_that_came_after_the_slot_closed_is_not_served_a_withdrawn_event() {
    let mut rig = Rig::new(synced());
    let own = publish(&mut rig, None);
    rig.pass(SLOT_MS);
    rig.meet(PEER, legacy());
    rig.engine.withdraw(own);
    rig.engine.receive(PEER, GraphMessage::EventReq(EventReq { ids: vec![own.id] }));
    assert_eq!(rig.take(PEER, |_| true), None);
}

#[test]
fn a_planted_carrier_does_not_mark_our_next_event() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    let events = chain(&rig.genesis(), START_MS, 2);
    events.iter().for_each(|event| rig.put(PEER, event));
    rig.put(PEER, &events[0].child(START_MS - 120_000, CARRIER_CONTENT));
    assert_eq!(
        rig.engine.draft(vec![1], None).put.event.header.links().collect::<Vec<_>>(),
        [events[1].id()]
    );
}

#[test]
fn our_last_event_is_an_ancestor_however_many_tips_are_higher() {
    let mut rig = Rig::new(synced());
    let own = publish(&mut rig, None);
    (0..6).for_each(|n| rig.hold(&chain(&rig.genesis(), START_MS + 1 + n, 3)));
    assert!(rig.engine.draft(vec![1], Some(own)).put.event.header.parents.contains(&own.id));
}

#[test]
fn a_damaged_entry_costs_only_itself_and_its_descendants() {
    let mut rig = Rig::new(synced());
    let [first, ..] = [(); 3].map(|()| publish(&mut rig, None));
    rig.store
        .write("darkirc_events", Batch::default().put(2u64.to_be_bytes(), vec![1, 0xFF]))
        .unwrap();
    assert_eq!(journal(&Rig::open(synced(), rig.store, START_MS)), [(1, first.id)]);
}

#[test]
fn old_trees_are_imported_once_in_order_and_left_as_they_were() {
    let (store, mut expected) = (MemoryStore::new(), Vec::new());
    for slot in [Slot::at(START_MS).back(72), Slot::at(START_MS)] {
        let genesis = DagId::from(slot).genesis();
        let events = chain(&genesis, slot.start_ms(), 5);
        let put = |batch: Batch, event: &Event| batch.put(event.id().0, encode(event));
        let batch =
            events.iter().chain([&genesis]).fold(Batch::default(), put).put(*b"junk", vec![1]);
        store.write(&slot.start_ms().to_string(), batch).unwrap();
        expected.extend(events.iter().map(Event::id));
    }
    let old_tree =
        |store: &Arc<MemoryStore>| store.scan(&Slot::at(START_MS).start_ms().to_string(), &[], 100);
    let before = old_tree(&store);
    for is_interrupted in [true, false, false] {
        let rig = Rig::open(Settings { archive_mode: true, ..synced() }, store.clone(), START_MS);
        assert_eq!(journal(&rig).into_iter().map(|(_, id)| id).collect::<Vec<_>>(), expected);
        if is_interrupted {
            store.crash(crate::kvdb::Ticket(5));
        }
    }
    assert_eq!(old_tree(&store), before);
}
