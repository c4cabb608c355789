//! Relay to relay.

use crate::process::*;
use crate::support::*;

/// So that a killed relay is soon missed.
const HASTY: [&str; 2] = ["--peer-timeout", "2"];

fn origin() -> Net {
    Net::start(Limits::DEFAULT, Settings::default())
}

/// A relay process below `origin`.
async fn middle(origin: &Net, address: Option<std::net::SocketAddr>) -> Process {
    let address = address.unwrap_or(([127, 0, 0, 1], 0).into());
    start_at(address, &[HASTY[0], HASTY[1], "--upstream", &origin.url("moqt")]).await
}

#[test]
fn an_edge_subscribes_once_and_passes_gaps_flags_and_the_end_on() {
    block_on(async {
        let origin = origin();
        let middle = Net::edge(&[&origin.url("https")], |_| {}).await;
        let edge = Net::edge(&[&middle.url("moqt")], |_| {}).await;
        assert_eq!(
            refusal(&mut edge.asking(none()).await.request).await,
            RefusalCode::DoesNotExist
        );
        let mut early = edge.asking(waiting()).await;
        let properties = number(property::MAX_CACHE_DURATION, 60_000);
        let mut publisher = origin.publisher_of(&track(), properties.clone()).await;
        assert_eq!(early.subscribed().await.track_properties, properties.0);
        let mut upstream = publisher.stream(header(0), [0]).await;
        let mut from_the_start = early.expect_stream(0, [0]).await;
        let mut late = edge.subscriber(none()).await;
        assert_eq!([&origin, &middle, &edge].map(|net| net.metric("subscriptions")), [1, 1, 2]);

        let after_gap = with_property(object(0, 3), property::PRIOR_OBJECT_ID_GAP, 2);
        upstream.write(&after_gap).await.unwrap();
        assert_eq!(from_the_start.next().await.unwrap().unwrap().properties, after_gap.properties);
        let mut from_the_middle = late.expect_stream(0, [3]).await;
        assert!(from_the_start.header.first_object && !from_the_middle.header.first_object);
        assert_eq!(edge.metric("gaps_total"), 1);
        assert_eq!(edge.fetch(none()).await, ["0.0", "0.3"]);
        drop(upstream);
        expect_fin(&mut from_the_start).await;
        expect_fin(&mut from_the_middle).await;
        publisher.end(1).await;
        assert_eq!([early.done().await, late.done().await], [(DoneCode::TrackEnded, 1); 2]);
    });
}

#[test]
fn fetch_and_status_are_passed_on_and_the_last_subscriber_takes_the_subscription_along() {
    block_on(async {
        let origin = origin();
        let edge = Net::edge(&[&origin.url("moqt")], |_| {}).await;
        let publisher = origin.publisher().await;
        publisher.stream(header(0), 0..2).await;
        origin.reaches("objects_total", 2).await;
        let status = expect_ok(&mut edge.asking_status().await.request).await;
        assert_eq!(Params(status.parameters).largest(), Some(Location::new(0, 1)));
        // First without a track at the edge, and then with one whose cache is empty.
        let mut subscribers = Vec::new();
        for _ in 0..2 {
            let mut fetcher = edge.fetching(none()).await;
            fetcher.fetch_ok().await;
            assert_eq!(fetcher.fetched(GroupOrder::Ascending).await.1, ["0.0", "0.1"]);
            subscribers.push(edge.subscriber(none()).await);
        }
        assert_eq!(origin.metric("subscriptions"), 1);
        drop(subscribers);
        origin.reaches("subscriptions", 0).await;
        edge.0.close().await;
        origin.reaches("sessions", 1).await;
    });
}

#[test]
fn with_two_upstreams_killing_one_loses_and_repeats_nothing() {
    block_on(async {
        let origin = origin();
        let (first, second) = (middle(&origin, None).await, middle(&origin, None).await);
        let edge = Net::edge(&[&first.url("moqt"), &second.url("https")], |_| {}).await;
        let mut publisher = origin.publisher().await;
        let mut subscriber = edge.subscriber(none()).await;
        // Both carry the track once the edge sees an Object twice.
        let mut group = 0;
        while edge.metric("duplicates_total") == 0 {
            publisher.datagram(object(0, group));
            subscriber.expect_datagram(0, group).await;
            group += 1;
        }
        let mut upstream = publisher.stream(whole(1), 0..50).await;
        let mut downstream = subscriber.expect_stream(1, 0..50).await;
        first.kill().await;
        for id in 50..100 {
            upstream.write(&object(1, id)).await.unwrap();
        }
        drop(upstream);
        expect_objects(&mut downstream, 50..100).await;
        expect_fin(&mut downstream).await;
        publisher.end(1).await;
        assert_eq!(subscriber.done().await, (DoneCode::TrackEnded, 1));
    });
}

