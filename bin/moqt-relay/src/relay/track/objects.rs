//! An Object's way through its track: past the ledger, into the cache, and to the writers.

use super::{Track, TrackState};
use crate::ledger::{Claim, Dropped, Fault, PriorGaps};
use crate::relay::writers::{Source, WriterSet};
use crate::wire::{TrackName, object::Object};
use std::time::{Duration, Instant};
use std::{collections::BTreeSet, sync::Arc};

/// How long a parked source is kept at least: a reset would discard what subscribers have not read.
const PARKING_TIME: Duration = Duration::from_secs(2);
const MAX_PARKED: usize = 1024;

impl Track {
    /// Takes a live Object, from the subgroup stream `source` or else a datagram. Returns whether
    /// it was new.
    pub fn receive(
        &self,
        object: Object,
        gaps: Result<PriorGaps, Fault>,
        source: Option<&mut Source>,
    ) -> bool {
        let mut state = self.lock();
        if state.ended.is_some() {
            return false;
        }
        let outcome =
            gaps.and_then(|gaps| state.receive(&self.name, Arc::new(object), gaps, source));
        outcome.unwrap_or_else(|fault| {
            self.end_malformed(&mut state, fault);
            false
        })
    }

    /// Takes an Object that was missed, and has been fetched.
    pub fn receive_fetched(
        &self,
        object: Object,
        gaps: Result<PriorGaps, Fault>,
        source: Option<&mut Source>,
    ) {
        if self.receive(object, gaps, source) {
            self.lock().metrics.recovered.inc();
        }
    }

    /// Takes the end of a subgroup stream: a FIN if `finished`.
    pub fn close_source(&self, source: &Source, finished: bool) {
        let mut state = self.lock();
        if state.ended.is_some() {
            return;
        }
        if let Err(fault) = state.close_source(source, finished) {
            self.end_malformed(&mut state, fault);
        }
    }
}

impl TrackState {
    /// Keeps the subscribers' streams of a source that broke off, for another source to go on with.
    pub fn park(&mut self, source: Source) {
        self.parked.push_back((source, Instant::now()));
        if self.parked.len() > MAX_PARKED
            && let Some((oldest, _)) = self.parked.pop_front()
        {
            self.detach(&oldest, false);
        }
    }

    /// Gives up the parked sources of Groups that the track has moved on from.
    pub(super) fn release_parked(&mut self) {
        let newest = self.ledger.highest().map(|at| at.group);
        for (source, since) in std::mem::take(&mut self.parked) {
            if Some(source.header.group) < newest && since.elapsed() > PARKING_TIME {
                self.detach(&source, false);
            } else {
                self.parked.push_back((source, since));
            }
        }
    }

    /// Ends a Subgroup that a fetch has completed. A fetch leaves out a closing status Object, so
    /// no ledger is told where it ends: neither ours nor, by a FIN, another relay's.
    pub fn finish_fetched(&mut self, source: Source) {
        if let Some((subgroup, last)) = source.position()
            && let Some(set) = self.writers.get_mut(&(last.group, subgroup))
        {
            let relays = self.subscribers.iter().filter(|subscriber| subscriber.is_relay());
            let relays: BTreeSet<_> = relays.map(|relay| relay.outlet.id).collect();
            set.finish(&source, |subscription| !relays.contains(&subscription));
        }
        self.park(source);
    }

    fn receive(
        &mut self,
        name: &TrackName,
        object: Arc<Object>,
        gaps: PriorGaps,
        source: Option<&mut Source>,
    ) -> Result<bool, Fault> {
        let Some(properties) = self.properties.clone() else { return Ok(false) };
        let at = object.location;
        // With two upstreams, an Object too old to check is all but surely the slower one's copy.
        if self.upstreams.len() > 1
            && self.ledger.is_below_window(at.group)
            && self.upstreams.iter().filter(|up| up.rank > 0).count() > 1
        {
            self.metrics.duplicates.inc();
            return Ok(false);
        }
        if self.cache.contradicts(&object) && !self.ledger.in_gap(at) {
            return Err(Fault::DifferentDuplicate);
        }
        let new_gaps = self.ledger.new_gaps(at.group, gaps);
        let claim = self.ledger.admit(&object, gaps);
        self.account.charge(&mut self.ledger);
        log::trace!("track {name}: Object {}/{}: {claim:?}", at.group, at.object);
        match claim {
            Claim::Malformed(fault) => return Err(fault),
            Claim::Drop(Dropped::Duplicate) => _ = self.metrics.duplicates.inc(),
            Claim::Drop(Dropped::InGap) => _ = self.metrics.objects_in_gaps.inc(),
            Claim::Fresh => {
                self.metrics.objects.inc();
                self.metrics.object_bytes.inc_by(object.payload.len() as u64);
                self.metrics.gaps.inc_by(new_gaps);
                self.note_largest(Some(at));
                self.cache.insert(object.clone(), self.ledger.window_start());
            }
        }
        match (source, object.subgroup) {
            (Some(source), Some(subgroup)) => {
                let set = self.writers.entry((at.group, subgroup));
                let set = set.or_insert_with(|| WriterSet::new(&self.ledger, at.group, subgroup));
                set.attach(source, subgroup, at.object);
                if claim == Claim::Fresh {
                    set.forward(
                        &object,
                        gaps,
                        source,
                        &self.ledger,
                        &self.subscribers,
                        &properties,
                    );
                }
                if claim != Claim::Drop(Dropped::InGap) {
                    set.note_existing(source, at.object);
                }
            }
            _ if claim == Claim::Fresh => {
                let wanting = self.subscribers.iter().filter(|subscriber| subscriber.wants(at));
                for subscriber in wanting.filter(|s| s.selection.passes(&object, &properties)) {
                    subscriber.outlet.send_datagram(&object);
                }
            }
            _ => {}
        }
        Ok(claim == Claim::Fresh)
    }

    fn close_source(&mut self, source: &Source, finished: bool) -> Result<(), Fault> {
        let Some((subgroup, last)) = source.position() else { return Ok(()) };
        let ends_group = source.header.ends_group;
        let complete = finished && self.ledger.finish_subgroup(last, subgroup, ends_group)?;
        self.detach(source, complete);
        Ok(())
    }

    fn detach(&mut self, source: &Source, complete: bool) {
        let Some((subgroup, last)) = source.position() else { return };
        let key = (last.group, subgroup);
        if self.writers.get_mut(&key).is_some_and(|set| set.detach(source, complete)) {
            self.writers.remove(&key);
        }
    }
}
