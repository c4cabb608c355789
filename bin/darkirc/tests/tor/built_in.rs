//! The built-in Tor, with daemons and with itself.

use std::process::Command;

use crate::network::NETWORK;
use crate::support::{Config, Node, Port};
use crate::{onion_address, wait_for_tor};

fn with(mut config: Config, more: &str) -> Config {
    config.toml += &format!("\n{more}");
    config
}

/// Each reads a line from the other.
#[track_caller]
fn assert_chat(a: &Node, b: &Node) {
    let (alice, bob) = (a.irc("alice").join("#dev"), b.irc("bob").join("#dev"));
    for (writer, reader) in [(&alice, &bob), (&bob, &alice)] {
        let line = format!("PRIVMSG #dev :{:x}", rand::random::<u64>());
        writer.send(&line);
        wait_for_tor("a line has arrived", || !reader.seen(&line).is_empty());
    }
}

#[test]
fn it_dials_a_daemons_service_with_a_circuit_for_the_peer_and_another_for_the_spare() {
    let (daemon, port) = (NETWORK.daemon(), Port::reserve());
    let service = Node::spawn(daemon.node(&format!("inbound = ['tor://127.0.0.1:{port}']")));
    let visitor = NETWORK.built_in(&format!("peers = ['{}']", onion_address(&service)));
    // In strict mode a line can leave only on a spare, and there is no other host for that.
    let visitor = Node::spawn(with(visitor, "[delivery]\nsend = 'strict'"));
    let watcher = visitor.irc("watcher");
    watcher.expect("The built-in Tor is starting: ");
    assert_chat(&visitor, &service);
    watcher.expect("Ready: connected to the network");
    assert_eq!(visitor.rpc("node.status")["tor"]["bootstrap_percent"], 100);
    assert!(daemon.visitors_circuits().len() >= 2, "{:?}", daemon.visitors_circuits());
}

#[test]
fn a_daemon_dials_its_service_which_keeps_its_name_even_when_it_moves_to_a_daemon() {
    let (daemon, port) = (NETWORK.daemon(), Port::reserve());
    let inbound = format!("inbound = ['tor://127.0.0.1:{port}']");
    let mut service = Node::spawn(NETWORK.built_in(&inbound));
    let address = onion_address(&service);
    service.restart();
    assert_eq!(onion_address(&service), address, "the service lost its key");
    let peers = format!("peers = ['{address}']");
    assert_chat(&Node::spawn(daemon.node(&peers)), &service);

    service.config = daemon.node(&inbound);
    service.restart();
    assert_eq!(onion_address(&service), address);
}

#[test]
fn a_service_keeps_the_name_that_a_daemon_gave_it_unless_it_is_to_be_new_at_each_start() {
    let (daemon, port) = (NETWORK.daemon(), Port::reserve());
    let inbound = format!("inbound = ['tor://127.0.0.1:{port}']");
    let mut service = Node::spawn(daemon.node(&inbound));
    let mut names = vec![onion_address(&service)];
    let new = "onion_name = 'new'";
    for config in [
        with(NETWORK.built_in(&inbound), new),
        with(NETWORK.built_in(&inbound), new),
        with(daemon.node(&inbound), new),
    ] {
        service.config = config;
        service.restart();
        assert!(!names.contains(&onion_address(&service)));
        names.push(onion_address(&service));
    }
    service.config = NETWORK.built_in(&inbound);
    service.restart();
    assert_eq!(onion_address(&service), names[0]);
}

/// The ports on loopback that a node has connections to.
fn ports_dialled_by(node: &Node) -> Vec<u16> {
    let sockets = Command::new("ss").args(["-Htnp", "state", "established"]).output().unwrap();
    let sockets = String::from_utf8(sockets.stdout).unwrap();
    let own = sockets.lines().filter(|line| line.contains(&format!("pid={},", node.pid())));
    own.filter_map(|line| line.split_whitespace().nth(3)?.rsplit(':').next()?.parse().ok())
        .collect()
}

#[test]
fn behind_an_obfs4_bridge_it_reaches_a_built_in_service_and_touches_no_relay() {
    let ((_bridge, line), port) = (NETWORK.bridge(), Port::reserve());
    let service = Node::spawn(NETWORK.built_in(&format!("inbound = ['tor://127.0.0.1:{port}']")));
    let visitor = NETWORK.built_in(&format!("peers = ['{}']", onion_address(&service)));
    let visitor = Node::spawn(with(visitor, &format!("tor_bridges = ['{line}']")));
    assert_chat(&visitor, &service);
    let relays = NETWORK.relay_ports();
    let touches_a_relay = |node| ports_dialled_by(node).iter().any(|port| relays.contains(port));
    assert_eq!([touches_a_relay(&service), touches_a_relay(&visitor)], [true, false]);
}

#[test]
fn a_clock_that_is_hours_or_weeks_off_is_named() {
    let start =
        |shift: &str| Node::spawn(Config { clock: Some(shift.into()), ..NETWORK.built_in("") });
    // In seconds, so that they stay whole hours and days near the turn of the hour.
    let nodes = ["+10800", "-10800", "+1728000", "-1728000"].map(start);
    for (node, says) in nodes.iter().zip(["h ahead", "h behind", "days ahead", "days behind"]) {
        wait_for_tor("the clock is blamed", || node.log().contains("Tor needs the right time"));
        assert!(node.log().contains(says), "{says}");
        node.irc("alice").expect("timedatectl");
    }
}
