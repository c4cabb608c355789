//! Fetches what a track missed while it was cut off from an upstream, and hands it to the track as
//! if it had come live. The ledger drops what had.

use super::{fetch_upstream::UpstreamFetch, gate::Gate, limits::ANSWER_TIMEOUT};
use super::{peer::Peer, track::Track, writers::Source};
use crate::wire::fetch::{Missing, Record};
use crate::wire::object::{Object, Subgroup};
use crate::wire::{GroupOrder, Location};
use crate::{filter::Span, ledger::object_prior_gaps, timeout};
use smol::{Timer, future::FutureExt};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

/// After this long, live Objects go ahead of the fetched ones.
const MAX_HOLD: Duration = Duration::from_secs(5);
const MAX_OPEN_SUBGROUPS: usize = 256;

pub(super) struct CatchUp<'a> {
    pub peer: &'a Arc<Peer>,
    pub track: &'a Track,
    pub gate: Arc<Gate>,
}

impl CatchUp<'_> {
    /// Runs the `live` subscription, and fetches from `from` to where that starts: after `largest`,
    /// or, at an upstream that has itself just started, at its first Object.
    pub async fn around<T>(
        &self,
        from: Option<Location>,
        largest: Option<Location>,
        live: impl Future<Output = T>,
    ) -> T {
        match (from, largest) {
            (None, _) => self.gate.open(),
            (Some(start), Some(end)) if start <= end => self.fetch(Span { start, end }).await,
            (Some(_), _) => {
                let fetch = async {
                    let end = self.gate.first().await;
                    let start = self.track.lock().first_missing();
                    if start < end {
                        self.fetch(Span { start, end }).await;
                    }
                    self.gate.open();
                    std::future::pending().await
                };
                return live.or(fetch).await;
            }
        }
        live.await
    }

    async fn fetch(&self, span: Span) {
        let impatient = async {
            Timer::after(MAX_HOLD).await;
            self.gate.open();
            std::future::pending().await
        };
        if Box::pin(self.read(span)).or(impatient).await != Some(true) {
            log::info!("track {}: the upstream may not have all that was missed", self.track.name);
        }
        self.gate.open();
    }

    /// Returns whether all of `span` was accounted for, or `None` if the fetch failed.
    async fn read(&self, span: Span) -> Option<bool> {
        let (peer, fields) = (self.peer, span.fields());
        let start = UpstreamFetch::start(
            peer,
            &self.track.name,
            &fields,
            GroupOrder::Ascending,
            &peer.own_route,
        );
        let mut fetch = start.await.ok()?;
        let mut replay = Replay::new(self.track, span.start);
        let mut is_whole = fetch.end >= span.end;
        while let Some(record) = timeout(ANSWER_TIMEOUT, fetch.next()).await?.ok()? {
            match record {
                _ if !span.contains(record.location()) => return None,
                Record::Object(object) => replay.object(object),
                Record::End(Missing::NonExistent, _) => {}
                Record::End(_, through) => {
                    is_whole = false;
                    replay.unknown(through);
                }
            }
            // Reading buffered data never waits, and the sending tasks must have their turn.
            smol::future::yield_now().await;
        }
        Some(is_whole)
    }
}

/// Turns a fetch stream back into the subgroup streams that its Objects were sent on.
struct Replay<'a> {
    track: &'a Track,
    /// The highest Object that the track had before.
    had: Option<Location>,
    group: u64,
    /// The open streams of `group`, by Subgroup ID.
    sources: BTreeMap<u64, Source>,
    /// The last Group of which the fetch may have left out an Object.
    incomplete: Option<u64>,
}

impl<'a> Replay<'a> {
    fn new(track: &'a Track, start: Location) -> Self {
        let (had, incomplete) =
            (track.lock().ledger.highest(), (start.object > 0).then_some(start.group));
        Self { track, had, group: start.group, sources: BTreeMap::new(), incomplete }
    }

    fn object(&mut self, object: Object) {
        let at = object.location;
        if at.group != self.group {
            // Silence on a fetch stream means that the Group had no more.
            for source in std::mem::take(&mut self.sources).into_values() {
                self.track.lock().finish_fetched(source);
            }
            self.group = at.group;
        }
        if Some(at) <= self.had && self.track.lock().ledger.is_below_window(at.group) {
            return;
        }
        if self.sources.len() >= MAX_OPEN_SUBGROUPS {
            self.unknown(at);
        }
        let header = Subgroup {
            group: at.group,
            id: object.subgroup,
            priority: Some(object.priority),
            has_properties: true,
            first_object: at.object == 0 || self.incomplete < Some(at.group),
            ..Subgroup::default()
        };
        let source =
            object.subgroup.map(|id| self.sources.entry(id).or_insert_with(|| Source::new(header)));
        let gaps = object_prior_gaps(&object.properties);
        self.track.receive_fetched(object, gaps, source);
    }

    fn unknown(&mut self, through: Location) {
        self.incomplete = Some(through.group);
        self.park();
    }

    fn park(&mut self) {
        for source in std::mem::take(&mut self.sources).into_values() {
            self.track.lock().park(source);
        }
    }
}

impl Drop for Replay<'_> {
    fn drop(&mut self) {
        self.park();
    }
}
