//! What a seed stands for: a network, what its users type, and what goes wrong.

use darkirc_core::event_graph::SLOT_MS;
use darkirc_core::kvdb::Ticket;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::Variant;
use crate::check::{self, Tally};
use crate::disk;
use crate::legacy::{Legacy, ONION_SHARE};
use crate::liars::Liar;
use crate::node::{Command, Node};
use crate::world::{Host, Input, Kind, Link, World};

pub const MINUTE_MS: u64 = 60_000;
pub const A_ROTATION_MS: u64 = 1_798_164_000_000;
/// How long after the last fault every promise must hold.
const SETTLE_MS: u64 = 10 * MINUTE_MS;
/// A paste that has gone stale crosses a legacy host at a line for each round trip, so for as long as
/// messages are on their way that wait is repeated, up to this often.
const MAX_SETTLINGS: usize = 6;

fn draw_size(rng: &mut StdRng) -> usize {
    let largest = *[(6, 70), (12, 25), (30, 4), (100, 1)]
        .choose_weighted(rng, |&(_, weight)| weight)
        .map(|(size, _)| size)
        .unwrap();
    rng.gen_range(largest / 2..=largest)
}

/// How many hosts a seed has.
#[cfg(test)]
pub fn size(seed: u64) -> usize {
    draw_size(&mut StdRng::seed_from_u64(seed))
}

