//! Live Objects from a publisher: finding their track by its alias (§11.1), and handing them over.

use super::{batching::Batching, gate::Gate, track::Track, writers::Source};
use crate::ledger::{Fault, object_prior_gaps};
use crate::wire::object::{Object, SubgroupReader};
use crate::wire::properties::DEFAULT_PRIORITY;
use crate::wire::{CloseCode, Error, ResetCode, Result, get_varint};
use crate::{timeout, transport::Transport, wait_for};
use bytes::Bytes;
use event_listener::Event;
use moqtap_codec::draft20::data_stream::PADDING_DATAGRAM_TYPE;
use parking_lot::Mutex;
use smol::future::FutureExt;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long data may wait for the message that names its alias, and a PUBLISH_DONE for streams
/// that it counts.
const REORDERING: Duration = Duration::from_secs(2);
/// How long streams may stay open after their PUBLISH_DONE.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_EARLY_DATAGRAMS: usize = 64;
const MAX_RETIRED_ALIASES: usize = 64;

/// One upstream subscription, as its data streams see it.
pub(super) struct Feed {
    track: Arc<Track>,
    default_priority: u8,
    /// Only another relay's has one.
    gate: Option<Arc<Gate>>,
    streams_started: AtomicU64,
    streams_ended: AtomicU64,
    stream_ended: Event,
    /// Whether its PUBLISH_DONE has arrived.
    done: AtomicBool,
    closed: AtomicBool,
    closing: Event,
}

/// A session's upstream subscriptions.
#[derive(Default)]
pub(super) struct Feeds {
    /// Taken before a track's lock.
    aliases: Mutex<Aliases>,
    added: Event,
}

#[derive(Default)]
struct Aliases {
    /// Subscriptions to one track may share an alias; data goes to the oldest.
    live: HashMap<u64, Vec<Arc<Feed>>>,
    /// Aliases that were recently in use, whose late data is dropped without waiting.
    retired: VecDeque<u64>,
    early_datagrams: VecDeque<EarlyDatagram>,
}

/// A datagram that overtook the message which names its alias.
struct EarlyDatagram {
    alias: u64,
    bytes: Bytes,
    received: Instant,
}

/// A Track Alias in use. Dropping it stops the subscription's streams.
pub(super) struct Binding<'a> {
    feeds: &'a Feeds,
    alias: u64,
    feed: Arc<Feed>,
}

impl Feeds {
    pub fn bind(
        &self,
        alias: u64,
        track: &Arc<Track>,
        default_priority: u8,
        gate: Option<Arc<Gate>>,
    ) -> Result<Binding<'_>> {
        let feed = Arc::new(Feed {
            track: track.clone(),
            default_priority,
            gate,
            streams_started: AtomicU64::new(0),
            streams_ended: AtomicU64::new(0),
            stream_ended: Event::new(),
            done: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            closing: Event::new(),
        });
        let mut aliases = self.aliases.lock();
        let users = aliases.live.entry(alias).or_default();
        // A publisher may reuse an alias as soon as it has sent PUBLISH_DONE or been unsubscribed.
        users.retain(|other| !other.done.load(SeqCst) && other.track.lock().ended_at().is_none());
        if users.iter().any(|other| other.track.name != track.name) {
            let reason = format!("Track Alias {alias} is in use");
            return Err(Error::Violation(CloseCode::DuplicateTrackAlias, reason));
        }
        users.push(feed.clone());
        let binding = Binding { feeds: self, alias, feed };
        aliases.retired.retain(|&old| old != alias);
        let early = std::mem::take(&mut aliases.early_datagrams);
        let (own, others): (VecDeque<_>, _) =
            early.into_iter().partition(|held| held.alias == alias);
        aliases.early_datagrams = others;
        // Under the lock, so that no later datagram overtakes these.
        let mut recent = own.iter().filter(|held| held.received.elapsed() < REORDERING);
        let outcome = recent.try_for_each(|held| binding.feed.datagram(&held.bytes));
        // An error drops `binding`, which takes this lock, so it is returned only afterwards.
        drop(aliases);
        self.added.notify(usize::MAX);
        outcome.map(|()| binding)
    }

    async fn find(&self, alias: u64) -> Option<Arc<Feed>> {
        let look = || {
            let aliases = self.aliases.lock();
            let feed = aliases.live.get(&alias).and_then(|users| users.first()).cloned();
            (feed.is_some() || aliases.retired.contains(&alias)).then_some(feed)
        };
        timeout(REORDERING, wait_for(&self.added, look)).await.flatten()
    }
}

