//! What a client is shown of the past.

use darkirc_core::event_graph::SLOT_MS;

use super::*;

fn numbered(range: std::ops::Range<usize>) -> impl Iterator<Item = String> {
    range.map(|n| format!("line-{n}."))
}

fn said(hours: u32, texts: impl Iterator<Item = String>) -> Vec<Event> {
    chain(hours, texts.map(|text| content("#dev", "bob", &text)))
}

#[test]
fn a_cursor_moves_only_past_what_was_acknowledged() {
    let mut node = node_holding(Config::default(), &said(1, numbered(0..1000)));
    Passive::join(&node, "alice", "#dev").read_until("line-999.");

    let mut halfway = Passive::join(&node, "alice", "#dev");
    let lines = halfway.read_until("PING :");
    let received = lines.iter().filter(|line| line.contains(":line-")).count();
    assert!(lines.iter().any(|line| line.ends_with(":line-0.")) && received < 1000);
    write!(
        halfway.0.get_mut(),
        "{}\r\nPING :done\r\n",
        lines.last().unwrap().replace("PING", "PONG")
    )
    .unwrap();
    halfway.read_until(":done");
    drop(halfway);

    node.terminate();
    node.start();
    let alice = node.irc("alice").join("#dev");
    acknowledge(&alice, "line-999.");
    assert_eq!(texts(&alice), numbered(received..1000).collect::<Vec<_>>());

    let (again, carol) = (node.irc("alice").join("#dev"), node.irc("carol").join("#dev"));
    carol.send("PRIVMSG #dev :new");
    again.expect(":new");
    carol.expect(":line-0.");
    assert_eq!(texts(&again), ["new"]);
}

#[test]
fn all_48_000_messages_of_a_sync_reach_a_quick_client_and_one_that_is_not_reading() {
    let padding = "x".repeat(100);
    let text = |n| format!("line-{n}. {padding}");
    let hour = |age: usize| said(age as u32, (2400 * (20 - age)..2400 * (21 - age)).map(text));
    let mut source = Node::new(Config::default());
    plant(&source, &(1..=20).flat_map(hour).collect::<Vec<_>>());
    let node = Node::spawn(Config::with("skip_dag_sync = false").peer(&source));
    let (quick, mut slow) = (node.irc("alice").join("#dev"), Passive::join(&node, "carol", "#dev"));
    source.start();

    let expected: Vec<_> = (0..48_000).map(text).collect();
    quick.expect(":Ready");
    quick.expect("line-47999.");
    assert!(texts(&quick) == expected, "lines are missing, repeated or out of order");
    let late = slow.read_until("line-47999.");
    assert!(
        late.iter()
            .filter_map(|line| line.split_once("PRIVMSG #dev :"))
            .map(|pair| pair.1)
            .eq(&expected)
    );
}

#[test]
fn a_datastore_of_0_5_1_keeps_what_each_user_has_read() {
    let (mut node, events) = (Node::new(Config::default()), said(2, numbered(0..4)));
    let read = Batch::default().put(events[0].id().0, vec![]).put(events[2].id().0, vec![]);
    plant(&node, &events).write("darkirc_user_alice", read).unwrap();
    node.start();
    for (user, expected) in [("alice", 2), ("carol", 4)] {
        let client = node.irc(user).join("#dev");
        client.expect("line-3.");
        assert_eq!((texts(&client).len(), client.seen("line-1.").len()), (expected, 1));
    }
}

#[test]
fn a_recreation_stays_hidden_after_its_original_is_pruned() {
    let original = chain(4, [content("#dev", "bob", "once")]);
    let first = original[0].id().0;
    let recreated =
        |text| Privmsg { channel: "#dev", nick: "bob", text, trailer: Some(&first) }.encode();
    let later = chain(1, [recreated("once"), recreated("other words")]);
    let mut node = node_holding(Config::default(), &[original, later].concat());
    let shown = |node: &Node, user| {
        let client = node.irc(user).join("#dev");
        client.expect("other words");
        texts(&client)
    };
    assert_eq!(shown(&node, "alice"), ["once", "other words"]);
    node.terminate();
    node.config.toml = "history_retention_dags = 3\ndags_count = 3".into();
    node.start();
    assert_eq!(shown(&node, "carol"), ["other words"]);
}

#[test]
fn a_client_that_skips_history_leaves_it_unread() {
    let node = node_holding(Config::with("autojoin = ['#dev']"), &said(1, numbered(0..1)));
    let (skipping, aloof) =
        (node.irc_with_caps("alice", "no-history"), node.irc_with_caps("dave", "no-autojoin"));
    node.irc("carol").send("PRIVMSG #dev :live");
    acknowledge(&skipping, ":live");
    assert_eq!(texts(&skipping), ["live"]);
    node.irc("alice").expect("line-0.");
    aloof.round_trip();
    assert!(aloof.seen("#dev").is_empty());
}

#[test]
fn chathistory_pages_by_id_and_time() {
    let events = said(1, numbered(0..10));
    let node = node_holding(Config::default(), &events);
    let alice = node
        .irc_with_caps("alice", "draft/chathistory batch message-tags server-time")
        .join("#dev");
    let page = |request: String| {
        let lines = ask(&alice, format!("CHATHISTORY {request}"));
        assert_eq!(lines[0].params[1..], ["chathistory", "#dev"]);
        let inside =
            lines.iter().filter(|line| line.tag("batch") == Some(&lines[0].params[0][1..]));
        inside.map(|line| line.params[1].replace("line-", "")).collect::<String>()
    };
    assert_eq!(page("LATEST #dev * 3".into()), "7.8.9.");
    assert_eq!(texts(&alice).len(), 3, "nothing is replayed unasked");
    let time = parse(&alice.expect("line-7.")).tag("time").unwrap().to_owned();
    assert_eq!(page(format!("BEFORE #DEV timestamp={time} 2")), "5.6.");
    assert_eq!(page(format!("AFTER #dev msgid={} 2", events[1].id())), "2.3.");
    assert_eq!(page(format!("BETWEEN #dev msgid={} timestamp={time} 9", events[4].id())), "5.6.");
    assert_eq!(page("AFTER #dev msgid=unknown 2".into()), "");

    let end = humantime::format_rfc3339_millis(
        SystemTime::now() + std::time::Duration::from_millis(SLOT_MS),
    );
    assert_eq!(
        ask(&alice, format!("CHATHISTORY TARGETS timestamp={time} timestamp={end} 5"))[1].params[1],
        "#dev"
    );
    for (request, code) in [
        ("LATEST nobody * 1", "INVALID_TARGET"),
        ("BEFORE #dev soon 1", "INVALID_PARAMS"),
        ("LATEST", "NEED_MORE_PARAMS"),
    ] {
        assert_eq!(ask(&alice, format!("CHATHISTORY {request}"))[0].params[1], code);
    }
}

#[test]
fn a_read_marker_only_rises_and_is_shared_by_one_users_clients() {
    let mut node = plain_node();
    let join = |node: &Node, user| node.irc_with_caps(user, "draft/read-marker").join("#dev");
    let (laptop, phone, other) = (join(&node, "alice"), join(&node, "alice"), join(&node, "carol"));
    laptop.expect("MARKREAD #dev *");
    let marker = "MARKREAD #dev timestamp=2026-01-02T03:04:05.678Z";
    laptop.send(marker);
    phone.expect(marker);
    assert!(ask(&laptop, marker.replace("2026", "2025"))[0].params[1].contains("2026"));
    assert_eq!(ask(&other, "MARKREAD #dev")[0].params[1], "*");
    node.terminate();
    node.start();
    join(&node, "alice").expect(marker);
}
