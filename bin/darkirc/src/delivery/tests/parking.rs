//! Sending under a rate limiter.

use darkirc_core::event_graph::Blob;
use darkirc_core::kvdb::{Batch, MemoryStore, Store, Ticket};

use super::State::{Cancelled, Delivered, Parked, Pending, Queued, Superseded};
use super::*;

const EPOCH_MS: u64 = 600_000;

/// Hands out a number of permits, and counts the proofs made with them.
#[derive(Default)]
struct Budget {
    left: Mutex<u32>,
    ticket: Ticket,
    proofs: Arc<Mutex<u8>>,
}

impl RateLimiter for Budget {
    fn reserve(&self, wall_ms: u64) -> Result<Permit, Refusal> {
        let (mut left, proofs) = (self.left.lock(), self.proofs.clone());
        let until_ms = (wall_ms + 1).next_multiple_of(EPOCH_MS);
        *left = left.checked_sub(1).ok_or(Refusal::BudgetExhausted { until_ms })?;
        let prove = move |_: &Event| {
            *proofs.lock() += 1;
            Ok(Blob(b"proof".to_vec()))
        };
        Ok(Permit { ticket: self.ticket, prove: Box::new(prove) })
    }
}

fn with_budget(net: &Harness, permits: u32) -> (Author, Arc<Budget>) {
    let budget = Arc::new(Budget { left: Mutex::new(permits), ..Budget::default() });
    (Author::with(net, Options { limiter: Some(budget.clone()), ..Default::default() }), budget)
}

#[test]
fn messages_beyond_the_budget_park_and_go_later_in_order() {
    let net = Harness::default();
    let ((author, budget), reader) = (with_budget(&net, 1), net.node());
    author.node.connect(&reader);
    author.delivery.submit(["one", "two", "three"].map(message).into()).unwrap();
    wait_until("parking", || author.states() == [Delivered, Parked, Parked]);
    let notice = wait_for("the notice", || author.notices().pop());
    assert!(
        notice.starts_with(
            "Pending: \"two\" and 1 more (your rate-limit budget is used up until 02:20 UTC)"
        ),
        "{notice}"
    );
    *budget.left.lock() = 2;
    net.clock.advance(EPOCH_MS);
    wait_until("delivery", || author.states() == [Delivered; 3]);
    assert_eq!(texts(&reader), ["one", "two", "three"]);
}

#[test]
fn a_rebroadcast_is_free_and_a_recreation_parks() {
    let net = Harness::default();
    let (author, budget) = with_budget(&net, 1);
    let peer = Scripted::nacking(&net, &author, NackReason::TooOld);
    author.publish("costly");
    net.run_until("a rebroadcast", || peer.puts().len() >= 2);
    assert_eq!((author.states(), *budget.proofs.lock()), (vec![Pending], 1));
    net.rotate();
    net.run_until("parking", || author.states() == [Superseded, Parked]);
    *peer.script.answer.lock() = Some(HAS);
    *budget.left.lock() = 1;
    author.delivery.wake();
    wait_until("delivery", || author.states() == [Superseded, Delivered]);
    assert_eq!(*budget.proofs.lock(), 2);
}

#[test]
fn no_proof_is_made_until_its_slot_is_synced_and_a_cancelled_one_is_dropped() {
    let (net, store) = (Harness::default(), MemoryStore::new());
    let ticket = store.write("slots", Batch::default().put([0], vec![])).unwrap();
    let budget = Arc::new(Budget { left: Mutex::new(1), ticket, ..Budget::default() });
    let node = NodeOptions { store: Some(store.clone()), ..Default::default() };
    let author =
        Author::with(&net, Options { node, limiter: Some(budget.clone()), ..Default::default() });
    author.say("careful");
    wait_until("the reservation", || *budget.left.lock() == 0);
    store.flush();
    net.run_for(5000);
    assert_eq!((author.states(), *budget.proofs.lock()), (vec![Queued], 0));
    author.ask("cancel all");
    store.sync();
    wait_until("the proof", || *budget.proofs.lock() == 1);
    net.run_for(5000);
    assert_eq!(author.states(), [Cancelled]);
}
