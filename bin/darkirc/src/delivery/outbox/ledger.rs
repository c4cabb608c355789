//! The records that are still alive, kept in step with the disk.
//!
//! Each change is written before it is made in memory, so a failed write or a crash leaves a state
//! from which the work goes on.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use darkirc_core::event_graph::{Engine, EventId, Link, Slot};
use darkirc_core::kvdb::{Progress, StoreError, StorePtr, Ticket, Transaction};

use super::Graph;
use super::mending::{Loader, Mending};
use super::notifier::Notifier;
use crate::delivery::notices::Notices;
use crate::delivery::reason::{News, Reason};
use crate::delivery::receipt::{Receipt, Wait};
use crate::delivery::record::{Conversation, Failure, Key, Record, Stage, Words};
use crate::delivery::tracker::{self, Tracker};
use crate::delivery::{BOT, Fingerprint, FullReport, MsgId, Notice, wording};

/// How many records are removed in one write.
const PRUNED_AT_ONCE: usize = 1024;

/// One conversation's messages that have no event in the graph yet.
#[derive(Default)]
pub(super) struct Lane {
    /// Those without an event, by position.
    pub queued: BTreeMap<u64, MsgId>,
    /// Those whose events wait outside the graph, by layer. Each builds on the one before.
    pub outside: BTreeSet<(u64, MsgId)>,
    /// The newest of those, which may not leave until their records are on the disk.
    unsaved: VecDeque<Unsaved>,
}

struct Unsaved {
    layer: u64,
    ticket: Ticket,
    /// A power cut would bring back an earlier record, which would then be sent a second time.
    needs_sync: bool,
}

impl Lane {
    /// The newest event that may leave.
    pub fn newest_saved(&self) -> Option<MsgId> {
        let first_unsaved = self.unsaved.front().map_or(u64::MAX, |event| event.layer);
        self.outside.range(..(first_unsaved, MsgId(0))).next_back().map(|&(_, msgid)| msgid)
    }

    fn forget_unsaved(&mut self, layer: u64) {
        // Nearly always an event is saved long before it leaves the lane.
        if self.unsaved.front().is_some_and(|oldest| oldest.layer <= layer) {
            self.unsaved.retain(|event| event.layer != layer);
        }
    }

    fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.outside.is_empty()
    }
}

/// A message that is delivered and kept. Its words stay on the disk.
#[derive(Clone, Copy)]
pub(super) struct Unconfirmed {
    pub key: Key,
    pub link: Link,
    /// The slot with which its history expires.
    pub delivered_in: Slot,
}

/// A message that its reader may not have. Its words stay on the disk.
#[derive(Clone, Copy)]
pub(super) struct Awaiting {
    pub key: Key,
    pub reader: Fingerprint,
    pub token: u64,
    pub wait: Wait,
    /// Its latest event is in the graph, or has been.
    pub is_out: bool,
    pub has_failed: bool,
}

pub(super) struct Ledger {
    pub tracker: Tracker,
    pub notices: Notices,
    pub notifier: Notifier,
    /// The source of message ids, positions and notice ids.
    last_number: u64,
    /// The records in the lanes. They are boxed because the map moves its values at every change.
    unsent: BTreeMap<MsgId, Box<Record>>,
    pub lanes: BTreeMap<Conversation, Lane>,
    pub unconfirmed: BTreeMap<MsgId, Unconfirmed>,
    pub awaited: BTreeMap<MsgId, Awaiting>,
    /// The messages that are kept until the user retries or dismisses them.
    pub failed: BTreeMap<MsgId, Key>,
    /// The events that evidence can still change something for.
    pub watched: HashMap<EventId, Key>,
    /// Each conversation's newest event in the graph, and the last position that has one there.
    returned: BTreeMap<Conversation, (Link, u64)>,
    pub reports: Vec<FullReport>,
    pruned_before: Option<Slot>,
}

impl Ledger {
    /// Loads the records, and has the engine watch their events.
    pub fn open(
        store: StorePtr,
        engine: &mut Engine,
        doubt_ms: u64,
    ) -> Result<(Self, Mending), StoreError> {
        let (notices, tracker) = (Notices::open(store.clone())?, Tracker(store));
        // The clock keeps a write that a crash lost from repeating a number. It is read only now,
        // because numbers are keys in the store, which would show when each message was written.
        let from_clock = engine.now().wall_ms << 8;
        let mut ledger = Self {
            last_number: notices.last_id().max(tracker.last_number()?).max(from_clock),
            notifier: Notifier::new(doubt_ms),
            tracker: tracker.clone(),
            notices,
            unsent: BTreeMap::new(),
            lanes: BTreeMap::new(),
            unconfirmed: BTreeMap::new(),
            awaited: BTreeMap::new(),
            failed: BTreeMap::new(),
            watched: HashMap::new(),
            returned: BTreeMap::new(),
            reports: Vec::new(),
            pruned_before: None,
        };
        let mut loader = Loader::default();
        tracker.for_each(|record| {
            if let Some(record) = loader.sort(record) {
                ledger.load(engine, record);
            }
        })?;
        let (last, mending) = loader.finish();
        if let Some(record) = last {
            ledger.load(engine, record);
        }
        ledger.notifier.warned = tracker.warned()?;
        Ok((ledger, mending))
    }

