//! Opens each event of the journal once, and puts its message into the store.

use std::collections::{BTreeMap, VecDeque};

use bincode::{Decode, Encode};
use darkirc_core::clock::Now;
use darkirc_core::event_graph::{Arrival, EventId, JournalReader, Origin, Slot};
use darkirc_core::kvdb::{StoreError, StorePtr, Transaction};
use log::trace;

use super::composer::CurrentKeys;
use super::content::Opened;
use super::earlier;
use super::keyring::{Keyring, Retired};
use super::names::is_channel;
use super::own::{self, OwnMessages};
use super::pairs::{Incoming, Sighting};
use super::secrets;
use super::settings::HistorySettings;
use super::store::rows::{Source, Typist};
use super::store::table::Table;
use super::store::{MessageStore, NewMessage};
use crate::delivery::{Label, MsgId};

const TREE: &str = "darkirc_history_intake";
const PROGRESS_KEY: &[u8] = b"progress";
const KEYS_KEY: &[u8] = b"keys";
const EVERY_NAME: &str = "";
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
    /// The same fingerprint for each channel that has ever had a secret.
    last_secrets: BTreeMap<String, [u8; 16]>,
}

/// An event that calls for more than a row in the history.
pub(super) enum Finding {
    /// The journal is read no further until this is saved.
    Packet { seq: u64, sighting: Sighting, incoming: Box<Incoming> },
    /// One of ours that we cannot open.
    Returned(MsgId),
    /// It was made under a secret after that was retired.
    Stale { message: Box<NewMessage>, retired: Retired, sighting: Sighting },
}

pub(super) struct Intake {
    store: StorePtr,
    progress: Progress,
    /// The events that follow `progress`, as far as they have been fetched.
    unread: VecDeque<Arrival>,
    stored: Table<&'static [u8], Progress>,
    keys: Table<&'static [u8], Keys>,
}

impl Intake {
    pub fn open(store: &StorePtr, last_seq: u64) -> Result<Self, StoreError> {
        let mut stored = Table::new(store, TREE, 1);
        let new = Progress { imported: last_seq, ..Progress::default() };
        let progress = stored.get(&PROGRESS_KEY)?.copied().unwrap_or(new);
        let (unread, keys) = (VecDeque::new(), Table::new(store, TREE, 1));
        Ok(Self { store: store.clone(), progress, unread, stored, keys })
    }

    /// Starts again from the oldest event for the names whose key is new, other or gone. A channel
    /// keeps its history through a change of secret. Returns the channels that have had one.
    pub fn follow(
        &mut self,
        messages: &mut MessageStore,
        keyring: &Keyring,
    ) -> Result<Vec<String>, StoreError> {
        // An invited contact has sent nothing before their first packet.
        let boxed = keyring.conversations().filter(|it| keyring.pair(&it.name).is_none());
        let now: Vec<_> = boxed.filter_map(|it| Some((it.name, it.fingerprint?))).collect();
        if self.keys.get(&KEYS_KEY)?.map_or(now.is_empty(), |keys| keys.known == now) {
            return Ok(Vec::new());
        }
        let Keys { known, changed, last_secrets } =
            self.keys.edit(&KEYS_KEY)?.get_or_insert_default();
        let channels = || now.iter().filter(|(name, _)| is_channel(name));
        let secrets: Vec<_> = channels().map(|&(_, secret)| secret).collect();
        let mut replaced = Vec::new();
        for (name, secret) in channels() {
            if let Some(old) = last_secrets.get(name).filter(|old| !secrets.contains(old)) {
                messages.carry_over(*old, *secret)?;
                replaced.push(name.clone());
            }
            last_secrets.insert(name.clone(), *secret);
        }
        messages.keep_apart(&secrets)?;
        let differing = now.iter().filter(|key| !known.contains(key));
        let differing = differing.chain(known.iter().filter(|key| !now.contains(key)));
        changed.extend(differing.map(|(name, _)| name.clone()));
        changed.sort();
        changed.dedup();
        (*known, self.progress.seq) = (now, 0);
        self.unread.clear();
        Ok(replaced)
    }

    /// Starts again from the oldest event, for every name, since the history may have lost messages.
    pub fn read_all_again(&mut self) -> Result<(), StoreError> {
        self.keys.edit(&KEYS_KEY)?.get_or_insert_default().changed.push(EVERY_NAME.into());
        self.progress.seq = 0;
        self.unread.clear();
        Ok(())
    }

    /// Reads some of the journal, which ends at `last_seq`. It stops at the first [`Finding`].
    pub fn step(
        &mut self,
        messages: &mut MessageStore,
        own: &mut OwnMessages,
        keys: &CurrentKeys,
        last_seq: u64,
    ) -> Result<Option<Finding>, StoreError> {
        if messages.tables.must_save() {
            self.save(messages)?;
        }
        let (keyring, mut finding) = (keys.get(), None);
        if self.unread.is_empty() && self.is_behind(last_seq) {
            self.unread =
                JournalReader::new(self.store.clone()).arrivals(self.progress.seq, STEP)?.into();
            if self.unread.is_empty() {
                self.progress.seq = last_seq;
            }
        }
        while finding.is_none()
            && !messages.tables.must_save()
            && let Some(arrival) = self.unread.pop_front()
        {
            let seq = arrival.seq;
            if !own.take_expected(&arrival.id) {
                finding = self
                    .take(messages, &keyring, keys, arrival)
                    .inspect_err(|_| self.unread.clear())?;
            }
            if !matches!(finding, Some(Finding::Packet { .. })) {
                self.progress.seq = seq;
            }
        }
        trace!("The history has read the journal up to {}", self.progress.seq);
        if self.progress.seq >= self.progress.frontier.min(last_seq) {
            self.progress.frontier = self.progress.seq;
            if self.keys.get(&KEYS_KEY)?.is_some_and(|keys| !keys.changed.is_empty()) {
                self.keys.edit(&KEYS_KEY)?.get_or_insert_default().changed.clear();
            }
        }
        Ok(finding)
    }

