//! The bytes on disk, and the way from format 1.

use darkirc_core::event_graph::test_helpers::{START_MS, put_of};
use darkirc_core::event_graph::{DagId, Link, Outgoing, Slot};
use darkirc_core::kvdb::{Batch, MemoryStore, SledStore, Store, Ticket};

use super::desk::Desk;
use super::*;
use crate::delivery::receipt::{Receipt, Wait};
use crate::delivery::record::{Failure, Key, Words};

fn at_every_stage() -> [Record; 8] {
    let words = || Words { nick: "n".into(), text: "t".into(), sealed: true };
    let link = Link { slot: Slot::at(0), id: EventId([7; 32]), layer: 3 };
    let mut event = DagId::Static.genesis().child(9, "c");
    (event.header.parents[0], event.header.content_hash) = (EventId([7; 32]), [8; 32]);
    let outgoing = Box::new(Outgoing { slot: link.slot, put: put_of(&event) });
    let record = Record {
        key: Key { msgid: MsgId(1), generation: 2 },
        fingerprint: Some([9; 16]),
        relation: Some(Relation { kind: RelationKind::React, parent: Parent::Event([6; 9]) }),
        token: Some(11),
        errand: Some(Errand { bytes: vec![13], is_quiet: false }),
        position: 3,
        attempts: 4,
        delivered_ms: Some(7),
        holders: 8,
        ..Record::new(MsgId(1), message(""), 5)
    };
    [
        Stage::Queued(words()),
        Stage::Parked(words()),
        Stage::Outside(words(), outgoing.link(), outgoing),
        Stage::Unconfirmed(words(), link),
        Stage::Settled { link, is_confirmed: true },
        Stage::Superseded { link: None, by: Some(link.id) },
        Stage::Failed { words: words(), link: None, failure: Failure::Refused { skew_ms: -1 } },
        Stage::Cancelled { link: Some(link) },
    ]
    .map(|stage| Record {
        receipt: Receipt::Awaited(words().into(), Wait::new(true, 12)),
        ..record.at(stage, 6)
    })
}

#[test]
fn records_keep_their_bytes() {
    let (start, words) = (
        "02010205616c6963650423646576 01 09090909090909090909090909090909 010a02060606060606060606 010b 01016e01740101 0c0c00 01010d00 00 03040506010700 0800",
        "016e017401",
    );
    let (id, hash) = ("07".repeat(32), "08".repeat(32));
    let stages = [
        format!("00 {words}"),
        format!("01 {words}"),
        format!("02 {words} 00 09 01{id}00000000 01 {hash} 0163 00"),
        format!("03 {words} 00{id}03"),
        format!("04 00{id}03 01"),
        format!("05 00 01{id}"),
        format!("06 {words} 00 0101"),
        format!("07 01 00{id}03"),
    ];
    for (record, stage) in at_every_stage().into_iter().zip(stages) {
        let bytes = hex::decode(format!("{start}{stage}").replace(' ', "")).unwrap();
        assert_eq!(hex::encode(stored::encode(&record)), hex::encode(&bytes));
        assert_eq!(Record::decode(&bytes), Ok(record));
    }
    let label = Label { msgid: MsgId(1), user: "u".into() };
    assert_eq!(
        (label.encode(), Label::decode(b"\x01\x01\x01u")),
        (b"\x01\x01\x01u".into(), Some(label))
    );
}

#[test]
fn notices_keep_their_bytes() {
    let (store, bytes) = (MemoryStore::new(), b"\x01\x05\x05alice\x04#dev\x02hi\x01");
    store.write("darkirc_notices", Batch::default().put(5u64.to_be_bytes(), bytes.into())).unwrap();
    let [user, target, text] = [USER, "#dev", "hi"].map(String::from);
    let desk = Desk::open(store, START_MS, Settings::default());
    assert_eq!(desk.outbox.notices(USER), [Notice { id: 5, user, target, text, is_failure: true }]);
}

#[test]
fn a_damaged_record_is_an_error_that_names_it() {
    let store = MemoryStore::new();
    store.write(TREE, Batch::default().put([0xAB], vec![2, 0xFF])).unwrap();
    let error = Tracker(store).for_each(drop).unwrap_err().to_string();
    assert!(error.starts_with("entry ab of the tree darkirc_outbound"), "{error}");
}

/// The trees that the release of format 1 wrote at `START_MS`.
fn format_1() -> Vec<(String, Batch)> {
    let home = tempfile::tempdir().unwrap();
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-1.tar.gz");
    let mut tar = std::process::Command::new("tar");
    assert!(tar.args(["-xzf", archive, "-C"]).arg(home.path()).status().unwrap().success());
    let store = SledStore::open(&home.path().join("db"), 1 << 20).unwrap();
    let copy = |tree: String| {
        let entries = store.scan(&tree, &[], usize::MAX).unwrap().into_iter();
        (tree, entries.fold(Batch::default(), |batch, (key, value)| batch.put(key, value)))
    };
    let (mut tree, mut from) = (Batch::default(), 0);
    while let Some((number, record)) = store.event_files().unwrap().scan(from, 1).unwrap().pop() {
        (tree, from) = (tree.put(number.to_be_bytes(), record), number + 1);
    }
    let events = ("darkirc_events".into(), tree);
    store.tree_names().into_iter().map(copy).chain([events]).collect()
}

#[test]
fn format_1_is_migrated_whole_wherever_the_migration_is_cut_short() {
    use State::{Cancelled, Delivered, Failed, Pending, Superseded};
    let (trees, mut kept) = (format_1(), 0);
    let open = |store: &Arc<MemoryStore>| {
        Desk::open(store.clone(), START_MS + 60_000, Settings::default())
    };
    loop {
        let store = MemoryStore::new();
        trees.iter().for_each(|(tree, batch)| _ = store.write(tree, batch.clone()).unwrap());
        store.sync();
        let last_kept = Ticket(store.progress().written.0 + kept);
        drop(open(&store));
        let was_cut_short = last_kept < store.progress().written;
        store.crash(last_kept);

        let desk = open(&store);
        let expected =
            [Delivered, Superseded, Superseded, Failed, Cancelled, Pending, Pending, Pending];
        assert_eq!(desk.states(), expected, "after {kept} writes");
        assert_eq!(desk.records()[3].text(), "had failed");
        assert_eq!(desk.engine.status().events, 2, "only what a peer held stays in the graph");
        assert!(store.scan(TREE, &[], 99).unwrap().iter().all(|(_, bytes)| bytes[0] == 2));
        if !was_cut_short {
            return assert!(kept > 7, "each event that leaves the graph is a write");
        }
        kept += 1;
    }
}

#[test]
fn cancelling_a_message_of_format_1_remakes_those_of_other_conversations_behind_it() {
    let store = MemoryStore::new();
    format_1().into_iter().for_each(|(tree, batch)| _ = store.write(&tree, batch).unwrap());
    let mut desk = Desk::open(store, START_MS + 60_000, Settings::default());
    let msgid = desk.records()[5].key.msgid;
    desk.outbox.service(&mut desk.engine, "carol", &format!("CANCEL {msgid}"));
    desk.dial(1, desk::Does::Hold);
    desk.pass(1000);
    let own = desk.puts.iter().filter(|(.., event)| event.content.contains(&b'|'));
    let mut sent: Vec<_> = own.map(|(.., event)| read(event).0).collect();
    sent.sort();
    assert_eq!(sent, ["was pending and sealed", "was pending behind them"]);
}
