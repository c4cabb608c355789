//! The message store's trees, and the changes to rows that keep them in step.

use std::collections::VecDeque;

use bincode::{Decode, Encode};
use darkirc_core::codec::record;
use darkirc_core::kvdb::{Batch, StoreError, StorePtr, Transaction, Urgency};

use super::index::{Index, IndexState};
use super::log::{Log, Subject};
use super::rows::{Place, Row, Rows};
use super::table::{Key, Table, damaged};
use crate::chat::sealing::SealId;
use crate::chat::time::Known;
use crate::delivery::{MsgId, Parent, id_prefix};

const SUMMARY_TREE: &str = "darkirc_history";
const SUMMARY_KEY: &[u8] = b"summary";
/// Is there once damage may have taken rows.
const GAPS_KEY: &[u8] = b"gaps";
const NUMBER_TREE: &str = "darkirc_history_by_name";
const LOG_TREE: &str = "darkirc_history_logs";
/// Apart, since an erasure rewrites a whole tree, and the public one is the larger.
const PUBLIC_TREE: &str = "darkirc_history_public";
const PRIVATE_TREE: &str = "darkirc_history_private";

const CACHED_LOGS: usize = 512;
/// A block takes up to 18 KiB, and saving it makes several copies.
const MAX_UNSAVED_BLOCKS: usize = 64;
const RECENT_ROWS: usize = 1024;
const SUBJECT_VERSION: u8 = 1;
/// What a conversation takes besides its rows.
const LOG_BYTES: u64 = 300;

/// What is stored about the history as a whole.
#[derive(Clone, Default, Encode, Decode)]
pub(in crate::chat) struct Summary {
    index: IndexState,
    next_number: u64,
    next_order: u64,
    pub bytes: u64,
    pub time: Option<Known>,
    /// The time just after the newest message of all.
    pub newest_ms: u64,
    /// What that was when a client that fetches history was last sent anything. It may ask for all
    /// conversations from there, so no news gets an earlier time.
    pub floor_ms: u64,
    /// When the size limit last made the store drop a message.
    pub limit_reached_ms: Option<u64>,
}

pub(in crate::chat) struct Tables {
    store: StorePtr,
    pub summary: Summary,
    summaries: Table<&'static [u8], Summary>,
    numbers: Table<Subject, u64>,
    logs: Table<u64, Log>,
    public: Rows,
    private: Rows,
    index: Index,
    erasures: Vec<(&'static str, Urgency)>,
    /// The places of the newest rows of all logs, in order.
    recent: VecDeque<Place>,
}

impl Key for Subject {
    fn to_bytes(&self) -> Vec<u8> {
        record::encode(SUBJECT_VERSION, self)
    }
}

/// Every id by which a row can be asked for. The kinds differ in length.
fn ids(row: &Row) -> impl Iterator<Item = Vec<u8>> {
    let events = row.id.iter().chain(&row.alias).map(|id| Parent::Event(id_prefix(id)));
    let local = row.typist().map(|typist| Parent::Local(MsgId(typist.msgid)));
    events.chain(local).map(Parent::to_bytes).chain(row.seal.map(Vec::from))
}

impl Tables {
    pub fn open(store: &StorePtr) -> Result<Self, StoreError> {
        let mut summaries = Table::<_, Summary>::new(store, SUMMARY_TREE, 1);
        let summary = summaries.get(&SUMMARY_KEY)?.cloned().unwrap_or_default();
        let may_have_gaps = store.get(SUMMARY_TREE, GAPS_KEY)?.is_some()
            || store.damage().is_some_and(|damage| damage.lost_since_ms.is_some());
        Ok(Self {
            store: store.clone(),
            numbers: Table::new(store, NUMBER_TREE, CACHED_LOGS),
            logs: Table::new(store, LOG_TREE, CACHED_LOGS),
            public: Rows::new(store, PUBLIC_TREE, may_have_gaps),
            private: Rows::new(store, PRIVATE_TREE, may_have_gaps),
            index: Index::open(store, summary.index)?,
            erasures: Vec::new(),
            recent: VecDeque::new(),
            summaries,
            summary,
        })
    }

    /// From now on a missing row reads as a withdrawn message.
    pub fn allow_gaps(&mut self) -> Result<(), StoreError> {
        (self.public.may_have_gaps, self.private.may_have_gaps) = (true, true);
        self.store.write(SUMMARY_TREE, Batch::default().put(GAPS_KEY, Vec::new())).map(drop)
    }

