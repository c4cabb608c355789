//! Passing on what is new in the graph to a peer like us, which fetches whatever a put builds on.
//!
//! Events that have to wait for the link's budget are not queued. Only the newest of each chain is
//! kept, since putting that brings the rest.

use super::candidate::Candidate;
use super::context::Context;
use super::link_share::{PutPace, Shares, Source};
use crate::event_graph::dag::{Ancestry, Dag, Index};
use crate::event_graph::proto::MAX_TIPS;
use crate::event_graph::{DagId, MAX_PARENTS};

/// How many chains may wait. The peer finds any others when it compares tips.
const MAX_WAITING: usize = 64;

/// Every [`Index`] here is one of the open slot.
#[derive(Default)]
pub(super) struct Relay {
    shares: Shares,
    pace: PutPace,
    /// The events to be put, oldest first. None is an ancestor of another.
    waiting: Vec<(Source, Index)>,
    /// Those, and what has been put, with the ancestors.
    covered: Ancestry,
    /// Until its tips for the open slot have been seen: the last entry of the journal that was there
    /// before it, and so was not relayed to it.
    joined_after: Option<u64>,
}

impl Relay {
    pub fn new(last_seq: u64) -> Self {
        Self { joined_after: Some(last_seq), ..Self::default() }
    }

    pub fn start_over(&mut self) {
        self.waiting.clear();
        self.covered = Ancestry::default();
    }

    /// Sends an event that has just joined the open slot, now or when its source's turn has come.
    pub fn relay(&mut self, cx: &mut Context<'_>, event: &Candidate, source: Source) {
        let open = cx.shared.open;
        let Some(index) = cx.shared.graph.index_of(open, &event.id) else {
            // It was broadcast without being stored, so it cannot wait.
            cx.put(open.into(), event);
            return;
        };
        if cx.has_put_enough() || !self.shares.is_light(cx, source) {
            self.add_waiting(cx, source, index);
        } else if cx.put(open.into(), event) {
            self.shares.note_put(cx, source);
            self.cover(cx, index);
        }
    }

    /// Lets the peer know that a DAG has grown.
    pub fn announce(&mut self, cx: &mut Context<'_>, dag: DagId, source: Source) {
        if dag == cx.shared.open.into() {
            self.offer_tips(cx, source, u64::MAX);
        } else if dag == DagId::Static || cx.conn.puts_left(cx.now()) > cx.conn.put_budget().0 / 2 {
            // The peer refuses a put to a closed slot, but then compares that slot and pulls. Chat
            // comes first, and repair gets to every slot in its turn.
            put_tips(cx, dag);
        }
    }

    /// We hold all the peer's tips in the open slot.
    pub fn on_tips(&mut self, cx: &mut Context<'_>) {
        // A new peer is offered whatever it lacks, whoever wrote it, so this reveals nothing.
        if let Some(last_seq) = self.joined_after.take() {
            self.offer_tips(cx, None, last_seq);
        }
    }

    /// Puts what waits, as far as the pace allows. The source that has had least goes first.
    pub fn poll(&mut self, cx: &mut Context<'_>) {
        let open = cx.shared.open;
        let now_ms = cx.now_ms();
        self.waiting.retain(|&(_, index)| !cx.conn.has_shown(open, index));
        while let Some((place, &(source, index))) = (self.waiting.iter().enumerate())
            .min_by_key(|(_, (source, _))| self.shares.used_by(*source, now_ms))
        {
            let is_paced = !self.shares.is_light(cx, source);
            let ready_ms = if is_paced { self.pace.ready_ms(cx) } else { now_ms };
            if !cx.due(ready_ms) {
                return;
            }
            if cx.has_put_enough() {
                return cx.conn.wake_at(now_ms + 1);
            }
            self.waiting.remove(place);
            if put_stored(cx, open.into(), index) {
                self.shares.note_put(cx, source);
                if is_paced {
                    self.pace.note_put(now_ms);
                }
            }
        }
    }

    /// Has our highest tips put that are news to the peer, up to `last_seq` in the journal.
    fn offer_tips(&mut self, cx: &mut Context<'_>, source: Source, last_seq: u64) {
        let open = cx.shared.open;
        let Some(dag) = cx.shared.graph.dag(open) else { return };
        let tips = dag.tips(cx.conn.dialect.view, MAX_TIPS);
        let tips = tips.iter().filter_map(|(_, id)| dag.find(id)).filter(|&(index, node)| {
            let is_news = !self.covered.contains(index) && !cx.conn.has_shown(open, index);
            is_news && !node.header_only && node.seq <= last_seq
        });
        for index in tips.map(|(index, _)| index).take(MAX_PARENTS).collect::<Vec<_>>() {
            self.add_waiting(cx, source, index);
        }
    }

    fn add_waiting(&mut self, cx: &mut Context<'_>, source: Source, index: Index) {
        let node = cx.shared.graph.dag(cx.shared.open).and_then(|dag| dag.at(index));
        // A large event may prove too large to put, so it cannot stand for its ancestors.
        if !node.is_some_and(|(_, node)| node.is_large()) {
            self.cover(cx, index);
        }
        if !self.waiting.iter().any(|&(_, other)| other == index) {
            self.waiting.push((source, index));
        }
        if self.waiting.len() > MAX_WAITING {
            let count = |of| self.waiting.iter().filter(|(source, _)| *source == of).count();
            let places = self.waiting.iter().enumerate().rev();
            if let Some((place, _)) = places.max_by_key(|(_, (source, _))| count(*source)) {
                self.waiting.remove(place);
            }
        }
        cx.conn.wake_at(cx.now_ms());
    }

    /// Notes that an event is put, so that its ancestors need not be.
    fn cover(&mut self, cx: &Context<'_>, index: Index) {
        let Some(dag) = cx.shared.graph.dag(cx.shared.open) else { return };
        let added = self.covered.add(dag, index);
        if !self.waiting.is_empty() {
            for parent in added.into_iter().flat_map(|index| parents(dag, index)) {
                self.waiting.retain(|&(_, index)| index != parent);
            }
        }
    }
}

fn parents(dag: &Dag, index: Index) -> impl Iterator<Item = Index> {
    dag.at(index).into_iter().flat_map(|(_, node)| node.parents())
}

/// Puts the highest tips of a DAG other than the open slot.
fn put_tips(cx: &mut Context<'_>, id: DagId) {
    let Some(dag) = cx.shared.graph.dag(id) else { return };
    let tips = dag.tips(cx.conn.dialect.view, MAX_PARENTS);
    let tips = tips.iter().filter_map(|(_, tip)| dag.find(tip));
    let tips = tips.filter(|&(index, node)| index != 0 && !node.header_only);
    for index in tips.map(|(index, _)| index).collect::<Vec<_>>() {
        put_stored(cx, id, index);
    }
}

fn put_stored(cx: &mut Context<'_>, dag: DagId, index: Index) -> bool {
    cx.may_put(dag, index) && cx.load(dag, index).is_some_and(|event| cx.put(dag, &event))
}
