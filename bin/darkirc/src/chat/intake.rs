//! Opens each event of the journal once, and puts its message into the store.

use bincode::{Decode, Encode};
use darkirc_core::clock::Now;
use darkirc_core::event_graph::{Arrival, EventId, JournalReader, Origin, Slot};
use darkirc_core::kvdb::{StoreError, StorePtr, Transaction};
use log::trace;

use super::content::Opened;
use super::earlier;
use super::keyring::Keyring;
use super::own;
use super::settings::HistorySettings;
use super::store::rows::{Source, Typist};
use super::store::table::Table;
use super::store::{MessageStore, NewMessage};
use crate::delivery::Label;

const TREE: &str = "darkirc_history_intake";
const PROGRESS_KEY: &[u8] = b"progress";
const KEYS_KEY: &[u8] = b"keys";
/// How many events are read before other tasks get a turn.
const STEP: usize = 256;

/// How far the journal has been read, by its numbers.
#[derive(Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
struct Progress {
    seq: u64,
    /// The highest that `seq` has been. Up to here, events are read again only for changed keys.
    frontier: u64,
    /// The events up to here came before there was a message store, and nobody knows when.
    imported: u64,
}

#[derive(Default, Encode, Decode)]
struct Keys {
    /// Each name that has a key, with the key's fingerprint.
    known: Vec<(String, [u8; 16])>,
    /// The names for which the journal is being read again.
    changed: Vec<String>,
}

pub(super) struct Intake {
    store: StorePtr,
    progress: Progress,
    stored: Table<Progress>,
    keys: Table<Keys>,
}

impl Intake {
    pub fn open(store: &StorePtr, last_seq: u64) -> Result<Self, StoreError> {
        let mut stored = Table::new(store, TREE, 1);
        let new = Progress { imported: last_seq, ..Progress::default() };
        let progress = stored.get(PROGRESS_KEY)?.copied().unwrap_or(new);
        Ok(Self { store: store.clone(), progress, stored, keys: Table::new(store, TREE, 1) })
    }

    /// Starts again from the oldest event for the names whose key is new, other or gone.
    pub fn follow(&mut self, keyring: &Keyring) -> Result<(), StoreError> {
        let now: Vec<_> =
            keyring.conversations().filter_map(|it| Some((it.name, it.fingerprint?))).collect();
        if self.keys.get(KEYS_KEY)?.map_or(now.is_empty(), |keys| keys.known == now) {
            return Ok(());
        }
        let Keys { known, changed } = self.keys.edit(KEYS_KEY)?.get_or_insert_default();
        let differing = now.iter().filter(|key| !known.contains(key));
        let differing = differing.chain(known.iter().filter(|key| !now.contains(key)));
        changed.extend(differing.map(|(name, _)| name.clone()));
        changed.sort();
        changed.dedup();
        (*known, self.progress.seq) = (now, 0);
        Ok(())
    }

    /// Reads some of the journal, which ends at `last_seq`, and tells whether more is left.
    pub fn step(
        &mut self,
        messages: &mut MessageStore,
        keyring: &Keyring,
        last_seq: u64,
    ) -> Result<bool, StoreError> {
        if self.progress.seq < last_seq {
            let arrivals =
                JournalReader::new(self.store.clone()).arrivals(self.progress.seq, STEP)?;
            let end = arrivals.last().map_or(last_seq, |arrival| arrival.seq);
            for arrival in arrivals {
                let seq = arrival.seq;
                self.take(messages, keyring, arrival)?;
                self.progress.seq = seq;
            }
            self.progress.seq = end;
            trace!("The history has read the journal up to {end}");
        }
        if self.progress.seq >= self.progress.frontier.min(last_seq) {
            self.progress.frontier = self.progress.seq;
            if self.keys.get(KEYS_KEY)?.is_some_and(|keys| !keys.changed.is_empty()) {
                self.keys.edit(KEYS_KEY)?.get_or_insert_default().changed.clear();
            }
        }
        Ok(self.progress.seq < last_seq)
    }

