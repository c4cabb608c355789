//! `darkirc send` and `tail`, and the methods behind them.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::sync::mpsc::{Receiver, sync_channel};

use serde_json::{Value, json};

use crate::support::*;

const VAULT: &str = "channel.'#vault'.secret = '4vJ9JU1bJJE96FWSJKvHsmmFADCg4gpZQff4P3bkLKi'\n";

/// A running `darkirc tail`, whose output is read only as the test asks for it.
struct Tail {
    process: KillOnDrop,
    lines: Receiver<String>,
}

impl Tail {
    fn begin(node: &Node, words: &str) -> Self {
        let mut child = node.begin(&format!("tail {words}"), "");
        let (output, (sender, lines)) = (child.stdout.take().unwrap(), sync_channel(0));
        let mut output = BufReader::new(output).lines().map_while(Result::ok);
        std::thread::spawn(move || output.try_for_each(|line| sender.send(line)));
        Self { process: KillOnDrop(child), lines }
    }

    #[track_caller]
    fn line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).unwrap()
    }

    #[track_caller]
    fn next(&self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }
}

fn texts(page: &Value) -> Vec<&str> {
    page["messages"].as_array().unwrap().iter().map(|it| it["text"].as_str().unwrap()).collect()
}

fn history(node: &Node, target: &str) -> Value {
    node.socket().call("message.history", json!({"target": target}))
}

fn say(socket: &mut Socket, target: &str, text: &str) -> Value {
    socket.call("message.send", json!({"target": target, "text": text}))["records"][0].take()
}

fn on_port(node: &Node, method: &str, params: Value) -> Value {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, node.rpc_port.number())).unwrap();
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    // A node that has too many clients hangs up at once.
    let _ = stream.write_all(format!("{request}\n").as_bytes());
    serde_json::from_str(&BufReader::new(stream).lines().next().unwrap().unwrap()).unwrap()
}

#[test]
fn the_exit_status_tells_how_far_a_message_has_come() {
    let mut node = Node::new(Config::default());
    node.write_config();
    node.run("send #dev lost").ends(3, "no node answers");
    node.start();
    node.run("send #dev one").ends(0, "");
    let late = node.run("send #dev two --wait delivered --timeout 0.1 --json");
    let late = late.ends(5, "(no peers). The message stays queued").json();
    assert_eq!((&late["outcome"], &late["duplicate"]), (&json!("timeout"), &json!(false)));

    let cancelled = node.begin("send #gone x --wait delivered", "");
    let record = poll(|| {
        on_port(&node, "delivery.list", json!({"target": "#gone"}))["result"].get(0).cloned()
    });
    let id = json!({"id": record.unwrap()["msgid"]});
    assert_eq!(node.socket().call("message.cancel", id.clone())["state"], "cancelled");
    Ran::of(cancelled).ends(6, "cancelled");
    let found = node.socket().call("message.get", id);
    assert_eq!((&found["message"], &found["record"]["state"]), (&Value::Null, &json!("cancelled")));

    let waiting =
        node.begin("send #dev --wait delivered --timeout 2m", "\u{feff}three\r\nfour\r\n");
    wait_until("it is taken on", || texts(&history(&node, "#dev")).len() == 3);
    let peer = Node::spawn(Config::default().peer(&node));
    let msgid = Ran::of(waiting).ends(0, "").out;
    wait_until("all have come", || texts(&history(&peer, "#dev")) == ["one", "two", "three\nfour"]);
    let found = node.socket().call("message.get", json!({"id": msgid}));
    assert_eq!(
        (&found["message"]["from"], &found["record"]["state"]),
        (&json!("anon"), &json!("delivered"))
    );
    node.run("send #dev five --wait confirmed --timeout 0.3").ends(5, "not confirmed");
}

