//! An author must look like a bystander, whatever it has withdrawn or stored first.

use super::rig::*;
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::{START_MS, put_of};
use crate::event_graph::*;

/// The author's two events. Anyone can rebuild a public one from its recreation.
fn withdrawn(rig: &Rig) -> [Event; 2] {
    let first = rig.genesis().child(START_MS, "guessed");
    let second = first.child(START_MS, "behind it");
    [first, second]
}

fn link(rig: &Rig, event: &Event) -> Link {
    Outgoing { slot: rig.engine.open_slot(), put: put_of(event) }.link()
}

fn author(settings: Settings) -> Rig {
    let mut rig = Rig::new(settings);
    let events = withdrawn(&rig);
    rig.hold(&events);
    rig.engine.withdraw(link(&rig, &events[0]));
    rig
}

/// Has the peer put a child of `event`, and supply `event` when it is asked for.
fn plant(rig: &mut Rig, event: Event, blob: &[u8]) {
    rig.put(PEER, &event.child(START_MS, "child"));
    assert_eq!(rig.asked_for(PEER), Some(vec![event.id()]));
    let reply = EventRep { events: vec![event], blobs: vec![Blob(blob.into())] };
    rig.engine.receive(PEER, GraphMessage::EventRep(reply));
}

fn emptied(event: &Event) -> Event {
    Event { content: Vec::new(), ..event.clone() }
}

/// All that the node has sent, and what it tells a new peer that asks about everything.
fn observe(rig: &mut Rig) -> Vec<String> {
    let (dag, genesis) = (DagId::from(rig.engine.open_slot()).to_string(), rig.genesis());
    rig.engine.connect(OTHER, modern());
    rig.answer_tips(OTHER, &[&genesis.child(START_MS, "draws out the locator")]);
    for request in [
        GraphMessage::TipReq(TipReq { dag: dag.clone() }),
        GraphMessage::HeaderReq(HeaderReq { dag, known: tips(&[&genesis]) }),
        GraphMessage::EventReq(EventReq { ids: withdrawn(rig).map(|event| event.id()).into() }),
    ] {
        rig.engine.receive(OTHER, request);
    }
    rig.store.sync();
    rig.engine.store_progressed();
    rig.actions.extend(rig.engine.take_actions());
    let sent = rig.actions.drain(..).filter(|action| !matches!(action, Action::Signal(_)));
    sent.map(|action| format!("{action:?}")).collect()
}

/// Plays `probe` against the author and a bystander, and compares them before and after a restart.
#[track_caller]
fn assert_alike(settings: Settings, probe: impl Fn(&mut Rig)) {
    let [author, bystander] =
        [author(settings.clone()), Rig::new(settings.clone())].map(|mut rig| {
            rig.meet(PEER, modern());
            probe(&mut rig);
            let before = observe(&mut rig);
            let mut rig = Rig::open(settings.clone(), rig.store, START_MS);
            withdrawn(&rig).iter().for_each(|event| rig.engine.withdraw(link(&rig, event)));
            (before, observe(&mut rig))
        });
    assert!(bystander.0.iter().any(|action| action.contains("HeaderRep")));
    assert_eq!(author, bystander);
}

#[test]
fn a_supplied_copy_is_served_as_it_came() {
    for (is_hollow, blob) in [(true, &b""[..]), (false, b"mark")] {
        assert_alike(synced(), |rig| {
            let [first, _] = withdrawn(rig);
            chain(&rig.genesis(), START_MS, 2).iter().for_each(|event| rig.put(PEER, event));
            plant(rig, if is_hollow { emptied(&first) } else { first }, blob);
        });
    }
}

#[test]
fn the_locator_has_no_gap() {
    for count in 1..20 {
        assert_alike(synced(), |rig| {
            chain(&rig.genesis(), START_MS, count).iter().for_each(|event| rig.put(PEER, event));
        });
    }
}

#[test]
fn the_slot_is_not_full_any_sooner() {
    assert_alike(Settings { max_slot_events: 5, ..synced() }, |rig| {
        chain(&rig.genesis(), START_MS, 6).iter().for_each(|event| rig.put(PEER, event));
    });
    let room = (1 << 20) - 2 * event::HEADER_BYTES;
    assert_alike(Settings { max_slot_mib: 1, ..synced() }, |rig| {
        let large = rig.genesis().child(START_MS, vec![0; room]);
        [large.clone(), large.child(START_MS, "fits")].iter().for_each(|it| rig.put(PEER, it));
    });
}

#[test]
fn only_a_copy_with_its_content_is_evidence() {
    for is_hollow in [true, false] {
        let mut rig = author(synced());
        rig.meet(PEER, modern());
        let [first, second] = withdrawn(&rig);
        plant(&mut rig, if is_hollow { emptied(&first) } else { first.clone() }, b"");
        rig.actions.extend(rig.engine.take_actions());
        let is_signalled = rig.actions.iter().any(|action| {
            matches!(action, Action::Signal(Signal::Witnessed { id, .. }) if *id == first.id())
        });
        assert_eq!([is_signalled, rig.engine.is_witnessed(link(&rig, &first))], [!is_hollow; 2]);
        rig.engine.witness(link(&rig, &second));
        assert!(!rig.engine.holds(&second.id()), "it rests on our own copy of the first");
    }
}

