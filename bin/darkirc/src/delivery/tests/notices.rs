//! Notices and `DeliveryServ`.

use super::State::Delivered;
use super::desk::{Desk, Does};
use super::*;

#[test]
fn quick_success_is_silent() {
    let net = Harness::default();
    let (author, reader) = (Author::new(&net), net.node());
    author.node.connect(&reader);
    author.say("hello");
    wait_until("delivery", || author.states() == [Delivered]);
    net.run_for(15_000);
    assert_eq!(author.notices(), [""; 0]);
}

#[test]
fn one_notice_each_way_covers_a_run_and_survives_a_restart() {
    let mut desk = Desk::new();
    ["one", "two", "three"].into_iter().for_each(|text| _ = desk.say(text));
    let mut desk = desk.restart(1000);
    assert_eq!(desk.notices(), ["Pending: \"one\" (no peers). It is saved, and will be sent."]);
    assert_eq!(desk.outbox.notices("somebody else"), []);
    desk.outbox.dismiss(desk.outbox.notices(USER)[0].id);
    desk.dial(1, Does::Hold);
    assert_eq!(desk.states(), [Delivered; 3]);
    assert_eq!(desk.restart(1000).notices(), ["Delivered: \"one\" and 2 more."]);
}

#[test]
fn with_peers_the_pending_notice_comes_after_ten_seconds() {
    let net = Harness::default();
    let author = Author::new(&net);
    let _peer = Scripted::nacking(&net, &author, NackReason::NotSynced);
    author.publish("slow");
    wait_until("the nack", || author.ask("status").contains("your peers are still syncing"));
    net.run_for(9000);
    assert_eq!(author.notices(), [""; 0]);
    net.clock.advance(1000);
    assert!(
        wait_for("the notice", || author.notices().pop())
            .starts_with("Pending: \"slow\" (your peers are still syncing)")
    );
}

#[test]
fn a_wrong_clock_is_named_as_the_reason() {
    let (net, behind) = (Harness::default(), Harness::default());
    net.clock.jump_wall(180_000);
    let author = Author::new(&net);
    let _peer = Scripted::nacking(&behind, &author, NackReason::Invalid);
    author.publish("from the future");
    assert!(author.ask("STATUS").contains("(your clock is 3 minutes ahead of your peers')"));
}

#[test]
fn the_service_shows_and_changes_only_the_users_own_messages() {
    let net = Harness::default();
    let author = Author::new(&net);
    assert_eq!(author.ask("STATUS"), "None of your messages is waiting.");
    let msgid = author.say("mine");
    assert_eq!(
        author.ask("STATUS"),
        format!("{msgid} pending to #dev, 0 seconds old: \"mine\" (no peers), confirmed: no")
    );
    for line in [
        "STATUS".to_owned(),
        format!("STATUS {msgid}"),
        format!("CANCEL {msgid}"),
        "CANCEL ALL".into(),
    ] {
        assert!(!author.delivery.service("mallory", &line).concat().contains("mine"));
    }
    assert_eq!(author.states(), [State::Pending]);
    assert!(author.ask("cancel é").starts_with("You have no message with that id."));
    assert!(author.ask("retry").starts_with("Give one message id"));
    assert!(author.ask("dance").starts_with("Unknown command."));
    assert!(author.ask("help").contains("RETRY <which>"));
    author.ask("CANCEL ALL");
    assert_eq!(author.ask(&format!("RETRY {msgid}")), format!("{msgid} was cancelled."));
}

#[test]
fn after_a_jump_the_clock_is_blamed_and_not_the_peers() {
    let mut desk = Desk::new();
    desk.dial(1, Does::Swallow);
    desk.dial(2, Does::Swallow);
    desk.now.wall_ms += 180_000;
    desk.pass(1);
    desk.say("hello");
    desk.pass(600_000);
    let notices = desk.notices();
    assert!(
        !notices.is_empty() && notices.iter().all(|it| it.contains("your clock")),
        "{notices:?}"
    );
}

#[test]
fn the_service_takes_last_a_target_or_the_start_of_an_id_and_names_what_it_did() {
    let mut desk = Desk::new();
    let [one, two, three, four] =
        [("#dev", "one"), ("#Misc", "two"), ("bob", "three"), ("#dev", "four")]
            .map(|(target, text)| desk.say_in(target, text));
    let shared = &one.to_string()[..1];
    assert!(desk.ask(&format!("CANCEL {shared}")).contains("Give more of it"));
    assert_eq!(
        desk.ask("CANCEL LAST"),
        format!(
            "Cancelled 1 message. What has already reached a peer cannot be called back.\n{four} to #dev: \"four\""
        )
    );
    assert_eq!(
        desk.ask("CANCEL LAST"),
        format!("{four} was cancelled."),
        "it never moves on to another"
    );
    assert!(desk.ask("STATUS #misc").starts_with(&format!("{two} pending")));
    assert!(desk.ask("CANCEL Bob").ends_with(&format!("\n{three} to bob: \"three\"")));
    assert_eq!(desk.ask("CANCEL #other"), "None of your messages to #other is waiting.");

    let tag = desk.records()[0].first_event().unwrap().to_string();
    let reply = desk.ask(&format!("RETRY {}", &tag[..12]));
    assert!(
        reply.starts_with("There is no peer")
            && reply.ends_with(&format!("{one} to #dev: \"one\"")),
        "{reply}"
    );
    assert_eq!(desk.states(), [State::Pending, State::Pending, State::Cancelled, State::Cancelled]);
}