    pub fn is_behind(&self, last_seq: u64) -> bool {
        self.progress.seq < last_seq
    }

    /// Saves the messages together with how far they have been read.
    pub fn save(&mut self, messages: &mut MessageStore) -> Result<(), StoreError> {
        self.save_at(self.progress, messages, Transaction::default())
    }

    /// The same, having read the packet that is the journal's entry `seq`, and `with` what it changed.
    pub fn save_packet(
        &mut self,
        seq: u64,
        messages: &mut MessageStore,
        with: Transaction,
    ) -> Result<(), StoreError> {
        self.save_at(Progress { seq, frontier: seq, ..self.progress }, messages, with)
    }

    /// A packet could not be saved, and is to be read again.
    pub fn go_back(&mut self) {
        self.unread.clear();
    }

    fn save_at(
        &mut self,
        progress: Progress,
        messages: &mut MessageStore,
        with: Transaction,
    ) -> Result<(), StoreError> {
        *self.stored.edit(&PROGRESS_KEY)? = Some(progress);
        messages.save(self.keys.add_changes(self.stored.add_changes(with)))?;
        self.stored.mark_saved();
        self.keys.mark_saved();
        self.progress = progress;
        Ok(())
    }

    fn take(
        &mut self,
        messages: &mut MessageStore,
        keyring: &Keyring,
        keys: &CurrentKeys,
        arrival: Arrival,
    ) -> Result<Option<Finding>, StoreError> {
        let (seq, stamp_ms) = (arrival.seq, arrival.event.header.timestamp);
        let (is_imported, is_new) = (seq <= self.progress.imported, seq > self.progress.frontier);
        let sighting = Sighting::new(arrival.slot, arrival.id, stamp_ms);
        let arrived_ms = (!is_imported).then(|| messages.time.latest_ms());
        let Some((mut message, retired)) = open(keyring, &arrival, arrived_ms) else {
            return Ok(match &arrival.origin {
                _ if !is_new => None,
                Origin::Local { label } => {
                    Label::decode(label).map(|it| Finding::Returned(it.msgid))
                }
                Origin::Foreign => {
                    let incoming = keys.pairs.recognise(&arrival.event.content);
                    incoming.map(|incoming| Finding::Packet {
                        seq,
                        sighting,
                        incoming: incoming.into(),
                    })
                }
            });
        };
        message.is_news &= is_new;
        if is_imported && earlier::is_repeat(&*self.store, seq) {
            return Ok(None);
        }
        if !is_new && !self.is_wanted_again(messages, &message)? {
            return Ok(None);
        }
        let stale = retired.filter(|it| it.hides(stamp_ms, messages.time.now.wall_ms));
        match (&message.source, stale) {
            (_, Some(retired)) if is_new || retired.is_latest => {
                return Ok(Some(Finding::Stale { message: message.into(), retired, sighting }));
            }
            (_, Some(_)) => {}
            (Source::Typed(_), None) => own::add_returned(messages, message)?,
            (Source::Network { .. }, None) => messages.add_once(message)?,
        }
        Ok(None)
    }

    fn is_wanted_again(
        &mut self,
        messages: &mut MessageStore,
        message: &NewMessage,
    ) -> Result<bool, StoreError> {
        let name = &message.conversation.name;
        let is_it = |changed: &String| changed == name || changed == EVERY_NAME;
        if !self.keys.get(&KEYS_KEY)?.is_some_and(|keys| keys.changed.iter().any(is_it)) {
            return Ok(false);
        }
        let Some(number) = messages.number(&message.conversation)? else { return Ok(true) };
        Ok(message.written_ms > messages.tables.log(number)?.dropped_ms)
    }
}

/// The message in an event. One whose time of arrival is unknown came as it was sent.
fn open(
    keyring: &Keyring,
    arrival: &Arrival,
    arrived_ms: Option<u64>,
) -> Option<(NewMessage, Option<Retired>)> {
    let &Arrival { seq, id, slot, ref event, ref origin } = arrival;
    let opened = keyring
        .open_whole(&event.content)
        .filter(|it| it.extras.fits_event(event.header.timestamp));
    let Opened { message, extras, spelling, seal, retired } = opened?;
    let label = match origin {
        Origin::Local { label } => Label::decode(label),
        Origin::Foreign => None,
    };
    let source = match label {
        Some(Label { msgid, user }) => Source::Typed(Typist::new(msgid.0, &user)),
        None => Source::Network { seq },
    };
    let stamp_ms = event.header.timestamp;
    let message = NewMessage {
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
        seal,
    };
    Some((message, retired))
}

/// Stores the private messages of the hours before `floor` that the history does not have yet.
/// Call it before the graph opens, which drops those hours.
pub(crate) fn rescue_expiring(
    store: &StorePtr,
    keyring: &Keyring,
    floor: Slot,
    now: Now,
) -> Result<(), StoreError> {
    let keyring = &keyring.with_invited(&secrets::load(store)?, Vec::new());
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
                && let Some((message, retired)) = open(keyring, &arrival, None)
                && retired.is_none_or(|it| !it.hides(arrival.event.header.timestamp, now.wall_ms))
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
