//! An author must look like a bystander, whatever it has waiting or stored first.

use super::rig::*;
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::{START_MS, put_of};
use crate::event_graph::*;
use crate::net::{Identity, PeerName};

const SPARE: PeerId = PeerId(9);

/// The author's two events. Anyone can rebuild a public one from its recreation.
fn waiting(rig: &Rig) -> [Event; 2] {
    let first = rig.genesis().child(START_MS, "guessed");
    let second = first.child(START_MS, "behind it");
    [first, second]
}

/// A node whose events have left on a spare connection, and have not come back.
fn author(settings: Settings) -> Rig {
    let mut rig = Rig::new(settings);
    let link = rig.watch(&waiting(&rig));
    rig.engine.connect_spare(SPARE, legacy(), Identity::new(PeerName(9)));
    rig.answer_tips(SPARE, &[]);
    rig.engine.hand_over(link, SPARE, None);
    assert_eq!(rig.puts(SPARE).len(), 2);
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
        GraphMessage::HeaderReq(HeaderReq { dag: dag.clone(), known: tips(&[&genesis]) }),
        GraphMessage::RangeReq(RangeReq {
            dag,
            cursor: (0, EventId::NULL),
            backward: false,
            limit: 9,
        }),
        GraphMessage::EventReq(EventReq { ids: waiting(rig).map(|event| event.id()).into() }),
    ] {
        rig.engine.receive(OTHER, request);
    }
    rig.store.sync();
    rig.engine.store_progressed();
    rig.actions.extend(rig.engine.take_actions());
    let sent = rig.actions.drain(..).filter(|it| {
        !matches!(it, Action::Signal(_) | Action::Send(SPARE, _) | Action::Disconnect(SPARE))
    });
    sent.map(|action| format!("{action:?}")).collect()
}

/// Plays `probe` against the author and a bystander, and compares them before and after a restart.
#[track_caller]
fn assert_alike(settings: Settings, probe: impl Fn(&mut Rig)) {
    let [author, bystander] = [true, false].map(|is_author| {
        let mut rig = if is_author { author(settings.clone()) } else { Rig::new(settings.clone()) };
        rig.meet(PEER, modern());
        probe(&mut rig);
        let before = observe(&mut rig);
        let mut rig = Rig::open(settings.clone(), rig.store, START_MS);
        for event in waiting(&rig).iter().filter(|_| is_author) {
            let outgoing = Outgoing { slot: rig.engine.open_slot(), put: put_of(event) };
            rig.engine.watch_again(outgoing.link(), Some(outgoing.put), Vec::new());
        }
        (before, observe(&mut rig))
    });
    assert!(bystander.0.iter().any(|action| action.contains("HeaderRep")));
    assert_eq!(author, bystander);
}

#[test]
fn no_request_shows_a_waiting_event() {
    assert_alike(synced(), |_| ());
}

#[test]
fn an_echo_is_answered_and_relayed_like_any_new_event() {
    for reader in [visitor(), modern(), legacy()] {
        assert_alike(synced(), |rig| {
            rig.meet(PeerId(3), reader.clone());
            waiting(rig).iter().for_each(|event| rig.put(PEER, event));
            rig.pass(3000);
        });
    }
}

#[test]
fn a_claim_by_a_peer_that_was_not_handed_the_event_changes_nothing() {
    assert_alike(synced(), |rig| {
        let [first, _] = waiting(rig);
        rig.status(PEER, &first, EventPutResult::Has { inserted: true });
        rig.pass(35_000);
        rig.answer_tips(PEER, &[&first]);
        assert_eq!(rig.findings(), []);
    });
}

#[test]
fn a_supplied_copy_is_served_as_it_came() {
    for (is_header_only, blob) in [(true, &b""[..]), (false, b"mark")] {
        assert_alike(synced(), |rig| {
            let [first, _] = waiting(rig);
            chain(&rig.genesis(), START_MS, 2).iter().for_each(|event| rig.put(PEER, event));
            plant(rig, if is_header_only { emptied(&first) } else { first }, blob);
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
    for is_header_only in [true, false] {
        let mut rig = author(synced());
        rig.meet(PEER, modern());
        let [first, _] = waiting(&rig);
        plant(&mut rig, if is_header_only { emptied(&first) } else { first }, b"");
        assert_eq!(rig.findings().contains(&Finding::Returned), !is_header_only);
    }
}

#[test]
fn a_planted_header_does_not_part_a_waiting_event_from_the_next() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    let [first, _] = waiting(&rig);
    let link = rig.watch(std::slice::from_ref(&first));
    plant(&mut rig, emptied(&first), b"");
    let next = rig.engine.draft_unmarked(vec![1], Some(link)).put.event;
    assert_eq!(next.header.links().collect::<Vec<_>>(), [first.id()]);
}

#[test]
fn an_event_above_a_planted_header_returns_only_with_that_ones_content() {
    let mut rig = author(synced());
    rig.meet(PEER, modern());
    let [first, second] = waiting(&rig);
    plant(&mut rig, emptied(&first), b"");
    rig.put(PEER, &second);
    assert!(!rig.findings().contains(&Finding::Returned));
    rig.put(PEER, &first);
    rig.pass(1000);
    assert_eq!(rig.findings().iter().filter(|it| **it == Finding::Returned).count(), 2);
}

#[test]
fn an_event_becomes_a_parent_once_two_dialled_peers_hold_it() {
    let mut rig = Rig::new(synced());
    let visitors = [PeerId(3), PeerId(4)];
    [PEER, OTHER].into_iter().for_each(|peer| rig.meet(peer, modern()));
    visitors.into_iter().for_each(|peer| rig.meet(peer, visitor()));
    let planted = rig.genesis().child(START_MS, "planted");
    let is_parent = [visitors[0], visitors[1], PEER, OTHER].map(|peer| {
        rig.put(peer, &planted);
        rig.engine.draft_unmarked(vec![1], None).put.event.header.parents.contains(&planted.id())
    });
    assert_eq!(is_parent, [false, false, false, true]);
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
            assert!(!pushed.is_empty());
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

/// A kill can take an event that is not synced, and leave what the node has noted about it.
#[test]
fn an_answer_waits_for_an_event_that_peers_can_still_bring() {
    let rig = Rig::new(synced());
    let (open, id) = (rig.engine.open_slot(), EventId([1; 32]));
    assert_eq!(rig.engine.may_answer(open.back(23), &id), Some(false));
    assert_eq!(rig.engine.may_answer(open.back(24), &id), None);
}