    fn load(&mut self, engine: &mut Engine, record: Record) {
        self.last_number = self.last_number.max(record.position).max(record.key.msgid.0);
        match (&record.stage, record.link()) {
            (Stage::Settled { .. }, _) | (_, None) => {}
            (Stage::Outside(.., event), Some(link)) => {
                engine.watch_again(link, Some(event.put.clone()), record.label());
            }
            (_, Some(link)) => engine.watch_again(link, None, record.label()),
        }
        self.remember(engine, record);
    }

    pub fn last_number(&self) -> u64 {
        self.last_number
    }

    pub fn next_number(&mut self) -> u64 {
        self.last_number = self.last_number.saturating_add(1);
        self.last_number
    }

    pub fn get(&self, key: Key) -> Result<Option<Record>, StoreError> {
        Ok(self.peek(key)?.map(Cow::into_owned))
    }

    /// The same, without a copy of one that is in memory.
    pub fn peek(&self, key: Key) -> Result<Option<Cow<'_, Record>>, StoreError> {
        match self.unsent(key.msgid).filter(|record| record.key == key) {
            Some(record) => Ok(Some(Cow::Borrowed(record))),
            None => Ok(self.tracker.get(key)?.map(Cow::Owned)),
        }
    }

    /// The record of a message that has no event in the graph yet.
    pub fn unsent(&self, msgid: MsgId) -> Option<&Record> {
        self.unsent.get(&msgid).map(|record| &**record)
    }

    /// All of those, by message.
    pub fn all_unsent(&self) -> impl ExactSizeIterator<Item = &Record> {
        self.unsent.values().map(|record| &**record)
    }

    /// The oldest of a conversation's events that wait outside the graph.
    pub fn oldest_outside(&self, conversation: &Conversation) -> Option<&Record> {
        self.unsent(self.lanes.get(conversation)?.outside.first()?.1)
    }

    /// The event that a conversation's next one must descend from.
    pub fn last_link(&self, conversation: &Conversation) -> Option<Link> {
        let newest = self.lanes.get(conversation).and_then(|lane| lane.outside.last());
        let outside = newest.and_then(|(_, msgid)| self.unsent.get(msgid)?.link());
        outside.or_else(|| self.returned.get(conversation).map(|&(link, _)| link))
    }

    /// Writes `records` in one transaction, and then makes memory agree.
    pub fn commit(
        &mut self,
        engine: &mut Engine,
        records: Vec<Record>,
    ) -> Result<Ticket, StoreError> {
        let ticket = self.tracker.0.commit(tracker::writing(&records))?;
        self.apply(engine, records);
        Ok(ticket)
    }

    /// The same, for records some of which have new events. Those wait for the disk. `with` is
    /// part of the same transaction.
    pub fn commit_new(
        &mut self,
        engine: &mut Engine,
        records: Vec<Record>,
        needs_sync: bool,
        with: Transaction,
    ) -> Result<Ticket, StoreError> {
        let ticket = self.tracker.0.commit(tracker::also_writing(with, &records))?;
        for record in &records {
            if let Stage::Outside(_, link, event) = &record.stage {
                engine.watch(event, record.label());
                self.lane(record).unsaved.push_back(Unsaved {
                    layer: link.layer,
                    ticket,
                    needs_sync,
                });
            }
        }
        self.apply(engine, records);
        Ok(ticket)
    }

    /// Stores a notice together with the `change` that it reports.
    pub fn tell(
        &mut self,
        conversation: &Conversation,
        news: &News,
        change: Transaction,
    ) -> Result<(), StoreError> {
        let is_failure = matches!(news, News::Failed { .. } | News::KeyForgotten(_));
        if !is_failure && &*conversation.user == BOT {
            return self.tracker.0.commit(change).map(drop);
        }
        self.add_notice(conversation.clone(), wording::news(news), is_failure, change)
    }

    pub fn add_notice(
        &mut self,
        Conversation { user, target }: Conversation,
        text: String,
        is_failure: bool,
        change: Transaction,
    ) -> Result<(), StoreError> {
        let (id, user, target) = (self.next_number(), user.to_string(), target.to_string());
        self.notices.add(Notice { id, user, target, text, is_failure }, change).map(drop)
    }

    /// Lets the events go whose records have reached the disk.
    pub fn note_progress(&mut self, disk: &Progress) {
        let is_saved = |event: &mut Unsaved| {
            event.ticket <= if event.needs_sync { disk.synced } else { disk.flushed }
        };
        for lane in self.lanes.values_mut() {
            while lane.unsaved.pop_front_if(is_saved).is_some() {}
        }
    }

    pub fn awaits_disk(&self) -> bool {
        self.lanes.values().any(|lane| !lane.unsaved.is_empty())
    }

    /// `record` superseded, and the generation that follows it, with no event yet.
    pub fn renewal(
        &self,
        record: &Record,
        words: &Words,
        attempts: u32,
        wall_ms: u64,
    ) -> Result<[Record; 2], StoreError> {
        // Late evidence can have made an earlier generation the current one.
        let mut key = record.key;
        while key.generation < u32::MAX && self.tracker.get(key)?.is_some() {
            key.generation += 1;
        }
        let first = record.first_event();
        let next = record.at(Stage::Queued(words.clone()), wall_ms);
        Ok([record.superseded(wall_ms), Record { key, attempts, first, holders: 0, ..next }])
    }

    /// Commits `changes` that end `record`, with a notice if there is `news`. If its event is
    /// outside the graph that is withdrawn, and the messages built on it are queued again at no
    /// cost in attempts.
    pub fn end(
        &mut self,
        graph: &mut dyn Graph,
        record: &Record,
        mut changes: Vec<Record>,
        news: Option<News>,
    ) -> Result<(), StoreError> {
        let (wall_ms, mut withdrawn) = (graph.engine().now().wall_ms, Vec::new());
        if let (Stage::Outside(_, link, _), Some(lane)) =
            (&record.stage, self.lanes.get(&record.conversation))
        {
            withdrawn.push(*link);
            let ended: BTreeSet<_> = changes.iter().map(|change| change.key.msgid).collect();
            for (_, msgid) in lane.outside.range((link.layer.saturating_add(1), MsgId(0))..) {
                if let Some(later @ Record { stage: Stage::Outside(words, link, _), .. }) =
                    self.unsent(*msgid)
                {
                    if !ended.contains(msgid) {
                        changes.extend(self.renewal(later, words, later.attempts, wall_ms)?);
                    }
                    withdrawn.push(*link);
                }
            }
        }
        let change = tracker::writing(&changes);
        match news.filter(|_| !record.is_quiet()) {
            Some(news) => self.tell(&record.conversation, &news, change)?,
            None => {
                self.tracker.0.commit(change)?;
            }
        }
        for link in withdrawn {
            graph.withdraw(link);
        }
        self.apply(graph.engine(), changes);
        Ok(())
    }

    /// Fails a run of messages of one conversation, and tells their author.
    pub fn fail(
        &mut self,
        graph: &mut dyn Graph,
        records: &[Record],
        failure: Failure,
    ) -> Result<(), StoreError> {
        let Some((oldest, others)) = records.split_first() else { return Ok(()) };
        let wall_ms = graph.engine().now().wall_ms;
        let failed = |record: &Record| {
            let (words, link) = (record.kept_words()?.clone(), record.link());
            // Nobody could retry or dismiss a quiet one.
            let stage = match record.is_quiet() {
                true => Stage::Cancelled { link },
                false => Stage::Failed { words, link, failure: failure.clone() },
            };
            Some(record.at(stage, wall_ms))
        };
        let changes = records.iter().filter_map(failed).collect();
        let news = News::Failed {
            msgid: oldest.key.msgid,
            text: oldest.text().to_owned(),
            others: others.len(),
            reason: Reason::Failed { failure, attempts: oldest.attempts },
        };
        self.end(graph, oldest, changes, Some(news))
    }

    /// Removes the closed records that are older than the history.
    pub fn prune(&mut self, engine: &mut Engine) -> Result<(), StoreError> {
        let floor = engine.history_floor();
        let Some(floor) = floor.filter(|_| floor != self.pruned_before) else { return Ok(()) };
        let (mut keys, mut links) = (Vec::new(), Vec::new());
        self.tracker.for_each(|record| {
            let slot = record.link().map(|link| link.slot).max(Some(Slot::at(record.updated_ms)));
            let msgid = record.key.msgid;
            let is_alive =
                self.unsent.contains_key(&msgid) || self.unconfirmed.contains_key(&msgid);
            if !is_alive && slot < Some(floor) {
                links.extend(record.link());
                let is_awaited = self.awaited.get(&msgid).is_some_and(|it| it.key == record.key);
                if !self.failed.contains_key(&msgid) && !is_awaited {
                    keys.push(record.key);
                }
            }
        })?;
        for keys in keys.chunks(PRUNED_AT_ONCE) {
            self.tracker.remove(keys, self.last_number)?;
        }
        for link in links {
            self.watched.remove(&link.id);
            engine.unwatch(link);
        }
        self.returned.retain(|_, (link, _)| link.slot >= engine.open_slot());
        self.pruned_before = Some(floor);
        Ok(())
    }

    fn apply(&mut self, engine: &mut Engine, records: Vec<Record>) {
        for record in records {
            if !record.is_quiet() {
                self.reports.push(record.full_report());
            }
            self.remember(engine, record);
        }
        debug_assert!(self.lanes.values().all(|lane| !lane.is_empty()), "an empty lane is kept");
    }

    fn remember(&mut self, engine: &mut Engine, record: Record) {
        let Record { key, position, .. } = record;
        if !record.is_quiet() {
            self.notifier.observe(&record, engine.now().mono_ms);
        }
        self.note_receipt(&record);
        self.remove_from_lane(&record);
        if self.unconfirmed.get(&key.msgid).is_some_and(|old| old.key == key) {
            self.unconfirmed.remove(&key.msgid);
        }
        if self.failed.get(&key.msgid) == Some(&key) {
            self.failed.remove(&key.msgid);
        }
        if let Some(link) = record.link() {
            self.watched.insert(link.id, key);
        }
        match record.stage {
            Stage::Queued(_) | Stage::Parked(_) => {
                self.lane(&record).queued.insert(position, key.msgid);
                self.unsent.insert(key.msgid, Box::new(record));
            }
            Stage::Outside(_, link, _) => {
                self.lane(&record).outside.insert((link.layer, key.msgid));
                self.unsent.insert(key.msgid, Box::new(record));
            }
            Stage::Unconfirmed(_, link) => {
                let delivered_in = Slot::at(record.delivered_ms.unwrap_or(record.updated_ms));
                self.unconfirmed.insert(key.msgid, Unconfirmed { key, link, delivered_in });
                self.note_returned(engine, record, link);
            }
            Stage::Settled { link, .. } => {
                self.watched.remove(&link.id);
                engine.unwatch(link);
                self.note_returned(engine, record, link);
            }
            Stage::Failed { .. } => {
                self.failed.insert(key.msgid, key);
            }
            Stage::Superseded { .. } | Stage::Cancelled { .. } => {}
        }
    }

    fn note_receipt(&mut self, record: &Record) {
        let Record { key, fingerprint, token, receipt, stage, .. } = record;
        if let (Receipt::Awaited(_, wait), &Some(reader), &Some(token)) =
            (receipt, fingerprint, token)
        {
            let is_out = matches!(stage, Stage::Unconfirmed(..) | Stage::Settled { .. });
            let has_failed = matches!(stage, Stage::Failed { .. });
            let awaiting = Awaiting { key: *key, reader, token, wait: *wait, is_out, has_failed };
            self.awaited.insert(key.msgid, awaiting);
        } else if self.awaited.get(&key.msgid).is_some_and(|old| old.key == *key) {
            self.awaited.remove(&key.msgid);
        }
    }

    fn lane(&mut self, record: &Record) -> &mut Lane {
        self.lanes.entry(record.conversation.clone()).or_default()
    }

    /// Takes out the earlier version of `record`.
    fn remove_from_lane(&mut self, record: &Record) {
        let Some(old) = self.unsent.get(&record.key.msgid).filter(|old| old.key == record.key)
        else {
            return;
        };
        let stays =
            matches!(record.stage, Stage::Outside(..) | Stage::Queued(_) | Stage::Parked(_));
        if let Some(lane) = self.lanes.get_mut(&old.conversation) {
            match old.link() {
                None => {
                    lane.queued.remove(&old.position);
                }
                Some(link) if !stays => {
                    lane.outside.remove(&(link.layer, old.key.msgid));
                    lane.forget_unsaved(link.layer);
                }
                Some(_) => {}
            }
            if lane.is_empty() && !stays {
                self.lanes.remove(&old.conversation);
            }
        }
        self.unsent.remove(&record.key.msgid);
    }

    fn note_returned(&mut self, engine: &Engine, record: Record, link: Link) {
        if link.slot == engine.open_slot() && engine.holds(&link.id) {
            let (newest, last) = self.returned.entry(record.conversation).or_insert((link, 0));
            // A withdrawn event that comes back can lie below the recreation of an older message.
            if newest.slot != link.slot || newest.layer < link.layer || *last < record.position {
                (*newest, *last) = (link, record.position.max(*last));
            }
        }
    }
}
