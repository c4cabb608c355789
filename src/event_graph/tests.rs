//! Statuses between two real nodes. The modules test the rest of the graph.

mod allowance;
mod anonymity;
mod budget;
mod cut_tips;
mod handover;
mod joining;
mod legacy;
mod limits;
mod mesh;
mod passing;
mod polling;
mod relay;
mod rig;
mod room;
mod scripted;
mod shortage;
mod spare;
mod storage;
mod strides;
mod sync;
mod wire;

use std::sync::Arc;

use parking_lot::Mutex;

use super::proto::NackReason::{Busy, Invalid, NotSynced, TooOld};
use super::proto::{EventPut, EventPutResult, EventPutStatus, TipReq};
use super::test_helpers::{Harness, NodeOptions, TestNode, put_of, wait_for, wait_until};
use super::*;
use crate::kvdb::MemoryStore;
use crate::net::{ChannelPtr, Frame, Message, Payload};
use crate::publisher::Subscription;

const HAS_NEW: EventPutResult = EventPutResult::Has { inserted: true };
const HAS_OLD: EventPutResult = EventPutResult::Has { inserted: false };

/// A sender that puts by hand, and a receiver whose answers it collects.
struct Pair {
    net: Harness,
    sender: TestNode,
    receiver: TestNode,
    to_receiver: ChannelPtr,
    to_sender: ChannelPtr,
    receipts: Subscription<(EventPutStatus, ChannelPtr)>,
}

impl Pair {
    fn with(options: NodeOptions) -> Self {
        let net = Harness::default();
        let (sender, receiver) = (net.node(), net.node_with(options));
        let receipts = sender.graph.receipt_subscribe();
        let (to_receiver, to_sender) = sender.connect(&receiver);
        Self { net, sender, receiver, to_receiver, to_sender, receipts }
    }

    fn new() -> Self {
        Self::with(NodeOptions::default())
    }

    fn fresh(&self, content: &str) -> Event {
        self.net.genesis().child(self.net.now_ms(), content)
    }

    fn next_status(&self) -> EventPutStatus {
        wait_for("a status", || self.receipts.try_receive()).0
    }

    /// The next status, which must be the answer to this put.
    fn answer(&self, put: &EventPut) -> EventPutResult {
        self.to_receiver.send(put);
        let status = self.next_status();
        assert_eq!(status.id, put.event.id());
        status.result
    }

    fn put(&self, event: &Event) -> EventPutResult {
        self.answer(&put_of(event))
    }
}

fn on_store(store: &Arc<MemoryStore>) -> NodeOptions {
    NodeOptions { store: Some(store.clone()), ..Default::default() }
}

#[test]
fn a_node_without_the_dispatch_is_unharmed_by_a_status() {
    let pair = Pair::with(NodeOptions { without_statuses: true, ..Default::default() });
    for _ in 0..20 {
        pair.to_receiver.send(&EventPutStatus { id: EventId::NULL, result: HAS_NEW });
    }
    let event = pair.fresh("after the statuses");
    pair.to_receiver.send(&put_of(&event));
    wait_until("the event", || pair.receiver.holds(&event.id()));
    assert!(!pair.to_sender.is_stopped());
    assert_eq!(pair.to_sender.strikes(), 0);
}

#[test]
fn a_peer_without_the_feature_is_never_sent_a_status() {
    let net = Harness::default();
    let (old, new) =
        (net.node_with(NodeOptions { without_statuses: true, ..Default::default() }), net.node());
    let (channel, _) = old.connect(&new);
    let statuses = Arc::new(Mutex::new(0));
    let count = statuses.clone();
    channel.add_dispatch(move |_, _: Payload<EventPutStatus>| *count.lock() += 1);
    let event = net.genesis().child(net.now_ms(), "held");
    let too_early = net.genesis().child(net.now_ms() + 300_000, "refused");
    [&event, &event, &too_early].iter().for_each(|event| channel.send(&put_of(event)));

    // By the time a later event has come back, any status would have too.
    wait_until("the disk", || {
        new.holds(&event.id()) && new.store.progress().synced == new.store.progress().written
    });
    let later = new.say("later");
    net.run_until("the later event", || old.holds(&later.id()));
    assert_eq!(*statuses.lock(), 0);
}

#[test]
fn a_new_event_is_held_and_then_held_already() {
    let pair = Pair::new();
    let event = pair.fresh("hello");
    assert_eq!([pair.put(&event), pair.put(&event)], [HAS_NEW, HAS_OLD]);
}

#[test]
fn a_late_event_of_the_open_slot_is_taken() {
    let pair = Pair::new();
    assert_eq!(pair.put(&pair.net.genesis().child(pair.net.now_ms() - 300_000, "late")), HAS_NEW);
}

