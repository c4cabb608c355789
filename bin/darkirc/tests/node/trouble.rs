//! A damaged datastore, a full disk and a full hour: what is kept, and who is told.

use std::fs::{self, File};
use std::io::Write;

use darkirc_core::kvdb::{Batch, SledStore, Store};

use crate::delivery::small_disk;
use crate::monitoring::{gauge, metrics_on};
use crate::support::{Config, Irc, Node, Port, wait_until};

fn trouble(node: &Node) -> String {
    node.rpc("node.status")["trouble"].as_str().unwrap_or_default().to_owned()
}

#[track_caller]
fn assert_told(node: &Node, irc: &Irc, text: &str) {
    irc.expect(text);
    node.expect_log(text);
    assert!(trouble(node).contains(text), "{}", trouble(node));
}

fn say(irc: &Irc, lines: std::ops::Range<u32>) {
    for n in lines.clone() {
        irc.send(format!("PRIVMSG #dev :line {n}."));
    }
    irc.expect(&format!("PRIVMSG #dev :line {}.", lines.end - 1));
}

fn flip(node: &Node, file: &str, offset: usize) {
    let path = node.home().join("db").join(file);
    let mut bytes = fs::read(&path).unwrap();
    bytes[offset] ^= 4;
    fs::write(path, bytes).unwrap();
}

/// Has the next start find that anything may be lost, when only what `remove` takes is.
fn lose(node: &mut Node, remove: impl FnOnce(&SledStore)) {
    node.terminate();
    remove(&SledStore::open(&node.home().join("db"), 1 << 20).unwrap());
    node.wait_for_datastore();
    flip(node, "db", 0);
    flip(node, "darkirc_redo", 10);
    node.start();
}

fn remove_first(store: &SledStore, tree: &str) {
    let (key, _) = store.scan(tree, &[], 1).unwrap().remove(0);
    store.write(tree, Batch::default().remove(key)).unwrap();
}

#[test]
fn a_flipped_bit_in_sled_loses_no_undelivered_message_and_is_told_once() {
    let port = Port::reserve();
    let mut node = Node::spawn(Config::with(metrics_on(&port)));
    say(&node.irc_with_caps("alice", "echo-message").join("#dev"), 0..100);
    node.terminate();
    flip(&node, "db", 2000);
    node.start();
    let irc = node.irc("alice").join("#dev");
    assert_told(&node, &irc, "Nothing was lost");
    assert_eq!(gauge(&port, "datastore_damaged"), 1);
    let reader = Node::spawn(Config::default().peer(&node));
    let bob = reader.irc("bob").join("#dev");
    wait_until("all have come", || bob.seen(":line ").len() == 100);
    node.restart();
    assert_eq!((trouble(&node), gauge(&port, "datastore_damaged")), (String::new(), 0));
}

#[test]
fn a_log_that_is_cut_short_after_a_kill_is_told_as_a_loss() {
    let mut node = Node::spawn(Config::default());
    say(&node.irc_with_caps("alice", "echo-message").join("#dev"), 0..100);
    node.kill();
    let log = File::options().write(true).open(node.home().join("db/darkirc_redo")).unwrap();
    log.set_len(log.metadata().unwrap().len() / 2).unwrap();
    node.start();
    assert_told(&node, &node.irc("alice"), "may be gone");
    assert!(node.delivery_states().len() > 10);
}

#[test]
fn a_message_whose_record_is_lost_is_named_and_the_rest_are_delivered() {
    let mut node = Node::spawn(Config::default());
    say(&node.irc_with_caps("alice", "echo-message").join("#dev"), 0..3);
    lose(&mut node, |store| remove_first(store, darkirc::delivery::TREE));
    let irc = node.irc("alice").join("#dev");
    irc.expect("Lost: \"line 0.\"");
    let reader = Node::spawn(Config::default().peer(&node));
    let bob = reader.irc("bob").join("#dev");
    bob.expect(":line 2.");
    assert_eq!([irc.seen("Lost:").len(), bob.seen(":line ").len()], [1, 2]);
}

