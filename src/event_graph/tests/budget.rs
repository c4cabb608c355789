//! The graph within a budget of memory and disk.

use std::sync::Arc;

use super::rig::*;
use crate::event_graph::graph::{Graph, PRUNE_GRACE_MS};
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::{START_MS, put_of};
use crate::event_graph::*;
use crate::kvdb::MemoryStore;

const MIB: u64 = 1 << 20;

fn open(store: &Arc<MemoryStore>, budget: Budget, retention_slots: u32) -> Graph {
    let settings = Settings { retention_slots, ..synced() };
    let mut graph = Graph::open(store.clone(), settings, budget, None, START_MS).unwrap();
    graph.open_slots(Slot::at(START_MS));
    graph
}

fn hour(age: u32) -> DagId {
    Slot::at(START_MS).back(age).into()
}

/// Offers a DAG `count` events of this size, in a chain or all as tips. Returns how many it took.
fn fill(graph: &mut Graph, dag: DagId, count: usize, bytes: usize, is_chain: bool) -> usize {
    let mut parent = dag.genesis();
    let start_ms = parent.header.timestamp;
    let mut offer = |n: &usize| {
        let event = parent.child(start_ms + *n as u64, vec![1; bytes]);
        let taken = graph.insert_if_room(dag, event.id(), &put_of(&event), &Origin::Foreign);
        if is_chain {
            parent = event;
        }
        taken.is_ok()
    };
    (0..count).take_while(&mut offer).count()
}

fn memory(graph: &Graph) -> u64 {
    graph.dags().map(|dag| dag.memory() as u64).sum()
}

fn disk(graph: &Graph) -> u64 {
    graph.dags().map(|dag| dag.bytes() as u64).sum()
}

/// A node's defaults are 48 MiB and 2 GiB. These are a twentieth of those, and of the loads.
#[test]
fn a_busy_day_a_busy_hour_and_a_quiet_month_all_fit() {
    let budget = Budget::new(48 * MIB / 20, 2048 * MIB / 20);
    for (retention_slots, hours, each) in [(24, 24, 1000), (24, 1, 10_000), (50, 50, 200)] {
        let mut graph = open(&MemoryStore::new(), budget, retention_slots);
        for age in (0..hours).rev() {
            assert_eq!(fill(&mut graph, hour(age), each, 100, true), each);
        }
    }
}

#[test]
fn floods_stay_in_the_budget_and_leave_each_later_hour_its_share() {
    let budget = Budget::new(MIB, 14 * MIB);
    for bytes in [1, 3000, MAX_CONTENT_BYTES] {
        let mut graph = open(&MemoryStore::new(), budget, 4);
        fill(&mut graph, DagId::Static, usize::MAX, bytes, false);
        for later in 0..8 {
            let wall_ms = START_MS + later * SLOT_MS;
            graph.open_slots(Slot::at(wall_ms));
            graph.prune(wall_ms);
            let capacity = graph.capacity(Slot::at(wall_ms).into());
            assert!(capacity.events >= 600 && capacity.bytes >= 400_000, "{capacity:?}");
            fill(&mut graph, Slot::at(wall_ms).into(), usize::MAX, bytes, false);
            assert!(memory(&graph) <= budget.memory_bytes && disk(&graph) <= budget.disk_bytes);
        }
        // What has expired is common again.
        graph.open_slots(Slot::at(START_MS + 100 * SLOT_MS));
        graph.prune(START_MS + 100 * SLOT_MS);
        assert!(graph.capacity(Slot::at(START_MS + 100 * SLOT_MS).into()).events > 6000);
    }
}

#[test]
fn a_flood_in_the_past_cannot_close_the_open_hour() {
    let mut graph = open(&MemoryStore::new(), Budget::new(MIB, u64::MAX), 4);
    assert_eq!(fill(&mut graph, hour(0), 2000, 1, true), 2000, "more than its share");
    (1..4).for_each(|age| _ = fill(&mut graph, hour(age), usize::MAX, 1, false));
    assert!(graph.capacity(hour(0)).events > 2900);
}

