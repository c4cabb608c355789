//! What the outbox has to say, before it is put into words.

use darkirc_core::event_graph::proto::NackReason;

use super::record::Failure;
use super::{MsgId, Refusal};

/// Why a message is not delivered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    NoPeers,
    Syncing,
    StoreFailing,
    TooFewPeers,
    /// Our clock is this far ahead of the peers'.
    ClockSkew(i64),
    Parked(Refusal),
    /// What is left of the rate-limit budget is for light conversations, until then by the wall clock.
    BudgetKept {
        until_ms: u64,
    },
    Paced,
    /// An event made now might not cross the network before its slot closes.
    SlotEnding,
    SlotClosed,
    SpareComing,
    SpareUnavailable,
    Refused(NackReason),
    NoReceipt,
    Failed {
        failure: Failure,
        attempts: u32,
    },
}

/// How many messages of a conversation wait, and about how long the last of them will.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Forecast {
    pub messages: u64,
    pub wait_ms: u64,
}

/// The likely cause of messages not being confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    Flooding,
    /// Our clock is this far ahead of the peers'.
    ClockSkew(i64),
    TooFewDialled,
    NoEcho,
}

/// What a notice says. One that quotes a `text` also covers the `others` that follow it.
pub(super) enum News {
    Pending {
        text: String,
        others: usize,
        reason: Reason,
        forecast: Option<Forecast>,
    },
    Delivered {
        text: String,
        others: usize,
    },
    DeliveredAfterAll {
        text: String,
    },
    LeftBeforeCancel(MsgId),
    Failed {
        msgid: MsgId,
        text: String,
        others: usize,
        reason: Reason,
    },
    /// So many messages were cancelled.
    KeyForgotten(u64),
    Unconfirmed(Doubt),
    ConfirmedAgain,
}
