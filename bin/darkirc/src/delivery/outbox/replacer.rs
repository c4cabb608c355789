//! Makes anew the unconfirmed messages whose events the datastore has lost.
//!
//! The node can no longer offer such an event, and the peers that said `Has` may have lied.

use std::collections::VecDeque;
use std::ops::Range;

use darkirc_core::event_graph::Engine;
use darkirc_core::kvdb::StoreError;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::ledger::{Ledger, Unconfirmed};
use crate::delivery::record::Key;

/// How long peers have to bring an event back, which spares readers on 0.5.1 a second copy. It is
/// random, or a peer could tell whose message it is from when the node connected.
const REFETCH_MS: Range<u64> = 120_000..360_000;

pub(super) struct Replacer {
    /// The records whose events were not in the graph at the start, oldest first.
    lost: VecDeque<Key>,
    /// The end of the wait, which starts again if the node is left without peers.
    due_ms: Option<u64>,
}

impl Replacer {
    pub fn new(ledger: &Ledger, engine: &Engine) -> Self {
        let lost = ledger.unconfirmed.values().filter(|message| is_lost(engine, message));
        Self { lost: lost.map(|message| message.key).collect(), due_ms: None }
    }

    /// Returns the monotonic time at which it next has something to do.
    pub fn poll(&mut self, ledger: &mut Ledger, engine: &mut Engine) -> Result<u64, StoreError> {
        if self.lost.is_empty() || !engine.is_synced() || engine.connection_count() == 0 {
            self.due_ms = None;
            return Ok(u64::MAX);
        }
        let now = engine.now();
        let due_ms = *self.due_ms.get_or_insert_with(|| {
            let wait_ms = StdRng::from_seed(engine.draw_seed()).gen_range(REFETCH_MS);
            now.mono_ms.saturating_add(wait_ms)
        });
        if now.mono_ms < due_ms {
            return Ok(due_ms);
        }
        while let Some(&key) = self.lost.front() {
            let message = ledger.unconfirmed.get(&key.msgid);
            if message.is_some_and(|it| it.key == key && is_lost(engine, it))
                && let Some(record) = ledger.get(key)?
                && let Some(words) = record.words()
            {
                let renewal = ledger.renewal(&record, words, record.attempts, now.wall_ms)?;
                ledger.commit(engine, renewal.into())?;
            }
            self.lost.pop_front();
        }
        Ok(u64::MAX)
    }
}

/// Peers are not asked for a slot that is not compared, so they may well hold the events of that.
fn is_lost(engine: &Engine, message: &Unconfirmed) -> bool {
    !engine.holds(&message.link.id) && engine.compares(message.link.slot)
}
