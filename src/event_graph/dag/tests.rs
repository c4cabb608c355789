//! The queries that pass over most of a DAG, against their definitions.

use std::collections::{BTreeSet, HashSet};

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::*;

/// Each event builds on some of the last `reach` ones. A few are carriers or lack their content.
fn grown(rng: &mut StdRng, count: usize, reach: usize) -> (Dag, Vec<Event>) {
    let (mut dag, mut events) = (Dag::new(DagId::Static), vec![DagId::Static.genesis()]);
    for n in 1..=count as u64 {
        let recent = &events[events.len().saturating_sub(reach)..];
        let wanted = rng.gen_range(1..=5);
        let parents: Vec<_> =
            recent.choose_multiple(rng, wanted).map(|it| (it.header.layer, it.id())).collect();
        let content = match rng.gen_range(0..200) {
            0 if n > count as u64 / 2 => Vec::new(),
            1..20 => crate::event_graph::CARRIER_CONTENT.into(),
            _ => n.to_le_bytes().into(),
        };
        let event = Event::new(n / 3 + rng.gen_range(0..100), &parents, content);
        if !dag.contains(&event.id()) {
            dag.insert(event.id(), &event, event.content.len(), n, false);
            events.push(event);
        }
    }
    (dag, events)
}

fn ancestors(events: &[Event], ids: impl IntoIterator<Item = EventId>) -> HashSet<EventId> {
    let mut set: HashSet<_> = ids.into_iter().chain([events[0].id()]).collect();
    for event in events.iter().rev() {
        if set.contains(&event.id()) {
            set.extend(event.header.links());
        }
    }
    set
}

fn tips_of(events: &[Event], set: &HashSet<EventId>) -> Vec<(u64, EventId)> {
    let members: Vec<_> = events.iter().filter(|event| set.contains(&event.id())).collect();
    let parents: HashSet<_> = members.iter().flat_map(|event| event.header.links()).collect();
    let tips = members.iter().filter(|event| !parents.contains(&event.id()));
    let tips: BTreeSet<_> = tips.map(|event| (Reverse(event.header.layer), event.id())).collect();
    tips.into_iter().take(7).map(|(Reverse(layer), id)| (layer, id)).collect()
}

fn check_queries(dag: &Dag, events: &[Event], rng: &mut StdRng) {
    let shown = |view: View| {
        let shown = dag.iter().filter(move |(.., node)| view.shows(node));
        shown.map(|(_, id, node)| (id, node))
    };
    for view in [View::All, View::Servable] {
        let ids: Vec<_> = events.choose_multiple(rng, 2).map(Event::id).collect();
        let known = ancestors(events, ids.clone());
        let lacking = shown(view).filter(|(id, _)| !known.contains(id));
        let lacking: BTreeSet<_> = lacking.map(|(id, node)| (node.layer, id)).collect();
        let ancestry = dag.ancestry(ids);
        assert_eq!(ancestry.len(), known.len() - 1);
        let page = dag.beyond(&ancestry, view, 100).into_iter().map(|(_, id, it)| (it.layer, id));
        assert!(page.eq(lacking.into_iter().take(100)));

        let places: BTreeSet<_> = shown(view).map(|(id, node)| (node.timestamp, id)).collect();
        let cursor = events.choose(rng).map(|it| (it.header.timestamp, it.id())).unwrap();
        let later = places.iter().filter(|&&place| place > cursor);
        assert!(dag.range(cursor, false, 50, view).iter().eq(later.take(50)));
        assert!(dag.range(cursor, true, 50, view).iter().eq(places.range(..cursor).rev().take(50)));

        let tips = tips_of(events, &ancestors(events, shown(view).map(|(id, _)| id)));
        assert_eq!(dag.tips(view, 7), tips);
        let samples = dag.locator(view).split_off(dag.tips(view, 256).len());
        assert!(samples.len() > 3);
        for (layer, id) in samples.into_iter().filter(|&(layer, _)| layer > 0) {
            let in_layer = shown(view).filter(|(_, node)| u64::from(node.layer) == layer);
            assert_eq!(in_layer.map(|(id, _)| id).min(), Some(id));
        }
    }
    let fit = shown(View::Servable).filter(|(_, node)| !node.carrier).map(|(id, _)| id);
    assert_eq!(dag.parents(|_| true, 7), tips_of(events, &ancestors(events, fit)));
}

#[test]
fn queries_agree_with_their_definitions_in_any_shape_and_after_a_removal() {
    for (seed, reach) in [1, 2, 3, 8, 400].into_iter().cycle().take(15).enumerate() {
        let rng = &mut StdRng::seed_from_u64(seed as u64);
        let (mut dag, mut events) = grown(rng, 900, reach);
        check_queries(&dag, &events, rng);

        dag.remove(&dag.with_descendants(700), 0);
        events.retain(|event| dag.contains(&event.id()));
        assert_eq!(dag.len() + 1, events.len());
        check_queries(&dag, &events, rng);
    }
}

#[test]
fn an_event_takes_no_more_memory_than_it_is_charged() {
    let mut dag = Dag::new(DagId::Static);
    let mut event = DagId::Static.genesis();
    for seq in 1..30_000 {
        event = event.child(0, "line");
        dag.insert(event.id(), &event, 4, seq, false);
        // A block grows a few nodes at a time.
        assert!(dag.nodes.allocated_bytes() <= dag.memory() + 2048, "with {seq} events");
    }
    assert!(dag.memory() / dag.len() <= 84);
}