#[test]
fn a_legacy_peer_is_owed_only_what_was_on_offer_to_it() {
    let mut rig = Rig::new(synced());
    let events = withdrawn(&rig);
    rig.hold(&events);
    rig.engine.withdraw(link(&rig, &events[1]));
    rig.meet(PEER, legacy());
    rig.engine.withdraw(link(&rig, &events[0]));
    let ids = events.iter().map(Event::id).collect();
    rig.engine.receive(PEER, GraphMessage::EventReq(EventReq { ids }));
    let reply = rig.take(PEER, |message| matches!(message, GraphMessage::EventRep(_)));
    assert!(matches!(reply, Some(GraphMessage::EventRep(reply)) if reply.events == events[..1]));
}

#[test]
fn nothing_shows_the_order_of_arrival() {
    for (length, is_legacy) in [(1, false), (12, false), (1, true), (12, true)] {
        let [forward, backward] = [[0, 1, 2], [2, 1, 0]].map(|order| {
            let mut rig = Rig::new(synced());
            for branch in order {
                rig.hold(&chain(&rig.genesis(), START_MS + branch, length));
            }
            rig.meet(PEER, if is_legacy { legacy() } else { modern() });
            rig.pass(1000);
            let pushed = rig.puts(PEER);
            assert_eq!(pushed.is_empty(), !is_legacy);
            (pushed, rig.engine.draft(vec![1], None), observe(&mut rig))
        });
        assert_eq!(forward, backward, "{length} {is_legacy}");
    }
}

#[test]
fn a_legacy_peer_is_sent_our_events_as_it_is_sent_others() {
    for is_fetching in [false, true] {
        let [own, relayed] = [true, false].map(|is_own| {
            let mut rig = Rig::new(synced());
            rig.meet(PEER, legacy());
            rig.meet(OTHER, modern());
            if is_fetching {
                let ids = vec![rig.genesis().id()];
                rig.engine.receive(PEER, GraphMessage::EventReq(EventReq { ids }));
                rig.pass(1900);
                rig.engine.receive(PEER, GraphMessage::EventReq(EventReq { ids: Vec::new() }));
            }
            for event in chain(&rig.genesis(), START_MS, 20) {
                if is_own {
                    rig.hold(std::slice::from_ref(&event));
                    let slot = rig.engine.open_slot();
                    rig.engine.broadcast(&Outgoing { slot, put: put_of(&event) });
                } else {
                    rig.put(OTHER, &event);
                }
            }
            let mut sent_within = |ms| {
                rig.pass(ms);
                std::iter::from_fn(|| rig.take(PEER, |_| true)).collect::<Vec<_>>()
            };
            [0, 2000, 2000].map(&mut sent_within)
        });
        assert!(own.iter().flatten().any(|sent| matches!(sent, GraphMessage::TipReq(_))));
        assert_eq!(own, relayed);
    }
}

/// Whoever alone has the content builds on what descends from it, and is known by that.
#[test]
fn content_that_only_some_nodes_got_is_passed_on_and_asked_for_again() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    rig.meet(OTHER, modern());
    let event = rig.genesis().child(START_MS, "comes late");
    plant(&mut rig, emptied(&event), b"");
    for supplied in [emptied(&event), emptied(&event), event.clone()] {
        rig.pass(14_000);
        for _ in 0..3 {
            rig.answer_tips(PEER, &[]);
            rig.answer_tips(OTHER, &[]);
            if rig.take(PEER, |sent| matches!(sent, GraphMessage::HeaderReq(_))).is_some() {
                let reply = HeaderRep { headers: vec![event.header] };
                rig.engine.receive(PEER, GraphMessage::HeaderRep(reply));
                assert_eq!(rig.asked_for(PEER), Some(vec![event.id()]));
                rig.supply(PEER, std::slice::from_ref(&supplied));
                break;
            }
            rig.pass(14_000);
        }
    }
    assert!(rig.engine.holds(&event.id()));
    assert!(rig.puts(OTHER).contains(&event));
}

#[test]
fn without_rate_limits_a_blob_cannot_tag_the_node() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    let event = DagId::Static.genesis().child(START_MS, "for all");
    let put = EventPut { event: event.clone(), blob: Blob(vec![7; MAX_BLOB_BYTES + 1]) };
    rig.engine.receive(PEER, GraphMessage::StaticPut(StaticPut { put }.into()));
    rig.engine.receive(PEER, GraphMessage::EventReq(EventReq { ids: vec![event.id()] }));
    let served = EventRep { events: vec![event], blobs: vec![Blob::default()] };
    assert_eq!(
        rig.take(PEER, |sent| matches!(sent, GraphMessage::EventRep(_))),
        Some(GraphMessage::EventRep(served))
    );
}
