//! Which Tor a node takes when its config does not say, on a machine with no network at all.

use std::fs;
use std::net::TcpListener;

use crate::namespace;
use crate::support::{Config, Node};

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
    crate::support::poll(taken).expect("it names no Tor")
}

fn running_daemon() -> TcpListener {
    TcpListener::bind("127.0.0.1:9050").unwrap()
}

#[test]
fn a_datastore_takes_a_running_daemon_and_waits_for_it_when_it_is_down() {
    namespace::run_alone(|| {
        let (mut node, daemon) = (tor_node(""), running_daemon());
        assert_eq!(choice(&mut node), DAEMON);
        drop(daemon);
        assert_eq!(choice(&mut node), DAEMON);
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
fn a_blocked_tor_is_explained_and_nothing_goes_around_it() {
    namespace::run_alone(|| {
        let direct = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = direct.local_addr().unwrap().port();
        let mut node = tor_node(&format!(
            "mixed_profiles = ['tcp']
             peers = ['tcp://127.0.0.1:{port}', 'tcp://peer.invalid:1']"
        ));
        let trace = node.home().join("trace");
        let strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect", "-o"];
        node.config.wrapper = strace.map(String::from).into();
        node.config.wrapper.push(trace.display().to_string());
        node.start();
        let alice = node.irc("alice");
        alice.expect(BUILT_IN);
        assert!(alice.expect("Tor is stuck at").contains("net.tor_bridges"));
        let status = node.rpc("node.status");
        assert!(status["trouble"].as_str().unwrap().contains("Tor is stuck at"), "{status}");

        let trace = fs::read_to_string(trace).unwrap();
        assert!(trace.contains("ENETUNREACH"), "it never tried a relay:\n{trace}");
        for port in [port, 53] {
            assert!(!trace.contains(&format!("htons({port})")), "{trace}");
        }
    });
}