pub fn run(seed: u64, variant: Variant, trace: Option<usize>) -> Tally {
    let mut rng = StdRng::seed_from_u64(seed);
    let size = draw_size(&mut rng);
    let trouble_ms =
        if size < 30 && rng.gen_bool(0.1) { SLOT_MS + 15 * MINUTE_MS } else { 15 * MINUTE_MS };
    let mut world =
        World::new(A_ROTATION_MS - rng.gen_range(MINUTE_MS..14 * MINUTE_MS), rng, trace);
    let ours = populate(&mut world, size, variant);
    let end_ms = world.now_ms + trouble_ms;

    // Drawn beforehand, so that every variant of a seed meets the same trouble.
    for n in 0..world.rng.gen_range(10..40) + size {
        let rng = &mut world.rng;
        // Much happens around the turn of the hour, where it matters most.
        let at_turn = A_ROTATION_MS - world.now_ms - 40_000 + rng.gen_range(0..50_000);
        let delay_ms = if rng.gen_bool(0.2) { at_turn } else { rng.gen_range(0..trouble_ms) };
        let (host, mut rng) = (rng.gen_range(0..size), StdRng::seed_from_u64(rng.r#gen()));
        world.after(delay_ms, move |world| {
            let left_ms = end_ms - world.now_ms;
            let for_ms = if rng.gen_bool(0.5) {
                rng.gen_range(0..=left_ms)
            } else {
                rng.gen_range(0..=left_ms.min(2 * MINUTE_MS))
            };
            if variant == Variant::BadDisks && rng.gen_bool(0.3) {
                disk::go_wrong(world, &mut rng, host, for_ms, n);
            } else {
                happen(world, &mut rng, host, for_ms, n);
            }
        });
    }
    world.run_for(trouble_ms);
    for host in 0..ours {
        if let Some(node) = world.node(host) {
            node.crash_at = None;
        }
        if world.hosts[host].skew_ms.abs() > 30_000 && world.rng.gen_bool(0.5) {
            world.hosts[host].skew_ms = 0;
            world.input(host, Input::Wake);
        }
    }
    settle(&mut world);
    check::promises(world, check::Reach::DialledPeers)
}

/// Runs on without faults.
pub fn settle(world: &mut World) {
    for _ in 0..MAX_SETTLINGS {
        world.run_for(SETTLE_MS / 2);
        let fetches = world.fetches;
        world.run_for(SETTLE_MS / 2);
        if world.fetches == fetches && backlog(world) == 0 {
            return;
        }
    }
    // The hour has turned again, which recreates what a dialled liar lacks, at a line a second if
    // there is a legacy peer. That may finish, but a backlog that stands still gets no more time.
    let mut before = usize::MAX;
    while (1..before).contains(&backlog(world)) {
        before = backlog(world);
        world.run_for(MINUTE_MS);
    }
}

/// How many messages have no event in the graph. A node that is down counts as one.
fn backlog(world: &World) -> usize {
    let unsent = |host: &Host| match &host.kind {
        Kind::Ours(node) => node.running().map_or(1, |(_, outbox)| outbox.unsent().len()),
        _ => 0,
    };
    world.hosts.iter().map(unsent).sum()
}

/// Makes the hosts and links. Our nodes come first, and are connected among themselves when
/// nothing is cut: a legacy peer takes nothing from an hour that has closed.
fn populate(world: &mut World, size: usize, variant: Variant) -> usize {
    let rng = &mut world.rng;
    let ours = rng.gen_range(2.max(size / 3)..=size);
    for host in 0..size {
        let kind = match host {
            _ if host < ours => {
                let mut node = Node::new(variant, rng.gen_bool(0.6));
                node.has_spares = rng.gen_bool(0.3);
                Kind::Ours(Box::new(node))
            }
            _ if rng.gen_bool(0.65) => Kind::Legacy(Legacy::new(rng.gen_bool(ONION_SHARE))),
            _ => Kind::Liar(Liar::any(rng)),
        };
        let is_wrong = host < ours && rng.gen_bool(0.1);
        let skew_ms =
            if is_wrong { rng.gen_range(70_000..400_000) } else { rng.gen_range(0..3000) };
        world.hosts.push(Host::new(kind, if rng.r#gen() { skew_ms } else { -skew_ms }));
    }
    let tree: Vec<_> = (1..size).map(|host| [host, rng.gen_range(0..host)]).collect();
    let extra: Vec<_> =
        (0..size).map(|_| [rng.gen_range(0..size), rng.gen_range(0..size)]).collect();
    for mut ends in tree.into_iter().chain(extra) {
        if ends[0] != ends[1]
            && !world.links.iter().any(|link| ends.iter().all(|end| link.ends.contains(end)))
        {
            ends.shuffle(rng);
            let latency_ms =
                if rng.gen_bool(0.2) { rng.gen_range(500..4000) } else { rng.gen_range(1..150) };
            let anonymous = latency_ms > 1000 && rng.gen_bool(0.5);
            world.links.push(Link { anonymous, ..Link::new(ends, latency_ms) });
        }
    }
    world.start();
    ours
}

fn isolate(world: &mut World, host: usize, for_ms: u64) {
    for link in world.links_of(host) {
        world.cut(link, for_ms);
    }
}

/// One thing happens to `host`, and any harm is over within `for_ms`.
fn happen(world: &mut World, rng: &mut StdRng, host: usize, for_ms: u64, n: usize) {
    let text = move |line| format!("{n}.{line}");
    let say = move |world: &mut World, line| world.command(host, Command::Say(text(line)));
    match rng.gen_range(0..100) {
        0..35 => say(world, 0),
        35..41 => (0..rng.gen_range(2..20)).for_each(|line| say(world, line)),
        41..42 => (0..rng.gen_range(100..250)).for_each(|line| say(world, line)),
        42..54 => {
            // The message may get out while the answer is lost.
            say(world, 0);
            for link in world.links_of(host) {
                let (after_ms, for_ms) = (
                    world.links[link].latency_ms + rng.gen_range(0..20),
                    rng.gen_range(0..=for_ms),
                );
                world.after(after_ms, move |world| world.cut(link, for_ms));
            }
        }
        54..62 => {
            isolate(world, host, for_ms);
            for line in 0..rng.gen_range(1..15) {
                say(world, line);
            }
        }
        62..66 => {
            isolate(world, host, for_ms);
            let connections = world.hosts[host].connections;
            for line in 0..3 {
                say(world, line);
            }
            world.after(rng.gen_range(0..5000), move |world| {
                let never_left = world.hosts[host].connections == connections;
                world.command(host, Command::Cancel(text(1), never_left));
            });
        }
        66..76 => {
            let link = rng.gen_range(0..world.links.len());
            world.cut(link, if rng.r#gen() { for_ms } else { 0 });
        }
        76..82 => {
            let sides: Vec<bool> = world.hosts.iter().map(|_| rng.r#gen()).collect();
            let crosses = |link: &Link| sides[link.ends[0]] != sides[link.ends[1]];
            let links: Vec<_> =
                (0..world.links.len()).filter(|&link| crosses(&world.links[link])).collect();
            for link in links {
                world.cut(link, for_ms);
            }
        }
        82..94 => {
            let writes = rng.gen_range(1..8);
            if let Some(node) = world.node(host) {
                node.crash_at = Some(Ticket(node.store.progress().written.0 + writes));
            }
            for line in 0..rng.gen_range(0..3) {
                say(world, line);
            }
        }
        _ => {
            say(world, 0);
            if !world.hosts[host].away && world.node(host).is_some() {
                world
                    .leave(host, for_ms, move |world| world.node(host).unwrap().slept_ms += for_ms);
            }
        }
    }
}
