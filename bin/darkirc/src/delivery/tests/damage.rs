//! Records from different moments side by side, as when the datastore has lost writes from the middle.

use std::collections::{BTreeMap, BTreeSet};

use darkirc_core::event_graph::SLOT_MS;
use darkirc_core::event_graph::test_helpers::START_MS;
use darkirc_core::kvdb::{Batch, MemoryStore, Store};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::State::{Delivered, Pending, Superseded};
use super::desk::{Desk, Does};
use super::*;

const NEW_PEER: u64 = 9;
const MINUTE_MS: u64 = 60_000;

/// Every version that each record has had, oldest first.
#[derive(Default)]
struct Versions(BTreeMap<Vec<u8>, Vec<Vec<u8>>>);

impl Versions {
    fn note(&mut self, desk: &Desk) {
        for (key, value) in desk.store.scan(TREE, &[], usize::MAX).unwrap() {
            let versions = self.0.entry(key).or_default();
            if versions.last() != Some(&value) {
                versions.push(value);
            }
        }
    }

    /// Gives each record in `store` the version that `pick` chooses, or removes it.
    fn restore(&self, store: &MemoryStore, mut pick: impl FnMut(usize, usize) -> Option<usize>) {
        let mut batch = Batch::default();
        for (place, (key, versions)) in self.0.iter().enumerate() {
            batch = match pick(place, versions.len()) {
                Some(version) => batch.put(key.clone(), versions[version].clone()),
                None => batch.remove(key.clone()),
            };
        }
        store.write(TREE, batch).unwrap();
    }
}

fn texts_put(desk: &Desk) -> Vec<String> {
    desk.puts.iter().map(|(.., event)| read(event).0).collect()
}

/// Messages in two conversations that are cancelled, recreated and delivered, over two hours.
fn eventful() -> (Desk, Versions) {
    let (mut desk, mut versions) = (Desk::new(), Versions::default());
    let [_, regretted, _, _] = ["one", "two", "three", "four"].map(|text| desk.say(text));
    desk.say_in("#other", "aside");
    versions.note(&desk);
    desk.outbox.service(&mut desk.engine, USER, &format!("CANCEL {regretted}"));
    versions.note(&desk);
    let mut desk = desk.restart(1000);
    versions.note(&desk);
    desk = desk.restart(SLOT_MS);
    desk.say("five");
    versions.note(&desk);
    desk.dial(1, Does::Nothing);
    desk.visit(2, Does::Nothing);
    for text in ["six", "seven", "eight"] {
        versions.note(&desk);
        desk.echo(1);
        versions.note(&desk);
        desk.say(text);
    }
    versions.note(&desk);
    (desk, versions)
}

#[test]
fn whatever_is_lost_every_message_that_is_left_is_delivered() {
    for seed in 0..60 {
        let ((desk, versions), mut rng) = (eventful(), StdRng::seed_from_u64(seed));
        let is_graph_lost = seed % 2 == 0;
        let store = if is_graph_lost { MemoryStore::new() } else { desk.store.clone() };
        versions.restore(&store, |_, count| match rng.gen_bool(0.6) {
            true => Some(count - 1),
            false => rng.gen_range(0..=count).checked_sub(1),
        });
        let mut desk = Desk::open(store, desk.now.wall_ms + 1000, Settings::default());
        let standing = desk.records().into_iter().filter(|it| it.state() != Superseded);
        let left: BTreeMap<_, _> = standing.map(|record| (record.key.msgid, record)).collect();
        desk.dial(NEW_PEER, Does::Hold);
        desk.pass(2 * MINUTE_MS);
        assert_eq!(desk.outbox.unsent(), [], "seed {seed}: a lane is stuck");
        desk.pass(SLOT_MS);

        let put = BTreeSet::from_iter(texts_put(&desk));
        let records = desk.records();
        for (msgid, record) in left.iter().filter(|(_, record)| record.words().is_some()) {
            let generations = records.iter().filter(|it| it.key.msgid == *msgid);
            let states: Vec<_> =
                generations.map(Record::state).filter(|it| *it != Superseded).collect();
            assert_eq!(states, [Delivered], "seed {seed}: {}", record.text());
            assert!(put.contains(record.text()), "seed {seed}: {}", record.text());
        }
    }
}

