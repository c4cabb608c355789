//! The bytes on disk.

use darkirc_core::kvdb::{Batch, StorePtr, Transaction};

use super::*;
use crate::chat::store::cursor::Cursor;
use crate::chat::store::rows::{Source, Typist};
use crate::chat::store::{MessageStore, NewMessage};

fn open(store: &StorePtr) -> MessageStore {
    let now = darkirc_core::clock::Now { wall_ms: 9, mono_ms: 0 };
    MessageStore::open(store, HistorySettings::default(), now).unwrap()
}

fn message(id: [u8; 32], source: Source) -> NewMessage {
    NewMessage {
        conversation: Conversation { name: "#a".into(), fingerprint: None },
        id: Some(EventId(id)),
        event: Some(EventId(id)),
        written_ms: 5,
        sent_ms: 6,
        arrived_ms: 7,
        is_news: true,
        source,
        author: Author::Nick("n".into()),
        text: "t".into(),
        relation: None,
        spelling: Some("#A".into()),
        seal: None,
    }
}

#[test]
fn rows_and_logs_keep_their_bytes() {
    let store: StorePtr = MemoryStore::new();
    let mut messages = open(&store);
    messages.add(message([7; 32], Source::Network { seq: 3 })).unwrap();
    messages
        .add(NewMessage {
            id: None,
            event: None,
            ..message([0; 32], Source::Typed(Typist::new(4, "u")))
        })
        .unwrap();
    let log = messages.tables.edit_log(0).unwrap();
    log.set_cursor("u", "d", Cursor::at(1));
    log.set_marker("u", 5, 9);
    messages.save(Transaction::default()).unwrap();

    let stored = |tree| hex::encode(&store.scan(tree, &[], 1).unwrap()[0].1);
    let (id, words) = ("07".repeat(32), "01 00016e 0174 00");
    let rows = format!(
        "01 02  01 01{id} 00 00 00 05000507 00 0003 {words}  01 00 00 00 01 06000507 00 01040175000000 {words}"
    );
    assert_eq!(stored("darkirc_history_public"), rows.replace(' ', ""));
    let log = format!(
        "01 00022361 000200 00 cc 0709 00 00 00 01000200 0101750164010000 01017505 010502{id}"
    );
    assert_eq!(stored("darkirc_history_logs"), log.replace(' ', ""));
}

#[test]
fn every_id_is_found_through_restarts_while_the_index_goes_round() {
    let store: StorePtr = MemoryStore::new();
    let id = |n: u64| *blake3::hash(&n.to_le_bytes()).as_bytes();
    let (mut messages, count) = (open(&store), 70_000);
    for n in 0..count {
        messages.add(message(id(n), Source::Network { seq: n })).unwrap();
        messages.fresh.clear();
        if n % 23_333 == 0 {
            messages.save(Transaction::default()).unwrap();
            messages = open(&store);
        }
    }
    for n in (0..5000).chain((5000..count).step_by(97)) {
        assert_eq!(messages.find(0, MessageId::Event(EventId(id(n)))).unwrap(), [n]);
    }
    let queued = store.scan("darkirc_history_new_ids", &[], usize::MAX).unwrap().len();
    assert_eq!(queued, 1025, "the queue keeps one round");
}

#[test]
fn a_missing_block_is_an_error_and_not_a_gap() {
    let rig = Rig::new();
    rig.hear("#dev", "words", 0);
    rig.save();
    rig.store.write("darkirc_history_public", Batch::default().remove([0; 16])).unwrap();
    let rig = rig.restart();
    let page = rig.chat.history().page(&rig.conversation("#dev"), 0..9, End::Oldest, 9);
    assert!(page.unwrap_err().to_string().contains("the history is damaged"));
}
