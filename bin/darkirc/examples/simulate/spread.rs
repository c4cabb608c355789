//! How long a message takes to cross a large network over Tor, and how many bytes that costs.
//!
//! Every host is one of our nodes, dials eight others at random, and keeps a spare connection.

use std::collections::{BTreeMap, BTreeSet};

use darkirc_core::event_graph::proto::GraphMessage;
use darkirc_core::net::Frame;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::node::{Command, Node, keyring};
use crate::scenario::{A_ROTATION_MS, MINUTE_MS};
use crate::world::{Host, Kind, Link, TOR_LATENCY_MS, World};
use crate::{Variant, in_parallel};

const DIALLED: usize = 8;
const TEXT_BYTES: usize = 60;
/// How exactly arrivals are timed.
const STEP_MS: u64 = 50;
/// Every connection is made and has compared its tips by then.
const WARM_UP_MS: u64 = 30_000;
/// The quiet time in which the cost of repair is measured: two of its rounds.
const IDLE_MS: u64 = MINUTE_MS;
/// A message that has not spread this long after the last was typed is counted as missing.
const PATIENCE_MS: u64 = 10 * MINUTE_MS;

/// A Tor cell, and how much of a stream it carries.
const CELL_BYTES: u64 = 514;
const CELL_PAYLOAD_BYTES: u64 = 498;

/// What has been sent on all connections.
#[derive(Clone, Copy, Default)]
pub struct Sent {
    frame_bytes: u64,
    /// If no two frames share a cell.
    cell_bytes: u64,
}

impl Sent {
    pub fn add(&mut self, message: &GraphMessage) {
        let frame = match message {
            GraphMessage::EventPut(it) => Frame::new(&**it),
            GraphMessage::StaticPut(it) => Frame::new(&**it),
            GraphMessage::EventPutStatus(it) => Frame::new(it),
            GraphMessage::TipReq(it) => Frame::new(it),
            GraphMessage::TipRep(it) => Frame::new(it),
            GraphMessage::HeaderReq(it) => Frame::new(it),
            GraphMessage::HeaderRep(it) => Frame::new(it),
            GraphMessage::EventReq(it) => Frame::new(it),
            GraphMessage::EventRep(it) => Frame::new(it),
            GraphMessage::RangeReq(it) => Frame::new(it),
            GraphMessage::RangeRep(it) => Frame::new(it),
        };
        let bytes = frame.wire_len() as u64;
        self.frame_bytes += bytes;
        self.cell_bytes += bytes.div_ceil(CELL_PAYLOAD_BYTES) * CELL_BYTES;
    }
}

/// A network, and how much is said on it.
#[derive(Clone, Copy)]
pub struct Chatter {
    pub nodes: usize,
    pub per_minute: u64,
    pub minutes: u64,
}

pub struct Figures {
    /// For each message that got there, the time from its typing until 99% of the nodes held it.
    /// Shortest first.
    pub spread_ms: Vec<u64>,
    /// How many did not get there.
    pub missing: usize,
    /// What a node sends for each message beyond its idle traffic: as frames, and as cells.
    pub bytes_each: [f64; 2],
    /// What an idle node sends in a second, likewise.
    pub idle_bytes: [f64; 2],
    pub punishments: usize,
}

/// Prints a row for each rate, and tells whether every message spread and nobody was punished.
pub fn report(nodes: usize, rates: &[u64], minutes: u64, seed: u64) -> bool {
    let rows = Mutex::new(BTreeMap::new());
    in_parallel(0..rates.len() as u64, |row| {
        let per_minute = rates[row as usize];
        let figures = measure(Chatter { nodes, per_minute, minutes }, seed);
        rows.lock().insert(per_minute, figures);
    });
    println!("{nodes} nodes. Seconds until 99% hold a message, and the bytes that one node sends:");
    println!(
        "a minute  messages  median  9 in 10  longest  missing  frames each  cells each  idle frames/s  idle cells/s"
    );
    let rows = rows.into_inner();
    for (per_minute, Figures { spread_ms, missing, bytes_each, idle_bytes, .. }) in &rows {
        let [median, most, longest] = [50, 90, 100].map(|percent| {
            let place = spread_ms.len().saturating_sub(1) * percent / 100;
            spread_ms.get(place).map_or(f64::NAN, |&ms| ms as f64 / 1000.0)
        });
        println!(
            "{per_minute:8}  {:8}  {median:6.2}  {most:7.2}  {longest:7.2}  {missing:7}  {:11.0}  \
             {:10.0}  {:13.0}  {:12.0}",
            per_minute * minutes,
            bytes_each[0],
            bytes_each[1],
            idle_bytes[0],
            idle_bytes[1],
        );
    }
    rows.values().all(|figures| figures.missing + figures.punishments == 0)
}

