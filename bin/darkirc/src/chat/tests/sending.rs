//! This node's own messages.

use super::*;
use crate::delivery::{MsgId, State};

impl Rig {
    /// Runs the monitor until the records are in these states.
    #[track_caller]
    fn deliver_until(&self, states: &[State]) {
        self.chat.delivery().start();
        wait_until("the records' states", || {
            self.store.sync();
            self.chat
                .delivery()
                .list()
                .unwrap()
                .iter()
                .map(|it| it.state)
                .eq(states.iter().copied())
        });
        self.chat.delivery().stop();
        self.settle();
    }

    fn notices(&self) -> String {
        self.chat.delivery().notices("alice").into_iter().map(|it| it.text).collect()
    }

    /// Says `text` in the last second of the hour, when no event is made.
    fn queue(&self, target: &str, text: &str) -> StoredMessage {
        self.jump((SLOT_MS - self.net.now_ms() % SLOT_MS - 1000) as i64);
        self.say(target, text)
    }

    fn last_made(&self) -> EventId {
        self.chat.delivery().list().unwrap().pop().unwrap().event_id.unwrap()
    }
}

#[test]
fn a_program_sends_subscribes_and_sees_each_message_once_under_one_id() {
    let net = Harness::default();
    let nodes = [net.node(), net.node()];
    let [alice, bob] = nodes.each_ref().map(|node| {
        Chat::open(Parts::new(node.store.clone(), node.graph.clone(), net.clock.clone())).unwrap()
    });
    nodes[0].connect(&nodes[1]);
    let heard = [&alice, &bob].map(|chat| chat.subscribe());
    alice.start();
    bob.start();
    let send = |nick, target, text: &str| {
        smol::block_on(alice.send(&Sender::new("bot", nick), target, text))
    };
    let sent = send("echo", "#dev", &"long ".repeat(120)).unwrap();
    assert_eq!(sent.len(), 2);
    for (subscription, is_own) in heard.iter().zip([true, false]) {
        let mut got = Vec::new();
        net.run_until("both have come", || {
            got.extend(subscription.try_receive().map(|it| (it.id, it.is_own())));
            got.len() == 2
        });
        assert_eq!(got, [(sent[0].id, is_own), (sent[1].id, is_own)]);
    }
    let refused = [
        send("echo", "stranger", "hi"),
        send("e cho", "#dev", "hi"),
        send("echo", "#dev", "\x01TIME\x01"),
    ];
    assert_eq!(refused, [SendError::UnknownTarget, SendError::Nick, SendError::Ctcp].map(Err));

    alice.set_keyring(keys("ally", 3)).unwrap();
    alice.set_keyring(Keyring::default()).unwrap();
    assert_eq!(send("echo", "#vault", "meant to be sealed"), Err(SendError::SecretGone));
    alice.stop();
    bob.stop();
}

#[test]
fn a_line_without_an_event_takes_its_events_id_and_still_answers_to_the_first() {
    let rig = Rig::new();
    let echoed = rig.queue("#dev", "offline");
    assert!(matches!(echoed.id, MessageId::Local(_)));
    rig.jump(2 * SLOT_MS as i64 + 60_000);
    rig.deliver_until(&[State::Pending]);
    let ids: Vec<_> = rig.messages("#dev").iter().map(|it| it.id).collect();
    assert_eq!(ids, [MessageId::Event(rig.last_made())]);
    assert_eq!([echoed.id, ids[0]].map(|id| rig.anchor("#dev", id)), [Some(echoed.time_ms); 2]);
    assert_eq!(rig.chat.delivery().list_in_full().unwrap()[0].echoed_id(), echoed.id.to_string());
}

#[test]
fn a_line_that_a_crash_took_from_the_history_comes_back_from_its_record() {
    let rig = Rig::new();
    let echoed = rig.say("ally", "not yet saved there");
    let rig = rig.restart().restart();
    let kept: Vec<_> = rig.messages("ally").into_iter().map(|it| (it.id, it.text)).collect();
    assert_eq!(kept, [(echoed.id, echoed.text)]);
}

