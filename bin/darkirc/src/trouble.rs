//! What IRC, the log and `node.status` say when the node cannot take in what others say, or has found
//! its datastore damaged.

use darkirc_core::event_graph::{DagId, EventGraph, Shortage};
use darkirc_core::kvdb::{DAMAGED_DIRECTORY, Damage, Store, StoreError};
use log::{info, warn};

use crate::timestamp::format_minute;

pub(crate) const OVER: &str =
    "The node is taking in messages again, and fetches those that peers still have.";
/// How many files or hours are named.
const MAX_NAMED: usize = 3;

/// What the log has last been told.
#[derive(Default)]
pub(crate) struct Logged {
    shortage: Option<String>,
    damage: Option<String>,
}

impl Logged {
    /// Logs what has changed.
    pub fn update(&mut self, graph: &EventGraph, store: &dyn Store) {
        let now =
            Self { shortage: shortage(graph, store), damage: store.damage().as_ref().map(damage) };
        match &now.shortage {
            _ if now.shortage == self.shortage => {}
            Some(shortage) => warn!("{shortage}"),
            None => info!("{OVER}"),
        }
        if let Some(damage) = now.damage.as_ref().filter(|_| now.damage != self.damage) {
            warn!("{damage}");
        }
        *self = now;
    }
}

/// Why the node is not taking in all that others say, if it is not.
pub(crate) fn shortage(graph: &EventGraph, store: &dyn Store) -> Option<String> {
    let failure = store.check_space().err().map(Shortage::Store);
    Some(match failure.or_else(|| graph.with_engine(|engine| engine.shortage()))? {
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
    })
}

pub(crate) fn damage(damage: &Damage) -> String {
    let mut text = format!(
        "The datastore was damaged ({}), and has been repaired. Check the disk.",
        list(damage.files.iter().cloned().collect())
    );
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