#[test]
fn what_was_missed_during_a_restart_is_fetched_and_the_stream_goes_on() {
    block_on(async {
        let origin = origin();
        let relay = middle(&origin, None).await;
        let edge = Net::edge(&[&relay.url("moqt")], |_| {}).await;
        let below = Net::edge(&[&edge.url("moqt")], |_| {}).await;
        let mut publisher = origin.publisher().await;
        let (mut subscriber, mut further) =
            (edge.subscriber(none()).await, below.subscriber(none()).await);
        let mut upstream = publisher.stream(whole(0), [0]).await;
        let mut interrupted = subscriber.expect_stream(0, [0]).await;
        let _cut = further.expect_stream(0, [0]).await;
        let address = relay.kill().await;
        upstream.write(&object(0, 1)).await.unwrap();
        drop(upstream);
        let mut upstream = publisher.stream(whole(2), []).await;
        upstream
            .write(&with_property(object(2, 0), property::PRIOR_GROUP_ID_GAP, 1))
            .await
            .unwrap();
        edge.reaches("upstreams", 0).await;
        let _relay = middle(&origin, Some(address)).await;

        expect_objects(&mut interrupted, [1]).await;
        expect_fin(&mut interrupted).await;
        let mut resumed = subscriber.expect_stream(2, [0]).await;
        assert!(resumed.header.first_object);
        assert!(!further.expect_stream(0, [1]).await.header.first_object);
        let mut resumed_below = further.expect_stream(2, [0]).await;
        upstream.write(&object(2, 1)).await.unwrap();
        drop(upstream);
        for stream in [&mut resumed, &mut resumed_below] {
            expect_objects(stream, [1]).await;
            expect_fin(stream).await;
        }
        assert_eq!([edge.metric("recovered_objects_total"), below.metric("gaps_total")], [2, 1]);
        publisher.end(2).await;
        assert_eq!(
            [subscriber.done().await, further.done().await],
            [(DoneCode::TrackEnded, 2), (DoneCode::TrackEnded, 3)]
        );
    });
}

#[test]
fn a_lost_publisher_is_reported_at_once_and_a_lost_upstream_after_the_grace() {
    block_on(async {
        let origin = origin();
        let edge =
            Net::edge(&[&origin.url("moqt")], |it| it.upstream_grace = Duration::from_secs(1))
                .await;
        let reason = async |mut subscriber: Party| match subscriber.request.reply().await.unwrap() {
            Message::PublishDone(done) => String::from_utf8(done.reason_phrase).unwrap(),
            other => panic!("{other:?}"),
        };
        let (publisher, subscriber) = (origin.publisher().await, edge.subscriber(none()).await);
        drop(publisher);
        assert_eq!(reason(subscriber).await, "the publisher was lost");
        // A publisher that leaves because its relay is stopping may come back with that relay.
        let (publisher, subscriber) = (origin.publisher().await, edge.subscriber(none()).await);
        origin.0.go_away(Duration::ZERO).await;
        edge.reaches("upstreams", 0).await;
        drop(publisher);
        assert_eq!(reason(subscriber).await, "the upstream relay was lost");
        assert_eq!(refusal(&mut edge.asking(none()).await.request).await, RefusalCode::Timeout);
    });
}

#[test]
fn an_edge_uses_its_own_token_and_never_logs_it() {
    block_on(async {
        let dir = tempfile::tempdir().unwrap();
        let key = dir.path().join("key").to_str().unwrap().to_owned();
        let grant = ["token", "--new-key", &key, "--publish", "live", "--subscribe", "live"];
        let token = String::from_utf8(command(&grant).output().await.unwrap().stdout).unwrap();
        let origin = start(&["--auth-key", &key]).await;
        let [good, forged] =
            ["", "A"].map(|end| format!("{}/?jwt={}{end}", origin.url("https"), token.trim()));
        let mut edge =
            command(&["--listen", "127.0.0.1:0", "--upstream", &good, "--upstream", &forged]);
        let mut edge = Process::spawn(edge.env("RUST_LOG", "moqt_relay=trace")).await;
        let mut log = edge.logged("trying again").await;
        assert!(log.contains("the token is not valid"), "{log}");
        let _publisher =
            Party::publishing(Client::connect_url(&good, &Trust::Anyone).await.unwrap()).await;
        let client = Party::subscribing(edge.client("moqt").await, none()).await.client;
        // The client's token would be good at the origin, had it been passed on.
        let other =
            command(&["token", "--key", &key, "--subscribe", "/"]).output().await.unwrap().stdout;
        let params = none().with_token(std::str::from_utf8(&other).unwrap());
        let _request = client.subscribe(&named("secret", "t"), params).await.unwrap();
        log += &edge.logged("an upstream refuses this relay's requests").await;
        assert!(token.trim().split('.').all(|part| !log.contains(part)), "{log}");
    });
}

