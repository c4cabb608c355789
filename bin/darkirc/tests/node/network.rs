//! Discovery, proxies and suspend.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::support::*;

/// Has `from` say `text`, and waits until each of `to` has shown it.
#[track_caller]
fn assert_reaches<'a>(from: &Node, to: impl IntoIterator<Item = &'a Node>, text: &str) {
    let readers: Vec<_> = to.into_iter().map(|node| node.irc("bob").join("#dev")).collect();
    let writer = from.irc("alice").join("#dev");
    writer.send(format!("PRIVMSG #dev :{text}"));
    for reader in readers {
        reader.expect(&format!("PRIVMSG #dev :{text}"));
    }
}

fn configure_public(node: &mut Node, slots: usize, seeds: &[String]) {
    node.config.toml = format!(
        "net.outbound_connections = {slots}
         net.outbound_peer_discovery_attempt_time = 1
         net.profiles.tcp = {{ seeds = {seeds:?}, external_addrs = [{:?}] }}",
        node.url()
    );
}

#[test]
fn twenty_nodes_that_know_one_seed_reach_each_other_and_outlive_it() {
    let public_node = |slots, seeds: &[String]| {
        let mut node = Node::new(Config::default());
        configure_public(&mut node, slots, seeds);
        node.start();
        node
    };
    let mut seed = public_node(0, &[]);
    let mut nodes: Vec<_> = (0..20).map(|_| public_node(4, &[seed.url()])).collect();
    let meshed = |nodes: &[Node]| nodes.iter().all(|node| node.peer_count() >= 4);
    wait_until("the mesh forms", || meshed(&nodes));
    assert_reaches(&nodes[0], &nodes[1..], "to all twenty");

    seed.kill();
    let (survivors, victims) = nodes.split_at_mut(13);
    victims.iter_mut().for_each(Node::kill);
    wait_until("the rest recover", || meshed(survivors));
    let (last, others) = survivors.split_last_mut().unwrap();
    assert_reaches(last, &*others, "to the survivors");

    assert!(last.terminate().success());
    // With no seed and no listener, its hostlist is the only way back.
    last.config.toml = "net.outbound_connections = 4\nnet.profiles.tcp.inbound = []".into();
    last.start();
    assert_reaches(last, &*others, "after the restart");
}

/// A Tor-only node under `strace`, with `proxy` for Tor and these keys in its profile.
fn traced_tor_node(proxy: u16, profile: &str) -> Node {
    let mut node = Node::new(Config::with(format!(
        "[net]
         active_profiles = ['tor']
         mixed_profiles = ['tcp+tls']
         tor_socks5_proxy = 'socks5://127.0.0.1:{proxy}'
         outbound_connections = 4
         [net.profiles.tor]
         {profile}"
    )));
    Trace::attach(&mut node);
    node
}

#[track_caller]
fn assert_connected_only_to(mut node: Node, proxy: u16) {
    node.terminate();
    let trace = Trace::of(&node);
    assert!(!trace.connects().is_empty(), "it never tried the proxy");
    assert_eq!(trace.connects(), trace.connects_to_loopback(proxy));
    assert_eq!(trace.lookups(), [""; 0]);
}

#[test]
fn two_nodes_chat_through_microsocks_once_it_is_started() {
    let (far, proxy) = (Node::spawn(Config::default()), Port::reserve());
    let mut near =
        traced_tor_node(proxy.number(), &format!("peers = ['tor://127.0.0.1:{}']", far.p2p_port));
    near.start();
    near.expect_log("Tor is not running");
    assert_eq!(far.peer_count(), 0);

    let mut microsocks = Command::new("microsocks");
    microsocks.args(["-i", "127.0.0.1", "-p", &proxy.to_string()]).stderr(Stdio::null());
    let _microsocks = KillOnDrop(microsocks.spawn().expect("install Debian's microsocks"));
    assert_reaches(&near, [&far], "there");
    assert_reaches(&far, [&near], "and back");
    wait_until("it is delivered", || near.delivery_states() == ["delivered"]);
    assert_connected_only_to(near, proxy.number());
}

/// Reads a SOCKS5 request without granting it.
fn socks_request(mut stream: TcpStream) -> std::io::Result<String> {
    let mut bytes = [0; 512];
    stream.read_exact(&mut bytes[..4])?;
    stream.write_all(&[5, 0])?;
    let len = stream.read(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes[..len]).into_owned())
}

