//! Bringing a legacy peer what it lacks in the static DAG: parents first, since it fetches none there.
//!
//! It lists no headers of that DAG either, so when its tips are cut nothing can show whether it holds
//! the rest. It is then put each of those events once on a connection.

use super::context::{CONFIRM_MS, Context};
use super::goal::Comparison;
use crate::event_graph::DagId;
use crate::event_graph::dag::{Ancestry, View};

const PUTS_AT_ONCE: usize = 20;
/// How often the wait doubles for a peer that does not take what it is put.
const MAX_DOUBLINGS: u32 = 9;

#[derive(Default)]
pub(super) struct StaticPush {
    sent: Ancestry,
    /// Comparisons in a row that showed it to lack an event that it had been sent.
    stalls: u32,
}

impl StaticPush {
    /// Takes the peer's tips, all of which we hold.
    pub fn on_tips(&mut self, cx: &mut Context<'_>, comparison: &Comparison) {
        let graph = &cx.shared.graph;
        let Some(dag) = graph.dag(DagId::Static).filter(|_| cx.shared.synced) else { return };
        let mut held = dag.ancestry(comparison.tips.iter().copied());
        if comparison.is_cut {
            held.add_all(&self.sent);
            held.add_all(&cx.conn.shown_static);
        }
        let lacking = dag.beyond(&held, View::Servable, PUTS_AT_ONCE);
        let has_stalled = lacking.iter().any(|&(index, ..)| self.sent.contains(index));
        self.stalls = if has_stalled { MAX_DOUBLINGS.min(self.stalls + 1) } else { 0 };
        let lacking: Vec<_> = lacking.iter().map(|&(index, ..)| index).collect();
        if lacking.is_empty() {
            return;
        }
        for index in lacking {
            if !cx.may_put(DagId::Static, index) {
                break;
            }
            // One at a time, since each may be large.
            let Some(event) = cx.load(DagId::Static, index) else { return };
            if !cx.put(DagId::Static, &event) {
                break;
            }
            if let Some(dag) = cx.shared.graph.dag(DagId::Static) {
                self.sent.add(dag, index);
            }
        }
        let now = cx.now();
        let budget_ms = cx.conn.static_out_of_budget(now).unwrap_or(0);
        cx.conn.want_tips(DagId::Static, budget_ms.max(now.mono_ms + (CONFIRM_MS << self.stalls)));
    }
}
