//! What a paste or a backlog does to the other lines of its node.

use darkirc_core::event_graph::SLOT_MS;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::Variant;
use crate::legacy::Legacy;
use crate::node::{Command, Node, USER, keyring};
use crate::scenario::{A_ROTATION_MS, MINUTE_MS};
use crate::world::{Host, Kind, Link, World};

const AUTHOR: usize = 0;
const PEER: usize = 1;
const STEP_MS: u64 = 20;

fn ours() -> Kind {
    Kind::Ours(Box::new(Node::new(Variant::Whole, true)))
}

/// An author whose only link, which takes 10 ms each way, is cut for `offline_ms`.
fn pair(peer: Kind, offline_ms: u64) -> World {
    let mut world = World::new(A_ROTATION_MS + MINUTE_MS, StdRng::seed_from_u64(0), None);
    world.hosts.extend([Host::new(ours(), 0), Host::new(peer, 0)]);
    world
        .links
        .push(Link { cut_until: world.now_ms + offline_ms, ..Link::new([AUTHOR, PEER], 10) });
    world.start();
    world.run_for(10_000);
    world
}

fn say(world: &mut World, user: &'static str, target: &'static str, text: String) {
    world.command(AUTHOR, Command::SayAs { user, target, text });
}

fn paste(world: &mut World, user: &'static str, target: &'static str, lines: usize) {
    for line in 0..lines {
        say(world, user, target, format!("{target} {line}"));
    }
}

/// What the peer holds. One of ours gives it in the order of arrival.
fn texts(world: &World) -> Vec<String> {
    let text = |content: &[u8]| keyring().open(content).map(|message| message.text);
    match &world.hosts[PEER].kind {
        Kind::Legacy(legacy) => legacy.contents().filter_map(text).collect(),
        Kind::Ours(node) => {
            let (journal, mut arrivals) = (node.running().unwrap().0.journal(), Vec::new());
            let mut after = 0;
            while let page @ [.., last] = &journal.arrivals(after, 1000).unwrap()[..] {
                after = last.seq;
                arrivals.extend(page.iter().filter_map(|it| text(&it.event.content)));
            }
            arrivals
        }
        Kind::Liar(_) => Vec::new(),
    }
}

fn count(world: &World, target: &str) -> usize {
    texts(world).iter().filter(|text| text.starts_with(target)).count()
}

/// Whether a line in a conversation that was silent is on the peer within `ms`.
fn is_prompt(world: &mut World, user: &'static str, ms: u64) -> bool {
    let text = format!("aside {}", world.now_ms);
    say(world, user, "#aside", text.clone());
    world.run_for(ms);
    texts(world).contains(&text)
}

fn run_until_connected(world: &mut World) {
    while world.links[0].connection.is_none() {
        world.run_for(STEP_MS);
    }
}

#[test]
fn a_line_leaves_at_once_behind_a_paste() {
    for (lines, user) in [(180, USER), (180, "other"), (5000, USER)] {
        let mut world = pair(ours(), 0);
        paste(&mut world, USER, "#paste", lines);
        world.run_for(2000);
        assert_eq!(count(&world, "#paste"), 180, "the paste keeps its pace");
        for _ in 0..15 {
            assert!(is_prompt(&mut world, user, 300), "{lines} lines, {user}");
        }
        assert_eq!(world.tally.problems, [""; 0]);
    }
}

#[test]
fn a_bot_that_never_pauses_leaves_room_for_a_line() {
    let mut world = pair(ours(), 0);
    for line in 0..1000 {
        world.after(line * 200, move |world| say(world, "bot", "#bot", format!("#bot {line}")));
    }
    for _ in 0..20 {
        world.run_for(9000);
        assert!(is_prompt(&mut world, USER, 300));
    }
    assert!(count(&world, "#bot") > 400);
    assert_eq!(world.tally.problems, [""; 0]);
}

