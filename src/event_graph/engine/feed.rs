//! Passing on to one peer what is new in the graph.
//!
//! There is no queue. A peer like us that misses some events is later sent our tips, and fetches the
//! rest itself. A legacy peer never asks, so it gets a [`Push`].

use super::candidate::Candidate;
use super::context::Context;
use super::dialect::Dialect;
use super::goal::Comparison;
use super::push::Push;
use crate::event_graph::dag::{Index, Node};
use crate::event_graph::{DagId, EventId, MAX_PARENTS, Slot};

pub(super) enum Feed {
    Relay(Relay),
    Push(Push),
}

pub(super) struct Relay {
    /// It missed a relay, and is owed our tips.
    is_behind: bool,
    /// Until its tips for the open slot have been seen: the last entry of the journal that was there
    /// before it, and so was not relayed to it.
    joined_after: Option<u64>,
}

impl Feed {
    pub fn new(dialect: &Dialect, last_seq: u64) -> Self {
        if dialect.pulls {
            Self::Relay(Relay { is_behind: false, joined_after: Some(last_seq) })
        } else {
            Self::Push(Push::default())
        }
    }

    /// Sends an event that has just joined the graph.
    pub fn relay(&mut self, cx: &mut Context<'_>, slot: Slot, event: &Candidate) {
        match self {
            _ if slot != cx.shared.open => self.announce(cx, slot.into()),
            Self::Push(push) => push.relay(cx, event),
            Self::Relay(relay) => {
                if relay.is_behind || !cx.put(slot.into(), event) {
                    relay.fall_behind(cx);
                }
            }
        }
    }

    /// Lets the peer know that a DAG has grown.
    pub fn announce(&mut self, cx: &mut Context<'_>, dag: DagId) {
        let is_open = dag == cx.shared.open.into();
        match self {
            Self::Push(push) if is_open => push.start_soon(cx),
            Self::Push(_) if dag == DagId::Static => cx.compare_soon(dag),
            Self::Push(_) => {}
            Self::Relay(relay) if is_open => relay.fall_behind(cx),
            // The peer refuses a put to a closed slot, but then compares that slot and pulls.
            Self::Relay(_) => {
                put_tips(cx, dag, u64::MAX);
            }
        }
    }

    /// Takes the peer's tips, all of which we hold.
    pub fn on_tips(&mut self, cx: &mut Context<'_>, comparison: &Comparison) {
        match self {
            Self::Push(push) => push.on_tips(cx, comparison),
            // A new peer is offered whatever it lacks, whoever wrote it, so this reveals nothing.
            Self::Relay(relay) if comparison.dag == cx.shared.open.into() => {
                if let Some(last_seq) = relay.joined_after.take() {
                    relay.is_behind |= !put_tips(cx, comparison.dag, last_seq);
                }
            }
            Self::Relay(_) => {}
        }
    }

    /// An event that has just joined the graph was sent to the peer before.
    pub fn note_sent(&mut self, cx: &mut Context<'_>, id: &EventId) {
        if let Self::Push(push) = self {
            push.note_sent(cx, id);
        }
    }

    /// The peer has asked for events.
    pub fn on_fetch(&mut self, cx: &mut Context<'_>) {
        if let Self::Push(push) = self {
            push.on_fetch(cx);
        }
    }

    /// Holds back, until then, the push of what the peer has missed.
    pub fn pause(&mut self, until_ms: u64) {
        if let Self::Push(push) = self {
            push.paused_until = push.paused_until.max(until_ms);
        }
    }

    pub fn is_stepping(&self) -> bool {
        matches!(self, Self::Push(push) if push.is_stepping())
    }

    /// Forgets what the peer has been sent, because the slot or its indexes have changed.
    pub fn start_over(&mut self, cx: &mut Context<'_>) {
        match self {
            Self::Push(push) => push.start_over(cx),
            Self::Relay(relay) => relay.is_behind = false,
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) {
        match self {
            Self::Push(push) => push.poll(cx),
            Self::Relay(relay) if relay.is_behind => {
                let now = cx.now();
                let open = cx.shared.open;
                relay.is_behind = false;
                if cx.conn.out_of_budget(now).is_some() || !put_tips(cx, open.into(), u64::MAX) {
                    relay.fall_behind(cx);
                }
            }
            Self::Relay(_) => {}
        }
    }
}

impl Relay {
    fn fall_behind(&mut self, cx: &mut Context<'_>) {
        self.is_behind = true;
        let now = cx.now();
        let at_ms = cx.conn.out_of_budget(now).unwrap_or(now.mono_ms);
        cx.conn.wake_at(at_ms);
    }
}

/// Puts those of a DAG's highest tips, up to `last_seq` in the journal, that the peer has not shown.
/// False if there were some, and the budget allowed none.
fn put_tips(cx: &mut Context<'_>, id: DagId, last_seq: u64) -> bool {
    let graph = &cx.shared.graph;
    let open = cx.shared.open;
    let now = cx.now();
    let Some(dag) = graph.dag(id) else { return true };
    let is_wanted = |(index, node): (Index, &Node)| {
        let is_shown = index == 0 || (id == open.into() && cx.conn.has_shown(open, index));
        !is_shown && node.seq <= last_seq
    };
    let tips = dag.tips(cx.conn.dialect.view, MAX_PARENTS);
    let tips = tips.iter().filter(|(_, tip)| dag.find(tip).is_some_and(is_wanted));
    let mut puts: Vec<_> = tips.filter_map(|(_, tip)| graph.load(dag, tip)).collect();
    puts.retain(|put| !put.event.is_header_only() && !cx.conn.is_too_large(id, put, now));
    let mut is_done = puts.is_empty();
    for put in puts {
        is_done |= cx.put(id, &Candidate::new(put));
    }
    is_done
}
