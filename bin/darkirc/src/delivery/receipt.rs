//! What a record holds for a message whose reader gives receipts, and for one that nobody typed.

use super::idempotency::Idempotency;
use super::record::Words;
use super::relation::Relation;

/// For how long a receipt is waited for.
pub(super) const PATIENCE_DAYS: u64 = 30;

/// How the parts of a line are to be sent.
#[derive(Clone, Default)]
pub(crate) struct Terms {
    /// What the first part refers to.
    pub relation: Option<Relation>,
    pub receipts: Option<Receipts>,
    pub errand: Option<Errand>,
    /// It waits for an `fsync`, since a power cut could otherwise have its key used twice.
    pub steps_ratchet: bool,
    /// The key to store with the line. It must not have been used.
    pub idempotency: Option<Idempotency>,
}

/// The reader's receipts name a message by its token.
#[derive(Clone, Copy)]
pub(crate) struct Receipts {
    /// That of the first part. The others count up from it.
    pub first_token: u64,
    /// If the reader has switched receipts off, none is waited for.
    pub are_expected: bool,
}

/// A message that the node itself writes. It is never in the history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Errand {
    /// What the composer is to make. They hold no secret.
    pub bytes: Vec<u8>,
    /// No user is shown it, or told what becomes of it.
    pub is_quiet: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Receipt {
    Unasked,
    /// The words outlast confirmation, to be sent again.
    Awaited(Box<Words>, Wait),
    Received,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wait {
    pub is_expected: bool,
    pub since_ms: u64,
    /// When it was last sent, and how often that was for want of a receipt.
    pub sent_ms: u64,
    pub resends: u32,
}

impl Wait {
    pub fn new(is_expected: bool, wall_ms: u64) -> Self {
        Self { is_expected, since_ms: wall_ms, sent_ms: wall_ms, resends: 0 }
    }
}
