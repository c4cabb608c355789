//! What becomes of a message that is delivered and not confirmed.

use darkirc_core::event_graph::SLOT_MS;

use super::State::{Delivered, Superseded};
use super::desk::{Desk, Does};
use super::*;

fn behind_a_liar() -> Desk {
    let mut desk = Desk::new();
    desk.dial(1, Does::Swallow);
    desk.say("swallowed");
    desk
}

/// Says something that comes back through the peer that was not handed it.
fn round_trip(desk: &mut Desk) -> MsgId {
    let msgid = desk.say("round trip");
    desk.echo(3 - desk.receivers().last().unwrap());
    msgid
}

#[test]
fn its_words_are_kept_until_it_is_confirmed() {
    let mut desk = behind_a_liar();
    desk.dial(2, Does::Hold);
    let msgid = round_trip(&mut desk);
    let kept = |record: &Record| (record.state(), record.is_confirmed(), record.text().to_owned());
    assert_eq!(
        desk.records().iter().map(kept).collect::<Vec<_>>(),
        [(Delivered, false, "swallowed".into()), (Delivered, true, String::new())]
    );
    assert_eq!(desk.outbox.take_full_reports().last().map(|it| it.confirmed), Some(true));
    let reply = desk.ask(&format!("STATUS {msgid}"));
    assert_eq!(reply, format!("{msgid} is delivered (held by 2 peers), confirmed: yes."));
    assert!(desk.ask("STATUS").ends_with("old: \"swallowed\", confirmed: no"));
}

#[test]
fn a_new_peer_is_offered_it_within_the_hour() {
    let mut desk = behind_a_liar().restart(120_000);
    desk.dial(2, Does::Hold);
    assert_eq!((desk.receivers(), desk.states()), (vec![2], vec![Delivered]));
}

#[test]
fn after_the_hour_a_dialled_peers_lack_recreates_it_and_a_visitors_does_not() {
    let desk = behind_a_liar();
    let first = desk.puts[0].2.id().to_string();
    let mut desk = desk.restart(2 * SLOT_MS);
    desk.visit(2, Does::Hold);
    desk.pass(5000);
    assert_eq!((desk.states(), desk.puts.len()), (vec![Delivered], 0));
    desk.dial(3, Does::Hold);
    assert_eq!(
        (desk.states(), read(&desk.puts[0].2)),
        (vec![Superseded, Delivered], ("swallowed".into(), first))
    );
    assert_eq!(desk.notices(), [""; 0], "success is silent");
}

#[test]
fn a_friend_that_holds_it_causes_no_recreation() {
    let mut desk = Desk::new();
    desk.dial(1, Does::Hold);
    desk.say("between us");
    desk.pass(2 * SLOT_MS);
    assert_eq!((desk.states(), desk.puts.len()), (vec![Delivered], 1));
}

#[test]
fn a_liar_uses_up_the_attempts_but_not_a_strangers_turn() {
    let mut desk = behind_a_liar();
    for _ in 0..5 {
        desk.engine.disconnect(darkirc_core::event_graph::PeerId(1));
        desk.pass(SLOT_MS);
        desk.dial(1, Does::Swallow);
    }
    assert_eq!(desk.states(), [Superseded, Superseded, Delivered]);
    desk.dial(2, Does::Hold);
    desk.pass(1000);
    assert_eq!((desk.states().len(), desk.receivers().contains(&2)), (4, true));
}

#[test]
fn it_is_let_go_when_its_history_expires_or_it_is_cancelled() {
    let desk = behind_a_liar().restart(23 * SLOT_MS);
    assert_eq!(desk.records()[0].text(), "swallowed");
    let mut desk = desk.restart(SLOT_MS);
    assert!(desk.records().iter().all(|record| record.words().is_none()));
    desk.pass(30_000);
    assert!(desk.notices()[0].contains("not confirmed"), "it must not go without a word");

    let mut desk = behind_a_liar();
    let msgid = desk.records()[0].key.msgid;
    assert!(desk.ask(&format!("CANCEL {msgid}")).ends_with("It will not be sent again."));
    desk.pass(2 * SLOT_MS);
    assert_eq!((desk.states(), desk.records()[0].text()), (vec![Delivered], ""));
}

#[test]
fn two_friends_are_told_once_and_once_more_when_it_ends() {
    let mut desk = Desk::new();
    for _ in 0..3 {
        desk.dial(1, Does::Hold);
        for _ in 0..3 {
            desk.say("between us");
            desk.pass(60_000);
        }
        desk = desk.restart(1000);
    }
    let [warning] = &desk.notices()[..] else { panic!("{:?}", desk.notices()) };
    assert!(warning.contains("two peers that your node has dialled"), "{warning}");
    [1, 2].into_iter().for_each(|peer| desk.dial(peer, Does::Hold));
    for _ in 0..2 {
        round_trip(&mut desk);
        desk.pass(60_000);
    }
    assert_eq!(desk.notices()[1..], ["Your messages are being confirmed again."]);
}

#[test]
fn one_unconfirmed_message_among_confirmed_ones_is_not_remarked_on() {
    let mut desk = behind_a_liar();
    desk.dial(2, Does::Hold);
    desk.pass(5000);
    round_trip(&mut desk);
    desk.pass(600_000);
    assert_eq!(desk.notices(), [""; 0]);
}

#[test]
fn a_letter_that_its_reader_has_is_not_made_anew_for_a_peer_that_lacks_it() {
    for (is_received, states) in [(false, &[Superseded, Delivered][..]), (true, &[Delivered])] {
        let mut desk = Desk::new();
        desk.dial(1, Does::Swallow);
        let receipts = Some(Receipts { first_token: 7, are_expected: true });
        let terms = Terms { receipts, ..Terms::default() };
        let letter = Submission { target: CONTACT.into(), sealed: true, ..message("letter") };
        desk.outbox.submit_on(&mut desk.engine, vec![letter], terms).unwrap();
        desk.pass(1000);
        desk.outbox.on_receipts(&mut desk.engine, CONTACTS_KEY, |_| is_received).unwrap();
        desk.engine.disconnect(darkirc_core::event_graph::PeerId(1));
        desk.pass(SLOT_MS);
        desk.dial(2, Does::Hold);
        desk.pass(1000);
        assert_eq!(desk.states(), states);
    }
}