#[test]
fn in_tor_mode_seeds_peers_and_known_hosts_all_go_to_the_proxy_by_name() {
    let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (port, requests) =
        (proxy.local_addr().unwrap().port(), Arc::new(Mutex::new(String::new())));
    let recorded = requests.clone();
    std::thread::spawn(move || {
        for request in proxy.incoming().flatten().flat_map(socks_request) {
            recorded.lock().push_str(&request);
        }
    });
    let profile = "seeds = ['tor://seed.onion:1', 'tcp+tls://seed.invalid:1']\npeers = ['tor://peer.onion:1']";
    let mut node = traced_tor_node(port, profile);
    let unused = Port::reserve();
    let hosts = format!("gold\ttcp+tls://host.invalid:1\t1\ngold\ttcp://127.0.0.1:{unused}\t1\n");
    fs::create_dir_all(node.home().join("db/p2p")).unwrap();
    fs::write(node.home().join("db/p2p/hostlist.tsv"), hosts).unwrap();
    node.start();
    let names = ["seed.onion", "seed.invalid", "peer.onion", "host.invalid"];
    wait_until("each has been tried", || names.iter().all(|name| requests.lock().contains(name)));
    node.expect_log("No seed answers");
    assert_connected_only_to(node, port);
}

#[test]
fn a_visitor_with_the_other_default_magic_is_explained_once() {
    let node = Node::spawn(Config::default());
    for _ in 0..2 {
        let mut visitor =
            TcpStream::connect((Ipv4Addr::LOCALHOST, node.p2p_port.number())).unwrap();
        visitor.write_all(b"\xd9\xef\xb6\x7d").unwrap();
        visitor.read_to_end(&mut Vec::new()).unwrap();
    }
    assert_eq!(node.log().matches("net.magic_bytes = [217, 239, 182, 125]").count(), 1);
    assert!(node.rpc("node.status")["trouble"].is_null(), "a stranger's word is not enough");
}

/// Forwards connections to `node`. Those numbered below `dead` stay open and carry nothing.
fn forward_to(node: &Node, dead: Arc<AtomicUsize>) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (url, port) = (format!("tcp://{}", listener.local_addr().unwrap()), node.p2p_port.number());
    std::thread::spawn(move || {
        for (number, near) in listener.incoming().flatten().enumerate() {
            let Ok(far) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) else { return };
            let copies = (near.try_clone().unwrap(), far.try_clone().unwrap());
            for (mut from, mut to) in [copies, (far, near)] {
                let (dead, mut bytes) = (dead.clone(), [0; 4096]);
                std::thread::spawn(move || {
                    while let Ok(len @ 1..) = from.read(&mut bytes) {
                        if number >= dead.load(Ordering::SeqCst) {
                            let _ = to.write_all(&bytes[..len]);
                        }
                    }
                });
            }
        }
    });
    url
}

#[test]
fn a_node_that_wakes_with_a_half_open_connection_catches_up() {
    let (awake, dead) = (Node::spawn(Config::default()), Arc::<AtomicUsize>::default());
    let mut sleeper = Node::new(Config::with("net.channel_heartbeat_interval = 3600"));
    sleeper.config.peers = vec![forward_to(&awake, dead.clone())];
    let shift = sleeper.home().join("shift");
    let shifted = |secs| format!("{:+}s", clock::shift_secs() + secs);
    fs::write(&shift, shifted(-20)).unwrap();
    let file = format!("FAKETIME_TIMESTAMP_FILE={}", shift.display());
    let wrapper = ["faketime", "-f", "+0", "env", "-u", "FAKETIME", "FAKETIME_NO_CACHE=1", &file];
    sleeper.config.wrapper = wrapper.map(String::from).into();
    sleeper.start();
    assert_reaches(&awake, [&sleeper], "before the suspend");

    dead.store(1, Ordering::SeqCst);
    let (reader, writer) = (sleeper.irc("bob").join("#dev"), awake.irc("alice").join("#dev"));
    writer.send("PRIVMSG #dev :during the suspend");
    writer.round_trip();
    darkirc_core::private_file::replace(&shift, shifted(0).as_bytes()).unwrap();
    reader.expect("during the suspend");
    sleeper.expect_log("waiting for the answer to a ping");
}
