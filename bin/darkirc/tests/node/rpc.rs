//! JSON-RPC.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};

use serde_json::{Value, json};

use crate::support::*;

struct Client(BufReader<TcpStream>);

impl Client {
    fn connect(node: &Node) -> Self {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, node.rpc_port.number())).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    /// `Null` once the node has hung up.
    fn next(&mut self) -> Value {
        let mut line = String::new();
        if let Err(error) = self.0.read_line(&mut line) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
        serde_json::from_str(&line).unwrap_or_default()
    }

    fn ask(&mut self, line: &str) -> Value {
        let _ = self.0.get_mut().write_all(format!("{line}\n").as_bytes());
        self.next()
    }

    fn call(&mut self, method: &str) -> Value {
        self.call_with(method, json!([]))
    }

    fn call_with(&mut self, method: &str, params: Value) -> Value {
        let request = json!({"jsonrpc": "2.0", "id": "x", "method": method, "params": params});
        self.ask(&request.to_string())
    }

    /// Subscribes as DarkFi's monitors do. The next line answers a ping, so they got no answer.
    fn monitor(node: &Node, feed: &str) -> Self {
        let mut client = Self::connect(node);
        let subscribe =
            json!({"jsonrpc": "2.0", "id": 1, "method": format!("{feed}.subscribe_events")});
        let ping = json!({"jsonrpc": "2.0", "id": 2, "method": "ping"});
        assert_eq!(client.ask(&format!("{subscribe}\n{ping}"))["result"], "pong");
        assert_eq!(
            Self::connect(node).call_with(&format!("{feed}.switch"), json!([true]))["result"],
            true
        );
        client
    }

    /// The `info` of the next event of this name.
    fn event(&mut self, name: &str) -> Value {
        self.events_until(|event| event["event"] == name).pop().unwrap()["info"].take()
    }

    fn events_until(&mut self, is_last: impl Fn(&Value) -> bool) -> Vec<Value> {
        let mut events = Vec::new();
        while !events.last().is_some_and(&is_last) {
            let mut notification = self.next();
            assert_eq!(notification["method"], "dnet.subscribe_events");
            events.push(notification["params"][0].take());
        }
        events
    }
}

#[test]
fn the_methods_report_peers_events_and_deliveries() {
    let first = Node::spawn(Config::default());
    let node = Node::spawn(Config::default().peer(&first));
    wait_until("they are connected", || node.peer_count() == 1);
    let mut client = Client::connect(&node);
    assert_eq!(client.call("ping"), json!({"jsonrpc": "2.0", "id": "x", "result": "pong"}));
    let channel = &node.rpc("p2p.get_info")["channels"][0];
    assert_eq!((&channel["url"], &channel["session"]), (&json!(first.url()), &json!("manual")));

    assert_eq!(client.call("delivery.subscribe")["result"], true);
    let irc = node.irc("alice").join("#dev");
    irc.send("PRIVMSG #dev :héllo  wörld");
    let updates = std::iter::repeat_with(|| client.next());
    let mut updates = updates.inspect(|update| assert_eq!(update["method"], "delivery.update"));
    let update = updates.find(|update| update["params"][0]["state"] == "delivered").unwrap();
    let id = update["params"][0]["event_id"].as_str().unwrap();
    assert_eq!(node.rpc("delivery.list")[0]["event_id"], id);
    let event = &node.rpc("eventgraph.get_info")["eventgraph_info"]["dag"][id];
    // As darkirc 0.5.1 reports the same message.
    assert_eq!(event["content"], "118MH5cqp7mdYi4WAEPs7Kg8b6M7QCeYSZaqq");
    assert_eq!((&event["layer"], event["parents"].as_array().unwrap().len()), (&json!(1), 5));
}

