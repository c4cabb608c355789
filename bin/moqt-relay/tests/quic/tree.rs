//! One origin, three edges and 300 subscribers, while the origin is killed and restarted.

use crate::process::*;
use crate::support::*;
use smol::channel::{Sender, unbounded};
use smol::future::FutureExt;
use std::ops::Range;

const SUBSCRIBERS: usize = 300;
const GROUP_SIZE: u64 = 4;

/// The Objects of the track are numbered from 0.
fn at(number: u64) -> Location {
    Location::new(number / GROUP_SIZE, number % GROUP_SIZE)
}

/// Sends these Objects, and returns the stream of a Group that they leave unfinished.
async fn send(publisher: &Party, numbers: Range<u64>) -> Option<SubgroupWriter> {
    let mut open = None;
    for Location { group, object: id } in numbers.map(at) {
        if open.is_none() {
            open = Some(
                publisher.stream(Subgroup { first_object: id == 0, ..whole(group) }, []).await,
            );
        }
        open.as_mut().unwrap().write(&object(group, id)).await.unwrap();
        open.take_if(|_| id == GROUP_SIZE - 1);
    }
    open
}

/// Answers each FETCH from the Objects below `count`.
pub async fn serve_fetches(client: &Client, count: u64) {
    loop {
        let (mut request, first) = client.accept_request().await.unwrap();
        let Message::Fetch(fetch) = first else { panic!("{first:?}") };
        let filter = message::decode_location_filter(
            Params(fetch.parameters).bytes(key::LOCATION_FILTER).unwrap(),
        )
        .unwrap();
        let start = Location::new(filter[0], filter[1]);
        let end = Location::new(filter[0] + filter[2], filter.get(3).copied().unwrap_or(ALL));
        let (end_group, end_object) = (vi(end.group), vi(end.object));
        let ok = message::FetchOk {
            end_of_track: 0,
            end_group,
            end_object,
            parameters: vec![],
            track_properties: vec![],
        };
        request.send(&Message::FetchOk(ok)).await.unwrap();
        let stream = client.session.transport().open_uni(0).await.unwrap();
        let mut writer = FetchWriter::new(stream, GroupOrder::Ascending);
        writer.start(fetch.request_id.into()).await.unwrap();
        for at in (0..count).map(at).filter(|at| (start..=end).contains(at)) {
            writer.object(&object(at.group, at.object)).await.unwrap();
        }
    }
}

/// Reports each Object, and returns all that came once the track has ended.
async fn receive(mut subscriber: Party, progress: Sender<()>) -> Vec<Location> {
    let mut streams = Vec::new();
    let mut read = |mut stream: SubgroupReader| {
        let progress = progress.clone();
        streams.push(smol::spawn(async move {
            let mut got = Vec::new();
            while let Ok(Some(next)) = stream.next().await {
                assert_eq!(next.payload, object(next.location.group, next.location.object).payload);
                assert_eq!(
                    stream.header.first_object,
                    *got.first().unwrap_or(&next.location) == Location::new(stream.header.group, 0)
                );
                got.push(next.location);
                progress.try_send(()).unwrap();
            }
            got
        }));
        streams.len() as u64
    };
    let (mut started, Party { client, request }) = (0, &mut subscriber);
    let accept = async {
        loop {
            started = read(client.accept_subgroup().await.unwrap());
        }
    };
    let Ok(Message::PublishDone(done)) = accept.or(request.reply()).await else { panic!() };
    assert_eq!(
        (done.status_code, done.stream_count),
        (vi(DoneCode::TrackEnded as u64), vi(started))
    );
    let mut all = Vec::new();
    for stream in streams {
        all.extend(stream.await);
    }
    all.sort();
    all
}

#[test]
fn every_subscriber_gets_every_object_once() {
    block_on(async {
        let options = ["--peer-timeout", "3"];
        let origin = start(&options).await;
        let mut edges = Vec::new();
        for scheme in ["moqt", "https", "moqt"] {
            edges.push(start(&["--upstream", &origin.url(scheme)]).await);
        }
        let publisher = Party::publishing(origin.client("moqt").await).await;
        let (progress, reports) = unbounded();
        let mut subscribers = Vec::new();
        for n in 0..SUBSCRIBERS {
            let subscriber =
                Party::subscribing(edges[n % 3].client(["moqt", "https"][n % 2]).await, waiting())
                    .await;
            subscribers.push(smol::spawn(receive(subscriber, progress.clone())));
        }
        let all_get = async |count: usize| {
            for _ in 0..count * SUBSCRIBERS {
                reports.recv().await.unwrap();
            }
        };
        let _unfinished = send(&publisher, 0..10).await;
        all_get(10).await;

        // Objects 10 to 21 are made while the origin is down.
        let origin = start_at(origin.kill().await, &options).await;
        let client = origin.client("moqt").await;
        let mut request =
            client.publish(&track(), 0, none().with_largest(Some(at(21))), none()).await.unwrap();
        expect_ok(&mut request).await;
        let mut publisher = Party { client, request };
        let live = async {
            send(&publisher, 22..28).await;
            all_get(18).await;
            send(&publisher, 28..32).await;
            all_get(4).await;
        };
        live.or(serve_fetches(&publisher.client, 32)).await;
        publisher.end(3).await;
        for subscriber in subscribers {
            assert_eq!(subscriber.await, (0..32).map(at).collect::<Vec<_>>());
        }
    });
}
