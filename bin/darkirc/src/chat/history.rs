//! The message store as front ends use it: pages, each device's cursor, and read markers.

use std::collections::HashSet;
use std::ops::Range;

use darkirc_core::clock::ClockPtr;
use darkirc_core::kvdb::{Batch, StoreError, StorePtr};
use event_listener::Event;
use log::warn;
use parking_lot::{Mutex, MutexGuard};

use super::device::Device;
use super::earlier::{self, ShownEarlier};
use super::intake::Intake;
use super::keyring::{Author, Conversation};
use super::message::{End, MessageId, Page, StoredMessage};
use super::own::OwnMessages;
use super::schedule::Schedule;
use super::settings::HistorySettings;
use super::store::cursor::Cursor;
use super::store::rows::Source;
use super::store::{Expiry, MessageStore};

/// Has a key for each device that has connected.
const DEVICE_TREE: &str = "darkirc_devices_by_name";
/// Each message is in the journal or in a record already, so saving it here can wait for others.
const SAVE_DELAY_MS: u64 = 200;
/// How many messages that its user has had a new device is shown.
const RECENT_MESSAGES: u64 = 100;
/// How far back a channel's speakers are looked for, and how many are listed.
const SPEAKER_DEPTH: usize = 1000;
pub(crate) const MAX_SPEAKERS: usize = 200;
/// For this long, clients that connect are told that the size limit was reached.
const LIMIT_NEWS_MS: u64 = 7 * 86_400_000;

/// Every conversation's messages.
pub struct History {
    state: Mutex<State>,
    store: StorePtr,
    clock: ClockPtr,
    /// Fires when there is something to save.
    pub(super) touched: Event,
}

pub(super) struct State {
    pub messages: MessageStore,
    pub intake: Intake,
    pub own: OwnMessages,
    pub expiry: Expiry,
    pub schedule: Schedule,
    /// The monotonic time by which the changes are to be saved.
    pub save_by_ms: Option<u64>,
    /// The journal has been read to its end with the present keys.
    pub is_complete: bool,
    /// How often the keys have been set.
    pub keys_version: u64,
}

impl State {
    pub fn save(&mut self) -> Result<(), StoreError> {
        self.intake.save(&mut self.messages)?;
        self.save_by_ms = None;
        Ok(())
    }

    pub fn note_changed(&mut self) {
        self.save_by_ms.get_or_insert(self.messages.time.now.mono_ms.saturating_add(SAVE_DELAY_MS));
    }
}

/// What a device has not been shown of a conversation.
pub(crate) struct Backlog {
    /// They end where live chat begins.
    pub positions: Range<u64>,
    pub unseen: Unseen,
}

/// Tells which messages a device has had though its cursor has not passed them.
pub(crate) struct Unseen {
    store: StorePtr,
    device: Device,
    earlier: ShownEarlier,
    had: Range<u64>,
    /// From here on, its own lines may have been typed on another connection.
    live_from: u64,
}

impl Unseen {
    pub fn includes(&self, message: &StoredMessage) -> bool {
        if let Source::Typed(typist) = &message.source
            && (message.position < self.live_from || typist.is_again)
            && typist.user == self.device.user
            && (self.device.may_be_known()
                || typist.device.as_ref().is_none_or(|it| *it == self.device.name))
        {
            return false;
        }
        !self.had.contains(&message.position) && !self.earlier.covers(&*self.store, message)
    }
}

impl History {
    pub(super) fn open(
        store: StorePtr,
        clock: ClockPtr,
        settings: HistorySettings,
        last_seq: u64,
    ) -> Result<Self, StoreError> {
        let state = State {
            messages: MessageStore::open(&store, settings, clock.now())?,
            intake: Intake::open(&store, last_seq)?,
            own: OwnMessages::new(),
            expiry: Expiry::default(),
            schedule: Schedule::default(),
            save_by_ms: None,
            is_complete: false,
            keys_version: 0,
        };
        Ok(Self { state: Mutex::new(state), store, clock, touched: Event::new() })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.messages.time.advance(self.clock.now());
        state
    }

    /// Up to `limit` messages from one end of these positions. `0..u64::MAX` is all of them.
    pub fn page(
        &self,
        conversation: &Conversation,
        positions: Range<u64>,
        from: End,
        limit: usize,
    ) -> Result<Page, StoreError> {
        self.lock().messages.page(conversation, positions, from, limit)
    }

