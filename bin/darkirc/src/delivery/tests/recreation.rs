//! When a message is made anew, and when it must not be.

use darkirc_core::event_graph::proto::GraphMessage;
use darkirc_core::event_graph::test_helpers::put_of;
use darkirc_core::event_graph::{PeerId, SLOT_MS, Slot};

use super::State::{Cancelled, Delivered, Failed, Pending, Superseded};
use super::desk::{Desk, Does};
use super::*;

fn quick() -> Options {
    Options { settings: Settings { retry_secs: 1, ..Settings::default() }, ..Default::default() }
}

#[test]
fn a_peer_that_has_it_already_closes_the_record() {
    for has_rotated in [false, true] {
        let net = Harness::default();
        let (author, holder) = (Author::new(&net), net.node());
        let event = author.publish("already there");
        holder.plant(Slot::at(net.now_ms()), &event);
        if has_rotated {
            net.rotate();
        }
        author.node.connect(&holder);
        net.run_until("delivery", || author.states() == [Delivered]);
        assert_eq!([texts(&holder), texts(&author.node)], [["already there"]; 2]);
    }
}

#[test]
fn silence_not_synced_and_busy_never_recreate_in_an_open_slot() {
    for answer in
        [None, Some(NackReason::NotSynced), Some(NackReason::Busy), Some(NackReason::TooOld)]
    {
        let net = Harness::default();
        let author = Author::with(&net, quick());
        let options = NodeOptions { without_statuses: answer.is_none(), ..Default::default() };
        let peer = Scripted::join(&net, &author, options, answer);
        let event = author.publish("again");
        net.run_until("rebroadcasts", || {
            peer.puts().iter().filter(|put| **put == event).count() >= 4
        });
        net.run_for(60_000);
        assert_eq!(author.states(), [Pending], "{answer:?}");
    }
}

#[test]
fn messages_cut_off_across_a_rotation_are_recreated_in_order() {
    let net = Harness::default();
    let (author, reader) = (Author::new(&net), net.node());
    let originals = ["one", "two"].map(|text| author.publish(text).id().to_string());
    net.rotate();
    author.say("three");
    let author = author.restart(&net);
    author.node.connect(&reader);
    net.run_until("delivery", || {
        author.states() == [Superseded, Delivered, Superseded, Delivered, Delivered]
    });

    let arrivals = reader.graph.journal().arrivals(0, 10).unwrap();
    let held: Vec<_> = arrivals.iter().map(|arrival| read(&arrival.event)).collect();
    let [one, two] = originals;
    assert_eq!(held, [("one".into(), one), ("two".into(), two), ("three".into(), String::new())]);
    let records = author.records();
    assert_eq!(records[0].superseded_by, Some(arrivals[0].id));
    assert_eq!(records[2].superseded_by, records[3].event_id);
    assert_eq!([records[1].attempts, records[3].attempts], [1, 0], "only the first pays");
}

#[test]
fn the_cap_fails_the_message_and_retry_starts_again() {
    let net = Harness::default();
    let author = Author::with(&net, quick());
    let peer = Scripted::nacking(&net, &author, NackReason::Invalid);
    let msgid = author.say("unwanted");
    net.run_until("the failure", || author.states() == [Superseded, Superseded, Failed]);
    let expected = format!(
        "Failed: \"unwanted\" (peers refused it, in 3 attempts). To try again: /msg DeliveryServ RETRY {msgid}"
    );
    assert_eq!(author.notices().last(), Some(&expected));

    *peer.script.answer.lock() = Some(HAS);
    assert!(author.ask(&format!("retry {msgid}")).starts_with("Trying 1 message again."));
    wait_until("delivery", || author.states() == [Superseded, Superseded, Superseded, Delivered]);
    assert_eq!(read(peer.puts().last().unwrap()).1, peer.puts()[0].id().to_string());
}

#[test]
fn late_evidence_for_an_old_generation_closes_a_failed_message() {
    let net = Harness::default();
    let author = Author::with(&net, quick());
    let peer = Scripted::nacking(&net, &author, NackReason::Invalid);
    author.say("late");
    net.run_until("the failure", || author.states().last() == Some(&Failed));
    peer.has(peer.puts()[0].id());
    wait_until("delivery", || author.states() == [Delivered, Superseded, Superseded]);
    assert_eq!(author.notices().last().unwrap(), "Delivered after all: \"late\".");
}

#[test]
fn claiming_the_id_in_a_trailer_does_not_bring_the_first_event_back() {
    let net = Harness::default();
    let (author, reader) = (Author::new(&net), net.node());
    let first = author.publish("recreated").id();
    net.rotate();
    author.node.connect(&reader);
    net.run_until("delivery", || author.states() == [Superseded, Delivered]);
    author.node.partition();
    let prober = Scripted::silent(&net, &author);
    prober.has(first);
    prober.has(prober.expect(author.publish("marker")));
    wait_until("the marker", || author.states().last() == Some(&Delivered));
    assert_eq!((author.states()[0], author.node.holds(&first)), (Superseded, false));
}

