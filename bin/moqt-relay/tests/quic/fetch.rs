//! FETCH and fills.

use crate::support::*;
use GroupOrder::{Ascending, Descending};

/// A publisher whose Groups, of Objects 0 and 1 each, have all passed through the relay.
async fn history(net: &Net, groups: &[u64], properties: Params) -> Party {
    let (publisher, witness) =
        (net.publisher_of(&track(), properties).await, net.subscriber(none()).await);
    for &group in groups {
        publisher.stream(Subgroup { ends_group: true, ..header(group) }, [0, 1]).await;
        expect_fin(&mut witness.expect_stream(group, [0, 1]).await).await;
    }
    publisher
}

/// Answers the relay's FETCH, which must have this Location Filter.
async fn answer(
    publisher: &Party,
    filter: &[u64],
    end: (u64, u64),
    objects: &[(u64, u64)],
) -> Request {
    let (mut request, first) = publisher.client.accept_request().await.unwrap();
    let Message::Fetch(fetch) = first else { panic!("expected FETCH, got {first:?}") };
    let params = Params(fetch.parameters);
    assert_eq!(params.bytes(key::LOCATION_FILTER), range(filter).bytes(key::LOCATION_FILTER));
    let ok = message::FetchOk {
        end_of_track: 0,
        end_group: vi(end.0),
        end_object: vi(end.1),
        parameters: vec![],
        track_properties: vec![],
    };
    request.send(&Message::FetchOk(ok)).await.unwrap();
    let stream = publisher.client.session.connection.open_uni().await.unwrap();
    let mut writer = FetchWriter::new(stream, params.order().unwrap());
    writer.start(fetch.request_id.into()).await.unwrap();
    for &(group, id) in objects {
        writer.object(&object(group, id)).await.unwrap();
    }
    request
}

#[test]
fn serves_ranges_in_either_order_even_after_the_track_ended() {
    run(async |net| {
        let mut publisher = history(net, &[0, 1, 2], none()).await;
        assert_eq!(net.fetch(range(&[0, 1, 2, 0])).await, ["0.1", "1.0", "1.1", "2.0"]);
        assert_eq!(
            net.fetch(range(&[2]).with_order(Some(Descending))).await,
            ["2.0", "2.1", "1.0", "1.1"]
        );
        assert_eq!(
            net.fetch(none().with_numbers(key::OBJECTID_FILTER, &[0, 1])).await,
            ["0.1", "1.1", "2.1"]
        );
        let ok = net.fetching(range(&[2, 0, 9])).await.fetch_ok().await;
        assert_eq!((ok.end_group, ok.end_object), (vi(2), vi(1)));
        assert_eq!(
            refusal(&mut net.fetching(range(&[2, 2])).await.request).await,
            RefusalCode::InvalidRange
        );
        publisher.end(3).await;
        assert_eq!(net.fetch(range(&[1])).await, ["2.0", "2.1"]);
    });
}

#[test]
fn what_the_relay_cannot_account_for_is_marked() {
    run(async |net| {
        let (publisher, witness) = net.pair().await;
        for (group, id) in [(2, 0), (2, 3), (5, 0)] {
            publisher.datagram(object(group, id));
            witness.expect_datagram(group, id).await;
        }
        let marks = [
            "TimedOut to 1.*",
            "2.0",
            "TimedOut to 2.2",
            "2.3",
            "TimedOut to 2.*",
            "TimedOut to 4.*",
            "5.0",
        ];
        assert_eq!(net.fetch(none()).await, marks);
        let marks = ["5.0", "TimedOut to 3.*", "2.3", "TimedOut to 2.*"];
        assert_eq!(net.fetch(range(&[2, 3]).with_order(Some(Descending))).await, marks);

        let fetcher =
            net.fetching(range(&[2, 0, 0, 3]).with_number(key::FILL_TIMEOUT, 60_000)).await;
        let (mut request, _) = publisher.client.accept_request().await.unwrap();
        request.send(&Refusal::new(RefusalCode::NotSupported, "").message()).await.unwrap();
        assert_eq!(fetcher.fetched(Ascending).await.1, ["2.0", "Unknown to 2.2", "2.3"]);
    });
}

#[test]
fn the_cache_is_bounded_in_size_and_age() {
    run_with(Limits { track_cache_size: 1000, ..Limits::DEFAULT }, async |net| {
        let _publisher = history(net, &[0, 1], none()).await;
        assert_eq!(net.fetch(none()).await, ["TimedOut to 0.0", "0.1", "1.0", "1.1"]);
    });
    run(async |net| {
        let _publisher = history(net, &[0], number(property::MAX_CACHE_DURATION, 0)).await;
        assert_eq!(net.fetch(none()).await, ["TimedOut to 0.1"]);
    });
}

