//! How often spies name the node that wrote a message.
//!
//! Each node dials eight hosts at random, so spies get their share of those. The spies also know who
//! dials whom and how long each link takes, and one of them, the observer, dials every node.

use std::collections::BTreeMap;

use darkirc_core::event_graph::proto::{EventReq, GraphMessage, TipReq};
use darkirc_core::event_graph::{CARRIER_CONTENT, EventId, Slot};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::{IteratorRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::liars::Liar;
use crate::node::{Command, Node};
use crate::scenario::{A_ROTATION_MS, MINUTE_MS};
use crate::world::{Host, Kind, Link, Output, TOR_LATENCY_MS, World};
use crate::{Variant, in_parallel};

/// Besides the observer. Spies come first, and then our nodes.
const HOSTS: usize = 60;
const DIALLED: usize = 8;
/// How far above chance a guess may come with a spare, and above the spies' share without one.
const MARGIN_WITH_SPARE: f64 = 0.03;
const MARGIN_WITHOUT: f64 = 0.05;

#[derive(Clone, Copy, Debug)]
pub struct Network {
    pub spy_percent: usize,
    /// Of the honest nodes besides the author.
    pub ours_percent: usize,
    /// It runs over Tor.
    pub has_spares: bool,
}

impl Network {
    fn spies(self) -> usize {
        HOSTS * self.spy_percent / 100
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attack {
    /// Spies behave like any node.
    Listen,
    /// They say `Has` and relay nothing, to make the author show itself.
    BlackHole,
    /// The observer keeps asking our nodes for tips, and for the event once its id is known.
    Probe,
}

/// The share of messages whose author each guess names.
#[derive(Default)]
pub struct Recall {
    /// The node that first showed the event to a spy, in any way.
    pub first_sender: f64,
    /// The neighbour of that node which was the latest to show it.
    pub late_neighbour: f64,
    /// The share that no more than nine tenths of the nodes got.
    pub lost: f64,
}

/// What the spies have seen of the latest message.
pub struct Tap {
    pub observer: usize,
    spies: usize,
    probes: bool,
    id: Option<EventId>,
    earlier_ids: Vec<EventId>,
    /// The time, the node and the link, for standing connections alone.
    sightings: Vec<(u64, usize, usize)>,
}

/// Prints a table, and tells whether every figure is within its bound.
pub fn report(messages: usize, seed: u64, variant: Variant) -> bool {
    let mut networks = Vec::new();
    for has_spares in [false, true] {
        for ours_percent in [0, 30, 100] {
            networks.extend([5, 10, 20].map(|spy_percent| Network {
                spy_percent,
                ours_percent,
                has_spares,
            }));
        }
    }
    let rows = Mutex::new(BTreeMap::new());
    in_parallel(0..networks.len() as u64, |row| {
        let attacks = [Attack::Listen, Attack::BlackHole, Attack::Probe];
        let network = networks[row as usize];
        let recalls = attacks.map(|attack| recall(network, attack, messages, seed, variant));
        rows.lock().insert(row as usize, recalls);
    });
    println!("spare  ours  spies  chance  first sender  late neighbour  black hole  probing  lost");
    let mut holds = true;
    for (row, [listen, black_hole, probe]) in rows.into_inner() {
        let Network { spy_percent, ours_percent, has_spares } = networks[row];
        let chance = 1.0 / (HOSTS - networks[row].spies()) as f64;
        let [first, late] = [listen.first_sender, listen.late_neighbour];
        let [dropped, probed] = [black_hole.first_sender, probe.first_sender];
        let lost = listen.lost.max(black_hole.lost).max(probe.lost);
        let is_within = lost == 0.0
            && match has_spares {
                true => first.max(late).max(dropped).max(probed) <= chance + MARGIN_WITH_SPARE,
                false => first <= spy_percent as f64 / 100.0 + MARGIN_WITHOUT,
            };
        holds &= is_within;
        println!(
            "{:5}  {ours_percent:3}%  {spy_percent:4}%  {chance:6.3}  {first:12.3}  {late:14.3}  \
             {dropped:10.3}  {probed:7.3}  {lost:4.2}{}",
            if has_spares { "yes" } else { "no" },
            if is_within { "" } else { "  OUT OF BOUNDS" },
        );
    }
    holds
}

pub fn recall(
    network: Network,
    attack: Attack,
    messages: usize,
    seed: u64,
    variant: Variant,
) -> Recall {
    let (mut total, mut sent, mut rng) = (Recall::default(), 0, StdRng::seed_from_u64(seed));
    while sent < messages {
        let (mut world, ours) = build(network, attack, variant, StdRng::seed_from_u64(rng.r#gen()));
        world.run_for(MINUTE_MS);
        // A lone author waits until it has chosen another peer to hand its events to.
        let (authors, pause_ms) = match ours.len() {
            1 => (vec![ours.start; 4], 12 * MINUTE_MS),
            _ => (ours.take(12).collect(), 0),
        };
        for author in authors.into_iter().take(messages - sent) {
            sent += 1;
            watch(&mut world, author, format!("message {sent}"), network);
            let tap = world.tap.as_ref().unwrap();
            total.first_sender += f64::from(tap.sightings.first().is_some_and(|it| it.1 == author));
            total.late_neighbour += f64::from(late_neighbour(&world, tap) == Some(author));
            total.lost += f64::from(!has_spread(tap));
            world.run_for(pause_ms);
        }
    }
    let [first_sender, late_neighbour, lost] =
        [total.first_sender, total.late_neighbour, total.lost].map(|count| count / sent as f64);
    Recall { first_sender, late_neighbour, lost }
}

/// The network, and which hosts are our nodes.
fn build(
    network: Network,
    attack: Attack,
    variant: Variant,
    rng: StdRng,
) -> (World, std::ops::Range<usize>) {
    let (mut world, spies) = (World::new(A_ROTATION_MS + MINUTE_MS, rng, None), network.spies());
    let ours = spies..spies + 1 + (HOSTS - spies - 1) * network.ours_percent / 100;
    for host in 0..=HOSTS {
        let kind = if host == HOSTS || (host < spies && attack == Attack::BlackHole) {
            Kind::Liar(Liar::Swallower)
        } else if ours.contains(&host) {
            let mut node = Node::new(variant, true);
            (node.has_spares, node.sync_slots) = (network.has_spares, 1);
            Kind::Ours(Box::new(node))
        } else {
            Kind::Legacy(Box::default())
        };
        world.hosts.push(Host::new(kind, 0));
    }
    let rng = &mut world.rng;
    let places: Vec<[f64; 2]> = (0..=HOSTS).map(|_| rng.r#gen()).collect();
    let mut pairs: Vec<_> = (spies..HOSTS).map(|host| [HOSTS, host]).collect();
    for host in spies..HOSTS {
        let is_free = |&other: &usize| other != host && !pairs.contains(&[other, host]);
        let dialled = (0..HOSTS).filter(is_free).choose_multiple(rng, DIALLED);
        pairs.extend(dialled.into_iter().map(|other| [host, other]));
    }
    pairs.shuffle(rng);
    for ends in pairs {
        // Direct links take as long as the distance, and a little more.
        let ([x, y], [u, v]) = (places[ends[0]], places[ends[1]]);
        let direct_ms = (100.0 * (x - u).hypot(y - v)) as u64 + rng.gen_range(5..15);
        let latency_ms = if network.has_spares { rng.gen_range(TOR_LATENCY_MS) } else { direct_ms };
        world.links.push(Link { anonymous: network.has_spares, ..Link::new(ends, latency_ms) });
    }
    let (probes, (earlier_ids, sightings)) = (attack == Attack::Probe, Default::default());
    world.tap = Some(Tap { observer: HOSTS, spies, probes, id: None, earlier_ids, sightings });
    world.start();
    (world, ours)
}

/// Has `author` say something, and runs until that has spread or should have.
fn watch(world: &mut World, author: usize, text: String, network: Network) {
    let tap = world.tap.as_mut().unwrap();
    tap.earlier_ids.extend(tap.id.take());
    tap.sightings.clear();
    let (probes, step_ms) = (tap.probes, if network.has_spares { 200 } else { 25 });
    world.command(author, Command::Say(text));
    for step in 0..600 {
        let tap = world.tap.as_ref().unwrap();
        if has_spread(tap) {
            break;
        } else if probes && tap.sightings.is_empty() && step < 20 {
            let dag = Slot::at(world.now_ms).start_ms().to_string();
            probe(world, &GraphMessage::TipReq(TipReq { dag }));
        }
        world.run_for(step_ms);
    }
    world.run_for(40 * step_ms);
}

fn has_spread(tap: &Tap) -> bool {
    let mut nodes: Vec<_> = tap.sightings.iter().map(|&(_, node, _)| node).collect();
    nodes.sort_unstable();
    nodes.dedup();
    nodes.len() * 10 > (HOSTS - tap.spies) * 9
}

/// Sends a request from the observer to each of our nodes.
fn probe(world: &mut World, request: &GraphMessage) {
    for link in world.links_of(HOSTS) {
        let Link { ends: [_, host], connection, .. } = world.links[link];
        if let Some(id) = connection.filter(|_| world.node(host).is_some()) {
            world.output(HOSTS, Output::Send(id, request.clone()));
        }
    }
}

/// Notes a message that `from` has sent over `link`, if it reaches a spy.
pub fn overhear(world: &mut World, link: usize, from: usize, message: &GraphMessage) {
    let Some(tap) = &mut world.tap else { return };
    let Link { ends, is_spare, .. } = world.links[link];
    let is_spy = |host| host < tap.spies || host == tap.observer;
    if is_spy(from) || !ends.into_iter().any(is_spy) {
        return;
    }
    let ids: Vec<_> = match message {
        GraphMessage::EventPut(put) if put.event.content != CARRIER_CONTENT => vec![put.event.id()],
        GraphMessage::EventRep(reply) => reply.events.iter().map(|event| event.id()).collect(),
        GraphMessage::TipRep(reply) => {
            reply.tips.0.iter().filter(|it| it.0 > 0).map(|it| it.1).collect()
        }
        _ => return,
    };
    let is_latest =
        |id: &EventId| tap.id.map_or(!tap.earlier_ids.contains(id), |latest| latest == *id);
    let Some(id) = ids.into_iter().find(is_latest) else { return };
    if !is_spare {
        tap.sightings.push((world.now_ms, from, link));
    }
    if tap.id.replace(id).is_none() && tap.probes {
        probe(world, &GraphMessage::EventReq(EventReq { ids: vec![id] }));
    }
}

/// A node relays to all but the sender, so the first relayer's neighbours all get the event at known
/// times, except for the author. An author that handed it to a spy is simply the first.
fn late_neighbour(world: &World, tap: &Tap) -> Option<usize> {
    let sent_ms = |&(at_ms, _, link): &(u64, usize, usize)| at_ms - world.links[link].latency_ms;
    let relayed_ms = |node| {
        let to_observer =
            |it: &&(_, _, usize)| it.1 == node && world.links[it.2].ends[0] == tap.observer;
        tap.sightings.iter().find(to_observer).map_or(u64::MAX, sent_ms)
    };
    let sighting @ &(_, first, _) = tap.sightings.iter().min_by_key(|it| sent_ms(it))?;
    let start_ms = sent_ms(sighting);
    if relayed_ms(first) > start_ms {
        return Some(first);
    }
    let links = world.links.iter().filter(|link| !link.is_spare && link.ends.contains(&first));
    let neighbours = links.map(|link| (link.ends[0] + link.ends[1] - first, link.latency_ms));
    // Nobody can time a relay to within a few milliseconds. Among equals the guess is arbitrary.
    let lateness = |&(node, latency_ms): &(usize, u64)| {
        relayed_ms(node).saturating_sub(start_ms + latency_ms) / 5
    };
    neighbours
        .filter(|(node, _)| (tap.spies..HOSTS).contains(node))
        .max_by_key(lateness)
        .map(|it| it.0)
}
