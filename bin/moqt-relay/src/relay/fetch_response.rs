//! Writes the stream that answers a FETCH (§10.13) or a fill (§5.1.3): from the cache where it can,
//! else from a publisher.
//!
//! Silence on a fetch stream means that an Object does not exist, so whatever neither the ledger
//! nor a publisher can account for is marked as unknown.

use super::fetch_upstream::UpstreamFetch;
use super::outlet::{Outlet, stream_priority};
use super::track::{Track, TrackState};
use super::{limits::ANSWER_TIMEOUT, peer::Peer, route::Route};
use crate::filter::{Selection, Span};
use crate::ledger::Groups;
use crate::wire::fetch::{FetchWriter, Missing, Record, follows};
use crate::wire::object::Object;
use crate::wire::params::{Params, key};
use crate::wire::properties::TrackProperties;
use crate::wire::{Error, GroupOrder, Location, ResetCode, Result, Status};
use crate::{Either, either, timeout, transport::Transport};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

/// Without FILL_TIMEOUT, how long a publisher may stay silent before the relay goes on without it.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(2);

/// The same for another relay, which may itself be waiting for a silent publisher. It is a second
/// less at each hop, down to half, so that the relay nearest to the publisher gives up first.
const RELAY_PATIENCE: Duration = Duration::from_secs(6);

const STALLED: Error = Error::Cancelled(ResetCode::TooFarBehind as u64);

/// What one response is to contain.
pub(super) struct Job {
    request_id: u64,
    selection: Selection,
    pub span: Span,
    pub properties: Arc<TrackProperties>,
    /// What is left of FILL_TIMEOUT.
    patience: Option<Duration>,
    /// The Subscriber Priority, which an update may change.
    pub priority: Arc<AtomicU8>,
    route: Route,
}

impl Job {
    pub fn new(
        request_id: u64,
        selection: Selection,
        params: &Params,
        span: Span,
        properties: Arc<TrackProperties>,
        route: Route,
    ) -> Self {
        let patience = params.number(key::FILL_TIMEOUT).map(Duration::from_millis);
        let priority = Arc::new(AtomicU8::new(selection.priority));
        Self { request_id, selection, span, properties, patience, priority, route }
    }

    /// How long `publisher` may stay silent, without FILL_TIMEOUT.
    fn default_patience(&self, publisher: &Peer) -> Duration {
        let hops = Duration::from_secs(self.route.hops() as u64);
        if publisher.is_upstream() {
            RELAY_PATIENCE - hops.min(RELAY_PATIENCE / 2)
        } else {
            DEFAULT_PATIENCE
        }
    }

    fn order(&self) -> GroupOrder {
        order_of(&self.selection)
    }
}

pub(super) fn order_of(selection: &Selection) -> GroupOrder {
    selection.order.unwrap_or(GroupOrder::Ascending)
}

pub(super) enum Supplier {
    Track(Arc<Track>),
    Publisher(Box<UpstreamFetch>),
}

/// Writes a subscription's fill fetch stream.
pub(super) async fn fill(outlet: Arc<Outlet>, track: Arc<Track>, job: Job) {
    let _turn = outlet.peer.response_turns.acquire().await;
    let Ok(stream) = outlet.peer.transport().open_uni(0).await else { return };
    outlet.streams_opened.fetch_add(1, Ordering::SeqCst);
    respond(&outlet.peer, stream, job, Supplier::Track(track)).await;
}

/// Limits a wait for the fetcher, since a stalled one would hold up a publisher's stream.
pub(super) async fn unless_stalled<T>(
    limit: Duration,
    step: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout(limit, step).await.unwrap_or(Err(STALLED))
}

pub(super) async fn respond(peer: &Peer, stream: quinn::SendStream, job: Job, supplier: Supplier) {
    let writer = FetchWriter::new(stream, job.order());
    let (transport, stall) = (peer.transport().clone(), peer.max_stall);
    let mut response = Response {
        transport,
        writer,
        job,
        stall,
        reset: Some(ResetCode::Cancelled),
        timed_out: false,
    };
    let outcome = match supplier {
        Supplier::Publisher(upstream) => response.relay_whole(*upstream).await,
        Supplier::Track(track) => match either(track.malformed(), response.serve(&track)).await {
            Either::Left(()) => {
                response.reset = Some(ResetCode::MalformedTrack);
                return;
            }
            Either::Right(outcome) => outcome,
        },
    };
    match outcome {
        Ok(()) => response.reset = None,
        Err(Error::Cancelled(code)) if code == ResetCode::TooFarBehind as u64 => {
            response.reset = Some(ResetCode::TooFarBehind);
        }
        Err(_) => {}
    }
}

