//! `CHATHISTORY`, line by line, and the notice before lines that came late.

use super::*;

const FETCHES: &str = "draft/chathistory batch message-tags server-time echo-message";

fn page(irc: &Irc, request: &str) -> Vec<Line> {
    let lines = ask(irc, format!("CHATHISTORY {request}"));
    lines.into_iter().filter(|line| line.tag("batch").is_some()).collect()
}

fn words(lines: &[Line]) -> Vec<&str> {
    lines.iter().map(|line| line.params[1].as_str()).collect()
}

fn references(line: &Line) -> [String; 2] {
    [
        format!("msgid={}", line.tag("msgid").unwrap()),
        format!("timestamp={}", line.tag("time").unwrap()),
    ]
}

#[test]
fn pages_are_full_and_skip_no_line_of_a_long_message_a_paste_or_around_cancelled_lines() {
    let long = [2000, 1, 900].map(|bytes| content("#dev", "bob", &"x".repeat(bytes)));
    let node = node_holding(Config::default(), &chain(1, long));
    let alice = node.irc_with_caps("alice", FETCHES).join("#dev");
    alice.send("PRIVMSG #dev :wrong\r\n".repeat(9) + "PRIVMSG DeliveryServ :CANCEL ALL");
    alice.send((0..9).map(|n| format!("PRIVMSG #dev :row {n}\r\n")).collect::<String>());
    let all = page(&alice, "LATEST #dev * 100");
    assert_eq!(all.len(), 5 + 1 + 2 + 9);

    for (place, line) in all.iter().enumerate() {
        let (earlier, later) = (&all[..place], &all[place + 1..]);
        for reference in references(line) {
            let get = |verb| {
                page(&alice, &format!("{verb} #dev {reference} 3"))
                    .iter()
                    .map(references)
                    .collect::<Vec<_>>()
            };
            let expected = |lines: &[Line]| lines.iter().map(references).collect::<Vec<_>>();
            assert_eq!(get("BEFORE"), expected(&earlier[place.saturating_sub(3)..]), "{place}");
            assert_eq!(get("AFTER"), expected(&later[..later.len().min(3)]), "{place}");
        }
    }
    assert_eq!(page(&alice, "AFTER #dev timestamp=0001-01-01T00:00:00.000Z 100").len(), all.len());
    let [id, _] = references(&all[12]);
    let [last, _] = references(&all[16]);
    assert_eq!(words(&page(&alice, &format!("AROUND #dev {id} 3"))), ["row 3", "row 4", "row 5"]);
    assert_eq!(words(&page(&alice, &format!("AROUND #dev {last} 3"))), ["row 6", "row 7", "row 8"]);
    assert_eq!(words(&page(&alice, &format!("BETWEEN #dev {last} {id} 2"))), ["row 6", "row 7"]);
    assert_eq!(words(&page(&alice, &format!("LATEST #dev {id} 2"))), ["row 7", "row 8"]);
}

#[test]
fn a_client_anchored_on_its_own_offline_line_gets_what_came_after_and_the_reader_is_told_its_age() {
    let network = plain_node();
    let bob = network.irc_with_caps("bob", "server-time").join("#dev");
    bob.send("PRIVMSG #dev :meanwhile");
    let mut node =
        Node::spawn(Config { clock: Some("-2h".into()), ..Config::with("skip_dag_sync = false") });
    let alice = node.irc_with_caps("alice", FETCHES).join("#dev");
    alice.send("PRIVMSG #dev :meet in ten minutes\r\nPRIVMSG #dev :by the bridge");
    let anchors = references(&parse(&alice.expect("PRIVMSG #dev :by the bridge")));
    node.kill();
    node.config = Config::with("skip_dag_sync = false").peer(&network);
    node.start();

    bob.expect(":by the bridge");
    let lines = bob.lines();
    let notices: Vec<_> =
        (0..lines.len()).filter(|&at| lines[at].contains("written earlier")).collect();
    let [at] = notices[..] else { panic!("expected one notice: {lines:#?}") };
    assert!(
        lines[at].contains("NOTICE #dev :") && lines[at].contains("2 hours ago"),
        "{}",
        lines[at]
    );
    assert!(lines[at + 1].ends_with(":meet in ten minutes"));
    let fetched = page(&network.irc_with_caps("carol", FETCHES), "LATEST #dev * 3");
    assert_eq!(
        Vec::from_iter(fetched.iter().map(|line| line.verb.as_str())),
        ["NOTICE", "PRIVMSG", "PRIVMSG"]
    );

    let alice = node.irc_with_caps("alice", FETCHES).join("#dev");
    for anchor in anchors {
        crate::support::wait_until("it has synced", || {
            words(&page(&alice, &format!("AFTER #dev {anchor} 9"))) == ["meanwhile"]
        });
    }
    assert_eq!(page(&alice, "LATEST #dev * 9")[1].tag("msgid"), fetched[2].tag("msgid"));
}

