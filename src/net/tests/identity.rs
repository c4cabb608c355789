//! Counting peers and not connections.

use std::net::TcpStream;

use super::support::*;
use crate::net::*;

/// A port that leads to `target`, for one connection.
fn forward_to(target: &Address) -> Address {
    let ((listener, address), target) = (listen(), target.socket_addr().unwrap());
    std::thread::spawn(move || {
        let (near, far) = (listener.accept().unwrap().0, TcpStream::connect(target).unwrap());
        std::thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &near, &mut &far));
            let _ = std::io::copy(&mut &far, &mut &near);
        });
    });
    address
}

#[test]
fn a_node_that_reaches_itself_through_a_port_forward_hangs_up() {
    let node = Node::plain();
    let error = node.connect(&forward_to(&node.address())).unwrap_err();
    assert_eq!(error.to_string(), "it is this node's own address");
    assert!(node.recorder.started.lock().is_empty());
}

#[test]
fn two_connections_share_a_name_only_if_they_lead_to_one_node() {
    let [node, friend, stranger] = [(); 3].map(|()| Node::plain());
    let dialled = node.connect(&friend.address()).unwrap();
    friend.connect(&node.address()).unwrap();
    let from_friend = node.channel(1);
    stranger.connect(&node.address()).unwrap();
    let from_stranger = node.channel(2);
    let forwarded = node.connect(&forward_to(&friend.address())).unwrap();
    let is_friend = |channel: ChannelPtr| channel.identity().name() == dialled.identity().name();
    assert_eq!([from_friend, from_stranger, forwarded].map(is_friend), [true, false, true]);
}

#[test]
fn nothing_that_tells_connections_apart_is_sent_twice() {
    let node = Node::plain();
    let mut peers = [(); 3].map(|()| Script::dial(&node));
    let mut features: Vec<_> =
        peers.iter_mut().flat_map(|peer| peer.handshake().features).collect();
    features.retain(|(name, _)| name != "notes");
    let count = features.len();
    features.sort();
    features.dedup();
    assert_eq!((count, features.len()), (6, 6), "three nonces, and a hash for each pair");
}
