//! Handshakes, dispatch, reconnection and punishment.

use super::support::*;
use crate::codec::DecodeError;
use crate::net::bans::BAN_MS;
use crate::net::transport::tls;
use crate::net::wire::{Semver, Version};
use crate::net::*;

#[test]
fn two_nodes_talk_over_each_direct_transport() {
    let directory = tempfile::tempdir().unwrap();
    let socket = format!("unix://{}/p2p.sock", directory.path().display());
    for inbound in ["tcp://127.0.0.1:0", "tcp+tls://127.0.0.1:0", &socket].map(address) {
        let scheme = inbound.scheme();
        let server = Node::with(|settings| {
            settings.active_profiles = vec![scheme];
            settings.profile_mut(scheme).inbound = vec![inbound];
        });
        let client = Node::with(|settings| settings.active_profiles = vec![scheme]);
        client.clock.advance(90_000);
        let channel = client.connect(&server.address()).unwrap();
        let notes = [note("first"), Note(vec![7; 300_000]), note("last")];
        notes.iter().for_each(|note| channel.send(note));
        assert_eq!(server.notes(3), notes.map(Payload::Whole));

        let (ours, theirs) = (channel.info(), server.channel(0).info().clone());
        assert_eq!((ours.inbound, ours.clock_offset_ms), (false, -90_000));
        assert_eq!((theirs.inbound, theirs.clock_offset_ms), (true, 90_000));
        assert_eq!((theirs.feature("notes"), theirs.anonymous), (Some(7), false));
        client.stop();
        assert_eq!(*client.recorder.stopped.lock(), [channel.id()]);
        wait_until("the server notices", || server.recorder.stopped.lock().len() == 1);
    }
}

/// Starts a node with these listeners, where `PORT` is one free port.
fn listens_on(inbound: &[&str]) -> Result<(P2pPtr, u16), NetError> {
    let port = std::net::TcpListener::bind("[::]:0").unwrap().local_addr().unwrap().port();
    let mut settings = Settings { active_profiles: Vec::new(), ..Settings::loopback() };
    settings.profiles.clear();
    for url in inbound {
        let address = address(&url.replace("PORT", &port.to_string()));
        settings.active_profiles.push(address.scheme());
        settings.profile_mut(address.scheme()).inbound.push(address);
    }
    let p2p = P2p::new(settings, crate::clock::TestClock::new(NOW_MS))?;
    smol::block_on(p2p.start())?;
    Ok((p2p, port))
}

#[test]
fn both_families_are_accepted_on_one_port() {
    for inbound in [
        &["tcp://0.0.0.0:PORT", "tcp://[::]:PORT"][..],
        &["tcp+tls://[::]:PORT", "tcp+tls://0.0.0.0:PORT"],
        &["tcp://[::]:PORT", "tcp+tls://127.0.0.1:PORT"],
        &["tcp://localhost:PORT", "tcp+tls://[::]:PORT"],
        &["tcp://[::]:PORT"],
        &["tcp://[::]:PORT", "tcp://127.0.0.1:0"],
    ] {
        let (_p2p, port) = listens_on(inbound).unwrap_or_else(|why| panic!("{inbound:?}: {why}"));
        for host in ["127.0.0.1", "::1"] {
            assert!(std::net::TcpStream::connect((host, port)).is_ok(), "{inbound:?}: {host}");
        }
    }
    assert!(listens_on(&["tcp://127.0.0.1:PORT", "tcp+tls://127.0.0.1:PORT"]).is_err());
}

#[test]
fn a_configured_host_with_the_other_default_magic_draws_the_key_to_set() {
    let unset = [0xd9, 0xef, 0xb6, 0x7d];
    for (ours, theirs, is_seed) in [(PUBLIC_MAGIC, unset, false), (unset, PUBLIC_MAGIC, true)] {
        let (listener, address) = listen();
        let node = Node::with(|settings| {
            (settings.magic_bytes, settings.outbound_connections) = (ours, 1);
            let profile = settings.profile_mut(Scheme::TCP);
            *(if is_seed { &mut profile.seeds } else { &mut profile.peers }) = vec![address];
        });
        let mut host = Script::accept(&listener);
        host.write(&Frame::new(&version()).to_bytes(theirs));
        wait_until("it complains", || node.p2p.trouble().is_some());
        let trouble = node.p2p.trouble().unwrap();
        assert!(trouble.contains(&format!("net.magic_bytes = {theirs:?}")), "{trouble}");

        let friend = Node::with(|settings| settings.magic_bytes = ours);
        node.connect(&friend.address()).unwrap();
        assert_eq!(node.p2p.trouble(), None);
    }
}

