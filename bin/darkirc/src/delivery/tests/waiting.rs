//! Lines that wait their turn: who gets a rate-limit budget, and what their author is told.

use darkirc_core::event_graph::Blob;
use darkirc_core::kvdb::Ticket;
use darkirc_core::rln::EPOCH_MS;

use super::desk::{Desk, Does};
use super::*;

const LIMIT: u32 = 50;

/// Has [`LIMIT`] slots in each epoch, and notes the epoch of each that is used.
#[derive(Default)]
struct Epochs(Mutex<Vec<u64>>);

impl RateLimiter for Epochs {
    fn reserve(&self, wall_ms: u64) -> Result<Permit, Refusal> {
        if self.slots(wall_ms).unwrap().left == 0 {
            return Err(Refusal::BudgetExhausted { until_ms: (wall_ms / EPOCH_MS + 1) * EPOCH_MS });
        }
        self.0.lock().push(wall_ms / EPOCH_MS);
        Ok(Permit { ticket: Ticket::default(), prove: Box::new(|_| Ok(Blob::default())) })
    }

    fn slots(&self, wall_ms: u64) -> Option<Slots> {
        let used = self.0.lock().iter().filter(|&&epoch| epoch == wall_ms / EPOCH_MS).count();
        Some(Slots { left: LIMIT - used as u32, limit: LIMIT })
    }
}

fn paste(desk: &mut Desk, lines: usize) {
    let parts = (0..lines).map(|line| message(&format!("line {line}"))).collect();
    desk.outbox.submit(&mut desk.engine, parts).unwrap();
    desk.pass(1);
}

/// Makes up to `most` of the proofs that are wanted.
fn prove(desk: &mut Desk, most: usize) {
    for _ in 0..most {
        let Some(job) = desk.outbox.take_proof_job() else { return };
        desk.outbox.on_proof(&mut desk.engine, Ok(job.outgoing));
        desk.pass(1);
    }
}

fn texts_put(desk: &Desk) -> Vec<String> {
    desk.puts.iter().map(|(.., event)| read(event).0).collect()
}

/// A node with a peer and rate limits, at the start of an epoch.
fn limited() -> Desk {
    let mut desk = Desk::new();
    let (store, limiter) = (desk.store.clone(), Arc::<Epochs>::default());
    let composer = Arc::<Plain>::default();
    desk.outbox =
        Outbox::open(Settings::default(), store, composer, Some(limiter), &mut desk.engine)
            .unwrap();
    desk.dial(1, Does::Hold);
    desk.pass(EPOCH_MS - desk.now.wall_ms % EPOCH_MS);
    desk
}

#[test]
fn a_line_is_proved_ahead_of_a_paste() {
    let mut desk = limited();
    paste(&mut desk, 40);
    desk.say_in("#other", "aside");
    prove(&mut desk, 3);
    assert_eq!(texts_put(&desk), ["line 0", "aside", "line 1"]);
}

#[test]
fn a_paste_gets_the_last_tenth_of_a_budget_only_as_the_epoch_ends() {
    let mut desk = limited();
    paste(&mut desk, 120);
    prove(&mut desk, 100);
    assert_eq!(desk.puts.len(), 45);
    desk.say_in("#other", "aside");
    prove(&mut desk, 100);
    assert_eq!(texts_put(&desk)[45..], ["aside"]);
    assert_eq!(
        desk.notices(),
        ["Pending: \"line 45\" and 74 more (the last of your rate-limit budget is kept for your \
          other conversations). It is saved, and will be sent. 75 lines wait here, for about 20 minutes."]
    );
    desk.pass(EPOCH_MS - 20_000);
    prove(&mut desk, 100);
    assert_eq!(texts_put(&desk)[46..], ["line 45", "line 46", "line 47", "line 48"]);
}

#[test]
fn the_notice_and_status_say_how_many_lines_wait_and_that_time_is_right() {
    let mut desk = Desk::new();
    desk.dial(1, Does::Hold);
    paste(&mut desk, 900);
    let status = desk.ask("STATUS");
    assert!(status.contains("\n720 lines wait to go to #dev, for about 5 minutes.\n"), "{status}");
    assert!(!desk.ask("STATUS #other").contains("lines wait"));
    assert!(!desk.outbox.service(&mut desk.engine, "mallory", "STATUS").concat().contains("720"));
    desk.pass(10_000);
    assert_eq!(
        desk.notices(),
        ["Pending: \"line 180\" and 719 more (sending no faster than peers can relay). It is \
          saved, and will be sent. 720 lines wait here, for about 5 minutes."]
    );
    desk.pass(260_000);
    assert_ne!(desk.outbox.unsent(), []);
    desk.pass(60_000);
    assert_eq!(desk.outbox.unsent(), []);
}
