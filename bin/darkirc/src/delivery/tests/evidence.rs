//! Recording messages, and the three kinds of evidence that close them.

use darkirc_core::event_graph::SLOT_MS;
use darkirc_core::kvdb::{MemoryStore, StoreError, Ticket};

use super::State::{Delivered, Pending, Queued};
use super::*;

fn on_store(store: &Arc<MemoryStore>) -> Options {
    Options {
        node: NodeOptions { store: Some(store.clone()), ..Default::default() },
        ..Default::default()
    }
}

#[test]
fn the_record_is_flushed_before_the_event_is_inserted_or_sent() {
    let (net, store) = (Harness::default(), MemoryStore::new());
    let author = Author::with(&net, on_store(&store));
    let peer = Scripted::silent(&net, &author);
    author.say("hello");
    net.run_for(5000);
    assert_eq!(
        (author.states(), author.node.graph.last_seq(), peer.puts()),
        (vec![Pending], 0, vec![])
    );
    store.flush();
    wait_until("the broadcast", || peer.puts().len() == 1);
}

#[test]
fn a_power_cut_finds_the_record_pending() {
    let (net, store) = (Harness::default(), MemoryStore::new());
    let author = Author::with(&net, on_store(&store));
    author.say("survivor");
    store.sync();
    let before = author.records();
    drop(author);
    store.crash(Ticket::default());

    let (author, reader) = (Author::with(&net, on_store(&store)), net.node());
    assert_eq!(author.records(), before);
    author.node.connect(&reader);
    wait_until("delivery", || author.states() == [Delivered]);
    assert_eq!([texts(&author.node), texts(&reader)], [["survivor"]; 2]);
}

#[test]
fn each_peer_is_counted_once_and_only_for_our_events() {
    let net = Harness::default();
    let author = Author::new(&net);
    let changes = author.delivery.subscribe();
    author.delivery.set_send_mode(SendMode::Flood);
    let [a, b] = [(); 2].map(|()| Scripted::silent(&net, &author));
    let [first, second] = ["first", "second"].map(|text| b.expect(author.publish(text)));
    [EventId([1; 32]), first, first, first].into_iter().for_each(|id| a.has(id));
    wait_until("the first holder", || author.states() == [Delivered, Pending]);
    [first, first, second].into_iter().for_each(|id| b.has(id));
    wait_until("the second message", || author.states() == [Delivered, Delivered]);
    assert_eq!(author.records().iter().map(|record| record.holders).collect::<Vec<_>>(), [2, 1]);
    let seen: Vec<_> = std::iter::from_fn(|| changes.try_receive())
        .map(|change| (change.state, change.holders))
        .collect();
    assert_eq!(seen[..3], [(Pending, 0), (Pending, 0), (Delivered, 1)]);
}

#[test]
fn a_receipt_delivers_a_message_and_its_ancestors() {
    let net = Harness::default();
    let author = Author::new(&net);
    let peer = Scripted::silent(&net, &author);
    let [_, second, _] = ["first", "second", "third"].map(|text| peer.expect(author.publish(text)));
    peer.has(second);
    wait_until("the evidence", || author.states() == [Delivered, Delivered, Pending]);
}

#[test]
fn the_tips_of_a_peer_without_statuses_close_a_message() {
    let net = Harness::default();
    let (author, old) = (
        Author::new(&net),
        net.node_with(NodeOptions { without_statuses: true, ..Default::default() }),
    );
    author.node.connect(&old);
    author.say("hello");
    net.run_until("delivery", || author.states() == [Delivered]);
    assert_eq!(texts(&old), ["hello"]);
}

#[test]
fn an_unsynced_node_queues_and_then_sends_in_order() {
    let net = Harness::default();
    let node = NodeOptions { settings: Some(Default::default()), ..Default::default() };
    let (author, reader) = (Author::with(&net, Options { node, ..Default::default() }), net.node());
    for text in ["one", "two", "three"] {
        author.say(text);
    }
    assert_eq!(author.states(), [Queued; 3]);
    author.node.connect(&reader);
    wait_until("delivery", || author.states() == [Delivered; 3]);
    assert_eq!(texts(&reader), ["one", "two", "three"]);
}

#[test]
fn a_full_disk_or_queue_refuses_the_whole_line() {
    let (net, store) = (Harness::default(), MemoryStore::new());
    let settings = Settings { max_queued: 2, ..Settings::default() };
    let author = Author::with(&net, Options { settings, ..on_store(&store) });
    author.say("fits");
    assert_eq!(
        author.delivery.submit(vec![message("a"), message("b")]),
        Err(SubmitError::TooMany(1))
    );
    store.set_full(true);
    assert_eq!(author.delivery.submit(vec![message("a")]), Err(StoreError::Full.into()));
    assert_eq!(author.states(), [Pending]);
}

#[test]
fn evidence_that_cannot_be_written_is_applied_later() {
    let (net, store) = (Harness::default(), MemoryStore::new());
    let author = Author::with(&net, on_store(&store));
    let peer = Scripted::silent(&net, &author);
    author.say("hello");
    store.sync();
    let event = wait_for("the broadcast", || peer.puts().pop());
    store.set_full(true);
    peer.has(event.id());
    wait_until("the failed write", || author.ask("status").contains("cannot be written"));
    net.run_for(3000);
    assert_eq!(author.states(), [Pending]);
    store.set_full(false);
    net.run_until("delivery", || author.states() == [Delivered]);
}

#[test]
fn closed_records_are_pruned_with_the_history_and_open_ones_never() {
    let net = Harness::default();
    let (author, reader) = (Author::new(&net), net.node());
    author.node.connect(&reader);
    author.say("delivered");
    wait_until("delivery", || author.states() == [Delivered]);
    author.node.partition();
    author.publish("waiting");
    net.clock.advance(25 * SLOT_MS);
    wait_until("pruning", || author.states() == [Pending]);
    assert_eq!(author.node.store.scan("darkirc_events", &[], 10), Ok(vec![]));

    author.node.connect(&reader);
    net.run_until("the message to outlive its slot", || texts(&reader) == ["waiting"]);
}
