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
    rig.meet_peer();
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

/// The chat has a turn before the graph has noticed the jump.
fn jump_unnoticed(rig: &Rig, ms: i64) {
    rig.net.clock.jump_wall(ms);
    while rig.chat.turn().unwrap().is_none() {}
}

#[test]
fn a_clock_that_is_briefly_behind_deletes_nothing_even_if_a_peer_shares_it() {
    let mut rig = Rig::new();
    rig.meet_peer();
    rig.hear("ally", "private", 0);
    rig.read("ally");
    jump_unnoticed(&rig, -SPELL_MS);
    rig.meet_peer_briefly();
    assert_eq!(rig.texts("ally"), ["private"]);
    rig.jump(SPELL_MS);
    rig.meet_peer();
    assert_eq!(rig.texts("ally"), ["private"]);
}

#[test]
fn setting_right_a_clock_that_was_hours_ahead_deletes_nothing() {
    let rig = Rig::new();
    rig.hear("#dev", "public", 3 * SLOT_MS);
    rig.jump(22 * SLOT_MS as i64);
    jump_unnoticed(&rig, -22 * SLOT_MS as i64);
    rig.settle();
    assert_eq!(rig.texts("#dev"), ["public"]);
}

#[test]
fn a_message_that_is_read_by_a_clock_that_had_stopped_ages_from_when_that_is_right() {
    let mut rig = Rig::new();
    rig.meet_peer();
    rig.hear("ally", "long unread", 0);
    rig.save();
    let mut rig = rig.restart();
    rig.read("ally");
    rig.pass_days(40);
    assert_eq!(rig.texts("ally"), ["long unread"]);
    rig.pass_days(32);
    assert!(!rig.stores("long unread"));
}

#[test]
fn a_device_gets_what_a_wrong_clock_hid_and_nothing_twice_whatever_a_peer_says() {
    let mut rig = Rig::new();
    let (phone, dev) = (Device::of("alice@phone", b""), rig.conversation("#dev"));
    let unseen = |rig: &Rig| {
        let Backlog { positions, unseen } = rig.chat.history().backlog(&phone, &dev).unwrap();
        let page = rig.chat.history().page(&dev, positions, End::Oldest, 9).unwrap();
        page.messages
            .into_iter()
            .filter(|it| unseen.includes(it))
            .map(|it| it.text)
            .collect::<Vec<_>>()
    };
    rig.hear("#dev", "missed", 0);
    rig.jump(3 * DAY_MS as i64);
    rig.meet_peer_briefly();
    rig.hear("#dev", "shown", 0);
    assert_eq!(unseen(&rig), ["shown"]);
    rig.chat.history().note_shown(&phone, &dev, 1..2).unwrap();
    assert_eq!(unseen(&rig), [""; 0]);
    rig.jump(-3 * DAY_MS as i64);
    assert_eq!(unseen(&rig), ["missed"]);
}

#[test]
fn a_time_from_a_wrong_clock_never_covers_the_answer_that_came_after_it() {
    for is_marked_during in [true, false] {
        let rig = Rig::new();
        let (history, ally) = (rig.chat.history(), rig.conversation("ally"));
        rig.jump(600_000);
        let question = rig.say("ally", "are you there?");
        if is_marked_during {
            history.mark_read("alice", &ally, question.time_ms).unwrap();
        }
        rig.hear("ally", "yes", 0);
        rig.jump(-600_000);
        history.mark_read("alice", &ally, question.time_ms).unwrap();

        let now_ms = rig.messages("ally")[0].time_ms;
        assert_eq!(history.mended_time(&ally, question.time_ms), Ok(now_ms));
        assert_eq!(history.read_marker("alice", &ally), Ok(Some(now_ms)));
    }
}
