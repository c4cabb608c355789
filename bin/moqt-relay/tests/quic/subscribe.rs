//! Setting up, updating and ending subscriptions.

use crate::support::*;

#[test]
fn a_track_without_a_publisher_is_refused_at_once_or_after_the_rendezvous() {
    run(async |net| {
        assert_eq!(refusal(&mut net.asking(none()).await.request).await, RefusalCode::DoesNotExist);
        let mut patient = net.asking(number(key::RENDEZVOUS_TIMEOUT, 50)).await;
        assert_eq!(refusal(&mut patient.request).await, RefusalCode::Timeout);
    });
}

#[test]
fn a_rendezvous_outlasts_a_refusal_and_meets_a_later_publisher() {
    run(async |net| {
        let unable = net.announcer("live").await;
        let mut subscriber = net.asking(number(key::RENDEZVOUS_TIMEOUT, 60_000)).await;
        let (request, _) = unable.client.accept_request().await.unwrap();
        request.refuse(Refusal::new(RefusalCode::DoesNotExist, "")).await.unwrap();
        let publisher = net.announcer("live/room").await;
        let _upstream = publisher.accept_subscribe(none()).await;
        subscriber.subscribed().await;
        publisher.stream(header(0), [0]).await;
        subscriber.expect_stream(0, [0]).await;
    });
}

#[test]
fn subscribers_share_one_upstream_subscription_which_ends_with_the_last() {
    run(async |net| {
        let publisher = net.announcer("live").await;
        let mut first = net.asking(none()).await;
        let properties = number(0x78, 5);
        let mut upstream = publisher.accept_subscribe(properties.clone()).await;
        assert_eq!(first.subscribed().await.track_properties, properties.0);
        let _stream = publisher.stream(header(3), [0, 1]).await;
        let mut downstream = first.expect_stream(3, [0, 1]).await;
        let mut second = net.asking(number(key::INCLUDE_PROPERTIES, 0)).await;
        let ok = second.subscribed().await;
        assert_eq!(
            (Params(ok.parameters).largest(), ok.track_properties),
            (Some(Location::new(3, 1)), vec![])
        );
        drop(first.request);
        expect_reset(&mut downstream, ResetCode::Cancelled).await;
        publisher.datagram(object(4, 0));
        second.expect_datagram(4, 0).await;
        drop(second.request);
        assert!(matches!(upstream.next().await, Err(Error::Cancelled(_))));
    });
}

#[test]
fn a_publishers_refusal_and_mandatory_properties_reach_the_subscriber() {
    run(async |net| {
        let publisher = net.announcer("live").await;
        let mut subscriber = net.asking(none()).await;
        let (mut request, _) = publisher.client.accept_request().await.unwrap();
        request.send(&Refusal::new(RefusalCode::Unauthorized, "").message()).await.unwrap();
        assert_eq!(refusal(&mut subscriber.request).await, RefusalCode::Unauthorized);
        let mut subscriber = net.asking(none()).await;
        let _upstream = publisher.accept_subscribe(number(0x4000, 1)).await;
        assert_eq!(refusal(&mut subscriber.request).await, RefusalCode::UnsupportedExtension);
    });
}

#[test]
fn filters_select_objects() {
    run(async |net| {
        let publisher = net.publisher().await;
        let located = net.subscriber(range(&[0, 1, 0, 2])).await;
        let sifted =
            net.subscriber(none().with_numbers(key::OBJECTID_FILTER, &[0, 0, 0, 2, 0])).await;
        let mut upstream = publisher.stream(header(0), 0..=2).await;
        let mut middle = located.expect_stream(0, [1, 2]).await;
        let mut even = sifted.expect_stream(0, [0, 2]).await;
        assert_eq!((middle.header.first_object, even.header.first_object), (false, true));
        upstream.write(&object(0, 3)).await.unwrap();
        drop(upstream);
        // Neither has the Subgroup's last Object, so neither may see a FIN.
        expect_reset(&mut middle, ResetCode::Cancelled).await;
        expect_reset(&mut even, ResetCode::Cancelled).await;
    });
}

#[test]
fn updates_change_the_forward_state_and_the_filter() {
    run(async |net| {
        let (publisher, witness) = net.pair().await;
        let mut subscriber = net.subscriber(number(key::FORWARD, 0)).await;
        publisher.datagram(object(0, 0));
        witness.expect_datagram(0, 0).await;
        let ok = subscriber.update(range(&[0]).with_number(key::FORWARD, 1)).await;
        assert_eq!(ok.largest(), Some(Location::new(0, 0)));
        publisher.datagrams([object(0, 1), object(1, 0)]);
        subscriber.expect_datagram(1, 0).await;
        subscriber.send_update(none().with_numbers(key::PRIORITY_FILTER, &[0, 300])).await;
        assert_eq!(refusal(&mut subscriber.request).await, RefusalCode::InvalidFilter);
        assert_eq!(subscriber.done().await, (DoneCode::UpdateFailed, 0));
    });
}

#[test]
fn a_paused_publisher_is_resumed_and_asked_for_new_groups() {
    run(async |net| {
        let client = net.client().await;
        let dynamic = number(property::DYNAMIC_GROUPS, 1);
        let mut upstream =
            client.publish(&track(), 0, number(key::FORWARD, 0), dynamic).await.unwrap();
        expect_ok(&mut upstream).await;
        let _subscriber = net.subscriber(number(key::NEW_GROUP_REQUEST, 7)).await;
        for expected in [number(key::FORWARD, 1), number(key::NEW_GROUP_REQUEST, 7)] {
            let Message::RequestUpdate(update) = upstream.reply().await.unwrap() else { panic!() };
            assert_eq!(update.parameters, expected.0);
            upstream.send(&request_ok(none())).await.unwrap();
        }
    });
}

#[test]
fn a_fin_from_the_subscriber_is_not_a_cancellation() {
    run(async |net| {
        let publisher = net.publisher().await;
        let mut subscriber = net.asking(none()).await;
        subscriber.request.stream.finish().unwrap();
        subscriber.subscribed().await;
        subscriber.request.stream.stopped().await.unwrap();
        publisher.datagram(object(0, 0));
        subscriber.expect_datagram(0, 0).await;
    });
}
