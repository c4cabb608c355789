//! Every proof here is real.

use std::sync::LazyLock;

use super::proof::{Proof, signal};
use super::slashes::Slash;
use super::*;
use crate::event_graph::proto::{EventPut, EventPutResult, NackReason};
use crate::event_graph::test_helpers::{
    Harness, NodeOptions, START_MS, TestNode, put_of, wait_for,
};
use crate::event_graph::{Admission, DagId, Event, Outgoing, Route, SLOT_MS, Slot, Verdict};
use crate::kvdb::{MemoryStore, SledStore};

const LIMIT: u16 = 3;
const MAGIC: [u8; 4] = *b"test";

static ALICE: LazyLock<Identity> = LazyLock::new(Identity::generate);
static BOB: LazyLock<Identity> = LazyLock::new(Identity::generate);
/// One prover for all tests, since preparing it takes longer than a proof.
static FORGE: LazyLock<Arc<Rln>> =
    LazyLock::new(|| open(&Harness::default(), memory(), &[&BOB, &ALICE]));

fn memory() -> StorePtr {
    MemoryStore::new()
}

fn members(identities: &[&Identity]) -> Members {
    let lines: Vec<_> =
        identities.iter().map(|identity| identity.commitment().to_string()).collect();
    Members::parse(&lines.join("\n"), LIMIT).unwrap()
}

fn open(harness: &Harness, store: StorePtr, identities: &[&Identity]) -> Arc<Rln> {
    let settings = Settings { members: members(identities), magic: MAGIC, retention_slots: 24 };
    Rln::open(settings, store, harness.clock.clone()).unwrap()
}

fn gate(harness: &Harness) -> Arc<Rln> {
    open(harness, memory(), &[&BOB, &ALICE])
}

fn node(harness: &Harness) -> (TestNode, Arc<Rln>) {
    let rln = gate(harness);
    (harness.node_with(NodeOptions { admission: Some(rln.clone()), ..Default::default() }), rln)
}

/// Alice's proof for any slot, as a node that keeps no record of used slots would make it.
fn signed(event: Event, epoch: u64, slot: u16) -> EventPut {
    let prover = FORGE.prover(&ALICE).unwrap();
    let (snark, share) =
        FORGE.circuit.prove(&prover, FORGE.external(epoch), slot, signal(&event)).unwrap();
    EventPut { event, blob: Proof { members: 2, share, snark }.to_blob() }
}

fn said(harness: &Harness, text: &str, slot: u16) -> EventPut {
    signed(harness.genesis().child(harness.now_ms(), text), epoch_at(harness.now_ms()), slot)
}

fn check(rln: &Rln, put: &EventPut, route: Route) -> Verdict {
    rln.check(Slot::at(put.event.header.timestamp).into(), put, route)
}

fn check_slash(rln: &Rln, identity: &Identity, last_epoch: u64, salt: u64) -> Verdict {
    let content = Slash { identity: identity.clone(), last_epoch }.encode();
    rln.check(DagId::Static, &put_of(&DagId::Static.genesis().child(salt, content)), Route::Fetch)
}

/// Puts to the node's peers, and returns the answer of one.
fn offer(from: &TestNode, put: &EventPut) -> EventPutResult {
    let receipts = from.graph.receipt_subscribe();
    let outgoing = Outgoing { slot: Slot::at(put.event.header.timestamp), put: put.clone() };
    from.graph.with_engine(|engine| engine.broadcast(&outgoing));
    wait_for("a status", || receipts.try_receive()).0.result
}

const STORED: EventPutResult = EventPutResult::Has { inserted: true };
const INVALID: EventPutResult = EventPutResult::Nack { reason: NackReason::Invalid };

