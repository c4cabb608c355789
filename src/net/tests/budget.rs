//! Many peers, and one budget of memory and time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::support::*;
use crate::codec::{VarInt, encode};
use crate::net::turns::Turns;
use crate::net::*;

const BUDGET: usize = 10 << 20;

/// Asks for a [`Note`] of this size.
#[derive(darkfi_serial::SerialEncodable)]
struct Ask {
    bytes: u32,
}
crate::impl_decode!(Ask { bytes });
impl_p2p_message!(Ask, "Test::Ask", 4, Metering::DEFAULT);

const LARGE: Ask = Ask { bytes: 1_000_000 };

#[derive(Default)]
struct Server {
    answered: AtomicUsize,
}

impl Protocol for Server {
    fn features(&self) -> Vec<(String, u32)> {
        Vec::new()
    }

    fn init(self: Arc<Self>, channel: &ChannelPtr) {
        channel.add_request(
            |Ask { bytes }| bytes as usize,
            move |channel, ask| {
                let Payload::Whole(Ask { bytes }) = ask else { panic!("not a request") };
                self.answered.fetch_add(1, Ordering::SeqCst);
                channel.send(&Note(vec![0; bytes as usize]));
            },
        );
    }

    fn stopped(&self, _: &ChannelPtr) {}
}

/// No timeout drops a peer of this node, so only the budget can.
fn server() -> (Node, Arc<Server>) {
    let node = Node::with(|settings| {
        settings.inbound_connections = 64;
        let profile = settings.profile_mut(Scheme::TCP);
        profile.channel_heartbeat_interval = Some(Duration::from_secs(3600));
    });
    let server = Arc::<Server>::default();
    node.p2p.set_buffer_bytes(BUDGET);
    node.p2p.register_protocol(server.clone());
    (node, server)
}

#[test]
fn no_reply_is_built_for_a_peer_until_it_has_read_the_last() {
    let (node, server) = server();
    let mut peer = Script::peer(&node);
    (0..30).for_each(|_| peer.send(&LARGE));
    peer.send(&note("passes the requests"));
    node.notes(1);
    assert!(server.answered.load(Ordering::SeqCst) < 10);
    assert!(node.channel(0).backlog_bytes() < 1_100_000);
    (0..30).for_each(|_| assert_eq!(peer.expect::<Note>().0.len(), 1_000_000));
}

#[test]
fn two_nodes_that_owe_each_other_replies_both_get_them() {
    let ((near, _), (far, _)) = (server(), server());
    let channels = [near.connect(&far.address()).unwrap(), far.channel(0)];
    // In one task, so that all the requests are on their way before any is answered.
    let ask = async move { (0..20).for_each(|_| channels.iter().for_each(|it| it.send(&LARGE))) };
    smol::block_on(smol::spawn(ask));
    assert_eq!([near.notes(20).len(), far.notes(20).len()], [20, 20]);
}

#[test]
fn peers_that_ask_and_do_not_read_make_room_for_one_that_does() {
    let (node, _) = server();
    let mut honest = Script::peer(&node);
    let mut deaf: Vec<_> = (0..20).map(|_| Script::peer(&node)).collect();
    (0..10).for_each(|_| deaf.iter_mut().for_each(|peer| peer.send(&LARGE)));
    wait_until("they hold the memory", || node.p2p.buffered_bytes() > BUDGET / 2);
    for bytes in [10, 1_000_000, 1_000_000] {
        honest.send(&Ask { bytes });
        assert_eq!(honest.expect::<Note>().0.len(), bytes as usize);
        assert!(node.p2p.buffered_bytes() <= BUDGET);
    }
    wait_until("some are dropped", || node.p2p.channels().len() < 21);
    assert!(!node.channel(0).is_stopped());
}

