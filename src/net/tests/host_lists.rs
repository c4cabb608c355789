//! The bounds and choices of the host lists, in virtual time.

use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;
use url::Host;

use super::support::*;
use crate::net::hosts::*;
use crate::net::*;

fn peer(name: &str) -> Source {
    Source::Peer(Host::Domain(name.into()), None)
}

fn tell(hosts: &mut Hosts, name: &str, count: usize, source: &Source) {
    for n in 0..count {
        hosts.insert(
            address(&format!("tcp://{name}.example:{}", n + 1)),
            Colour::Grey,
            0,
            source.clone(),
        );
    }
}

/// The addresses that eight slots end up with.
fn fill(hosts: &Hosts, least: Colour, now: Instant) -> Vec<String> {
    let (mut slots, mut rng) = (Vec::<(Address, Source)>::new(), StdRng::seed_from_u64(1));
    for _ in 0..8 {
        let in_use = slots.iter().map(|(_, source)| source).collect();
        let wanted = Wanted { in_use, most_per_source: 4, least, prefer_known: true };
        let free = |address: &Address| slots.iter().all(|(taken, _)| taken != address);
        slots.extend(hosts.pick(&wanted, free, now, &mut rng));
    }
    slots.iter().map(|(address, _)| address.to_string()).collect()
}

#[test]
fn a_flood_displaces_only_itself() {
    let mut hosts = Hosts::default();
    tell(&mut hosts, "honest", 3, &peer("honest"));
    tell(&mut hosts, "flood", 200, &peer("flood"));
    assert_eq!(hosts.count(Colour::Grey), 3 + MAX_PER_SOURCE);
    for n in 0..10 {
        tell(&mut hosts, &format!("flood{n}"), MAX_PER_SOURCE, &peer(&format!("flood{n}")));
    }
    assert_eq!(hosts.count(Colour::Grey), MAX_PER_COLOUR);
    let kept = hosts.share(usize::MAX, &[], &mut StdRng::seed_from_u64(1));
    assert_eq!(kept.iter().filter(|(a, _)| a.to_string().contains("honest")).count(), 3);
}

#[test]
fn one_peer_gets_at_most_half_the_slots_and_no_more_than_its_turn() {
    let (mut hosts, now) = (Hosts::default(), Instant::now());
    tell(&mut hosts, "flood", 60, &peer("flood"));
    assert_eq!(fill(&hosts, Colour::Grey, now).len(), 4);
    ["a", "b", "c"].iter().for_each(|name| tell(&mut hosts, name, 2, &peer(name)));
    let slots = fill(&hosts, Colour::Grey, now);
    assert_eq!((slots.len(), slots.iter().filter(|url| url.contains("flood")).count()), (8, 2));
}

#[test]
fn an_address_rises_with_success_and_falls_with_failure() {
    let (mut hosts, now) = (Hosts::default(), Instant::now());
    let good = address("tcp://seed.example:9");
    tell(&mut hosts, "seed", 20, &Source::Trusted);
    assert_eq!(fill(&hosts, Colour::Grey, now).len(), 8);
    assert!(fill(&hosts, Colour::White, now).is_empty());
    hosts.reached(&good, Colour::Gold, 7300);
    hosts.reached(&good, Colour::White, 7300);
    assert_eq!(
        (hosts.count(Colour::Gold), &fill(&hosts, Colour::Grey, now)[0]),
        (1, &good.to_string())
    );
    let mut rng = StdRng::seed_from_u64(1);
    assert_eq!(hosts.share(1, &[Scheme::TCP], &mut rng), [(&good, 7200)]);

    (0..3).for_each(|_| hosts.blame(&good));
    assert_eq!([Colour::Gold, Colour::Grey].map(|colour| hosts.count(colour)), [0, 20]);
    assert_eq!(hosts.share(100, &[Scheme::TCP], &mut rng).len(), 19);
    (0..3).for_each(|_| hosts.blame(&good));
    assert_eq!(hosts.count(Colour::Grey), 19);
}

#[test]
fn waits_grow_to_ten_minutes_and_can_be_cut_short() {
    let (mut hosts, now, mut rng) = (Hosts::default(), Instant::now(), StdRng::seed_from_u64(1));
    tell(&mut hosts, "h", 1, &Source::Trusted);
    for longest in [1, 4, 16, 64, 256, 600, 600].map(Duration::from_secs) {
        hosts.postpone(&address("tcp://h.example:1"), now, &mut rng);
        assert!((longest / 2..=longest).contains(&(hosts.next_retry(now).unwrap() - now)));
        assert!(fill(&hosts, Colour::Grey, now).is_empty());
    }
    hosts.retry_by(now);
    assert_eq!(fill(&hosts, Colour::Grey, now).len(), 1);
}

#[test]
fn a_hostlist_of_0_5_1_is_read_and_written_back() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("hostlist.tsv");
    let old = "\u{feff}gold\ttcp://127.0.0.1:1/\t5\r\nwhite\ttcp://127.0.0.1:2\t6\ngrey\ttcp://127.0.0.1:3\t7\n\
               dark\ttcp://127.0.0.1:4\t8\ngold\ttor://abc.onion:5\t9\nblack\ttcp://127.0.0.1:6\t1\nnonsense\n";
    std::fs::write(&path, old).unwrap();
    let node = Node::with(|settings| settings.hostlist = Some(path.clone()));
    assert_eq!(node.p2p.info().hosts, [1, 1, 2, 1]);
    let mut peer = Script::peer(&node);
    peer.send(&wire::Addr { addrs: vec![("tcp://127.0.0.1:7".into(), u64::MAX)] });
    peer.round_trip();
    let new = format!(
        "gold\ttcp://127.0.0.1:1\t5\nwhite\ttcp://127.0.0.1:2\t6\ngrey\ttcp://127.0.0.1:3\t7\n\
         grey\ttcp://127.0.0.1:4\t8\ngrey\ttcp://127.0.0.1:7\t{}\ndark\ttor://abc.onion:5\t9\n",
        NOW_MS / 1000
    );
    wait_until("it is saved", || std::fs::read_to_string(&path).unwrap() == new);
}
