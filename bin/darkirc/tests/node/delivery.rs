//! Delivery by real processes: confirmed, upgraded, killed, and with a full disk.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{Config, Irc, KillOnDrop, Node, wait_until};

const NO_FLOOD_LIMIT: &str = "event_graph.flood_limit = 1000000\ndelivery.retry_secs = 1";

/// The numbers in the channel's messages, in the order they were shown.
fn numbers(irc: &Irc) -> Vec<u32> {
    let number = |line: &String| line.rsplit_once(":number ")?.1.parse().ok();
    irc.seen("PRIVMSG #dev :number ").iter().filter_map(number).collect()
}

fn is_settled(node: &Node) -> bool {
    node.delivery_states().iter().all(|state| state == "delivered" || state == "superseded")
}

#[test]
fn a_message_that_comes_back_through_another_peer_is_confirmed() {
    let left = Node::spawn(Config::default());
    let right = Node::spawn(Config::default().peer(&left));
    let author = Node::spawn(Config::default().peer(&left).peer(&right));
    wait_until("the triangle", || [&left, &right, &author].iter().all(|it| it.peer_count() == 2));
    let irc = author.irc("alice").join("#dev");
    // On a loaded machine an echo can be late, and that message then stays unconfirmed.
    let confirmed = crate::support::poll(|| {
        irc.send("PRIVMSG #dev :round trip");
        std::thread::sleep(Duration::from_millis(100));
        author.rpc("delivery.list").as_array()?.iter().find(|it| it["confirmed"] == true).cloned()
    });
    let msgid = confirmed.expect("no message was confirmed")["msgid"].as_str().unwrap().to_owned();
    irc.send(format!("PRIVMSG DeliveryServ :STATUS {msgid}"));
    irc.expect("confirmed: yes");
}

#[test]
fn strict_sending_without_tor_waits_and_says_so() {
    let peer = Node::spawn(Config::default());
    let author = Node::spawn(Config::with("delivery.send = 'strict'").peer(&peer));
    let irc = author.irc("alice").join("#dev");
    irc.expect("Ready");
    irc.send("PRIVMSG #dev :held back");
    irc.expect("Pending: \"held back\" (waiting for a spare connection");
    assert_eq!(peer.rpc("node.status")["events"], 0);
}

/// The release of format 1 wrote this datastore at 02:10 UTC on 2026-12-25, and was then killed.
#[test]
fn a_datastore_of_format_1_keeps_its_history_and_delivers_what_was_pending() {
    let vault = "channel.'#vault'.secret = '4vJ9JU1bJJE96FWSJKvHsmmFADCg4gpZQff4P3bkLKi'";
    let mut node = Node::of_format_1(Config::with(vault));
    node.start();
    let history = node.irc("dave").join("#dev");
    for text in ["from a friend", "was delivered", "was pending behind"] {
        history.expect(text);
    }

    let reader = Node::spawn(node.config.clone().peer(&node));
    let bob = reader.irc("bob").join("#dev").join("#vault");
    for text in ["was delivered", "was pending behind them", "#vault :was pending and sealed"] {
        bob.expect(text);
    }
    node.irc("alice").send("PRIVMSG DeliveryServ :RETRY ALL");
    bob.expect("had failed");
    assert_eq!(
        [bob.seen(" :was ").len(), bob.seen("had failed").len()],
        [4, 1],
        "{:?}",
        bob.lines()
    );
}

#[test]
fn every_echoed_message_arrives_once_through_a_hundred_kills() {
    let receiver = Node::spawn(Config::with(NO_FLOOD_LIMIT));
    let reader = receiver.irc("bob").join("#dev");
    let mut sender = Node::spawn(Config::with(NO_FLOOD_LIMIT).peer(&receiver));
    let (mut rng, mut next, mut echoed) = (StdRng::seed_from_u64(9), 0, BTreeSet::new());
    for _ in 0..100 {
        let irc = sender.irc_with_caps("alice", "echo-message no-history").join("#dev");
        let pid = rustix::process::Pid::from_raw(sender.pid() as i32).unwrap();
        for _ in 0..rng.gen_range(1..20) {
            next += 1;
            irc.send(format!("PRIVMSG #dev :number {next}"));
            std::thread::sleep(Duration::from_micros(rng.gen_range(0..3000)));
        }
        // Without a shell's start-up in between, so that it lands in the middle of the work.
        rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
        sender.wait_for_exit();
        wait_until("the client has read everything", || irc.is_closed());
        echoed.extend(numbers(&irc));
        sender.start();
    }
    sender.irc("alice").join("#dev").send("PRIVMSG #dev :the end");
    reader.expect(":the end");
    wait_until("every record is closed", || is_settled(&sender));

    let shown = numbers(&reader);
    assert!(!echoed.is_empty() && echoed.len() < next as usize, "the kills interrupted nothing");
    assert!(shown.is_sorted_by(|a, b| a < b), "shown twice or out of order: {shown:?}");
    assert_eq!(echoed.iter().filter(|number| !shown.contains(number)).collect::<Vec<_>>(), [&0; 0]);
}

/// A 32 MiB file system, mounted in a namespace that lasts as long as the process does.
pub fn small_disk(node: &Node) -> (KillOnDrop, PathBuf) {
    let mount_point = node.home().join("disk");
    fs::create_dir(&mount_point).unwrap();
    let script = r#"mount -t tmpfs -o size=32m tmpfs "$0" && echo mounted && exec sleep 600"#;
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(&mount_point);
    let mut holder = unshare.stdout(Stdio::piped()).spawn().unwrap();
    let answer = BufReader::new(holder.stdout.take().unwrap()).lines().next();
    assert!(answer.is_some(), "this test needs user namespaces to make a small disk");
    let path = format!("/proc/{}/root{}", holder.id(), mount_point.display());
    (KillOnDrop(holder), path.into())
}

#[test]
fn a_full_disk_refuses_the_message_and_corrupts_nothing() {
    let mut node = Node::new(Config::default());
    let (_holder, disk) = small_disk(&node);
    node.config.toml = format!("datastore = {:?}", disk.join("db"));
    node.start();
    let irc = node.irc_with_caps("alice", "echo-message").join("#dev");
    irc.send("PRIVMSG #dev :number 1");
    irc.expect("PRIVMSG #dev :number 1");
    irc.expect("Pending");

    let mut ballast = File::create(disk.join("ballast")).unwrap();
    while ballast.write_all(&[1; 4096]).is_ok() {}
    irc.send("PRIVMSG #dev :number 2");
    irc.expect("the disk is full");
    let receiver = Node::spawn(Config::default().peer(&node));
    let reader = receiver.irc("bob").join("#dev");
    reader.expect("number 1");
    reader.send("PRIVMSG #dev :sent while the disk was full");
    reader.round_trip();

    ballast.set_len(0).unwrap();
    irc.send("PRIVMSG #dev :number 3");
    irc.expect("PRIVMSG #dev :number 3");
    irc.expect("sent while the disk was full");
    node.restart();
    wait_until("both are delivered", || is_settled(&node));
    reader.expect("number 3");
    assert_eq!((numbers(&irc), numbers(&reader)), (vec![1, 3], vec![1, 3]));
}
