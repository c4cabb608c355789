//! Peers that try to make the graph use memory or time without end.

use super::rig::*;
use crate::codec::{decode, encode};
use crate::event_graph::proto::NackReason::Busy;
use crate::event_graph::proto::*;
use crate::event_graph::test_helpers::{START_MS, put_of};
use crate::event_graph::*;

fn with_peer(settings: Settings) -> Rig {
    let mut rig = Rig::new(settings);
    rig.meet(PEER, modern());
    rig
}

/// A chain on a parent that does not exist. All claim one layer, so that none looks far away.
fn invented(count: usize, content_bytes: usize) -> Vec<Event> {
    let on = |parent: EventId| Event::new(START_MS, &[(1, parent)], vec![1; content_bytes]);
    std::iter::successors(Some(on(EventId([1; 32]))), |parent| Some(on(parent.id())))
        .take(count)
        .collect()
}

#[test]
fn invented_ancestry_is_given_up_by_depth_and_by_size() {
    for (mut events, rounds) in [(invented(1100, 1), 1000), (invented(20, MAX_CONTENT_BYTES), 7)] {
        let (mut rig, total) = (with_peer(synced()), events.len());
        rig.put(PEER, &events.pop().unwrap());
        while rig.asked_for(PEER).is_some() {
            rig.supply(PEER, &[events.pop().unwrap()]);
        }
        assert_eq!(total - 1 - events.len(), rounds);
        assert_eq!((rig.statuses(PEER), rig.engine.last_seq()), (vec![Busy.into()], 0));
    }
}

#[test]
fn a_peer_that_withholds_parents_fills_only_its_own_queue() {
    let mut rig = with_peer(synced());
    rig.meet(OTHER, modern());
    rig.put(PEER, &invented(1, 1)[0]);
    let other = rig.genesis().child(START_MS, "not held up");
    (0..5).for_each(|n| rig.put(PEER, &other.child(START_MS + n, vec![1; 1_000_000])));
    assert_eq!(rig.statuses(PEER), [Busy.into()], "the fifth megabyte does not fit");

    rig.put(OTHER, &other);
    assert!(rig.engine.holds(&other.id()));

    rig.pass(15_000);
    let has = EventPutResult::Has { inserted: true };
    assert_eq!(rig.statuses(PEER), [has, has, has, has, Busy.into()]);
}

#[test]
fn a_full_slot_refuses_peers_and_not_the_user() {
    let by_count = (Settings { max_slot_events: 2, ..synced() }, 1);
    let by_size = (Settings { max_slot_mib: 1, flood_limit: u32::MAX, ..synced() }, 600_000);
    for (settings, bytes) in [by_count, by_size] {
        let mut rig = with_peer(settings);
        (0..3).for_each(|n| rig.put(PEER, &rig.genesis().child(START_MS + n, vec![1; bytes])));
        assert_eq!(rig.statuses(PEER)[1..], [EventPutResult::Has { inserted: true }, Busy.into()]);
        let own = rig.engine.draft(vec![1], None);
        assert_eq!(rig.engine.publish(&own, Vec::new()), Ok(()));
    }
}

#[test]
fn statuses_do_not_pile_up_behind_a_stuck_disk() {
    let mut rig = with_peer(synced());
    let event = rig.genesis().child(START_MS, "again and again");
    (0..33_000).for_each(|_| rig.put(PEER, &event));
    rig.store.sync();
    rig.engine.store_progressed();
    assert_eq!(rig.engine.take_actions().len(), 32_768);
}

/// Events of the largest size that is kept, each the child of the one before.
fn large(parent: &Event, count: usize) -> Vec<Event> {
    chain_of(&vec![1; MAX_CONTENT_BYTES], parent, START_MS, count)
}

#[test]
fn large_replies_are_cut_and_metered() {
    let mut rig = with_peer(synced());
    let events = large(&rig.genesis(), 7);
    rig.hold(&events);
    let mut serve = |ids: Vec<_>| {
        rig.engine.receive(PEER, GraphMessage::EventReq(EventReq { ids }));
        let Some(GraphMessage::EventRep(reply)) = rig.take(PEER, |_| true) else {
            panic!("no reply")
        };
        reply.events.len()
    };
    assert_eq!(serve(vec![events[0].id(); 4096]), 1);
    assert_eq!(serve(events.iter().map(Event::id).collect()), 6);
    assert_eq!((0..300).map(|_| serve(vec![events[0].id()])).sum::<usize>(), 256 - 7);
}

#[test]
fn large_events_neither_swamp_a_peer_nor_fill_the_static_dag() {
    let mut rig = with_peer(synced());
    for event in large(&DagId::Static.genesis(), 18) {
        rig.engine.receive(PEER, GraphMessage::StaticPut(StaticPut { put: put_of(&event) }.into()));
    }
    assert_eq!(rig.engine.status().events, 15);
    rig.meet(OTHER, legacy());
    assert_eq!(std::iter::from_fn(|| rig.take(OTHER, |_| true)).count(), 2);
}

