//! Tells clients what the node is doing.

use darkirc_core::event_graph::Status;

use crate::delivery::clock_skew;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Phase {
    Connecting { trouble: Option<String> },
    Syncing { done: u32, of: u32 },
    Ready,
    Alone { had_peers: bool, trouble: Option<String> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Condition {
    phase: Phase,
    /// How far the clock was ahead of the last peers', if that matters. It outlasts the peers, which
    /// may have left because of it.
    skew_ms: Option<i64>,
}

impl Default for Condition {
    fn default() -> Self {
        Self { phase: Phase::Connecting { trouble: None }, skew_ms: None }
    }
}

impl Condition {
    /// The condition that follows this one.
    pub fn next(&self, status: &Status, trouble: impl FnOnce() -> Option<String>) -> Self {
        let had_peers = matches!(self.phase, Phase::Ready | Phase::Alone { had_peers: true, .. });
        let phase = match (status.synced, status.peers) {
            (false, 0) => Phase::Connecting { trouble: trouble() },
            (false, _) => Phase::Syncing { done: status.slots_synced, of: status.slots_to_sync },
            (true, 0) => Phase::Alone { had_peers, trouble: trouble() },
            (true, _) => Phase::Ready,
        };
        // Peers differ by some seconds, which is no news.
        let is_alike =
            |told_ms: i64| told_ms.abs_diff(status.clock_skew_ms) < told_ms.unsigned_abs() / 2;
        let skew_ms = match self.skew_ms {
            told_ms if status.peers == 0 => told_ms,
            Some(told_ms) if is_alike(told_ms) => Some(told_ms),
            _ => clock_skew(status.clock_skew_ms).map(|_| status.clock_skew_ms),
        };
        Self { phase, skew_ms }
    }

    pub fn describe(&self) -> String {
        let Some(skew) = self.skew_ms.and_then(clock_skew) else { return self.phase.describe() };
        let state =
            if self.phase == Phase::Ready { "Connected.".into() } else { self.phase.describe() };
        format!(
            "Check the system time: {skew}. Until it is right, you may not see what others write, \
             nor they what you write. {state}"
        )
    }
}

impl Phase {
    fn describe(&self) -> String {
        const MEANWHILE: &str = "What you write is kept, and sent when there is a peer.";
        let (state, trouble) = match self {
            Self::Connecting { trouble } => ("Connecting to the network.", trouble),
            Self::Alone { had_peers: true, trouble } => ("Lost all peers; reconnecting.", trouble),
            Self::Alone { had_peers: false, trouble } => ("No peers yet; connecting.", trouble),
            Self::Syncing { of: 0, .. } => return "Syncing history.".into(),
            Self::Syncing { done, of } => return format!("Syncing history: {done} of {of} hours."),
            Self::Ready => return "Ready: connected to the network, and synced.".into(),
        };
        match trouble {
            Some(trouble) => format!("{state} {}. {MEANWHILE}", trouble.trim_end_matches('.')),
            None => format!("{state} {MEANWHILE}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_clock_is_told_once_outlasts_the_peers_and_ends() {
        let (mut condition, mut told) = (Condition::default(), Vec::new());
        for (peers, clock_skew_ms) in [(1, -3_600_000), (2, -3_700_000), (0, 0), (1, 2000)] {
            let status = Status { synced: true, peers, clock_skew_ms, ..Status::default() };
            let next = condition.next(&status, || None);
            told.extend((next != condition).then(|| next.describe()));
            condition = next;
        }
        let says = |what| told.iter().map(|text| text.contains(what)).collect::<Vec<_>>();
        assert_eq!(says("your clock is 60 minutes behind"), [true, true, false]);
        assert_eq!(says("Lost all peers"), [false, true, false]);
        assert_eq!(says("Ready"), [false, false, true]);
    }
}
