//! The history in the order of arrival, for readers that keep their own place in it.
//!
//! Nothing here counts as reading a message. Without a conversation these functions go through every
//! log, so they belong off the async thread. They hold the history's lock for one log at a time.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use darkirc_core::event_graph::EventId;
use darkirc_core::kvdb::{StoreError, Ticket};

use super::keyring::{Conversation, Keyring};
use super::message::{End, MessageId, StoredMessage};
use super::service::Chat;
use super::store::MessageStore;
use super::store::log::Subject;
use super::store::rows::{Place, Row};
use crate::delivery::MsgId;

/// How many messages are read at once.
const BATCH: usize = 1024;

/// A place in the order of arrival. It stays valid when the message before it has expired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bookmark {
    /// The first order after it.
    pub next: u64,
    /// Tells the message before it from one with that order in another datastore.
    check: Option<u32>,
}

impl Bookmark {
    pub fn at(next: u64) -> Self {
        Self { next, check: None }
    }

    /// Where the orders end that come before its message, or before the place itself if it has none.
    pub fn end_before(self) -> u64 {
        self.next.saturating_sub(self.check.is_some().into())
    }

    pub fn after(message: &StoredMessage) -> Self {
        let id = message.short_id().map_or(message.id, MessageId::Local);
        Self { next: message.order.saturating_add(1), check: Some(check_of(id)) }
    }
}

/// The id that a row has had from the start.
fn lasting_id(row: &Row) -> Option<MessageId> {
    let local = row.typist().map(|typist| MessageId::Local(MsgId(typist.msgid)));
    local.or(row.id.map(|id| MessageId::Event(EventId(id))))
}

fn check_of(id: MessageId) -> u32 {
    match id {
        MessageId::Event(id) => id.0.first_chunk().map_or(0, |start| u32::from_be_bytes(*start)),
        MessageId::Local(msgid) => msgid.0 as u32,
    }
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.check {
            Some(check) => write!(f, "{}-{check:08x}", self.next),
            None => write!(f, "{}-none", self.next),
        }
    }
}

/// Any of the ways to name a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reference {
    Bookmark(Bookmark),
    Id(MessageId),
}

impl FromStr for Reference {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bookmark = |(next, check): (&str, &str)| {
            let check = match check {
                "none" => None,
                _ => Some(u32::from_str_radix(check, 16).ok().filter(|_| check.len() == 8)?),
            };
            Some(Self::Bookmark(Bookmark { next: next.parse().ok()?, check }))
        };
        let text = text.trim_start_matches('\u{feff}').trim();
        let reference = match text.split_once('-') {
            _ if text == "start" => Some(Self::Bookmark(Bookmark::at(0))),
            Some(parts) => bookmark(parts),
            None => text.parse().ok().map(Self::Id),
        };
        reference.ok_or("expected a message's id, msgid or short_id, or \"start\"")
    }
}

/// Where reading goes on after a [`Reference`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Anchor {
    Held(Bookmark),
    /// Its message has left the history, and so later ones may have too.
    Expired(Bookmark),
    Unknown,
}

impl Chat {
    /// Saves the history. Until the ticket is synced, a crash could give its messages other orders.
    pub(crate) fn fix_orders(&self) -> Result<Ticket, StoreError> {
        let state = &mut *self.history.lock();
        if state.messages.tables.changed_count() > 0 {
            state.save()?;
        }
        Ok(self.store.progress().written)
    }

    /// The place after all that has come so far.
    pub(crate) fn present(&self) -> Bookmark {
        Bookmark::at(self.history.lock().messages.tables.next_order())
    }

    /// Some of the messages from the order `next` on, and the order from which to go on.
    pub(crate) fn read_from(
        &self,
        within: Option<&Conversation>,
        next: u64,
    ) -> Result<(Vec<StoredMessage>, u64), StoreError> {
        let (mut end, recent) = {
            let tables = &self.history.lock().messages.tables;
            (tables.next_order(), within.is_none().then(|| tables.recent_from(next)).flatten())
        };
        let places = match recent {
            Some(places) => places,
            None => {
                let earliest = self.earliest(within, next..end, BATCH)?;
                let last = earliest.keys().next_back().filter(|_| earliest.len() >= BATCH);
                end = last.map_or(end, |last| last.saturating_add(1));
                earliest.into_values().collect()
            }
        };
        let mut found = Vec::new();
        for place in places {
            found.extend(self.message_at(&mut self.history.lock().messages, within, place)?);
        }
        Ok((found, end))
    }

    /// Up to `limit` of a conversation's messages, from one end of these orders.
    pub(crate) fn page_by_order(
        &self,
        conversation: &Conversation,
        orders: Range<u64>,
        from: End,
        limit: usize,
    ) -> Result<Vec<StoredMessage>, StoreError> {
        let messages = &mut self.history.lock().messages;
        let Some(number) = messages.number(conversation)? else { return Ok(Vec::new()) };
        let start = messages.position_from(number, orders.start)?;
        let end = messages.position_from(number, orders.end)?;
        Ok(messages.page(conversation, start..end, from, limit)?.messages)
    }