#[test]
fn a_node_that_lags_at_the_turn_of_the_hour_has_five_minutes_of_the_same_room() {
    let mut graph = open(&MemoryStore::new(), Budget::new(MIB, u64::MAX), 4);
    let (while_open, next) = (graph.capacity(hour(0)), Slot::at(START_MS).next());
    graph.open_slots(next);
    graph.prune(next.start_ms() + PRUNE_GRACE_MS - 1);
    assert_eq!(graph.capacity(hour(0)), while_open);
    graph.prune(next.start_ms() + PRUNE_GRACE_MS);
    assert!(graph.capacity(hour(0)).events < while_open.events);
    graph.open_slots(Slot::at(START_MS));
    assert_eq!(graph.capacity(hour(0)), while_open, "the clock was set back");
}

#[test]
fn a_restart_keeps_all_that_fitted_and_with_less_memory_the_newest() {
    let (store, budget) = (MemoryStore::new(), Budget::new(MIB, u64::MAX));
    let sizes = |graph: &Graph| [3, 2, 1, 0].map(|age| graph.dag(hour(age)).unwrap().len());
    let mut graph = open(&store, budget, 4);
    for (age, count) in [(3, 100), (2, 6000), (1, usize::MAX), (0, usize::MAX)] {
        fill(&mut graph, hour(age), count, 1, true);
    }
    let held = sizes(&graph);
    assert_eq!(sizes(&open(&store, budget, 4)), held);

    let smaller = open(&store, Budget::new(MIB / 2, u64::MAX), 4);
    assert!(memory(&smaller) <= MIB / 2);
    assert_eq!(sizes(&smaller), [100, 0, held[2], held[3]]);
    assert_eq!(sizes(&open(&store, budget, 4)), held, "nothing was deleted");
}

#[test]
fn a_restart_with_less_disk_removes_the_oldest_large_hour() {
    let store = MemoryStore::new();
    let mut graph = open(&store, Budget::UNLIMITED, 4);
    for (age, count) in [(2, 1), (1, 60), (0, 40)] {
        fill(&mut graph, hour(age), count, 10_000, true);
    }
    assert!(disk(&open(&store, Budget::new(u64::MAX, MIB), 4)) <= MIB);
    let graph = open(&store, Budget::UNLIMITED, 4);
    assert_eq!([2, 1, 0].map(|age| graph.dag(hour(age)).unwrap().len()), [1, 0, 40]);
}

#[test]
fn an_event_is_located_among_many_slots_until_its_own_expires() {
    let mut graph = open(&MemoryStore::new(), Budget::UNLIMITED, 720);
    for dag in [hour(719), hour(3), DagId::Static] {
        fill(&mut graph, dag, 1, 1, true);
        let (_, id, _) = graph.dag(dag).unwrap().iter().next().unwrap();
        for id in [id, dag.genesis().id()] {
            assert_eq!(graph.locate(&id).map(|found| found.id), Some(dag));
        }
    }
    graph.prune(START_MS + 2 * SLOT_MS);
    assert!(graph.locate(&hour(719).genesis().id()).is_none());
    assert!(graph.locate(&hour(3).genesis().id()).is_some());
}

#[test]
fn headers_are_served_whole_whatever_the_content_and_the_padding() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    let small = rig.genesis().child(START_MS, "small");
    let mut large = small.child(START_MS, vec![1; 100_000]);
    large.header.parents.swap(0, 3);
    rig.hold(&[small.clone(), large.clone()]);
    let request = HeaderReq { dag: hour(0).to_string(), known: Tips::default() };
    rig.engine.receive(PEER, GraphMessage::HeaderReq(request));
    let reply = rig.take(PEER, |message| matches!(message, GraphMessage::HeaderRep(_)));
    let headers = vec![small.header, large.header];
    assert_eq!(reply, Some(GraphMessage::HeaderRep(HeaderRep { headers })));
}

#[test]
fn while_memory_is_scarce_a_reply_fits_the_room_that_was_asked_for_it() {
    for (bytes, served) in [(1000, 128), (100_000, 3), (MAX_CONTENT_BYTES, 1)] {
        let mut rig = Rig::new(synced());
        rig.meet(PEER, modern());
        let count = (served + 1).min(128);
        let events: Vec<_> =
            (0..count).map(|n| rig.genesis().child(START_MS + n, vec![1; bytes])).collect();
        rig.hold(&events);
        let request = EventReq { ids: events.iter().map(Event::id).collect() };
        let room = rig.engine.least_room_for(PEER, &GraphMessage::EventReq(request));
        rig.engine.set_reply_bytes(0);
        assert_eq!(rig.fetch(PEER, &events.iter().collect::<Vec<_>>()).len() as u64, served);
        assert!((served as usize * (bytes + 208)..3 << 19).contains(&room), "{room}");
    }
}
