//! What the ledger's verdicts look like to a subscriber.

use crate::support::*;

fn object_gap(group: u64, id: u64, gap: u64) -> Object {
    with_property(object(group, id), property::PRIOR_OBJECT_ID_GAP, gap)
}

fn group_gap(group: u64, id: u64, gap: u64) -> Object {
    with_property(object(group, id), property::PRIOR_GROUP_ID_GAP, gap)
}

async fn expect_malformed(net: &Net, publisher: &mut Party, subscribers: &mut [Party]) {
    for subscriber in subscribers {
        assert_eq!(subscriber.done().await.0, DoneCode::MalformedTrack);
    }
    assert!(matches!(publisher.request.next().await, Err(Error::Cancelled(_))));
    assert_eq!(refusal(&mut net.fetching(none()).await.request).await, RefusalCode::MalformedTrack);
    assert_eq!(net.metric("malformed_tracks_total"), 1);
}

#[test]
fn a_subgroup_object_inside_an_object_gap_is_never_forwarded() {
    run(async |net| {
        let (publisher, subscriber) = net.pair().await;
        let mut announcing = publisher.stream(header(0), []).await;
        announcing.write(&object_gap(0, 2, 2)).await.unwrap();
        let _first = subscriber.expect_stream(0, [2]).await;
        let _late = publisher.stream(Subgroup { id: Some(1), ..header(0) }, [1, 3]).await;
        let second = subscriber.expect_stream(0, [3]).await;
        assert!(!second.header.first_object);
        assert_eq!(net.fetch(none()).await, ["0.2", "0.3"]);
    });
}

#[test]
fn a_datagram_inside_an_object_gap_is_never_forwarded() {
    run(async |net| {
        let (publisher, subscriber) = net.pair().await;
        publisher.datagrams([object_gap(0, 2, 2), object(0, 1), object(0, 3)]);
        subscriber.expect_datagram(0, 2).await;
        subscriber.expect_datagram(0, 3).await;
        assert_eq!(net.fetch(none()).await, ["0.2", "0.3"]);
    });
}

#[test]
fn a_datagram_inside_a_group_gap_is_never_forwarded() {
    run(async |net| {
        let (publisher, subscriber) = net.pair().await;
        publisher.datagrams([group_gap(2, 0, 2), object(1, 0), object(2, 1)]);
        subscriber.expect_datagram(2, 0).await;
        subscriber.expect_datagram(2, 1).await;
        assert_eq!(net.fetch(none()).await, ["2.0", "2.1"]);
    });
}

#[test]
fn a_cached_group_stays_when_a_later_gap_covers_it() {
    run(async |net| {
        let (publisher, subscriber) = net.pair().await;
        publisher.datagrams([object(1, 0), group_gap(2, 0, 2), object(1, 1), object(2, 1)]);
        for (group, id) in [(1, 0), (2, 0), (2, 1)] {
            subscriber.expect_datagram(group, id).await;
        }
        assert_eq!(net.fetch(none()).await, ["1.0", "2.0", "2.1"]);
    });
}

#[test]
fn an_object_whose_gap_covers_the_previous_one_gets_a_new_stream() {
    run(async |net| {
        let (publisher, subscriber) = net.pair().await;
        let mut upstream = publisher.stream(header(0), [0]).await;
        upstream.write(&object_gap(0, 2, 1)).await.unwrap();
        let mut first = subscriber.expect_stream(0, [0, 2]).await;
        upstream.write(&object_gap(0, 3, 1)).await.unwrap();
        expect_reset(&mut first, ResetCode::Cancelled).await;
        assert!(!subscriber.expect_stream(0, [3]).await.header.first_object);
        assert_eq!(net.fetch(none()).await, ["0.0", "0.2", "0.3"]);
    });
}

#[test]
fn two_group_gap_values_on_a_subgroup_end_the_track() {
    run(async |net| {
        let (mut publisher, subscriber) = net.pair().await;
        let other = net.subscriber(none()).await;
        let mut upstream = publisher.stream(header(5), []).await;
        upstream.write(&group_gap(5, 0, 1)).await.unwrap();
        let mut downstream = subscriber.expect_stream(5, [0]).await;
        upstream.write(&group_gap(5, 1, 2)).await.unwrap();
        expect_reset(&mut downstream, ResetCode::MalformedTrack).await;
        expect_malformed(net, &mut publisher, &mut [subscriber, other]).await;
    });
}

#[test]
fn two_group_gap_values_in_datagrams_end_the_track() {
    run(async |net| {
        let (mut publisher, subscriber) = net.pair().await;
        publisher.datagrams([group_gap(5, 0, 1), group_gap(5, 1, 2)]);
        subscriber.expect_datagram(5, 0).await;
        expect_malformed(net, &mut publisher, &mut [subscriber]).await;
    });
}

#[test]
fn faults_that_one_object_shows_end_the_track() {
    let mut twice = object(5, 5);
    twice.properties = [0x3E, 1, 0, 1].as_slice().into();
    for faulty in [twice, object_gap(5, 1, 2), group_gap(1, 5, 2)] {
        run(async |net| {
            let (mut publisher, subscriber) = net.pair().await;
            let mut upstream = publisher.stream(header(faulty.location.group), []).await;
            upstream.write(&faulty).await.unwrap();
            expect_malformed(net, &mut publisher, &mut [subscriber]).await;
        });
    }
}

#[test]
fn an_object_past_a_fin_ends_the_track() {
    run(async |net| {
        let (mut publisher, subscriber) = net.pair().await;
        publisher.stream(header(0), [0, 1]).await;
        expect_fin(&mut subscriber.expect_stream(0, [0, 1]).await).await;
        let _past = publisher.stream(header(0), [2]).await;
        expect_malformed(net, &mut publisher, &mut [subscriber]).await;
    });
}

#[test]
fn a_duplicate_that_differs_ends_the_track() {
    run(async |net| {
        let (mut publisher, subscriber) = net.pair().await;
        let mut forged = object(0, 0);
        forged.payload = "other".into();
        publisher.datagrams([object(0, 0), forged]);
        expect_malformed(net, &mut publisher, &mut [subscriber]).await;
    });
}

#[test]
fn first_object_is_cleared_after_the_writers_were_torn_down() {
    run(async |net| {
        let ((a, subscriber), b) = (net.pair().await, net.publisher().await);
        let mut upstream = a.stream(header(0), 0..=2).await;
        let mut downstream = subscriber.expect_stream(0, 0..=2).await;
        assert!(downstream.header.first_object);
        reset(&mut upstream.stream, ResetCode::Cancelled);
        expect_reset(&mut downstream, ResetCode::Cancelled).await;
        let _claim = b.stream(header(0), [3]).await;
        assert!(!subscriber.expect_stream(0, [3]).await.header.first_object);
    });
}

#[test]
fn first_object_follows_the_lowest_id_while_the_writers_live() {
    run(async |net| {
        let ((a, subscriber), b) = (net.pair().await, net.publisher().await);
        let _midway = a.stream(Subgroup { first_object: false, ..header(0) }, [5]).await;
        assert!(!subscriber.expect_stream(0, [5]).await.header.first_object);
        let _true_claim = b.stream(header(1), [2]).await;
        let first = subscriber.expect_stream(1, [2]).await;
        assert!(first.header.first_object);
        let _false_claim = a.stream(header(1), [7]).await;
        assert!(!subscriber.expect_stream(1, [7]).await.header.first_object);
    });
}
