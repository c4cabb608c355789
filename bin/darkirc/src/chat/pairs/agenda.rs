//! What a pair owes its contact, and when that may leave.
//!
//! An answer shows that the node is running, and could show where. So what calls for one is only
//! noted as a prompt, which counts once its event has spread, and is answered after a random delay.

use bincode::{Decode, Encode};
use darkirc_core::event_graph::{EventId, SLOT_MS, Slot};
use rand::Rng;

use super::letter::MAX_RECEIPTS;
use super::packet::Refusal;
use super::runs::{Runs, Span};

/// What the user is not shown is answered no sooner than this after the last answer.
pub(super) const QUIET_MS: u64 = 20 * SLOT_MS;
const MAX_PROMPTS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub(super) enum Need {
    /// The message with this token has just been shown.
    Receipt(u64),
    /// It was shown before, so our receipt may have been lost.
    ReceiptAgain(u64),
    /// The guest has just been let in.
    Welcome,
    /// The guest has not had our welcome.
    WelcomeAgain,
    /// A packet could not be read.
    Offer,
    /// There is a new session, so the other side may have missed what went on the last.
    Resend,
    /// The contact has switched receipts off, so nothing will be sent again after this.
    LastResend,
    Refuse([u8; 32], Refusal),
}

/// The event that brought a packet.
#[derive(Clone, Copy, Encode, Decode)]
pub(in crate::chat) struct Sighting {
    slot_ms: u64,
    event: [u8; 32],
    pub stamp_ms: u64,
}

impl Sighting {
    pub fn new(slot: Slot, event: EventId, stamp_ms: u64) -> Self {
        Self { slot_ms: slot.start_ms(), event: event.0, stamp_ms }
    }

    pub fn slot(self) -> Slot {
        Slot::at(self.slot_ms)
    }

    pub fn event(self) -> EventId {
        EventId(self.event)
    }
}

/// What the node is to do now.
#[derive(Default)]
pub(in crate::chat) struct Chores {
    pub must_resend: bool,
    pub must_write: bool,
    pub refusals: Vec<([u8; 32], Refusal)>,
}

/// It is on disk as it stands here.
#[derive(Clone, Default, Encode, Decode)]
pub(super) struct Agenda {
    pub withholds_receipts: bool,
    prompts: Vec<(Need, Sighting)>,
    /// The tokens that a receipt may name.
    receipts: Runs,
    pub due_ms: Option<u64>,
    must_write: bool,
    must_offer: bool,
    must_resend: bool,
    refusals: Vec<([u8; 32], Refusal)>,
    answered_ms: u64,
}

impl Agenda {
    pub fn prompt(&mut self, need: Need, sighting: Sighting) {
        self.prompts.push((need, sighting));
        self.prompts.drain(..self.prompts.len().saturating_sub(MAX_PROMPTS));
    }

    pub fn sightings(&self) -> impl Iterator<Item = Sighting> {
        self.prompts.iter().map(|&(_, sighting)| sighting)
    }

    /// The contact is told at once, or they would go on sending their messages again.
    pub fn switch_receipts(&mut self, is_on: bool, now_ms: u64) {
        if !is_on {
            self.receipts = Runs::default();
        }
        self.withholds_receipts = !is_on;
        self.write_now(now_ms);
    }

    /// For a letter that answers nothing.
    pub fn write_now(&mut self, now_ms: u64) {
        self.must_write = true;
        self.be_due(now_ms);
    }

    /// `may_answer` is `None` for an event that is gone. `delay_ms` is the longest delay.
    pub fn poll(
        &mut self,
        may_answer: impl Fn(EventId) -> Option<bool>,
        now_ms: u64,
        delay_ms: u64,
    ) -> Chores {
        let soon_ms = now_ms.saturating_add(rand::thread_rng().gen_range(0..=delay_ms));
        // A clock that was ahead may have set these.
        self.answered_ms = self.answered_ms.min(now_ms);
        let latest_ms = now_ms.saturating_add(QUIET_MS).saturating_add(delay_ms);
        self.due_ms = self.due_ms.map(|ms| if ms > latest_ms { soon_ms } else { ms });
        for (need, sighting) in std::mem::take(&mut self.prompts) {
            match may_answer(sighting.event()) {
                Some(true) => self.heed(need, soon_ms),
                Some(false) => self.prompts.push((need, sighting)),
                None => {}
            }
        }
        if self.due_ms.is_none_or(|due_ms| due_ms > now_ms) {
            return Chores::default();
        }
        let chores = Chores {
            must_resend: std::mem::take(&mut self.must_resend),
            must_write: self.owes_a_letter(),
            refusals: std::mem::take(&mut self.refusals),
        };
        self.rest_if_done();
        chores
    }

    /// A letter is being written. Returns its receipts, and whether it needs a new offer.
    pub fn settle(&mut self, now_ms: u64) -> (Vec<Span>, bool) {
        if self.owes_a_letter() {
            self.answered_ms = now_ms;
        }
        self.must_write = false;
        let owed = (self.receipts.take(MAX_RECEIPTS), std::mem::take(&mut self.must_offer));
        self.rest_if_done();
        owed
    }

    fn heed(&mut self, need: Need, soon_ms: u64) {
        match need {
            Need::Receipt(_) | Need::ReceiptAgain(_) | Need::WelcomeAgain
                if self.withholds_receipts =>
            {
                return;
            }
            Need::Receipt(token) | Need::ReceiptAgain(token) => self.receipts.insert(token),
            Need::Welcome | Need::WelcomeAgain => self.must_write = true,
            Need::Offer => self.must_offer = true,
            Need::Resend => (self.must_resend, self.must_write) = (true, true),
            Need::LastResend => self.must_resend = true,
            Need::Refuse(stranger, why) => self.refusals.push((stranger, why)),
        }
        let is_unseen = matches!(need, Need::ReceiptAgain(_) | Need::WelcomeAgain);
        let rested_ms = if is_unseen { self.answered_ms.saturating_add(QUIET_MS) } else { 0 };
        self.be_due(soon_ms.max(rested_ms));
    }

    fn be_due(&mut self, by_ms: u64) {
        self.due_ms = Some(self.due_ms.map_or(by_ms, |due_ms| due_ms.min(by_ms)));
    }

    fn owes_a_letter(&self) -> bool {
        self.must_write || self.must_offer || self.receipts.is_owed()
    }

    fn rest_if_done(&mut self) {
        if !self.owes_a_letter() && !self.must_resend && self.refusals.is_empty() {
            self.due_ms = None;
        }
    }
}