#[test]
fn a_peer_that_never_finishes_supplying_a_slot_delays_others_only_briefly() {
    let mut rig = Rig::new(synced());
    let is_pull = |message: &GraphMessage| matches!(message, GraphMessage::HeaderReq(_));
    let missed = rig.genesis().child(START_MS, "missed");
    for peer in [PEER, OTHER] {
        rig.engine.connect(peer, modern());
        rig.answer_tips(peer, &[&missed]);
    }
    let headers: Vec<_> = (0..30).map(|n| rig.genesis().child(START_MS + n, "trickle")).collect();
    rig.engine.receive(
        PEER,
        GraphMessage::HeaderRep(HeaderRep {
            headers: headers.iter().map(|event| event.header).collect(),
        }),
    );
    let seconds = headers.iter().position(|event| {
        rig.supply(PEER, std::slice::from_ref(event));
        rig.pass(1000);
        rig.take(OTHER, is_pull).is_some()
    });
    assert_eq!(seconds, Some(19));
}

#[test]
fn a_body_that_one_peer_withheld_is_fetched_from_a_legacy_peer() {
    let mut rig = with_peer(synced());
    let censored = rig.genesis().child(START_MS, "censored");
    let genesis = rig.genesis();
    for junk in (1..150).map(|n| genesis.child(START_MS + n, "junk")).chain([censored.clone()]) {
        rig.engine.receive_oversized_put(PEER, junk.header);
    }
    rig.engine.connect(OTHER, legacy());
    rig.answer_tips(OTHER, &[&censored]);
    assert_eq!(rig.asked_for(OTHER), None, "it has not revealed the id yet");
    rig.engine
        .receive(OTHER, GraphMessage::HeaderRep(HeaderRep { headers: vec![censored.header] }));
    rig.supply(OTHER, std::slice::from_ref(&censored));
    assert!(rig.engine.holds(&censored.id()));
}

#[test]
fn large_events_do_not_hold_up_our_own_on_the_way_to_a_legacy_peer() {
    let mut rig = with_peer(synced());
    rig.meet(OTHER, legacy());
    large(&rig.genesis(), 3).iter().for_each(|event| rig.put(PEER, event));
    let own = rig.engine.draft(b"mine".to_vec(), None);
    rig.engine.publish(&own, Vec::new()).unwrap();
    rig.engine.offer_to(&own, None);
    rig.pass(1000);
    assert!(rig.puts(OTHER).last() == Some(&own.put.event));
}

#[test]
fn a_reply_that_ends_the_connection_is_asked_for_in_smaller_parts() {
    let mut rig = Rig::new(synced());
    let events = chain(&rig.genesis(), START_MS, 64);
    let sizes = [1, 2, 3].map(PeerId).map(|peer| {
        rig.engine.connect(peer, legacy());
        rig.answer_tips(peer, &[&events[63]]);
        rig.engine.receive(
            peer,
            GraphMessage::HeaderRep(HeaderRep {
                headers: events.iter().map(|event| event.header).collect(),
            }),
        );
        rig.engine.disconnect(peer);
        rig.asked_for(peer).unwrap().len()
    });
    assert_eq!(sizes, [64, 8, 1]);
}

#[test]
fn an_event_too_large_for_a_reply_is_found_one_at_a_time() {
    let mut rig = Rig::new(synced());
    let events = chain(&rig.genesis(), START_MS, 2);
    rig.engine.connect(PEER, legacy());
    rig.answer_tips(PEER, &[&events[1]]);
    let headers = events.iter().map(|event| event.header).collect();
    rig.engine.receive(PEER, GraphMessage::HeaderRep(HeaderRep { headers }));
    for asked in [2, 1] {
        assert_eq!(rig.asked_for(PEER).unwrap().len(), asked);
        rig.engine.receive_oversized_events(PEER, events[0].header);
    }
    rig.supply(PEER, &events[1..]);
    assert_eq!(
        events.iter().map(|event| rig.engine.holds(&event.id())).collect::<Vec<_>>(),
        [false, true]
    );
}

#[test]
fn more_than_1024_tips_are_neither_sent_nor_read() {
    let mut rig = with_peer(synced());
    let events: Vec<_> = (0..1025).map(|n| rig.genesis().child(START_MS + n, "tip")).collect();
    rig.hold(&events);
    assert_eq!(rig.tips_for(PEER, rig.engine.open_slot()).unwrap().len(), 1024);
    assert!(decode::<Tips>(&encode(&tips(&events.iter().collect::<Vec<_>>()))).is_err());
}

