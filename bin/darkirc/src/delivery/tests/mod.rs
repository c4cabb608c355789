//! The tracker and the monitor, on nodes with real connections and a clock that the tests move.

mod confirmation;
mod damage;
mod desk;
mod evidence;
mod idempotency;
mod notices;
mod parking;
mod recreation;
mod routing;
mod storage;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use darkirc_core::event_graph::proto::{
    EventPut, EventPutResult, EventPutStatus, NackReason, TipRep,
};
use darkirc_core::event_graph::test_helpers::{
    Harness, NodeOptions, TestNode, wait_for, wait_until,
};
use darkirc_core::event_graph::{Event, EventId};
use darkirc_core::net::{ChannelPtr, Payload, Protocol};
use parking_lot::Mutex;

use super::record::Stage;
use super::tracker::Tracker;
use super::*;

const USER: &str = "alice";
const CONTACT: &str = "carol";
const CONTACTS_KEY: Fingerprint = [7; 16];
const HAS: EventPutResult = EventPutResult::Has { inserted: true };

/// Makes content that tests can read: the text, a nonce, and the first generation's id.
#[derive(Default)]
struct Plain {
    key_is_gone: AtomicBool,
}

impl Composer for Plain {
    fn compose(&self, message: &Submission, first: Option<EventId>) -> Result<Vec<u8>, String> {
        if self.key_is_gone.load(Ordering::SeqCst) {
            return Err("the key is gone".into());
        }
        let first = first.map(|id| id.to_string()).unwrap_or_default();
        Ok(format!("{}|{}|{first}", message.text, rand::random::<u64>()).into())
    }

    fn fingerprint(&self, target: &str) -> Option<Fingerprint> {
        (target == CONTACT).then_some(CONTACTS_KEY)
    }
}

/// The text and the trailer of an event.
fn read(event: &Event) -> (String, String) {
    let fields: Vec<_> = str::from_utf8(&event.content).unwrap().split('|').collect();
    (fields[0].to_owned(), fields[2].to_owned())
}

/// The texts that a node holds, in the order they came.
fn texts(node: &TestNode) -> Vec<String> {
    node.graph
        .journal()
        .arrivals(0, 1000)
        .unwrap()
        .iter()
        .map(|arrival| read(&arrival.event).0)
        .collect()
}

fn message(text: &str) -> Submission {
    let [user, nick, target, text] = [USER, USER, "#dev", text].map(String::from);
    Submission { user, nick, target, text, sealed: false }
}

#[derive(Default)]
struct Options {
    node: NodeOptions,
    settings: Settings,
    limiter: Option<Arc<dyn RateLimiter>>,
}

/// A node whose user sends messages.
struct Author {
    node: TestNode,
    delivery: Arc<Delivery>,
    composer: Arc<Plain>,
}

impl Author {
    fn new(net: &Harness) -> Self {
        Self::with(net, Options::default())
    }

    fn with(net: &Harness, Options { node, settings, limiter }: Options) -> Self {
        let (node, composer) = (net.node_with(node), Arc::<Plain>::default());
        let (store, graph, clock) = (node.store.clone(), node.graph.clone(), net.clock.clone());
        let parts = Parts { settings, store, graph, clock, composer: composer.clone(), limiter };
        let delivery = Delivery::open(parts).unwrap();
        delivery.start();
        Self { node, delivery, composer }
    }

    /// The same store under a new graph and tracker.
    fn restart(self, net: &Harness) -> Self {
        let store = Some(self.node.store.clone());
        drop(self);
        Self::with(
            net,
            Options { node: NodeOptions { store, ..Default::default() }, ..Default::default() },
        )
    }

    fn say(&self, text: &str) -> MsgId {
        self.delivery.submit(vec![message(text)]).unwrap().msgids[0]
    }

    /// Says `text`, and waits for its event. No peer may take that meanwhile.
    fn publish(&self, text: &str) -> Event {
        let (msgid, tracker) = (self.say(text), Tracker(self.node.store.clone()));
        wait_for("the event", || match tracker.current(msgid).unwrap()?.stage {
            Stage::Outside(.., outgoing) => Some(outgoing.put.event),
            _ => None,
        })
    }

    fn records(&self) -> Vec<Report> {
        self.delivery.list().unwrap()
    }

    fn states(&self) -> Vec<State> {
        self.records().iter().map(|record| record.state).collect()
    }

    fn notices(&self) -> Vec<String> {
        self.delivery.notices(USER).into_iter().map(|notice| notice.text).collect()
    }

    fn ask(&self, line: &str) -> String {
        self.delivery.service(USER, line).join("\n")
    }
}

impl Drop for Author {
    fn drop(&mut self) {
        self.delivery.stop();
    }
}

/// Takes over a node's puts: stores none, and gives each the same answer or none.
#[derive(Default)]
struct Script {
    answer: Mutex<Option<EventPutResult>>,
    puts: Mutex<Vec<Event>>,
}

impl Protocol for Script {
    fn features(&self) -> Vec<(String, u32)> {
        Vec::new()
    }

    fn init(self: Arc<Self>, channel: &ChannelPtr) {
        // It must not pull what it refuses, either.
        channel.add_dispatch(|_, _: Payload<TipRep>| ());
        channel.add_dispatch(move |channel, payload: Payload<EventPut>| {
            let Payload::Whole(EventPut { event, .. }) = payload else { panic!("{payload:?}") };
            self.answer
                .lock()
                .inspect(|&result| channel.send(&EventPutStatus { id: event.id(), result }));
            self.puts.lock().push(event);
        });
    }

    fn stopped(&self, _: &ChannelPtr) {}
}

/// A peer of the author's that follows a [`Script`].
struct Scripted {
    script: Arc<Script>,
    /// Its end of the connection.
    channel: ChannelPtr,
    _node: TestNode,
}

impl Scripted {
    fn join(
        net: &Harness,
        author: &Author,
        options: NodeOptions,
        answer: Option<NackReason>,
    ) -> Self {
        let script =
            Arc::new(Script { answer: Mutex::new(answer.map(Into::into)), ..Script::default() });
        let (node, peers) = (net.node_with(options), author.node.graph.status().peers);
        node.p2p.register_protocol(script.clone());
        let (_, channel) = author.node.connect(&node);
        wait_until("the peer", || author.node.graph.status().peers > peers);
        Self { script, channel, _node: node }
    }

    fn nacking(net: &Harness, author: &Author, reason: NackReason) -> Self {
        Self::join(net, author, NodeOptions::default(), Some(reason))
    }

    fn silent(net: &Harness, author: &Author) -> Self {
        Self::join(net, author, NodeOptions::default(), None)
    }

    /// Waits until it has been put `event`.
    fn expect(&self, event: Event) -> EventId {
        wait_until("the put", || self.puts().contains(&event));
        event.id()
    }

    fn has(&self, id: EventId) {
        self.channel.send(&EventPutStatus { id, result: HAS });
    }

    fn puts(&self) -> Vec<Event> {
        self.script.puts.lock().clone()
    }
}