    pub fn number(&mut self, subject: &Subject) -> Result<Option<u64>, StoreError> {
        let Some(&number) = self.numbers.get(subject)? else {
            return Ok(None);
        };
        // A channel's earlier secrets go on naming a log that has been removed.
        Ok(self.logs.get(&number)?.map(|_| number))
    }

    /// Makes `subject` that of an existing log, or of none.
    pub fn set_number(&mut self, subject: Subject, number: Option<u64>) -> Result<(), StoreError> {
        *self.numbers.edit(&subject)? = number;
        if let Some(number) = number {
            self.edit_log(number)?.subject = subject;
        }
        Ok(())
    }

    pub fn add_log(&mut self, subject: Subject) -> Result<u64, StoreError> {
        let number = self.summary.next_number;
        self.numbers.put(subject.clone(), number);
        self.logs.put(number, Log::new(subject));
        self.summary.next_number = number.saturating_add(1);
        self.summary.bytes = self.summary.bytes.saturating_add(LOG_BYTES);
        Ok(number)
    }

    pub fn remove_log(&mut self, number: u64) -> Result<(), StoreError> {
        let subject = self.log(number)?.subject.clone();
        *self.numbers.edit(&subject)? = None;
        *self.logs.edit(&number)? = None;
        self.summary.bytes = self.summary.bytes.saturating_sub(LOG_BYTES);
        self.erase(LOG_TREE, Urgency::Daily);
        Ok(())
    }

    /// The first log with this number or a higher one.
    pub fn next_log(&mut self, from: u64) -> Result<Option<u64>, StoreError> {
        self.logs.next_key(from)
    }

    /// What a log is of, unless it has been removed.
    pub fn subject(&mut self, number: u64) -> Result<Option<&Subject>, StoreError> {
        Ok(self.logs.get(&number)?.map(|log| &log.subject))
    }

    pub fn log(&mut self, number: u64) -> Result<&Log, StoreError> {
        self.logs.get(&number)?.ok_or_else(|| damaged(LOG_TREE))
    }

    pub fn edit_log(&mut self, number: u64) -> Result<&mut Log, StoreError> {
        self.logs.edit(&number)?.as_mut().ok_or_else(|| damaged(LOG_TREE))
    }

    pub fn row(&mut self, place: Place) -> Result<&Row, StoreError> {
        self.rows(place.0)?.get(place)
    }

    pub fn edit_row(&mut self, place: Place) -> Result<&mut Row, StoreError> {
        self.rows(place.0)?.edit(place)
    }

    /// The positions of the rows that have this id, oldest first.
    pub fn find(&mut self, number: u64, id: Parent) -> Result<Vec<u64>, StoreError> {
        self.positions(number, &id.to_bytes())
    }

    pub fn has_seal(&mut self, number: u64, seal: SealId) -> Result<bool, StoreError> {
        Ok(!self.positions(number, &seal)?.is_empty())
    }

    fn positions(&mut self, number: u64, id: &[u8]) -> Result<Vec<u64>, StoreError> {
        let (&Log { first, end, .. }, mut found) = (self.log(number)?, Vec::new());
        for position in self.index.positions(number, id)? {
            if (first..end).contains(&position)
                && ids(self.row((number, position))?).any(|it| it == id)
            {
                found.push(position);
            }
        }
        Ok(found)
    }

    /// The position and the order that a log's next row will have.
    pub fn next_place(&mut self, number: u64) -> Result<(u64, u64), StoreError> {
        Ok((self.edit_log(number)?.end, self.summary.next_order))
    }

    /// The order that the next row of any log will have.
    pub fn next_order(&self) -> u64 {
        self.summary.next_order
    }

    /// The places of all rows from this order on, if those are few and have come in this run.
    pub fn recent_from(&self, order: u64) -> Option<Vec<Place>> {
        let count = usize::try_from(self.summary.next_order.saturating_sub(order)).ok()?;
        Some(self.recent.range(self.recent.len().checked_sub(count)?..).copied().collect())
    }

    /// Puts `row` at the end of a log.
    pub fn push(&mut self, number: u64, row: Row) -> Result<(), StoreError> {
        let ((position, order), bytes) = (self.next_place(number)?, row.bytes());
        for id in ids(&row) {
            self.add_id(&id, (number, position))?;
        }
        self.rows(number)?.push((number, position), row)?;
        let log = self.edit_log(number)?;
        (log.end, log.bytes) = (position.saturating_add(1), log.bytes.saturating_add(bytes));
        self.summary.next_order = order.saturating_add(1);
        if self.recent.len() >= RECENT_ROWS {
            self.recent.pop_front();
        }
        self.recent.push_back((number, position));
        self.summary.bytes = self.summary.bytes.saturating_add(bytes);
        Ok(())
    }