    /// The first position with this time or a later one.
    pub fn position_at(
        &self,
        conversation: &Conversation,
        time_ms: u64,
    ) -> Result<u64, StoreError> {
        let messages = &mut self.lock().messages;
        let Some(number) = messages.number(conversation)? else { return Ok(0) };
        messages.position_at(number, time_ms)
    }

    /// The time to page from, for a client that names the message with this id. The message may
    /// since have been withdrawn, and one that is no longer here is taken to have expired.
    pub fn anchor_ms(
        &self,
        conversation: &Conversation,
        id: MessageId,
    ) -> Result<Option<u64>, StoreError> {
        let messages = &mut self.lock().messages;
        let Some(number) = messages.number(conversation)? else { return Ok(None) };
        if let Some(&position) = messages.find(number, id)?.first() {
            return Ok(Some(messages.tables.row((number, position))?.time_ms));
        }
        let log = messages.tables.log(number)?;
        Ok((log.first > 0 && matches!(id, MessageId::Event(_))).then_some(log.dropped_ms))
    }

    /// What a time that a client was given stands for now. It differs only if the clock was wrong.
    pub(crate) fn mended_time(
        &self,
        conversation: &Conversation,
        time_ms: u64,
    ) -> Result<u64, StoreError> {
        let messages = &mut self.lock().messages;
        let Some(number) = messages.number(conversation)? else { return Ok(time_ms) };
        messages.mended_time(number, time_ms)
    }

    /// The time up to which `user` has read.
    pub fn read_marker(
        &self,
        user: &str,
        conversation: &Conversation,
    ) -> Result<Option<u64>, StoreError> {
        let messages = &mut self.lock().messages;
        let Some(number) = messages.number(conversation)? else { return Ok(None) };
        Ok(messages.tables.log(number)?.marker(user))
    }

    /// Moves `user`'s read marker forward, and tells whether it moved. Private messages that are
    /// read begin to age. A time in the future counts as the present.
    pub fn mark_read(
        &self,
        user: &str,
        conversation: &Conversation,
        time_ms: u64,
    ) -> Result<bool, StoreError> {
        let time_ms = self.mended_time(conversation, time_ms)?;
        let mut state = self.lock();
        let messages = &mut state.messages;
        let (number, now_ms) = (messages.number_or_new(conversation)?, messages.time.latest_ms());
        let log = messages.tables.log(number)?;
        let time_ms = time_ms.min(now_ms.max(log.next_ms.saturating_sub(1)));
        if Some(time_ms) <= log.marker(user) {
            return Ok(false);
        }
        let read = messages.seen_by(number, time_ms)?;
        let log = messages.tables.edit_log(number)?;
        log.set_marker(user, time_ms, now_ms);
        log.note_read(0, read, &messages.time);
        state.save().map(|()| true)
    }

    /// Whether two conversations have one history, as a channel has before and after a new secret.
    pub(crate) fn is_shared(&self, a: &Conversation, b: &Conversation) -> bool {
        let messages = &mut self.lock().messages;
        matches!((messages.number(a), messages.number(b)), (Ok(Some(a)), Ok(Some(b))) if a == b)
    }

    /// Whether a private conversation has messages that nobody has had.
    pub(crate) fn has_unread(&self, conversation: &Conversation) -> Result<bool, StoreError> {
        let messages = &mut self.lock().messages;
        let Some(number) = messages.number(conversation)? else { return Ok(false) };
        let log = messages.tables.log(number)?;
        Ok(log.droppable_end() < log.end)
    }

    /// The read marker of a device's user, which may be from format 1.
    pub(crate) fn read_marker_of(
        &self,
        device: &Device,
        conversation: &Conversation,
    ) -> Result<Option<u64>, StoreError> {
        let marker = self.read_marker(&device.user, conversation)?;
        let earlier = || earlier::read_marker(&*self.store, &device.login(), conversation);
        Ok(marker.or_else(|| earlier().filter(|&ms| ms <= self.clock.now().wall_ms)))
    }

    /// Notes that a device has connected, and whether it is for the first time.
    pub(crate) fn meet(&self, device: &mut Device) {
        let key = format!("{}@{}", device.user, device.name);
        device.is_new = !matches!(self.store.get(DEVICE_TREE, key.as_bytes()), Ok(Some(_)));
        if device.is_new
            && let Err(error) = self.store.write(DEVICE_TREE, Batch::default().put(key, Vec::new()))
        {
            warn!("Cannot record an IRC client's device: {error}");
        }
    }

