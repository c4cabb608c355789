//! Who is handed an event, and when.

use std::collections::BTreeSet;

use darkirc_core::event_graph::Slot;
use darkirc_core::event_graph::test_helpers::START_MS;
use darkirc_core::kvdb::MemoryStore;

use super::desk::{Desk, Does};
use super::*;

const SPARES: [u64; 4] = [101, 102, 103, 104];

fn with_peers(count: u64, does: Does) -> Desk {
    let mut desk = Desk::new();
    (1..=count).for_each(|peer| desk.dial(peer, does));
    desk
}

fn over_tor(mode: SendMode) -> Desk {
    let mut desk = with_peers(2, Does::Hold);
    desk.outbox.set_send_mode(mode);
    desk.engine.set_spares_available(true);
    desk
}

#[test]
fn three_dialled_peers_are_tried_one_at_a_time_and_then_everyone_with_backoff() {
    let mut desk = with_peers(5, Does::Nothing);
    desk.visit(6, Does::Nothing);
    desk.say("hello");
    desk.pass(1_500_000);
    let singles: BTreeSet<_> = desk.receivers()[..3].iter().copied().collect();
    assert!(singles.len() == 3 && !singles.contains(&6), "{singles:?}");
    let mut times: Vec<_> = desk.puts.iter().map(|&(at_ms, ..)| at_ms).collect();
    times.dedup();
    assert_eq!(times, [0, 250, 500, 750, 30_750, 90_750, 210_750, 450_750, 930_750, 1_410_750]);
    assert_eq!(desk.puts.len(), 3 + 7 * 6);
}

#[test]
fn one_peer_is_kept_for_about_ten_minutes() {
    let mut desk = with_peers(8, Does::Hold);
    let mut first_receiver = |wait_ms| {
        desk.pass(wait_ms);
        let before = desk.puts.len();
        desk.say("hello");
        desk.receivers()[before]
    };
    let at_first: BTreeSet<_> = (0..7).map(|_| first_receiver(60_000)).collect();
    let later: BTreeSet<_> = (0..6).map(|_| first_receiver(12 * 60_000)).collect();
    assert!(at_first.len() == 1 && later.len() > 1, "{at_first:?} {later:?}");
}

#[test]
fn flooding_gives_it_to_everyone_at_once() {
    let mut desk = with_peers(3, Does::Nothing);
    desk.outbox.set_send_mode(SendMode::Flood);
    desk.say("hello");
    assert_eq!((desk.receivers(), desk.engine.wants_spare()), (vec![1, 2, 3], false));
}

#[test]
fn a_visitor_draws_nothing_while_another_peer_may_answer() {
    let mut desk = with_peers(1, Does::Nothing);
    desk.say("hello");
    desk.visit(2, Does::Nothing);
    desk.dial(3, Does::Nothing);
    assert_eq!(desk.receivers(), [1, 3]);
}

#[test]
fn what_was_written_offline_waits_a_moment_for_a_dialled_peer() {
    let mut desk = Desk::new();
    desk.engine.set_dials(true);
    desk.say("hello");
    desk.visit(1, Does::Nothing);
    desk.pass(4000);
    desk.dial(2, Does::Nothing);
    assert_eq!(desk.receivers(), [2]);
}

#[test]
fn nothing_is_sent_again_with_fewer_than_min_peers() {
    let settings = Settings { min_peers: 2, ..Settings::default() };
    let mut desk = Desk::open(MemoryStore::new(), START_MS, settings);
    desk.dial(1, Does::Nothing);
    desk.say("once");
    desk.pass(100_000);
    assert_eq!(desk.receivers(), [1]);
    desk.dial(2, Does::Nothing);
    assert_eq!(desk.receivers(), [1, 1, 2]);
}

#[test]
fn no_event_is_made_in_the_last_seconds_of_an_hour() {
    let turn_ms = Slot::at(START_MS).next().start_ms();
    let mut desk = Desk::open(MemoryStore::new(), turn_ms - 2000, Settings::default());
    desk.dial(1, Does::Hold);
    desk.say("late");
    desk.pass(3000);
    assert_eq!(desk.puts.iter().map(|(.., it)| it.header.timestamp).collect::<Vec<_>>(), [turn_ms]);
}

