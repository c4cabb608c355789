//! Storing what a job has fetched, parents first.

use std::collections::HashMap;

use super::{Awaiting, Job};
use crate::event_graph::dag::Unfit;
use crate::event_graph::engine::action::Action;
use crate::event_graph::engine::candidate::Candidate;
use crate::event_graph::engine::context::{Context, News};
use crate::event_graph::engine::goal::{Goal, Outcome};
use crate::event_graph::{Fault, Route};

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
            self.commit(cx, ready.into_iter().map(|candidate| (candidate, true)));
            return;
        }
        let route = |id| if self.is_the_put(id) { Route::Put } else { Route::Fetch };
        let items = ready.iter().map(|candidate| (candidate.put.clone(), route(&candidate.id)));
        cx.shared.actions.push(Action::Verify(cx.conn.id, self.dag, items.collect()));
        self.awaiting = Some(Awaiting::Verdicts(ready));
    }

    pub(super) fn commit(
        &mut self,
        cx: &mut Context<'_>,
        judged: impl Iterator<Item = (Candidate, bool)>,
    ) {
        let before = cx.shared.graph.journal.last_seq();
        let open = cx.shared.open;
        let is_limited = cx.shared.admission.is_some();
        for (candidate, admitted) in judged {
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
            } else if cx.store(self.dag, &candidate).is_err() && !is_limited {
                self.end(Outcome::Failed);
                break;
            } else if is_fill && cx.shared.graph.holds(open, &candidate.id) {
                // Relay the content. Until peers have it too, only we can build on its descendants,
                // which would mark our events.
                cx.shared.news.push_back(News::New(open, candidate));
            }
        }
        self.has_stored |= cx.shared.graph.journal.last_seq() > before;
    }
}
