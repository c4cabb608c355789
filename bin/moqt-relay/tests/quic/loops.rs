//! Relays that name each other, or themselves.

use crate::support::*;
use std::net::UdpSocket;

/// For each relay, the relays that are its upstreams.
type Shape = &'static [&'static [usize]];

const ITSELF: Shape = &[&[0]];
const PAIR: Shape = &[&[1], &[0]];
const RING: Shape = &[&[1], &[2], &[0]];
const MESH: Shape = &[&[0, 1, 2], &[0, 1, 2], &[0, 1, 2]];

async fn start(shape: Shape) -> Vec<Net> {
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
