//! Answers to a peer's requests. They come from the graph alone, except that a peer may fetch the
//! own events that it has been handed.

use std::collections::HashSet;

use super::context::{Context, Shared};
use super::handover::Handover;
use crate::event_graph::dag::{Dag, View};
use crate::event_graph::proto::{
    EventPut, EventRep, EventReq, GraphMessage, HeaderRep, HeaderReq, MAX_TIPS, REPLY_BYTES,
    RangeRep, RangeReq, TipRep, TipReq, Tips,
};
use crate::event_graph::{DagId, EventId};

/// How much one peer is served within the span. A day of 480,000 messages is less.
const SERVED_KIB: u32 = 256 << 10;
const SERVED_SPAN_MS: u64 = 10_000;

pub(super) fn tips(cx: &mut Context<'_>, request: &TipReq) {
    let tips = served(cx.shared, &request.dag).map(|dag| dag.tips(cx.conn.dialect.view, MAX_TIPS));
    let found = tips.is_some();
    let tips = Tips(tips.unwrap_or_default());
    answer(cx, found, GraphMessage::TipRep(TipRep { tips }));
}

pub(super) fn headers(cx: &mut Context<'_>, request: &HeaderReq, handover: &Handover) {
    let view = cx.conn.dialect.view;
    let beyond = |dag: &Dag| dag.headers_beyond(&dag.ancestry(request.known.ids()), view);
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
        bytes += 256 + event.content.len() + blob.0.len();
        reply.events.push(event);
        reply.blobs.push(blob);
        if bytes >= REPLY_BYTES {
            break;
        }
    }
    cx.conn.served.add_many((bytes >> 10) as u32, now_ms, SERVED_SPAN_MS);
    reply
}
