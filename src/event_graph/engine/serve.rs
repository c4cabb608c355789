//! Answers to a peer's requests. They come from the graph alone, except that a peer may fetch the
//! own events that it has been handed.

use std::collections::HashSet;

use super::context::{Context, Shared};
use super::handover::Handover;
use super::{Engine, PeerId};
use crate::event_graph::dag::{Dag, Node, View};
use crate::event_graph::event::HEADER_BYTES;
use crate::event_graph::proto::{
    EventPut, EventRep, EventReq, GraphMessage, HeaderRep, HeaderReq, MAX_HEADERS, MAX_TIPS,
    REPLY_BYTES, RangeRep, RangeReq, TipRep, TipReq, Tips,
};
use crate::event_graph::{DagId, EventId};

/// How much one peer is served within the span. A day of 480,000 messages is less.
const SERVED_KIB: u32 = 256 << 10;
const SERVED_SPAN_MS: u64 = 10_000;

/// A reply's size when memory is plentiful, and when it is scarce. The least is enough for 128
/// messages of any kind, so that a reply with only chat in it is never cut.
pub(super) const FULL_REPLY_BYTES: usize = REPLY_BYTES;
const LEAST_REPLY_BYTES: usize = 256 << 10;
/// What an event takes in a reply besides its content and blob, at most.
const EVENT_OVERHEAD_BYTES: usize = 256;

impl Engine {
    /// Keeps the following replies to about this size.
    pub(crate) fn set_reply_bytes(&mut self, bytes: usize) {
        self.shared.reply_bytes = bytes.clamp(LEAST_REPLY_BYTES, FULL_REPLY_BYTES);
    }

    /// Whether the peer may be fetching own events that it has been handed.
    pub(crate) fn is_handing_over_to(&self, peer: PeerId) -> bool {
        self.peers.get(&peer).is_some_and(|peer| peer.is_being_handed_events())
    }

    /// About how large the reply to `request` can be while memory is scarce. It reads no disk.
    pub(crate) fn least_room_for(&self, peer: PeerId, request: &GraphMessage) -> usize {
        // A spare's host could tell from the wait whether the graph has an event that it planted.
        if !self.peers.contains_key(&peer) {
            return 0;
        }
        let Shared { graph, .. } = &self.shared;
        match request {
            GraphMessage::HeaderReq(request) => {
                served(&self.shared, &request.dag).map_or(0, |dag| {
                    let known = dag.ancestry(request.known.ids());
                    dag.len().saturating_sub(known.len()).min(MAX_HEADERS) * HEADER_BYTES
                })
            }
            GraphMessage::EventReq(request) => {
                room_for(request.ids.iter().filter_map(|id| Some(graph.locate(id)?.find(id)?.1)))
            }
            GraphMessage::RangeReq(request) => {
                served(&self.shared, &request.dag).map_or(0, |dag| {
                    let limit = MAX_HEADERS.min(request.limit as usize);
                    let places = dag.range(request.cursor, request.backward, limit, View::All);
                    room_for(places.iter().filter_map(|(_, id)| Some(dag.find(id)?.1)))
                })
            }
            _ => 0,
        }
    }
}

fn room_for<'a>(nodes: impl Iterator<Item = &'a Node>) -> usize {
    let sizes = nodes.map(|node| EVENT_OVERHEAD_BYTES + node.most_bytes());
    let (all, largest) = sizes.fold((0, 0), |(all, largest), size| (all + size, size.max(largest)));
    all.min(LEAST_REPLY_BYTES + largest)
}

pub(super) fn tips(cx: &mut Context<'_>, request: &TipReq) {
    let tips = served(cx.shared, &request.dag).map(|dag| dag.tips(cx.conn.dialect.view, MAX_TIPS));
    let found = tips.is_some();
    let tips = Tips(tips.unwrap_or_default());
    answer(cx, found, GraphMessage::TipRep(TipRep { tips }));
}

