//! The relay's own FETCH, for Objects that it neither holds nor knows to be absent.

use super::{limits::ANSWER_TIMEOUT, peer::Peer, refusals::NO_PUBLISHER, route::Route};
use crate::ledger::object_prior_gaps;
use crate::session::Request;
use crate::timeout;
use crate::wire::fetch::{FetchReader, Record};
use crate::wire::params::{Params, key};
use crate::wire::properties::TrackProperties;
use crate::wire::{
    Error, GroupOrder, Location, Message, Refusal, RefusalCode, Result, TrackName, message,
};
use smol::channel::Receiver;
use smol::lock::SemaphoreGuardArc;
use std::sync::Arc;

const BUSY: Refusal =
    Refusal::new(RefusalCode::ExcessiveLoad, "its publisher has too many fetches");

/// A FETCH that a publisher has accepted. Dropping it cancels it.
pub(super) struct UpstreamFetch {
    /// The End Location of FETCH_OK.
    pub end: Location,
    pub end_of_track: bool,
    pub properties: Arc<TrackProperties>,
    order: GroupOrder,
    slot: Slot,
    stream: Option<FetchReader>,
    _request: Request,
    _turn: SemaphoreGuardArc,
}

/// The place where a session leaves the fetch's stream.
struct Slot {
    peer: Arc<Peer>,
    request_id: u64,
    arrival: Receiver<FetchReader>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.peer.forget_fetch(self.request_id);
    }
}

impl UpstreamFetch {
    /// Fetches what the Location Filter `location` selects.
    pub async fn start(
        peer: &Arc<Peer>,
        name: &TrackName,
        location: &[u64],
        order: GroupOrder,
        route: &Route,
    ) -> std::result::Result<Self, Refusal> {
        let turn = timeout(ANSWER_TIMEOUT, peer.upstream_turns.acquire_arc()).await.ok_or(BUSY)?;
        let request_id = peer.session.request_id();
        let arrival = peer.expect_fetch(request_id.into());
        let slot = Slot { peer: peer.clone(), request_id: request_id.into(), arrival };
        let mut params = peer.routed(Params::default().with_order(Some(order)), route);
        if !location.is_empty() {
            params = params.with_numbers(key::LOCATION_FILTER, location);
        }
        let fetch = message::Fetch {
            request_id,
            track_namespace: name.namespace.to_wire(),
            track_name: name.name.clone(),
            parameters: params.0,
        };
        let start = match *location {
            [group, object, ..] => Location::new(group, object),
            _ => Location::default(),
        };
        let error = match peer.ask(&Message::Fetch(fetch)).await? {
            (_request, Message::FetchOk(ok)) => {
                let end = Location::new(ok.end_group.into(), ok.end_object.into());
                if end >= start {
                    let properties = TrackProperties::parse(ok.track_properties)?.into();
                    let end_of_track = ok.end_of_track == 1;
                    return Ok(Self {
                        end,
                        end_of_track,
                        properties,
                        order,
                        slot,
                        stream: None,
                        _request,
                        _turn: turn,
                    });
                }
                Error::violation("FETCH_OK ends before the range starts")
            }
            (_, other) => Error::unexpected(&other),
        };
        peer.session.close_if_violation(&error);
        Err(NO_PUBLISHER)
    }

    pub fn peer(&self) -> &Peer {
        &self.slot.peer
    }

    /// The next record, or `None` at the end. A violation closes the publisher's session here,
    /// so the caller must not blame its own peer for an error.
    pub async fn next(&mut self) -> Result<Option<Record>> {
        let outcome = self.read().await;
        outcome.inspect_err(|error| self.slot.peer.session.close_if_violation(error))
    }

    async fn read(&mut self) -> Result<Option<Record>> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => none.insert(self.slot.arrival.recv().await.map_err(|_| Error::Cancelled(0))?),
        };
        let record = stream.next(self.order).await?;
        // Gaps are not checked here, but properties that could close a subscriber's session are.
        if let Some(Record::Object(object)) = &record
            && object_prior_gaps(&object.properties).is_err()
        {
            return Err(Error::Cancelled(crate::wire::ResetCode::MalformedTrack as u64));
        }
        Ok(record)
    }
}
