//! Sending pending events again, and replacing or failing those that cannot arrive.

use darkirc_core::event_graph::{Engine, PeerId, Slot};
use darkirc_core::kvdb::StoreError;

use super::{Graph, Outbox};
use crate::delivery::policy::{Answer, Schedule, Trigger};
use crate::delivery::record::{Record, State};
use crate::delivery::wording;

/// An old event that has just become the oldest may have its evidence on the way.
const GRACE_MS: u64 = 1000;

impl Outbox {
    fn may_sweep(&self, engine: &Engine) -> bool {
        let is_published = |&position: &u64| {
            self.unpublished.front().is_none_or(|event| event.position > position)
        };
        engine.is_synced()
            && engine.connection_count() >= self.settings.min_peers.max(1)
            && self.pending.keys().next().is_some_and(is_published)
    }

    pub(super) fn on_peer_up(&mut self, graph: &mut dyn Graph, peer: PeerId) {
        if self.schedule.is_in_round() && self.may_sweep(graph.engine()) {
            self.rebroadcast(graph, Some(peer));
        } else {
            self.prompt(graph.engine());
        }
    }

    pub(super) fn on_peer_down(&mut self, peer: PeerId) {
        self.awaited.retain(|&awaited| awaited != peer);
        self.schedule.peer_left(peer);
    }

    /// Asks for a round now, unless a receipt may be on its way. Only an author sends an event
    /// again, so a peer must not be able to bring that about just by connecting.
    pub(super) fn prompt(&mut self, engine: &Engine) {
        let is_fresh = |oldest: &Record| {
            engine.now().wall_ms.abs_diff(oldest.updated_ms) < self.settings.retry_ms()
        };
        if self.awaited.is_empty() || !self.pending.values().next().is_some_and(is_fresh) {
            self.schedule.prompt();
        }
    }

    pub(super) fn on_tips(&mut self, peer: PeerId, slot: Slot, asked_ms: u64) {
        let oldest = self.pending.values().next().and_then(|record| record.link);
        if oldest.is_some_and(|link| link.slot == slot && self.scheduled == Some(link.id)) {
            self.schedule.answered(peer, Answer::Lacks, asked_ms);
        }
    }

    pub(super) fn sweep(&mut self, graph: &mut dyn Graph) -> Result<(), StoreError> {
        let now = graph.engine().now();
        let Some(oldest @ &Record { link: Some(link), .. }) = self.pending.values().next() else {
            self.scheduled = None;
            return Ok(());
        };
        let age_ms = now.wall_ms.abs_diff(oldest.updated_ms);
        if self.scheduled.replace(link.id) != Some(link.id) {
            let wait_ms = self.settings.retry_ms().saturating_sub(age_ms).max(GRACE_MS);
            self.schedule = Schedule::starting_at(now.mono_ms + wait_ms);
        }
        if self.schedule.is_in_round() && self.schedule.deadline() <= now.mono_ms {
            let slot = link.slot.cmp(&graph.engine().open_slot());
            if let Some(trigger) = self.schedule.conclude(&self.settings, slot, age_ms, now.mono_ms)
            {
                let oldest = oldest.clone();
                return self.give_up_event(graph, oldest, trigger);
            }
        }
        if !self.schedule.is_in_round() {
            if !self.may_sweep(graph.engine()) {
                return Ok(());
            } else if self.schedule.deadline() <= now.mono_ms {
                self.rebroadcast(graph, None);
            }
        }
        self.wake_at(self.schedule.deadline());
        Ok(())
    }

    /// Sends the oldest pending event, whose answers decide, and the newest, for which a peer
    /// fetches and confirms all between.
    fn rebroadcast(&mut self, graph: &mut dyn Graph, only: Option<PeerId>) {
        let unpublished = self.unpublished.front().map_or(u64::MAX, |event| event.position);
        let mut events =
            self.pending.range(..unpublished).filter_map(|(_, record)| record.outgoing.as_ref());
        let asked = events.next().map(|oldest| graph.rebroadcast(oldest, only));
        events.next_back().map(|newest| graph.rebroadcast(newest, only));
        self.schedule.asked(&asked.unwrap_or_default(), graph.engine().now().mono_ms);
    }

    fn give_up_event(
        &mut self,
        graph: &mut dyn Graph,
        record: Record,
        trigger: Trigger,
    ) -> Result<(), StoreError> {
        let wall_ms = graph.engine().now().wall_ms;
        self.cautious = true;
        if record.attempts < self.settings.max_attempts {
            let replaced = [
                record.closed(State::Superseded, wall_ms),
                record.successor(record.attempts + 1, wall_ms),
            ];
            return self.withdraw(graph, &record, replaced.into());
        }
        let what = match trigger {
            Trigger::SlotClosed => "no peer took it before the hour ended",
            Trigger::Refused => "peers refused it",
        };
        let mut why =
            format!("{what}, in {}", wording::count(u64::from(record.attempts) + 1, "attempt"));
        why.extend(
            wording::clock_skew(graph.engine().status().clock_skew_ms)
                .map(|skew| format!("; {skew}")),
        );
        self.fail(graph, &[record], &why)
    }

    /// Fails a run of messages of one conversation, after storing the notice that says so.
    pub(super) fn fail(
        &mut self,
        graph: &mut dyn Graph,
        records: &[Record],
        why: &str,
    ) -> Result<(), StoreError> {
        let Some(oldest) = records.first() else { return Ok(()) };
        let wall_ms = graph.engine().now().wall_ms;
        self.tell_failed(records, why, wall_ms)?;
        let failed = |record: &Record| Record {
            failure: Some(why.to_owned()),
            ..record.closed(State::Failed, wall_ms)
        };
        self.withdraw(graph, oldest, records.iter().map(failed).collect())?;
        records.iter().for_each(|record| self.telling.forget(record));
        Ok(())
    }

    /// Commits `changes` that close `record`. If it has an event, that is withdrawn, and the
    /// messages built on it are queued again at no cost in attempts.
    pub(super) fn withdraw(
        &mut self,
        graph: &mut dyn Graph,
        record: &Record,
        mut changes: Vec<Record>,
    ) -> Result<(), StoreError> {
        let wall_ms = graph.engine().now().wall_ms;
        let mut links = Vec::from_iter(record.link);
        if record.state == State::Pending {
            for (_, later) in self.pending.range(record.position..).skip(1) {
                changes.extend([
                    later.closed(State::Superseded, wall_ms),
                    later.successor(later.attempts, wall_ms),
                ]);
                links.extend(later.link);
            }
        }
        self.commit(changes)?;
        if let Some(proving) = self.proving.as_mut().filter(|_| !links.is_empty()) {
            proving.position = None;
        }
        links.into_iter().for_each(|link| graph.withdraw(link));
        Ok(())
    }
}