pub(super) fn headers(cx: &mut Context<'_>, request: &HeaderReq, handover: &Handover) {
    let view = cx.conn.dialect.view;
    let beyond = |dag: &Dag| {
        let page = dag.beyond(&dag.ancestry(request.known.ids()), view, MAX_HEADERS);
        page.iter().filter_map(|(.., node)| cx.shared.graph.header(dag, node)).collect::<Vec<_>>()
    };
    let headers = served(cx.shared, &request.dag).map(beyond);
    let found = headers.is_some();
    let mut headers = headers.unwrap_or_default();
    handover.list_stride(cx, &request.dag, &mut headers);
    answer(cx, found, GraphMessage::HeaderRep(HeaderRep { headers }));
}

pub(super) fn events(cx: &mut Context<'_>, request: &EventReq, handover: &Handover) {
    let reply = load_requested(cx, request, handover);
    answer(cx, !reply.events.is_empty(), GraphMessage::EventRep(reply));
}

pub(super) fn range(cx: &mut Context<'_>, request: &RangeReq) {
    let limit = cx.conn.dialect.range_page.min(request.limit as usize);
    let mut page = EventRep::default();
    let mut exhausted = true;
    if let Some(dag) = served(cx.shared, &request.dag) {
        let places = dag.range(request.cursor, request.backward, limit + 1, cx.conn.dialect.view);
        let dag = dag.id;
        page = load(cx, places.iter().take(limit).map(|&(_, id)| Source::Graph(dag, id)));
        exhausted = page.events.len() == places.len();
    }
    let next = page.events.last().map_or(request.cursor, |last| (last.header.timestamp, last.id()));
    answer(cx, true, GraphMessage::RangeRep(RangeRep { page, next, exhausted }));
}

/// As many of the requested events as the peer may have.
pub(super) fn load_requested(
    cx: &mut Context<'_>,
    request: &EventReq,
    handover: &Handover,
) -> EventRep {
    let mut sources = Vec::new();
    let mut seen = HashSet::new();
    let mut last = None;
    for id in request.ids.iter().filter(|&id| seen.insert(id)) {
        if let Some(event) = handover.sent(id) {
            sources.push(Source::Handed(&event.put));
            continue;
        }
        last = last.filter(|dag: &&Dag| dag.contains(id)).or_else(|| cx.shared.graph.locate(id));
        sources.extend(last.map(|dag| Source::Graph(dag.id, *id)));
    }
    load(cx, sources.into_iter())
}

fn served<'a>(shared: &'a Shared, name: &str) -> Option<&'a Dag> {
    let id = name.parse::<DagId>().ok()?;
    let retained = shared.oldest_slot()..=shared.open;
    shared.graph.dag(id).filter(|_| id.slot().is_none_or(|slot| retained.contains(&slot)))
}

/// A legacy peer expects silence in place of an empty answer. It gets no answer before our first
/// sync either, since it would take our partial graph for the whole.
fn answer(cx: &mut Context<'_>, found: bool, reply: GraphMessage) {
    if !cx.conn.dialect.falls_silent || (found && cx.shared.synced) {
        cx.send(reply);
    }
}

enum Source<'a> {
    Graph(DagId, EventId),
    Handed(&'a EventPut),
}

fn load<'a>(cx: &mut Context<'_>, sources: impl Iterator<Item = Source<'a>>) -> EventRep {
    let mut reply = EventRep::default();
    let mut bytes = 0;
    let now_ms = cx.now_ms();
    if cx.conn.served.full_until(SERVED_KIB, now_ms).is_some() {
        return reply;
    }
    for source in sources {
        let put = match source {
            Source::Handed(put) => Some(put.clone()),
            Source::Graph(dag, id) => {
                cx.note_given(dag, &id);
                cx.shared.graph.dag(dag).and_then(|dag| cx.shared.graph.load(dag, &id))
            }
        };
        let Some(EventPut { event, blob }) = put else { continue };
        if event.is_header_only() && cx.conn.dialect.view == View::Servable {
            continue;
        }
        bytes += EVENT_OVERHEAD_BYTES + event.content.len() + blob.0.len();
        reply.events.push(event);
        reply.blobs.push(blob);
        if bytes >= cx.shared.reply_bytes {
            break;
        }
    }
    cx.conn.served.add_many((bytes >> 10) as u32, now_ms, SERVED_SPAN_MS);
    reply
}
