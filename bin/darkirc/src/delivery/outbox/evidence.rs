//! Closing messages that a peer is known to hold.

use std::collections::{HashMap, VecDeque};

use darkirc_core::event_graph::proto::{EventPutResult, EventPutStatus};
use darkirc_core::event_graph::{EventId, PeerId};
use darkirc_core::kvdb::StoreError;

use super::{Graph, Outbox};
use crate::delivery::policy::Answer;
use crate::delivery::record::{Key, Record, State};

/// For how many delivered events further holders are still counted.
const RECENT_EVENTS: usize = 1024;
/// A peer that keeps reconnecting is a new holder each time.
const MAX_HOLDERS: usize = 64;

/// Who holds each recently delivered event. It is never stored.
#[derive(Default)]
pub(super) struct Holders {
    peers: HashMap<EventId, Vec<PeerId>>,
    order: VecDeque<EventId>,
}

impl Outbox {
    /// Whether a status for this event could change anything.
    pub fn tracks(&self, id: &EventId) -> bool {
        self.tracked.contains_key(id)
    }

    /// Takes a peer's status for any event.
    pub fn on_status(&mut self, graph: &mut dyn Graph, peer: PeerId, status: EventPutStatus) {
        match status.result {
            EventPutResult::Has { .. } => self.on_evidence(graph, status.id, Some(peer)),
            EventPutResult::Nack { reason } if self.tracks(&status.id) => {
                self.awaited.retain(|&awaited| awaited != peer);
                if self.scheduled == Some(status.id) {
                    self.schedule.answered(
                        peer,
                        Answer::Nack(reason),
                        graph.engine().now().mono_ms,
                    );
                }
            }
            EventPutResult::Nack { .. } => {}
        }
    }

    /// Asks the graph about every tracked event. It makes up for signals that were lost.
    pub fn rescan(&mut self, graph: &mut dyn Graph) {
        let mut keys: Vec<_> = self.tracked.values().copied().collect();
        keys.sort_by_key(|key| key.to_bytes());
        for key in keys {
            let link = self.tracker.get(key).ok().flatten().and_then(|record| record.link);
            if let Some(link) = link.filter(|&link| graph.engine().is_witnessed(link)) {
                self.on_evidence(graph, link.id, None);
            }
        }
        self.prompt(graph.engine());
    }

    /// Closes the oldest pending messages whose evidence the graph has, so that nothing is
    /// decided while its signal is still on the way.
    pub(super) fn close_witnessed(&mut self, graph: &mut dyn Graph) -> Result<(), StoreError> {
        while let Some(Record { key, link: Some(link), .. }) = self.pending.values().next()
            && graph.engine().is_witnessed(*link)
        {
            self.deliver(graph, *key, link.id, None)?;
        }
        Ok(())
    }

    pub(super) fn on_evidence(&mut self, graph: &mut dyn Graph, id: EventId, peer: Option<PeerId>) {
        if let Some(&key) = self.tracked.get(&id) {
            let result = self.deliver(graph, key, id, peer);
            self.survive(graph, result);
        }
    }

    fn deliver(
        &mut self,
        graph: &mut dyn Graph,
        key: Key,
        id: EventId,
        peer: Option<PeerId>,
    ) -> Result<(), StoreError> {
        let mut peers = self.holders.peers.get(&id).cloned().unwrap_or_default();
        let is_new = |peer: &PeerId| !peers.contains(peer) && peers.len() < MAX_HOLDERS;
        peers.extend(peer.filter(is_new));
        let holders = peers.len().max(1) as u32;
        let record = match self.pending.get(&key.msgid.0).filter(|record| record.key == key) {
            Some(record) => record.clone(),
            None => self
                .tracker
                .get(key)?
                .ok_or_else(|| StoreError::Failed("an outbound record has vanished".into()))?,
        };
        if record.state != State::Delivered {
            self.close_as_delivered(graph, &record, holders)?;
        } else if holders > record.holders {
            self.commit(vec![Record { holders, ..record }])?;
        }
        if self.holders.peers.insert(id, peers).is_none() {
            self.holders.order.push_back(id);
        }
        if self.holders.order.len() > RECENT_EVENTS
            && let Some(oldest) = self.holders.order.pop_front()
        {
            self.holders.peers.remove(&oldest);
            self.tracked.remove(&oldest);
        }
        Ok(())
    }

    /// Evidence for any generation closes the message, whatever had become of it.
    fn close_as_delivered(
        &mut self,
        graph: &mut dyn Graph,
        held: &Record,
        holders: u32,
    ) -> Result<(), StoreError> {
        let wall_ms = graph.engine().now().wall_ms;
        let latest = match held.state {
            State::Superseded => self.tracker.latest(held.key.msgid)?,
            _ => None,
        };
        let current = latest.as_ref().unwrap_or(held);
        let Some(link) = held.link else { return Ok(()) };
        let is_settled = matches!(current.state, State::Delivered | State::Superseded);
        let is_replaced = current.key != held.key && !is_settled;
        let is_out = is_replaced
            && current.state == State::Pending
            && self.unpublished.iter().all(|event| event.position != current.position);
        // Anyone can read an old generation's id in a trailer, and claim it to see who reacts. So
        // until the event itself comes back, nothing that a peer can see may change.
        let is_mere_claim =
            (is_settled || held.superseded_by.is_some()) && !graph.engine().is_witnessed(link);
        if is_mere_claim && is_settled {
            return Ok(());
        }
        // If later messages are built on it they need it to stay, and readers hide the repeat.
        let stays =
            is_out && (is_mere_claim || self.pending.range(current.position..).nth(1).is_some());
        let withdrawn = is_mere_claim && held.withdrawn;
        let mut records =
            vec![Record { holders, withdrawn, ..held.closed(State::Delivered, wall_ms) }];
        if is_replaced {
            let closed = current.closed(State::Superseded, wall_ms);
            records.push(Record {
                superseded_by: held.event_id(),
                withdrawn: closed.withdrawn && !stays,
                ..closed
            });
        }
        self.tell_delivered(current, holders, wall_ms)?;
        if is_replaced && !stays {
            self.withdraw(graph, current, records)?;
        } else {
            self.commit(records)?;
        }
        self.telling.forget(current);
        self.cautious = false;
        if !is_mere_claim {
            for ancestor in graph.engine().witness(link).into_iter().filter(|&id| id != link.id) {
                self.on_evidence(graph, ancestor, None);
            }
        }
        Ok(())
    }
}
