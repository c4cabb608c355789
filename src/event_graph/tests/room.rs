//! Peers that try to fill a DAG, while honest chat goes on.

use super::mesh::{At, Mesh};
use super::rig::*;
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::{START_MS, put_of};
use crate::event_graph::*;

const CAPACITY: usize = 1000;

fn small() -> Settings {
    Settings { max_slot_events: CAPACITY as u32, max_slot_mib: 2, ..synced() }
}

/// A node, one that has dialled it, one that it has dialled, and a further hop beyond each.
fn network() -> (Mesh, [At; 5]) {
    let mut mesh = Mesh::default();
    let row = mesh.row(&small());
    mesh.pass(2000);
    (mesh, row)
}

/// Lines that build on all that their authors hold cross the whole row, both ways.
fn assert_chat_goes_on(mesh: &mut Mesh, [first, _, middle, _, last]: [At; 5]) {
    mesh.pass(3000);
    assert!(mesh.events(middle) < CAPACITY);
    for n in 0..10 {
        let id = mesh.say([middle, first, last][n % 3], &format!("honest {n}"));
        for reader in [first, last] {
            assert!(mesh.ms_until_held(reader, &id) < 3000);
        }
    }
}

fn deep(dag: DagId, name: u64, count: usize) -> Vec<Event> {
    chain(&dag.genesis(), dag.genesis().header.timestamp + name, count)
}

fn wide(dag: DagId, count: u64) -> Vec<Event> {
    (0..count).map(|n| dag.genesis().child(START_MS, n.to_string())).collect()
}

fn heavy(dag: DagId, bytes: usize, count: usize) -> Vec<Event> {
    let child = |parent: &Event| Some(parent.child(START_MS, vec![1; bytes]));
    std::iter::successors(child(&dag.genesis()), child).take(count).collect()
}

#[test]
fn a_peer_that_offers_more_than_fits_does_not_stop_chat() {
    let open = DagId::from(Slot::at(START_MS));
    let by_count = [deep(open, 0, 1100), wide(open, 1100)];
    let by_bytes = [heavy(open, 200_000, 12), heavy(open, 7000, 300)];
    for filling in by_count.into_iter().chain(by_bytes) {
        for is_dialled in [false, true] {
            let (mut mesh, row) = network();
            let filler = mesh.add_holder(open, &filling);
            let (from, to) = if is_dialled { (row[2], filler) } else { (filler, row[2]) };
            mesh.dial(from, to);
            assert_eq!(mesh.shortage(row[2]), Some(Shortage::Share(open)));
            assert_chat_goes_on(&mut mesh, row);
        }
    }
}

#[test]
fn ancestries_below_puts_do_not_fill_the_hour() {
    for stride in [20, 1100] {
        let (mut mesh, row) = network();
        let filler = mesh.add_holder(mesh.open_slot().into(), &[]);
        mesh.dial(filler, row[2]);
        for events in deep(mesh.open_slot().into(), 0, 1100).chunks(stride) {
            mesh.nodes[filler].hold(events);
            mesh.say(filler, "on top");
        }
        assert_chat_goes_on(&mut mesh, row);
    }
}

#[test]
fn reconnecting_gains_a_filler_nothing() {
    let (mut mesh, row) = network();
    for visit in 0..30 {
        let open = mesh.open_slot().into();
        let filler = mesh.add_holder(open, &deep(open, visit, 50));
        let link = mesh.dial(filler, row[2]);
        mesh.hang_up(link);
        mesh.pass(10);
    }
    assert_chat_goes_on(&mut mesh, row);
}

#[test]
fn many_connections_that_put_within_the_limit_do_not_stop_chat() {
    let (mut mesh, row) = network();
    let fillers: Vec<_> = (0..10).map(PeerId).collect();
    fillers.iter().for_each(|&peer| mesh.nodes[row[2]].meet(peer, visitor()));
    for peer in fillers {
        for event in deep(mesh.open_slot().into(), peer.0, 199) {
            mesh.nodes[row[2]].put(peer, &event);
        }
        mesh.pass(100);
    }
    mesh.pass(5000);
    let id = mesh.say(row[2], "honest");
    assert!(mesh.events(row[2]) < CAPACITY);
    assert!(mesh.ms_until_held(row[4], &id) < 3000, "those that dialled it keep up");
}

#[test]
fn a_filler_that_stays_leaves_room_until_the_hour_ends() {
    let (mut mesh, row) = network();
    let open = mesh.open_slot();
    let filler = mesh.add_holder(open.into(), &deep(open.into(), 0, 1100));
    mesh.dial(filler, row[2]);
    mesh.pass(open.next().start_ms() - START_MS - 120_000);
    assert_chat_goes_on(&mut mesh, row);
    assert_eq!(mesh.open_slot(), open);
}

#[test]
fn a_filled_closed_slot_still_takes_honest_history() {
    let mut mesh = Mesh::default();
    let node = mesh.add(small());
    let closed = mesh.open_slot().back(3).into();
    for name in 0..5 {
        let filler = mesh.add_holder(closed, &deep(closed, name, 1100));
        mesh.dial(filler, node);
    }
    let history = deep(closed, 9, 80);
    let honest = mesh.add_holder(closed, &history);
    mesh.dial(node, honest);
    assert!(mesh.holds(node, &history[79].id()));
}

#[test]
fn one_peer_cannot_fill_the_static_dag() {
    let mut rig = Rig::new(small());
    let mut put = |peer, event: &Event| {
        rig.engine.connect(peer, visitor());
        rig.engine.receive(peer, GraphMessage::StaticPut(StaticPut { put: put_of(event) }.into()));
        rig.engine.holds(&event.id())
    };
    let taken = wide(DagId::Static, 1100).iter().filter(|event| put(PEER, event)).count();
    assert!((875..CAPACITY).contains(&taken), "{taken}");
    assert!(put(OTHER, &DagId::Static.genesis().child(START_MS, "honest")));
}

#[test]
fn a_first_sync_takes_most_of_a_slot_from_one_peer_at_once() {
    let mut mesh = Mesh::default();
    let joiner = mesh.add(Settings { skip_dag_sync: false, ..small() });
    let open = mesh.open_slot().into();
    let source = mesh.add_holder(open, &deep(open, 0, 900));
    mesh.dial(joiner, source);
    assert!(mesh.nodes[joiner].engine.is_synced());
    assert_eq!((mesh.events(joiner), mesh.shortage(joiner)), (900, None));
}

#[test]
fn a_first_sync_ends_though_the_peer_has_more_than_fits() {
    let mut mesh = Mesh::default();
    let joiner = mesh.add(Settings { skip_dag_sync: false, ..small() });
    let open = mesh.open_slot().into();
    let source = mesh.add_holder(open, &deep(open, 0, 1100));
    mesh.dial(joiner, source);
    assert!(mesh.nodes[joiner].engine.is_synced());
}