pub fn measure(chatter: Chatter, seed: u64) -> Figures {
    let Chatter { nodes, per_minute, minutes } = chatter;
    let mut world = build(nodes, StdRng::seed_from_u64(seed));
    world.run_for(WARM_UP_MS);
    world.sent = Some(Sent::default());
    world.run_for(IDLE_MS);
    let idle = world.sent.replace(Sent::default()).unwrap_or_default();

    let (start_ms, mut typed_ms) = (world.now_ms, Vec::new());
    for number in 0..per_minute * minutes {
        let delay_ms = world.rng.gen_range(0..minutes * MINUTE_MS);
        let (author, text) = (world.rng.gen_range(0..nodes), format!("{number:0TEXT_BYTES$}"));
        world.after(delay_ms, move |world| world.command(author, Command::Say(text)));
        typed_ms.push(start_ms + delay_ms);
    }
    let mut spread_ms = follow(&mut world, &typed_ms, start_ms + minutes * MINUTE_MS + PATIENCE_MS);
    spread_ms.sort_unstable();
    // The last nodes, and the answers to the last puts.
    world.run_for(4 * TOR_LATENCY_MS.end);

    let (busy, busy_ms) = (world.sent.unwrap_or_default(), world.now_ms - start_ms);
    let per_node =
        |sent: Sent| [sent.frame_bytes, sent.cell_bytes].map(|it| it as f64 / nodes as f64);
    let idle_bytes = per_node(idle).map(|bytes| bytes * 1000.0 / IDLE_MS as f64);
    let beyond_idle = |at: usize| per_node(busy)[at] - idle_bytes[at] * busy_ms as f64 / 1000.0;
    Figures {
        missing: typed_ms.len() - spread_ms.len(),
        spread_ms,
        bytes_each: [0, 1].map(|at| beyond_idle(at) / typed_ms.len() as f64),
        idle_bytes,
        punishments: world.tally.problems.len(),
    }
}

fn build(nodes: usize, rng: StdRng) -> World {
    let mut world = World::new(A_ROTATION_MS + MINUTE_MS, rng, None);
    let mut pairs = BTreeSet::new();
    for host in 0..nodes {
        let mut node = Node::new(Variant::Whole, true);
        node.has_spares = true;
        world.hosts.push(Host::new(Kind::Ours(Box::new(node)), 0));
        let others = rand::seq::index::sample(&mut world.rng, nodes, nodes).into_iter();
        let is_free = |&other: &usize| other != host && !pairs.contains(&[other, host]);
        for other in others.filter(is_free).take(DIALLED).collect::<Vec<_>>() {
            pairs.insert([host, other]);
            let link = Link::new([host, other], world.rng.gen_range(TOR_LATENCY_MS));
            world.links.push(Link { anonymous: true, ..link });
        }
    }
    world.start();
    world
}

/// Runs until every message is on 99% of the nodes, or until `end_ms`, and returns how long each took.
fn follow(world: &mut World, typed_ms: &[u64], end_ms: u64) -> Vec<u64> {
    let (nodes, keyring) = (world.hosts.len(), keyring());
    let (mut read_to, mut holders) = (vec![0; nodes], vec![BTreeSet::new(); typed_ms.len()]);
    let mut spread_ms = Vec::new();
    while spread_ms.len() < typed_ms.len() && world.now_ms < end_ms {
        world.run_for(STEP_MS);
        let now_ms = world.now_ms;
        for (host, read_to) in read_to.iter_mut().enumerate() {
            let (engine, _) = world.node(host).unwrap().running().unwrap();
            while *read_to < engine.last_seq() {
                for arrival in engine.journal().arrivals(*read_to, 1000).unwrap() {
                    *read_to = arrival.seq;
                    let Some(message) = keyring.open(&arrival.event.content) else { continue };
                    let number: usize = message.text.parse().unwrap();
                    let is_new = holders[number].insert(host);
                    if is_new && holders[number].len() == (nodes * 99).div_ceil(100) {
                        spread_ms.push(now_ms - typed_ms[number]);
                    }
                }
            }
        }
    }
    spread_ms
}

#[test]
fn a_message_crosses_a_few_links_and_is_put_once_on_each() {
    let figures = measure(Chatter { nodes: 20, per_minute: 4, minutes: 1 }, 0);
    assert_eq!((figures.spread_ms.len(), figures.missing, figures.punishments), (4, 0, 0));
    let hops = 2 * TOR_LATENCY_MS.start..5 * TOR_LATENCY_MS.end;
    assert!(figures.spread_ms.iter().all(|ms| hops.contains(ms)), "{:?}", figures.spread_ms);
    // A node has about 16 links, and a put with its status is about 380 bytes.
    assert!((4000.0..8000.0).contains(&figures.bytes_each[0]), "{:?}", figures.bytes_each);
}