#[test]
fn a_proof_holds_only_for_its_event_epoch_network_and_members() {
    let harness = Harness::default();
    let good = said(&harness, "hello", 0);
    let other_event = harness.genesis().child(harness.now_ms(), "other");
    let moved = EventPut { event: other_event.clone(), blob: good.blob.clone() };
    let wrong_epoch = signed(other_event.clone(), epoch_at(START_MS) - 1, 0);

    let (sender, (receiver, rln)) = (harness.node(), node(&harness));
    sender.connect(&receiver);
    harness.run_until("they are peers", || sender.graph.status().peers == 1);
    assert_eq!([&moved, &wrong_epoch].map(|put| offer(&sender, put)), [INVALID; 2]);
    assert!(!receiver.holds(&other_event.id()) && !rln.is_slashed(&ALICE.commitment()));
    assert!(!check(&rln, &put_of(&good.event), Route::Fetch).admit);
    assert_eq!(offer(&sender, &good), STORED);
    assert_eq!(check(&rln, &good, Route::Put), Verdict { admit: true, announce: None });

    for place in [0, 1, 5, 37, 69, 196] {
        let mut damaged = good.clone();
        damaged.blob.0[place] ^= 3;
        assert!(!check(&gate(&harness), &damaged, Route::Fetch).admit, "byte {place}");
    }
    let settings =
        Settings { members: members(&[&BOB, &ALICE]), magic: *b"else", retention_slots: 24 };
    assert!(
        !check(&Rln::open(settings, memory(), harness.clock.clone()).unwrap(), &good, Route::Put)
            .admit
    );
    let carol = Identity::generate();
    let admitted_by =
        |list: &[&Identity]| check(&open(&harness, memory(), list), &good, Route::Put).admit;
    assert!(!admitted_by(&[&BOB, &carol]) && !admitted_by(&[&BOB]));
    assert!(admitted_by(&[&BOB, &ALICE, &carol]), "appending a member keeps old proofs valid");
}

#[test]
fn a_double_signal_is_slashed_everywhere_and_earlier_history_still_syncs() {
    let harness = Harness::default();
    let (offender, (near, near_rln), (far, far_rln)) =
        (harness.node(), node(&harness), node(&harness));
    offender.connect(&near);
    near.connect(&far);
    harness.run_until("they are peers", || {
        near.graph.status().peers == 2 && offender.graph.status().peers == 1
    });
    let first = said(&harness, "one", 0);
    assert_eq!(
        [&first, &said(&harness, "two", 0)].map(|put| offer(&offender, put)),
        [STORED, INVALID]
    );
    harness.run_until("the slash spreads", || far_rln.is_slashed(&ALICE.commitment()));
    assert!(!near_rln.is_slashed(&BOB.commitment()));
    assert_eq!(offer(&offender, &said(&harness, "three", 1)), INVALID);

    harness.clock.advance(2 * EPOCH_MS);
    let (newcomer, newcomer_rln) = node(&harness);
    newcomer.connect(&far);
    harness.run_until("the newcomer syncs", || {
        newcomer.holds(&first.event.id()) && newcomer_rln.is_slashed(&ALICE.commitment())
    });
    let later = said(&harness, "four", 0);
    let restarted = open(&harness, newcomer_rln.store.clone(), &[&BOB, &ALICE]);
    for rln in [&near_rln, &newcomer_rln, &restarted] {
        assert!(!check(rln, &later, Route::Put).admit && !check(rln, &later, Route::Fetch).admit);
    }
    assert_eq!(restarted.budget(&ALICE, harness.now_ms()), Err(ReserveError::Slashed));
}

#[test]
fn a_fetch_takes_a_few_events_of_one_slot_and_announces_once() {
    let harness = Harness::default();
    let (rln, puts) =
        (gate(&harness), ["a", "b", "c", "d", "e"].map(|text| said(&harness, text, 0)));
    let verdicts = puts.each_ref().map(|put| check(&rln, put, Route::Fetch));
    assert_eq!(verdicts.each_ref().map(|verdict| verdict.admit), [true, true, true, true, false]);
    assert_eq!(
        verdicts.map(|verdict| verdict.announce.is_some()),
        [false, true, false, false, false]
    );
    assert!(check(&rln, &puts[0], Route::Fetch).admit);
}

#[test]
fn a_slash_is_checked_and_cannot_move_the_end_of_a_members_history() {
    let harness = Harness::default();
    let (rln, now) = (gate(&harness), epoch_at(START_MS));
    let junk = put_of(&DagId::Static.genesis().child(START_MS, "no slash"));
    assert!(!rln.check(DagId::Static, &junk, Route::Fetch).admit);
    assert!(!check_slash(&rln, &Identity::generate(), now, 0).admit);
    assert!(!check_slash(&rln, &ALICE, now + 2, 0).admit && !rln.is_slashed(&ALICE.commitment()));

    assert!(check(&rln, &said(&harness, "hello", 2), Route::Put).admit);
    let correction = check_slash(&rln, &ALICE, now - 50, 0).announce.unwrap();
    assert_eq!(Slash::decode(&correction).unwrap().last_epoch, now);

    harness.rotate();
    assert!(!check_slash(&rln, &ALICE, now + 2, 0).admit);
    assert_eq!((1..100).filter(|&salt| check_slash(&rln, &ALICE, now, salt).admit).count(), 63);
}