    /// Gives a message of ours the id of its first event.
    pub fn name(&mut self, place: Place, id: [u8; 32]) -> Result<(), StoreError> {
        if self.row(place)?.id.is_none() {
            self.add_id(&id_prefix(&id), place)?;
            self.edit_row(place)?.id = Some(id);
        }
        Ok(())
    }

    /// Notes how a message of ours was sealed.
    pub fn add_seal(&mut self, place: Place, seal: SealId) -> Result<(), StoreError> {
        if self.row(place)?.seal.is_none() {
            self.add_id(&seal, place)?;
            self.edit_row(place)?.seal = Some(seal);
        }
        Ok(())
    }

    pub fn withdraw(&mut self, place: Place) -> Result<(), StoreError> {
        let row = self.edit_row(place)?;
        let bytes = row.bytes();
        row.words = None;
        let freed = bytes.saturating_sub(row.bytes());
        self.release(place.0, freed, Urgency::Now)
    }

    pub fn drop_oldest(&mut self, number: u64) -> Result<(), StoreError> {
        let log = self.edit_log(number)?;
        let urgency = if log.is_private() { Urgency::Now } else { Urgency::Daily };
        let place = (number, log.first);
        let row = self.rows(number)?.take(place)?;
        let log = self.edit_log(number)?;
        (log.first, log.dropped_ms) = (log.first.saturating_add(1), row.time_ms);
        debug_assert!(!log.is_private() || log.first <= log.read, "an unread message was dropped");
        self.release(number, row.bytes(), urgency)
    }

    /// How many records wait to be saved.
    pub fn changed_count(&self) -> usize {
        let rows = [&self.public, &self.private].map(|rows| rows.blocks.changed_count());
        rows.iter().chain(&[self.logs.changed_count(), self.index.changed_count()]).sum()
    }

    /// Whether so many rows wait to be saved that no more should be added.
    pub fn must_save(&self) -> bool {
        let blocks = [&self.public, &self.private].map(|rows| rows.blocks.changed_count());
        blocks.iter().sum::<usize>() >= MAX_UNSAVED_BLOCKS
    }

    /// How many logs there have ever been.
    pub fn logs_made(&self) -> u64 {
        self.summary.next_number
    }

    /// Commits `transaction` together with every change.
    pub fn save(&mut self, mut transaction: Transaction) -> Result<(), StoreError> {
        self.summary.index = self.index.state;
        self.summaries.put(SUMMARY_KEY, self.summary.clone());
        transaction = self.summaries.add_changes(transaction);
        transaction = self.numbers.add_changes(transaction);
        transaction = self.logs.add_changes(transaction);
        transaction = self.public.blocks.add_changes(transaction);
        transaction = self.private.blocks.add_changes(transaction);
        transaction = self.index.add_changes(transaction);
        for &(tree, urgency) in &self.erasures {
            transaction = transaction.erasing(tree, urgency);
        }
        self.store.commit(transaction)?;
        self.summaries.mark_saved();
        self.numbers.mark_saved();
        self.logs.mark_saved();
        self.public.blocks.mark_saved();
        self.private.blocks.mark_saved();
        self.index.mark_saved();
        self.erasures.clear();
        Ok(())
    }

    fn add_id(&mut self, id: &[u8], place: Place) -> Result<(), StoreError> {
        self.index.add(id, place, |(number, position)| {
            Ok(self.logs.get(&number)?.is_none_or(|log| position < log.first))
        })
    }

    fn rows(&mut self, number: u64) -> Result<&mut Rows, StoreError> {
        Ok(if self.log(number)?.is_private() { &mut self.private } else { &mut self.public })
    }

    fn release(&mut self, number: u64, bytes: u64, urgency: Urgency) -> Result<(), StoreError> {
        let log = self.edit_log(number)?;
        log.bytes = log.bytes.saturating_sub(bytes);
        self.summary.bytes = self.summary.bytes.saturating_sub(bytes);
        let tree = self.rows(number)?.blocks.tree;
        self.erase(tree, urgency);
        Ok(())
    }

    fn erase(&mut self, tree: &'static str, urgency: Urgency) {
        if !self.erasures.contains(&(tree, urgency)) {
            self.erasures.push((tree, urgency));
        }
    }
}
