//! Peers and clients that go far past each limit, against a node that has little memory.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::LazyLock;
use std::time::SystemTime;

use darkirc::chat::Privmsg;
use darkirc_core::codec::{VarInt, decode, encode};
use darkirc_core::event_graph::proto::{
    EventPut, EventPutStatus, EventRep, EventReq, HeaderRep, HeaderReq,
};
use darkirc_core::event_graph::test_helpers::put_of;
use darkirc_core::event_graph::{Blob, DagId, Event, EventId, MAX_CONTENT_BYTES, Slot};
use darkirc_core::net::frame::FrameReader;
use darkirc_core::net::wire::{APP_NAME, Ping, Pong, Semver, Verack, Version};
use darkirc_core::net::{Frame, Message, PUBLIC_MAGIC};
use serde_json::json;
use smol::io::AssertAsync;

use crate::monitoring::{gauge, metrics_on};
use crate::support::*;

/// The node's heap and stacks together. Each test sends or claims more than this.
const CAP_MIB: usize = 128;
const MIB: usize = 1 << 20;

/// Puts every clock at half past, so that no test meets a rotation.
static SHIFT_SECS: LazyLock<u64> =
    LazyLock::new(|| 5400 - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() % 3600);

fn config(toml: &str) -> Config {
    Config { clock: Some(format!("+{}", *SHIFT_SECS)), ..Config::with(toml) }
}

fn capped_node(toml: &str) -> Node {
    let wrapper = vec!["prlimit".into(), format!("--data={}", CAP_MIB * MIB)];
    Node::spawn(Config { wrapper, ..config(toml) })
}

#[track_caller]
fn assert_still_chats(node: &Node) {
    let other = Node::spawn(config("").peer(node));
    let (reader, writer) = (other.irc("bob").join("#dev"), node.irc("alice").join("#dev"));
    writer.send("PRIVMSG #dev :still here");
    reader.expect("PRIVMSG #dev :still here");
}

fn dial(port: &Port) -> TcpStream {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port.number())).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 + *SHIFT_SECS * 1000
}

struct Peer {
    stream: TcpStream,
    frames: FrameReader<AssertAsync<TcpStream>>,
}

impl Peer {
    fn new(node: &Node) -> Self {
        let stream = dial(&node.p2p_port);
        let frames = FrameReader::new(AssertAsync::new(stream.try_clone().unwrap()), PUBLIC_MAGIC);
        let mut peer = Self { stream, frames };
        peer.send(&Version {
            node_id: String::new(),
            app_name: APP_NAME.into(),
            version: Semver::OURS,
            unix_secs: now_ms() / 1000,
            receiver: node.url(),
            receiver_resolved: None,
            external_addrs: Vec::new(),
            features: Vec::new(),
        });
        peer.send(&Verack { version: Semver::OURS, app_name: APP_NAME.into() });
        assert!(peer.round_trip());
        peer
    }

    fn send(&mut self, message: &impl Message) {
        let _ = self.stream.write_all(&Frame::new(message).to_bytes(PUBLIC_MAGIC));
    }

    fn start_frame(&mut self, command: &str, len: usize) {
        let header =
            [&PUBLIC_MAGIC[..], &encode(&command.to_owned()), &encode(&VarInt(len as u64))];
        self.stream.write_all(&header.concat()).unwrap();
    }

    /// The next frame, or `None` once the node has hung up.
    fn next(&mut self) -> Option<(String, Vec<u8>)> {
        smol::future::block_on(async {
            let header = self.frames.header().await.ok()?;
            Some((header.command, self.frames.take(header.len).await.ok()?.to_vec()))
        })
    }

    /// Whether the node is still listening, once it has read all that was sent.
    fn round_trip(&mut self) -> bool {
        self.send(&Ping { nonce: 7 });
        std::iter::from_fn(|| self.next()).any(|(command, _)| command == Pong::NAME)
    }
}

#[test]
fn huge_frames_huge_counts_and_unfinished_frames() {
    let node = capped_node("");
    let mut unfinished: Vec<_> = (0..50).map(|_| Peer::new(&node)).collect();
    unfinished.iter_mut().for_each(|peer| peer.start_frame(EventRep::NAME, EventRep::MAX_BYTES));
    for mut peer in [(); 3].map(|()| Peer::new(&node)) {
        peer.start_frame("addr", 64 * MIB);
        unfinished.push(peer);
    }
    for peer in &mut unfinished[50..] {
        (0..63).for_each(|_| peer.stream.write_all(&vec![1; MIB]).unwrap());
    }
    let mut counter = Peer::new(&node);
    for command in ["addr", EventReq::NAME, EventRep::NAME, HeaderRep::NAME, "EventGraph::TipRep"] {
        let frame = Frame::raw(command, &encode(&VarInt(u32::MAX.into())));
        counter.stream.write_all(&frame.to_bytes(PUBLIC_MAGIC)).unwrap();
    }
    assert!(!counter.round_trip(), "five strikes");
    assert_still_chats(&node);
}