#[test]
fn tls_refuses_a_certificate_for_another_name() {
    let node = Node::with(|settings| {
        settings.profile_mut(Scheme::TCP).inbound = vec![address("tcp+tls://127.0.0.1:0")];
    });
    let greeted = |name| {
        smol::block_on(async {
            let socket = smol::net::TcpStream::connect(node.address().socket_addr().unwrap());
            let stream = tls::connect_as(name, Box::new(socket.await.unwrap())).await.unwrap();
            frame::FrameReader::new(stream, PUBLIC_MAGIC).header().await.is_ok()
        })
    };
    assert_eq!([greeted("dark.fi"), greeted("example.org")], [true, false]);
}

#[test]
fn a_tls_hello_offers_only_the_suites_of_tls_1_3() {
    use std::io::Read;

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = smol::block_on(smol::net::TcpStream::connect(listener.local_addr().unwrap()));
    let _dialling = smol::spawn(tls::connect(Box::new(socket.unwrap())));
    let mut hello = [0; 128];
    listener.accept().unwrap().0.read_exact(&mut hello).unwrap();
    // They follow two headers, the version, the random bytes and the session id.
    let suites = &hello[5 + 4 + 2 + 32 + 33..];
    assert_eq!(suites[..8], [0, 6, 0x13, 2, 0x13, 1, 0x13, 3]);
}

#[test]
fn frames_around_the_handshake_are_kept_in_order() {
    let node = Node::plain();
    let frames = [
        Frame::new(&verack()),
        Frame::new(&note("early")),
        Frame::new(&version()),
        Frame::new(&note("right behind")),
    ];
    let mut peer = Script::dial(&node);
    peer.write(&frames.map(|frame| frame.to_bytes(PUBLIC_MAGIC)).concat());
    assert_eq!(node.notes(2), [note("early"), note("right behind")].map(Payload::Whole));
}

#[test]
fn another_application_version_or_network_is_refused() {
    let node = Node::plain();
    let hellos = [
        Frame::new(&Version { app_name: "taud".into(), ..version() }).to_bytes(PUBLIC_MAGIC),
        Frame::new(&Version { version: Semver { minor: 4, ..Semver::OURS }, ..version() })
            .to_bytes(PUBLIC_MAGIC),
        Frame::raw("version", b"\xff").to_bytes(PUBLIC_MAGIC),
        Frame::new(&version()).to_bytes([1, 2, 3, 4]),
    ];
    for hello in hellos {
        let mut peer = Script::dial(&node);
        peer.write(&hello);
        assert_eq!(peer.rest(), ["version"]);
    }
}

#[test]
fn unknown_commands_are_skipped_and_bad_payloads_reach_the_handler() {
    let node = Node::plain();
    let mut peer = Script::peer(&node);
    peer.send_frame(&Frame::raw("From::TheFuture", &[1; 100_000]));
    peer.send_frame(&Frame::raw(Note::NAME, &[5, 1]));
    peer.send_frame(&Frame::raw(Note::NAME, &vec![9; Note::MAX_BYTES + 1]));
    peer.send(&note("still here"));
    let expected = [
        Payload::Undecodable(DecodeError::Truncated),
        Payload::Oversized { prefix: vec![9; 256] },
        Payload::Whole(note("still here")),
    ];
    assert_eq!(node.notes(3), expected);
    assert_eq!(node.channel(0).strikes(), 0);
}

#[test]
fn the_fifth_strike_disconnects() {
    let node = Node::plain();
    let (mut peer, bad) = (Script::peer(&node), Frame::raw("ping", &[1]));
    (0..4).for_each(|_| peer.send_frame(&bad));
    peer.round_trip();
    assert_eq!(node.channel(0).strikes(), 4);
    peer.send_frame(&bad);
    wait_until("it is dropped", || node.channel(0).is_stopped());
}

#[test]
fn a_ban_expires_and_spares_inbound_loopback() {
    let (node, other) = (Node::plain(), Node::plain());
    node.connect(&other.address()).unwrap().ban("testing");
    assert_eq!(node.connect(&other.address()).unwrap_err().to_string(), "it is banned");
    node.clock.advance(BAN_MS);
    let channel = node.connect(&other.address()).unwrap();

    other.channel(1).ban("testing");
    wait_until("it is dropped", || channel.is_stopped());
    node.connect(&other.address()).unwrap();

    let relaxed = Node::with(|settings| settings.ban_policy = BanPolicy::Relaxed);
    relaxed.connect(&other.address()).unwrap().ban("testing");
    relaxed.connect(&other.address()).unwrap();
}

#[test]
fn a_manual_peer_is_dialled_again() {
    let (listener, address) = listen();
    let node =
        Node::with(|settings| settings.profile_mut(Scheme::TCP).peers = vec![address.clone()]);
    drop(Script::accept(&listener));
    for n in 0..2 {
        let version = Script::accept(&listener).handshake();
        assert_eq!(version.receiver, address.to_string());
        assert_eq!(node.channel(n).session(), Session::Manual);
    }
}