#[test]
fn with_a_legacy_peer_a_line_takes_the_next_turn() {
    for offline_ms in [0, 3 * MINUTE_MS] {
        let mut world = pair(Kind::Legacy(Legacy::new(false)), offline_ms);
        paste(&mut world, USER, "#paste", 500);
        run_until_connected(&mut world);
        for _ in 0..3 {
            world.run_for(5000);
            assert!(is_prompt(&mut world, USER, 2500), "offline for {offline_ms} ms");
        }
        assert!((15..500).contains(&count(&world, "#paste")));
        assert_eq!(world.tally.problems, [""; 0]);
    }
}

#[test]
fn users_share_the_pace_equally_however_many_conversations_they_paste_in() {
    let mut world = pair(ours(), 0);
    for (user, target) in [(USER, "#a1"), (USER, "#a2"), (USER, "#a3"), ("other", "#b")] {
        paste(&mut world, user, target, 400);
    }
    world.run_for(MINUTE_MS);
    let counts = |world: &World| ["#a1", "#a2", "#a3", "#b"].map(|target| count(world, target));
    let before = counts(&world);
    world.run_for(2 * MINUTE_MS);
    let after = counts(&world);
    for (at, share) in [60, 60, 60, 180].into_iter().enumerate() {
        assert!(after[at].abs_diff(before[at] + share) < 20, "{before:?}, then {after:?}");
    }
    assert_eq!(world.tally.problems, [""; 0]);
}

#[test]
fn a_backlog_drains_as_quickly_after_its_hour_as_within_it() {
    const LINES: usize = 2000;
    for (offline_ms, restarts) in [(MINUTE_MS, false), (SLOT_MS, false), (SLOT_MS, true)] {
        let mut world = pair(ours(), offline_ms);
        paste(&mut world, USER, "#paste", LINES);
        run_until_connected(&mut world);
        if restarts {
            while count(&world, "#paste") < 2 {
                world.run_for(STEP_MS);
            }
            let author = world.node(AUTHOR).unwrap();
            author.crash_at = Some(Default::default());
            world.run_for(1000);
            assert!(world.hosts[AUTHOR].away && count(&world, "#paste") < LINES);
            run_until_connected(&mut world);
        }
        world.run_for(3000);
        let expected: Vec<_> = (0..LINES).map(|line| format!("#paste {line}")).collect();
        let texts = texts(&world);
        assert!(texts == expected, "{} lines, offline for {offline_ms} ms", texts.len());
        assert!(is_prompt(&mut world, USER, 300));
        assert_eq!(world.tally.problems, [""; 0]);
    }
}

#[test]
fn over_tor_a_line_gets_the_next_spare_and_shows_no_standing_peer_who_wrote_it() {
    let mut world = World::new(A_ROTATION_MS + MINUTE_MS, StdRng::seed_from_u64(0), None);
    world.hosts.extend([(); 4].map(|()| Host::new(ours(), 0)));
    world.node(AUTHOR).unwrap().has_spares = true;
    for ends in [[AUTHOR, PEER], [PEER, 2], [PEER, 3]] {
        world.links.push(Link { anonymous: true, ..Link::new(ends, 400) });
    }
    world.start();
    world.run_for(30_000);
    paste(&mut world, USER, "#paste", 1000);
    world.run_for(15_000);
    say(&mut world, USER, "#aside", "aside".into());
    let said_ms = world.now_ms;
    let is_on_stranger = |world: &mut World| {
        [2, 3].into_iter().any(|host| {
            let journal = world.node(host).unwrap().running().unwrap().0.journal();
            journal.arrivals(0, 1000).unwrap().iter().any(|it| it.event.content.ends_with(b"aside"))
        })
    };
    while !is_on_stranger(&mut world) {
        assert!(count(&world, "aside") == 0, "the standing peer had it first");
        assert!(world.now_ms < said_ms + MINUTE_MS, "it waits for the paste");
        world.run_for(100);
    }
    println!("it left after {} ms", world.now_ms - said_ms);
    world.run_for(30 * MINUTE_MS);
    assert_eq!((count(&world, "#paste"), &world.tally.problems[..]), (1000, &[][..]));
}
