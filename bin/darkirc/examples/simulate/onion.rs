//! How long a node takes to hear its only peer, a 0.5.1 behind the built-in onion service.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::Variant;
use crate::legacy::Legacy;
use crate::node::{Command, Node};
use crate::scenario::{A_ROTATION_MS, MINUTE_MS};
use crate::world::{Host, Kind, Link, World};

const READER: usize = 0;
const WRITER: usize = 1;
const MESSAGES: usize = 201;
const STEP_MS: u64 = 10;

/// The delay of each message, shortest first, over a link that takes `latency_ms` one way.
fn delays(latency_ms: u64) -> Vec<u64> {
    let mut world = World::new(A_ROTATION_MS + MINUTE_MS, StdRng::seed_from_u64(0), None);
    world.hosts.push(Host::new(Kind::Ours(Box::new(Node::new(Variant::Whole, false))), 0));
    world.hosts.push(Host::new(Kind::Legacy(Legacy::new(true)), 0));
    world.links.push(Link { anonymous: true, ..Link::new([READER, WRITER], latency_ms) });
    world.start();
    while !world.node(READER).unwrap().running().unwrap().0.is_synced() {
        world.run_for(STEP_MS);
    }
    let mut delays = Vec::new();
    for n in 0..MESSAGES {
        let sent_ms = world.now_ms;
        world.command(WRITER, Command::Say(n.to_string()));
        while world.node(READER).unwrap().running().unwrap().0.status().events <= n {
            world.run_for(STEP_MS);
        }
        delays.push(world.now_ms - sent_ms);
        let pause_ms = world.rng.gen_range(0..5000);
        world.run_for(pause_ms);
    }
    assert_eq!(world.tally.problems, [""; 0]);
    delays.sort_unstable();
    delays
}

#[test]
fn the_median_delay_is_half_a_second_and_one_and_a_half_round_trips() {
    for latency_ms in [1, 150, 300, 450, 700] {
        let delays = delays(latency_ms);
        let (median, longest) = (delays[MESSAGES / 2], delays[MESSAGES - 1]);
        println!("{latency_ms} ms one way: median {median} ms, longest {longest} ms");
        assert!(median < 600 + 3 * latency_ms);
        assert!(median > 2 * latency_ms + STEP_MS, "it was relayed");
    }
}
