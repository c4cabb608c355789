//! Contacts and channels that come by invite, between real nodes.

use std::process::Command;

use super::*;
use crate::support::wait_until;

const PROMPT: &str = "chat.receipt_delay_secs = 0\nverbose = 2\n";

#[track_caller]
fn key_serv(irc: &Irc, command: &str) -> String {
    let lines = ask(irc, format!("PRIVMSG KeyServ :{command}")).into_iter();
    let lines =
        lines.filter(|line| line.source.as_ref().is_some_and(|it| it.starts_with("KeyServ!")));
    lines.map(|line| line.params[1].clone()).collect::<Vec<_>>().join("\n")
}

#[track_caller]
pub(super) fn invite(irc: &Irc, name: &str) -> String {
    let answer = key_serv(irc, &format!("INVITE {name}"));
    answer.split_whitespace().find(|it| it.starts_with("darkirc1")).expect(&answer).to_owned()
}

fn behind(relay: &Node) -> Node {
    Node::spawn(Config { clock: relay.config.clock.clone(), ..Config::with(PROMPT).peer(relay) })
}

/// Alice's node and Bob's, behind `relay`.
fn contacts(relay: &Node) -> [Node; 2] {
    let nodes = [behind(relay), behind(relay)];
    let (alice, bob) = (nodes[0].irc("alice"), nodes[1].irc("bob"));
    key_serv(&bob, &format!("ACCEPT {} alice", invite(&alice, "bob")));
    acknowledge(&alice, "with bob is ready");
    acknowledge(&bob, "with alice is ready");
    nodes
}

fn received(node: &Node) -> usize {
    node.rpc("delivery.list").as_array().unwrap().iter().filter(|it| it["received"] == true).count()
}

/// Stops them all, and starts those that `run` on the real clock.
fn return_to_the_present(nodes: [&mut Node; 3], run: [bool; 3]) {
    let mut nodes = nodes;
    for node in &mut nodes {
        node.kill();
        node.config.clock = None;
    }
    nodes.into_iter().zip(run).filter(|(_, runs)| *runs).for_each(|(node, _)| node.start());
}

#[test]
fn two_who_are_never_online_together_become_contacts_with_the_same_code() {
    let relay = plain_node();
    let mut here = behind(&relay);
    let word = invite(&here.irc("alice"), "bob");
    assert_eq!(verbs(&here.irc("alice"), "PRIVMSG bob :too early"), "401");
    here.kill();

    let mut there = behind(&relay);
    ask(
        &there.irc("bob"),
        format!("PRIVMSG KeyServ :ACCEPT {word} alice\r\nPRIVMSG alice :quartz"),
    );
    wait_until("it has left", || there.delivery_states() == ["delivered"]);
    there.kill();

    here.start();
    let alice = here.irc("alice");
    alice.expect("with bob is ready");
    alice.expect(":bob!~anon@darkirc PRIVMSG alice :quartz");
    let code = key_serv(&alice, "VERIFY bob").replace("bob", "alice");
    alice.send("PRIVMSG bob :quartz too");
    wait_until("it has left", || here.delivery_states() == ["delivered"]);
    assert!(
        ask(&alice, "PRIVMSG DeliveryServ :STATUS")
            .iter()
            .any(|it| it.params[1].ends_with("received: no"))
    );
    here.kill();

    there.start();
    let bob = there.irc("bob");
    bob.expect("with alice is ready");
    bob.expect(":alice!~anon@darkirc PRIVMSG bob :quartz too");
    wait_until("the receipt has come", || received(&there) == 1);
    assert_eq!(key_serv(&bob, "VERIFY alice"), code);
    assert!(contents(&relay).iter().all(|it| !String::from_utf8_lossy(it).contains("quartz")));
    assert!(
        [&here, &there].iter().all(|it| !it.log().contains("quartz") && !it.log().contains(&word))
    );
}

#[test]
fn the_second_to_use_an_invite_is_refused_and_both_users_are_told() {
    let relay = plain_node();
    let [here, there, third] = [(); 3].map(|()| behind(&relay));
    let (alice, bob, carol) = (here.irc("alice"), there.irc("bob"), third.irc("carol"));
    let accept = format!("PRIVMSG KeyServ :ACCEPT {} alice", invite(&alice, "bob"));
    bob.send(&accept);
    bob.expect("is ready");
    carol.send(accept + "\r\nPRIVMSG alice :it is me, bob");
    carol.expect("it has been used by someone else");
    carol.expect("Failed: \"it is me, bob\"");
    alice.expect("may be an impostor");
    assert!(texts(&alice).is_empty() && key_serv(&carol, "LIST").starts_with("You have no"));
}

