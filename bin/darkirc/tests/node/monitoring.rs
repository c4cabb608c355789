//! `darkirc status` as a health check, and the metrics.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use serde_json::json;

use crate::support::*;

fn get(port: &Port, path: &str) -> String {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port.number())).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// The setting that serves metrics on `port`.
pub fn metrics_on(port: &Port) -> String {
    format!("metrics.listen = 'tcp://127.0.0.1:{port}'")
}

pub fn gauge(port: &Port, name: &str) -> i64 {
    let (text, label) = (get(port, "/metrics"), format!("darkirc_{name} "));
    text.lines().find_map(|line| line.strip_prefix(&label)).unwrap().parse().unwrap()
}

/// The lines of a scrape, in an order that does not vary.
fn scrape(port: &Port) -> Vec<String> {
    let mut lines: Vec<_> = get(port, "/metrics").lines().map(str::to_owned).collect();
    // Handshakes give whole seconds, so this can flicker between 0 and 1.
    lines.retain(|line| !line.starts_with("darkirc_clock_skew_seconds "));
    lines.sort();
    lines
}

#[test]
fn the_check_and_the_log_follow_the_peers() {
    let mut peer = Node::new(Config::default());
    let node = Node::spawn(Config::default());
    let status = node.run("status --json --check").ends(8, "cannot deliver: no peers").json();
    assert_eq!([&status["version"], &status["route"]], [env!("CARGO_PKG_VERSION"), "direct"]);
    assert!(status["uptime_secs"].as_u64().unwrap() < 600);
    assert_eq!((&status["can_deliver"], &status["connections"]), (&json!(false), &json!([])));

    peer.config = Config::default().peer(&node);
    peer.start();
    wait_until("it is healthy", || node.run("status --check").code == 0);
    assert_eq!(peer.run("status --json").json()["connections"][0]["url"], node.url());
    assert!(!node.log().contains("Lost every peer"));
    peer.terminate();
    node.expect_log("Lost every peer");
    node.run("status --check").ends(8, "no peers");
    assert!(!peer.log().contains("Lost every peer"), "a node that stops has lost nothing");
    peer.start();
    node.expect_log("Connected to a peer again");
}

#[test]
fn peers_do_not_make_a_node_healthy_that_cannot_use_them() {
    let strict = Node::spawn(Config::with("delivery.send = 'strict'"));
    let _peer = Node::spawn(Config::default().peer(&strict));
    wait_until("they are connected", || strict.rpc("node.status")["peers"] == 1);
    strict.run("status --check").ends(8, "cannot deliver: send = \"strict\" needs Tor");
}

#[test]
fn a_wrong_clock_fails_the_check_and_shows_in_the_metrics() {
    let (port, peer) = (Port::reserve(), Node::spawn(Config::default()));
    let config = Config::with(metrics_on(&port)).peer(&peer);
    let node = Node::spawn(Config { clock: Some("+5m".into()), ..config });
    wait_until("they are connected", || gauge(&port, "peers") == 1);
    node.run("status --check").ends(8, "ahead of your peers'");
    assert!((270..330).contains(&gauge(&port, "clock_skew_seconds")));
    assert_eq!(gauge(&port, "can_deliver"), 0);
}

#[test]
fn the_route_is_told() {
    let port = Port::reserve();
    let proxy = format!("socks5://127.0.0.1:{port}");
    for (profiles, route) in [("'tor'", "tor"), ("'tor', 'tcp'", "mixed"), ("'i2p'", "proxy")] {
        let node = Node::spawn(Config::with(format!(
            "[net]\nactive_profiles = [{profiles}]\ntor_socks5_proxy = '{proxy}'\ni2p_socks5_proxy = '{proxy}'"
        )));
        assert_eq!(node.run("status --json").json()["route"], route);
    }
}

#[test]
fn metrics_follow_the_peers_and_do_not_move_when_the_user_writes() {
    let port = Port::reserve();
    let mut node = Node::new(Config::with(metrics_on(&port)));
    node.write_config();
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, port.number())).unwrap();
    node.run("--check-config").ends(1, "metrics.listen: can't listen");
    node.run("").ends(1, "metrics.listen: can't listen");
    drop(taken);
    node.start();
    let _idle =
        [(); 20].map(|()| TcpStream::connect((Ipv4Addr::LOCALHOST, port.number())).unwrap());
    assert!(get(&port, "/").starts_with("HTTP/1.1 404"));
    let has = |lines: &[String], line: &str| lines.iter().any(|it| it == line);
    let alone = scrape(&port);
    for line in ["HTTP/1.1 200 OK", "darkirc_peers 0", "darkirc_can_deliver 0", "# EOF"] {
        assert!(has(&alone, line), "{alone:?}");
    }
    node.run("send #dev waits").ends(0, "");
    assert_eq!(scrape(&port), alone);

    let _peer = Node::spawn(Config::default().peer(&node));
    let joined =
        poll(|| Some(scrape(&port)).filter(|it| has(it, "darkirc_can_deliver 1"))).unwrap();
    assert!(has(&joined, "darkirc_connections{session=\"inbound\"} 1"), "{joined:?}");
    node.run("send #dev leaves --wait delivered").ends(0, "");
    assert_eq!(scrape(&port), joined);
    assert!(!joined.concat().contains("127.0.0.1"));
}