/// A fetch stream being written.
struct Response {
    transport: Transport,
    writer: FetchWriter,
    job: Job,
    stall: Duration,
    /// How dropping it ends the stream: with this code, or else a FIN.
    reset: Option<ResetCode>,
    timed_out: bool,
}

impl Drop for Response {
    fn drop(&mut self) {
        if let Some(code) = self.reset {
            self.transport.reset(&mut self.writer.stream, code);
        }
    }
}

/// What comes next in a recorded Group.
enum Step {
    Object(Arc<Object>),
    Absent,
    Unknown,
}

/// The step at `from`, and the last Object ID that it accounts for.
fn step(state: &TrackState, from: Location, max_age: Option<Duration>) -> (Step, u64) {
    let cached = state.cache.first_from(from);
    let before_cached = cached.map_or(u64::MAX, |next| next.location.object.saturating_sub(1));
    match (cached.filter(|next| next.location == from), state.ledger.absent_from(from)) {
        (Some(object), _) if object.status != Status::Normal => (Step::Absent, from.object),
        (Some(object), _) if max_age.is_none_or(|age| object.received.elapsed() < age) => {
            (Step::Object(object.clone()), from.object)
        }
        (Some(_), _) => {
            // Expired Objects come in runs, and one request upstream should cover a run.
            let mut last = from.object;
            while let Some(next) = last
                .checked_add(1)
                .and_then(|id| state.cache.first_from(Location::new(from.group, id)))
                && next.location.object - 1 == last
                && max_age.is_some_and(|age| next.received.elapsed() >= age)
            {
                last += 1;
            }
            (Step::Unknown, last)
        }
        (None, Some((first, last))) if first <= from.object => {
            (Step::Absent, last.min(before_cached))
        }
        (None, absent) => {
            (Step::Unknown, absent.map_or(u64::MAX, |(first, _)| first - 1).min(before_cached))
        }
    }
}

impl Response {
    async fn relay_whole(&mut self, upstream: UpstreamFetch) -> Result<()> {
        unless_stalled(self.stall, self.writer.start(self.job.request_id)).await?;
        let span = self.job.span;
        self.pipe(upstream, span).await
    }

    /// Walks the range one run of Groups at a time, so that it pins no more of the cache than the
    /// Object it is writing.
    async fn serve(&mut self, track: &Track) -> Result<()> {
        unless_stalled(self.stall, self.writer.start(self.job.request_id)).await?;
        let (whole, ascending) = (self.job.span, self.job.order() == GroupOrder::Ascending);
        let mut publishers = track.lock().publishers();
        publishers.retain(|publisher| publisher.is_onward(&self.job.route));
        let mut next = Some(if ascending { whole.start.group } else { whole.end.group });
        while let Some(group) = next {
            let (known, first, last) = track.lock().ledger.groups_around(group);
            let run =
                if ascending { Span::groups(group, last) } else { Span::groups(first, group) };
            let Some(run) = run.overlap(whole) else { break };
            match known {
                Groups::Recorded => self.serve_group(track, run, &mut publishers).await?,
                Groups::Unknown => self.ask_upstream(track, run, &mut publishers).await?,
                Groups::Absent => {}
            }
            next = if ascending { last.checked_add(1) } else { first.checked_sub(1) };
        }
        Ok(())
    }

    async fn serve_group(
        &mut self,
        track: &Track,
        span: Span,
        publishers: &mut Vec<Arc<Peer>>,
    ) -> Result<()> {
        let max_age = self.job.properties.max_cache_duration();
        let mut from = span.start;
        loop {
            let (step, last) = step(&track.lock(), from, max_age);
            debug_assert!(last >= from.object, "a step must advance");
            let end = Location::new(from.group, last).min(span.end);
            match step {
                Step::Object(object) => self.write(&object).await?,
                Step::Unknown => {
                    self.ask_upstream(track, Span { start: from, end }, publishers).await?
                }
                Step::Absent => {}
            }
            if end == span.end {
                return Ok(());
            }
            from.object = end.object + 1;
        }
    }

