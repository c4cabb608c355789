//! PUBLISH: a publisher offers a track without being asked.

use super::upstream::{Publisher, Upstream};
use super::{registry::Registry, request::Request, subscriber::Snapshot};
use crate::wire::params::{Params, key};
use crate::wire::properties::TrackProperties;
use crate::wire::{Result, TrackName, message, request_ok};
use std::sync::Arc;

/// Serves a PUBLISH.
pub(super) async fn accept(
    publisher: Publisher,
    registry: &Registry,
    mut request: Request,
    publish: message::Publish,
) -> Result<()> {
    let Publisher { peer, feeds, .. } = publisher;
    let name = TrackName::new(publish.track_namespace, publish.track_name);
    let params = Params(publish.parameters);
    let properties = match TrackProperties::parse(publish.track_properties) {
        Ok(properties) => Arc::new(properties),
        Err(refusal) => return request.refuse(refusal).await,
    };
    let priority = properties.priority();
    let snapshot = Snapshot { largest: params.largest(), properties };
    let supply =
        match registry.publish(&name, &peer, |supply, state| state.establish(supply, snapshot)) {
            Ok(supply) => supply,
            Err(refusal) => return request.refuse(refusal).await,
        };
    let binding = feeds.bind(publish.track_alias.into(), &supply.track, priority, None)?;
    request.send(&request_ok(request.terms())).await?;
    let mut upstream = Upstream::new(&peer, request, supply, binding, true);
    if params.number(key::FORWARD) == Some(0) {
        upstream.update(key::FORWARD, 1).await?;
    }
    upstream.run().await
}