#[test]
fn a_contact_who_is_away_for_days_gets_each_message_once_and_in_order() {
    let mut relay = Node::spawn(Config { clock: Some("-5d".into()), ..Config::default() });
    let [mut here, mut there] = contacts(&relay);
    there.kill();
    ask(&here.irc("alice"), "PRIVMSG bob :one\r\nPRIVMSG bob :two");
    wait_until("they have left", || here.delivery_states() == ["delivered"; 2]);
    return_to_the_present([&mut relay, &mut here, &mut there], [true; 3]);
    let bob = there.irc("bob");
    wait_until("the receipt has come", || received(&here) == 2);
    bob.expect(":two");
    bob.expect("written earlier, starting 5 days ago");
    assert_eq!(texts(&bob), ["one", "two"]);
}

#[test]
fn after_30_days_without_a_receipt_it_fails_and_can_be_retried() {
    let mut relay = Node::spawn(Config { clock: Some("-31d".into()), ..Config::default() });
    let [mut here, mut there] = contacts(&relay);
    there.kill();
    ask(&here.irc("alice"), "PRIVMSG bob :anyone?");
    wait_until("it has left", || here.delivery_states() == ["delivered"]);
    return_to_the_present([&mut relay, &mut here, &mut there], [true, true, false]);
    let alice = here.irc("alice");
    assert!(alice.expect("Failed: \"anyone?\"").contains("no receipt in 30 days"));
    there.start();
    alice.send("PRIVMSG DeliveryServ :RETRY bob");
    there.irc("bob").expect(":anyone?");
    wait_until("the receipt has come", || received(&here) == 1);
}

#[test]
fn a_restored_backup_heals_and_loses_nothing_that_is_written_afterwards() {
    let relay = plain_node();
    let [here, mut there] = contacts(&relay);
    let copy = |there: &mut Node, from: &str, to: &str| {
        there.kill();
        let script = format!("rm -rf {to} && cp -a {from} {to}");
        assert!(
            Command::new("sh")
                .args(["-c", &script])
                .current_dir(there.home())
                .status()
                .unwrap()
                .success()
        );
        there.start();
    };
    copy(&mut there, "db", "backup");
    let (alice, bob) = (here.irc("alice"), there.irc("bob"));
    for n in 0..3 {
        alice.send(format!("PRIVMSG bob :ping {n}"));
        bob.expect(&format!(":ping {n}"));
        bob.send(format!("PRIVMSG alice :pong {n}"));
        alice.expect(&format!(":pong {n}"));
    }
    copy(&mut there, "backup", "db");
    let bob = there.irc("bob");
    bob.send("PRIVMSG alice :from the past");
    alice.send("PRIVMSG bob :to the past");
    bob.expect(":to the past");
    alice.expect(":from the past");
    wait_until("both have receipts", || (received(&here), received(&there)) == (4, 1));
    assert_eq!(texts(&alice), ["pong 0", "pong 1", "pong 2", "from the past"]);
    assert_eq!(bob.seen(":to the past").len(), 1);
}

#[test]
fn kills_on_both_sides_lose_and_repeat_nothing() {
    let relay = plain_node();
    let [mut here, mut there] = contacts(&relay);
    let mut expected = Vec::new();
    for round in 0..4 {
        let alice = here.irc_with_caps("alice", "echo-message");
        for n in 0..10 {
            expected.push(format!("line {round}.{n}"));
            alice.send(format!("PRIVMSG bob :line {round}.{n}"));
        }
        alice.expect(&format!(":line {round}.9"));
        [&mut here, &mut there][round % 2].restart();
    }
    wait_until("all have receipts", || received(&here) == 40);
    for (node, target) in [(&here, "bob"), (&there, "alice")] {
        let reader = node.irc_with_caps("reader", "draft/chathistory");
        ask(&reader, format!("CHATHISTORY LATEST {target} * 100"));
        assert_eq!(texts(&reader), expected);
    }
}

#[test]
fn with_receipts_off_nothing_is_received_or_waited_for() {
    let relay = plain_node();
    let [here, there] = contacts(&relay);
    let (alice, bob) = (here.irc("alice"), there.irc("bob"));
    key_serv(&bob, "RECEIPTS alice off");
    alice.expect("bob has switched receipts off");
    alice.send("PRIVMSG bob :unanswered");
    bob.expect(":unanswered");
    bob.send("PRIVMSG alice :typed");
    wait_until("his has a receipt", || received(&there) == 1);
    assert_eq!(received(&here), 0);
    assert!(
        ask(&alice, "PRIVMSG DeliveryServ :STATUS")
            .iter()
            .all(|it| !it.params[1].contains("receipt"))
    );
}