#[test]
fn a_client_that_is_not_told_times_is_told_that_a_replay_is_old() {
    let node = node_holding(
        Config::default(),
        &chain(3, ["one", "two"].map(|it| content("#dev", "bob", it))),
    );
    for (user, caps, notices) in [("alice", "", 1), ("carol", "server-time", 0)] {
        let client = node.irc_with_caps(user, caps).join("#dev");
        client.expect(":two");
        assert_eq!(client.seen("written earlier").len(), notices, "{caps}");
    }
}

#[test]
fn clients_are_told_when_the_size_limit_bites() {
    let events = chain(1, (0..700).map(|n| content("#flood", "eve", &format!("{n:02000}"))));
    let node = node_holding(Config::with("history.max_mib = 1"), &events);
    node.irc("alice").expect("The history reached its size limit");
    let mut bot = node.socket();
    bot.call("message.subscribe", serde_json::json!({}));
    assert_eq!(bot.line()["method"], "message.overflow");
    node.expect_log("history.max_mib");
}

#[test]
fn a_late_message_comes_after_the_last_time_that_a_client_saw_in_any_conversation() {
    let source = node_holding(Config::default(), &chain(2, [content("#other", "bob", "late")]));
    let mut node = plain_node();
    let alice = node.irc_with_caps("alice", FETCHES).join("#dev");
    alice.send("PRIVMSG #dev :its last");
    let [_, last_seen] = references(&parse(&alice.expect("PRIVMSG #dev :its last")));
    node.terminate();
    node.config = Config::default().peer(&source);
    node.start();
    node.irc("carol").join("#other").expect(":late");
    let caught_up =
        page(&node.irc_with_caps("alice", FETCHES), &format!("AFTER #other {last_seen} 9"));
    assert_eq!(words(&caught_up).last(), Some(&"late"));
}

#[test]
fn a_much_older_line_within_a_replay_gets_a_notice_of_its_own() {
    let source = node_holding(Config::default(), &chain(9, [content("#dev", "bob", "older")]));
    let node =
        node_holding(Config::default().peer(&source), &chain(1, [content("#dev", "bob", "old")]));
    node.irc("carol").join("#dev").expect(":older");
    let alice = node.irc("alice").join("#dev");
    alice.expect(":older");
    assert_eq!(alice.seen("written earlier").len(), 2);
}

/// Each takes 64 lines.
fn tall_messages(count: usize) -> Vec<Event> {
    chain(1, (0..count).map(|n| content("#dev", "bob", &format!("{}end {n}.", "a\n".repeat(63)))))
}

#[test]
fn a_page_of_tall_multiline_batches_is_full_up_to_the_announced_limit_and_skips_none_beyond() {
    let node = node_holding(Config::default(), &tall_messages(200));
    let alice = node.irc_with_caps("alice", &format!("{FETCHES} draft/multiline")).join("#dev");
    let ends = |lines: &[Line]| words(lines).iter().filter(|it| it.starts_with("end ")).count();
    let page = |request: &str| {
        let lines = page(&alice, request).into_iter();
        lines.filter(|line| line.params.len() > 1).collect::<Vec<_>>()
    };
    alice.expect(" CHATHISTORY=100 ");
    node.irc_with_caps("bob", FETCHES).expect(" CHATHISTORY=1000 ");
    assert_eq!(ends(&page("LATEST #dev * 100")), 100);
    let newest = page("LATEST #dev * 1000");
    assert!((100..200).contains(&ends(&newest)), "{}", ends(&newest));
    let first = newest.iter().find(|line| line.verb == "BATCH").unwrap();
    let rest = page(&format!("BEFORE #dev {} 1000", references(first)[0]));
    assert_eq!(ends(&newest) + ends(&rest), 200);
}

#[test]
fn a_backlog_of_tall_messages_is_written_in_parts() {
    let node = node_holding(Config::default(), &tall_messages(100));
    node.irc("bob").join("#dev").expect("end 99.");
    let mut alice = Passive::join(&node, "alice", "#dev");
    let first_part = alice.read_until("seen-1");
    assert!(first_part.concat().len() < 140 << 10, "{} lines", first_part.len());
    alice.read_until("end 99.");
}