    /// Saves the messages together with how far they have been read.
    pub fn save(&mut self, messages: &mut MessageStore) -> Result<(), StoreError> {
        *self.stored.edit(PROGRESS_KEY)? = Some(self.progress);
        messages.save(self.keys.add_changes(self.stored.add_changes(Transaction::default())))?;
        self.stored.mark_saved();
        self.keys.mark_saved();
        Ok(())
    }

    fn take(
        &mut self,
        messages: &mut MessageStore,
        keyring: &Keyring,
        arrival: Arrival,
    ) -> Result<(), StoreError> {
        let seq = arrival.seq;
        let is_imported = seq <= self.progress.imported;
        let arrived_ms = (!is_imported).then(|| messages.time.latest_ms());
        let Some(mut message) = open(keyring, arrival, arrived_ms) else { return Ok(()) };
        message.is_news &= seq > self.progress.frontier;
        if is_imported && earlier::is_repeat(&*self.store, seq) {
            return Ok(());
        }
        if seq <= self.progress.frontier && !self.is_wanted_again(messages, &message)? {
            return Ok(());
        }
        match message.source {
            Source::Typed(_) => own::add_returned(messages, message),
            Source::Network { .. } => messages.add_once(message),
        }
    }

    fn is_wanted_again(
        &mut self,
        messages: &mut MessageStore,
        message: &NewMessage,
    ) -> Result<bool, StoreError> {
        let name = &message.conversation.name;
        if !self.keys.get(KEYS_KEY)?.is_some_and(|keys| keys.changed.contains(name)) {
            return Ok(false);
        }
        let Some(number) = messages.number(&message.conversation)? else { return Ok(true) };
        Ok(message.written_ms > messages.tables.log(number)?.dropped_ms)
    }
}

/// The message in an event. One whose time of arrival is unknown came as it was sent.
fn open(keyring: &Keyring, arrival: Arrival, arrived_ms: Option<u64>) -> Option<NewMessage> {
    let Arrival { seq, id, slot, event, origin } = arrival;
    let Opened { message, extras, spelling } = keyring.open_whole(&event.content)?;
    let label = match origin {
        Origin::Local { label } => Label::decode(&label),
        Origin::Foreign => None,
    };
    let source = match label {
        Some(Label { msgid, user }) => Source::Typed(Typist::new(msgid.0, &user)),
        None => Source::Network { seq },
    };
    let stamp_ms = event.header.timestamp;
    Some(NewMessage {
        conversation: message.conversation,
        id: Some(message.first.map_or(id, EventId)),
        event: Some(id),
        written_ms: extras.written_ms.unwrap_or(stamp_ms).min(stamp_ms),
        sent_ms: slot.start_ms(),
        arrived_ms: arrived_ms.unwrap_or(stamp_ms),
        is_news: arrived_ms.is_some(),
        source,
        author: message.author,
        text: message.text,
        relation: extras.relation,
        spelling,
    })
}

/// Stores the private messages of the hours before `floor` that the history does not have yet.
/// Call it before the graph opens, which drops those hours.
pub(crate) fn rescue_expiring(
    store: &StorePtr,
    keyring: &Keyring,
    floor: Slot,
    now: Now,
) -> Result<(), StoreError> {
    if keyring.conversations().all(|it| it.fingerprint.is_none()) {
        return Ok(());
    }
    let mut messages = MessageStore::open(store, HistorySettings::default(), now)?;
    let (journal, mut seq) =
        (JournalReader::new(store.clone()), Intake::open(store, 0)?.progress.frontier);
    loop {
        let arrivals = journal.arrivals(seq, STEP)?;
        let Some(last) = arrivals.last() else { return Ok(()) };
        seq = last.seq;
        for arrival in arrivals.into_iter().filter(|it| it.slot < floor) {
            if !earlier::is_repeat(&**store, arrival.seq)
                && let Some(message) = open(keyring, arrival, None)
                && message.conversation.fingerprint.is_some()
                && matches!(message.source, Source::Network { .. })
            {
                messages.add_once(message)?;
            }
        }
        if !std::mem::take(&mut messages.fresh).is_empty() {
            messages.save(Transaction::default())?;
        }
    }
}
