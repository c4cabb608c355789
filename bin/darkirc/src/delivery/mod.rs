//! Sees every accepted message through to delivery, or to a failure that its author is told of.
//!
//! The [`Outbox`] makes every decision and has no sockets, timers or threads. [`Delivery`] runs it
//! in a node.

mod idempotency;
mod limiter;
mod message;
mod migration;
mod milestone;
mod monitor;
mod msgid;
mod notices;
mod outbox;
mod policy;
mod reason;
mod receipt;
mod record;
mod relation;
mod report;
mod selection;
mod service;
mod settings;
mod stored;
#[cfg(test)]
mod tests;
mod tracker;
mod wording;

pub(crate) use idempotency::{EarlierUse, Idempotency};
pub use limiter::{Permit, Prover, RateLimiter, Refusal, Slots};
pub use message::{Composer, Fingerprint, Label, Particulars, Submission};
pub(crate) use milestone::{Milestone, Standing};
pub use monitor::{Delivery, Parts};
pub use msgid::MsgId;
pub use notices::Notice;
pub(crate) use notices::{ANYBODY, BOT};
pub use outbox::{Accepted, Graph, Outbox, ProofJob, SubmitError, Undelivered};
pub(crate) use receipt::{Errand, Receipts, Terms};
pub(crate) use record::{Fate, Outbound};
pub use record::{Record, State};
pub use relation::RelationKind;
pub(crate) use relation::{IdPrefix, Parent, Relation, id_prefix};
pub use report::{FullReport, Report};
pub use settings::{SendMode, Settings};
pub use tracker::TREE;
pub(crate) use wording::{clock_skew, count, quote, span};
