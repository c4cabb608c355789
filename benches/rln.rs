//! The cost of a rate-limit proof on one core.

#![allow(clippy::unwrap_used, reason = "a benchmark")]

use std::time::{Duration, Instant};

use darkirc_core::clock::TestClock;
use darkirc_core::event_graph::proto::EventPut;
use darkirc_core::event_graph::{Admission, DagId, Route, Slot};
use darkirc_core::kvdb::MemoryStore;
use darkirc_core::rln::{Identity, Members, Rln, Settings};

const NOW_MS: u64 = 1_798_164_600_000;

fn report<T>(what: &str, runs: usize, prepare: impl Fn() -> T, run: impl Fn(T)) {
    let time = |_| {
        let (input, start) = (prepare(), Instant::now());
        run(input);
        start.elapsed()
    };
    let mut times: Vec<Duration> = (0..runs).map(time).collect();
    times.sort();
    println!("{what:<12} median {:.1?}, worst {:.1?}, of {runs}", times[runs / 2], times[runs - 1]);
}

fn main() {
    let (identity, dag) = (Identity::generate(), DagId::from(Slot::at(NOW_MS)));
    let event = dag.genesis().child(NOW_MS, "hello");
    let open = || {
        let members = Members::parse(&identity.commitment().to_string(), u16::MAX).unwrap();
        let (settings, store) =
            (Settings { members, magic: *b"test", retention_slots: 24 }, MemoryStore::new());
        (Rln::open(settings, store.clone(), TestClock::new(NOW_MS)).unwrap(), store)
    };
    let prove = |(rln, store): &(std::sync::Arc<Rln>, std::sync::Arc<MemoryStore>)| {
        let reservation = rln.reserve(&identity, NOW_MS).unwrap();
        store.flush();
        store.sync();
        reservation.prove(&event).unwrap()
    };
    let node = open();
    let put = EventPut { event: event.clone(), blob: prove(&node) };

    report("first proof", 11, open, |node| drop(prove(&node)));
    report("later proof", 21, || (), |()| drop(prove(&node)));
    report("verify", 201, || (), |()| assert!(node.0.check(dag, &put, Route::Put).admit));
}
