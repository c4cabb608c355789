//! Upstream subscriptions, whether a publisher offers one (PUBLISH) or the relay asks (SUBSCRIBE).
//!
//! They are always unfiltered and in Forward State 1, so that the cache is warm (§9.2).

use super::ingest::{Binding, Feeds};
use super::request::{Request, while_permitted};
use super::subscriber::{Ending, Snapshot};
use super::{access::Permit, peer::Peer, track::Supply};
use crate::wire::params::{Params, key};
use crate::wire::properties::TrackProperties;
use crate::wire::{DoneCode, Error, Message, Refusal, Result, TrackName, message, request_ok};
use crate::{Either, either};
use moqtap_codec::kvp::KeyValuePair;
use smol::future::FutureExt;
use std::sync::Arc;

/// A session in its role as a publisher.
#[derive(Clone)]
pub(super) struct Publisher {
    pub peer: Arc<Peer>,
    pub feeds: Arc<Feeds>,
    /// That of its PUBLISH_NAMESPACE, which the subscriptions that the relay makes to it share.
    pub permit: Arc<Permit>,
}

/// Subscribes to a track at a publisher of its namespace.
pub(super) async fn pull(
    publisher: Publisher,
    mut supply: Supply,
    new_group: Option<u64>,
) -> Result<()> {
    let Publisher { peer, feeds, permit } = publisher;
    let name = &supply.track.name;
    let params = Params::default().with_number(key::NEW_GROUP_REQUEST, new_group);
    let subscribe = subscribe_message(&peer, name, params);
    let (request, ok) = match either(peer.ask(&subscribe), supply.released()).await {
        Either::Left(Ok((request, Message::SubscribeOk(ok)))) => (request, ok),
        Either::Left(Ok((_, other))) => return Err(Error::unexpected(&other)),
        Either::Left(Err(refusal)) => {
            supply.refusal = refusal;
            return Ok(());
        }
        Either::Right(()) => return Ok(()),
    };
    let request = Request::new(request, &peer, permit, name.namespace.clone());
    let snapshot = match snapshot_of(ok.parameters, ok.track_properties) {
        Ok(snapshot) => snapshot,
        Err(refusal) => {
            supply.refusal = refusal;
            return Ok(());
        }
    };
    let priority = snapshot.properties.priority();
    supply.track.lock().establish(&supply, snapshot);
    let binding = feeds.bind(ok.track_alias.into(), &supply.track, priority, None)?;
    Upstream::new(&peer, request, supply, binding, false).run().await
}

pub(super) fn subscribe_message(peer: &Peer, name: &TrackName, params: Params) -> Message {
    Message::Subscribe(message::Subscribe {
        request_id: peer.session.request_id(),
        track_namespace: name.namespace.to_wire(),
        track_name: name.name.clone(),
        parameters: params.0,
    })
}

/// What a publisher's answer says of its track.
pub(super) fn snapshot_of(
    parameters: Vec<KeyValuePair>,
    properties: Vec<KeyValuePair>,
) -> std::result::Result<Snapshot, Refusal> {
    let properties = Arc::new(TrackProperties::parse(properties)?);
    Ok(Snapshot { largest: Params(parameters).largest(), properties })
}

/// An established upstream subscription.
pub(super) struct Upstream<'a> {
    peer: &'a Peer,
    request: Request,
    supply: Supply,
    binding: Binding<'a>,
    /// Whether it came by PUBLISH, which lets the publisher send updates.
    pushed: bool,
    /// Whether the publisher has yet to answer an update of ours.
    updating: bool,
}

impl<'a> Upstream<'a> {
    pub fn new(
        peer: &'a Peer,
        request: Request,
        supply: Supply,
        binding: Binding<'a>,
        pushed: bool,
    ) -> Self {
        Self { peer, request, supply, binding, pushed, updating: false }
    }

    /// Serves the request stream until the publisher or the track ends the subscription.
    pub async fn run(mut self) -> Result<()> {
        let done = match self.until_done().await {
            Ok(Some(done)) => done,
            Ok(None) => return Ok(()),
            Err(error @ Error::Closed(_)) => {
                // What arrived before the connection closed can still be read.
                smol::future::yield_now().await;
                self.binding.streams_closed().await;
                return Err(error);
            }
            Err(error) => return Err(error),
        };
        while_permitted(&self.request.permit, self.binding.drain(done.stream_count.into())).await?;
        let code = DoneCode::from_u64(done.status_code.into()).unwrap_or(DoneCode::InternalError);
        // Whether the track goes on, though this subscription does not.
        let is_interruption = match code {
            DoneCode::TrackEnded | DoneCode::MalformedTrack => false,
            // A relay that is stopping loses its publishers.
            DoneCode::InternalError => !self.peer.takes_requests(),
            _ => true,
        };
        if !(is_interruption && self.peer.is_upstream()) {
            let reason = String::from_utf8(done.reason_phrase).unwrap_or_default();
            self.supply.ending = Some(Ending { code, reason });
        }
        // Subscribers hear of the end now, without waiting for the publisher's FIN.
        drop(self.binding);
        drop(self.supply);
        self.request.finish().await;
        Ok(())
    }

    /// The publisher's PUBLISH_DONE, or `None` if the track lets it go first.
    async fn until_done(&mut self) -> Result<Option<message::PublishDone>> {
        loop {
            // One update at a time is within any MAX_REQUEST_UPDATES (§10.3.1.7).
            let wanted = async {
                if self.updating {
                    std::future::pending::<()>().await;
                }
                self.supply.new_groups.recv().await.ok()
            };
            let wanted = wanted.or(async {
                self.supply.released().await;
                None
            });
            let message = match either(wanted, self.request.reply()).await {
                Either::Left(Some(group)) => {
                    self.update(key::NEW_GROUP_REQUEST, group).await?;
                    continue;
                }
                Either::Left(None) => return Ok(None),
                Either::Right(message) => message?,
            };
            let parameters = match message {
                Message::PublishDone(done) => return Ok(Some(done)),
                Message::PublishStateNotify(notify) => notify.parameters,
                Message::RequestOk(ok) if self.updating && ok.track_properties.is_empty() => {
                    self.updating = false;
                    ok.parameters
                }
                // PUBLISH_DONE follows (§10.9.1).
                Message::RequestError(_) if self.updating => continue,
                update @ Message::RequestUpdate(_) if self.pushed => {
                    self.request.take_update(update).await?;
                    self.request.send(&request_ok(self.request.terms())).await?;
                    continue;
                }
                other => return Err(Error::unexpected(&other)),
            };
            self.supply.track.lock().note_largest(Params(parameters).largest());
        }
    }

    /// Sends a REQUEST_UPDATE with one parameter.
    pub async fn update(&mut self, key: u64, value: u64) -> Result<()> {
        self.updating = true;
        let update = message::RequestUpdate {
            request_id: self.peer.session.request_id(),
            parameters: Params::default().with_number(key, value).0,
        };
        self.request.send(&Message::RequestUpdate(update)).await
    }
}
