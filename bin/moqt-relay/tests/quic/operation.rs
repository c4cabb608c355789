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
        assert_eq!(metric(&text, "object_bytes_total"), 4 * 3);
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
        let publish = ["publish", "live/room", "video", "--relay", &relay.url("moqt")];
        let mut publisher = command(&publish).spawn().unwrap();
        let mut subscriber = Party::subscribing(relay.client("moqt").await, waiting()).await;
        publisher.stdin.as_mut().unwrap().write_all(b"last words\n").await.unwrap();
        let _stream = subscriber.client.accept_subgroup().await.unwrap();
        publisher.kill().unwrap();
        let killed = Instant::now();
        assert_eq!(subscriber.done().await.0, DoneCode::InternalError);
        assert!(killed.elapsed() < Duration::from_secs(7), "the default timeout was applied");
    });
}

#[test]
fn a_request_whose_answers_are_not_read_is_cancelled() {
    run_with(Limits { max_fetch_stall: 1, ..Limits::DEFAULT }, async |net| {
        let (announcer, mut announced) = (net.client().await, Vec::new());
        // More than a stream's flow control lets through unread.
        let others = [net.client().await, net.client().await];
        for (n, client) in (0..400).zip([&announcer].into_iter().chain(&others).cycle()) {
            let namespace = Namespace::from_path(&format!("{n:04000}"));
            announced.push(client.publish_namespace(&namespace).await.unwrap());
        }
        let (namespace_prefix, parameters) = (Namespace::default().to_wire(), Vec::new());
        let watch = |request_id| {
            Message::SubscribeNamespace(message::SubscribeNamespace {
                request_id,
                namespace_prefix,
                parameters,
            })
        };
        let watcher = net.send(watch).await;
        let code = watcher.request.stream.stopped().await.unwrap();
        assert_eq!(code, Some((ResetCode::TooFarBehind as u32).into()));
    });
}

#[test]
fn a_ledger_takes_its_room_from_the_caches() {
    run_with(Limits { cache_size: 100_000, ..Limits::DEFAULT }, async |net| {
        let hoarder = net.publisher_of(&named("other", "track"), none()).await;
        hoarder.stream(whole(0), 0..400).await;
        net.reaches("objects_total", 400).await;
        assert!(net.metric("cache_bytes") > 99_000);
        let publisher = net.publisher().await;
        publisher.datagrams([0, 1].into_iter().flat_map(|_| (0..32).map(|group| object(group, 0))));
        net.reaches("duplicates_total", 32).await;
        until(async || net.metric("cache_bytes") <= 100_000).await;
    });
}

#[test]
fn max_streams_limits_a_sessions_requests_and_data_streams() {
    block_on(async {
        let relay = start(&["--max-streams", "20"]).await;
        let client = relay.client("moqt").await;
        let (connection, mut requests, mut streams) = (&client.session.connection, vec![], vec![]);
        while let Some(request) = smol::future::poll_once(connection.open_bi()).await {
            requests.push(request.unwrap());
        }
        while let Some(stream) = smol::future::poll_once(connection.open_uni()).await {
            streams.push(stream.unwrap());
        }
        // The control stream is one of them.
        assert_eq!((requests.len(), streams.len()), (20, 19));
    });
}
