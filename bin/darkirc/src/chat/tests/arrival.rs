//! Order, times and ids.

use super::*;

fn recreation(text: &str, first: EventId) -> Vec<u8> {
    Privmsg { channel: "#dev", nick: "bob", text, trailer: Some(&first.0) }.encode()
}

#[test]
fn a_late_message_follows_those_that_came_before_it_and_keeps_its_own_time_beside() {
    let rig = Rig::new();
    let now_ms = rig.net.now_ms();
    rig.hear("#dev", "fresh", 0);
    rig.hear("#dev", "late", 2 * SLOT_MS);
    rig.hear("#dev", "late too", SLOT_MS);
    let seen: Vec<_> = (rig.messages("#dev").iter())
        .map(|it| {
            (it.time_ms - now_ms, now_ms - it.written_ms, it.is_late(), it.begins_misdated_run)
        })
        .collect();
    assert_eq!(
        seen,
        [(0, 0, false, false), (2, 2 * SLOT_MS, true, true), (3, SLOT_MS, true, false)]
    );
}

#[test]
fn a_stamp_in_the_future_drags_later_messages_by_a_minute_at_most() {
    let rig = Rig::new();
    let content = Privmsg { channel: "#dev", nick: "eve", text: "soon", trailer: None }.encode();
    rig.receive(content, rig.net.now_ms() + 40 * 60_000);
    assert_eq!(rig.say("#dev", "now").time_ms, rig.net.now_ms() + 60_001);
}

#[test]
fn a_message_has_its_first_events_id_whichever_generation_comes_first() {
    let (rig, now_ms) = (Rig::new(), Harness::default().now_ms());
    let plain = Privmsg { channel: "#dev", nick: "bob", text: "once", trailer: None }.encode();
    let first = DagId::from(Slot::at(now_ms)).genesis().child(now_ms, plain.clone()).id();
    let second = rig.receive(recreation("once", first), now_ms + 1).id();
    let rig = rig.restart();
    rig.receive(plain, now_ms);
    let ids: Vec<_> = rig.messages("#dev").iter().map(|it| it.id).collect();
    assert_eq!(ids, [MessageId::Event(first)]);
    assert_eq!(
        rig.anchor("#dev", MessageId::Event(second)),
        Some(now_ms + 1),
        "format 1 gave this id"
    );
}

#[test]
fn to_claim_anothers_id_hides_nothing_and_takes_no_id() {
    let rig = Rig::new();
    let first = rig.hear("#dev", "mine", 0).id();
    for later_ms in [1, 2] {
        rig.receive(recreation("an impostor's", first), rig.net.now_ms() + later_ms);
    }
    let [honest, impostor] = &rig.messages("#dev")[..] else { panic!("{:?}", rig.texts("#dev")) };
    assert!(honest.id == MessageId::Event(first) && impostor.id != honest.id);
}

#[test]
fn a_new_key_opens_retained_events_and_repeats_no_others() {
    let rig = Rig::new();
    rig.hear("#vault", "known", 0);
    let draft =
        Draft { target: "ally", nick: "", text: "for the other key", sealed: true, first: None };
    rig.receive(keys("ally", 4).compose(draft).unwrap(), rig.net.now_ms());
    assert!(rig.texts("ally").is_empty());
    for _ in 0..2 {
        for seed in [3, 4] {
            rig.chat.set_keyring(keys("ally", seed)).unwrap();
            rig.settle();
        }
        assert_eq!([rig.texts("ally"), rig.texts("#vault")], [["for the other key"], ["known"]]);
    }
}

#[test]
fn history_follows_a_contact_that_is_renamed() {
    let mut rig = Rig::new();
    rig.hear("ally", "hello", 0);
    rig.pass_days(2);
    rig.chat.set_keyring(keys("alison", 3)).unwrap();
    assert_eq!(rig.texts("alison"), ["hello"]);
}

#[test]
fn a_search_needs_every_word_and_returns_the_matches_nearest_to_its_end() {
    let rig = Rig::new();
    for n in 0..1200 {
        rig.say(
            ["#dev", "ally"][n % 2],
            &if n % 100 < 2 { format!("Ünder the BRIDGE {n}") } else { "hay".into() },
        );
    }
    let run = |query: Query| {
        let conversations = vec![rig.conversation("#dev"), rig.conversation("ally")];
        let query = Query { conversations, words: "bridge ünder".into(), limit: 3, ..query };
        let found = smol::block_on(query.run(rig.chat.history())).unwrap();
        found.iter().map(|it| it.text.rsplit(' ').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(run(Query::default()), "1001 1100 1101");
    assert_eq!(run(Query { after_ms: Some(0), ..Query::default() }), "0 1 100");
    assert_eq!(run(Query { from: Some("ALICE".into()), ..Query::default() }), "900 1000 1100");
    let before_ms = Some(rig.messages("#dev")[50].time_ms);
    assert_eq!(run(Query { before_ms, ..Query::default() }), "1 100 101");
}

#[test]
fn however_many_claim_one_id_each_message_has_its_own() {
    let (rig, claimed) = (Rig::new(), EventId([7; 32]));
    let claim = |n: u64, text| {
        let (nick, trailer) = (format!("eve{n}"), Some(&claimed.0[..]));
        rig.receive(
            Privmsg { channel: "#dev", nick: &nick, text, trailer }.encode(),
            rig.net.now_ms(),
        )
    };
    (0..40).for_each(|n| drop(claim(n, "the same")));
    let ids: std::collections::HashSet<_> =
        rig.messages("#dev").iter().map(|it| it.id.to_string()).collect();
    assert_eq!(ids.len(), 40);
}
