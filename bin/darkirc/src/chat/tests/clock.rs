//! Spells with a wrong clock.

use super::*;

const SPELL_MS: i64 = 40 * DAY_MS as i64;

#[test]
fn a_clock_that_no_peer_agrees_with_hides_history_and_deletes_none() {
    let mut rig = Rig::new();
    rig.meet_peer();
    rig.hear("#dev", "public", 0);
    rig.hear("ally", "private", 0);
    rig.read("ally");
    rig.jump(SPELL_MS);
    assert!(rig.texts("#dev").is_empty() && rig.texts("ally").is_empty());
    let rig = rig.restart();
    rig.jump(-SPELL_MS);
    assert_eq!([rig.texts("#dev"), rig.texts("ally")], [["public"], ["private"]]);
}

#[test]
fn times_from_a_clock_that_was_ahead_drag_neither_messages_nor_the_read_marker() {
    let mut rig = Rig::new();
    let (start_ms, dev) = (rig.net.now_ms(), rig.conversation("#dev"));
    rig.hear("#dev", "before", 60_000);
    rig.jump(SPELL_MS);
    let during = rig.say("#dev", "during");
    rig.read("#dev");
    rig.jump(-SPELL_MS);
    rig.hear("#dev", "after", 0);

    let times: Vec<_> = rig.messages("#dev").iter().map(|it| it.time_ms).collect();
    assert_eq!(times, [start_ms - 60_000, start_ms - 1, start_ms]);
    let history = rig.chat.history();
    assert_eq!(history.read_marker("alice", &dev), Ok(Some(start_ms - 1)));
    assert_eq!(history.mended_time(&dev, during.time_ms), Ok(start_ms - 1));
    rig.pass_days(2);
    assert!(rig.texts("#dev").is_empty(), "they expire in their time");
}

#[test]
fn a_clock_that_is_behind_changes_no_earlier_time_and_expires_nothing_early() {
    let mut rig = Rig::new();
    let start_ms = rig.net.now_ms();
    rig.hear("ally", "before", 0);
    rig.jump(-SPELL_MS);
    rig.say("ally", "during");
    rig.read("ally");
    rig.jump(SPELL_MS);
    rig.meet_peer();
    let times: Vec<_> = rig.messages("ally").iter().map(|it| it.time_ms).collect();
    assert_eq!(times, [start_ms, start_ms + 1]);
}

#[test]
fn a_read_marker_from_a_client_whose_clock_is_ahead_covers_no_later_message() {
    let rig = Rig::new();
    let (history, dev) = (rig.chat.history(), rig.conversation("#dev"));
    history.mark_read("alice", &dev, rig.net.now_ms() + DAY_MS).unwrap();
    rig.hear("#dev", "unread", 1000);
    let marker = history.read_marker("alice", &dev).unwrap().unwrap();
    assert_eq!((marker, rig.messages("#dev")[0].time_ms), (rig.net.now_ms(), marker + 1));
}

#[test]
fn a_peer_that_briefly_shares_a_wrong_clock_deletes_nothing() {
    let mut rig = Rig::new();
    rig.hear("ally", "private", 0);
    rig.read("ally");
    rig.jump(SPELL_MS);
    rig.meet_peer_briefly();
    rig.jump(-SPELL_MS);
    assert_eq!(rig.texts("ally"), ["private"]);
}

#[test]
fn a_message_that_is_read_while_the_clock_is_behind_ages_from_when_that_is_right() {
    let mut rig = Rig::new();
    rig.hear("ally", "long unread", 0);
    rig.jump(-SPELL_MS);
    rig.chat.history().note_fetched(&rig.conversation("ally"), 0..1).unwrap();
    rig.jump(2 * SPELL_MS);
    rig.meet_peer();
    assert_eq!(rig.texts("ally"), ["long unread"]);
    rig.pass_days(32);
    assert!(!rig.stores("long unread"));
}

#[test]
fn a_time_from_a_wrong_clock_stands_for_its_line_after_that_time_has_come() {
    let rig = Rig::new();
    rig.jump(2 * SLOT_MS as i64);
    let during = rig.say("#dev", "during");
    rig.jump(-2 * SLOT_MS as i64);
    rig.hear("#dev", "after", 0);
    rig.jump(3 * SLOT_MS as i64);
    rig.hear("#dev", "much later", 0);
    let mended = rig.chat.history().mended_time(&during.conversation, during.time_ms);
    assert_eq!(mended, Ok(rig.messages("#dev")[0].time_ms));
}
