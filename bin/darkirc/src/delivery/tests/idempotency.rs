//! The keys by which a retry is known.

use darkirc_core::event_graph::SLOT_MS;
use darkirc_core::kvdb::Store;

use super::desk::{Desk, Does};
use super::*;
use crate::delivery::idempotency::{Entry, MAX_KEYS, TREE as KEY_TREE, UsedKeys};

fn asked(key: &str, text: &str) -> Idempotency {
    Idempotency::new(key, &[text])
}

fn submit(desk: &mut Desk, key: &str, text: &str) -> Vec<MsgId> {
    let terms = Terms { idempotency: Some(asked(key, text)), ..Terms::default() };
    desk.outbox.submit_on(&mut desk.engine, vec![message(text); 2], terms).unwrap().msgids
}

#[test]
fn a_key_is_one_write_with_its_line_and_outlasts_a_restart() {
    let mut desk = Desk::new();
    let before = desk.store.progress().written;
    let msgids = submit(&mut desk, "k", "quartz");
    assert_eq!(desk.store.progress().written.0, before.0 + 1);
    let desk = desk.restart(0);
    assert_eq!(desk.outbox.earlier_use(&asked("k", "quartz")), Some(EarlierUse::Same(msgids)));
    assert_eq!(desk.outbox.earlier_use(&asked("k", "other")), Some(EarlierUse::Other));
    assert_eq!(desk.outbox.earlier_use(&asked("l", "quartz")), None);
}

#[test]
fn a_line_with_a_key_leaves_only_once_that_is_synced() {
    let mut desk = Desk::new();
    desk.dial(1, Does::Hold);
    submit(&mut desk, "k", "quartz");
    desk.store.flush();
    desk.outbox.poll(&mut desk.engine);
    assert!(desk.outbox.awaits_disk());
    desk.pass(1);
    assert_eq!(desk.states(), [State::Delivered; 2]);
}

#[test]
fn cancelling_erases_what_was_asked_and_keeps_the_key_used() {
    let mut desk = Desk::new();
    let (msgids, _) = (submit(&mut desk, "k", "quartz"), submit(&mut desk, "l", "kept"));
    desk.ask(&format!("cancel {}", msgids[1]));
    let request = [b"\0", KEY_TREE.as_bytes()].concat();
    assert!(desk.store.get("darkirc_erasures", &request).unwrap().is_some());
    let desk = desk.restart(0);
    assert_eq!(desk.outbox.earlier_use(&asked("k", "quartz")), Some(EarlierUse::Erased));
    assert!(matches!(desk.outbox.earlier_use(&asked("l", "kept")), Some(EarlierUse::Same(_))));
}

#[test]
fn a_key_lasts_a_day_and_for_as_long_as_its_line_waits() {
    let mut desk = Desk::new();
    submit(&mut desk, "gone", "a");
    desk.ask("cancel all");
    submit(&mut desk, "waits", "b");
    let is_kept = |desk: &Desk| {
        ["gone", "waits"].map(|key| desk.outbox.earlier_use(&asked(key, "")).is_some())
    };
    let desk = desk.restart(23 * SLOT_MS);
    assert_eq!(is_kept(&desk), [true, true]);
    let desk = desk.restart(3 * SLOT_MS).restart(0);
    assert_eq!(is_kept(&desk), [false, true]);
}

#[test]
fn the_oldest_key_of_a_sent_line_makes_room() {
    let mut keys = UsedKeys::open(Desk::new().store).unwrap();
    for number in 0..MAX_KEYS as u64 + 1 {
        keys.make_room(|msgid| msgid == MsgId(0)).unwrap();
        keys.remember(
            Entry::new(asked(&number.to_string(), ""), &[MsgId(number)], None, 0).unwrap(),
        );
    }
    let is_kept = ["0", "1", "2"].map(|key| keys.earlier_use(&asked(key, "")).is_some());
    assert_eq!(is_kept, [true, false, true]);
}

#[test]
fn a_bot_is_left_no_notice_that_a_message_waits() {
    let mut desk = Desk::new();
    let bots = Submission { user: BOT.into(), ..message("quartz") };
    desk.outbox.submit(&mut desk.engine, vec![bots]).unwrap();
    desk.say("typed");
    desk.pass(60_000);
    assert_eq!((desk.notices().len(), desk.outbox.notices(BOT).len()), (1, 0));
}
