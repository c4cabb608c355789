//! Keeps the [`Index`] in step with the journal, and reads messages back through it.

use std::collections::HashSet;
use std::sync::Arc;

use darkirc_core::event_graph::{Arrival, JournalReader, Origin, SLOT_MS, Slot};
use darkirc_core::kvdb::StoreError;

use super::index::{Body, Entry, Index, Key, Own};
use super::marks::Marks;
use super::said::{Id, Said};
use super::text::safe_nick;
use crate::chat::{Author, Conversation, Dedup, Keyring};
use crate::delivery::{Label, MsgId, Submission};

/// How many events are indexed before other tasks get a turn.
const STEP: usize = 256;

fn hour(slot: Slot) -> u32 {
    u32::try_from(slot.start_ms() / SLOT_MS).unwrap_or(u32::MAX)
}

pub(super) struct History {
    pub index: Index,
    pub keyring: Keyring,
    pub marks: Marks,
    /// False until the whole journal has been indexed with this keyring. Clients wait for that.
    pub ready: bool,
    journal: JournalReader,
    /// The last journal entry that was looked at.
    indexed: u64,
    dedup: Dedup,
    repeats: HashSet<u64>,
    floor: Option<Slot>,
    users: HashSet<Arc<str>>,
}

impl History {
    pub fn new(journal: JournalReader, marks: Marks, keyring: Keyring) -> Result<Self, StoreError> {
        marks.note_secrets(&keyring);
        Ok(Self {
            index: Index::default(),
            keyring,
            repeats: marks.repeats(0)?,
            marks,
            ready: false,
            journal,
            indexed: 0,
            dedup: Dedup::default(),
            floor: None,
            users: HashSet::new(),
        })
    }

    /// Switches to `keyring`, and starts over if it opens other messages than the last.
    pub fn set_keyring(&mut self, keyring: Keyring) {
        let sealed = |conversation: &Conversation| conversation.fingerprint.is_some();
        if !self.keyring.conversations().filter(sealed).eq(keyring.conversations().filter(sealed)) {
            self.index.clear();
            (self.dedup, self.indexed, self.ready) = (Dedup::default(), 0, false);
        }
        self.marks.note_secrets(&keyring);
        self.keyring = keyring;
    }

    /// Indexes some of the journal, which ends at `last_seq`, and tells whether more is left.
    pub fn step(&mut self, last_seq: u64) -> Result<bool, StoreError> {
        if self.indexed >= last_seq {
            return Ok(false);
        }
        let arrivals = self.journal.arrivals(self.indexed, STEP)?;
        self.indexed = arrivals.last().map_or(last_seq, |arrival| arrival.seq);
        arrivals.into_iter().for_each(|arrival| self.add_arrival(arrival));
        Ok(self.indexed < last_seq)
    }

    fn add_arrival(&mut self, Arrival { seq, id, slot, event, origin }: Arrival) {
        let Some(message) = self.keyring.open(&event.content) else { return };
        let is_new = self.dedup.is_new(&id.0, slot.start_ms(), &message);
        let (hour, time_ms) = (hour(slot), event.header.timestamp);
        let label = match origin {
            Origin::Local { label } => Label::decode(&label),
            Origin::Foreign => None,
        };
        let body = Body::Stored { seq, hour };
        if let Some(own) = label.as_ref().and_then(|label| self.index.own.get_mut(&label.msgid.0)) {
            own.body = body;
        } else if self.repeats.contains(&seq) {
        } else if !is_new {
            self.repeats.insert(seq);
            // Unsaved, it is still hidden for as long as the other generation is kept.
            let _ = self.marks.add_repeat(seq, hour);
        } else if let Some(Label { msgid, user }) = label {
            let own = Own { user: self.intern(&user), body, is_notice: false };
            self.add_own(message.conversation, msgid, time_ms, own);
        } else {
            let speaker = match &message.author {
                Author::Nick(nick) => Some(safe_nick(nick)),
                Author::Contact | Author::Me => None,
            };
            let id_prefix = id.0.first_chunk().copied().unwrap_or_default();
            let entry = Entry { order: 0, key: Key::Foreign(seq), time_ms, id_prefix, hour };
            self.index.push(message.conversation, entry, speaker);
        }
    }

    fn intern(&mut self, user: &str) -> Arc<str> {
        self.users.get(user).cloned().unwrap_or_else(|| {
            let user = Arc::<str>::from(user);
            self.users.insert(user.clone());
            user
        })
    }

