//! Forwarding: what arrives, on which stream, and what a slow subscriber costs the others.

use crate::support::*;

fn large(group: u64, id: u64, size: usize) -> Object {
    Object::new(Location::new(group, id), Some(0), vec![7; size].into())
}

#[test]
fn objects_arrive_unchanged_on_streams_and_in_datagrams() {
    run(async |net| {
        let mut publisher =
            net.publisher_of(&track(), number(property::DEFAULT_PUBLISHER_PRIORITY, 9)).await;
        let mut subscriber = net.subscriber(none()).await;
        // A grease property, and a gap inside Immutable Properties with a padded integer.
        let raw = [0x0B, 3, 0x3C, 0x80, 1, 0x80, 0x92, 2, 0xAB, 0xCD].as_slice();
        let (mut sent, mut end) = (object(u64::MAX, 1 << 63), large(u64::MAX, ALL, 0));
        sent.properties = raw.into();
        end.status = Status::EndOfTrack;
        let upstream = Subgroup { id: None, ends_group: true, ..header(u64::MAX) };
        let mut stream = publisher.stream(upstream, []).await;
        stream.write(&sent).await.unwrap();
        stream.write(&end).await.unwrap();
        drop(stream);
        let mut stream = subscriber.client.accept_subgroup().await.unwrap();
        assert_eq!(stream.header, Subgroup { id: Some(1 << 63), priority: Some(9), ..upstream });
        let got = stream.next().await.unwrap().unwrap();
        assert_eq!(
            (got.location, &got.properties, &got.payload),
            (sent.location, &sent.properties, &sent.payload)
        );
        assert_eq!(stream.next().await.unwrap().unwrap().status, Status::EndOfTrack);
        expect_fin(&mut stream).await;

        (sent.location, sent.priority, sent.ends_group) = (Location::new(4, 0), 3, true);
        publisher.datagram(sent.clone());
        assert_eq!(subscriber.next_datagram().await.to_datagram(0), sent.to_datagram(0));
        publisher.end(1).await;
        assert_eq!(subscriber.done().await, (DoneCode::TrackEnded, 1));
    });
}

#[test]
fn two_publishers_deliver_each_object_once_on_one_stream() {
    run(async |net| {
        let ((mut a, mut subscriber), mut b) = (net.pair().await, net.publisher().await);
        let mut from_a = a.stream(header(0), [0, 2]).await;
        let mut downstream = subscriber.expect_stream(0, [0, 2]).await;
        let mut from_b = b.stream(Subgroup { has_properties: false, ..header(0) }, [0, 2, 4]).await;
        expect_objects(&mut downstream, [4]).await;
        reset(&mut from_a.stream, ResetCode::Cancelled);
        a.end(1).await;
        from_b.write(&object(0, 6)).await.unwrap();
        drop(from_b);
        expect_objects(&mut downstream, [6]).await;
        expect_fin(&mut downstream).await;
        b.end(1).await;
        assert_eq!(subscriber.done().await, (DoneCode::TrackEnded, 1));
    });
}

#[test]
fn publish_done_waits_for_the_streams_it_counts() {
    run(async |net| {
        let (mut publisher, mut subscriber) = net.pair().await;
        let mut upstream = publisher.stream(header(0), [0]).await;
        let mut downstream = subscriber.expect_stream(0, [0]).await;
        publisher.request.send(&publish_done(DoneCode::TrackEnded, 1, "")).await.unwrap();
        // A track that ends later, with no stream to wait for, is let go first.
        let other = named("other", "track");
        let mut request = publisher.client.publish(&other, 1, none(), none()).await.unwrap();
        expect_ok(&mut request).await;
        request.send(&publish_done(DoneCode::TrackEnded, 0, "")).await.unwrap();
        assert_eq!(request.reader.message().await.unwrap(), None);
        upstream.write(&object(0, 1)).await.unwrap();
        drop(upstream);
        expect_objects(&mut downstream, [1]).await;
        expect_fin(&mut downstream).await;
        assert_eq!(subscriber.done().await, (DoneCode::TrackEnded, 1));
    });
}

#[test]
fn a_lost_publisher_resets_streams_and_ends_subscriptions() {
    run(async |net| {
        let (publisher, mut subscriber) = net.pair().await;
        let _upstream = publisher.stream(header(0), [0]).await;
        let mut downstream = subscriber.expect_stream(0, [0]).await;
        publisher.client.close().await;
        expect_reset(&mut downstream, ResetCode::Cancelled).await;
        assert_eq!(subscriber.done().await, (DoneCode::InternalError, 1));
    });
}