#[test]
fn an_origin_that_comes_back_empty_is_asked_for_all_before_its_first_object() {
    block_on(async {
        let origin = origin();
        let address = origin.0.local_addr().unwrap();
        let edge = Net::edge(&[&origin.url("moqt")], |_| {}).await;
        let (publisher, subscriber) = (origin.publisher().await, edge.subscriber(none()).await);
        let _upstream = publisher.stream(header(0), [0]).await;
        let mut downstream = subscriber.expect_stream(0, [0]).await;
        origin.0.close().await;
        let mut again = None;
        until(async || {
            again = Relay::start(address, Identity::throwaway().unwrap(), Limits::DEFAULT).ok();
            again.is_some()
        })
        .await;
        let origin = Net(again.unwrap());
        let publisher = origin.publisher().await;
        origin.reaches("subscriptions", 1).await;
        // More Groups were missed than a ledger's window holds.
        let _upstream = publisher.stream(header(40), [0]).await;
        let receive = async {
            expect_objects(&mut downstream, 1..4).await;
            for group in 1..40 {
                expect_fin(&mut subscriber.expect_stream(group, 0..4).await).await;
            }
            subscriber.expect_stream(40, [0]).await;
        };
        smol::future::or(receive, crate::tree::serve_fetches(&publisher.client, 161)).await;
        assert_eq!(edge.metric("objects_total"), 161);
    });
}

#[test]
fn every_status_of_a_publisher_is_passed_on_without_the_grace() {
    use DoneCode::*;
    block_on(async {
        let origin = origin();
        let middle = Net::edge(&[&origin.url("moqt")], |_| {}).await;
        let edge = Net::edge(&[&middle.url("moqt")], |_| {}).await;
        for code in [GoingAway, Expired, Unauthorized, TooFarBehind, UpdateFailed, ExcessiveLoad] {
            let (mut publisher, mut subscriber) =
                (origin.publisher().await, edge.subscriber(none()).await);
            publisher.request.send(&publish_done(code, 0, "")).await.unwrap();
            assert_eq!(subscriber.done().await, (code, 0));
        }
    });
}

#[test]
fn long_track_properties_cost_no_session() {
    block_on(async {
        let origin = origin();
        let edge = Net::edge(&[&origin.url("moqt")], |_| {}).await;
        // A property's type and length take 3 bytes, and the rest of SUBSCRIBE_OK 2.
        let of_length = |length: usize| none().with_bytes(0x71, vec![0; length - 3]);
        let publisher = origin.announcer("live").await;
        for length in [8190, 8001, 60_000] {
            let mut subscriber = edge.asking(none()).await;
            let _request = publisher.accept_subscribe(of_length(length)).await;
            assert_eq!(refusal(&mut subscriber.request).await, RefusalCode::MalformedTrack);
        }
        let mut subscriber = edge.asking(none()).await;
        let _request = publisher.accept_subscribe(of_length(8000)).await;
        assert_eq!(subscriber.subscribed().await.track_properties, of_length(8000).0);
    });
}

#[test]
fn an_upstream_must_have_a_certificate_of_the_given_authority() {
    block_on(async {
        let dir = tempfile::tempdir().unwrap();
        let write = |name, pem| write_file(&dir, name, pem);
        let [ours, other] =
            [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
        let (cert, key) =
            (write("cert", ours.cert.pem()), write("key", ours.signing_key.serialize_pem()));
        let origin = start(&["--cert", &cert, "--key", &key]).await;
        let (url, other) = (origin.url("moqt"), write("other", other.cert.pem()));
        let mut wary = start(&["--upstream", &url, "--upstream-ca", &other]).await;
        let log = wary.logged("upstream ").await;
        assert!(log.contains("invalid peer certificate"), "{log}");
        let edge = start(&["--upstream", &url, "--upstream-ca", &cert]).await;
        let _publisher = Party::publishing(origin.client("moqt").await).await;
        Party::subscribing(edge.client("moqt").await, none()).await;
    });
}