#[test]
fn lost_history_comes_back_from_the_journal_and_lost_events_from_a_peer() {
    let writer = Node::spawn(Config::default());
    let mut node = Node::spawn(Config::default().peer(&writer));
    let bob = node.irc("bob").join("#dev");
    say(&writer.irc_with_caps("alice", "echo-message").join("#dev"), 0..20);
    bob.expect(":line 19.");
    lose(&mut node, |store| remove_first(store, "darkirc_history_public"));
    let carol = node.irc("carol").join("#dev");
    wait_until("all are back", || carol.seen(":line ").len() == 20);

    node.terminate();
    fs::remove_dir_all(node.home().join("db/events")).unwrap();
    node.start();
    let dave = node.irc("dave").join("#dev");
    assert_told(&node, &dave, "are fetched again");
    wait_until("the events are back", || node.rpc("node.status")["events"] == 20);
    say(&writer.irc_with_caps("alice", "echo-message").join("#dev"), 20..21);
    dave.expect(":line 20.");
    assert_eq!(dave.seen(":line ").len(), 21);
}

#[test]
fn a_channel_whose_secret_may_be_lost_is_not_written_to_in_the_clear() {
    let mut node = Node::spawn(Config::default());
    let irc = node.irc("alice");
    irc.send("PRIVMSG KeyServ :INVITE #plans");
    irc.expect("JOIN #plans");
    lose(&mut node, |store| {
        remove_first(store, "darkirc_secrets_by_name");
        remove_first(store, "darkirc_irc_sealed");
    });
    let irc = node.irc("alice").join("#plans");
    irc.send("PRIVMSG #plans :quartz");
    irc.expect("Not sent");
    assert_eq!(node.delivery_states(), [""; 0]);
}

#[test]
fn a_secret_that_a_lost_write_may_have_replaced_is_used_only_once_the_user_agrees() {
    let mut node = Node::spawn(Config::default());
    let irc = node.irc("alice");
    irc.send("PRIVMSG KeyServ :INVITE #plans");
    irc.expect("JOIN #plans");
    lose(&mut node, |_| {});
    let irc = node.irc_with_caps("alice", "echo-message").join("#plans");
    irc.send("PRIVMSG #plans :quartz");
    irc.expect("may have lost a newer secret");
    assert_eq!(node.delivery_states(), [""; 0]);
    irc.send("PART #plans");
    irc.send("JOIN #plans");
    irc.send("PRIVMSG #plans :granite");
    irc.expect("PRIVMSG #plans :granite");
    let other = node.irc("bob").join("#plans");
    other.send("PRIVMSG #plans :basalt");
    other.expect("may have lost a newer secret");
}

#[test]
fn a_full_hour_is_told_to_the_reader() {
    let writer = Node::spawn(Config::default());
    let node = Node::spawn(Config::with("event_graph.max_slot_events = 20").peer(&writer));
    let bob = node.irc("bob").join("#dev");
    say(&writer.irc_with_caps("alice", "echo-message").join("#dev"), 0..30);
    assert_told(&node, &bob, "hour from");
    node.irc("carol").expect("hour from");
}

#[test]
fn a_full_disk_is_told_and_what_was_missed_comes_when_there_is_space() {
    let writer = Node::spawn(Config::with("event_graph.flood_limit = 100000"));
    let mut node = Node::new(Config::default().peer(&writer));
    let (_holder, disk) = small_disk(&node);
    let (datastore, port) = (disk.join("db"), Port::reserve());
    let metrics = metrics_on(&port);
    node.config.toml =
        format!("datastore = {datastore:?}\nevent_graph.flood_limit = 100000\n{metrics}");
    let gauges = || ["datastore_writable", "shortage", "can_deliver"].map(|it| gauge(&port, it));
    node.start();
    let bob = node.irc_with_caps("bob", "echo-message").join("#dev");
    let alice = writer.irc_with_caps("alice", "echo-message").join("#dev");
    say(&alice, 0..1);
    bob.expect(":line 0.");

    let mut ballast = File::create(disk.join("ballast")).unwrap();
    while ballast.write_all(&[1; 4096]).is_ok() {}
    say(&alice, 1..1000);
    assert_told(&node, &bob, "The disk is full");
    node.run("status --check").ends(8, "the datastore cannot be written");
    assert_eq!(gauges(), [0, 1, 0]);
    ballast.set_len(0).unwrap();
    bob.expect("taking in messages again");
    bob.expect(":line 999.");
    say(&bob, 1000..1001);
    alice.expect(":line 1000.");
    assert_eq!(gauges(), [1, 0, 1]);
    node.terminate();
    node.start();
    assert_eq!((bob.seen(":line ").len(), trouble(&node)), (1001, String::new()));
}