#[test]
fn private_sending_falls_back_after_three_spares_and_strict_never() {
    for (mode, fourth_is_spare) in [(SendMode::Private, false), (SendMode::Strict, true)] {
        let mut desk = over_tor(mode);
        desk.say("hello");
        for host in SPARES {
            desk.open_spare(host, Does::Hold);
            desk.pass(if host == SPARES[3] { 60_000 } else { 10_000 });
        }
        assert_eq!(desk.receivers()[..3], SPARES[..3]);
        assert_eq!(desk.receivers()[3..] == SPARES[3..], fourth_is_spare, "{:?}", desk.receivers());
        assert!(desk.puts.len() > 3);
    }
}

#[test]
fn private_sending_waits_half_a_minute_for_a_spare_and_says_so() {
    let mut desk = over_tor(SendMode::Private);
    desk.say("hello");
    desk.pass(40_000);
    assert_eq!(desk.puts[0].0, 30_000);
    assert!(desk.notices()[0].contains("(waiting for a spare connection over Tor)"));
}

#[test]
fn two_conversations_share_neither_a_spare_nor_a_chain() {
    let mut desk = over_tor(SendMode::Strict);
    desk.open_spare(SPARES[0], Does::Hold);
    desk.say("one");
    desk.say("two");
    desk.say_in("#other", "three");
    desk.say("four, which must not keep the spare from the other");
    assert_eq!(desk.receivers(), [SPARES[0]; 2]);
    let [one, two] = [0, 1].map(|n| desk.puts[n].2.clone());
    assert_eq!(two.header.links().collect::<Vec<_>>(), [one.id()]);
    for event in [&one, &two] {
        desk.puts.push((0, 0, event.clone()));
        desk.echo(1);
    }
    desk.pass(10_000);
    desk.puts.clear();
    desk.open_spare(SPARES[1], Does::Hold);
    let [(.., three)] = &desk.puts[..] else { panic!("{:?}", desk.puts) };
    assert_eq!((read(three).0, three.header.layer), ("three".into(), 1));
}

#[test]
fn when_a_spare_is_closed_depends_neither_on_the_echo_nor_on_standing_peers() {
    let closed_ms = [(false, 0), (true, 0), (false, 4000)].map(|(echoes, round_trip_ms)| {
        let mut desk = over_tor(SendMode::Strict);
        (3..6).for_each(|peer| desk.dial_slow(peer, round_trip_ms));
        desk.open_spare(SPARES[0], Does::Hold);
        let sent_ms = desk.now.mono_ms;
        desk.say("hello");
        if echoes {
            desk.echo(1);
        }
        desk.pass(60_000);
        desk.hung_up[&SPARES[0]] - sent_ms
    });
    assert!(
        (5000..10_000).contains(&closed_ms[0]) && closed_ms == [closed_ms[0]; 3],
        "{closed_ms:?}"
    );
}

#[test]
fn a_spare_is_wanted_only_while_somebody_could_be_typing_or_a_message_waits() {
    let mut desk = over_tor(SendMode::Private);
    let wanted = [true, false].map(|is_attended| {
        desk.outbox.set_attended(is_attended);
        desk.pass(1);
        desk.engine.wants_spare()
    });
    desk.say("from a bot");
    assert_eq!((wanted, desk.engine.wants_spare()), ([true, false], true));
}

#[test]
fn a_spare_hosts_word_for_a_withdrawn_event_does_not_stop_its_successor() {
    let mut desk = over_tor(SendMode::Strict);
    desk.open_spare(SPARES[0], Does::Hold);
    let regretted = desk.say("regretted");
    desk.say("behind it");
    desk.say_in("#other", "has the next spare, so that the successor must wait");
    desk.ask(&format!("CANCEL {regretted}"));
    desk.pass(1000);
    assert_eq!(desk.states()[1..3], [State::Superseded, State::Pending]);

    let successor = desk.records()[2].link().unwrap().id;
    let is_sent = |desk: &Desk| desk.puts.iter().any(|(.., event)| event.id() == successor);
    assert!(!is_sent(&desk));
    for host in [SPARES[1], SPARES[2]] {
        desk.pass(10_000);
        desk.open_spare(host, Does::Hold);
    }
    desk.pass(1000);
    assert!(is_sent(&desk));
    assert_eq!(desk.states()[1..3], [State::Superseded, State::Delivered]);
}
