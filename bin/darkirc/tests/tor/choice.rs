//! Which Tor a node takes when its config does not say, on a machine with no network at all.

use std::net::TcpListener;
use std::process::Command;

use serde_json::Value;

use crate::support::{BINARY, Config, Irc, KillOnDrop, Node, Trace, namespace, poll};

const BUILT_IN: &str = "The built-in Tor is starting";
const DAEMON: &str = "Using the Tor daemon at";

fn tor_node(more: &str) -> Node {
    Node::new(Config::with(format!(
        "[net]\nactive_profiles = ['tor']\nprofiles.tor.peers = ['tor://peer.onion:1']\n{more}"
    )))
}

/// Starts the node anew, and tells which Tor it has taken.
fn choice(node: &mut Node) -> &'static str {
    let earlier = node.log().len();
    node.restart();
    let taken = || [BUILT_IN, DAEMON].into_iter().find(|it| node.log()[earlier..].contains(it));
    poll(taken).expect("it names no Tor")
}

fn running_daemon() -> TcpListener {
    TcpListener::bind("127.0.0.1:9050").unwrap()
}

#[test]
fn a_datastore_takes_a_running_daemon_and_waits_for_it_when_it_is_down() {
    namespace::run_alone(|| {
        let (mut node, mut exposed, daemon) = (tor_node(""), tor_node(""), running_daemon());
        exposed.config = exposed.config.clone().args(&["--network-profiles=tor,tcp"]);
        assert_eq!([choice(&mut node), choice(&mut exposed)], [DAEMON; 2]);
        drop(daemon);
        assert_eq!([choice(&mut node), choice(&mut exposed)], [DAEMON; 2]);
        node.irc("alice").expect("net.tor_client = \"built-in\"");
        node.config = tor_node("tor_client = 'built-in'").config.clone();
        assert_eq!(choice(&mut node), BUILT_IN);
    });
}

#[test]
fn with_no_daemon_it_takes_the_built_in_tor_and_keeps_it_unless_a_proxy_is_named() {
    namespace::run_alone(|| {
        let mut node = tor_node("");
        assert_eq!(choice(&mut node), BUILT_IN);
        let daemon = running_daemon();
        assert_eq!(choice(&mut node), BUILT_IN);
        drop(daemon);
        assert_eq!(choice(&mut tor_node("tor_control = 'tcp://127.0.0.1:9051'")), DAEMON);
        node.config = node.config.clone().args(&["--tor-socks5-proxy=socks5://127.0.0.1:9050"]);
        assert_eq!(choice(&mut node), DAEMON);
    });
}

#[test]
fn one_command_starts_tor_on_a_fresh_machine() {
    namespace::run_alone(|| {
        let home = tempfile::tempdir().unwrap();
        let darkirc = || {
            let mut command = Command::new(BINARY);
            command.env_clear().env("HOME", home.path());
            command
        };
        let _node = KillOnDrop(darkirc().spawn().unwrap());
        let status = || darkirc().args(["status", "--json"]).output().unwrap().stdout;
        let status: Value = poll(|| serde_json::from_slice(&status()).ok()).unwrap();
        assert_eq!([&status["route"], &status["tor"]["client"]], ["tor", "built-in"]);
        Irc::register(6667, "alice", "").expect(BUILT_IN);
    });
}

#[test]
fn a_blocked_tor_is_explained_and_nothing_goes_around_it() {
    namespace::run_alone(|| {
        let direct = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = direct.local_addr().unwrap().port();
        let mut node = tor_node(&format!(
            "mixed_profiles = ['tcp']
             peers = ['tcp://127.0.0.1:{port}', 'tcp://peer.invalid:1']"
        ));
        Trace::attach(&mut node);
        node.start();
        let alice = node.irc("alice");
        alice.expect(BUILT_IN);
        assert!(alice.expect("Tor is stuck at").contains("net.tor_bridges"));
        // The command must not write over the trace.
        node.config.wrapper.clear();
        let status = node.run("status --check").ends(8, "no peers").out;
        assert!(status.contains("bootstrapped to 0%") && status.contains("is stuck"), "{status}");

        let trace = Trace::of(&node);
        let tried_a_relay = trace
            .connects()
            .iter()
            .any(|line| !line.contains("127.0.0.1") && line.contains("AF_INET"));
        assert!(tried_a_relay, "{:#?}", trace.connects());
        assert_eq!(trace.connects_to_loopback(port), [""; 0]);
        assert_eq!(trace.lookups(), [""; 0]);
    });
}
