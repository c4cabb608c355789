//! The downstream streams of one Subgroup: when they continue, end, or start afresh (§11.4.3).

use super::lane::{Lane, Timeouts};
use super::subscriber::Subscriber;
use crate::ledger::{PriorGaps, TrackEntry};
use crate::wire::Location;
use crate::wire::object::{Object, Subgroup};
use crate::wire::properties::{self, TrackProperties, property};
use std::{collections::BTreeMap, sync::Arc};

/// One publisher's stream of a Subgroup.
pub(super) struct Source {
    pub header: Subgroup,
    /// The Subgroup ID and the last Object ID, once it has carried an Object.
    position: Option<(u64, u64)>,
    /// Its first Object ID.
    first: Option<u64>,
    /// Its last Object ID outside any gap.
    last_existing: Option<u64>,
}

impl Source {
    pub fn new(header: Subgroup) -> Self {
        Self { header, position: None, first: None, last_existing: None }
    }

    /// The Subgroup ID and the Location of its last Object.
    pub fn position(&self) -> Option<(u64, Location)> {
        self.position.map(|(subgroup, id)| (subgroup, Location::new(self.header.group, id)))
    }
}

/// Exists while at least one publisher has a stream open for the Subgroup.
pub(super) struct WriterSet {
    sources: usize,
    /// The lowest Object ID forwarded, here or by an earlier set.
    lowest: Option<u64>,
    /// The Object ID forwarded last.
    last: Option<u64>,
    /// The delivery timeouts on the Subgroup's first Object (§8).
    object_timeout: Option<u64>,
    subgroup_timeout: Option<u64>,
    /// By subscription.
    writers: BTreeMap<u64, Writer>,
}

/// Dropping it resets its stream, unless that was finished.
struct Writer {
    lane: Arc<Lane>,
    /// Whether a Range Filter held back the latest Object.
    skipped: bool,
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.lane.cut();
    }
}

impl WriterSet {
    /// Starts `lowest` from the ledger, which remembers what earlier sets forwarded.
    pub fn new(ledger: &TrackEntry, group: u64, subgroup: u64) -> Self {
        Self {
            sources: 0,
            lowest: ledger.lowest_forwarded(group, subgroup),
            last: None,
            object_timeout: None,
            subgroup_timeout: None,
            writers: BTreeMap::new(),
        }
    }

    /// Notes that `source` carried the Object `id`.
    pub fn attach(&mut self, source: &mut Source, subgroup: u64, id: u64) {
        source.first.get_or_insert(id);
        if source.position.is_none() {
            self.sources += 1;
        }
        source.position = Some((subgroup, id));
    }

    /// Notes that the Object `id` has been forwarded, just now or before.
    pub fn note_existing(&mut self, source: &mut Source, id: u64) {
        source.last_existing = Some(id);
        self.lowest = Some(self.lowest.map_or(id, |lowest| lowest.min(id)));
    }

    /// Takes `source` away; `complete` if its FIN ended the Subgroup. Returns whether it was the
    /// last.
    pub fn detach(&mut self, source: &Source, complete: bool) -> bool {
        if complete {
            self.finish(source, |_| true);
        }
        debug_assert!(self.sources > 0, "a source was detached without being attached");
        self.sources -= 1;
        self.sources == 0
    }

    /// Ends the streams of the `chosen` subscriptions with a FIN, if `source` has carried all that
    /// they have.
    pub fn finish(&mut self, source: &Source, chosen: impl Fn(u64) -> bool) {
        if source.last_existing != self.last {
            return;
        }
        self.writers.retain(|&subscription, writer| {
            // After a skipped Object a FIN would name the wrong one as the Subgroup's last.
            if chosen(subscription) && !writer.skipped {
                writer.lane.finish();
            }
            !chosen(subscription) || writer.lane.is_abandoned()
        });
    }

    /// Ends every stream. Abandoned ones stay on record, so that a subscriber which gave up on the
    /// Subgroup gets no new stream for it.
    fn end_streams(&mut self) {
        self.writers.retain(|_, writer| writer.lane.is_abandoned());
    }

    /// Ends the stream of one subscription.
    pub fn forget(&mut self, subscription: u64) {
        self.writers.remove(&subscription);
    }

    /// Queues a fresh Object for every subscriber that wants it.
    pub fn forward(
        &mut self,
        object: &Arc<Object>,
        gaps: PriorGaps,
        source: &Source,
        ledger: &TrackEntry,
        subscribers: &[Subscriber],
        track: &TrackProperties,
    ) {
        let Location { group, object: id } = object.location;
        if !self.is_next(object.location, gaps, source, ledger) {
            self.end_streams();
        }
        self.last = Some(id);
        let first_object = source.header.first_object
            && source.first == Some(id)
            && self.lowest.is_none_or(|lowest| lowest >= id)
            && object.subgroup.is_some_and(|subgroup| ledger.remembers(group, subgroup));
        if first_object {
            let number = |kind| properties::number(&object.properties, kind);
            self.object_timeout = number(property::OBJECT_DELIVERY_TIMEOUT);
            self.subgroup_timeout = number(property::SUBGROUP_DELIVERY_TIMEOUT);
        }
        let header = Subgroup {
            id: object.subgroup,
            priority: Some(object.priority),
            first_object,
            ..source.header
        };
        for subscriber in subscribers {
            self.forward_to(subscriber, object, header, track);
        }
    }

    fn forward_to(
        &mut self,
        subscriber: &Subscriber,
        object: &Arc<Object>,
        header: Subgroup,
        track: &TrackProperties,
    ) {
        let Subscriber { outlet, selection, .. } = subscriber;
        if !subscriber.wants(object.location) {
            self.forget(outlet.id);
            return;
        }
        let passes = selection.passes(object, track);
        match self.writers.get_mut(&outlet.id) {
            Some(writer) if !passes => writer.skipped = true,
            Some(writer) if writer.lane.can_carry(object) => {
                writer.skipped = false;
                outlet.push(&writer.lane, object);
            }
            _ if passes => {
                let stated = |first: Option<u64>, kind| first.or(track.number(kind)).unwrap_or(0);
                let timeouts = Timeouts::new(
                    [
                        stated(self.object_timeout, property::OBJECT_DELIVERY_TIMEOUT),
                        selection.object_timeout,
                    ],
                    [
                        stated(self.subgroup_timeout, property::SUBGROUP_DELIVERY_TIMEOUT),
                        selection.subgroup_timeout,
                    ],
                );
                let order = selection.order.unwrap_or(track.order());
                let lane = outlet.open(header, timeouts, selection.priority, order);
                outlet.push(&lane, object);
                self.writers.insert(outlet.id, Writer { lane, skipped: false });
            }
            _ => {}
        }
    }

    /// Whether the Object at `at` may follow the last one on the same stream.
    fn is_next(&self, at: Location, gaps: PriorGaps, source: &Source, ledger: &TrackEntry) -> bool {
        let Some(last) = self.last else { return true };
        // If this Object's gap covers the last one, the two cannot share a stream.
        let gap_start = at.object.saturating_sub(gaps.object.unwrap_or(0));
        last < gap_start
            && (source.last_existing == Some(last)
                || ledger.nothing_between(at.group, last, at.object))
    }
}