#[test]
fn a_cancelled_line_leaves_the_history_and_the_store_but_can_be_paged_from() {
    let rig = Rig::new();
    let echoed = rig.say("#dev", "wrong window");
    rig.save();
    let reply = rig.chat.ask_delivery("alice", &format!("CANCEL {}", echoed.id));
    assert!(reply[0].starts_with("Cancelled 1 message"), "the echo's id names it: {reply:?}");
    assert!(rig.texts("#dev").is_empty() && !rig.stores("wrong window"));
    assert!(
        ["darkirc_history_public", "darkirc_outbound"].map(|it| rig.is_to_be_erased_now(it))
            == [true; 2]
    );
    assert_eq!(rig.anchor("#dev", echoed.id), Some(echoed.time_ms));
}

#[test]
fn waiting_messages_fail_when_their_contact_gets_another_key_and_keep_their_text() {
    let rig = Rig::new();
    rig.say("ally", "has an event");
    rig.queue("ally", "has none");
    rig.chat.set_keyring(keys("ally", 4)).unwrap();
    rig.deliver_until(&[State::Failed; 2]);
    assert!(
        rig.notices().contains("and 1 more (the key for ally has changed"),
        "{}",
        rig.notices()
    );
    rig.chat.set_keyring(keys("ally", 3)).unwrap();
    assert!(rig.texts("ally").is_empty(), "failed lines are not shown as sent");

    rig.jump(90 * DAY_MS as i64 + 60_000);
    let rig = rig.restart();
    rig.deliver_until(&[State::Failed; 2]);
    let second: MsgId = rig.chat.delivery().list().unwrap()[1].msgid;
    rig.chat.ask_delivery("alice", &format!("RETRY {second}"));
    assert_eq!(rig.texts("ally"), ["has none"]);
    rig.chat.ask_delivery("alice", "DISMISS ALL");
    assert!(rig.chat.delivery().undelivered().unwrap().is_empty());
}

#[test]
fn a_waiting_message_follows_its_key_to_another_name_and_says_when_it_was_written() {
    let mut rig = Rig::new();
    let echoed = rig.queue("ally", "for whoever has the key");
    rig.chat.set_keyring(keys("alison", 3)).unwrap();
    rig.jump(2 * SLOT_MS as i64 + 60_000);
    rig.meet_peer();
    rig.deliver_until(&[State::Delivered]);
    let arrivals = rig.peer.as_ref().unwrap().graph.journal().arrivals(0, 9).unwrap();
    let opened = keys("ally", 3).open_whole(&arrivals[0].event.content).unwrap();
    let (message, written_ms) = (opened.message, opened.extras.written_ms);
    assert_eq!(
        (message.text, written_ms),
        (echoed.text, Some(echoed.written_ms / 60_000 * 60_000))
    );
    assert_eq!(rig.texts("alison").len(), 1);
}

#[test]
fn cancelling_a_resend_leaves_the_delivered_message_in_the_history() {
    let (mut rig, other) = (Rig::new(), Rig::new());
    let invite = other.chat.ask_keys("bob", "INVITE alice").lines.concat();
    let word = invite.split(' ').find(|it| it.starts_with("darkirc1")).unwrap();
    rig.chat.ask_keys("alice", &format!("ACCEPT {word} bob"));
    rig.meet_peer();
    rig.say("bob", "delivered once");
    rig.deliver_until(&[State::Delivered]);
    rig.chat.ask_delivery("alice", "RETRY LAST");
    wait_until("it is being sent again", || {
        rig.net.clock.advance(1000);
        rig.chat.run_once().unwrap();
        rig.chat.delivery().list().unwrap().len() == 2
    });
    assert!(rig.chat.ask_delivery("alice", "CANCEL LAST")[0].starts_with("Cancelled 1"));
    assert_eq!(rig.texts("bob"), ["delivered once"]);
}