    fn add_own(&mut self, conversation: Conversation, msgid: MsgId, time_ms: u64, own: Own) {
        self.index.own.insert(msgid.0, own);
        let entry = Entry { order: 0, key: Key::Own(msgid.0), time_ms, id_prefix: [0; 4], hour: 0 };
        self.index.push(conversation, entry, None);
    }

    /// Adds a message that was accepted for delivery, whether or not it has an event yet.
    pub fn add_submitted(
        &mut self,
        msgid: MsgId,
        time_ms: u64,
        message: Submission,
        is_notice: bool,
    ) {
        let Submission { user, nick, target, text, sealed } = message;
        let conversation = self.keyring.conversation(&target);
        if let Some(conversation) = conversation.filter(|c| c.fingerprint.is_some() || !sealed)
            && !self.index.own.contains_key(&msgid.0)
        {
            let own =
                Own { user: self.intern(&user), body: Body::Queued { nick, text }, is_notice };
            self.add_own(conversation, msgid, time_ms, own);
        }
    }

    /// Ends a build, adding the messages that are still to be sent.
    pub fn finish_build(&mut self, unsent: Vec<(MsgId, u64, Submission)>) {
        for (msgid, time_ms, message) in unsent {
            self.add_submitted(msgid, time_ms, message, false);
        }
        self.index.sort_own();
        self.ready = true;
    }

    /// Forgets the messages that were given up before they had an event.
    pub fn forget_abandoned(&mut self, unsent: &[(MsgId, u64, Submission)], last_seq: u64) {
        // Otherwise a message that seems to have no event may have one that is not indexed yet.
        if self.indexed >= last_seq {
            let unsent: HashSet<_> = unsent.iter().map(|(msgid, ..)| msgid.0).collect();
            let stored = |own: &Own| matches!(own.body, Body::Stored { .. });
            self.index.own.retain(|msgid, own| stored(own) || unsent.contains(msgid));
        }
    }

    /// Follows the journal's pruning, and tells whether the floor has moved.
    pub fn prune(&mut self, floor: Option<Slot>) -> Result<bool, StoreError> {
        let Some(floor) = floor.filter(|&floor| Some(floor) > self.floor) else { return Ok(false) };
        self.floor = Some(floor);
        self.index.prune(hour(floor));
        self.dedup.forget_before(floor.start_ms());
        self.repeats = self.marks.repeats(hour(floor))?;
        Ok(true)
    }

    /// The message of `entry`, unless it has been withdrawn or pruned.
    pub fn load(
        &self,
        conversation: &Conversation,
        entry: &Entry,
    ) -> Result<Option<Said>, StoreError> {
        let time_ms = entry.time_ms;
        let (seq, own) = match entry.key {
            Key::Foreign(seq) => (seq, None),
            Key::Own(msgid) => match (Id::Own(MsgId(msgid)), self.index.own.get(&msgid)) {
                (_, None) => return Ok(None),
                (id, Some(&Own { body: Body::Stored { seq, .. }, is_notice, .. })) => {
                    (seq, Some((id, is_notice)))
                }
                (id, Some(&Own { body: Body::Queued { ref nick, ref text }, is_notice, .. })) => {
                    let author = own_author(conversation, nick);
                    return Ok(Some(Said { id, time_ms, author, text: text.clone(), is_notice }));
                }
            },
        };
        Ok(self.journal.arrival(seq)?.and_then(|arrival| {
            let message = self.keyring.open(&arrival.event.content)?;
            let (id, is_notice) = own.unwrap_or((Id::Event(arrival.id), false));
            Some(Said { id, time_ms, author: message.author, text: message.text, is_notice })
        }))
    }

    /// The entry whose lines have this `msgid` tag.
    pub fn find(&self, conversation: &Conversation, msgid: &str) -> Option<Entry> {
        let msgid = msgid.split('_').next()?;
        let mut prefix = [0; 4];
        let is_event =
            msgid.len() == 64 && hex::decode_to_slice(msgid.get(..8)?, &mut prefix).is_ok();
        let matches = |entry: &&Entry| match entry.key {
            Key::Own(own) => !is_event && MsgId(own).to_string() == msgid,
            Key::Foreign(_) if !is_event || entry.id_prefix != prefix => false,
            Key::Foreign(_) => {
                matches!(self.load(conversation, entry), Ok(Some(said)) if said.id.to_string() == msgid)
            }
        };
        self.index.after(conversation, 0).iter().find(matches).copied()
    }
}

/// The author of what a client of this node typed. No nick travels with a direct message.
pub(super) fn own_author(conversation: &Conversation, nick: &str) -> Author {
    if conversation.is_channel() { Author::Nick(nick.to_owned()) } else { Author::Me }
}
