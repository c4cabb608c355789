//! Seeds, address exchange, probes and outbound slots.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::support::*;
use crate::net::wire::{Addr, GetAddr};
use crate::net::*;

/// A loopback address that no other test in any process uses, even while its node is down.
fn own_address() -> Address {
    static PORT: AtomicU32 = AtomicU32::new(10_000);
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let port = PORT.fetch_add(1, Ordering::Relaxed);
    let ip = std::net::Ipv4Addr::new(127, high + 1, middle, low);
    address(&format!("tcp://{ip}:{port}"))
}

fn public_node(at: &Address, seeds: &[Address], change: impl FnOnce(&mut Settings)) -> Node {
    Node::with(|settings| {
        let profile = settings.profile_mut(Scheme::TCP);
        (profile.inbound, profile.external_addrs) = (vec![at.clone()], vec![at.clone()]);
        profile.seeds = seeds.to_vec();
        settings.outbound_connections = 4;
        settings.outbound_peer_discovery_attempt_time = Duration::from_millis(500);
        change(settings);
    })
}

/// Whether every node has at least `peers`, and can reach every other.
fn is_mesh(nodes: &[Node], peers: usize) -> bool {
    let dialled = |node: &Node| -> Vec<Address> {
        let channels = node.p2p.channels().into_iter().filter(|c| c.session() == Session::Outbound);
        let addresses = channels.map(|channel| channel.address().clone());
        addresses.filter(|address| nodes.iter().any(|node| node.address() == *address)).collect()
    };
    let links: Vec<_> = nodes.iter().map(|node| (node.address(), dialled(node))).collect();
    let mut reached = HashSet::from([&links[0].0]);
    for (from, to) in links.iter().cycle().take(links.len() * links.len()) {
        if reached.contains(from) || to.iter().any(|address| reached.contains(address)) {
            reached.extend(to.iter().chain([from]));
        }
    }
    nodes.iter().all(|n| n.p2p.channels().len() >= peers && reached.contains(&n.address()))
}

#[test]
fn twenty_nodes_form_a_mesh_that_outlives_its_seed() {
    let directory = tempfile::tempdir().unwrap();
    let hostlist = directory.path().join("hostlist.tsv");
    let seed = public_node(&own_address(), &[], |settings| settings.outbound_connections = 0);
    let start = |n| {
        public_node(&own_address(), &[seed.address()], |s| {
            s.hostlist = (n == 0).then(|| hostlist.clone())
        })
    };
    let mut nodes: Vec<_> = (0..20).map(start).collect();
    wait_until("the mesh forms", || is_mesh(&nodes, 4));

    seed.stop();
    nodes.drain(13..).for_each(|node| node.stop());
    wait_until("the rest recover", || is_mesh(&nodes, 4));

    nodes[0].stop();
    // At a new address, so that no peer can find it first.
    nodes[0] = public_node(&own_address(), &[], |settings| settings.hostlist = Some(hostlist));
    wait_until("it rejoins from its hostlist", || is_mesh(&nodes, 4));
}

#[test]
fn a_seed_visit_is_addresses_only_and_a_plain_seed_is_never_a_peer() {
    let ((listener, seed), other, ours) = (listen(), Node::plain(), own_address());
    let node = public_node(&ours, std::slice::from_ref(&seed), |_| ());
    let mut visit = Script::accept(&listener);
    assert_eq!(visit.handshake().features, []);
    assert_eq!(visit.expect::<Addr>().addrs, [(ours.to_string(), NOW_MS / 1000)]);
    assert_eq!(visit.expect::<GetAddr>().schemes, ["tcp"]);
    let addrs = [&seed, &ours, &other.address()].map(|address| (format!("{address}/"), 1)).into();
    visit.send(&Addr { addrs });
    assert!(visit.rest().is_empty());
    assert_eq!(*node.channel(0).address(), other.address());
    wait_until("it is gold, and the only host", || node.p2p.info().hosts == [1, 0, 0, 0]);
}

