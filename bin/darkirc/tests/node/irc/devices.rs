//! Several clients of one user.

use super::*;

fn attach(node: &Node, login: &str, caps: &str) -> Irc {
    let irc = Irc::connect(node.irc_port.number());
    irc.send(format!("CAP REQ :{caps}\r\nCAP END\r\nNICK alice\r\nUSER {login} 0 * :x"));
    irc.join("#dev")
}

fn leave(irc: Irc) {
    irc.send("QUIT");
    crate::support::wait_until("it has left", || irc.is_closed());
}

/// What a client is shown up to a line that is said now.
fn replayed(node: &Node, irc: &Irc) -> Vec<String> {
    let marker = format!("marker {}", rand::random::<u32>());
    node.irc_with_caps("bob", "no-history").join("#dev").send(format!("PRIVMSG #dev :{marker}"));
    acknowledge(irc, &marker);
    texts(irc).into_iter().filter(|text| !text.starts_with("marker")).collect()
}

#[test]
fn each_device_gets_what_it_missed_whether_it_has_a_name_or_is_another_program() {
    for [laptop, phone] in [
        [("alice@laptop", "batch"), ("alice@phone", "batch")],
        [("alice", "batch server-time"), ("alice", "multi-prefix")],
    ] {
        let mut node = plain_node();
        let join = |node: &Node, (login, caps)| attach(node, login, caps);
        leave(join(&node, phone));
        let here = join(&node, laptop);
        here.send("PRIVMSG #dev :typed on the laptop");
        node.irc("carol").join("#dev").send("PRIVMSG #dev :missed");
        acknowledge(&here, ":missed");
        node.restart();

        let mut missed = replayed(&node, &join(&node, phone));
        missed.sort();
        assert_eq!(missed, ["missed", "typed on the laptop"], "{phone:?}");
        assert!(replayed(&node, &join(&node, laptop)).is_empty(), "{laptop:?}");
    }
}

#[test]
fn a_new_device_gets_recent_history_and_a_client_that_has_changed_gets_no_repeats() {
    let events = chain(1, (0..250).map(|n| content("#dev", "bob", &format!("line-{n}."))));
    let node = node_holding(Config::default(), &events);
    acknowledge(&attach(&node, "alice", "batch"), "line-249.");
    let recent = replayed(&node, &attach(&node, "alice@phone", "batch"));
    assert_eq!((recent.len(), recent[0].as_str()), (100, "line-150."));
    assert!(replayed(&node, &attach(&node, "alice", "batch server-time")).is_empty());
}

#[test]
fn devices_share_their_users_read_marker_and_messages() {
    let node = plain_node();
    let [laptop, phone] =
        ["alice@laptop", "alice@phone"].map(|it| attach(&node, it, "draft/read-marker"));
    laptop
        .send("PRIVMSG #dev :from the laptop\r\nMARKREAD #dev timestamp=2026-01-02T03:04:05.678Z");
    phone.expect("MARKREAD #dev timestamp=2026-01-02T03:04:05.678Z");
    phone.send("PRIVMSG DeliveryServ :CANCEL ALL");
    phone.expect("Cancelled 1 message");
}

#[test]
fn a_device_that_talks_while_the_clock_is_ahead_still_gets_what_that_clock_hid() {
    let mut node = plain_node();
    leave(attach(&node, "alice@phone", "batch"));
    let carol = node.irc_with_caps("carol", "echo-message").join("#dev");
    carol.send("PRIVMSG #dev :missed");
    carol.expect("PRIVMSG #dev :missed");
    node.terminate();
    node.config.clock = Some("+3d".into());
    node.start();
    assert!(replayed(&node, &attach(&node, "alice@phone", "batch")).is_empty());
    node.kill();
    node.config.clock = None;
    node.start();
    assert_eq!(replayed(&node, &attach(&node, "alice@phone", "batch")), ["missed"]);
}
