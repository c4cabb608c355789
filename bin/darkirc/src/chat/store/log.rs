//! All that is stored about a conversation apart from its messages. Like a row, it is on disk as it
//! stands here.

use std::ops::Range;

use bincode::{Decode, Encode};

use super::ages::Ages;
use super::cursor::Cursor;
use super::spellings::Spellings;
use crate::chat::keyring::Conversation;
use crate::chat::settings::{HistorySettings, Retention};
use crate::chat::time::{Hour, Time};

/// Beyond this, the device or user that has been idle longest is forgotten.
const MAX_READERS: usize = 256;

/// What a log is of. A private one goes by its key, so that it follows a change of name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(in crate::chat) enum Subject {
    Public(String),
    Secret([u8; 16]),
    Direct([u8; 16]),
}

impl From<&Conversation> for Subject {
    fn from(conversation: &Conversation) -> Self {
        match conversation.fingerprint {
            None => Self::Public(conversation.name.clone()),
            Some(key) if conversation.is_channel() => Self::Secret(key),
            Some(key) => Self::Direct(key),
        }
    }
}

/// A device, and its place in the log.
#[derive(Clone, Encode, Decode)]
pub(in crate::chat) struct Reader {
    pub user: String,
    pub device: String,
    pub cursor: Cursor,
}

/// The messages that were last given new times.
#[derive(Clone, Encode, Decode)]
pub(in crate::chat) struct Redated {
    pub positions: Range<u64>,
    /// The times that they had.
    pub stale_ms: Range<u64>,
    /// The time just before those that they have now.
    pub before_ms: u64,
}

#[derive(Clone, Encode, Decode)]
pub(in crate::chat) struct Log {
    pub subject: Subject,
    /// It has the positions from `first` up to `end`.
    pub first: u64,
    pub end: u64,
    /// Somebody has had every message before this position.
    pub read: u64,
    /// Later positions that somebody has had, as when a client scrolls back from the end.
    read_ahead: Option<(u64, u64)>,
    pub bytes: u64,
    /// The earliest time that the next message can have.
    pub next_ms: u64,
    /// The latest that the wall clock has shown when it set a time here.
    pub clock_ms: u64,
    /// When the last message came, if it was misdated.
    pub misdated_at_ms: Option<u64>,
    /// The time of the last message that was dropped.
    pub dropped_ms: u64,
    pub redated: Option<Redated>,
    pub ages: Ages,
    pub readers: Vec<Reader>,
    /// Each user's read marker.
    pub markers: Vec<(String, u64)>,
    pub spellings: Spellings,
}

impl Log {
    pub fn new(subject: Subject) -> Self {
        Self {
            subject,
            first: 0,
            end: 0,
            read: 0,
            read_ahead: None,
            bytes: 0,
            next_ms: 0,
            clock_ms: 0,
            misdated_at_ms: None,
            dropped_ms: 0,
            redated: None,
            ages: Ages::default(),
            readers: Vec::new(),
            markers: Vec::new(),
            spellings: Spellings::default(),
        }
    }

    pub fn is_private(&self) -> bool {
        !matches!(self.subject, Subject::Public(_))
    }

    pub fn has_readers(&self) -> bool {
        !self.readers.is_empty() || !self.markers.is_empty()
    }

    pub fn retention(&self, settings: &HistorySettings) -> Retention {
        match self.subject {
            Subject::Public(_) => settings.public,
            Subject::Secret(_) => settings.secret,
            Subject::Direct(_) => settings.direct,
        }
    }

    /// The messages from this position on are never dropped.
    pub fn droppable_end(&self) -> u64 {
        if self.is_private() { self.read.min(self.end) } else { self.end }
    }

    /// The first position whose age counts from `floor` or later.
    pub fn first_since(&self, floor: Hour) -> u64 {
        self.ages.end_before(floor).min(self.droppable_end()).max(self.first)
    }

    /// Somebody has had the messages in this range. They are unread until any gap before it is filled.
    pub fn note_read(&mut self, mut from: u64, to: u64, time: &Time) {
        let mut to = to.min(self.end);
        if !self.is_private() || to <= from.max(self.read) {
            return;
        }
        if let Some((start, end)) =
            self.read_ahead.take_if(|&mut (start, end)| start <= to && from <= end)
        {
            (from, to) = (from.min(start), to.max(end));
        }
        if from > self.read {
            self.read_ahead = Some((from, to));
            return;
        }
        self.read = to;
        self.ages.start_on_reading(self.first, to, time);
    }

    pub fn cursor(&self, user: &str, device: &str) -> Option<Cursor> {
        let reader = self.readers.iter().find(|it| it.user == user && it.device == device);
        reader.map(|reader| reader.cursor.clone())
    }

    pub fn set_cursor(&mut self, user: &str, device: &str, cursor: Cursor) {
        self.readers.retain(|it| it.user != user || it.device != device);
        self.readers.truncate(MAX_READERS.saturating_sub(1));
        self.readers.insert(0, Reader { user: user.into(), device: device.into(), cursor });
    }

    pub fn marker(&self, user: &str) -> Option<u64> {
        self.markers.iter().find(|(name, _)| name == user).map(|&(_, time_ms)| time_ms)
    }

    /// A message that comes later gets a later time, so it is never taken for read.
    pub fn set_marker(&mut self, user: &str, time_ms: u64, now_ms: u64) {
        self.markers.retain(|(name, _)| name != user);
        self.markers.truncate(MAX_READERS.saturating_sub(1));
        self.markers.insert(0, (user.into(), time_ms));
        self.next_ms = self.next_ms.max(time_ms.saturating_add(1));
        self.clock_ms = self.clock_ms.max(now_ms);
    }
}
