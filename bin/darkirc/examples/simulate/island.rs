//! An author reaches only a friend or a liar until the hour has turned, and then the mainland.
//!
//! The way there leads through darkirc 0.5.1, which takes nothing from a closed hour. So what was
//! delivered on the island is lost unless it is made anew.

use darkirc_core::event_graph::SLOT_MS;
use darkirc_core::kvdb::Ticket;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::Variant;
use crate::check::{self, Reach, Tally};
use crate::legacy::{Legacy, ONION_SHARE};
use crate::liars::Liar;
use crate::node::{Command, Node};
use crate::scenario::{A_ROTATION_MS, MINUTE_MS, settle};
use crate::world::{Host, Kind, Link, World};

const AUTHOR: usize = 0;
const TALK_MS: u64 = 10 * MINUTE_MS;

pub fn run(seed: u64, variant: Variant, trace: Option<usize>) -> Tally {
    let mut rng = StdRng::seed_from_u64(seed);
    let start_ms = A_ROTATION_MS - rng.gen_range(2 * MINUTE_MS..TALK_MS);
    let turns = if rng.gen_bool(0.2) { rng.gen_range(1..4) } else { 0 };
    let alone_ms = TALK_MS + turns * SLOT_MS + rng.gen_range(0..TALK_MS);
    let mut world = World::new(start_ms, rng, trace);
    let gateway = populate(&mut world, variant, start_ms + alone_ms);
    world.start();
    for n in 0..world.rng.gen_range(1..12) {
        let (delay_ms, lines) = (world.rng.gen_range(0..TALK_MS), world.rng.gen_range(1..4));
        world.after(delay_ms, move |world| {
            for line in 0..lines {
                world.command(AUTHOR, Command::Say(format!("{n}.{line}")));
            }
        });
    }
    for _ in 0..world.rng.gen_range(0..3) {
        let (delay_ms, writes) = (world.rng.gen_range(0..alone_ms), world.rng.gen_range(0..8));
        world.after(delay_ms, move |world| {
            let author = world.node(AUTHOR).unwrap();
            author.crash_at = Some(Ticket(author.store.progress().written.0 + writes));
        });
    }
    world.run_for(alone_ms + MINUTE_MS);
    world.node(AUTHOR).unwrap().crash_at = None;
    settle(&mut world);
    check::promises(world, Reach::From(gateway))
}

/// Makes the hosts and links, and returns the first host of the mainland.
fn populate(world: &mut World, variant: Variant, cut_until: u64) -> usize {
    let World { rng, hosts, links, .. } = world;
    let ours = || Kind::Ours(Box::new(Node::new(variant, true)));
    let mut add = |kind, rng: &mut StdRng| {
        hosts.push(Host::new(kind, rng.gen_range(-1500..1500)));
        hosts.len() - 1
    };
    add(ours(), rng);
    for _ in 0..rng.gen_range(1..=3) {
        let kind = match rng.gen_range(0..4) {
            0 => Kind::Legacy(Legacy::new(rng.gen_bool(ONION_SHARE))),
            1 => Kind::Liar(Liar::any(rng)),
            2 => Kind::Liar(Liar::Swallower),
            _ => ours(),
        };
        let (companion, latency_ms) = (add(kind, rng), rng.gen_range(1..700));
        let (dials, is_dialled) = [(true, false), (false, true), (true, true)][rng.gen_range(0..3)];
        links.extend(dials.then(|| Link::new([companion, AUTHOR], latency_ms)));
        links.extend(is_dialled.then(|| Link::new([AUTHOR, companion], latency_ms)));
    }
    let gateway = add(Kind::Legacy(Legacy::new(rng.gen_bool(ONION_SHARE))), rng);
    links.push(Link { cut_until, ..Link::new([AUTHOR, gateway], rng.gen_range(1..700)) });
    // Each dials the gateway, so that what it does not relay can still be fetched from it.
    for _ in 0..rng.gen_range(1..4) {
        links.push(Link::new([add(ours(), rng), gateway], rng.gen_range(1..700)));
    }
    gateway
}