#[test]
fn a_message_is_confirmed_and_received_and_forgetting_erases_its_request() {
    let config = || Config::with("chat.receipt_delay_secs = 0");
    let relay = Node::spawn(config());
    let bob = Node::spawn(config().peer(&relay));
    let alice = Node::spawn(config().peer(&relay).peer(&bob));
    wait_until("they are connected", || alice.peer_count() == 2 && bob.peer_count() == 2);
    // On a loaded machine an echo can be late, and that message then stays unconfirmed.
    let send = || alice.run("send #dev hi --wait confirmed --timeout 5 --json");
    let sent =
        poll(|| Some(send()).filter(|ran| ran.code == 0)).expect("none was confirmed").json();
    assert_eq!(sent["records"][0]["confirmed"], true);

    let (inviter, guest) = (alice.irc("alice"), bob.irc("bob"));
    inviter.send("PRIVMSG KeyServ :INVITE bob");
    let invite = inviter.expect("darkirc1");
    let invite = invite.split(' ').find(|word| word.starts_with("darkirc1")).unwrap();
    guest.send(format!("PRIVMSG KeyServ :ACCEPT {invite} alice"));
    inviter.expect("with bob is ready");
    let sent = alice.run("send bob psst --wait received --key k --json").ends(0, "").json();
    assert_eq!(sent["records"][0]["received"], true);
    let message = Tail::begin(&bob, "--private --json --after start").next();
    assert_eq!([&message["from"], &message["text"]], ["alice", "psst"]);

    inviter.send("PRIVMSG KeyServ :FORGET bob");
    inviter.expect("Forgot bob");
    alice.run("send bob psst --key k").ends(4, "cancelled or forgotten");
}

#[test]
fn bad_input_and_whatever_could_leave_in_the_clear_is_not_sent() {
    let mut node = Node::spawn(Config::with(VAULT));
    let long = "x".repeat((16 << 10) + 1);
    for (input, why) in
        [(&b"\r\n"[..], "no text"), (b"\xff\xfeh\0", "UTF-8"), (long.as_bytes(), "16 KiB")]
    {
        Ran::of(node.begin("send #dev", input)).ends(1, why);
    }
    for (words, code, why) in [
        ("send nobody hi", 4, "need a contact"),
        ("send #vualt hi --private", 4, "public channel"),
        ("send #vault hi --wait received", 4, "only an invited contact"),
        ("send #dev 4vJ9JU1bJJE96FWSJKvHsmmFADCg4gpZQff4P3bkLKi", 4, "secret key"),
        ("send #dev hi --nick a:b", 4, "a nick has"),
        ("send #dev hi --timeout soon", 2, "expected seconds"),
        ("send #dev hi --rpc-listen tcp://127.0.0.1:1", 3, "is not the one at"),
        ("sned #dev", 2, "'send'"),
        ("tail nobody", 4, "neither a contact nor a channel"),
        ("tail --after 9-none", 4, "no message has that id"),
    ] {
        node.run(words).ends(code, why);
    }
    let mut socket = node.socket();
    socket.call("message.subscribe", json!({"target": "#vault"}));
    node.config.toml = VAULT.replace("#vault", "#next");
    node.write_config();
    node.run("send #next hi").ends(4, "not loaded yet");
    node.signal("HUP");
    assert_eq!(socket.line()["method"], "message.ended");
    node.run("send #vault hi").ends(4, "secret has left the config");
    assert!(node.delivery_states().is_empty());
}

#[test]
fn a_retry_with_its_key_is_no_second_message_even_after_a_kill() {
    let mut node = Node::spawn(Config::with(VAULT));
    let text = "quartz ".repeat(100);
    let send = |node: &Node| {
        Ran::of(node.begin("send #vault --key topaz --json", &text)).ends(0, "").json()
    };
    let first = send(&node);
    node.restart();
    let again = send(&node);
    assert_eq!([&first["duplicate"], &again["duplicate"]], [false, true]);
    assert_eq!(first["records"], again["records"]);
    node.run("send #vault other --key topaz").ends(4, "key was used for another");
    assert_eq!(
        (node.delivery_states().len(), texts(&history(&node, "#vault")).concat()),
        (2, text)
    );
    let grep = Command::new("grep")
        .args(["-raqE", "quartz|topaz|#vault"])
        .arg(node.home().join("db"))
        .status();
    assert_eq!(grep.unwrap().code(), Some(1));
}

#[test]
fn a_send_without_a_reply_is_not_called_unsent_and_a_wait_goes_on_after_a_hang_up() {
    let node = Node::new(Config::default());
    node.write_config();
    fs::create_dir(node.home().join("db")).unwrap();
    let listener = UnixListener::bind(node.home().join("db/darkirc_rpc.sock")).unwrap();
    let send = node.begin("send #dev hi", "");
    BufReader::new(listener.accept().unwrap().0).lines().next();
    Ran::of(send).ends(7, "with the same --key");

    let mut send = node.begin("send #dev hi --wait delivered", "");
    listener.set_nonblocking(true).unwrap();
    for (method, outcome) in [("message.send", "timeout"), ("message.wait", "reached")] {
        let accepted = poll(|| {
            assert!(send.try_wait().unwrap().is_none(), "it gave up");
            listener.accept().ok()
        });
        let (stream, _) = accepted.unwrap();
        assert!(BufReader::new(&stream).lines().next().unwrap().unwrap().contains(method));
        let records = json!([{"msgid": "a", "short_id": "a"}]);
        writeln!(&stream, "{}", json!({"result": {"outcome": outcome, "records": records}}))
            .unwrap();
    }
    assert_eq!(Ran::of(send).ends(0, "").out, "a\n");
}