    /// Fills `span` from a publisher. One that fails is not asked again for this response.
    async fn ask_upstream(
        &mut self,
        track: &Track,
        span: Span,
        publishers: &mut Vec<Arc<Peer>>,
    ) -> Result<()> {
        let (fields, order, route) = (span.fields(), self.job.order(), self.job.route.clone());
        while let Some(publisher) = publishers.last() {
            let start = UpstreamFetch::start(publisher, &track.name, &fields, order, &route);
            if let Some(Ok(upstream)) = self.wait(self.job.default_patience(publisher), start).await
            {
                return self.pipe(upstream, span).await;
            }
            publishers.pop();
        }
        self.give_up(span).await
    }

    /// Copies the records inside `span`, and marks what the publisher leaves unaccounted for.
    async fn pipe(&mut self, mut upstream: UpstreamFetch, span: Span) -> Result<()> {
        // This publisher may have less than the range, so what lies past its End Location is unknown.
        let (order, end) = (self.job.order(), upstream.end);
        let behind = end < span.end && !upstream.end_of_track;
        let unknown_tail = behind.then_some(match order {
            GroupOrder::Ascending => span.end,
            GroupOrder::Descending => Location::new(end.group, u64::MAX).min(span.end),
        });
        if behind && order == GroupOrder::Descending && end.group < span.end.group {
            let above = Location::new(end.group + 1, u64::MAX).min(span.end);
            self.end_of_range(Missing::Unknown, above).await?;
        }
        loop {
            let record = match self
                .wait(self.job.default_patience(upstream.peer()), upstream.next())
                .await
            {
                Some(Ok(record)) if record.as_ref().is_none_or(|r| span.contains(r.location())) => {
                    record
                }
                _ => return self.give_up(span).await,
            };
            if let Some(tail) = unknown_tail
                && record
                    .as_ref()
                    .is_none_or(|record| follows(order, Some(tail), record.location()))
            {
                self.end_of_range(Missing::Unknown, tail).await?;
            }
            match record {
                Some(Record::Object(object)) => self.write(&object).await?,
                Some(Record::End(missing, at)) => self.end_of_range(missing, at).await?,
                None => return Ok(()),
            }
        }
    }

    /// Marks what is left of `span` as unknown or timed out.
    async fn give_up(&mut self, span: Span) -> Result<()> {
        let through = match self.job.order() {
            GroupOrder::Descending if span.start.group < span.end.group => {
                Location::new(span.start.group, u64::MAX)
            }
            _ => span.end,
        };
        let timed_out = self.timed_out || self.job.patience == Some(Duration::ZERO);
        self.end_of_range(if timed_out { Missing::TimedOut } else { Missing::Unknown }, through)
            .await
    }

    /// Waits for a publisher, within what is left of FILL_TIMEOUT (§10.2.5).
    async fn wait<T>(&mut self, default: Duration, answer: impl Future<Output = T>) -> Option<T> {
        let limit = self.job.patience.unwrap_or(default).min(ANSWER_TIMEOUT);
        let started = Instant::now();
        let outcome = if limit.is_zero() { None } else { timeout(limit, answer).await };
        self.job.patience = self.job.patience.map(|left| left.saturating_sub(started.elapsed()));
        self.timed_out |= outcome.is_none();
        outcome
    }

    async fn end_of_range(&mut self, missing: Missing, through: Location) -> Result<()> {
        log::trace!("fetch {}: {missing:?} through {through:?}", self.job.request_id);
        unless_stalled(self.stall, self.writer.end_of_range(missing, through)).await
    }

    async fn write(&mut self, object: &Object) -> Result<()> {
        if !self.job.selection.passes(object, &self.job.properties) {
            return Ok(());
        }
        let subscriber = self.job.priority.load(Ordering::Relaxed);
        // Plus one, so that it goes before a live stream of the same priority (§7.2).
        let _ =
            self.writer.stream.set_priority(stream_priority(subscriber, object.priority, 0, 0) + 1);
        unless_stalled(self.stall, self.writer.object(object)).await
    }
}