fn largest_event(filling: u8) -> Event {
    DagId::from(Slot::at(now_ms())).genesis().child(now_ms(), vec![filling; MAX_CONTENT_BYTES])
}

#[test]
fn a_peer_that_asks_for_much_and_never_reads() {
    let node = capped_node("");
    let (mut peer, event) = (Peer::new(&node), largest_event(1));
    peer.send(&put_of(&event));
    (0..2 * CAP_MIB).for_each(|_| peer.send(&EventReq { ids: vec![event.id()] }));
    assert_still_chats(&node);
    let replies = std::iter::from_fn(|| peer.next()).filter(|(name, _)| name == EventRep::NAME);
    assert_eq!(replies.take(20).count(), 20, "it is served once it reads");
}

#[test]
fn sixty_peers_that_ask_and_never_read() {
    let node = capped_node("");
    let (mut writer, events) = (Peer::new(&node), Vec::from_iter((0..8).map(largest_event)));
    events.iter().for_each(|event| writer.send(&put_of(event)));
    wait_until("they are stored", || node.rpc("node.status")["events"] == events.len());
    let request = EventReq { ids: events.iter().map(Event::id).collect() };
    let mut peers = [(); 60].map(|()| Peer::new(&node));
    for peer in &mut peers {
        (0..20).for_each(|_| peer.send(&request));
    }
    assert_still_chats(&node);
}

#[test]
fn large_events_stay_within_their_quarter_of_disk_mib() {
    let node = capped_node("disk_mib = 256");
    let mut peer = Peer::new(&node);
    (0..70).for_each(|filling| peer.send(&put_of(&largest_event(filling))));
    assert!(peer.round_trip());
    node.irc("carol").expect("hour from");
    assert_still_chats(&node);
    let files = std::fs::read_dir(node.home().join("db/events")).unwrap();
    let bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!((8..64).contains(&(bytes >> 20)), "{bytes}");
}

#[test]
fn subscribers_that_do_not_read_messages_which_grow_sixfold_in_json() {
    const COUNT: usize = 2100;
    let node = capped_node("event_graph.flood_limit = 100000");
    let (mut peer, mut event) = (Peer::new(&node), DagId::from(Slot::at(now_ms())).genesis());
    for n in 0..COUNT {
        let text = format!("{n}{}", "\u{2}".repeat(2000));
        let message = Privmsg { channel: "#flood", nick: "eve", text: &text, trailer: None };
        event = event.child(now_ms(), message.encode());
        peer.send(&put_of(&event));
    }
    wait_until("they are stored", || node.rpc("node.status")["events"] == COUNT);
    let mut sockets = [(); 8].map(|()| node.socket());
    for socket in &mut sockets {
        socket.call("message.subscribe", json!({"after": "start"}));
        socket.line();
    }
    (1..COUNT).for_each(|_| assert_eq!(sockets[0].line()["method"], "message.new"));
    assert_still_chats(&node);
}

#[test]
fn a_peer_that_supplies_nothing_does_not_make_a_new_node_healthy() {
    let port = Port::reserve();
    let node = capped_node(&format!("skip_dag_sync = false\n{}", metrics_on(&port)));
    let _silent = Peer::new(&node);
    wait_until("it counts", || gauge(&port, "peers") == 1);
    node.run("status --check").ends(8, "still syncing");
    assert_eq!(gauge(&port, "synced"), 0);
    let _peer = Node::spawn(config("").peer(&node));
    wait_until("it has synced", || gauge(&port, "synced") == 1);
}