#[test]
fn content_that_replaces_a_waiting_header_counts_against_the_limit() {
    let mut rig = Rig::new(synced());
    let absent = rig.genesis().child(START_MS, "never supplied");
    let orphans: Vec<_> = (0..10).map(|n| absent.child(START_MS + n, vec![1; 1 << 20])).collect();
    rig.engine.connect(PEER, modern());
    rig.answer_tips(PEER, &[&orphans[0]]);
    // Listed often enough to be asked for three times.
    let headers = orphans.iter().map(|event| event.header).cycle().take(3 * MAX_IDS).collect();
    rig.engine.receive(PEER, GraphMessage::HeaderRep(HeaderRep { headers }));
    let emptied: Vec<_> =
        orphans.iter().map(|event| Event { header: event.header, content: Vec::new() }).collect();
    for reply in [emptied, orphans] {
        assert!(rig.asked_for(PEER).is_some());
        rig.supply(PEER, &reply);
    }
    assert!(rig.asked_for(PEER).is_none(), "10 MiB wait for a parent, and the fetch goes on");
}

#[test]
fn a_large_event_is_not_copied_for_every_peer_at_once() {
    let mut rig = with_peer(synced());
    (100..160).for_each(|peer| rig.meet(PeerId(peer), modern()));
    for event in large(&DagId::Static.genesis(), 2) {
        rig.engine.receive(PEER, GraphMessage::StaticPut(StaticPut { put: put_of(&event) }.into()));
        rig.engine.tick();
        let is_put = |it: &Action| matches!(it, Action::Send(_, GraphMessage::StaticPut(_)));
        assert_eq!(rig.engine.take_actions().into_iter().filter(is_put).count(), 4);
    }
}

#[test]
fn what_waits_for_many_peers_is_read_for_a_few_at_a_time() {
    let mut rig = Rig::new(synced());
    (100..160).for_each(|peer| rig.meet(PeerId(peer), modern()));
    let events = large(&rig.genesis(), 1);
    rig.engine.connect(PEER, modern());
    rig.answer_tips(PEER, &[&events[0]]);
    let headers = vec![events[0].header];
    rig.engine.receive(PEER, GraphMessage::HeaderRep(HeaderRep { headers }));
    rig.supply(PEER, &events);
    let puts_in_a_moment = |_| {
        rig.pass(1);
        let is_put = |it: &Action| matches!(it, Action::Send(_, GraphMessage::EventPut(_)));
        rig.engine.take_actions().into_iter().filter(is_put).count()
    };
    assert_eq!((0..15).map(puts_in_a_moment).collect::<Vec<_>>(), [4; 15]);
}

#[test]
fn a_burst_of_small_puts_is_relayed_a_few_mib_at_a_time_and_in_full() {
    let mut rig = with_peer(synced());
    (100..160).for_each(|peer| rig.meet(PeerId(peer), modern()));
    let parent = rig.genesis().child(START_MS, "withheld");
    (0..50).for_each(|n| rig.put(PEER, &parent.child(START_MS + n, vec![1; 8000])));
    rig.engine.take_actions();
    rig.supply(PEER, &[parent]);
    let puts_in_a_moment = |_| {
        let is_put = |it: &Action| matches!(it, Action::Send(_, GraphMessage::EventPut(_)));
        let count = rig.engine.take_actions().into_iter().filter(is_put).count();
        rig.pass(1);
        count
    };
    let counts: Vec<_> = (0..20).map(puts_in_a_moment).collect();
    assert!(counts.iter().all(|count| count * 8000 < 5 << 20), "{counts:?}");
    assert!(counts.iter().sum::<usize>() >= 60 * 50, "{counts:?}");
}

#[test]
fn a_large_tip_is_not_read_for_a_link_that_cannot_take_it() {
    let mut rig = with_peer(synced());
    rig.meet(OTHER, modern());
    let genesis = DagId::Static.genesis();
    let mut put = |event: &Event| {
        rig.engine.receive(PEER, GraphMessage::StaticPut(StaticPut { put: put_of(event) }.into()));
        rig.engine.take_actions();
    };
    large(&genesis, 3).iter().for_each(&mut put);
    let counted = allocation_counter::measure(|| put(&genesis.child(START_MS, "small")));
    assert!(counted.bytes_total < MAX_CONTENT_BYTES as u64, "{counted:?}");
}

#[test]
fn a_legacy_peer_that_lacks_a_large_slot_has_it_pushed_without_a_list_of_it() {
    let mut rig = Rig::new(synced());
    // They look like carriers, which need no pushing unless something builds on them.
    let mut events = chain_of(CARRIER_CONTENT, &rig.genesis(), START_MS - 120_000, 40_000);
    events.push(events.last().unwrap().child(START_MS - 120_000, "line"));
    rig.hold(&events);
    let counted = allocation_counter::measure(|| {
        rig.meet(PEER, legacy());
        rig.pass(2000);
    });
    assert!(counted.bytes_max < 2 << 20, "{counted:?}");
    assert_eq!(rig.puts(PEER)[0].header.parents[0], events[9].id());
}
