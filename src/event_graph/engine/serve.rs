//! Answers to peers' requests.

use std::collections::HashSet;

use super::Engine;
use super::peer::Peer;
use crate::event_graph::dag::Dag;
use crate::event_graph::proto::{
    EventPut, EventRep, EventReq, GraphMessage, HeaderRep, HeaderReq, MAX_RANGE, MAX_TIPS,
    REPLY_BYTES, RangeRep, RangeReq, TipRep, TipReq, Tips,
};
use crate::event_graph::{DagId, EventId};

/// How much one peer is served within the span. A day of 480,000 messages is less.
const SERVED_KIB: u32 = 256 << 10;
const SERVED_SPAN_MS: u64 = 10_000;

impl Engine {
    /// A legacy peer would take the gaps of an unsynced node for the truth.
    fn may_serve(&self, peer: &Peer) -> bool {
        self.synced || !peer.profile.is_legacy()
    }

    fn served(&self, name: &str) -> Option<&Dag> {
        let oldest = self.open.back(self.graph.settings.retention_slots.saturating_sub(1));
        let id: DagId = name.parse().ok()?;
        self.graph
            .dag(id)
            .filter(|_| id.slot().is_none_or(|slot| (oldest..=self.open).contains(&slot)))
    }

    /// Sends a reply. A legacy peer expects silence instead of an empty one.
    fn answer(&mut self, peer: &Peer, found: bool, reply: GraphMessage) {
        if self.may_serve(peer) && (found || !peer.profile.is_legacy()) {
            self.send(peer, reply);
        }
    }

    pub(super) fn serve_tips(&mut self, peer: &Peer, request: &TipReq) {
        let tips = self.served(&request.dag).map(|dag| dag.tips(self.view(peer, dag.id), MAX_TIPS));
        let (found, tips) = (tips.is_some(), Tips(tips.unwrap_or_default()));
        self.answer(peer, found, GraphMessage::TipRep(TipRep { tips }));
    }

    pub(super) fn serve_headers(&mut self, peer: &Peer, request: &HeaderReq) {
        let beyond = |dag: &Dag| {
            dag.headers_beyond(&dag.ancestry(request.known.ids()), self.view(peer, dag.id))
        };
        let headers = self.served(&request.dag).map(beyond);
        let (found, headers) = (headers.is_some(), headers.unwrap_or_default());
        self.answer(peer, found, GraphMessage::HeaderRep(HeaderRep { headers }));
    }

    pub(super) fn serve_events(&mut self, peer: &mut Peer, request: &EventReq) {
        let (mut dag, mut seen) = (None, HashSet::new());
        let found = request.ids.iter().filter(|&id| seen.insert(id)).filter_map(|id| {
            dag = dag.filter(|dag: &&Dag| dag.contains(id)).or_else(|| self.graph.locate(id));
            Some((dag.or_else(|| self.graph.dag(*peer.owed.get(id)?))?, *id))
        });
        let found: Vec<_> = found.collect();
        let reply = self.load_events(peer, found.into_iter());
        if peer.profile.is_legacy() {
            self.on_legacy_fetch(peer);
        }
        self.answer(peer, !reply.events.is_empty(), GraphMessage::EventRep(reply));
    }

    pub(super) fn serve_range(&mut self, peer: &mut Peer, request: &RangeReq) {
        let limit = MAX_RANGE.min(request.limit as usize);
        let (mut page, mut exhausted) = (EventRep::default(), true);
        if let Some(dag) = self.served(&request.dag) {
            let places =
                dag.range(request.cursor, request.backward, limit + 1, self.view(peer, dag.id));
            page = self.load_events(peer, places.iter().take(limit).map(|&(_, id)| (dag, id)));
            exhausted = page.events.len() == places.len();
        }
        let next =
            page.events.last().map_or(request.cursor, |last| (last.header.timestamp, last.id()));
        self.answer(peer, true, GraphMessage::RangeRep(RangeRep { page, next, exhausted }));
    }

    fn load_events<'a>(
        &self,
        peer: &mut Peer,
        wanted: impl Iterator<Item = (&'a Dag, EventId)>,
    ) -> EventRep {
        let (mut reply, mut bytes) = (EventRep::default(), 0);
        if peer.served.full_until(SERVED_KIB, self.now.mono_ms).is_some() {
            return reply;
        }
        for EventPut { event, blob } in wanted.filter_map(|(dag, id)| self.graph.load(dag, &id)) {
            if event.is_hollow() && peer.profile.is_legacy() {
                continue;
            }
            bytes += 256 + event.content.len() + blob.0.len();
            reply.events.push(event);
            reply.blobs.push(blob);
            if bytes >= REPLY_BYTES {
                break;
            }
        }
        peer.served.add_many((bytes >> 10) as u32, self.now.mono_ms, SERVED_SPAN_MS);
        reply
    }
}