#[test]
fn tail_neither_skips_nor_repeats_for_a_slow_reader_a_restart_or_a_resume() {
    let mut node = Node::spawn(Config::default());
    let (mut socket, text) = (node.socket(), |n: usize| format!("{n:0400}"));
    let before = say(&mut socket, "#a", "before");
    let tail = Tail::begin(&node, &format!("--json --after {}", before["msgid"].as_str().unwrap()));
    // More than the pipe and the socket hold.
    for line in 0..20 {
        let lines: Vec<_> = (0..40).map(|n| text(line * 40 + n)).collect();
        say(&mut socket, ["#a", "#b"][line % 2], &lines.join("\n"));
    }
    let mut seen: Vec<_> = (0..10).map(|_| tail.next()).collect();
    node.restart();
    say(&mut node.socket(), "#a", &text(800));
    seen.extend((10..=800).map(|_| tail.next()));
    for (n, message) in seen.iter().enumerate() {
        assert_eq!(message["text"].as_str().unwrap().trim_end(), text(n));
    }
    let resumed =
        Tail::begin(&node, &format!("#a --json --after {}", seen[758]["id"].as_str().unwrap()));
    assert_eq!([resumed.next(), resumed.next()], [seen[759].clone(), seen[800].clone()]);
}

#[test]
fn a_subscriber_starts_at_the_present_and_its_ids_outlast_a_kill() {
    let mut node = Node::spawn(Config::default());
    let (mut socket, irc) = (node.socket(), node.irc("alice").join("#dev"));
    say(&mut node.socket(), "#dev", "old");
    socket.call("message.subscribe", json!([]));
    irc.send("PRIVMSG #dev :\x01ACTION waves\x01");
    let message = socket.line()["params"][0].take();
    node.restart();
    assert_eq!([&message["kind"], &message["text"]], ["action", "waves"]);
    assert_eq!(node.socket().call("message.get", json!({"id": message["id"]}))["message"], message);
}

#[test]
fn tail_escapes_what_steers_a_terminal_and_marks_nothing_read_unasked() {
    let writer = Node::spawn(Config::with(VAULT));
    let node = Node::spawn(Config::with(VAULT).peer(&writer));
    let text = "a\u{1b}[2J\u{9b}\u{2028}\nb";
    say(&mut writer.socket(), "#vault", text);
    let line = Tail::begin(&node, "--json --after start").line();
    assert!(line.is_ascii() && !line.contains('\u{1b}'), "{line}");
    assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["text"], text);

    let marker = || {
        let irc = node.irc_with_caps("darkirc-bot", "draft/read-marker draft/chathistory");
        irc.join("#vault").expect("MARKREAD #vault")
    };
    assert!(marker().ends_with('*'));
    let mut tail = Tail::begin(&node, "#vault --after start --mark-read");
    assert!(tail.line().ends_with(" #vault <anon> a\\u{1b}[2J\\u{9b}\u{2028}\\nb"));
    wait_until("it is read", || marker().contains("timestamp="));
    assert!(tail.process.0.try_wait().unwrap().is_none());
}

