//! Tells clients what the node is doing.

use darkirc_core::event_graph::Status;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Connecting { trouble: Option<String> },
    Syncing { done: u32, of: u32 },
    Ready,
    Alone { had_peers: bool, trouble: Option<String> },
}

impl Phase {
    /// The phase that follows this one.
    pub fn next(&self, status: &Status, trouble: impl FnOnce() -> Option<String>) -> Self {
        let had_peers = matches!(self, Self::Ready | Self::Alone { had_peers: true, .. });
        match (status.synced, status.peers) {
            (false, 0) => Self::Connecting { trouble: trouble() },
            (false, _) => Self::Syncing { done: status.slots_synced, of: status.slots_to_sync },
            (true, 0) => Self::Alone { had_peers, trouble: trouble() },
            (true, _) => Self::Ready,
        }
    }

    pub fn describe(&self) -> String {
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
