//! Awkward input from clients and peers, and the limits on it.

use super::*;
use crate::support::wait_until;

#[test]
fn long_text_and_latin1_arrive_whole_in_lines_within_the_limit() {
    let here = plain_node();
    let there = Node::spawn(Config::default().peer(&here));
    let (alice, bob) = (here.irc("alice").join("#dev"), there.irc("bob").join("#dev"));
    let text = "a".repeat(511) + "é" + &"€ ".repeat(800);
    alice.send(format!("PRIVMSG #dev :{text}"));
    alice.send(b"PRIVMSG #dev :caf\xe9");
    bob.expect(":café");
    assert_eq!(texts(&bob).concat(), text + "café");
    assert!(bob.lines().iter().all(|line| line.len() <= 510));
}

#[test]
fn a_line_over_the_limit_gets_417_and_costs_nothing_else() {
    let node = plain_node();
    let alice = node.irc("alice").join("#dev");
    let line = |len: usize| format!("PRIVMSG #dev :{}", "a".repeat(len - 14));
    assert_eq!(verbs(&alice, line(4097)), "417");
    assert_eq!(verbs(&alice, line(8 << 20)), "417");
    assert!(node.delivery_states().is_empty());
    assert_eq!(verbs(&alice, format!("@+tag={} {}", "t".repeat(4000), line(4096))), "");
    assert_eq!(node.delivery_states().len(), 10);
}

#[test]
fn what_a_peer_writes_stays_text() {
    let events = chain(
        1,
        [
            content("#dev", "x\r\nNOTICE alice :stray", "a\r\n:darkirc.local KILL alice"),
            content("#dev :x\r\nKILL", "bob", "nowhere"),
            content("alice", "bob", "nowhere"),
            content("#dev", "NickServ", "\x01VERSION\x01"),
            content("", "", ""),
            content("#dev", "darkirc.local", "last"),
        ],
    );
    let node = node_holding(Config::default(), &events);
    let alice = node.irc("alice").join("#dev");
    alice.expect(":last");
    let expected = [
        ":x__NOTICE_alice__stray!~anon@darkirc PRIVMSG #dev :a",
        ":x__NOTICE_alice__stray!~anon@darkirc PRIVMSG #dev ::darkirc.local KILL alice",
        ":anon-NickServ!~anon@darkirc PRIVMSG #dev :␁VERSION␁",
        ":darkirc_local!~anon@darkirc PRIVMSG #dev :last",
    ];
    assert_eq!(alice.seen("PRIVMSG "), expected);
    assert!(
        alice
            .expect(" 353 ")
            .ends_with(":alice anon-NickServ darkirc_local x__NOTICE_alice__stray")
    );
}

#[test]
fn ctcp_never_reaches_the_network() {
    let node = Node::spawn(Config::with(contact_table(
        "ally",
        &SecretKey::generate(),
        &SecretKey::generate(),
    )));
    let alice = node.irc("alice").join("#dev");
    assert!(
        ask(&alice, "NOTICE ally :\x01VERSION WeeChat\x01\r\nNOTICE #dev :\x01TIME noon\x01")
            .is_empty()
    );
    assert_eq!(verbs(&alice, "PRIVMSG ally :\x01DCC SEND file 2130706433 1\x01"), "404");
    assert!(node.delivery_states().is_empty());
}

#[test]
fn a_refused_message_is_not_echoed_and_says_why() {
    let node = Node::spawn(Config::with("skip_dag_sync = false\ndelivery.max_queued = 1"));
    let alice = node.irc_with_caps("alice", "echo-message standard-replies").join("#dev");
    assert_eq!(verbs(&alice, "PRIVMSG #dev :one\r\nPRIVMSG #dev :two"), "PRIVMSG FAIL");
    alice.expect("FAIL PRIVMSG NOT_ACCEPTED #dev :Not sent");
}

#[test]
fn lines_typed_just_before_hanging_up_are_sent() {
    let node = plain_node();
    let carol = node.irc("carol").join("#dev");
    let mut hasty = Passive::join(&node, "alice", "#dev");
    write!(hasty.0.get_mut(), "{}PRIVMSG #dev :half a li", "PRIVMSG #dev :bye\r\n".repeat(100))
        .unwrap();
    hasty.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    carol.expect(" QUIT ");
    assert_eq!(node.delivery_states().len(), 100);
}

#[test]
fn channels_and_connections_are_limited() {
    let node = plain_node();
    let alice = node.irc("alice");
    let channels: Vec<_> = (0..257).map(|n| format!("#{n}")).collect();
    assert_eq!(
        verbs(&alice, format!("JOIN {}", channels.join(","))),
        "JOIN 353 366 ".repeat(256) + "405"
    );

    let connect = |_| {
        let mut client = Passive::join(&node, "idle", "#idle");
        client.read_until(" 001 ");
        client
    };
    let crowd: Vec<_> = (1..256).map(connect).collect();
    Irc::connect(node.irc_port.number()).expect("ERROR :Too many connections");
    drop(crowd);
    wait_until("there is room again", || {
        let carol = Irc::connect(node.irc_port.number());
        carol.send("PING :room");
        carol.expect(":").ends_with(":room")
    });
}

#[test]
fn a_client_that_reads_nothing_is_dropped_before_it_fills_the_memory() {
    let node = plain_node();
    let alice = node.irc("alice").join("#dev");
    let _deaf = Passive::join(&node, "deaf", "#dev");
    alice.expect(":deaf!");
    let topics = format!("TOPIC #dev :{}\r\n", "t".repeat(390)).repeat(5000);
    wait_until("it is gone", || {
        ask(&alice, format!("{topics}ISON deaf"))
            .iter()
            .any(|line| line.verb == "303" && line.params[1].is_empty())
    });
}
