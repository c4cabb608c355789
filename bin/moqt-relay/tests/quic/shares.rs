//! One session cannot take all of what an edge has at its upstream.

use crate::support::*;

async fn origin_and_edge() -> (Net, Net) {
    let origin = Net::start(Limits::DEFAULT, Settings::default());
    let edge = Net::edge(&[&origin.url("moqt")], |_| {}).await;
    (origin, edge)
}

async fn fetch(client: &Client, name: &TrackName) -> Request {
    let fetch = Message::Fetch(message::Fetch {
        request_id: client.session.request_id(),
        track_namespace: name.namespace.to_wire(),
        track_name: name.name.clone(),
        parameters: Vec::new(),
    });
    client.session.request(&fetch).await.unwrap()
}

/// A session with `count` fetches that the publisher of `slow` is never to answer.
async fn hog(edge: &Net, count: usize) -> (Client, Vec<Request>) {
    let (client, mut requests) = (edge.client().await, Vec::new());
    let expected = edge.metric("requests_total") + count as u64;
    for _ in 0..count {
        requests.push(fetch(&client, &named("slow", "t")).await);
    }
    edge.reaches("requests_total", expected).await;
    (client, requests)
}

/// Well within the 10 s after which unanswered requests give their turns back.
async fn soon<T>(step: impl Future<Output = T>) -> T {
    moqt_relay::timeout(Duration::from_secs(7), step).await.expect("it was starved")
}

#[test]
fn subscriptions_to_invented_names_leave_streams_for_others() {
    block_on(async {
        let (origin, edge) = origin_and_edge().await;
        let (hog, mut requests) = (edge.client().await, Vec::new());
        for n in 0..255 {
            requests.push(hog.subscribe(&named("no", &n.to_string()), waiting()).await.unwrap());
        }
        edge.reaches("requests_total", 255).await;
        let mut last = hog.subscribe(&named("no", "more"), waiting()).await.unwrap();
        assert_eq!(soon(refusal(&mut last)).await, RefusalCode::ExcessiveLoad);
        origin.reaches("subscriptions", 32).await;
        let _publisher = origin.publisher().await;
        edge.subscriber(none()).await;
    });
}

#[test]
fn a_burst_for_live_tracks_is_served_and_those_published_at_the_edge_have_a_share() {
    block_on(async {
        let (origin, edge) = origin_and_edge().await;
        let (subscriber, mut held) = (edge.client().await, Vec::new());
        let publishers = [origin.client().await, edge.client().await];
        for (namespace, publisher) in ["far", "near"].into_iter().zip(&publishers) {
            let names: Vec<_> = (0..50).map(|n| named(namespace, &n.to_string())).collect();
            for (alias, name) in (0..).zip(&names) {
                held.push(publisher.publish(name, alias, none(), none()).await.unwrap());
                expect_ok(held.last_mut().unwrap()).await;
            }
            let mut requests = Vec::new();
            for name in &names {
                requests.push(subscriber.subscribe(name, none()).await.unwrap());
            }
            for request in &mut requests {
                assert!(matches!(request.reply().await, Ok(Message::SubscribeOk(_))));
            }
            held.extend(requests);
        }
        until(async || origin.metric("subscriptions") >= 50 + 32).await;
        refusal(&mut edge.asking_status().await.request).await;
        assert_eq!(origin.metric("subscriptions"), 50 + 32);
    });
}

#[test]
fn slow_fetches_leave_turns_for_other_sessions() {
    block_on(async {
        let (origin, edge) = origin_and_edge().await;
        let (_slow, publisher) = (origin.announcer("slow").await, origin.publisher().await);
        publisher.stream(header(0), [0]).await;
        origin.reaches("objects_total", 1).await;
        let _hog = hog(&edge, 8).await;
        soon(edge.fetching(none()).await.fetch_ok()).await;
    });
}

#[test]
fn many_slow_fetchers_leave_turns_to_catch_up() {
    block_on(async {
        let (origin, edge) = origin_and_edge().await;
        let _slow = origin.announcer("slow").await;
        // The edge catches up when an upstream begins to supply a track that it has Objects of.
        let (near, subscriber) = edge.pair().await;
        let _near = near.stream(header(0), [0]).await;
        let mut stream = subscriber.expect_stream(0, [0]).await;
        let mut hogs = Vec::new();
        for _ in 0..4 {
            hogs.push(hog(&edge, 2).await);
        }
        let far = origin.client().await;
        let largest = none().with_largest(Some(Location::new(0, 1)));
        let _request = far.publish(&track(), 0, largest, none()).await.unwrap();
        let receive = soon(expect_objects(&mut stream, [1]));
        smol::future::or(receive, crate::tree::serve_fetches(&far, 2)).await;
    });
}

#[test]
fn a_cancelled_fetch_is_cancelled_upstream_and_a_closed_sessions_queue_is_dropped() {
    block_on(async {
        let (origin, edge) = origin_and_edge().await;
        let slow = origin.announcer("slow").await;
        for closes in [false, true] {
            let (client, mut requests) = hog(&edge, if closes { 50 } else { 1 }).await;
            let (passed_on, _) = slow.client.accept_request().await.unwrap();
            if closes {
                client.close().await;
            } else {
                requests.clear();
            }
            soon(passed_on.stream.stopped()).await.unwrap();
        }
        edge.reaches("sessions", 0).await;
        refusal(&mut edge.asking_status().await.request).await;
        // PUBLISH_NAMESPACE, one FETCH, a session's share of two, and TRACK_STATUS.
        assert_eq!(origin.metric("requests_total"), 5);
    });
}
