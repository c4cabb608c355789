//! Relays that name each other, or themselves.

use crate::support::*;
use std::net::UdpSocket;

/// For each relay, the relays that are its upstreams.
type Shape<'a> = &'a [&'a [usize]];

const ITSELF: Shape = &[&[0]];
const PAIR: Shape = &[&[1], &[0]];
const RING: Shape = &[&[1], &[2], &[0]];
const MESH: Shape = &[&[0, 1, 2], &[0, 1, 2], &[0, 1, 2]];

async fn start(shape: Shape<'_>) -> Vec<Net> {
    let sockets: Vec<_> = shape.iter().map(|_| UdpSocket::bind("127.0.0.1:0").unwrap()).collect();
    let addresses: Vec<_> = sockets.iter().map(|socket| socket.local_addr().unwrap()).collect();
    let mut relays = Vec::new();
    for ((socket, &address), upstreams) in sockets.into_iter().zip(&addresses).zip(shape) {
        let mut settings = Settings::default();
        settings.upstreams =
            upstreams.iter().map(|&n| addresses[n].to_string().parse().unwrap()).collect();
        drop(socket);
        // A child that another test is starting may hold the socket for a moment.
        let start = || {
            Relay::start_with(
                address,
                Identity::throwaway().unwrap(),
                Limits::DEFAULT,
                settings.clone(),
            )
        };
        until(async || start().map(|relay| relays.push(Net(relay))).is_ok()).await;
    }
    for (own, (relay, upstreams)) in relays.iter().zip(shape).enumerate() {
        relay.reaches("upstreams", upstreams.iter().filter(|&&n| n != own).count() as u64).await;
    }
    relays
}

async fn all_forget(relays: &[Net]) {
    until(async || relays.iter().all(|relay| relay.metric("subscriptions") == 0)).await;
}

/// Runs `test` on every shape at once.
fn in_every_shape(test: impl AsyncFn(&[Net])) {
    let on = async |shape| test(&start(shape).await).await;
    use smol::future::zip;
    block_on(zip(zip(on(ITSELF), on(PAIR)), zip(on(RING), on(MESH))));
}

#[test]
fn a_track_that_nobody_has_is_refused_and_forgotten() {
    in_every_shape(async |relays| {
        let mut parties = vec![relays[0].asking(none()).await];
        parties.extend([relays[0].fetching(none()).await, relays[0].asking_status().await]);
        for party in &mut parties {
            assert_eq!(refusal(&mut party.request).await, RefusalCode::DoesNotExist);
        }
        all_forget(relays).await;
    });
}

#[test]
fn subscribers_that_stop_waiting_leave_no_subscription_behind() {
    in_every_shape(async |relays| {
        let mut parties = Vec::new();
        for relay in relays {
            parties.push(relay.asking(waiting()).await);
        }
        // Once a relay can refuse at once, its own SUBSCRIBE is one that waits.
        for relay in relays {
            assert_eq!(
                refusal(&mut relay.asking(none()).await.request).await,
                RefusalCode::DoesNotExist
            );
        }
        let floor = if relays.len() == 1 { 1 } else { 2 };
        until(async || relays.iter().all(|relay| relay.metric("subscriptions") >= floor)).await;
        drop(parties);
        all_forget(relays).await;
    });
}

#[test]
fn objects_reach_every_relay_once_and_so_does_the_end() {
    in_every_shape(async |relays| {
        let mut subscribers = Vec::new();
        for relay in relays {
            subscribers.push(relay.asking(waiting()).await);
        }
        let mut publisher = relays[0].publisher().await;
        for subscriber in &mut subscribers {
            subscriber.subscribed().await;
        }
        // No ledger can stop the Object of Group 0, which by then is below its window.
        for group in (1..=40).chain([0, 41]) {
            publisher.stream(whole(group), [0]).await;
            for subscriber in subscribers.iter().filter(|_| group > 0) {
                while subscriber.client.accept_subgroup().await.unwrap().header.group != group {}
            }
        }
        publisher.end(42).await;
        for subscriber in &mut subscribers {
            assert_eq!(subscriber.done().await.0, DoneCode::TrackEnded);
        }
        all_forget(relays).await;
        for relay in relays {
            let counts = ["objects_total", "duplicates_total"].map(|name| relay.metric(name));
            assert!(matches!(counts, [41 | 42, 0..=50]), "{counts:?}");
        }
    });
}

#[test]
fn a_live_track_is_dropped_with_its_last_subscriber() {
    in_every_shape(async |relays| {
        let _publisher = relays[0].publisher().await;
        let mut subscribers = Vec::new();
        for relay in relays {
            subscribers.push(relay.subscriber(none()).await);
        }
        drop(subscribers);
        all_forget(relays).await;
    });
}

fn requests(relays: &[Net]) -> u64 {
    relays.iter().map(|relay| relay.metric("requests_total")).sum()
}

const EVERY_ONE: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7];
const EIGHT: Shape = &[EVERY_ONE; 8];

#[test]
fn a_search_for_an_absent_track_crosses_no_link_twice() {
    // No relay here knows the upstreams of its upstreams, and there are 16 paths to the last two.
    let layers: Shape = &[&[1, 2], &[3, 4], &[3, 4], &[5, 6], &[5, 6], &[7, 8], &[7, 8], &[], &[]];
    block_on(async {
        for (shape, passed_on) in [(EIGHT, 7), (layers, 14)] {
            let relays = start(shape).await;
            let mut fetcher = relays[0].fetching(none()).await;
            assert_eq!(refusal(&mut fetcher.request).await, RefusalCode::DoesNotExist);
            assert_eq!(requests(&relays), 1 + passed_on);
            let mut asker = relays[0].asking_status().await;
            assert_eq!(refusal(&mut asker.request).await, RefusalCode::DoesNotExist);
            assert_eq!(requests(&relays), 2 * (1 + passed_on));
        }
    });
}

#[test]
fn a_relay_that_has_the_track_fetches_from_one_that_the_search_skips() {
    block_on(async {
        let relays = start(&[&[1, 2], &[2], &[]]).await;
        let publisher = relays[2].publisher().await;
        publisher.stream(header(0), 0..2).await;
        relays[2].reaches("objects_total", 2).await;
        let _subscriber = relays[1].subscriber(none()).await;
        let mut fetcher = relays[0].fetching(none()).await;
        fetcher.fetch_ok().await;
        assert_eq!(fetcher.fetched(GroupOrder::Ascending).await.1, ["0.0", "0.1"]);
    });
}

#[test]
fn a_subscription_to_an_absent_track_does_not_walk_the_paths_of_a_mesh() {
    let on = async |waits: bool| {
        let relays = start(EIGHT).await;
        let mut party = relays[0].asking(if waits { waiting() } else { none() }).await;
        if waits {
            let mut other = relays[0].asking(none()).await;
            assert_eq!(refusal(&mut other.request).await, RefusalCode::DoesNotExist);
        } else {
            assert_eq!(refusal(&mut party.request).await, RefusalCode::DoesNotExist);
        }
        drop(party);
        all_forget(&relays).await;
        requests(&relays)
    };
    let counts = block_on(smol::future::zip(on(false), on(true)));
    // There are 56 links, and 13,699 paths.
    assert!(counts.0.max(counts.1) <= 4 * 56, "{counts:?}");
}
