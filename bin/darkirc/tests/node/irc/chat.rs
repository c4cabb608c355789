//! Talking: across nodes, between the clients of one, and in secret.

use super::*;

/// Whether any event's content has these bytes in the clear.
fn leaks(node: &Node, text: &str) -> bool {
    contents(node).iter().any(|content| String::from_utf8_lossy(content).contains(text))
}

#[test]
fn a_message_is_shown_once_to_every_client_of_both_nodes() {
    let here = plain_node();
    let there = Node::spawn(Config::default().peer(&here));
    let caps = "echo-message message-tags server-time";
    let alice = here.irc_with_caps("alice", caps).join("#dev");
    let (twin, carol) =
        (here.irc("alice").join("#dev"), here.irc_with_caps("carol", caps).join("#dev"));
    let bob = there.irc_with_caps("bob", caps).join("#DEV");
    alice.send("PRIVMSG #dev :héllo  wörld");
    let remote = parse(&bob.expect(":alice!~anon@darkirc PRIVMSG #DEV :héllo  wörld"));
    bob.send("PRIVMSG #dev :\x01ACTION waves\x01");
    for client in [&alice, &twin, &carol, &bob] {
        client.expect("waves");
        assert_eq!(texts(client), ["héllo  wörld", "\x01ACTION waves\x01"]);
    }
    let [echo, local] = [&alice, &carol].map(|client| parse(&client.expect("héllo")));
    let record = &here.rpc("delivery.list")[0];
    assert_eq!((echo.tag("msgid"), &echo.tags), (record["msgid"].as_str(), &local.tags));
    assert_eq!(remote.tag("msgid"), record["event_id"].as_str());
    assert!(remote.tag("time").unwrap().ends_with('Z'));
    assert_eq!(
        ask(&alice, "NAMES #dev").iter().find(|l| l.verb == "353").unwrap().params[3],
        "alice bob carol"
    );
}

#[test]
fn a_queued_message_is_shown_at_once_and_not_again_when_it_is_sent() {
    let network = plain_node();
    let mut node = Node::spawn(Config::with("skip_dag_sync = false"));
    let (alice, carol) = (node.irc("alice").join("#dev"), node.irc("carol").join("#dev"));
    alice.expect("Connecting to the network");
    alice.send("PRIVMSG #dev :offline");
    acknowledge(&carol, ":offline");
    assert_eq!(node.delivery_states(), ["queued"]);
    node.terminate();
    node.start();
    acknowledge(&node.irc("dave").join("#dev"), ":offline");

    node.terminate();
    node.config = node.config.clone().peer(&network);
    node.start();
    let bob = network.irc("bob").join("#dev");
    bob.expect(":offline");
    bob.send("PRIVMSG #dev :last");
    for (user, expected) in [
        ("alice", &["last"][..]),
        ("carol", &["last"]),
        ("dave", &["last"]),
        ("erin", &["offline", "last"]),
    ] {
        let client = node.irc(user).join("#dev");
        client.expect(":last");
        assert_eq!(texts(&client), expected, "{user}");
    }
}

#[test]
fn secret_channels_and_direct_messages_reach_only_those_with_the_key() {
    let [vault, alices, bobs] = [(); 3].map(|()| SecretKey::generate());
    let config = |name, theirs, mine| {
        Config::with(secret_table("#vault", &vault) + &contact_table(name, theirs, mine))
    };
    let relay = plain_node();
    let here = Node::spawn(config("Bobby", &bobs, &alices).peer(&relay));
    let there = Node::spawn(config("ally", &alices, &bobs).peer(&relay));
    let (alice, twin, eve) =
        (here.irc("alice").join("#vault"), here.irc("alice"), relay.irc("eve").join("#vault"));
    eve.send("PRIVMSG #vault :let me in");
    alice.send("PRIVMSG #Vault :hidden words\r\nPRIVMSG bobby :hidden too");
    twin.expect(":alice!~anon@darkirc PRIVMSG Bobby :hidden too");
    assert_eq!(verbs(&alice, "PRIVMSG eve :hidden from her"), "401");

    crate::support::wait_until("the clear text has arrived", || leaks(&there, "let me in"));
    let bob = there.irc("bob").join("#vault");
    bob.expect(":alice!~anon@darkirc PRIVMSG #vault :hidden words");
    bob.expect(":ally!~anon@darkirc PRIVMSG bob :hidden too");
    assert_eq!(texts(&bob).len(), 2);
    assert!(!leaks(&relay, "hidden") && !leaks(&relay, "alice") && eve.seen("hidden").is_empty());
}

