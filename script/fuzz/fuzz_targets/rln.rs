//! Rate-limit blobs, slashes and identities. Nothing made without a secret may be admitted.

#![no_main]

use std::sync::{Arc, LazyLock};

use darkirc_core::clock::TestClock;
use darkirc_core::event_graph::proto::EventPut;
use darkirc_core::event_graph::test_helpers::START_MS;
use darkirc_core::event_graph::{Admission, Blob, DagId, Route, Slot};
use darkirc_core::kvdb::MemoryStore;
use darkirc_core::rln::{Commitment, Identity, Members, Rln, Settings};

static RLN: LazyLock<Arc<Rln>> = LazyLock::new(|| {
    let members = Members::parse(&Identity::generate().commitment().to_string(), 3).unwrap();
    let settings = Settings { members, magic: [1; 4], retention_slots: 2 };
    Rln::open(settings, MemoryStore::new(), TestClock::new(START_MS)).unwrap()
});

libfuzzer_sys::fuzz_target!(|input: (u64, &[u8])| {
    let (timestamp, bytes) = input;
    for dag in [Slot::at(START_MS).into(), DagId::Static] {
        let event = dag.genesis().child(timestamp ^ START_MS, bytes);
        let put = EventPut { event, blob: Blob(bytes.to_vec()) };
        assert!([Route::Put, Route::Fetch].iter().all(|route| !RLN.check(dag, &put, *route).admit));
    }
    let text = String::from_utf8_lossy(bytes);
    assert!(text.parse::<Identity>().is_err() || text.parse::<Commitment>().is_err());
});
