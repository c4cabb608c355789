//! Storing what a job has fetched, parents first.

use std::collections::HashMap;

use super::{Awaiting, Job, Source, size_of_all};
use crate::event_graph::dag::Unfit;
use crate::event_graph::engine::action::Action;
use crate::event_graph::engine::candidate::Candidate;
use crate::event_graph::engine::context::{Context, News};
use crate::event_graph::engine::goal::{Comparison, Goal, Outcome};
use crate::event_graph::engine::room::{Claim, Way};
use crate::event_graph::{Fault, InsertError, Route};

impl Job {
    /// Takes from the pool the events whose ancestry is complete, to be judged or stored.
    pub(super) fn store_ready(&mut self, cx: &mut Context<'_>) {
        let Some(dag) = cx.shared.graph.dag(self.dag) else {
            self.end(Outcome::Failed);
            return;
        };
        let mut ready = Vec::new();
        let mut layers = HashMap::new();
        for (key, candidate) in std::mem::take(&mut self.pool) {
            match dag.check(candidate.header(), |id| layers.get(id).copied()) {
                Ok(()) => {
                    layers.insert(candidate.id, candidate.header().layer);
                    self.pool_bytes -= Candidate::size(&candidate.put);
                    ready.push(candidate);
                }
                Err(Unfit::Orphan) => {
                    self.pool.insert(key, candidate);
                }
                Err(Unfit::Malformed(fault)) => {
                    cx.strike(fault);
                    self.end(Outcome::Malformed);
                    return;
                }
            }
        }
        debug_assert_eq!(
            self.pool_bytes,
            self.pool.values().map(|waiting| Candidate::size(&waiting.put)).sum::<usize>()
        );
        self.pool_changed = false;
        if matches!(self.goal, Goal::Put(..)) && !self.pool.is_empty() {
            // Every ancestor is here, so one of them claims a layer no lower than its child's.
            cx.strike(Fault::Layer);
            self.end(Outcome::Malformed);
            return;
        }
        if cx.shared.admission.is_none() || ready.is_empty() {
            self.commit(cx, ready.into_iter().map(|candidate| (candidate, true)).collect());
            return;
        }
        if !cx.shared.allowance.may_judge(size_of_all(&ready)) {
            self.end(Outcome::Failed);
            return;
        }
        let route = |id| if self.is_the_put(id) { Route::Put } else { Route::Fetch };
        let items = ready.iter().map(|candidate| (candidate.put.clone(), route(&candidate.id)));
        cx.shared.actions.push(Action::Verify(cx.conn.id, self.dag, items.collect()));
        self.awaiting = Some(Awaiting::Verdicts(ready));
    }

    pub(super) fn commit(&mut self, cx: &mut Context<'_>, judged: Vec<(Candidate, bool)>) {
        let before = cx.shared.graph.journal.last_seq();
        let open = cx.shared.open;
        let is_limited = cx.shared.admission.is_some();
        let beyond = self.events_beyond();
        let mut bytes_left: usize = judged.iter().map(|(event, _)| event.put.payload_bytes()).sum();
        for (more, (candidate, admitted)) in (0..judged.len()).rev().zip(judged) {
            let mean_bytes = bytes_left / (more + 1);
            bytes_left -= candidate.put.payload_bytes();
            let way = match beyond {
                _ if self.is_the_put(&candidate.id) => Way::Put,
                Some(beyond) => Way::Fetch { more_events: beyond.saturating_add(more), mean_bytes },
                None => Way::Bulk,
            };
            let is_fill = !candidate.is_header_only()
                && !self.is_the_put(&candidate.id)
                && cx
                    .shared
                    .graph
                    .dag(self.dag)
                    .is_some_and(|dag| dag.is_header_only(&candidate.id));
            // Without its content an event's proof cannot be trusted to pay for it.
            if !admitted || (candidate.is_header_only() && is_limited) {
                if matches!(self.goal, Goal::Put(..)) {
                    self.end(Outcome::Refused);
                }
            } else if let Err(error) = cx.store_by(way, self.dag, &candidate) {
                match error {
                    // The admission has refused an ancestor.
                    InsertError::Unfit if is_limited => continue,
                    InsertError::Full => self.end(Outcome::NoRoom),
                    InsertError::Unfit | InsertError::Store(_) => self.end(Outcome::Failed),
                }
                break;
            } else if is_fill && cx.shared.graph.holds(open, &candidate.id) {
                // Relay the content. Until peers have it too, only we can build on its descendants,
                // which would mark our events.
                cx.shared.news.push_back(News::New(open, candidate));
            }
        }
        self.has_stored |= cx.shared.graph.journal.last_seq() > before;
    }

    /// How the job ends if nothing that it asked for could be stored.
    pub(super) fn check_room(&self, cx: &mut Context<'_>) -> Option<Outcome> {
        let error = cx.shared.graph.journal.store().check_space().err();
        if error.is_none() && !cx.shared.graph.is_full(self.dag) {
            return None;
        }
        let outcome = if error.is_some() { Outcome::Failed } else { Outcome::NoRoom };
        cx.leave_out(Claim { dag: self.dag, bytes: 0, way: Way::Put }, error);
        Some(outcome)
    }

    /// The least number of events that are still to be fetched. `None` if nothing shows an end.
    fn events_beyond(&self) -> Option<usize> {
        let unlisted = match (&self.source, &self.goal) {
            (Source::Range { next: Some(_) }, _) => return None,
            (
                Source::Headers { frontier, more: true },
                Goal::Gap { layer: top_layer } | Goal::Tips(Comparison { top_layer, .. }),
            ) => top_layer.checked_sub(*frontier.values().max()?).filter(|&layers| layers > 0)?,
            _ => 0,
        };
        Some((unlisted as usize).saturating_add(self.wanted.len() + self.pool.len()))
    }
}