    /// The message that `reference` names. Anyone can claim an id in another conversation, so our own
    /// message counts first, and then the one that came first.
    pub(crate) fn find(
        &self,
        within: Option<&Conversation>,
        reference: Reference,
    ) -> Result<Option<StoredMessage>, StoreError> {
        let id = match reference {
            Reference::Id(id) => id,
            Reference::Bookmark(bookmark) => {
                let Some(place) = self.place_before(within, bookmark)? else { return Ok(None) };
                let message = self.message_at(&mut self.history.lock().messages, within, place)?;
                return Ok(message.filter(|it| Bookmark::after(it) == bookmark));
            }
        };
        let mut best = None;
        self.for_each_log(within, |messages, number| {
            for position in messages.find(number, id)? {
                let found = self.message_at(messages, within, (number, position))?;
                let both = best.take().into_iter().chain(found);
                best = both.min_by_key(|it: &StoredMessage| (it.short_id().is_none(), it.order));
            }
            Ok(())
        })?;
        Ok(best)
    }

    /// The id of the records of the own message that `reference` names, even if that was withdrawn.
    pub(crate) fn own_id(&self, reference: Reference) -> Result<Option<MsgId>, StoreError> {
        let id = match reference {
            Reference::Id(MessageId::Local(msgid)) => return Ok(Some(msgid)),
            Reference::Id(id) => id,
            Reference::Bookmark(_) => {
                return Ok(self.find(None, reference)?.and_then(|message| message.short_id()));
            }
        };
        let mut msgid = None;
        self.for_each_log(None, |messages, number| {
            for position in messages.find(number, id)? {
                let typist = messages.tables.row((number, position))?.typist();
                msgid = msgid.or(typist.map(|typist| MsgId(typist.msgid)));
            }
            Ok(())
        })?;
        Ok(msgid)
    }

    pub(crate) fn anchor(
        &self,
        within: Option<&Conversation>,
        reference: Reference,
    ) -> Result<Anchor, StoreError> {
        let Reference::Bookmark(bookmark) = reference else {
            let message = self.find(within, reference)?;
            return Ok(message.map_or(Anchor::Unknown, |it| Anchor::Held(Bookmark::after(&it))));
        };
        if bookmark.next > self.present().next {
            return Ok(Anchor::Unknown);
        } else if bookmark.check.is_none() {
            return Ok(Anchor::Held(bookmark));
        }
        let place = match self.place_before(within, bookmark)? {
            None if within.is_some() => self.place_before(None, bookmark)?,
            place => place,
        };
        let Some(place) = place else { return Ok(Anchor::Expired(bookmark)) };
        // The row and not the message, which may have been withdrawn.
        let id = lasting_id(self.history.lock().messages.tables.row(place)?);
        let is_same = id.map(check_of) == bookmark.check;
        Ok(if is_same { Anchor::Held(bookmark) } else { Anchor::Unknown })
    }

    fn place_before(
        &self,
        within: Option<&Conversation>,
        Bookmark { next, .. }: Bookmark,
    ) -> Result<Option<Place>, StoreError> {
        Ok(self.earliest(within, next.saturating_sub(1)..next, 1)?.into_values().next())
    }

    fn earliest(
        &self,
        within: Option<&Conversation>,
        orders: Range<u64>,
        limit: usize,
    ) -> Result<BTreeMap<u64, Place>, StoreError> {
        let mut earliest = BTreeMap::new();
        self.for_each_log(within, |messages, number| {
            messages.collect_earliest(number, orders.clone(), limit, &mut earliest)
        })?;
        Ok(earliest)
    }

    fn for_each_log(
        &self,
        within: Option<&Conversation>,
        mut visit: impl FnMut(&mut MessageStore, u64) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        if let Some(conversation) = within {
            let messages = &mut self.history.lock().messages;
            return messages.number(conversation)?.map_or(Ok(()), |number| visit(messages, number));
        }
        let mut from = 0;
        loop {
            let messages = &mut self.history.lock().messages;
            let Some(number) = messages.tables.next_log(from)? else { return Ok(()) };
            visit(messages, number)?;
            from = number.saturating_add(1);
        }
    }

    fn message_at(
        &self,
        messages: &mut MessageStore,
        within: Option<&Conversation>,
        (number, position): Place,
    ) -> Result<Option<StoredMessage>, StoreError> {
        let Some(subject) = messages.tables.subject(number)? else { return Ok(None) };
        let conversation = within.cloned().or_else(|| conversation_of(&self.keyring(), subject));
        let Some(conversation) = conversation else { return Ok(None) };
        let only = position..position.saturating_add(1);
        Ok(messages.page(&conversation, only, End::Oldest, 1)?.messages.pop())
    }
}

/// None if its key is gone, or if it is the public namesake of a secret channel.
fn conversation_of(keyring: &Keyring, subject: &Subject) -> Option<Conversation> {
    let is_it = |conversation: &Conversation| Subject::from(conversation) == *subject;
    match subject {
        Subject::Public(name) => keyring.conversation(name).filter(is_it),
        Subject::Secret(_) | Subject::Direct(_) => keyring.conversations().find(is_it),
    }
}