#[test]
fn a_planted_address_is_not_given_to_a_peer_that_cannot_tell_who_dialled() {
    let (listener, peer) = listen();
    let node = Node::with(|settings| settings.profile_mut(Scheme::TCP).peers = vec![peer]);
    let mut planter = Script::peer(&node);
    planter.send(&Addr { addrs: vec![("i2p://cookie.i2p:1".into(), 1)] });
    planter.round_trip();
    let mut dialled = Script::accept(&listener);
    dialled.handshake();
    dialled.expect::<GetAddr>();
    let shared = [planter, dialled].map(|mut script| {
        script.send(&GetAddr { max: 10, schemes: vec!["i2p".into()] });
        script.expect::<Addr>().addrs.len()
    });
    assert_eq!(shared, [1, 0]);
}

#[test]
fn two_nodes_find_each_other_when_one_is_the_seed() {
    let seed = Node::plain();
    let node = public_node(&own_address(), &[seed.address()], |_| ());
    assert_eq!(*node.channel(0).address(), seed.address());
}

#[test]
fn probes_promote_an_address_before_a_slot_takes_it() {
    let (listener, grey) = listen();
    let node = public_node(&own_address(), &[], |settings| settings.disable_greys = true);
    let mut teller = Script::peer(&node);
    teller.send(&Addr { addrs: vec![(grey.to_string(), 1)] });
    teller.round_trip();
    drop(teller);
    let mut probe = Script::accept(&listener);
    assert_eq!(probe.handshake().features, []);
    assert!(probe.rest().is_empty());
    assert_eq!(Script::accept(&listener).handshake().features[0], ("notes".into(), 7));
}

#[test]
fn a_node_recognises_itself_under_another_name() {
    let node = Node::plain();
    let port = node.address().socket_addr().unwrap().port();
    let error = node.connect(&address(&format!("tcp://localhost:{port}"))).unwrap_err();
    assert_eq!(error.to_string(), "it is this node's own address");
    assert!(node.recorder.started.lock().is_empty());
}

#[test]
fn a_peer_that_dialled_us_is_not_dialled_back() {
    let ((listener, its_own), other) = (listen(), Node::plain());
    let node = public_node(&own_address(), &[], |_| ());
    let mut peer = Script::dial(&node);
    peer.send(&wire::Version { external_addrs: vec![its_own.to_string()], ..version() });
    peer.send(&verack());
    peer.send(&Addr { addrs: vec![(its_own.to_string(), 1), (other.address().to_string(), 1)] });
    assert_eq!(*node.channel(1).address(), other.address());
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
    drop(peer);
    wait_until("it is dialled once it has left", || listener.accept().is_ok());
}

#[test]
fn of_two_crossing_connections_the_greater_address_drops_its_own() {
    let (listener, its_own) = listen();
    let hello = wire::Version { external_addrs: vec![its_own.to_string()], ..version() };
    let greet = |mut peer: Script| {
        peer.send(&hello);
        peer.send(&verack());
        peer
    };
    // Ours is 127.N.x.x with N > 0, which sorts after 127.0.0.1.
    let node = public_node(&own_address(), &[], |_| ());
    let mut teller = Script::peer(&node);
    teller.send(&Addr { addrs: vec![(its_own.to_string(), 1)] });
    let mut dialled = greet(Script::accept(&listener));
    dialled.round_trip();
    let mut dialling = greet(Script::dial(&node));
    wait_until("ours is dropped", || node.channel(1).is_stopped());
    dialling.round_trip();
}

#[test]
fn private_addresses_are_neither_kept_nor_passed_on_without_localnet() {
    // No slots and no external address, so this node dials nothing.
    let node = Node::with(|settings| settings.localnet = false);
    let told = "tcp://127.0.0.1:9 tcp://0x7f.1:9 tcp://192.168.1.1:80 tor://localhost:9 unix:///x \
                socks5://h.example:1/h.example:1 tcp://h.example:0 junk tcp://h.example:9 tor://h.onion:9";
    let mut peer = Script::peer(&node);
    peer.send(&Addr { addrs: told.split(' ').map(|url| (url.into(), 1)).collect() });
    peer.send(&GetAddr { max: u32::MAX, schemes: vec!["tcp".into()] });
    let shared: Vec<_> = peer.expect::<Addr>().addrs.into_iter().map(|(url, _)| url).collect();
    assert_eq!(shared, ["tcp://h.example:9", "tor://h.onion:9"]);
}
