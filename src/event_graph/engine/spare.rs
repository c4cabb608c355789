//! The spare connection, whose host must not learn which node is behind it.
//!
//! Its host is handed own events, and asked for its tips. Nothing that it sends joins the graph,
//! and it is served only the ancestry of what it was handed. Otherwise it could plant an event or
//! ask for a planted one, and so find the node behind the connection.

use std::collections::HashSet;

use super::connection::Connection;
use super::context::{Context, Shared};
use super::dialect::Dialect;
use super::handover::{Handover, Parcel};
use super::{Action, Neighbour, PeerId, PeerProfile, SpareState, serve};
use crate::event_graph::proto::{EventReq, GraphMessage, TipReq, Tips};
use crate::event_graph::{DagId, EventId};
use crate::net::Identity;

/// The spare connection if there is one, and whether there should be.
#[derive(Default)]
pub(super) struct Spares {
    open: Option<Spare>,
    pub is_wanted: bool,
    /// Whether one can be expected if it is wanted.
    pub is_available: bool,
}

struct Spare {
    conn: Connection,
    handover: Handover,
    /// When the outstanding request for tips was sent.
    asked_ms: Option<u64>,
    /// The parents of what the host has been served.
    revealed: HashSet<EventId>,
}

impl Spares {
    pub fn connect(
        &mut self,
        shared: &mut Shared,
        id: PeerId,
        profile: PeerProfile,
        identity: Identity,
    ) {
        self.close(shared);
        // We list no features, so every host takes us for darkirc 0.5.1.
        let mut conn = Connection::new(id, profile, identity, shared.now);
        conn.dialect = &Dialect::LEGACY;
        conn.want_tips(shared.open.into(), shared.now.mono_ms);
        self.open = Some(Spare {
            conn,
            handover: Handover::default(),
            asked_ms: None,
            revealed: HashSet::new(),
        });
        self.poll(shared);
    }

    pub fn is_on(&self, id: PeerId) -> bool {
        self.open.as_ref().is_some_and(|spare| spare.conn.id == id)
    }

    pub fn state(&self) -> SpareState {
        match &self.open {
            Some(spare) if spare.conn.answers => {
                SpareState::Ready(Neighbour::of(&spare.conn, &spare.handover))
            }
            _ if self.is_available => SpareState::Coming,
            _ => SpareState::Unavailable,
        }
    }

    pub fn wake_ms(&self) -> Option<u64> {
        self.open.as_ref().map(|spare| spare.conn.wake_ms)
    }

    pub fn close(&mut self, shared: &mut Shared) {
        if let Some(spare) = self.open.take() {
            shared.actions.push(Action::Disconnect(spare.conn.id));
            shared.own.has_sender_news = true;
        }
    }

    pub fn disconnect(&mut self, shared: &mut Shared, id: PeerId) {
        if self.is_on(id) {
            self.open = None;
            shared.own.has_sender_news = true;
        }
    }

    pub fn hand_over(&mut self, shared: &mut Shared, parcel: Parcel) {
        if let Some(Spare { conn, handover, .. }) = &mut self.open {
            shared.own.met.note(conn, shared.open);
            handover.add(&mut Context { shared, conn }, parcel, None, false);
        }
        self.poll(shared);
    }

    pub fn stop_handover(&mut self) {
        if let Some(spare) = &mut self.open {
            spare.handover.stop();
        }
    }

    pub fn receive(&mut self, shared: &mut Shared, message: GraphMessage) {
        match (&mut self.open, message) {
            (Some(spare), GraphMessage::TipRep(reply)) => spare.on_tips(shared, &reply.tips),
            (Some(spare), GraphMessage::EventReq(request)) => spare.serve(shared, request),
            // To the host, we are a node that has not synced.
            _ => return,
        }
        self.poll(shared);
    }

    pub fn poll(&mut self, shared: &mut Shared) {
        if let Some(spare) = &mut self.open
            && !spare.poll(shared)
        {
            self.close(shared);
        }
    }
}

impl Spare {
    /// Tells whether the host is still worth waiting for.
    fn poll(&mut self, shared: &mut Shared) -> bool {
        let cx = &mut Context { shared, conn: &mut self.conn };
        cx.conn.wake_ms = u64::MAX;
        self.handover.poll(cx, false);
        if self.asked_ms.is_none()
            && let Some((dag, _)) = cx.conn.tips_wanted.pop_first()
        {
            self.asked_ms = Some(cx.now_ms());
            cx.send(GraphMessage::TipReq(TipReq { dag: dag.to_string() }));
        }
        let patience_ms = cx.conn.profile.reply_timeout_ms / 3;
        self.asked_ms.is_none_or(|asked_ms| !cx.due(asked_ms + patience_ms))
    }

    fn on_tips(&mut self, shared: &mut Shared, tips: &Tips) {
        let Some(asked_ms) = self.asked_ms.take() else { return };
        let cx = &mut Context { shared, conn: &mut self.conn };
        cx.conn.round_trip_ms = cx.now_ms() - asked_ms;
        let is_first_answer = !cx.conn.answers;
        cx.conn.answers = true;
        cx.shared.own.has_sender_news |= is_first_answer;
        let open = DagId::from(cx.shared.open);
        for id in tips.ids() {
            self.handover.on_receipt(cx, &id);
            // So a new spare's host can confirm the events that left on earlier ones.
            if is_first_answer {
                cx.note_held(open, &id);
            }
        }
        // Which of its tips we know depends on our graph. If that changed how we hand over, the
        // host could test for an event that it had planted.
        cx.conn.shown.clear();
    }

    fn serve(&mut self, shared: &mut Shared, mut request: EventReq) {
        let cx = &mut Context { shared, conn: &mut self.conn };
        let handed_parents: HashSet<_> = self.handover.parents_of_sent().collect();
        // An id does not cover the proof beside it. A spy could give each node another proof for
        // one ancestor, and know us by the one that we serve.
        let has_proofs = cx.shared.admission.is_some();
        request.ids.retain(|id| {
            let is_ancestor = handed_parents.contains(id) || self.revealed.contains(id);
            self.handover.sent(id).is_some() || (is_ancestor && !has_proofs)
        });
        let reply = serve::load_requested(cx, &request, &self.handover);
        if !reply.events.is_empty() {
            self.revealed.extend(reply.events.iter().flat_map(|event| event.header.links()));
            cx.conn.expect_fetch(cx.now());
            cx.send(GraphMessage::EventRep(reply));
        }
    }
}
