//! A node on a damaged datastore either refuses to start or works.

#![no_main]

use std::sync::LazyLock;

use darkirc::delivery::Record;
use darkirc_core::codec::encode;
use darkirc_core::event_graph::test_helpers::START_MS;
use darkirc_core::event_graph::{DagId, Slot};
use darkirc_core::kvdb::{Batch, MemoryStore, Store};
use darkirc_fuzz::irc_session;

const SESSION: &[u8] = b"CAP REQ :echo-message draft/read-marker\r\nCAP END\r\nNICK a\r\n\
    USER a 0 * :a\r\nJOIN #dev,#vault\r\nPRIVMSG #dev :one\r\nPRIVMSG #vault :two\r\n\
    MARKREAD #dev timestamp=2026-01-01T00:00:00.000Z\r\nPRIVMSG DeliveryServ :STATUS\r\n\
    PRIVMSG DeliveryServ :RETRY 1\r\nPRIVMSG DeliveryServ :CANCEL 2\r\nPRIVMSG ally :three\r\n";

/// The tree, key and value of all that a real session stores, and an event of darkirc 0.5.1.
static ENTRIES: LazyLock<Vec<(String, Vec<u8>, Vec<u8>)>> = LazyLock::new(|| {
    let (store, dag) = (MemoryStore::new(), DagId::from(Slot::at(START_MS)));
    irc_session(store.clone(), SESSION.to_vec()).unwrap();
    let old = dag.genesis().child(START_MS, "old");
    let mut entries = vec![(dag.to_string(), old.id().0.to_vec(), encode(&old))];
    for tree in store.tree_names() {
        let stored = store.scan(&tree, &[], 100).unwrap();
        entries.extend(stored.into_iter().map(|(key, value)| (tree.clone(), key, value)));
    }
    assert!(entries.iter().any(|(.., value)| Record::decode(value).is_ok()));
    entries
});

#[derive(Debug, arbitrary::Arbitrary)]
struct Damage {
    entry: u8,
    in_key: bool,
    at: u16,
    removed: u8,
    inserted: Vec<u8>,
}

libfuzzer_sys::fuzz_target!(|damages: Vec<Damage>| {
    let mut entries = ENTRIES.clone();
    for Damage { entry, in_key, at, removed, inserted } in damages {
        let (_, key, value) = &mut entries[usize::from(entry) % ENTRIES.len()];
        let bytes = if in_key { key } else { value };
        let at = usize::from(at) % (bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + usize::from(removed % 16)), inserted);
    }
    let store = MemoryStore::new();
    for (tree, key, value) in entries {
        store.write(&tree, Batch::default().put(key, value)).unwrap();
    }
    let _ = irc_session(store, SESSION.to_vec());
});
