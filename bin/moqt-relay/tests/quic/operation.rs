//! What an operator sees and sets.

use crate::process::*;
use crate::support::*;
use smol::io::AsyncWriteExt;
use std::time::Instant;

#[test]
fn metrics_count_what_the_ledger_decided() {
    block_on(async {
        let mut relay = start(&["--metrics-listen", "127.0.0.1:0", "--grace", "80"]).await;
        let monitor = relay.printed("metrics: http://").await;
        let publisher = Party::publishing(relay.client("moqt").await).await;
        let subscriber = Party::subscribing(relay.client("https").await, none()).await;
        let after_objects = with_property(object(0, 3), property::PRIOR_OBJECT_ID_GAP, 2);
        let after_groups = |id| with_property(object(5, id), property::PRIOR_GROUP_ID_GAP, 4);
        publisher.datagrams([0, 0, 0, 0].map(|id| object(0, id)));
        publisher.datagrams([after_objects, object(0, 1), after_groups(0), after_groups(1)]);
        while subscriber.next_datagram().await.location != Location::new(5, 1) {}
        let text = get(&monitor, "/metrics").await;
        let names = ["objects_total", "duplicates_total", "gaps_total", "objects_in_gaps_total"];
        assert_eq!(names.map(|name| metric(&text, name)), [4, 3, 2, 1]);
        assert_eq!(
            ["sessions", "tracks", "subscriptions"].map(|name| metric(&text, name)),
            [2, 1, 1]
        );

        let mut idle = Vec::new();
        for _ in 0..100 {
            idle.push(smol::net::TcpStream::connect(&monitor).await.unwrap());
        }
        assert!(get(&monitor, "/health?probe").await.starts_with("HTTP/1.1 200"));
        assert!(get(&monitor, "/other").await.starts_with("HTTP/1.1 404"));
        assert!(http(&monitor, "\0\r\n\r\n").await.starts_with("HTTP/1.1 400"));
        relay.signal("TERM").await;
        until(async || get(&monitor, "/health").await.starts_with("HTTP/1.1 503")).await;
    });
}

#[test]
fn a_client_can_pin_the_printed_hash() {
    block_on(async {
        let mut relay = start(&[]).await;
        let hash = relay.printed("certificate hash: ").await;
        for url in ["moqt", "https"].map(|scheme| relay.url(scheme)) {
            let other = "0".repeat(64);
            let publish = |hash| ["publish", "a", "b", "--relay", &url, "--cert-hash", hash];
            assert!(command(&publish(&hash)).output().await.unwrap().status.success());
            let error = failure(&publish(&other)).await;
            assert!(error.contains("the certificate has another hash"), "{error}");
        }
    });
}

#[test]
fn a_killed_publisher_is_reported_after_the_peer_timeout() {
    block_on(async {
        let relay = start(&["--peer-timeout", "2"]).await;
        let waiting = number(key::RENDEZVOUS_TIMEOUT, 60_000);
        let publish = ["publish", "live/room", "video", "--relay", &relay.url("moqt")];
        let mut publisher = command(&publish).spawn().unwrap();
        let mut subscriber = Party::subscribing(relay.client("moqt").await, waiting).await;
        publisher.stdin.as_mut().unwrap().write_all(b"last words\n").await.unwrap();
        let _stream = subscriber.client.accept_subgroup().await.unwrap();
        publisher.kill().unwrap();
        let killed = Instant::now();
        assert_eq!(subscriber.done().await.0, DoneCode::InternalError);
        assert!(killed.elapsed() < Duration::from_secs(7), "the default timeout was applied");
    });
}
