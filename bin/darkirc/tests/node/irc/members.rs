//! Who a client is told is in a channel, and whom it watches or ignores.

use super::*;

/// How many remote nicks a channel lists.
const SPEAKERS: usize = 200;

/// Two nodes, and a client of the first in `#dev`.
fn pair(caps: &str) -> (Node, Node, Irc) {
    let here = plain_node();
    let there = Node::spawn(Config::default().peer(&here));
    let alice = here.irc_with_caps("alice", caps).join("#dev");
    (here, there, alice)
}

#[test]
fn a_new_speaker_joins_once_before_their_first_line() {
    let (_here, there, alice) = pair("cap-notify userhost-in-names");
    let bob = there.irc("bob").join("#dev");
    bob.send("PRIVMSG #dev :one\r\nPRIVMSG #dev :two");
    alice.expect(":two");
    let verbs: Vec<_> = alice.seen(":bob!").iter().map(|line| parse(line).verb).collect();
    assert_eq!(verbs, ["JOIN", "PRIVMSG", "PRIVMSG"]);
    assert_eq!(ask(&alice, "NAMES #dev")[0].params[3], "alice!~anon@darkirc bob!~anon@darkirc");
}

#[test]
fn the_nick_list_stays_bounded_and_agrees_with_names() {
    let no_limit = "event_graph.flood_limit = 100000";
    let here = Node::spawn(Config::with(no_limit));
    let there = Node::spawn(Config::with(no_limit).peer(&here));
    let (alice, crowd) = (here.irc("alice").join("#dev"), there.irc("crowd").join("#dev"));
    let speak = |n| format!("NICK n{n}\r\nPRIVMSG #dev :line {n}.\r\n");
    crowd.send((0..SPEAKERS + 5).map(speak).collect::<String>());
    alice.expect(&format!("line {}.", SPEAKERS + 4));

    let mut told = std::collections::BTreeSet::new();
    for line in alice.lines().iter().map(|line| parse(line)) {
        let nick = line.source.as_deref().and_then(|source| source.split_once('!'));
        match (line.verb.as_str(), nick) {
            ("JOIN", Some((nick, _))) => assert!(told.insert(nick.to_owned())),
            ("PART", Some((nick, _))) => assert!(told.remove(nick)),
            _ => {}
        }
    }
    let names = ask(&alice, "NAMES #dev").into_iter().filter(|line| line.verb == "353");
    let names: Vec<_> = names.map(|line| line.params[3].clone()).collect();
    assert_eq!(told, names.iter().flat_map(|it| it.split_whitespace()).map(String::from).collect());
    assert_eq!((told.len(), told.contains("n4"), told.contains("n5")), (SPEAKERS + 1, false, true));
}

#[test]
fn playback_is_in_a_batch_and_live_lines_are_not() {
    let (here, there, alice) = pair("");
    let bob = there.irc("bob").join("#dev");
    bob.send("PRIVMSG #dev :!deploy");
    alice.expect("!deploy");
    let bot = here.irc_with_caps("bot", "batch").join("#dev");
    let reference = parse(&bot.expect("!deploy")).tag("batch").unwrap().to_owned();
    bot.expect(&format!("BATCH +{reference} chathistory #dev"));
    bot.expect(&format!("BATCH -{reference}"));
    bob.send("PRIVMSG #dev :!status");
    assert_eq!(parse(&bot.expect("!status")).tag("batch"), None);
}

#[test]
fn monitor_tells_of_clients_and_speakers() {
    let (here, there, alice) = pair("");
    assert_eq!(verbs(&alice, "MONITOR + Bob,carol,DeliveryServ"), "730 731");
    let bob = there.irc("bob").join("#dev");
    bob.send("PRIVMSG #dev :here");
    alice.expect(" 730 alice :Bob!");
    let carol = here.irc("carol");
    alice.expect(" 730 alice :carol!");
    drop(carol);
    alice.expect(" 731 alice :carol");
    assert_eq!(ask(&alice, "MONITOR - BOB\r\nMONITOR L")[0].params[1], "carol,DeliveryServ");

    let many: String = (0..101).map(|n| format!("MONITOR + n{n}\r\n")).collect();
    assert!(verbs(&alice, format!("MONITOR C\r\n{many}")).ends_with("731 734"));
}

#[test]
fn silence_hides_a_nick_from_all_of_one_users_devices_and_lasts() {
    let (mut here, there, alice) = pair("");
    let (phone, carol) = (here.irc("alice").join("#dev"), here.irc("carol").join("#dev"));
    assert_eq!(verbs(&alice, "SILENCE +Tro*\r\nSILENCE +*\r\nSILENCE"), "SILENCE FAIL 271 272");
    let troll = there.irc("troll").join("#dev");
    troll.send("PRIVMSG #dev :noise\r\nNICK bob\r\nPRIVMSG #dev :sense");
    for (client, expected) in [(&alice, 1), (&phone, 1), (&carol, 2)] {
        client.expect(":sense");
        assert_eq!(texts(client).len(), expected);
    }
    assert!(alice.seen(":troll!").is_empty());

    here.restart();
    let alice = here.irc_with_caps("alice", "draft/chathistory").join("#dev");
    let history = "CHATHISTORY LATEST #dev * 9";
    assert_eq!(verbs(&alice, history), "PRIVMSG");
    assert_eq!(verbs(&alice, format!("SILENCE -tro*\r\n{history}")), "SILENCE PRIVMSG PRIVMSG");
}