#[test]
fn a_slot_is_never_given_twice() {
    let (harness, store) = (Harness::default(), memory());
    let reopen = || open(&harness, store.clone(), &[&BOB, &ALICE]);
    let reserve = |wall_ms| reopen().reserve(&ALICE, wall_ms).map(|reservation| reservation.slot);
    let next_epoch = (epoch_at(START_MS) + 1) * EPOCH_MS;
    assert_eq!(
        [START_MS, START_MS, next_epoch, START_MS].map(reserve),
        [Ok(0), Ok(1), Ok(0), Ok(2)]
    );
    assert_eq!(reserve(START_MS), Err(ReserveError::Exhausted { until_ms: next_epoch }));

    let rln = reopen();
    assert_eq!([&*ALICE, &*BOB].map(|identity| rln.budget(identity, next_epoch)), [Ok(2), Ok(3)]);
    assert_eq!(rln.budget(&Identity::generate(), START_MS), Err(ReserveError::NotMember));
    for epochs in 2..300 {
        rln.reserve(&ALICE, START_MS + epochs * EPOCH_MS).unwrap();
    }
    assert_eq!(reserve(START_MS), Err(ReserveError::ClockSetBack));
}

#[test]
fn a_slot_seen_on_the_network_is_skipped_until_it_is_forgotten() {
    let harness = Harness::default();
    let (rln, put) = (gate(&harness), said(&harness, "from my old datastore", 0));
    let recall = || rln.recall(Slot::at(START_MS).into(), &put);
    recall();
    assert_eq!(rln.budget(&ALICE, START_MS), Ok(2));
    harness.clock.advance(26 * SLOT_MS);
    recall();
    assert_eq!(rln.budget(&ALICE, START_MS), Ok(3));
}

#[test]
fn no_proof_is_made_before_its_slot_is_on_the_disk_or_for_another_epoch() {
    let genesis = Harness::default().genesis();
    let store = MemoryStore::new();
    let rln = open(&Harness::default(), store.clone(), &[&ALICE]);
    let [early, late] = [(); 2].map(|()| rln.reserve(&ALICE, START_MS).unwrap());
    store.flush();
    assert!(early.prove(&genesis.child(START_MS, "x")).unwrap_err().contains("not recorded"));
    store.sync();
    assert!(
        late.prove(&genesis.child(START_MS + EPOCH_MS, "x")).unwrap_err().contains("another epoch")
    );
}

#[test]
fn identities_and_members_files_parse() {
    let (secret, commitment) = (ALICE.to_secret_text(), ALICE.commitment().to_string());
    assert_eq!(secret.parse().as_ref(), Ok(&*ALICE));
    assert_eq!(commitment.parse::<Identity>(), Err(ParseError::Secret));
    let file =
        Members::parse(&format!("\u{feff}# ours\r\n\r\n {commitment} # alice\r\n"), LIMIT).unwrap();
    assert!(file.count() == 1 && file.contains(&ALICE.commitment()));
    let error = |text: &str| Members::parse(text, LIMIT).unwrap_err();
    assert_eq!(
        error(&format!("{commitment}\n{}", *secret)),
        MembersError::Line(2, ParseError::Commitment)
    );
    assert_eq!(error("# nobody"), MembersError::Empty);
}

#[test]
fn the_root_of_a_prefix_is_the_root_of_the_shorter_file() {
    let identities = [(); 6].map(|()| Identity::generate());
    let all = identities.each_ref();
    for count in 1..=6 {
        assert_eq!(members(&all).root_of_first(count), members(&all[..count]).root_of_first(count));
    }
    assert_eq!(members(&all).root_of_first(7), None);
}

#[test]
fn no_slot_is_given_out_soon_after_the_record_of_used_ones_may_have_been_lost() {
    let (harness, home) = (Harness::default(), tempfile::tempdir().unwrap());
    let start = || open(&harness, SledStore::open(home.path(), 1 << 20).unwrap(), &[&ALICE]);
    start().reserve(&ALICE, START_MS).unwrap();
    for file in ["db", "darkirc_redo"] {
        std::fs::remove_file(home.path().join(file)).unwrap();
    }
    let (rln, until_ms) = (start(), (epoch_at(START_MS) + 2) * EPOCH_MS);
    assert_eq!(rln.budget(&ALICE, START_MS), Err(ReserveError::Exhausted { until_ms }));
    assert_eq!(rln.budget(&ALICE, until_ms), Ok(LIMIT));
}
