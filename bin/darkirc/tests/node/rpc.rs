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
        self.ask(&json!({"jsonrpc": "2.0", "id": "x", "method": method}).to_string())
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