#[test]
fn holes_are_filled_from_the_publisher_as_far_as_it_knows() {
    run(async |net| {
        let publisher = history(net, &[0, 4], none()).await;
        let patient = || number(key::FILL_TIMEOUT, 60_000);
        let fetcher = net.fetching(patient()).await;
        let _whole = answer(&publisher, &[1, 0, 2], (3, ALL), &[(1, 0), (3, 7)]).await;
        assert_eq!(fetcher.fetched(Ascending).await.1, ["0.0", "0.1", "1.0", "3.7", "4.0", "4.1"]);

        let fetcher = net.fetching(patient().with_order(Some(Descending))).await;
        let _behind = answer(&publisher, &[1, 0, 2], (2, 0), &[(2, 0), (1, 0)]).await;
        let records =
            ["4.0", "4.1", "Unknown to 3.*", "2.0", "Unknown to 2.*", "1.0", "0.0", "0.1"];
        assert_eq!(fetcher.fetched(Descending).await.1, records);
    });
}

#[test]
fn a_track_nobody_subscribes_to_is_fetched_from_its_namespaces_publisher() {
    run(async |net| {
        assert_eq!(
            refusal(&mut net.fetching(none()).await.request).await,
            RefusalCode::DoesNotExist
        );
        let publisher = net.announcer("live").await;
        let mut fetcher = net.fetching(range(&[1]).with_number(key::FILL_TIMEOUT, 60_000)).await;
        let _request = answer(&publisher, &[1], (6, 1), &[(6, 0), (6, 1)]).await;
        assert_eq!(fetcher.fetch_ok().await.end_group, vi(6));
        assert_eq!(fetcher.fetched(Ascending).await.1, ["6.0", "6.1"]);
    });
}

#[test]
fn a_fill_brings_the_current_group_and_counts_as_a_stream() {
    run(async |net| {
        let mut publisher = history(net, &[0, 1], none()).await;
        let current_group = [1, key::LOCATION_FILTER, 1, 1];
        let mut joiner =
            net.subscriber(range(&[0, 0]).with_numbers(key::FILL_PARAMETERS, &current_group)).await;
        assert_eq!(joiner.fetched(Ascending).await, (0, vec!["1.0".into(), "1.1".into()]));
        joiner
            .update(none().with_numbers(key::FILL_PARAMETERS, &[1, key::LOCATION_FILTER, 0]))
            .await;
        let (request_id, everything) = joiner.fetched(Ascending).await;
        assert_eq!((request_id, everything.len()), (2, 4));
        publisher.end(2).await;
        assert_eq!(joiner.done().await, (DoneCode::TrackEnded, 2));
    });
}

#[test]
fn a_malformed_track_resets_its_fetch_streams() {
    run(async |net| {
        let publisher = history(net, &[0, 2], none()).await;
        let fetcher = net.fetching(number(key::FILL_TIMEOUT, 60_000)).await;
        let _unanswered = publisher.client.accept_request().await.unwrap();
        let mut stream = fetcher.client.session.connection.accept_uni().await.unwrap();
        publisher.datagram(object(2, 5));
        assert_eq!(
            stream.received_reset().await.unwrap(),
            Some((ResetCode::MalformedTrack as u32).into())
        );
    });
}

#[test]
fn a_publisher_is_sent_only_eight_fetches_at_once() {
    run(async |net| {
        let publisher = history(net, &[0, 2], none()).await;
        let mut held = Vec::new();
        for _ in 0..8 {
            let fetcher = net.fetching(number(key::FILL_TIMEOUT, 60_000)).await;
            held.push((fetcher, publisher.client.accept_request().await.unwrap()));
        }
        let ninth = net.fetching(range(&[1, 0, 0]).with_number(key::FILL_TIMEOUT, 200)).await;
        assert_eq!(ninth.fetched(Ascending).await.1, ["TimedOut to 1.*"]);
        // The next request that the publisher sees is this one, not the ninth.
        let _tenth = net.fetching(range(&[1, 7, 0]).with_number(key::FILL_TIMEOUT, 60_000)).await;
        held.pop();
        answer(&publisher, &[1, 7, 0], (1, ALL), &[]).await;
    });
}

#[test]
fn a_fetcher_that_does_not_read_holds_eight_streams_and_loses_them() {
    run_with(Limits { max_fetch_stall: 1, ..Limits::DEFAULT }, async |net| {
        let (publisher, witness) = net.pair().await;
        let mut large = object(0, 0);
        large.payload = vec![0; 3 << 20].into();
        let mut stream = publisher.stream(header(0), []).await;
        stream.write(&large).await.unwrap();
        witness.expect_stream(0, []).await.next().await.unwrap();

        let fetcher = net.client().await;
        let (mut requests, mut streams) = (Vec::new(), Vec::new());
        for _ in 0..9 {
            let fetch = Message::Fetch(message::Fetch {
                request_id: fetcher.session.request_id(),
                track_namespace: track().namespace.to_wire(),
                track_name: track().name,
                parameters: Vec::new(),
            });
            requests.push(fetcher.session.request(&fetch).await.unwrap());
        }
        for _ in 0..9 {
            streams.push(fetcher.session.connection.accept_uni().await.unwrap());
        }
        let mut resets = Vec::new();
        for stream in &mut streams[..8] {
            resets.extend(smol::future::poll_once(stream.received_reset()).await);
        }
        let too_slow = Ok(Some((ResetCode::TooFarBehind as u32).into()));
        assert!(resets.contains(&too_slow), "the ninth began before any had ended");
    });
}
