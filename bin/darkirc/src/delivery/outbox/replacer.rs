//! Makes anew the unconfirmed messages whose events the datastore has lost.
//!
//! The node can no longer offer such an event, and the peers that said `Has` may have lied.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use darkirc_core::event_graph::{Engine, Slot};
use darkirc_core::kvdb::StoreError;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::ledger::Ledger;
use crate::delivery::record::{Conversation, Key};

/// How long peers have to bring an event back, which spares readers on 0.5.1 a second copy. It is drawn
/// for each conversation, or the time would link the messages to each other and to a connection.
const REFETCH_MS: Range<u64> = 120_000..360_000;
/// The most records of a conversation that are looked at in one poll.
const BATCH: usize = 256;

/// One conversation's records whose events were not in the graph at the start.
#[derive(Default)]
struct Lost {
    /// Oldest first.
    keys: VecDeque<Key>,
    newest_slot: Option<Slot>,
    due_ms: Option<u64>,
}

pub(super) struct Replacer(BTreeMap<Conversation, Lost>);

impl Replacer {
    pub fn open(ledger: &Ledger, engine: &Engine) -> Result<Self, StoreError> {
        let mut conversations = BTreeMap::<_, Lost>::new();
        for message in ledger.unconfirmed.values().filter(|it| !engine.holds(&it.link.id)) {
            if let Some(record) = ledger.get(message.key)? {
                let lost = conversations.entry(record.conversation).or_default();
                lost.keys.push_back(message.key);
                lost.newest_slot = lost.newest_slot.max(Some(message.link.slot));
            }
        }
        Ok(Self(conversations))
    }

    /// Returns the monotonic time at which it next has something to do.
    pub fn poll(&mut self, ledger: &mut Ledger, engine: &mut Engine) -> Result<u64, StoreError> {
        if self.0.is_empty() {
            return Ok(u64::MAX);
        }
        let (now_ms, can_refetch) = (engine.now().mono_ms, can_refetch(engine));
        for lost in self.0.values_mut() {
            let is_clock_behind = lost.newest_slot > Some(engine.open_slot());
            if !can_refetch || is_clock_behind {
                lost.due_ms = None;
                continue;
            }
            let draw = || now_ms + StdRng::from_seed(engine.draw_seed()).gen_range(REFETCH_MS);
            if *lost.due_ms.get_or_insert_with(draw) > now_ms {
                continue;
            }
            for _ in 0..BATCH {
                let Some(&key) = lost.keys.front() else { break };
                replace_if_lost(ledger, engine, key)?;
                lost.keys.pop_front();
            }
        }
        self.0.retain(|_, lost| !lost.keys.is_empty());
        Ok(self.0.values().filter_map(|lost| lost.due_ms).min().unwrap_or(u64::MAX))
    }
}

/// Whether an event that a peer holds would come back by itself.
fn can_refetch(engine: &Engine) -> bool {
    engine.is_synced() && engine.connection_count() > 0 && engine.shortage().is_none()
}

fn replace_if_lost(ledger: &mut Ledger, engine: &mut Engine, key: Key) -> Result<(), StoreError> {
    let Some(message) = ledger.unconfirmed.get(&key.msgid).filter(|it| it.key == key) else {
        return Ok(());
    };
    // Peers are not asked for a slot that is not compared, so they may well hold its events.
    if engine.holds(&message.link.id) || !engine.compares(message.link.slot) {
        return Ok(());
    }
    let Some(record) = ledger.get(key)?.filter(|it| !it.is_received()) else { return Ok(()) };
    let Some(words) = record.words() else { return Ok(()) };
    let renewal = ledger.renewal(&record, words, record.attempts, engine.now().wall_ms)?;
    ledger.commit(engine, renewal.into()).map(drop)
}