#[test]
fn data_may_arrive_before_the_message_that_names_its_alias() {
    run(async |net| {
        let publisher = net.announcer("live").await;
        let subscriber = net.asking(none()).await;
        let (mut request, _) = publisher.client.accept_request().await.unwrap();
        publisher.datagram(object(1, 0));
        publisher.stream(header(0), [0]).await;
        // The relay has read both by the time it answers a later request.
        let later = publisher.client.publish_namespace(&Namespace::from_path("later")).await;
        expect_ok(&mut later.unwrap()).await;
        let ok = message::SubscribeOk {
            track_alias: vi(0),
            parameters: vec![],
            track_properties: vec![],
        };
        request.send(&Message::SubscribeOk(ok)).await.unwrap();
        subscriber.expect_datagram(1, 0).await;
        subscriber.expect_stream(0, [0]).await;
    });
}

#[test]
fn a_slow_subscriber_loses_its_own_streams_and_delays_nobody() {
    let limits = Limits { max_object_size: 128 << 10, max_backlog: 512 << 10, ..Limits::DEFAULT };
    run_with(limits, async |net| {
        let ((publisher, quick), slow) = (net.pair().await, net.subscriber(none()).await);
        let mut upstream = publisher.stream(header(0), [0]).await;
        let mut stalled = slow.expect_stream(0, [0]).await;
        let mut flowing = quick.expect_stream(0, [0]).await;
        for id in 1..=40 {
            upstream.write(&large(0, id, 100_000)).await.unwrap();
            assert_eq!(flowing.next().await.unwrap().unwrap().location.object, id);
        }
        let error = loop {
            if let Err(error) = stalled.next().await {
                break error;
            }
        };
        assert!(matches!(error, Error::Cancelled(code) if code == ResetCode::TooFarBehind as u64));
        publisher.stream(header(1), [0]).await;
        slow.expect_stream(1, [0]).await;
    });
}

#[test]
fn delivery_timeouts_reset_a_stream_that_is_not_read() {
    for timeout in [key::OBJECT_DELIVERY_TIMEOUT, key::SUBGROUP_DELIVERY_TIMEOUT] {
        run(async |net| {
            let ((publisher, witness), subscriber) =
                (net.pair().await, net.subscriber(number(timeout, 50)).await);
            let later = net.subscriber(number(key::SUBGROUP_DELIVERY_TIMEOUT, 100)).await;
            let mut upstream = publisher.stream(header(0), []).await;
            // More than a stream's flow control lets through unread.
            for id in 0..2 {
                upstream.write(&large(0, id, 2 << 20)).await.unwrap();
            }
            drop(upstream);
            let mut whole = witness.client.accept_subgroup().await.unwrap();
            while whole.next().await.unwrap().is_some() {}
            // When the longer timeout has passed, so has the one under test.
            let mut unread = later.client.session.connection.accept_uni().await.unwrap();
            unread.received_reset().await.unwrap();
            let read = async {
                let mut stream = subscriber.client.accept_subgroup().await?;
                while stream.next().await?.is_some() {}
                Ok(())
            };
            let outcome: Result<()> = read.await;
            assert!(
                matches!(outcome, Err(Error::Cancelled(code)) if code == ResetCode::DeliveryTimeout as u64),
                "{outcome:?}"
            );
        });
    }
}

#[test]
fn an_oversized_object_costs_only_its_stream() {
    run_with(Limits { max_object_size: 1000, ..Limits::DEFAULT }, async |net| {
        let (publisher, subscriber) = net.pair().await;
        let mut upstream = publisher.stream(header(0), []).await;
        upstream.write(&large(0, 0, 1000)).await.unwrap();
        let mut downstream = subscriber.expect_stream(0, []).await;
        assert_eq!(downstream.next().await.unwrap().unwrap().payload.len(), 1000);
        upstream.write(&large(0, 1, 1001)).await.unwrap();
        expect_reset(&mut downstream, ResetCode::Cancelled).await;
        assert_eq!(
            upstream.stream.stopped().await.unwrap(),
            Some((ResetCode::ExcessiveLoad as u32).into())
        );
        publisher.stream(header(1), [0]).await;
        subscriber.expect_stream(1, [0]).await;
    });
}

#[test]
fn sessions_tracks_and_namespaces_are_limited() {
    run_with(Limits { max_sessions: 2, max_tracks: 1, ..Limits::DEFAULT }, async |net| {
        let (mut publisher, announcer) = (net.publisher().await, net.announcer("a").await);
        assert!(net.try_client().await.is_err());
        assert_ne!(net.metric("refused_sessions_total"), 0);
        let client = &announcer.client;
        let mut namespace = client.publish_namespace(&Namespace::from_path("b")).await.unwrap();
        assert_eq!(refusal(&mut namespace).await, RefusalCode::ExcessiveLoad);
        let publish = async || client.publish(&named("b", "t"), 0, none(), none()).await.unwrap();
        assert_eq!(refusal(&mut publish().await).await, RefusalCode::ExcessiveLoad);
        publisher.end(0).await;
        expect_ok(&mut publish().await).await;
    });
}