#[test]
fn a_rotation_leaves_a_member_out_and_tells_them_when_they_write() {
    let relay = plain_node();
    let [here, there] = contacts(&relay);
    let (alice, bob) = (here.irc("alice"), there.irc("bob"));
    key_serv(&bob, &format!("ACCEPT {}", invite(&alice, "#plans")));
    bob.expect("NOTICE #plans :#plans is encrypted");
    let exported = key_serv(&alice, "EXPORT #plans");
    let third = Node::spawn(Config::with(exported.split_once('\n').unwrap().1).peer(&relay));
    let carol = third.irc("carol").join("#plans");
    carol.send("PRIVMSG #plans :for all three");
    alice.expect(":for all three");
    bob.expect(":for all three");

    alice.send("PRIVMSG KeyServ :ROTATE #plans bob\r\nPRIVMSG #plans :for two");
    bob.expect("alice has rotated the secret of #plans");
    bob.expect(":for two");
    carol.send("PRIVMSG #plans :still here?");
    carol.expect("You are writing with this channel's old secret");
    bob.send("PRIVMSG #plans :just us");
    alice.expect(":just us");
    assert_eq!(texts(&alice), ["for all three", "just us"]);
    assert!(carol.seen("for two").is_empty() && carol.seen("just us").is_empty());
    let reader = there.irc("tablet");
    reader.expect(":just us");
    assert_eq!(texts(&reader), ["for all three", "for two", "just us"]);
}

#[test]
fn a_member_who_wrote_before_the_new_secret_came_is_told_to_write_again() {
    let relay = plain_node();
    let [here, mut there] = contacts(&relay);
    let alice = here.irc("alice");
    key_serv(&there.irc("bob"), &format!("ACCEPT {}", invite(&alice, "#plans")));
    there.config.peers.clear();
    there.restart();
    key_serv(&alice, "ROTATE #plans bob");
    let island = Node::spawn(Config::default().peer(&there));
    let bob = there.irc("bob");
    bob.send("PRIVMSG #plans :unaware");
    wait_until("it has left", || there.delivery_states() == ["delivered"]);
    let _bridge = Node::spawn(Config::default().peer(&relay).peer(&island));
    bob.expect("Your message \"unaware\" went to #plans under its old secret");
}

#[test]
fn a_member_who_takes_the_new_secret_by_invite_is_told_of_what_they_wrote_in_vain() {
    let mut here = Node::spawn(Config::default());
    let mut there = Node::spawn(Config::default());
    let (alice, bob) = (here.irc("alice"), there.irc("bob"));
    key_serv(&bob, &format!("ACCEPT {}", invite(&alice, "#plans")));
    key_serv(&alice, "ROTATE #plans");
    let word = invite(&alice, "#plans");
    here.kill();
    let _peer = Node::spawn(Config::default().peer(&there));
    bob.send("PRIVMSG #plans :unaware");
    wait_until("it has left", || there.delivery_states() == ["delivered"]);
    there.restart();
    let bob = there.irc("bob");
    assert!(key_serv(&bob, &format!("ACCEPT {word}")).contains("another secret here"));
    bob.send(format!("PRIVMSG KeyServ :ACCEPT {word} #plans"));
    bob.expect("they have not seen what you wrote since then");
    bob.expect("Your message \"unaware\" went to #plans under its old secret");
}

#[test]
fn a_contact_who_was_left_out_cannot_rotate_the_channel() {
    let relay = plain_node();
    let [here, there] = contacts(&relay);
    let (alice, bob) = (here.irc("alice"), there.irc("bob"));
    key_serv(&bob, &format!("ACCEPT {}", invite(&alice, "#plans")));
    key_serv(&alice, "ROTATE #plans");
    let code = key_serv(&alice, "VERIFY #plans");
    key_serv(&bob, "ROTATE #plans alice");
    assert!(!alice.expect("bob has rotated an old secret of #plans").contains("ACCEPT"));
    assert_eq!(key_serv(&alice, "VERIFY #plans"), code);
}

#[test]
fn a_member_who_gets_the_new_secret_days_late_is_told_that_their_lines_may_have_been_hidden() {
    let mut relay = Node::spawn(Config { clock: Some("-3d".into()), ..Config::default() });
    let [mut here, mut there] = contacts(&relay);
    let (alice, bob) = (here.irc("alice"), there.irc("bob"));
    key_serv(&bob, &format!("ACCEPT {}", invite(&alice, "#plans")));
    ask(&bob, "PRIVMSG #plans :meet at six");
    alice.expect(":meet at six");
    there.kill();
    key_serv(&alice, "ROTATE #plans bob");
    return_to_the_present([&mut relay, &mut here, &mut there], [true; 3]);
    there.irc("bob").expect("You last wrote there 3 days ago");
}