#[test]
fn bad_requests_get_the_standard_errors_and_keep_the_connection() {
    let node = Node::spawn(Config::with("rpc.rpc_disabled_methods = ['p2p.get_info']"));
    let mut client = Client::connect(&node);
    for (line, code) in [
        ("{", -32700),
        (&"[".repeat(10_000), -32700),
        ("[]", -32600),
        (r#"{"id":1,"method":"ping"}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":{},"method":"ping"}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":1,"method":"pong"}"#, -32601),
        (r#"{"jsonrpc":"2.0","id":1,"method":"p2p.get_info"}"#, -32601),
        (r#"{"jsonrpc":"2.0","id":1,"method":"ping","params":[1]}"#, -32602),
    ] {
        assert_eq!(client.ask(line)["error"]["code"], code, "{line}");
    }
    let notification_then_request = "{\"jsonrpc\":\"2.0\",\"method\":\"ping\"}\r\n\n{\"jsonrpc\":\"2.0\",\"id\":7,\"method\":\"ping\"}";
    assert_eq!(client.ask(notification_then_request)["id"], 7);
}

#[test]
fn long_lines_browsers_and_too_many_clients_are_turned_away() {
    let node = Node::spawn(Config::default());
    for line in [&"x".repeat(16 << 10), "POST / HTTP/1.1\r"] {
        let mut client = Client::connect(&node);
        client.ask(line);
        assert_eq!(client.call("ping"), Value::Null);
    }
    let mut clients: Vec<_> = (0..16).map(|_| Client::connect(&node)).collect();
    assert_eq!(clients[15].call("ping")["result"], "pong");
    assert_eq!(Client::connect(&node).next()["error"]["message"], "too many connections");
    clients.pop();
    wait_until("there is room", || Client::connect(&node).call("ping")["result"] == "pong");
}

#[test]
fn the_monitor_sees_a_peer_and_its_frames_but_no_status() {
    let node = Node::spawn(Config::default());
    let (mut dnet, mut deg) = (Client::monitor(&node, "dnet"), Client::monitor(&node, "deg"));
    let mut peer = Node::spawn(Config::default().peer(&node));
    let connected = dnet.event("inbound_connected");
    let channel = &node.rpc("p2p.get_info")["channels"][0];
    assert_eq!(connected, json!({"addr": channel["url"], "channel_id": channel["id"]}));

    for (writer, nick) in [(&node, "alice"), (&peer, "bob")] {
        writer.irc(nick).join("#dev").send("PRIVMSG #dev :hello");
        wait_until("it is delivered", || writer.delivery_states() == ["delivered"]);
    }
    peer.kill();
    let events = dnet.events_until(|event| event["event"] == "inbound_disconnected");
    assert_eq!(events.last().unwrap()["info"], connected);
    for direction in ["send", "recv"] {
        let is_put =
            |it: &&Value| it["event"] == direction && it["info"]["cmd"] == "EventGraph::EventPut";
        let info = &events.iter().find(is_put).unwrap()["info"];
        assert_eq!(info["chan"], json!({"addr": channel["url"], "id": channel["id"]}));
        let seconds = info["time"].as_str().unwrap().parse::<u64>().unwrap() / 1_000_000_000;
        assert!(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs().abs_diff(seconds) < 600);
    }
    assert!(!Value::from(events).to_string().contains("Status"));
    assert_eq!(deg.call("ping")["result"], "pong", "it has had no event");
}

#[test]
fn the_monitor_sees_discovery_and_the_life_of_a_slot() {
    let mut host = Node::new(Config::default());
    let node = Node::spawn(Config::with(format!(
        "net.outbound_connections = 1\nnet.profiles.tcp.seeds = [{:?}]",
        host.url()
    )));
    let mut dnet = Client::monitor(&node, "dnet");
    let events = dnet.events_until(|event| event["info"]["state"] == "seed");
    assert!(events.last().unwrap()["info"]["attempt"].as_u64() >= Some(1));
    assert_eq!(dnet.event("outbound_peer_discovery")["state"], "wait");

    host.start();
    assert_eq!(dnet.event("outbound_slot_connecting"), json!({"slot": 0, "addr": host.url()}));
    let connected = dnet.event("outbound_slot_connected");
    let id = &node.rpc("p2p.get_info")["outbound_slots"][0];
    assert_eq!(connected, json!({"slot": 0, "addr": host.url(), "channel_id": id}));
    host.kill();
    assert!(dnet.event("outbound_slot_disconnected")["err"].is_string());
    assert_eq!(dnet.event("outbound_slot_sleeping"), json!({"slot": 0}));
}

#[test]
fn the_feed_is_silent_while_switched_off_and_refused_where_peers_are_hidden() {
    let node = Node::spawn(Config::default());
    let mut dnet = Client::monitor(&node, "dnet");
    assert_eq!(dnet.call_with("dnet.switch", json!([false]))["result"], true);
    let _peer = Node::spawn(Config::default().peer(&node));
    wait_until("they are connected", || node.peer_count() == 1);
    for params in [json!([]), json!(["on"]), json!([true, true])] {
        assert_eq!(dnet.call_with("dnet.switch", params)["error"]["code"], -32602);
    }
    assert_eq!(dnet.call_with("dnet.subscribe_events", json!([1]))["error"]["code"], -32602);

    for disabled in ["dnet.subscribe_events", "p2p.get_info", "delivery.list"] {
        let node = Node::spawn(Config::default().args(&["--rpc-disabled-methods", disabled]));
        assert_eq!(Client::connect(&node).call("dnet.subscribe_events")["error"]["code"], -32601);
        assert!(!node.log().contains("there is no method"));
    }
}
