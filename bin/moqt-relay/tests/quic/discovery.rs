//! Namespaces, SUBSCRIBE_TRACKS and TRACK_STATUS.

use crate::support::*;
use moqtap_codec::{
    types::TrackNamespace,
    varint::{Moqt18, VarInt},
};

fn fields(path: &str) -> TrackNamespace {
    Namespace::from_path(path).to_wire()
}

fn namespaces(request_id: VarInt, prefix: &str) -> Message {
    Message::SubscribeNamespace(message::SubscribeNamespace {
        request_id,
        namespace_prefix: fields(prefix),
        parameters: vec![],
    })
}

fn tracks(request_id: VarInt, prefix: &str, params: Params) -> Message {
    Message::SubscribeTracks(message::SubscribeTracks {
        request_id,
        namespace_prefix: fields(prefix),
        parameters: params.0,
    })
}

fn status(request_id: VarInt) -> Message {
    let (track_namespace, track_name) = (track().namespace.to_wire(), track().name);
    Message::TrackStatus(message::TrackStatus {
        request_id,
        track_namespace,
        track_name,
        parameters: vec![],
    })
}

#[test]
fn namespaces_come_and_go_under_a_prefix() {
    run(async |net| {
        let came = |path| Message::Namespace(message::Namespace { namespace_suffix: fields(path) });
        let (first, twin) = (net.announcer("live/a").await, net.announcer("live/a").await);
        let _elsewhere = net.announcer("lively/x").await;
        let mut watcher = net.send(|id| namespaces(id, "live")).await;
        expect_ok(&mut watcher.request).await;
        assert_eq!(watcher.request.reply().await.unwrap(), came("a"));
        drop(first);
        let _second = net.announcer("live/b/c").await;
        assert_eq!(watcher.request.reply().await.unwrap(), came("b/c"));
        drop(twin.request);
        let gone = message::NamespaceDone { namespace_suffix: fields("a") };
        assert_eq!(watcher.request.reply().await.unwrap(), Message::NamespaceDone(gone));

        let mut prefix = Vec::new();
        fields("lively").encode_moqt::<Moqt18>(&mut prefix);
        watcher.update(none().with_bytes(key::TRACK_NAMESPACE_PREFIX, prefix)).await;
        assert_eq!(watcher.request.reply().await.unwrap(), came("x"));
    });
}

#[test]
fn overlapping_prefixes_and_reserved_namespaces_are_refused() {
    run(async |net| {
        let mut watcher = net.send(|id| namespaces(id, "live")).await;
        expect_ok(&mut watcher.request).await;
        let session = &watcher.client.session;
        let ask = async |first| session.request(&first).await.unwrap();
        assert_eq!(
            refusal(&mut ask(namespaces(session.request_id(), "live/a")).await).await,
            RefusalCode::PrefixOverlap
        );
        expect_ok(&mut ask(tracks(session.request_id(), "live", none())).await).await;
        assert_eq!(
            refusal(&mut ask(namespaces(session.request_id(), ".session")).await).await,
            RefusalCode::DoesNotExist
        );
    });
}

#[test]
fn subscribe_tracks_brings_a_publish_for_each_matching_track() {
    run(async |net| {
        let _filtered_out = net.publisher_of(&named("live", "audio"), number(0x78, 1)).await;
        let filter = none().with_numbers(key::TRACK_PROPERTY_FILTER, &[0, 0x78, 2]);
        let mut watcher = net.send(|id| tracks(id, "live", filter)).await;
        expect_ok(&mut watcher.request).await;
        let publisher = net.publisher_of(&track(), number(0x78, 2)).await;
        let (mut request, first) = watcher.client.accept_request().await.unwrap();
        let Message::Publish(publish) = first else { panic!("{first:?}") };
        assert_eq!(
            (publish.track_name, publish.track_properties),
            (track().name, number(0x78, 2).0)
        );
        request.send(&request_ok(none())).await.unwrap();
        publisher.stream(header(0), [0]).await;
        watcher.expect_stream(0, [0]).await;
    });
}

#[test]
fn a_track_is_skipped_when_the_subscriber_allows_no_more_streams() {
    run(async |net| {
        let mut held = Vec::new();
        let publishers = [net.client().await, net.client().await];
        for n in 0..=u64::from(moqt_relay::tls::MAX_STREAMS) {
            let name = named("live", &format!("{n:03}"));
            let mut request =
                publishers[n as usize % 2].publish(&name, n, none(), none()).await.unwrap();
            expect_ok(&mut request).await;
            held.push(request);
        }
        let mut watcher = net.send(|id| tracks(id, "", none())).await;
        expect_ok(&mut watcher.request).await;
        let skipped =
            message::PublishSkipped { namespace_suffix: fields("live"), track_name: "256".into() };
        assert_eq!(watcher.request.reply().await.unwrap(), Message::PublishSkipped(skipped));
    });
}

#[test]
fn track_status_is_answered_here_or_by_the_namespaces_publisher() {
    run(async |net| {
        let largest = async |mut asker: Party| {
            Params(expect_ok(&mut asker.request).await.parameters).largest()
        };
        assert_eq!(refusal(&mut net.send(status).await.request).await, RefusalCode::DoesNotExist);
        let announcer = net.announcer("live").await;
        let asker = net.send(status).await;
        let (mut request, first) = announcer.client.accept_request().await.unwrap();
        assert_eq!(first, status(vi(1)));
        request.send(&request_ok(none().with_largest(Some(Location::new(8, 2))))).await.unwrap();
        assert_eq!(largest(asker).await, Some(Location::new(8, 2)));

        let (publisher, subscriber) = net.pair().await;
        publisher.datagram(object(9, 4));
        subscriber.expect_datagram(9, 4).await;
        assert_eq!(largest(net.send(status).await).await, Some(Location::new(9, 4)));
    });
}
