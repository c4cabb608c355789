//! Proxies, onion services, and what is never done directly.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use ring::hmac;

use super::support::*;
use crate::clock::TestClock;
use crate::net::transport::{self, Tcp, Transport};
use crate::net::*;

fn schemes(names: &str) -> Vec<Scheme> {
    names.split_whitespace().map(|name| name.parse().unwrap()).collect()
}

/// Plays a SOCKS5 proxy for one request. Returns the stream, the user name and the target's name.
fn serve_socks(listener: &TcpListener) -> (Script, Vec<u8>, String) {
    fn bytes(stream: &mut TcpStream, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        stream.read_exact(&mut bytes).unwrap();
        bytes
    }
    fn counted(stream: &mut TcpStream, skip: usize) -> Vec<u8> {
        let count = bytes(stream, skip + 1)[skip];
        bytes(stream, count.into())
    }
    let mut peer = Script::accept(listener);
    let mut user = Vec::new();
    if counted(&mut peer.0, 1).contains(&2) {
        peer.write(&[5, 2]);
        user = counted(&mut peer.0, 1);
        counted(&mut peer.0, 0);
        peer.write(&[1, 0]);
    } else {
        peer.write(&[5, 0]);
    }
    assert_eq!(bytes(&mut peer.0, 4), [5, 1, 0, 3], "a name, not an IP address");
    let name = String::from_utf8(counted(&mut peer.0, 0)).unwrap();
    bytes(&mut peer.0, 2);
    peer.write(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
    (peer, user, name)
}

#[test]
fn each_network_goes_through_its_proxy_with_the_name_unresolved() {
    for (active, mixed, url) in [
        ("tor", "", "tor://abc.onion:1"),
        ("i2p", "", "i2p://abc.i2p:1"),
        ("nym", "", "nym://abc.invalid:1"),
        ("tor", "tcp", "tcp://abc.invalid:1"),
        ("socks5", "", "socks5://PROXY/abc.invalid:1"),
        ("socks5", "tcp", "tcp://abc.invalid:1"),
    ] {
        let (proxy, at) = listen();
        let node = Node::with(|s| {
            (s.active_profiles, s.mixed_profiles) = (schemes(active), schemes(mixed));
            let used = if (active, mixed) == ("socks5", "tcp") { "tor" } else { active };
            let pick = |name| if used == name { at.clone() } else { address("tcp://127.0.0.1:1") };
            [s.tor_socks5_proxy, s.i2p_socks5_proxy, s.nym_socks5_proxy] =
                ["tor", "i2p", "nym"].map(pick);
            let url = url.replace("PROXY", &at.socket_addr().unwrap().to_string());
            s.profile_mut(active.parse().unwrap()).peers = vec![address(&url)];
        });
        let (mut peer, _, name) = serve_socks(&proxy);
        assert!(name.starts_with("abc."));
        assert!(peer.handshake().receiver.ends_with(&format!("://{name}:1")), "no proxy in it");
        let channel = node.channel(0);
        assert_eq!((channel.info().anonymous, channel.info().reply_timeout.as_secs()), (true, 65));
    }
}

#[test]
fn tor_gets_a_circuit_per_peer_and_never_our_ip_address() {
    let (proxy, at) = listen();
    let _node = Node::with(|settings| {
        (settings.active_profiles, settings.tor_socks5_proxy) = (schemes("tor tcp"), at);
        let profile = settings.profile_mut(Scheme::TOR);
        profile.peers = vec![address("tor://a.onion:1"), address("tor://b.onion:1")];
        profile.external_addrs = vec![address("tor://us.onion:1"), address("tcp://us.invalid:1")];
    });
    let ((mut peer, first, _), (_, second, _)) = (serve_socks(&proxy), serve_socks(&proxy));
    assert_ne!(first, second);
    assert_eq!(peer.handshake().external_addrs, ["tor://us.onion:1"]);
    assert_eq!(peer.expect::<wire::Addr>().addrs.len(), 1);
}

#[test]
fn without_tor_the_node_says_how_to_fix_it_and_keeps_trying() {
    let ((proxy, at), (direct, target)) = (listen(), listen());
    let node = Node::with(|s| {
        (s.active_profiles, s.mixed_profiles) = (schemes("tor tcp"), schemes("tcp"));
        s.tor_socks5_proxy = at;
        s.profile_mut(Scheme::TOR).peers = vec![address("tor://abc.onion:1")];
    });
    let mut web_server = Script::accept(&proxy);
    web_server.write(b"HTTP/1.1 400 Bad Request\r\n");
    wait_until("it complains", || node.p2p.trouble().is_some());
    assert!(node.p2p.trouble().unwrap().contains("systemctl start tor"));
    let (mut peer, ..) = serve_socks(&proxy);
    peer.handshake();
    assert_eq!(node.p2p.trouble(), None);

    drop(proxy);
    assert!(matches!(node.connect(&target), Err(NetError::ProxyDown { .. })));
    direct.set_nonblocking(true).unwrap();
    assert!(direct.accept().is_err(), "it fell back to a direct connection");
}

#[test]
fn nothing_is_direct_unless_its_scheme_is_active_and_unmixed() {
    let profile = |active, mixed, url| {
        let settings = Settings {
            active_profiles: schemes(active),
            mixed_profiles: schemes(mixed),
            ..Settings::default()
        };
        transport::route(&settings, &address(url), false)
            .ok()
            .map(|route| route.profile.to_string())
    };
    assert_eq!(profile("tor", "", "tcp+tls://h.invalid:1"), None);
    assert_eq!(profile("tor", "", "socks5://127.0.0.1:1/h.invalid:1"), None);
    assert_eq!(profile("tcp", "tcp", "tcp://h.invalid:1"), None);
    assert_eq!(profile("tcp", "", "tcp://h.onion:1"), None);
    assert_eq!(profile("tcp tor", "tcp", "tcp://h.invalid:1").unwrap(), "tor");
    assert_eq!(profile("tcp tor", "", "tcp://h.invalid:1").unwrap(), "tcp");

    let (_listener, local) = listen();
    let dialled = smol::block_on(Tcp { allow_private: false }.dial(&local));
    assert!(matches!(dialled, Err(NetError::Refused(_))));
}

#[test]
fn settings_that_cannot_work_name_their_key() {
    let error = |change: &dyn Fn(&mut Settings)| {
        let mut settings = Settings::loopback();
        change(&mut settings);
        let started =
            P2p::new(settings, TestClock::new(0)).and_then(|p2p| smol::block_on(p2p.start()));
        started.unwrap_err().to_string()
    };
    let (_listener, taken) = listen();
    for (key, error) in [
        ("net.mixed_profiles", error(&|s| s.mixed_profiles = schemes("tcp"))),
        ("net.hostlist", error(&|s| s.hostlist = Some(std::env::temp_dir()))),
        (
            "\"tcp\".peers",
            error(&|s| s.profile_mut(Scheme::TCP).peers = vec![address("tor://h.onion:1")]),
        ),
        ("\"tcp\".inbound", error(&|s| s.profile_mut(Scheme::TCP).inbound = vec![taken.clone()])),
        (
            "\"tcp\".inbound",
            error(&|s| s.profile_mut(Scheme::TCP).inbound = vec![address("i2p://127.0.0.1:0")]),
        ),
    ] {
        assert!(error.contains(key), "{error}");
    }
}

/// Plays Tor's control port with `cookie` until a service is added, and returns that command.
fn serve_control(
    listener: &TcpListener,
    cookie_file: &str,
    cookie: [u8; 32],
) -> Option<(Script, String)> {
    let mut tor = Script::accept(listener);
    let mut lines = BufReader::new(tor.0.try_clone().unwrap()).lines().map_while(Result::ok);
    assert_eq!(lines.next()?, "PROTOCOLINFO 1");
    write!(tor.0, "250-AUTH METHODS=COOKIE,SAFECOOKIE COOKIEFILE={cookie_file:?}\r\n250 OK\r\n")
        .unwrap();
    let nonce = hex::decode(lines.next()?.strip_prefix("AUTHCHALLENGE SAFECOOKIE ")?).unwrap();
    let hash = |direction| {
        let key = format!("Tor safe cookie authentication {direction} hash");
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
        hex::encode(hmac::sign(&key, &[&cookie[..], &nonce, &[2; 32]].concat()))
    };
    let (server_hash, server_nonce) = (hash("server-to-controller"), hex::encode([2; 32]));
    write!(tor.0, "250 AUTHCHALLENGE SERVERHASH={server_hash} SERVERNONCE={server_nonce}\r\n")
        .unwrap();
    assert_eq!(lines.next()?, format!("AUTHENTICATE {}", hash("controller-to-server")));
    tor.write(b"250 OK\r\n");
    let command = lines.next()?;
    let key = "k".repeat(88);
    write!(tor.0, "250-ServiceID=ours\r\n250-PrivateKey=ED25519-V3:{key}\r\n250 OK\r\n").unwrap();
    Some((tor, command))
}

#[test]
fn an_onion_service_keeps_its_key_and_outlives_a_restart_of_tor() {
    let (directory, (control, at)) = (tempfile::tempdir().unwrap(), listen());
    let cookie_file = format!("{}/a \"cookie\"", directory.path().display());
    std::fs::write(&cookie_file, [1; 32]).unwrap();
    let start = || {
        Node::with(|settings| {
            (settings.active_profiles, settings.tor_control) = (schemes("tor"), Some(at.clone()));
            settings.p2p_datastore = Some(directory.path().join("p2p"));
            settings.profile_mut(Scheme::TOR).inbound = vec![address("tor://127.0.0.1:0")];
        })
    };
    let node = start();
    assert!(serve_control(&control, &cookie_file, [9; 32]).is_none(), "it trusted an impostor");
    wait_until("it complains", || node.p2p.trouble().is_some_and(|text| text.contains("cookie")));
    node.stop();

    let node = start();
    let port = node.address().socket_addr().unwrap().port();
    let (tor, command) = serve_control(&control, &cookie_file, [1; 32]).unwrap();
    assert_eq!(command, format!("ADD_ONION NEW:ED25519-V3 Port={port},127.0.0.1:{port}"));
    wait_until("it is published", || !node.p2p.info().external_addrs.is_empty());
    assert_eq!(
        Script::dial(&node).handshake().external_addrs,
        [format!("tor://ours.onion:{port}")]
    );
    assert!(node.channel(0).info().anonymous);
    let key_file = directory.path().join("p2p/onion-0.key");
    assert_eq!(key_file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let reuses_key = || serve_control(&control, &cookie_file, [1; 32]).unwrap().1.contains(":kkkk");
    drop(tor);
    assert!(reuses_key());
    node.stop();
    let _node = start();
    assert!(reuses_key());
}

#[test]
fn a_refused_control_password_is_reported_without_being_quoted() {
    let (control, at) = listen();
    let node = Node::with(|settings| {
        (settings.tor_control, settings.tor_control_password) = (Some(at), Some("pw".into()));
        settings.profile_mut(Scheme::TCP).inbound = vec![address("tor://127.0.0.1:0")];
    });
    let mut tor = Script::accept(&control);
    tor.write(b"250-AUTH METHODS=HASHEDPASSWORD\r\n250 OK\r\n515 Authentication failed: 7077\r\n");
    assert_eq!(std::io::read_to_string(&tor.0).unwrap(), "PROTOCOLINFO 1\r\nAUTHENTICATE 7077\r\n");
    wait_until("it complains", || node.p2p.trouble().is_some());
    assert!(node.p2p.trouble().unwrap().contains("\"515 Authentication failed\""));
}

#[test]
fn a_spare_names_nothing_of_the_node_and_teaches_it_nothing() {
    let (proxy, at) = listen();
    let node = Node::with(|settings| {
        (settings.active_profiles, settings.tor_socks5_proxy) = (schemes("tor"), at);
        settings.node_id = "a name".into();
        let profile = settings.profile_mut(Scheme::TOR);
        profile.peers = vec![address("tor://a.onion:1"), address("tor://b.onion:1")];
        profile.external_addrs = vec![address("tor://us.onion:1")];
    });
    let naming = |hosts: &[&str]| wire::Addr {
        addrs: hosts.iter().map(|host| (format!("tor://{host}.onion:1"), 0)).collect(),
    };
    // Their clocks are 100 and 200 s ahead of ours.
    let standing = [(100, &["common", "planted"][..]), (200, &["common"])].map(|(ahead, hosts)| {
        let (mut peer, login, _) = serve_socks(&proxy);
        peer.send(&wire::Version { unix_secs: NOW_MS / 1000 + ahead, ..version() });
        peer.send(&verack());
        peer.expect::<wire::GetAddr>();
        peer.send(&naming(hosts));
        peer.round_trip();
        (peer, login)
    });

    let mut dialler = node.p2p.spare_dialler();
    let hosts = [(); 6].map(|()| dialler.choose().unwrap());
    assert_eq!([&hosts[0], &hosts[3]], [&address("tor://common.onion:1"); 2], "each has its turn");
    assert!(!hosts.contains(&address("tor://planted.onion:1")));

    let activity = node.p2p.subscribe_to_activity();
    node.p2p.switch_activity(true);
    let [host, ..] = hosts;
    let dialling = smol::spawn(async move { dialler.dial(host).await });
    let (mut spare, login, _) = serve_socks(&proxy);
    assert!(standing.iter().all(|(_, other)| *other != login), "the circuit is shared");
    let (unix_secs, receiver) = (NOW_MS / 1000 + 100, "tor://common.onion:1".to_owned());
    assert_eq!(spare.handshake(), wire::Version { unix_secs, receiver, ..version() });
    let before = node.p2p.info();
    spare.send(&naming(&["bait"]));
    spare.send(&wire::GetAddr { max: 10, schemes: vec!["tor".into()] });
    assert_eq!(spare.expect::<wire::Addr>().addrs, []);
    assert_eq!((node.p2p.info(), before.channels.len()), (before, 2));
    assert_eq!(activity.try_receive(), None, "a monitor saw it");
    assert!(smol::block_on(dialling).unwrap().id().0 > u32::MAX.into(), "it left a gap in the ids");
}
