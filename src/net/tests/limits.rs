//! Peers that are too many, too slow, too fast or gone.

use std::io::Write;
use std::time::{Duration, Instant};

use super::support::*;
use crate::clock::TestClock;
use crate::codec::{VarInt, encode};
use crate::net::bans::{Bans, MAX_BANS};
use crate::net::channel::MAX_BACKLOG_BYTES;
use crate::net::frame::MAX_PAYLOAD_BYTES;
use crate::net::handshake::MAX_EARLY_BYTES;
use crate::net::session::inbound::MAX_HANDSHAKES;
use crate::net::wire::{Ping, Pong};
use crate::net::*;

const NEVER: Option<Duration> = Some(Duration::from_secs(3600));

/// A node that drops nobody for taking too long, so that a test sees the limit it is about.
fn patient(change: impl FnOnce(&mut Profile)) -> Node {
    Node::with(|settings| {
        let profile = settings.profile_mut(Scheme::TCP);
        profile.channel_handshake_timeout = NEVER;
        profile.channel_heartbeat_interval = NEVER;
        change(profile);
    })
}

fn note_header(len: usize) -> Vec<u8> {
    [&PUBLIC_MAGIC[..], &encode(&Note::NAME.to_owned()), &encode(&VarInt(len as u64))].concat()
}

#[test]
fn impossible_headers_disconnect_at_once() {
    let node = patient(|_| ());
    let long_command = [&PUBLIC_MAGIC[..], &encode(&VarInt(256))].concat();
    for (n, header) in [note_header(MAX_PAYLOAD_BYTES + 1), long_command].iter().enumerate() {
        let mut peer = Script::peer(&node);
        peer.write(header);
        wait_until("it is dropped", || node.channel(n).is_stopped());
    }
}

#[test]
fn a_peer_that_never_reads_is_dropped_and_stalls_nobody() {
    let node = patient(|_| ());
    let (_deaf, channel) = (Script::peer(&node), node.channel(0));
    let (mut other, frame) = (Script::peer(&node), Frame::new(&Note(vec![0; 1 << 20])));
    (0..12).for_each(|_| channel.send_frame(frame.clone()));
    other.round_trip();
    assert!(!channel.is_stopped());
    for _ in 0..64 {
        channel.send_frame(frame.clone());
        assert!(channel.backlog_bytes() < MAX_BACKLOG_BYTES + frame.wire_len());
    }
    assert!(channel.is_stopped());
    other.round_trip();
}

#[test]
fn a_peer_that_never_finishes_a_frame_is_dropped() {
    let node = patient(|profile| {
        profile.channel_heartbeat_interval = Some(Duration::from_millis(50));
        profile.outbound_connect_timeout = Some(Duration::from_millis(200));
    });
    let mut peer = Script::peer(&node);
    peer.write(&note_header(1 << 20));
    wait_until("a byte now and then has not saved it", || {
        peer.write(&[0]);
        node.channel(0).is_stopped()
    });
}

#[test]
fn a_handshake_is_bounded_in_time_and_bytes() {
    let hasty = patient(|p| p.channel_handshake_timeout = Some(Duration::from_millis(50)));
    assert!(Script::dial(&hasty).rest().len() <= 1);

    let node = patient(|_| ());
    let mut peer = Script::dial(&node);
    peer.write(&Frame::raw("x", &[]).to_bytes(PUBLIC_MAGIC).repeat(MAX_EARLY_BYTES / 6));
    peer.rest();
    assert!(node.recorder.started.lock().is_empty());
}

#[test]
fn silent_connections_cannot_keep_a_real_peer_out() {
    let node = patient(|_| ());
    let mut silent: Vec<_> = (0..MAX_HANDSHAKES).map(|_| Script::dial(&node)).collect();
    Script::peer(&node).round_trip();
    assert!(silent[0].rest().len() <= 1, "the oldest makes room");
}

#[test]
fn inbound_peers_are_limited_and_their_places_reused() {
    let node = Node::with(|settings| settings.inbound_connections = 2);
    let mut late = Script::dial(&node);
    late.expect::<wire::Version>();
    let mut peers = [Script::peer(&node), Script::peer(&node)];
    peers.iter_mut().for_each(Script::round_trip);
    late.send(&version());
    late.send(&verack());
    assert_eq!(late.rest(), ["verack"]);
    assert!(Script::dial(&node).rest().is_empty());
    drop(peers);
    wait_until("there is room", || Script::dial(&node).frame().is_some());
}

