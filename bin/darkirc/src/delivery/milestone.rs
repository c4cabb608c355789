//! How far a message has come, for those who wait for it.

use serde::{Deserialize, Serialize};

use super::FullReport;
use super::record::{Record, State};

/// What can be waited for. Each includes those before it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Milestone {
    /// A peer says that it holds the message
    Delivered,
    /// A peer that was never given the message has it
    Confirmed,
    /// The node of an invited contact has it
    Received,
}

/// Where a message stands.
pub(crate) struct Standing {
    /// Of its current generation.
    pub report: FullReport,
    pub reached: Option<Milestone>,
}

impl Standing {
    pub(super) fn of(record: &Record) -> Self {
        // One that is being sent again for want of a receipt has been delivered before.
        let is_resent = record.state().is_open() && record.delivered_ms.is_some();
        let reached = if record.is_received() {
            Some(Milestone::Received)
        } else if record.is_confirmed() {
            Some(Milestone::Confirmed)
        } else {
            (record.state() == State::Delivered || is_resent).then_some(Milestone::Delivered)
        };
        Self { report: record.full_report(), reached }
    }

    /// Whether the node has stopped sending it.
    pub fn is_given_up(&self) -> bool {
        matches!(self.report.report.state, State::Failed | State::Cancelled)
            && !self.report.received
    }
}