#[test]
fn a_claim_to_the_first_event_while_the_recreation_is_pending_changes_nothing() {
    let net = Harness::default();
    let author = Author::new(&net);
    let first = author.publish("recreated").id();
    net.rotate();
    let peer = Scripted::silent(&net, &author);
    net.run_until("the recreation", || !peer.puts().is_empty());
    peer.has(first);
    peer.has(peer.puts()[0].id());
    wait_until("delivery", || author.states() == [Superseded, Delivered]);
    assert!(!author.node.holds(&first) && peer.puts().iter().all(|put| put.id() != first));
}

#[test]
fn late_evidence_for_a_withdrawn_event_counts_for_its_ancestors() {
    let net = Harness::default();
    let author = Author::new(&net);
    let peer = Scripted::silent(&net, &author);
    let [_, second] = ["first", "second"].map(|text| peer.expect(author.publish(text)));
    author.ask("CANCEL ALL");
    peer.has(second);
    wait_until("delivery", || author.states() == [Delivered, Delivered]);
}

#[test]
fn a_message_whose_key_is_gone_fails_instead_of_being_recreated() {
    let net = Harness::default();
    let (author, reader) = (Author::new(&net), net.node());
    for text in ["secret", "another"] {
        author.publish(text);
    }
    author.composer.key_is_gone.store(true, Ordering::SeqCst);
    net.rotate();
    author.node.connect(&reader);
    net.run_until("the failure", || author.states() == [Superseded, Failed, Superseded, Failed]);
    assert!(
        author
            .notices()
            .last()
            .unwrap()
            .starts_with("Failed: \"secret\" and 1 more (the key is gone)")
    );
    assert_eq!(texts(&reader), [""; 0]);
}

#[test]
fn a_cancelled_message_never_leaves_even_after_a_restart() {
    let net = Harness::default();
    let (author, reader) = (Author::new(&net), net.node());
    for text in ["before", "regretted", "after"] {
        author.publish(text);
    }
    assert!(
        author
            .ask(&format!("CANCEL {}", author.records()[1].msgid))
            .starts_with("Cancelled 1 message.")
    );
    let author = author.restart(&net);
    author.node.connect(&reader);
    net.run_until("delivery", || author.states() == [Delivered, Cancelled, Superseded, Delivered]);
    net.run_for(40_000);
    assert_eq!(texts(&reader), ["before", "after"]);
}

/// The events that have been put with this text, oldest first.
fn events_saying(desk: &Desk, text: &str) -> Vec<Event> {
    let events = desk.puts.iter().map(|(.., event)| event);
    events.filter(|event| read(event).0 == text).cloned().collect()
}

fn descends_from(desk: &Desk, event: &Event, ancestor: &Event) -> bool {
    let mut parents = desk.puts.iter().filter(|(.., it)| event.header.parents.contains(&it.id()));
    event == ancestor || parents.any(|(.., parent)| descends_from(desk, parent, ancestor))
}

#[test]
fn the_next_message_follows_a_withdrawn_event_that_came_back() {
    const VISITOR: u64 = 3;
    let relay = |desk: &mut Desk, event: &Event| {
        desk.engine.receive(PeerId(VISITOR), GraphMessage::EventPut(put_of(event).into()));
        desk.pass(1);
    };
    let follows = [false, true].map(|recreations_are_back| {
        let mut desk = Desk::new();
        desk.dial(1, Does::Swallow);
        desk.say("old one");
        desk.say("old two");
        let mut desk = desk.restart(SLOT_MS);
        let regretted = desk.say("regretted");
        desk.say("withdrawn");
        // This peer lacks the old two. The cancellation then puts them ahead of "withdrawn".
        desk.dial(2, Does::Nothing);
        desk.ask(&format!("CANCEL {regretted}"));
        desk.visit(VISITOR, Does::Nothing);
        if recreations_are_back {
            for text in ["old one", "old two"] {
                let recreation = events_saying(&desk, text).pop().unwrap();
                relay(&mut desk, &recreation);
            }
        }
        let [parent, withdrawn] =
            ["regretted", "withdrawn"].map(|text| events_saying(&desk, text).remove(0));
        relay(&mut desk, &parent);
        relay(&mut desk, &withdrawn);
        desk.say("next");
        desk.pass(1000);
        descends_from(&desk, &events_saying(&desk, "next")[0], &withdrawn)
    });
    assert_eq!(follows, [true, true]);
}
