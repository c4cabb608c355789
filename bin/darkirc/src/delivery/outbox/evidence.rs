//! What the engine's evidence means for the records.

use std::collections::{BTreeMap, BTreeSet};

use darkirc_core::event_graph::{Engine, EventId, Evidence, Finding, PeerId, Slot};
use darkirc_core::kvdb::StoreError;

use super::Graph;
use super::courier::Courier;
use super::ledger::Ledger;
use crate::delivery::reason::News;
use crate::delivery::record::{Key, Record, Stage};
use crate::delivery::{MsgId, Settings};

/// How many records are changed in one write.
const BATCH: usize = 256;

/// The good news about one event that has yet to be written.
#[derive(Clone, Copy, Default)]
struct Gains {
    holders: u32,
    has_returned: bool,
    is_confirmed: bool,
}

/// For each event of a closed slot, the peers that lacked it, and whether each had claimed to
/// hold it.
#[derive(Default)]
pub(super) struct Lacks(BTreeMap<EventId, BTreeMap<PeerId, bool>>);

impl Lacks {
    pub fn of(&self, id: &EventId) -> impl Iterator<Item = PeerId> {
        self.0.get(id).into_iter().flat_map(BTreeMap::keys).copied()
    }
}

#[derive(Default)]
pub(super) struct Assessor {
    /// By message and generation, which is the order in which they were typed.
    gains: BTreeMap<(MsgId, u32), Gains>,
    pub lacks: Lacks,
    /// The messages for which there is a new lack.
    lacked: BTreeSet<MsgId>,
    /// Messages first delivered before this slot have been let go.
    expired_before: Option<Slot>,
}

impl Assessor {
    /// Takes the engine's evidence. This writes nothing, so the engine's queue is emptied even while
    /// the disk fails.
    pub fn collect(&mut self, engine: &mut Engine, ledger: &Ledger, courier: &mut Courier) {
        for Evidence { id, finding, .. } in engine.take_evidence() {
            let Some(&Key { msgid, generation }) = ledger.watched.get(&id) else { continue };
            match finding {
                Finding::Refused(peer, reason) => {
                    if let Some(record) = ledger.unsent(msgid)
                        && record.key.generation == generation
                    {
                        courier.on_refusal(record, peer, reason);
                    }
                }
                Finding::Lacked { peer, had_claimed } => {
                    self.lacks.0.entry(id).or_default().entry(peer).or_insert(had_claimed);
                    self.lacked.insert(msgid);
                }
                gain => {
                    let gains = self.gains.entry((msgid, generation)).or_default();
                    if let Finding::Held(count) = gain {
                        gains.holders = count;
                    }
                    gains.has_returned |= gain == Finding::Returned;
                    gains.is_confirmed |= gain == Finding::Confirmed;
                }
            }
        }
    }

    /// Writes the good news into the records.
    pub fn apply(&mut self, ledger: &mut Ledger, graph: &mut dyn Graph) -> Result<(), StoreError> {
        while !self.gains.is_empty() {
            let wall_ms = graph.engine().now().wall_ms;
            let batch: Vec<_> =
                self.gains.iter().take(BATCH).map(|(&key, &it)| (key, it)).collect();
            let mut changed = Vec::new();
            let mut late = Vec::new();
            for &((msgid, generation), gains) in &batch {
                let Some(record) = ledger.peek(Key { msgid, generation })? else { continue };
                match with_gains(&record, gains, wall_ms) {
                    Some(next) if next == *record => {}
                    Some(next) => changed.push(next),
                    None => late.push((record.key, gains)),
                }
            }
            if !changed.is_empty() {
                ledger.commit(graph.engine(), changed)?;
            }
            for (key, gains) in late {
                deliver_late(ledger, graph, key, gains)?;
            }
            for (key, _) in &batch {
                self.gains.remove(key);
            }
        }
        Ok(())
    }

    /// Makes anew the unconfirmed messages that a dialled peer lacks every generation of.
    pub fn recreate_lacked(
        &mut self,
        ledger: &mut Ledger,
        engine: &mut Engine,
        settings: &Settings,
    ) -> Result<(), StoreError> {
        if self.lacked.is_empty() {
            return Ok(());
        }
        let peers = engine.neighbours();
        self.lacks.0.retain(|id, lacking| {
            lacking.retain(|lacker, _| peers.iter().any(|peer| peer.id == *lacker));
            !lacking.is_empty() && ledger.watched.contains_key(id)
        });
        let dialled: Vec<_> = peers.iter().filter(|it| it.is_dialled).map(|it| it.id).collect();
        while let Some(&msgid) = self.lacked.first() {
            if let Some(record) =
                self.record_to_recreate(ledger, engine, msgid, &dialled, settings)?
                && let Some(words) = record.words()
            {
                let attempts = record.attempts.saturating_add(1);
                let renewal = ledger.renewal(&record, words, attempts, engine.now().wall_ms)?;
                ledger.commit(engine, renewal.into())?;
            }
            self.lacked.remove(&msgid);
        }
        Ok(())
    }

    /// Lets go of the unconfirmed messages whose history has expired.
    pub fn expire(&mut self, ledger: &mut Ledger, engine: &mut Engine) -> Result<(), StoreError> {
        let oldest = engine.oldest_slot();
        if self.expired_before == Some(oldest) {
            return Ok(());
        }
        let expired = ledger.unconfirmed.values().filter(|message| message.delivered_in < oldest);
        for batch in expired.copied().collect::<Vec<_>>().chunks(BATCH) {
            let mut settled = Vec::new();
            for message in batch {
                let stage = Stage::Settled { link: message.link, is_confirmed: false };
                // Its time stays, so that it is pruned with its event.
                settled.extend(ledger.get(message.key)?.map(|it| it.at(stage, it.updated_ms)));
            }
            ledger.commit(engine, settled)?;
        }
        self.expired_before = Some(oldest);
        Ok(())
    }