#[test]
fn history_pages_both_ways_and_records_are_filtered() {
    let node = Node::spawn(Config::default());
    let mut socket = node.socket();
    let sent = ["1", "2", "3"].map(|text| say(&mut socket, "#dev", text));
    let reply = json!({"target": "#dev", "text": "4", "reply_to": sent[0]["msgid"]});
    socket.call("message.send", reply);
    say(&mut socket, "#other", "5");
    let mut page = |params| socket.call("message.history", params);
    let newest = page(json!({"target": "#DEV", "limit": 2}));
    assert_eq!((texts(&newest), &newest["more"]), (vec!["3", "4"], &json!(true)));
    assert_eq!(newest["messages"][1]["parent"], sent[0]["msgid"]);
    let older =
        page(json!([{"target": "#dev", "limit": 2, "before": newest["messages"][0]["id"]}]));
    assert_eq!((texts(&older), &older["more"]), (vec!["1", "2"], &json!(false)));
    assert_eq!(
        texts(&page(json!({"target": "#dev", "limit": 2, "after": sent[0]["short_id"]}))),
        ["2", "3"]
    );

    for (filter, count) in [
        (json!({}), 5),
        (json!({"target": "#DEV"}), 4),
        (json!({"msgid": sent[1]["short_id"]}), 1),
        (json!({"state": "delivered"}), 0),
        (json!({"since_ms": u64::MAX}), 0),
    ] {
        assert_eq!(
            on_port(&node, "delivery.list", filter)["result"].as_array().unwrap().len(),
            count
        );
    }
    assert_eq!(
        on_port(&node, "delivery.list", json!({"limit": 1}))["result"][0]["target"],
        "#other"
    );
    for (method, params, code) in [
        ("delivery.list", json!({"traget": "#dev"}), -32602),
        ("message.send", json!({"target": "#dev", "text": "x", "kye": "k"}), -32602),
        ("message.send", json!({"target": "#dev", "text": "x", "timeout_secs": -1}), -32602),
        ("message.history", json!({"target": "#dev", "limit": 1001}), -32602),
        ("message.get", json!({"id": "00".repeat(32)}), -32002),
    ] {
        assert_eq!(socket.ask(method, params)["error"]["code"], code, "{method}");
    }
}

#[test]
fn the_port_has_no_message_methods_and_cannot_crowd_the_owner_out() {
    let node = Node::spawn(Config::default());
    let socket = node.home().join("db/darkirc_rpc.sock");
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for method in ["send", "wait", "cancel", "get", "history", "mark_read", "subscribe"] {
        let reply =
            on_port(&node, &format!("message.{method}"), json!({"target": "#dev", "text": "x"}));
        assert_eq!(reply["error"]["code"], -32001);
    }
    assert_eq!(node.rpc("node.status").get("connections"), None);
    let crowd = [(); 32]
        .map(|()| TcpStream::connect((Ipv4Addr::LOCALHOST, node.rpc_port.number())).unwrap());
    assert!(BufReader::new(&crowd[31]).lines().next().unwrap().unwrap().contains("too many"));
    node.run("send #dev hi").ends(0, "");
}

#[test]
fn owner_only_closes_the_port_and_whoever_else_listens_there_is_told_nothing() {
    let mut node = Node::spawn(Config::with("rpc.owner_only = true"));
    for method in ["ping", "delivery.list", "node.status", "dnet.switch", "dnet.subscribe_events"] {
        assert_eq!(on_port(&node, method, json!([]))["error"]["code"], -32001);
    }
    assert_eq!(node.socket().call("delivery.list", json!([])), json!([]));
    assert!(node.run("status").ends(0, "").out.contains("Peers:"));
    assert!(node.terminate().success() && !node.home().join("db/darkirc_rpc.sock").exists());

    let other = TcpListener::bind((Ipv4Addr::LOCALHOST, node.rpc_port.number())).unwrap();
    other.set_nonblocking(true).unwrap();
    node.run("status --check").ends(1, "no node answers");
    node.config = Config::default();
    node.write_config();
    node.run("send #dev hi").ends(3, "no node answers");
    node.run("tail").ends(3, "no node answers");
    assert_eq!(other.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_long_path_and_a_broken_config_hide_no_node_and_a_missing_socket_stops_none() {
    let mut node = Node::new(Config::default());
    let datastore = node.home().join("long".repeat(40));
    node.config.toml = format!("datastore = {datastore:?}\nrpc.owner_only = true");
    node.start();
    let config = fs::read_to_string(node.config_path()).unwrap();
    fs::write(node.config_path(), format!("autojoin = [\n{config}\n[oops")).unwrap();
    node.run("send #dev hi").ends(0, "");
    assert_eq!(Tail::begin(&node, "--json --after start").next()["text"], "hi");
    assert_eq!(node.run("status --json").json()["undelivered"][0]["target"], "#dev");

    node.terminate();
    fs::create_dir(datastore.join("darkirc_rpc.sock")).unwrap();
    node.start();
    node.expect_log("which `darkirc send` and `tail` need");
}

#[test]
fn the_man_page_and_the_completions_have_the_subcommands_and_their_flags() {
    let node = Node::new(Config::default());
    for what in ["man", "bash", "fish", "zsh"] {
        let output = node.run(&format!("--generate {what}")).out.replace('\\', "");
        for word in ["send", "tail", "reply-to", "mark-read", "json"] {
            assert!(output.contains(word), "{what} lacks {word}");
        }
    }
}
