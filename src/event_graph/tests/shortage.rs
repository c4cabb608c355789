//! Saying that events are left out, and fetching them once there is room.

use super::mesh::Mesh;
use super::rig::*;
use crate::event_graph::proto::GraphMessage;
use crate::event_graph::test_helpers::START_MS;
use crate::event_graph::*;
use crate::kvdb::StoreError;

fn is_fetch(message: &GraphMessage) -> bool {
    matches!(message, GraphMessage::HeaderReq(_) | GraphMessage::EventReq(_))
}

#[test]
fn a_full_hour_is_told_until_it_has_expired() {
    let mut mesh = Mesh::default();
    let writer = mesh.add(synced());
    let reader = mesh.add(Settings { max_slot_events: 100, retention_slots: 2, ..synced() });
    mesh.dial(reader, writer);
    for n in 0..120 {
        assert_eq!(mesh.shortage(reader).is_some(), n > 100);
        mesh.say(writer, "line");
        mesh.pass(1000);
    }
    let full = Some(Shortage::Full(mesh.open_slot().into()));
    mesh.traffic.clear();
    mesh.pass(SLOT_MS);
    assert_eq!((mesh.shortage(reader), mesh.sent(reader, is_fetch)), (full, 0));
    mesh.pass(SLOT_MS);
    assert_eq!(mesh.shortage(reader), None);
}

#[test]
fn what_a_full_disk_left_out_is_fetched_as_soon_as_there_is_space() {
    let mut mesh = Mesh::default();
    let [writer, reader] = mesh.row(&synced());
    mesh.nodes[reader].store.set_full(true);
    let lines = ["one", "two", "three"].map(|text| mesh.say(writer, text));
    mesh.pass(100_000);
    assert_eq!(mesh.shortage(reader), Some(Shortage::Store(StoreError::Full)));
    assert_eq!(mesh.sent(reader, is_fetch), 0);
    mesh.nodes[reader].engine.take_has_shortage_news();

    mesh.nodes[reader].store.set_full(false);
    assert!(mesh.ms_until_held(reader, &lines[2]) <= 1000);
    assert_eq!(mesh.shortage(reader), None);
    assert!(mesh.nodes[reader].engine.take_has_shortage_news());
}

#[test]
fn a_share_grows_through_the_hour_and_the_rest_is_then_fetched() {
    let mut mesh = Mesh::default();
    let node = mesh.add(Settings { max_slot_events: 1000, ..synced() });
    let open = mesh.open_slot().into();
    let events = chain(&DagId::genesis(open), START_MS, 850);
    let holder = mesh.add_holder(open, &events);
    mesh.dial(holder, node);
    assert_eq!(mesh.shortage(node), Some(Shortage::Share(open)));
    mesh.pass(mesh.open_slot().next().start_ms() - START_MS - 1000);
    assert_eq!((mesh.events(node), mesh.shortage(node)), (850, None));
}

#[test]
fn a_shortage_goes_with_the_peer_that_had_the_events() {
    let mut mesh = Mesh::default();
    let node = mesh.add(Settings { max_slot_events: 1, ..synced() });
    let open = mesh.open_slot().into();
    let holder = mesh.add_holder(open, &chain(&DagId::genesis(open), START_MS, 2));
    let link = mesh.dial(holder, node);
    assert_eq!(mesh.shortage(node), Some(Shortage::Full(open)));
    mesh.hang_up(link);
    assert_eq!(mesh.shortage(node), None);
}

#[test]
fn a_made_up_layer_raises_no_alarm() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    rig.put(PEER, &Event::new(START_MS, &[(u64::MAX, EventId([1; 32]))], vec![1]));
    rig.pass(40_000);
    assert_eq!(rig.engine.shortage(), None);
}