    /// The message's record, if it is neither confirmed nor received, and one of the `dialled` peers
    /// lacks it. A peer that claimed to hold it and has dropped it is heeded only while attempts are
    /// left, or it could make us repeat the message every hour.
    fn record_to_recreate(
        &self,
        ledger: &Ledger,
        engine: &Engine,
        msgid: MsgId,
        dialled: &[PeerId],
        settings: &Settings,
    ) -> Result<Option<Record>, StoreError> {
        let Some(message) = ledger.unconfirmed.get(&msgid) else { return Ok(None) };
        let Some(lacking) = self.lacks.0.get(&message.link.id) else { return Ok(None) };
        let is_closed = message.link.slot < engine.open_slot();
        if !is_closed || !lacking.keys().any(|peer| dialled.contains(peer)) {
            return Ok(None);
        }
        let generations = ledger.tracker.generations(msgid)?;
        let current = generations.iter().find(|it| it.key == message.key);
        let Some(record) = current.filter(|it| !it.is_received()) else {
            return Ok(None);
        };
        // Only generations in our graph count: repair would have brought any other that a peer held.
        let returned =
            || generations.iter().filter_map(Record::link).filter(|it| engine.holds(&it.id));
        let lacks_all = |peer: PeerId| {
            let lacks = |id| self.lacks.of(&id).any(|lacker| lacker == peer);
            returned().all(|link| lacks(link.id) || !engine.compares(link.slot))
        };
        let is_needed = lacking.iter().any(|(&peer, &had_claimed)| {
            let is_heeded = !had_claimed || record.attempts < settings.max_attempts;
            dialled.contains(&peer) && is_heeded && lacks_all(peer)
        });
        Ok(is_needed.then(|| record.clone()))
    }
}

/// `record` with its gains, or `None` if it had been given up.
fn with_gains(record: &Record, gains: Gains, wall_ms: u64) -> Option<Record> {
    let mut next = match &record.stage {
        Stage::Outside(_, link, _) | Stage::Unconfirmed(_, link) if gains.is_confirmed => {
            record.at(Stage::Settled { link: *link, is_confirmed: true }, wall_ms)
        }
        Stage::Outside(words, link, _) if gains.has_returned => {
            record.at(Stage::Unconfirmed(words.clone(), *link), wall_ms)
        }
        Stage::Outside(..) | Stage::Unconfirmed(..) => record.clone(),
        _ => return None,
    };
    next.holders = record.holders.max(gains.holders).max(1);
    next.delivered_ms.get_or_insert(wall_ms);
    next.announced = false;
    Some(next)
}

/// Evidence for a generation that was given up delivers the message, unless another has done that.
fn deliver_late(
    ledger: &mut Ledger,
    graph: &mut dyn Graph,
    key: Key,
    gains: Gains,
) -> Result<(), StoreError> {
    let Some(held) = ledger.get(key)? else { return Ok(()) };
    let Some(mut current) = ledger.tracker.current(key.msgid)? else { return Ok(()) };
    let is_first_evidence = held.delivered_ms.or(current.delivered_ms).is_none();
    // Only an event in the graph can take over from one that is still being sent, or has failed.
    let is_news = match current.stage {
        Stage::Cancelled { .. } => is_first_evidence,
        Stage::Failed { .. } => gains.has_returned && (is_first_evidence || current.key == key),
        _ => gains.has_returned && is_first_evidence,
    };
    let Some(link) = held.link().filter(|_| is_news) else { return Ok(()) };
    if requeue_ahead_of(ledger, graph, &current, link.slot)? {
        current = ledger.tracker.current(key.msgid)?.unwrap_or(current);
    }
    let wall_ms = graph.engine().now().wall_ms;
    let stage = match current.words().filter(|_| !gains.is_confirmed) {
        Some(words) => Stage::Unconfirmed(words.clone(), link),
        None => Stage::Settled { link, is_confirmed: gains.is_confirmed },
    };
    let mut changes = Vec::new();
    if current.key != key {
        let replaced = Stage::Superseded { link: current.link(), by: Some(link.id) };
        changes.push(current.at(replaced, wall_ms));
    }
    changes.push(Record {
        holders: gains.holders.max(1),
        delivered_ms: Some(wall_ms),
        position: current.position,
        receipt: current.receipt.clone(),
        announced: false,
        ..held.at(stage, wall_ms)
    });
    let news = match current.stage {
        Stage::Failed { .. } => Some(News::DeliveredAfterAll { text: current.text().to_owned() }),
        Stage::Cancelled { .. } => Some(News::LeftBeforeCancel(key.msgid)),
        _ => None,
    };
    ledger.end(graph, &current, changes, news)
}

/// Queues a conversation's waiting events again if older messages wait ahead of `current`, and tells
/// whether it did. They do not descend from the event in `slot` that replaces `current`, so a new
/// message that followed them could overtake that event.
fn requeue_ahead_of(
    ledger: &mut Ledger,
    graph: &mut dyn Graph,
    current: &Record,
    slot: Slot,
) -> Result<bool, StoreError> {
    let Some(oldest) = ledger.oldest_outside(&current.conversation).cloned() else {
        return Ok(false);
    };
    let Stage::Outside(words, link, _) = &oldest.stage else { return Ok(false) };
    let is_waiting = ledger.unsent(current.key.msgid).is_some();
    if !is_waiting || link.slot != slot || oldest.position >= current.position {
        return Ok(false);
    }
    let renewal = ledger.renewal(&oldest, words, oldest.attempts, graph.engine().now().wall_ms)?;
    ledger.end(graph, &oldest, renewal.into(), None)?;
    Ok(true)
}