#[test]
fn has_waits_for_the_disk_and_keeps_its_order() {
    let store = MemoryStore::new();
    let pair = Pair::with(on_store(&store));
    let (event, marker) = (pair.fresh("durable"), pair.fresh("marker"));
    [&event, &event, &marker].iter().for_each(|event| pair.to_receiver.send(&put_of(event)));
    wait_until("the events", || pair.receiver.holds(&marker.id()));
    store.flush();
    let echo = pair.receiver.say("echo");
    wait_until("a later message from the receiver", || pair.sender.holds(&echo.id()));
    assert!(pair.receipts.try_receive().is_none());
    store.sync();
    assert_eq!([pair.next_status().result, pair.next_status().result], [HAS_NEW, HAS_OLD]);
}

#[test]
fn an_unsynced_node_says_so() {
    let net = Harness::default();
    let (mute, receiver) = (net.node(), net.unsynced_node());
    let receipts = mute.graph.receipt_subscribe();
    // Without an answer about tips the first sync cannot end.
    struct Mute;
    impl crate::net::Protocol for Mute {
        fn features(&self) -> Vec<(String, u32)> {
            Vec::new()
        }
        fn init(self: Arc<Self>, channel: &ChannelPtr) {
            channel.add_dispatch(|_, _: Payload<TipReq>| ());
        }
        fn stopped(&self, _: &ChannelPtr) {}
    }
    mute.p2p.register_protocol(Arc::new(Mute));
    mute.connect(&receiver);
    let event = mute.say("too early");
    let (status, _) = wait_for("a status", || receipts.try_receive());
    assert_eq!(status, EventPutStatus { id: event.id(), result: NotSynced.into() });
    assert!(!receiver.holds(&event.id()));
}

#[test]
fn a_closed_slot_has_what_it_retains_and_is_too_old_for_the_rest() {
    let pair = Pair::new();
    let (held, unknown) = (pair.fresh("held"), pair.fresh("unknown"));
    assert_eq!(pair.put(&held), HAS_NEW);
    pair.net.rotate();
    assert_eq!([pair.put(&held), pair.put(&unknown)], [HAS_OLD, TooOld.into()]);
    pair.net.clock.advance(24 * SLOT_MS);
    assert_eq!(pair.put(&held), TooOld.into());
}

#[test]
fn the_slot_follows_from_the_ancestry() {
    let pair = Pair::new();
    let old_genesis = pair.net.genesis();
    let next = Slot::at(pair.net.now_ms()).next();
    assert_eq!(
        pair.put(&DagId::from(next).genesis().child(pair.net.now_ms(), "early")),
        Busy.into()
    );
    pair.net.clock.advance(next.start_ms() + 1000 - pair.net.now_ms());
    assert_eq!(
        pair.put(&old_genesis.child(pair.net.now_ms(), "stamped in the new hour")),
        TooOld.into()
    );
    assert_eq!(
        pair.put(&pair.net.genesis().child(next.start_ms() - 1000, "stamped in the old")),
        HAS_NEW
    );
}

#[test]
fn an_event_from_the_future_is_invalid_and_leaves_nothing() {
    let pair = Pair::new();
    for ahead in [61_000, 2 * SLOT_MS] {
        let event = pair.net.genesis().child(pair.net.now_ms() + ahead, "from the future");
        assert_eq!(pair.put(&event), Invalid.into());
    }
    assert_eq!((pair.receiver.graph.last_seq(), pair.to_sender.strikes()), (0, 0));
}

/// Admits an event whose blob is `good`.
struct Doorman;

impl Admission for Doorman {
    fn check(&self, _: DagId, put: &EventPut, _: Route) -> Verdict {
        Verdict { admit: put.blob.0 == b"good", announce: None }
    }

    fn recall(&self, _: DagId, _: &EventPut) {}
}

#[test]
fn a_refused_proof_is_invalid_and_a_missing_one_is_a_strike() {
    let pair = Pair::with(NodeOptions { admission: Some(Arc::new(Doorman)), ..Default::default() });
    let with_blob =
        |blob: &[u8]| EventPut { event: pair.fresh("proved"), blob: Blob(blob.to_vec()) };
    pair.to_receiver.send(&with_blob(b""));
    assert_eq!(pair.answer(&with_blob(b"bad")), Invalid.into());
    assert_eq!((pair.receiver.graph.last_seq(), pair.to_sender.strikes()), (0, 1));
    assert_eq!(pair.answer(&with_blob(b"good")), HAS_NEW);
}

/// Hangs up on a peer as it judges an event, and counts those.
#[derive(Default)]
struct Bouncer {
    channel: Mutex<Option<ChannelPtr>>,
    checks: Mutex<usize>,
}

impl Admission for Bouncer {
    fn check(&self, _: DagId, _: &EventPut, _: Route) -> Verdict {
        self.channel.lock().take().inspect(|channel| channel.stop());
        *self.checks.lock() += 1;
        Verdict { admit: true, announce: None }
    }

    fn recall(&self, _: DagId, _: &EventPut) {}
}

#[test]
fn the_events_of_a_peer_that_has_left_are_judged_no_further() {
    let bouncer = Arc::<Bouncer>::default();
    let pair = Pair::with(NodeOptions { admission: Some(bouncer.clone()), ..Default::default() });
    *bouncer.channel.lock() = Some(pair.to_sender.clone());
    let events = vec![(Arc::new(put_of(&pair.fresh("proved"))), Route::Put); 10];
    let (graph, dag) = (Arc::downgrade(&pair.receiver.graph), Slot::at(pair.net.now_ms()).into());
    smol::block_on(EventGraph::verify(graph, pair.to_sender.clone(), dag, events));
    assert_eq!(*bouncer.checks.lock(), 1);
}