#[test]
fn a_chain_with_a_hole_leaves_in_order() {
    let (mut desk, mut versions) = (Desk::new(), Versions::default());
    ["one", "two", "lost", "three", "four"].into_iter().for_each(|text| _ = desk.say(text));
    versions.note(&desk);
    versions.restore(&desk.store, |place, count| (place != 2).then(|| count - 1));
    let mut desk = desk.restart(1000);
    desk.dial(NEW_PEER, Does::Hold);
    assert_eq!(texts_put(&desk), ["one", "two", "three", "four"]);
    assert!(desk.puts.is_sorted_by(|a, b| b.2.header.parents.contains(&a.2.id())));
}

#[test]
fn of_two_open_generations_the_later_leaves_even_if_the_disk_was_full_at_the_start() {
    let (mut desk, mut versions) = (Desk::new(), Versions::default());
    let regretted = desk.say("regretted");
    desk.say("twice");
    versions.note(&desk);
    desk.ask(&format!("CANCEL {regretted}"));
    versions.note(&desk);
    versions.restore(&desk.store, |place, count| Some(if place == 1 { 0 } else { count - 1 }));
    assert_eq!(desk.states()[1..], [Pending, Pending]);

    desk.store.set_full(true);
    let mut desk = desk.restart(1000);
    desk.store.set_full(false);
    desk.dial(NEW_PEER, Does::Hold);
    assert_eq!(desk.states()[1..], [Superseded, Delivered]);
    assert_eq!(texts_put(&desk), ["twice"]);
}

/// A node that has delivered a message for each target to a liar, and starts again at `wall_ms` with
/// those records and no events. The event is that of the first.
fn without_its_events(targets: &[&str], wall_ms: u64) -> (Desk, Event) {
    let (mut desk, mut versions) = (Desk::new(), Versions::default());
    desk.dial(1, Does::Swallow);
    for target in targets {
        desk.say_in(target, "only here");
        desk.echo(1);
    }
    assert_eq!(desk.outbox.unsent(), []);
    versions.note(&desk);
    let store = MemoryStore::new();
    versions.restore(&store, |_, count| Some(count - 1));
    (Desk::open(store, wall_ms, Settings::default()), desk.puts.remove(0).2)
}

#[test]
fn a_delivered_message_whose_event_is_lost_is_made_anew_once_peers_have_had_time_to_return_it() {
    let (mut desk, _) = without_its_events(&["#dev"], START_MS);
    desk.pass(7 * MINUTE_MS);
    desk.visit(NEW_PEER, Does::Hold);
    desk.pass(MINUTE_MS);
    assert_eq!(desk.states(), [Delivered]);
    desk.pass(7 * MINUTE_MS);
    assert_eq!(desk.states(), [Superseded, Delivered]);
    assert_eq!(texts_put(&desk), ["only here"]);
}

#[test]
fn a_lost_event_that_a_peer_returns_is_not_made_anew() {
    let (mut desk, event) = without_its_events(&["#dev"], START_MS);
    desk.visit(NEW_PEER, Does::Hold);
    desk.puts.push((0, NEW_PEER, event));
    desk.echo(NEW_PEER);
    desk.pass(7 * MINUTE_MS);
    assert_eq!(desk.states(), [Delivered]);
}

#[test]
fn lost_events_of_two_conversations_are_not_made_anew_together() {
    let (mut desk, _) = without_its_events(&["#dev", "#other"], START_MS);
    desk.visit(NEW_PEER, Does::Hold);
    desk.pass(7 * MINUTE_MS);
    let [(first_ms, ..), (second_ms, ..)] = desk.puts[..] else { panic!("{:?}", texts_put(&desk)) };
    assert!(second_ms - first_ms > 1000, "{first_ms}, {second_ms}");
}

#[test]
fn a_lost_event_is_not_forgotten_while_the_clock_is_behind_its_hour() {
    let (mut desk, _) = without_its_events(&["#dev"], START_MS - 2 * SLOT_MS);
    desk.visit(NEW_PEER, Does::Hold);
    desk.pass(2 * SLOT_MS + 7 * MINUTE_MS);
    assert_eq!(texts_put(&desk), ["only here"]);
}
