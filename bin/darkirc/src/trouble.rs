//! What IRC, the log and `node.status` say when the node cannot take in what others say, has found
//! its datastore damaged, or has lost its peers.

use std::sync::Arc;

use darkirc_core::clock::ClockPtr;
use darkirc_core::event_graph::{DagId, EventGraph, Shortage, Signal};
use darkirc_core::kvdb::{DAMAGED_DIRECTORY, Damage, Store, StoreError};
use log::{info, warn};
use smol::future::FutureExt;

use crate::timestamp::format_minute;

pub(crate) const OVER: &str =
    "The node is taking in messages again, and fetches those that peers still have.";
/// How many files or hours are named.
const MAX_NAMED: usize = 3;

/// Peers can start and end a shortage at will. One of theirs stands until it has been gone this long,
/// so that they cannot fill a client's window or the log with notices.
const HOLD_MS: u64 = 60_000;

/// The shortage that clients, or the log, were last told of.
#[derive(Default)]
pub(crate) struct Told {
    shortage: Option<Shortage>,
    held_until_ms: u64,
}

impl Told {
    /// Takes in what is `found` now, and returns whether there is news.
    pub fn update(&mut self, found: Option<Shortage>, mono_ms: u64) -> bool {
        let is_the_store = matches!(found, Some(Shortage::Store(_)));
        let is_news = found != self.shortage;
        if is_news && !is_the_store && mono_ms < self.held_until_ms {
            return false;
        }
        let is_from_peers = found.is_some() && !is_the_store;
        self.held_until_ms = if is_from_peers { mono_ms.saturating_add(HOLD_MS) } else { 0 };
        self.shortage = found;
        is_news
    }

    pub fn text(&self) -> Option<String> {
        self.shortage.as_ref().map(shortage)
    }
}

/// What the log has last been told.
#[derive(Default)]
pub(crate) struct Logged {
    shortage: Told,
    damage: Option<String>,
}

impl Logged {
    /// Logs what has changed.
    pub fn update(&mut self, graph: &EventGraph, store: &dyn Store, mono_ms: u64) {
        if self.shortage.update(find_shortage(graph, store), mono_ms) {
            match self.shortage.text() {
                Some(text) => warn!("{text}"),
                None => info!("{OVER}"),
            }
        }
        let found = store.damage().as_ref().map(damage);
        if let Some(text) = found.as_ref().filter(|_| found != self.damage) {
            warn!("{text}");
        }
        self.damage = found;
    }
}

/// Logs the loss of the last peer, and the return of one. Call it before the network starts.
pub(crate) fn log_isolation(graph: Arc<EventGraph>, clock: ClockPtr) -> impl Future<Output = ()> {
    let (signals, mut isolation) = (graph.signal_subscribe(), Isolation::default());
    let mut has_met_peer = false;
    async move {
        loop {
            let mono_ms = clock.now().mono_ms;
            match has_met_peer
                .then(|| isolation.update(graph.status().peers == 0, mono_ms))
                .flatten()
            {
                Some(true) => warn!("Lost every peer. What you write is kept until one is back"),
                Some(false) => info!("Connected to a peer again"),
                None => {}
            }
            let changed = async {
                while let Some(signal) = signals.receive().await {
                    has_met_peer |= matches!(signal, Signal::PeerUp(_));
                    if matches!(signal, Signal::PeerUp(_) | Signal::PeerDown(_)) {
                        break;
                    }
                }
            };
            let held_ms = Some(isolation.held_until_ms).filter(|&until_ms| until_ms > mono_ms);
            changed.or(clock.sleep_until(held_ms.unwrap_or(mono_ms.saturating_add(HOLD_MS)))).await;
        }
    }
}

/// Whether the log was last told that the node is alone. A peer can come and go at will, so a second
/// loss is told only once [`HOLD_MS`] has passed.
#[derive(Default)]
struct Isolation {
    is_alone: bool,
    held_until_ms: u64,
}

impl Isolation {
    /// Returns `is_alone`, if that is to be told now.
    fn update(&mut self, is_alone: bool, mono_ms: u64) -> Option<bool> {
        if is_alone == self.is_alone || (is_alone && mono_ms < self.held_until_ms) {
            return None;
        } else if is_alone {
            self.held_until_ms = mono_ms.saturating_add(HOLD_MS);
        }
        self.is_alone = is_alone;
        Some(is_alone)
    }
}