impl Binding<'_> {
    /// Waits for the data still on its way after a PUBLISH_DONE that counted `streams` (§10.12).
    pub async fn drain(&self, streams: u64) {
        let feed = &self.feed;
        feed.done.store(true, SeqCst);
        // Datagrams are not counted, and may be just behind.
        smol::Timer::after(Duration::from_millis(20)).await;
        let all_seen = || (feed.streams_ended.load(SeqCst) >= streams).then_some(());
        timeout(REORDERING, wait_for(&feed.stream_ended, all_seen)).await;
        self.streams_closed().await;
    }

    /// Waits until the streams that have started have ended.
    pub async fn streams_closed(&self) {
        let Feed { streams_started, streams_ended, stream_ended, .. } = &*self.feed;
        let none_open =
            || (streams_ended.load(SeqCst) >= streams_started.load(SeqCst)).then_some(());
        timeout(DRAIN_TIMEOUT, wait_for(stream_ended, none_open)).await;
    }
}

impl Drop for Binding<'_> {
    fn drop(&mut self) {
        let mut aliases = self.feeds.aliases.lock();
        if let Some(users) = aliases.live.get_mut(&self.alias) {
            users.retain(|feed| !Arc::ptr_eq(feed, &self.feed));
            if users.is_empty() {
                aliases.live.remove(&self.alias);
                aliases.retired.truncate(MAX_RETIRED_ALIASES - 1);
                aliases.retired.push_front(self.alias);
            }
        }
        self.feed.closed.store(true, SeqCst);
        self.feed.closing.notify(usize::MAX);
    }
}

impl Feed {
    fn datagram(&self, datagram: &[u8]) -> Result<()> {
        self.object(Object::from_datagram(datagram, self.default_priority)?.1, None)
    }

    fn object(&self, object: Object, source: Option<&mut Source>) -> Result<()> {
        let gaps = object_prior_gaps(&object.properties);
        // The one fault in properties that closes the session instead of the track (§1.4.3).
        if let Err(fault @ Fault::PropertyOutOfBounds) = gaps {
            return Err(Error::violation(fault.to_string()));
        }
        if let (None, Some(gate)) = (&source, &self.gate) {
            gate.note(object.location);
        }
        self.track.receive(object, gaps, source);
        Ok(())
    }
}

/// Reads one subgroup stream to its end.
pub(super) async fn subgroup(feeds: &Feeds, mut stream: SubgroupReader) -> Result<()> {
    let Some(feed) = feeds.find(stream.header.alias).await else {
        log::trace!("dropping a stream: alias {} is not in use", stream.header.alias);
        return Ok(());
    };
    feed.streams_started.fetch_add(1, SeqCst);
    stream.header.priority.get_or_insert(feed.default_priority);
    let mut source = Source::new(stream.header);
    let read = async {
        let (mut batching, mut burst) = (Batching::default(), 0u8);
        let subscribers = || feed.track.lock().subscriber_count();
        while let Some(object) = batching.gather(stream.next(), subscribers).await? {
            if let Some(gate) = &feed.gate
                && gate.note(object.location)
            {
                gate.opened().await;
            }
            feed.object(object, Some(&mut source))?;
            // Reading buffered data never waits, so yield or the sending tasks would starve.
            burst = (burst + 1) % 64;
            if burst == 0 {
                smol::future::yield_now().await;
            }
        }
        Ok(())
    };
    let closed = || feed.closed.load(SeqCst).then_some(Err(Error::Cancelled(0)));
    let outcome = wait_for(&feed.closing, closed).or(read).await;
    if matches!(outcome, Err(Error::TooLarge)) {
        log::warn!("track {}: stopping a stream with an Object over the limit", feed.track.name);
        stream.reader.stop(ResetCode::ExcessiveLoad);
    }
    if feed.gate.is_some() && matches!(outcome, Err(Error::Closed(_))) {
        feed.track.lock().park(source);
    } else {
        feed.track.close_source(&source, outcome.is_ok());
    }
    feed.streams_ended.fetch_add(1, SeqCst);
    feed.stream_ended.notify(usize::MAX);
    outcome
}

/// Reads a session's datagrams until it closes.
pub(super) async fn datagrams(transport: Transport, feeds: Arc<Feeds>) -> Result<()> {
    loop {
        let datagram = transport.read_datagram().await?;
        if get_varint(&mut datagram.as_ref()) == Ok(PADDING_DATAGRAM_TYPE) {
            continue;
        }
        let (alias, object) = Object::from_datagram(&datagram, DEFAULT_PRIORITY)?;
        let mut aliases = feeds.aliases.lock();
        match aliases.live.get(&alias).and_then(|users| users.first()) {
            Some(feed) if feed.default_priority == DEFAULT_PRIORITY => feed.object(object, None)?,
            Some(feed) => feed.datagram(&datagram)?,
            None if aliases.retired.contains(&alias) => {}
            None => {
                if aliases.early_datagrams.len() == MAX_EARLY_DATAGRAMS {
                    aliases.early_datagrams.pop_front();
                }
                let bytes = Bytes::copy_from_slice(&datagram);
                aliases.early_datagrams.push_back(EarlyDatagram {
                    alias,
                    bytes,
                    received: Instant::now(),
                });
            }
        }
    }
}
