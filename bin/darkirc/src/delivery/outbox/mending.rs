//! Puts the records in order after damage to the datastore.
//!
//! A crash loses only the last writes. Damage can lose one from the middle and keep those after it,
//! so that records from different moments lie side by side.

use darkirc_core::event_graph::{Engine, Link};
use darkirc_core::kvdb::StoreError;
use log::warn;

use super::Graph;
use super::ledger::{Lane, Ledger};
use crate::delivery::record::{Record, Stage, State};

/// Sorts out the records as they are loaded, by message and generation.
#[derive(Default)]
pub(super) struct Loader {
    /// The newest generation so far of the last message that is not superseded.
    current: Option<Record>,
    outdated: Vec<Record>,
}

impl Loader {
    /// Takes a record, and gives back one whose state is now sure. Of two generations that both
    /// stand for a message, the write that superseded the earlier was lost.
    pub fn sort(&mut self, record: Record) -> Option<Record> {
        if record.state() == State::Superseded {
            return Some(record);
        }
        let msgid = record.key.msgid;
        let earlier = self.current.replace(record)?;
        if earlier.key.msgid != msgid {
            return Some(earlier);
        }
        let superseded = earlier.superseded(earlier.updated_ms);
        self.outdated.push(superseded.clone());
        Some(superseded)
    }

    /// The last record, and the work that is left.
    pub fn finish(self) -> (Option<Record>, Mending) {
        (self.current, Mending { outdated: self.outdated })
    }
}

/// What has to be written before the records can be relied on. That can wait for a full disk, which
/// must not keep the node from starting.
pub(super) struct Mending {
    outdated: Vec<Record>,
}

impl Mending {
    /// Supersedes the outdated generations, and queues again the lanes whose chains are broken.
    pub fn apply(&self, ledger: &mut Ledger, graph: &mut dyn Graph) -> Result<(), StoreError> {
        let engine = graph.engine();
        let (mut changes, mut withdrawn) = (self.outdated.clone(), Vec::new());
        for lane in ledger.lanes.values() {
            let waiting = waiting(ledger, engine, lane);
            if waiting.is_sorted_by(|(earlier, _), (later, _)| builds_on(later, earlier)) {
                continue;
            }
            for (record, link) in waiting {
                let Some(words) = record.words() else { continue };
                changes.extend(ledger.renewal(
                    record,
                    words,
                    record.attempts,
                    engine.now().wall_ms,
                )?);
                withdrawn.push(link);
            }
        }
        if changes.is_empty() {
            return Ok(());
        }
        ledger.commit(engine, changes)?;
        warn!("The records of some undelivered messages did not agree, and have been mended");
        for link in withdrawn {
            graph.withdraw(link);
        }
        Ok(())
    }
}

/// A lane's records whose events the graph lacks, by layer. Evidence is on its way for the others.
fn waiting<'a>(ledger: &'a Ledger, engine: &Engine, lane: &Lane) -> Vec<(&'a Record, Link)> {
    let records = lane.outside.iter().filter_map(|(_, msgid)| ledger.unsent(*msgid));
    let linked = records.filter_map(|record| Some((record, record.link()?)));
    linked.filter(|(_, link)| !engine.holds(&link.id)).collect()
}

fn builds_on(later: &Record, earlier: &Record) -> bool {
    match (&later.stage, earlier.link()) {
        (Stage::Outside(.., event), Some(link)) => {
            event.put.event.header.parents.contains(&link.id)
        }
        _ => false,
    }
}