#[test]
fn a_peer_that_invents_ancestry_and_one_that_floods_orphans() {
    let node = capped_node("event_graph.flood_limit = 100000");
    let (content, now) = (vec![1; MAX_CONTENT_BYTES], now_ms());
    let mut header = Event::new(now, &[(1, EventId([1; 32]))], content.clone()).header;
    let mut chain = vec![header];
    for _ in 0..2 * CAP_MIB {
        (header.parents[0], header.layer) = (header.id(), header.layer + 1);
        chain.push(header);
    }
    let whole = |header| Event { header, content: content.clone() };

    let mut inventor = Peer::new(&node);
    inventor.send(&put_of(&whole(header)));
    let mut served = 0;
    loop {
        inventor.send(&Ping { nonce: 7 });
        let frames = std::iter::from_fn(|| inventor.next());
        let frames: Vec<_> = frames.take_while(|(command, _)| command != Pong::NAME).collect();
        let asked = |name| frames.iter().find(|(command, _)| command == name);
        if asked(HeaderReq::NAME).is_some() {
            inventor.send(&HeaderRep { headers: Vec::new() });
            continue;
        }
        let Some((_, request)) = asked(EventReq::NAME) else { break };
        let ids = decode::<EventReq>(request).unwrap().ids;
        let Some(header) = chain.iter().find(|header| ids.contains(&header.id())) else { break };
        inventor.send(&EventRep { events: vec![whole(*header)], blobs: vec![Blob::default()] });
        served += 1;
    }
    assert!((1..CAP_MIB).contains(&served), "it followed the chain for {served} events");

    let mut flooder = Peer::new(&node);
    for header in chain.iter().rev() {
        flooder.send(&EventPut { event: whole(*header), blob: Blob::default() });
    }
    flooder.round_trip();
    drop(flooder);
    assert_still_chats(&node);
}

#[test]
fn endless_lines_and_too_many_clients() {
    let node = capped_node("");
    let mut irc = dial(&node.irc_port);
    (0..CAP_MIB + 32).for_each(|_| irc.write_all(&vec![b'x'; MIB]).unwrap());
    irc.write_all(b"\r\nQUIT\r\n").unwrap();
    assert!(std::io::read_to_string(irc).unwrap().contains(" 417 "));

    let mut rpc = dial(&node.rpc_port);
    assert!((0..CAP_MIB).any(|_| rpc.write_all(&vec![b'x'; MIB]).is_err()));

    let mut clients: Vec<_> = (0..300).map(|_| dial(&node.irc_port)).collect();
    let mut refusal = String::new();
    clients[299].read_to_string(&mut refusal).unwrap();
    assert!(refusal.contains("Too many connections"), "{refusal}");
    drop(clients);
    wait_until("there is room", || {
        let (mut irc, mut reply) = (dial(&node.irc_port), [0]);
        irc.write_all(b"PING x\r\n").is_ok() && irc.read(&mut reply).is_ok() && reply == *b":"
    });
    assert_still_chats(&node);
}

#[test]
fn too_many_peers_that_never_finish_the_handshake() {
    let node = capped_node("net.inbound_connections = 8\nnet.channel_handshake_timeout = 1");
    for mut silent in (0..300).map(|_| dial(&node.p2p_port)).collect::<Vec<_>>() {
        silent.read_to_end(&mut Vec::new()).expect("the node hangs up");
    }
    assert_still_chats(&node);
}

#[test]
fn endless_wrong_passwords() {
    let node = capped_node(&format!("password = {:?}", bcrypt::hash("right", 4).unwrap()));
    let mut guesser = dial(&node.irc_port);
    guesser.write_all(b"CAP REQ sasl\r\n").unwrap();
    let guess = "AUTHENTICATE PLAIN\r\nAUTHENTICATE AGEAbm8=\r\n";
    let guesses = guess.repeat(MIB / guess.len());
    let replies = std::io::BufReader::new(guesser.try_clone().unwrap());
    let refusals = std::thread::spawn(|| {
        let lines = std::io::BufRead::lines(replies).map_while(Result::ok);
        lines.filter(|line| line.contains(" 904 ")).count()
    });
    assert!((0..2 * CAP_MIB).any(|_| guesser.write_all(guesses.as_bytes()).is_err()));
    assert_eq!(refusals.join().unwrap(), 3);
    let user = Irc::connect(node.irc_port.number());
    user.send("PASS right\r\nNICK a\r\nUSER a 0 * :A");
    user.expect(" 001 ");
}

#[test]
fn unreadable_statuses_draw_one_warning() {
    let node = capped_node("");
    let mut peer = Peer::new(&node);
    let frame = Frame::raw(EventPutStatus::NAME, &[9; 34]).to_bytes(PUBLIC_MAGIC);
    (0..20).for_each(|_| peer.stream.write_all(&frame).unwrap());
    assert!(peer.round_trip());
    assert_eq!(node.log().matches("Dropped a delivery status").count(), 1);
}
