//! How long messages are kept, and how many.

use super::*;

#[test]
fn private_messages_stay_until_read_and_then_thirty_days_and_public_ones_a_day() {
    let mut rig = Rig::new();
    for target in ["#dev", "#vault", "ally"] {
        rig.hear(target, &format!("words for {target}"), 0);
    }
    let kept =
        |rig: &Rig| ["#dev", "#vault", "ally"].map(|it| rig.stores(&format!("words for {it}")));
    rig.jump(22 * SLOT_MS as i64);
    rig.meet_peer();
    assert_eq!(rig.texts("#dev").len(), 1);
    rig.pass_days(400);
    assert_eq!(kept(&rig), [false, true, true]);

    rig.read("ally");
    rig.hear("ally", "unread", 0);
    rig.pass_days(29);
    assert_eq!(rig.texts("ally"), ["words for ally", "unread"]);
    assert!(!rig.is_to_be_erased_now("darkirc_history_private"));
    rig.pass_days(2);
    assert_eq!((kept(&rig), rig.texts("ally")), ([false, true, false], vec!["unread".into()]));
    assert!(rig.is_to_be_erased_now("darkirc_history_private"));
}

#[test]
fn each_kind_of_conversation_has_its_own_setting() {
    let (direct, secret, public) = (Retention::Forever, Retention::Days(1), Retention::Days(5));
    let mut rig = Rig::with(HistorySettings { direct, secret, public, ..Default::default() });
    rig.meet_peer();
    for target in ["#dev", "#vault", "ally"] {
        rig.hear(target, "words", 0);
        rig.read(target);
    }
    let counts = |rig: &Rig| ["#dev", "#vault", "ally"].map(|it| rig.texts(it).len());
    rig.pass_days(3);
    assert_eq!(counts(&rig), [1, 0, 1]);
    rig.pass_days(3);
    assert_eq!(counts(&rig), [0, 0, 1]);
}

#[test]
fn a_client_whose_last_message_has_expired_gets_all_that_is_left() {
    let mut rig = Rig::new();
    let last = rig.hear("#dev", "its last", 0).id();
    rig.read("#dev");
    rig.pass_days(2);
    rig.hear("#dev", "news", 0);
    assert!(rig.anchor("#dev", MessageId::Event(last)).unwrap() < rig.messages("#dev")[0].time_ms);
}

#[test]
fn the_size_limit_takes_unjoined_channels_then_public_then_read_private_and_never_unread() {
    let rig = Rig::with(HistorySettings { max_bytes: 20_000, ..Default::default() });
    let fill = |target, count| {
        for n in 0..count {
            rig.hear(target, &format!("{n:097}"), 0);
        }
    };
    let counts = || ["#flood", "#dev", "#vault", "ally"].map(|it| rig.texts(it).len());
    fill("#vault", 30);
    rig.read("#vault");
    fill("#dev", 30);
    rig.read("#dev");
    fill("ally", 150);
    assert_eq!(rig.chat.history().limit_reached_ms(), None, "what is unread does not count");

    fill("#flood", 100);
    assert!(matches!(counts(), [1..40, 30, 30, 150]), "{:?}", counts());
    assert!(rig.texts("#flood").last().unwrap().ends_with("99"), "the oldest go first");
    assert_eq!(rig.chat.history().limit_reached_ms(), Some(rig.net.now_ms()));

    rig.read("ally");
    rig.net.rotate();
    rig.settle();
    assert!(matches!(counts(), [0, 0, 1..31, 1..150]), "{:?}", counts());
}