#[test]
fn missing_parents_are_fetched_or_the_answer_is_busy() {
    let pair = Pair::new();
    let (parent, lost) = (pair.fresh("parent"), pair.fresh("nobody has this"));
    assert_eq!(pair.put(&lost.child(pair.net.now_ms(), "orphan")), Busy.into());
    assert_eq!(pair.receiver.graph.last_seq(), 0);
    pair.sender.plant(Slot::at(pair.net.now_ms()), &parent);
    assert_eq!(pair.put(&parent.child(pair.net.now_ms(), "child")), HAS_NEW);
    assert!(pair.receiver.holds(&parent.id()));
}

#[test]
fn a_store_error_is_busy() {
    let store = MemoryStore::new();
    let pair = Pair::with(on_store(&store));
    store.set_full(true);
    assert_eq!(pair.put(&pair.fresh("no room")), Busy.into());
}

#[test]
fn malformed_events_get_strikes_and_no_status() {
    let pair = Pair::new();
    let damage: [fn(&mut Event); 5] = [
        |event| event.content.push(0),
        |event| event.header.layer = 2,
        |event| event.header.parents[1] = event.header.parents[0],
        |event| event.header.timestamp = 0,
        |event| event.header.parents[0] = EventId::NULL,
    ];
    for (strikes, damage) in (1..).zip(damage) {
        let mut event = pair.fresh("malformed");
        damage(&mut event);
        pair.to_receiver.send(&put_of(&event));
        if strikes < 5 {
            assert_eq!(pair.put(&pair.fresh(&strikes.to_string())), HAS_NEW);
            assert_eq!(pair.to_sender.strikes(), strikes);
        }
    }
    wait_until("the fifth strike to disconnect", || pair.to_receiver.is_stopped());
    assert!(pair.receipts.try_receive().is_none());
}

#[test]
fn a_flood_is_banned_without_a_status() {
    let settings = Settings { skip_dag_sync: true, flood_limit: 3, ..Settings::default() };
    let pair = Pair::with(NodeOptions { settings: Some(settings), ..Default::default() });
    for minute in ["first", "second"] {
        pair.net.clock.advance(61_000);
        for n in 0..3 {
            let event = pair.fresh(&format!("{minute} {n}"));
            assert_eq!([pair.put(&event), pair.put(&event)], [HAS_NEW, HAS_OLD]);
        }
    }
    pair.to_receiver.send(&put_of(&pair.fresh("one too many")));
    wait_until("the ban", || pair.to_receiver.is_stopped());
    assert!(pair.receipts.try_receive().is_none());
}

#[test]
fn statuses_for_own_and_relayed_events_are_published_and_go_no_further() {
    let net = Harness::default();
    let [first, middle, last] = [(); 3].map(|()| net.node());
    let (at_first, at_middle) = (first.graph.receipt_subscribe(), middle.graph.receipt_subscribe());
    first.connect(&middle);
    let (to_last, _) = middle.connect(&last);
    let relayed = first.say("relayed");
    let (status, from) = wait_for("the relayed event's status", || at_middle.try_receive());
    assert_eq!((status.id, from.id()), (relayed.id(), to_last.id()));
    let own = middle.say("own");
    assert_eq!(wait_for("the own event's status", || at_middle.try_receive()).0.id, own.id());
    wait_until("the own event", || first.holds(&own.id()));
    wait_for("the neighbour's status", || at_first.try_receive());
    assert!(at_first.try_receive().is_none());
}

#[test]
fn an_unreadable_status_costs_the_peer_nothing() {
    let pair = Pair::new();
    let (id, receipts) = ([7; 32], pair.receiver.graph.receipt_subscribe());
    for tail in [&[][..], &[0], &[0, 2], &[1, 4], &[2, 0], &[0, 0, 0], &[0; 500]] {
        pair.to_receiver.send_frame(Frame::raw(EventPutStatus::NAME, &[&id, tail].concat()));
    }
    assert_eq!(pair.put(&pair.fresh("still here")), HAS_NEW);
    assert_eq!(pair.to_sender.strikes(), 0);
    assert!(receipts.try_receive().is_none());
}

#[test]
fn oversized_content_is_skipped_and_its_descendants_arrive() {
    let pair = Pair::new();
    let third = pair.net.node();
    pair.receiver.connect(&third);
    let huge = pair.net.genesis().child(pair.net.now_ms(), vec![7; 2 * MAX_CONTENT_BYTES]);
    let child = huge.child(pair.net.now_ms(), "child");
    assert_eq!([pair.put(&huge), pair.put(&child)], [Invalid.into(), HAS_NEW]);
    wait_until("the child to be relayed", || third.holds(&child.id()));
    assert!(!pair.receiver.holds(&huge.id()));
    assert_eq!(pair.to_sender.strikes(), 0);
}