#[test]
fn metering_delays_a_peer_without_losing_anything() {
    let node = Node::plain();
    let (mut peer, start) = (Script::peer(&node), Instant::now());
    (0..21).for_each(|nonce| peer.send(&Ping { nonce }));
    (0..21).for_each(|nonce| assert_eq!(peer.expect::<Pong>().nonce, nonce));
    assert!(start.elapsed() >= Duration::from_millis(500), "20 at once, then two a second");

    let start = Instant::now();
    let mut peer = Script::peer(&node);
    peer.send_frame(&Frame::raw("unknown", &vec![0; (1 << 20) * 21 / 20]));
    peer.round_trip();
    assert!(start.elapsed() >= Duration::from_millis(500), "1 MiB at once, then a tenth a second");
}

#[test]
fn stopping_never_cuts_a_frame_even_with_unread_input() {
    let node = Node::plain();
    let (mut peer, big) = (Script::peer(&node), Note(vec![1; 8 << 20]));
    let channel = node.channel(0);
    channel.send(&big);
    channel.stop();
    peer.0.write_all(&Frame::new(&note("unread")).to_bytes(PUBLIC_MAGIC)).unwrap();
    assert!(peer.expect::<Note>() == big);
    assert!(peer.rest().is_empty());
}

#[test]
fn waking_finds_a_half_open_connection_and_keeps_a_live_one() {
    let (listener, address) = listen();
    let node = patient(|profile| {
        profile.peers = vec![address];
        profile.outbound_connect_timeout = Some(Duration::from_secs(8));
    });
    let mut half_open = Script::accept(&listener);
    half_open.handshake();
    let (dead, other) = (node.channel(0), Node::plain());
    let live = node.connect(&other.address()).unwrap();
    node.clock.jump_wall(8 * 3_600_000);
    Script::accept(&listener).handshake();
    assert_eq!([dead.is_stopped(), live.is_stopped()], [true, false]);
}

#[test]
fn bans_are_bounded_and_cover_a_host() {
    let bans = Bans::new(TestClock::new(0));
    bans.ban(&address("tcp://[2a00::1]:1"));
    assert!(bans.is_banned(&address("tcp+tls://[2a00::2]:2")));
    assert!(!bans.is_banned(&address("tcp://[2a00:0:0:1::1]:1")));
    (0..MAX_BANS).for_each(|n| bans.ban(&address(&format!("tcp://h{n}.example:1"))));
    assert!(!bans.is_banned(&address("tcp://[2a00::1]:1")));
    assert!(bans.is_banned(&address("tcp://h0.example:1")));
}

#[test]
fn a_blacklisted_host_is_neither_dialled_nor_accepted() {
    let other = Node::plain();
    let port = other.address().socket_addr().unwrap().port();
    let listing = |schemes, ports| {
        Node::with(|s| {
            s.blacklist = vec![BlacklistEntry::new("127.0.0.1", schemes, ports).unwrap()]
        })
    };
    let node = listing(vec![], vec![]);
    assert_eq!(node.connect(&other.address()).unwrap_err().to_string(), "it is in net.blacklist");
    assert!(other.connect(&node.address()).is_err());
    assert!(listing(vec![Scheme::TCP], vec![port]).connect(&other.address()).is_err());
    listing(vec![Scheme::TCP], vec![1]).connect(&other.address()).unwrap();
    listing(vec![Scheme::TOR], vec![port]).connect(&other.address()).unwrap();
}

#[test]
fn a_monitor_that_does_not_read_keeps_only_the_latest_activity() {
    let node = Node::plain();
    let activity = node.p2p.subscribe_to_activity();
    node.p2p.switch_activity(true);
    let mut peer = Script::peer(&node);
    let channel = node.channel(0);
    (0..2 * crate::net::monitor::BACKLOG).for_each(|_| channel.send(&note("")));
    peer.round_trip();
    let kept: Vec<_> = std::iter::from_fn(|| activity.try_receive()).collect();
    assert_eq!(kept.len(), crate::net::monitor::BACKLOG);
    assert!(matches!(kept.last(), Some(Activity::Sent(traffic)) if traffic.command == "pong"));
}