    /// Where a device left a conversation. From now on it has a cursor there.
    pub(crate) fn backlog(
        &self,
        device: &Device,
        conversation: &Conversation,
    ) -> Result<Backlog, StoreError> {
        let mut state = self.lock();
        let number = state.messages.number_or_new(conversation)?;
        let shown = state.messages.shown(number)?;
        let log = state.messages.tables.log(number)?;
        let known = log.cursor(&device.user, &device.name);
        let siblings = log.readers.iter().filter(|reader| reader.user == device.user);
        let furthest = siblings.map(|it| &it.cursor).max_by_key(|it| it.reach(shown.start));
        let cursor = match (&known, furthest) {
            (Some(cursor), _) => cursor.clone(),
            (None, Some(furthest)) if device.may_be_known() => furthest.clone(),
            (None, Some(furthest)) => {
                Cursor::at(furthest.reach(shown.start).saturating_sub(RECENT_MESSAGES))
            }
            (None, None) => Cursor::at(0),
        };
        if known.is_none() {
            let log = state.messages.tables.edit_log(number)?;
            log.set_cursor(&device.user, &device.name, cursor.clone());
            state.note_changed();
            self.touched.notify(1);
        }
        let unseen = Unseen {
            store: self.store.clone(),
            device: device.clone(),
            earlier: ShownEarlier::load(&*self.store, &device.login(), conversation),
            had: cursor.ahead,
            live_from: shown.end,
        };
        Ok(Backlog { positions: cursor.position..shown.end, unseen })
    }

    /// A device has had these positions.
    pub(crate) fn note_shown(
        &self,
        device: &Device,
        conversation: &Conversation,
        shown: Range<u64>,
    ) -> Result<(), StoreError> {
        let mut state = self.lock();
        let messages = &mut state.messages;
        let Some(number) = messages.number(conversation)? else { return Ok(()) };
        let log = messages.tables.edit_log(number)?;
        let mut cursor = log.cursor(&device.user, &device.name).unwrap_or(Cursor::at(shown.start));
        cursor.pass(shown.clone(), log.first);
        log.set_cursor(&device.user, &device.name, cursor);
        log.note_read(shown.start, shown.end, &messages.time);
        state.note_changed();
        self.touched.notify(1);
        Ok(())
    }

    /// A client has asked for these positions, which counts as reading them.
    pub(crate) fn note_fetched(
        &self,
        conversation: &Conversation,
        fetched: Range<u64>,
    ) -> Result<(), StoreError> {
        let mut state = self.lock();
        let messages = &mut state.messages;
        if conversation.fingerprint.is_some()
            && let Some(number) = messages.number(conversation)?
        {
            messages.tables.edit_log(number)?.note_read(fetched.start, fetched.end, &messages.time);
            self.touched.notify(1);
        }
        Ok(())
    }

    /// A client that fetches history may have seen the newest message's time, and may ask for every
    /// conversation from there. So what comes from now on is dated later.
    pub(crate) fn raise_floor(&self) {
        let mut state = self.lock();
        let summary = &mut state.messages.tables.summary;
        if summary.floor_ms < summary.newest_ms {
            summary.floor_ms = summary.newest_ms;
            state.note_changed();
        }
    }

    /// Saves every change now, so that it survives `kill -9`. If that fails, the chat's task says
    /// so and tries again.
    pub(crate) fn save(&self) {
        let mut state = self.lock();
        if state.save_by_ms.is_some() {
            let _ = state.save();
        }
    }

    /// The nicks on other nodes that spoke last in a channel, the latest first.
    pub(crate) fn speakers(&self, channel: &Conversation) -> Result<Vec<String>, StoreError> {
        let page = self.page(channel, 0..u64::MAX, End::Newest, SPEAKER_DEPTH)?;
        let (mut speakers, mut known) = (Vec::new(), HashSet::new());
        for message in page.messages.into_iter().rev().filter(|message| !message.is_own()) {
            if let Author::Nick(nick) = message.author
                && speakers.len() < MAX_SPEAKERS
                && known.insert(nick.to_ascii_lowercase())
            {
                speakers.push(nick);
            }
        }
        Ok(speakers)
    }

    /// When the size limit last made the history drop messages early, if that was lately.
    pub fn limit_reached_ms(&self) -> Option<u64> {
        let messages = &self.lock().messages;
        let now_ms = messages.time.now.wall_ms;
        messages.tables.summary.limit_reached_ms.filter(|ms| ms.abs_diff(now_ms) < LIMIT_NEWS_MS)
    }
}