#[test]
fn unfinished_frames_make_room_for_a_whole_one() {
    let (node, _) = server();
    let header = [&PUBLIC_MAGIC[..], &encode(&Note::NAME.to_owned()), &encode(&VarInt(1 << 20))];
    let mut slow: Vec<_> = (0..12).map(|_| Script::peer(&node)).collect();
    slow.iter_mut().for_each(|peer| peer.write(&header.concat()));
    wait_until("they hold the memory", || node.p2p.buffered_bytes() >= 7 << 20);
    let whole = Note(vec![7; (1 << 20) - 100]);
    let mut honest = Script::peer(&node);
    honest.send(&whole);
    assert!(node.notes(1) == [Payload::Whole(whole)]);
    assert!(node.p2p.buffered_bytes() <= BUDGET && node.p2p.channels().len() < 13);
}

#[test]
fn what_is_sent_unasked_drops_the_worst_hoarder_at_the_limit() {
    let (node, _) = server();
    let _deaf = [0, 1].map(|n| (Script::peer(&node), node.channel(n)));
    for (n, mib) in [(0, 9), (1, 4)] {
        for _ in 0..mib {
            node.channel(n).send(&Note(vec![0; 1 << 20]));
            assert!(node.p2p.buffered_bytes() <= BUDGET);
        }
    }
    wait_until("it is dropped", || node.channel(0).is_stopped());
    assert!(!node.channel(1).is_stopped());
}

#[test]
fn what_comes_before_a_handshake_counts_until_that_ends() {
    let (node, _) = server();
    let mut peer = Script::dial(&node);
    peer.send_frame(&Frame::raw("early", &[0; 100_000]));
    wait_until("it counts", || node.p2p.buffered_bytes() >= 100_000);
    drop(peer);
    wait_until("it is given back", || node.p2p.buffered_bytes() == 0);
}

#[test]
fn busy_connections_work_one_at_a_time_and_the_lightest_first() {
    let (turns, log) = (Turns::default(), Mutex::new(String::new()));
    let executor = smol::LocalExecutor::new();
    let work = async |name: char, cost_ms| {
        let worker = turns.worker();
        for _ in 0..3 {
            let job = || std::thread::sleep(Duration::from_millis(cost_ms));
            worker.work_in_turn(|| (job(), log.lock().push(name))).await;
        }
    };
    let mut tasks: Vec<_> = (0..5).map(|_| executor.spawn(work('H', 20))).collect();
    tasks.push(executor.spawn(work('l', 0)));
    tasks.push(executor.spawn(async {
        while log.lock().matches('H').count() < 15 {
            log.lock().push('.');
            smol::future::yield_now().await;
        }
    }));
    tasks.into_iter().for_each(|task| smol::block_on(executor.run(task)));
    let log = log.lock().clone();
    assert!(!log.contains("HH"), "another task runs after each: {log}");
    assert!(log.rfind('l') < log.match_indices('H').nth(10).map(|(at, _)| at), "{log}");
}

#[test]
fn a_legacy_peer_that_is_dropped_in_mid_frame_is_not_hung_up_on() {
    let (node, _) = server();
    let (mut legacy, _) = (Script::peer(&node), node.channel(0));
    let mut modern = Script::dial(&node);
    modern.send(&wire::Version { features: vec![("notes".into(), 7)], ..version() });
    modern.send(&verack());
    for channel in [node.channel(0), node.channel(1)] {
        (0..4).for_each(|_| channel.send(&Note(vec![0; 1_000_000])));
        wait_until("a frame is begun", || channel.backlog_bytes() < 3_990_000);
        channel.account().evict();
    }
    wait_until("the memory is free", || node.p2p.buffered_bytes() == 0);
    let read_all = |peer: &mut Script| std::io::copy(&mut peer.0, &mut std::io::sink());
    assert!(read_all(&mut modern).is_ok());
    legacy.0.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    assert_eq!(read_all(&mut legacy).map_err(|it| it.kind()), Err(std::io::ErrorKind::WouldBlock));
}
