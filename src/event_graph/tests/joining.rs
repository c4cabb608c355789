//! What a first sync has to ask for.

use std::time::Duration;

use super::mesh::Mesh;
use super::rig::*;
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::{START_MS, put_of};
use crate::event_graph::*;
use crate::net::{Message, Meter};

#[test]
fn a_month_of_quiet_hours_is_joined_without_a_pause() {
    let month = Settings { retention_slots: 720, sync_slots: 720, ..synced() };
    let mut mesh = Mesh::default();
    let source = mesh.add(month.clone());
    for slot in (0..720).map(|age| Slot::at(START_MS).back(age)) {
        let put = put_of(&DagId::from(slot).genesis().child(slot.start_ms(), "quiet"));
        mesh.nodes[source].engine.publish(&Outgoing { slot, put }, Vec::new()).unwrap();
    }
    let joiner = mesh.add(Settings { skip_dag_sync: false, ..month });
    mesh.dial(joiner, source);
    assert_eq!(mesh.events(joiner), 720);

    let tips = mesh.sent(joiner, |message| matches!(message, GraphMessage::TipReq(_)));
    let pages = mesh.sent(joiner, |message| matches!(message, GraphMessage::HeaderReq(_)));
    for (count, metering) in [
        (tips, TipReq::METERING),
        (tips, TipRep::METERING),
        (pages, HeaderReq::METERING),
        (pages, HeaderRep::METERING),
    ] {
        assert!(Meter::default().charge(metering, count as u32, Duration::ZERO).is_zero());
    }
}

#[test]
fn a_wide_hour_comes_in_long_pages() {
    let mut mesh = Mesh::default();
    let joiner = mesh.add(Settings { skip_dag_sync: false, ..synced() });
    let open = DagId::from(mesh.open_slot());
    let events: Vec<_> = (0..5000).map(|n| open.genesis().child(START_MS - n, "wide")).collect();
    let source = mesh.add_holder(open, &events);
    mesh.dial(joiner, source);
    assert_eq!(mesh.events(joiner), 5000);
    assert_eq!(mesh.sent(joiner, |message| matches!(message, GraphMessage::RangeReq(_))), 3);
}
