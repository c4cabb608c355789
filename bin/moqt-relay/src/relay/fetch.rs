//! FETCH (§10.13): finding who can answer it, and serving its request stream.

use super::fetch_response::{Job, Supplier, order_of, respond, unless_stalled};
use super::refusals::MALFORMED;
use super::registry::Registry;
use super::request::{Request, while_permitted};
use super::{fetch_upstream::UpstreamFetch, peer::Peer, route::Route};
use crate::wire::params::{Params, key};
use crate::wire::{Message, Refusal, RefusalCode, Result, TrackName, message, request_ok, vi};
use crate::{Either, either, filter::Selection};
use std::sync::atomic::Ordering;

const EMPTY_RANGE: Refusal =
    Refusal::new(RefusalCode::InvalidRange, "the range starts after the largest Object");

/// Serves a FETCH.
pub(super) async fn fetch(
    peer: &Peer,
    registry: &Registry,
    mut request: Request,
    fetch: message::Fetch,
) -> Result<()> {
    let name = TrackName::new(fetch.track_namespace, fetch.track_name);
    let params = Params(fetch.parameters);
    let _turn = while_permitted(&request.permit, peer.response_turns.acquire()).await?;
    let stall = peer.max_stall;
    let (job, supplier, end_of_track) =
        match plan(registry, &name, fetch.request_id.into(), &params, peer.route_of(&params.0))
            .await
        {
            Ok(plan) => plan,
            Err(refusal) => return request.refuse(refusal).await,
        };
    log::trace!("track {name}: {peer} fetches {:?}", job.span);
    let ok = message::FetchOk {
        end_of_track: end_of_track.into(),
        end_group: vi(job.span.end.group),
        end_object: vi(job.span.end.object),
        parameters: Vec::new(),
        track_properties: job.properties.for_request(&params),
    };
    request.send(&Message::FetchOk(ok)).await?;
    let stream = unless_stalled(stall, peer.transport().open_uni(0)).await?;
    let priority = job.priority.clone();
    let mut response = Box::pin(respond(peer, stream, job, supplier));
    // The request goes first, so that nothing is sent once its permit has expired.
    while let Either::Left(message) = either(request.next(), &mut response).await {
        let update = request.take_update(message?).await?;
        if let Some(new) = update.number(key::SUBSCRIBER_PRIORITY).and_then(|p| p.try_into().ok()) {
            priority.store(new, Ordering::Relaxed);
        }
        request.send(&request_ok(Params::default())).await?;
    }
    request.finish().await;
    Ok(())
}

/// Finds who supplies a FETCH, and whether its range ends with the track.
async fn plan(
    registry: &Registry,
    name: &TrackName,
    request_id: u64,
    params: &Params,
    route: Route,
) -> std::result::Result<(Job, Supplier, bool), Refusal> {
    let selection = Selection::new(params)?;
    let (location, order, by) = (&selection.location, order_of(&selection), &route);
    let ask = |peer| async move { UpstreamFetch::start(&peer, name, location, order, by).await };
    let (supplier, largest, track_end, properties) =
        match registry.locate(name, &route).await.ask(ask).await? {
            Either::Right(track) => {
                let state = track.lock();
                let snapshot =
                    state.snapshot().filter(|_| !state.is_malformed()).ok_or(MALFORMED)?;
                (
                    Supplier::Track(track.clone()),
                    snapshot.largest,
                    state.ledger.end(),
                    snapshot.properties,
                )
            }
            Either::Left(upstream) => {
                let upstream = Box::new(upstream);
                let (end, properties) = (upstream.end, upstream.properties.clone());
                let track_end = upstream.end_of_track.then_some(end);
                (Supplier::Publisher(upstream), Some(end), track_end, properties)
            }
        };
    let span = selection.fetch_span(largest).ok_or(EMPTY_RANGE)?;
    Ok((
        Job::new(request_id, selection, params, span, properties, route),
        supplier,
        track_end == Some(span.end),
    ))
}
