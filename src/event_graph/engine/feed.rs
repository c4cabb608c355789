//! Passing on to one peer what is new in the graph.
//!
//! A peer like us fetches what it has missed, so a [`Relay`] need only put the newest events. A legacy
//! peer never asks, so it gets a [`Push`].

use super::candidate::Candidate;
use super::context::Context;
use super::dialect::Dialect;
use super::goal::Comparison;
use super::link_share::Source;
use super::push::Push;
use super::relay::Relay;
use crate::event_graph::{DagId, EventId, Slot};

pub(super) enum Feed {
    Relay(Relay),
    Push(Push),
}

impl Feed {
    pub fn new(dialect: &Dialect, last_seq: u64) -> Self {
        if dialect.pulls { Self::Relay(Relay::new(last_seq)) } else { Self::Push(Push::default()) }
    }

    /// Sends an event that has just joined the graph.
    pub fn relay(&mut self, cx: &mut Context<'_>, slot: Slot, event: &Candidate, source: Source) {
        match self {
            _ if slot != cx.shared.open => self.announce(cx, slot.into(), source),
            Self::Push(push) => push.relay(cx, event),
            Self::Relay(relay) => relay.relay(cx, event, source),
        }
    }

    /// Lets the peer know that a DAG has grown.
    pub fn announce(&mut self, cx: &mut Context<'_>, dag: DagId, source: Source) {
        let is_open = dag == cx.shared.open.into();
        match self {
            Self::Push(push) if is_open => push.start_soon(cx),
            Self::Push(_) if dag == DagId::Static => cx.compare_soon(dag),
            Self::Push(_) => {}
            Self::Relay(relay) => relay.announce(cx, dag, source),
        }
    }

    /// Takes the peer's tips, all of which we hold.
    pub fn on_tips(&mut self, cx: &mut Context<'_>, comparison: &Comparison) {
        match self {
            Self::Push(push) => push.on_tips(cx, comparison),
            Self::Relay(relay) if comparison.dag == cx.shared.open.into() => relay.on_tips(cx),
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
            Self::Relay(relay) => relay.start_over(),
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) {
        match self {
            Self::Push(push) => push.poll(cx),
            Self::Relay(relay) => relay.poll(cx),
        }
    }
}
