//! A spare connection's host must find nothing that ties it to the node.

use super::rig::*;
use crate::event_graph::test_helpers::START_MS;
use crate::event_graph::*;
use crate::net::{Identity, PeerName};

const SPARE: PeerId = PeerId(9);

fn open_spare(rig: &mut Rig, name: u64, tips: &[&Event]) {
    rig.engine.connect_spare(SPARE, modern(), Identity::new(PeerName(name)));
    rig.answer_tips(SPARE, tips);
    assert!(matches!(rig.engine.spare(), SpareState::Ready(_)));
}

#[test]
fn its_host_can_plant_nothing_and_is_told_nothing() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    open_spare(&mut rig, 9, &[]);
    let [planted, relayed] = ["planted", "relayed"].map(|it| rig.genesis().child(START_MS, it));
    rig.put(SPARE, &planted);
    rig.put(PEER, &relayed);
    assert_eq!(rig.tips_for(SPARE, rig.engine.open_slot()), None);
    rig.store.sync();
    rig.pass(60_000);
    assert_eq!(rig.take(SPARE, |_| true), None);
    assert_eq!((rig.engine.holds(&planted.id()), rig.engine.status().peers), (false, 1));
}

#[test]
fn its_host_can_fetch_only_the_ancestors_of_what_it_was_handed() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    let below = chain(&rig.genesis(), START_MS, 2);
    let planted = rig.genesis().child(START_MS, "only this node has it");
    below.iter().chain([&planted]).for_each(|event| rig.put(PEER, event));
    let [mine, other] = ["mine", "another conversation"].map(|it| below[1].child(START_MS, it));
    rig.watch(std::slice::from_ref(&other));
    let link = rig.watch(std::slice::from_ref(&mine));
    open_spare(&mut rig, 9, &[]);
    assert_eq!(rig.fetch(SPARE, &[&below[1]]), []);
    rig.engine.hand_over(link, SPARE, None);
    assert_eq!(rig.puts(SPARE), [mine]);
    assert_eq!(rig.fetch(SPARE, &[&planted, &other, &below[1]]), below[1..]);
    assert_eq!(rig.fetch(SPARE, &[&planted, &below[0]]), below[..1]);
}

#[test]
fn its_tips_deliver_an_event_without_letting_it_in_and_the_next_spare_confirms() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, visitor());
    let mine = rig.genesis().child(START_MS, "mine");
    let link = rig.watch(std::slice::from_ref(&mine));
    open_spare(&mut rig, 9, &[]);
    rig.engine.hand_over(link, SPARE, None);
    rig.pass(10);
    rig.answer_tips(SPARE, &[&mine]);
    assert_eq!((rig.findings(), rig.engine.holds(&mine.id())), (vec![Finding::Held(1)], false));
    rig.put(PEER, &mine);
    for (name, confirms) in [(9, false), (10, true)] {
        open_spare(&mut rig, name, &[&mine]);
        assert_eq!(rig.findings().contains(&Finding::Confirmed), confirms);
    }
}

#[test]
fn a_host_that_does_not_answer_is_hung_up_on() {
    let mut rig = Rig::new(synced());
    rig.engine.connect_spare(SPARE, legacy(), Identity::new(PeerName(9)));
    rig.pass(5000);
    assert!(rig.engine.take_actions().iter().any(|it| matches!(it, Action::Disconnect(SPARE))));
}

#[test]
fn with_rate_limits_its_host_is_served_no_proof_that_could_be_a_tag() {
    let mut rig = Rig::new(synced());
    let admission = Some(std::sync::Arc::new(super::Doorman) as AdmissionPtr);
    rig.engine = Engine::open(synced(), rig.store.clone(), admission, rig.now, [0; 32]).unwrap();
    let [parent, mine] = &chain(&rig.genesis(), START_MS, 2)[..] else { panic!("not two") };
    rig.hold(std::slice::from_ref(parent));
    let link = rig.watch(std::slice::from_ref(mine));
    open_spare(&mut rig, 9, &[]);
    rig.engine.hand_over(link, SPARE, None);
    assert_eq!(rig.fetch(SPARE, &[parent, mine]), std::slice::from_ref(mine));
}

#[test]
fn its_host_cannot_tell_whether_the_node_holds_a_tip_that_it_names() {
    let [holder, other] = [true, false].map(|holds_planted| {
        let mut rig = Rig::new(synced());
        rig.meet(PEER, modern());
        let common = rig.genesis().child(START_MS, "common");
        let planted = common.child(START_MS, CARRIER_CONTENT);
        rig.put(PEER, &common);
        if holds_planted {
            rig.put(PEER, &planted);
        }
        let link = rig.watch(&chain(&common, START_MS, 2));
        open_spare(&mut rig, 9, &[&planted]);
        rig.engine.hand_over(link, SPARE, None);
        (rig.puts(SPARE), rig.engine.spare())
    });
    assert_eq!(holder, other);
}

#[test]
fn whether_its_hosts_request_waits_for_room_does_not_depend_on_the_graph() {
    let mut rig = Rig::new(synced());
    rig.meet(PEER, modern());
    open_spare(&mut rig, 9, &[]);
    let planted = rig.genesis().child(START_MS, vec![1; 100_000]);
    rig.put(PEER, &planted);
    let request = proto::GraphMessage::EventReq(proto::EventReq { ids: vec![planted.id()] });
    assert!(rig.engine.least_room_for(PEER, &request) > 100_000);
    assert_eq!(rig.engine.least_room_for(SPARE, &request), 0);
}
