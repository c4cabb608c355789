//! Sends a message again until its reader's node has it, and gives up in the end.

use std::collections::{BTreeMap, BTreeSet};

use darkirc_core::event_graph::SLOT_MS;
use darkirc_core::kvdb::StoreError;

use super::Graph;
use super::ledger::{Awaiting, Ledger};
use crate::delivery::receipt::{PATIENCE_DAYS, Receipt, Wait};
use crate::delivery::record::{Failure, Record};
use crate::delivery::{Fingerprint, MsgId};

const DAY_MS: u64 = 24 * SLOT_MS;
/// The first wait, in units of `retry_secs`. It then doubles.
const FIRST_WAIT_RETRIES: u64 = 120;
/// Under the network's day, so that a reader finds a copy whenever they come.
const LONGEST_WAIT_MS: u64 = 20 * SLOT_MS;
/// The waits go by the wall clock, since they outlast restarts. It is looked at this often.
const SCAN_MS: u64 = 10_000;
const HURRIED_SCAN_MS: u64 = 250;

pub(super) struct Resender {
    first_wait_ms: u64,
    /// These go again as soon as their present event is out.
    hurried: BTreeSet<MsgId>,
    scan_ms: u64,
}

impl Resender {
    pub fn new(retry_ms: u64) -> Self {
        let first_wait_ms = retry_ms.saturating_mul(FIRST_WAIT_RETRIES);
        Self { first_wait_ms, hurried: BTreeSet::new(), scan_ms: 0 }
    }

    pub fn hurry(&mut self, msgids: impl IntoIterator<Item = MsgId>) {
        self.hurried.extend(msgids);
        self.scan_ms = 0;
    }

    /// Returns when to come back.
    pub fn poll(&mut self, ledger: &mut Ledger, graph: &mut dyn Graph) -> Result<u64, StoreError> {
        let now = graph.engine().now();
        self.hurried.retain(|msgid| ledger.awaited.get(msgid).is_some_and(|it| !it.has_failed));
        // Before the sync, a receipt may be waiting on the network.
        if ledger.awaited.is_empty() || !graph.engine().is_synced() {
            return Ok(u64::MAX);
        } else if now.mono_ms < self.scan_ms {
            return Ok(self.scan_ms);
        }
        let mut by_reader = BTreeMap::<Fingerprint, Vec<Awaiting>>::new();
        for awaiting in ledger.awaited.values().filter(|it| it.is_out) {
            by_reader.entry(awaiting.reader).or_default().push(*awaiting);
        }
        for messages in by_reader.into_values() {
            self.tend(ledger, graph, messages)?;
        }
        self.scan_ms =
            now.mono_ms + if self.hurried.is_empty() { SCAN_MS } else { HURRIED_SCAN_MS };
        Ok(self.scan_ms)
    }

    /// One reader's messages go again together, so that they keep their order.
    fn tend(
        &mut self,
        ledger: &mut Ledger,
        graph: &mut dyn Graph,
        messages: Vec<Awaiting>,
    ) -> Result<(), StoreError> {
        let wall_ms = graph.engine().now().wall_ms;
        let age_ms = |wait: Wait| wall_ms.saturating_sub(wait.since_ms);
        let is_overdue = |wait| age_ms(wait) >= PATIENCE_DAYS * DAY_MS;
        let oldest =
            messages.iter().map(|it| it.wait).find(|&it| it.is_expected && !is_overdue(it));
        let is_due = oldest.is_some_and(|it| wall_ms.abs_diff(it.sent_ms) >= self.wait_ms(it));
        let (mut changes, mut overdue) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for &Awaiting { key, wait, .. } in &messages {
            let is_hurried = self.hurried.contains(&key.msgid);
            // Without receipts it is kept only in case the session has to be renewed.
            let is_over = if wait.is_expected { is_overdue(wait) } else { age_ms(wait) >= DAY_MS };
            if !(is_over || is_hurried || (is_due && wait.is_expected)) {
                continue;
            }
            let Some(record) = ledger.get(key)? else { continue };
            let Receipt::Awaited(words, _) = record.receipt.clone() else { continue };
            if is_over && wait.is_expected {
                overdue.entry(record.conversation.clone()).or_default().push(record);
            } else if is_over {
                changes.push(Record { receipt: Receipt::Unasked, ..record });
            } else {
                let resends = wait.resends.saturating_add(u32::from(!is_hurried));
                let [earlier, next] = ledger.renewal(&record, &words, 0, wall_ms)?;
                let receipt = Receipt::Awaited(words, Wait { sent_ms: wall_ms, resends, ..wait });
                changes.extend([earlier, Record { receipt, ..next }]);
            }
        }
        if !changes.is_empty() {
            ledger.commit(graph.engine(), changes)?;
        }
        for message in messages {
            self.hurried.remove(&message.key.msgid);
        }
        for run in overdue.into_values() {
            ledger.fail(graph, &run, Failure::NotReceived)?;
        }
        Ok(())
    }

    fn wait_ms(&self, wait: Wait) -> u64 {
        self.first_wait_ms.saturating_mul(2u64.saturating_pow(wait.resends)).min(LONGEST_WAIT_MS)
    }
}