#[test]
fn rehash_adds_a_secret_keeps_the_old_config_on_error_and_never_drops_to_the_clear() {
    let table = secret_table("#vault", &SecretKey::generate());
    let here = Node::spawn(Config::with(&table));
    let mut there = Node::spawn(Config::default().peer(&here));
    let (alice, bob) = (
        here.irc("alice").join("#vault").join("#dev"),
        there.irc("bob").join("#vault").join("#dev"),
    );
    alice.send("PRIVMSG #vault :before the key\r\nPRIVMSG #dev :public");
    bob.expect(":public");

    let mut rewrite = |toml: &str| {
        there.config.toml = toml.into();
        there.write_config();
    };
    rewrite(&table);
    assert!(verbs(&bob, "REHASH").starts_with("382"));
    bob.expect(":before the key");
    rewrite(&table.replace("secret", "secert"));
    bob.send("REHASH\r\nPRIVMSG #vault :still hidden");
    assert!(bob.expect("Keeping the old config").contains("secert"));
    alice.expect(":still hidden");

    rewrite("");
    assert_eq!(verbs(&bob, "REHASH\r\nPRIVMSG #vault :hidden, I think"), "382 404");
    rewrite(&table);
    assert_eq!(verbs(&bob, "REHASH"), "382");
    rewrite("");
    let unwarned = "REHASH\r\nPART #vault\r\nJOIN #vault\r\nPRIVMSG #vault :hidden again";
    assert!(verbs(&bob, unwarned).ends_with("404"), "each loss needs its own warning");
    assert_eq!(texts(&bob), ["public", "before the key"]);
    assert!(!leaks(&there, "hidden"));
    bob.send("PART #vault\r\nJOIN #vault\r\nPRIVMSG #vault :knowingly clear");
    crate::support::wait_until("it is sent", || leaks(&there, "knowingly clear"));
}

#[test]
fn a_delivery_notice_goes_to_its_conversation_until_it_is_acknowledged() {
    let node = Node::spawn(Config::with(contact_table(
        "ally",
        &SecretKey::generate(),
        &SecretKey::generate(),
    )));
    let mut vanishing = Passive::join(&node, "alice", "#dev");
    write!(vanishing.0.get_mut(), "PRIVMSG #dev :anyone there\r\n").unwrap();
    vanishing.read_until(":DeliveryServ!service@darkirc.local NOTICE #dev :");
    drop(vanishing);

    let alice = node.irc("alice").join("#dev");
    acknowledge(&alice, "anyone there");
    alice.send("PRIVMSG ally :for her alone");
    assert!(
        alice
            .expect("for her alone")
            .starts_with(":ally!service@darkirc.local NOTICE alice :[DeliveryServ]")
    );
    acknowledge(&alice, "for her alone");

    let (again, other) = (node.irc("alice").join("#dev"), node.irc("carol").join("#dev"));
    other.expect("PRIVMSG #dev :anyone there");
    again.send("PRIVMSG deliveryserv :STATUS");
    again.expect("to ally");
    let in_channel = ":DeliveryServ!service@darkirc.local NOTICE #dev";
    assert!(again.seen(in_channel).is_empty() && other.seen(in_channel).is_empty());
}

#[test]
fn clients_are_told_what_the_node_is_doing() {
    let mut network = Node::new(Config::default());
    let mut node = Node::spawn(Config::with("skip_dag_sync = false").peer(&network));
    let alice = node.irc("alice");
    alice.expect("NOTICE alice :Connecting to the network");
    network.start();
    alice.expect("NOTICE alice :Ready");
    network.kill();
    alice.expect("NOTICE alice :Lost all peers");
    assert!(node.terminate().success());
    alice.expect("ERROR :The node is shutting down");
}

#[test]
fn a_secret_lost_over_a_restart_stops_messages_until_the_user_leaves() {
    let secret = darkirc::chat::SecretKey::generate().to_base58();
    let mut node = Node::spawn(Config::with(format!("channel.'#vault'.secret = '{}'", *secret)));
    assert!(node.terminate().success());
    node.config = Config::default();
    node.start();
    let (irc, other_user) = (node.irc("alice").join("#Vault"), node.irc("bob").join("#Vault"));
    other_user.send("PRIVMSG #vault :refused\r\nPART #vault");
    other_user.round_trip();
    // Leaving accepts nothing while the user has not been told.
    irc.send("PART #vault\r\nJOIN #Vault\r\nPRIVMSG #Vault :meant to be sealed");
    irc.round_trip();
    assert_eq!(
        (irc.seen("secret has left the config").len(), node.delivery_states().len()),
        (1, 0)
    );
    irc.send("PART #vault\r\nJOIN #vault\r\nPRIVMSG #vault :meant to be public");
    irc.round_trip();
    assert_eq!(node.delivery_states(), ["pending"]);
}