#[test]
fn a_private_message_whose_event_expired_while_the_node_was_off_is_rescued() {
    let mut rig = Rig::new();
    let draft =
        Draft { target: "#vault", nick: "bob", text: "just in time", sealed: true, first: None };
    let event = rig.net.genesis().child(rig.net.now_ms(), keys("ally", 3).compose(draft).unwrap());
    rig.save();
    rig.node.plant(Slot::at(rig.net.now_ms()), &event);
    rig.node.graph.stop();
    rig.net.clock.jump_wall(3 * DAY_MS as i64);
    let (store, now) = (rig.store.clone() as _, darkirc_core::clock::Clock::now(&*rig.net.clock));
    rescue_expiring(&store, &keys("ally", 3), Slot::at(now.wall_ms).back(23), now).unwrap();
    rig = rig.restart();
    assert_eq!(rig.texts("#vault"), ["just in time"]);
}

#[test]
fn messages_count_as_read_once_a_client_has_scrolled_back_through_them_all() {
    let mut rig = Rig::new();
    for n in 0..9 {
        rig.hear("ally", &n.to_string(), 0);
    }
    let fetch =
        |rig: &Rig, page| rig.chat.history().note_fetched(&rig.conversation("ally"), page).unwrap();
    fetch(&rig, 6..8);
    fetch(&rig, 3..6);
    rig.pass_days(40);
    assert_eq!(rig.texts("ally").len(), 9, "the first three are unread");
    fetch(&rig, 0..3);
    rig.pass_days(40);
    assert_eq!(rig.texts("ally"), ["8"]);
}

#[test]
fn a_read_marker_from_before_a_late_message_came_leaves_it_unread() {
    let mut rig = Rig::new();
    rig.hear("ally", "late", 2 * SLOT_MS);
    let (ally, before_ms) = (rig.conversation("ally"), rig.net.now_ms() - 1000);
    rig.chat.history().mark_read("alice", &ally, before_ms).unwrap();
    rig.pass_days(40);
    assert_eq!(rig.texts("ally"), ["late"]);
    rig.chat.history().mark_read("carol", &ally, rig.messages("ally")[0].time_ms).unwrap();
    rig.pass_days(40);
    assert!(rig.texts("ally").is_empty(), "its own time shows that it was seen");
}

#[test]
fn a_flood_of_made_up_channels_loses_its_newest_and_spares_the_rest() {
    let rig = Rig::with(HistorySettings { max_bytes: 1 << 20, ..Default::default() });
    let flood = |numbers: std::ops::Range<u32>| {
        numbers.for_each(|n| drop(rig.hear(&format!("#flood{n}"), "noise", 0)));
    };
    rig.hear("#old", "words", 0);
    flood(0..255);
    rig.net.rotate();
    rig.settle();
    assert_eq!(rig.chat.history().limit_reached_ms(), None, "256 are allowed");

    for target in ["#joined", "#vault", "ally"] {
        rig.hear(target, "words", 0);
    }
    rig.read("#joined");
    flood(255..700);
    let kept = (0..700).filter(|n| !rig.texts(&format!("#flood{n}")).is_empty()).count();
    assert!((255..=255 + 128).contains(&kept), "{kept}");
    for target in ["#old", "#joined", "#vault", "ally"] {
        assert_eq!(rig.texts(target), ["words"], "{target}");
    }
    assert_eq!(rig.chat.history().limit_reached_ms(), Some(rig.net.now_ms()));
}

#[test]
fn a_burst_in_many_channels_is_saved_a_few_blocks_at_a_time() {
    let (rig, keys) = (Rig::new(), keys("ally", 3));
    for n in 0..200 {
        let target = &format!("#burst{n}");
        let draft = Draft { target, nick: "bob", text: "words", sealed: false, first: None };
        let event = rig.net.genesis().child(rig.net.now_ms(), keys.compose(draft).unwrap());
        rig.node.plant(Slot::at(rig.net.now_ms()), &event);
    }
    rig.settle();
    let saved = rig.store.scan("darkirc_history_public", &[], usize::MAX).unwrap().len();
    assert!(saved >= 200 - 64, "{saved}");
    let rig = rig.restart();
    assert!((0..200).all(|n| rig.texts(&format!("#burst{n}")) == ["words"]));
}