/// Why the node is not taking in all that others say, if it is not.
pub(crate) fn find_shortage(graph: &EventGraph, store: &dyn Store) -> Option<Shortage> {
    let failure = store.check_space().err().map(Shortage::Store);
    failure.or_else(|| graph.with_engine(|engine| engine.shortage()))
}

pub(crate) fn shortage(shortage: &Shortage) -> String {
    match shortage {
        Shortage::Store(StoreError::Full) => {
            "The disk is full, so you cannot send, and may not see what others write. Free some \
             space, and the node catches up by itself."
                .into()
        }
        Shortage::Store(why) => format!(
            "The datastore cannot be written ({why}), so you cannot send, and may not see what \
             others write. The node keeps trying, and then catches up by itself."
        ),
        Shortage::Full(DagId::Hour(slot)) => format!(
            "The hour from {} is full, so you do not see some of what others write in it. To take \
             more, raise memory_mib, disk_mib, or the limits in [event_graph].",
            format_minute(slot.start_ms())
        ),
        Shortage::Share(DagId::Hour(slot)) => format!(
            "A peer has more for the hour from {} than its share, so some of that is left out. It \
             is probably a flood, and other chat goes on.",
            format_minute(slot.start_ms())
        ),
        _ => "Peers have more events for the static DAG than the node takes. Chat goes on.".into(),
    }
}

pub(crate) fn damage(damage: &Damage) -> String {
    let files = list(damage.files.iter().cloned().collect());
    let mut text = match damage.needs_restart {
        true => format!(
            "The datastore is damaged ({files}). Check the disk, and restart the node to repair it."
        ),
        false => {
            format!("The datastore was damaged ({files}), and has been repaired. Check the disk.")
        }
    };
    if let Some(since_ms) = damage.lost_since_ms {
        let what = match since_ms {
            0 => "Anything that was saved".into(),
            _ => format!("What was saved from {} on", format_minute(since_ms)),
        };
        text += &format!(
            " {what} may be gone: messages of yours that had not been delivered, private messages, \
             and contacts or secrets from KeyServ. Compare with your client's log, and send again \
             what /msg DeliveryServ STATUS does not list and your readers lack."
        );
    }
    if !damage.lost_events.is_empty() {
        let name = |&start_ms: &u64| match start_ms {
            u64::MAX => "the static DAG".into(),
            _ => format!("the hour from {}", format_minute(start_ms)),
        };
        let dags = list(damage.lost_events.iter().map(name).collect());
        text += &format!(" Events of {dags} are gone, and are fetched again if peers have them.");
    }
    if damage.lost_since_ms.is_none() && damage.lost_events.is_empty() {
        text += " Nothing was lost.";
    }
    if damage.is_kept_aside {
        text += &format!(" The damaged files are in its directory \"{DAMAGED_DIRECTORY}\".");
    }
    text
}

fn list(mut names: Vec<String>) -> String {
    if names.len() > MAX_NAMED {
        let more = names.split_off(MAX_NAMED).len();
        names.push(format!("{more} more"));
    }
    names.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLOOD: Option<Shortage> = Some(Shortage::Share(DagId::Static));
    const DISK: Option<Shortage> = Some(Shortage::Store(StoreError::Full));

    #[test]
    fn a_flood_that_comes_and_goes_is_told_once_and_its_end_once() {
        let mut told = Told::default();
        let flooding =
            (0..600u64).map(|second| (FLOOD.filter(|_| second.is_multiple_of(2)), second));
        let calm = (600..700).map(|second| (None, second));
        let news: Vec<u64> = flooding
            .chain(calm)
            .filter_map(|(found, second)| told.update(found, second * 1000).then_some(second))
            .collect();
        assert_eq!(news, [0, 658]);
    }

    #[test]
    fn a_peer_that_comes_and_goes_is_told_of_once_a_minute() {
        let mut isolation = Isolation::default();
        let told = |second: u64| {
            Some((second, isolation.update(second.is_multiple_of(2), second * 1000)?))
        };
        let news: Vec<_> = (0..100).filter_map(told).collect();
        assert_eq!(news, [(0, true), (1, false), (60, true), (61, false)]);
    }

    #[test]
    fn a_full_disk_and_its_end_are_told_at_once_even_in_a_flood() {
        let mut told = Told::default();
        assert_eq!(
            [FLOOD, DISK, DISK, None].map(|found| told.update(found, 0)),
            [true, true, false, true]
        );
    }
}
