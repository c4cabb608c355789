//! Adds messages to their conversations, and reads them back.

use std::ops::Range;

use darkirc_core::clock::Now;
use darkirc_core::codec::record;
use darkirc_core::event_graph::EventId;
use darkirc_core::kvdb::{StoreError, StorePtr, Transaction};

use super::log::{Log, Subject};
use super::redating;
use super::rows::{Place, Row, Source, Speaker, Words};
use super::tables::Tables;
use crate::chat::keyring::{Author, Conversation};
use crate::chat::message::{End, LATE_MS, MessageId, Page, Related, StoredMessage};
use crate::chat::sealing::SealId;
use crate::chat::settings::HistorySettings;
use crate::chat::time::{SLACK_MS, Time, hour_of};
use crate::delivery::{MsgId, Parent, Relation};

/// A message that has no place yet.
pub(in crate::chat) struct NewMessage {
    pub conversation: Conversation,
    /// The id of its first event, or the one that it claims.
    pub id: Option<EventId>,
    /// The event that brought it.
    pub event: Option<EventId>,
    pub written_ms: u64,
    /// When its event was made, from which a public message ages.
    pub sent_ms: u64,
    pub arrived_ms: u64,
    /// It has just come, and is not from an event that the node had before.
    pub is_news: bool,
    pub source: Source,
    pub author: Author,
    pub text: String,
    pub relation: Option<Relation>,
    /// How it spelt its channel, if it came in public.
    pub spelling: Option<String>,
    pub seal: Option<SealId>,
}

impl NewMessage {
    fn words(&self) -> Words {
        let relation = self.relation.map(Relation::to_bytes);
        Words { speaker: self.author.clone().into(), text: self.text.clone(), relation }
    }
}

pub(in crate::chat) struct MessageStore {
    pub tables: Tables,
    pub settings: HistorySettings,
    pub time: Time,
    /// The messages that were added, until the subscribers have been told.
    pub fresh: Vec<StoredMessage>,
}

impl MessageStore {
    pub fn open(store: &StorePtr, settings: HistorySettings, now: Now) -> Result<Self, StoreError> {
        let tables = Tables::open(store)?;
        let time = Time::new(now, tables.summary.time);
        Ok(Self { tables, settings, time, fresh: Vec::new() })
    }

    pub fn save(&mut self, with: Transaction) -> Result<(), StoreError> {
        self.tables.summary.time = Some(self.time.known);
        self.tables.save(with)
    }

    /// The number of a conversation's log, if it has one.
    pub fn number(&mut self, conversation: &Conversation) -> Result<Option<u64>, StoreError> {
        let number = self.tables.number(&Subject::from(conversation))?;
        if let Some(number) = number {
            redating::mend(&mut self.tables, number, &self.time)?;
        }
        Ok(number)
    }

    pub fn number_or_new(&mut self, conversation: &Conversation) -> Result<u64, StoreError> {
        match self.number(conversation)? {
            Some(number) => Ok(number),
            None => self.tables.add_log(conversation.into()),
        }
    }

    /// Adds a message from an event, unless one of its generations is here already.
    pub fn add_once(&mut self, mut message: NewMessage) -> Result<(), StoreError> {
        let number = self.number_or_new(&message.conversation)?;
        if let Some(seal) = message.seal
            && self.tables.has_seal(number, seal)?
        {
            return Ok(());
        }
        // Anyone can claim an id, so other words under it are another message, and hide none. That
        // one takes an id which its other generations would take too, or else its event's.
        let claimed = message.id.unwrap_or(EventId::NULL);
        if self.tables.find(number, claimed.into())?.is_empty() {
            return self.add_to(number, NewMessage { id: Some(claimed), ..message }).map(drop);
        }
        let words = message.words();
        let derived = blake3::keyed_hash(&claimed.0, &record::encode(0, &words.gist()));
        let mut free = None;
        for id in [claimed, EventId(derived.into())].into_iter().chain(message.event) {
            let mut is_taken = false;
            for position in self.tables.find(number, id.into())? {
                match &self.tables.row((number, position))?.words {
                    Some(known) if known.gist() == words.gist() => return Ok(()),
                    known => is_taken |= known.is_some(),
                }
            }
            if !is_taken {
                free = Some(id);
                break;
            }
        }
        // No two rows share an id, or a peer could make each look-up read thousands.
        message.id = Some(free.unwrap_or_else(|| EventId(rand::random())));
        self.add_to(number, message).map(drop)
    }

    pub fn add(&mut self, message: NewMessage) -> Result<&StoredMessage, StoreError> {
        let number = self.number_or_new(&message.conversation)?;
        self.add_to(number, message)
    }

    fn add_to(&mut self, number: u64, message: NewMessage) -> Result<&StoredMessage, StoreError> {
        let (now_ms, (position, order)) = (self.time.latest_ms(), self.tables.next_place(number)?);
        let &Log { next_ms, misdated_at_ms, .. } = self.tables.log(number)?;
        let summary = &mut self.tables.summary;
        // A clock that was ahead may have set these.
        summary.floor_ms = summary.floor_ms.min(now_ms.saturating_add(1));
        summary.newest_ms = summary.newest_ms.min(now_ms.saturating_add(1));
        let next_ms = if message.is_news { next_ms.max(summary.floor_ms) } else { next_ms };
        let written_ms = message.written_ms.min(now_ms.saturating_add(SLACK_MS));
        let arrived_ms = message.arrived_ms;
        let is_misdated = matches!(message.source, Source::Network { .. })
            && next_ms.min(arrived_ms).saturating_sub(written_ms) > LATE_MS;
        let begins_misdated_run =
            is_misdated && misdated_at_ms.is_none_or(|at_ms| at_ms.abs_diff(arrived_ms) > LATE_MS);
        let relation = message.relation.map(Relation::to_bytes);
        let words = Words { speaker: message.author.into(), text: message.text, relation };
        let row = Row {
            id: message.id.map(|id| id.0),
            alias: message.event.filter(|&event| Some(event) != message.id).map(|id| id.0),
            seal: message.seal,
            order,
            // The notice before such a run needs a millisecond too.
            time_ms: written_ms.max(next_ms.saturating_add(begins_misdated_run.into())),
            stale_ms: None,
            written_ms,
            arrived_ms,
            begins_misdated_run,
            words: Some(words.clone()),
            source: message.source,
        };
        let end_ms = row.time_ms.saturating_add(row.span_ms());
        let stored = self.stored(message.conversation, (number, position), &row, words)?;
        self.tables.push(number, row)?;
        let summary = &mut self.tables.summary;
        summary.newest_ms = summary.newest_ms.max(end_ms);
        let log = self.tables.edit_log(number)?;
        log.next_ms = end_ms;
        log.clock_ms = log.clock_ms.max(now_ms);
        log.misdated_at_ms = is_misdated.then_some(arrived_ms);
        if !log.is_private() {
            log.ages.start(log.first, log.end, hour_of(message.sent_ms));
        }
        let is_reaction = message.relation.is_some_and(|relation| relation.kind.is_reaction());
        if let (Source::Network { .. }, Some(spelling), Some(event), false) =
            (&stored.source, &message.spelling, message.event, is_reaction)
        {
            log.spellings.note(spelling, written_ms, event);
        }
        Ok(self.fresh.push_mut(stored))
    }

    /// How to spell a conversation on the wire, for someone who calls it `name`.
    pub fn spelling(
        &mut self,
        conversation: &Conversation,
        name: &str,
        is_widely_held: impl Fn(&EventId) -> bool,
    ) -> Result<String, StoreError> {
        let now_ms = self.time.now.wall_ms;
        match self.number(conversation)? {
            Some(number) if conversation.fingerprint.is_none() => {
                Ok(self.tables.log(number)?.spellings.commonest(name, now_ms, is_widely_held))
            }
            _ => Ok(name.to_owned()),
        }
    }

    /// How to refer to the message with this id, if the conversation has it.
    pub fn as_parent(
        &mut self,
        conversation: &Conversation,
        id: MessageId,
    ) -> Result<Option<Parent>, StoreError> {
        let Some(number) = self.number(conversation)? else { return Ok(None) };
        Ok(self.parent_row(number, id.into())?.map(|row| id_of(row).into()))
    }

    /// The positions whose messages have not expired.
    pub fn shown(&mut self, number: u64) -> Result<Range<u64>, StoreError> {
        let log = self.tables.log(number)?;
        Ok(log.first_since(self.time.shown_from(log.retention(&self.settings)))..log.end)
    }

    pub fn page(
        &mut self,
        conversation: &Conversation,
        wanted: Range<u64>,
        from: End,
        limit: usize,
    ) -> Result<Page, StoreError> {
        let mut page = Page { messages: Vec::new(), covered: wanted.start..wanted.start };
        let Some(number) = self.number(conversation)? else { return Ok(page) };
        let shown = self.shown(number)?;
        let whole = wanted.start.max(shown.start)..wanted.end.min(shown.end);
        let mut left = whole.clone();
        while page.messages.len() < limit {
            let next = if from == End::Oldest { left.next() } else { left.next_back() };
            let Some(position) = next else { break };
            let mut row = self.tables.row((number, position))?.clone();
            if let Some(words) = row.words.take() {
                page.messages.push(self.stored(
                    conversation.clone(),
                    (number, position),
                    &row,
                    words,
                )?);
            }
            page.covered =
                if from == End::Oldest { whole.start..left.start } else { left.end..whole.end };
        }
        if from == End::Newest {
            page.messages.reverse();
        }
        Ok(page)
    }

    /// The first position with this time or a later one.
    pub fn position_at(&mut self, number: u64, time_ms: u64) -> Result<u64, StoreError> {
        let &Log { first: mut low, end: mut high, next_ms, .. } = self.tables.log(number)?;
        if time_ms >= next_ms {
            return Ok(high);
        }
        while low < high {
            let middle = low.midpoint(high);
            if self.tables.row((number, middle))?.time_ms < time_ms {
                low = middle.saturating_add(1);
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    /// What a time stands for now, if a wrong clock had given it to a line.
    pub fn mended_time(&mut self, number: u64, time_ms: u64) -> Result<u64, StoreError> {
        match self.tables.log(number)?.redated.clone() {
            Some(redated)
                if redated.stale_ms.contains(&time_ms) && !self.has_time(number, time_ms)? =>
            {
                redating::present_time(&mut self.tables, number, &redated, time_ms)
            }
            _ => Ok(time_ms),
        }
    }

    /// Whether some line has this time.
    fn has_time(&mut self, number: u64, time_ms: u64) -> Result<bool, StoreError> {
        let end = self.position_at(number, time_ms.saturating_add(1))?;
        if end <= self.tables.log(number)?.first {
            return Ok(false);
        }
        let row = self.tables.row((number, end.saturating_sub(1)))?;
        Ok(time_ms < row.time_ms.saturating_add(row.span_ms()))
    }

    /// Where the messages end that a read marker shows to have been seen. One that is no line's time
    /// is from the client's clock, and says nothing of a late message that came after it.
    pub fn seen_by(&mut self, number: u64, marker_ms: u64) -> Result<u64, StoreError> {
        let mut end = self.position_at(number, marker_ms.saturating_add(1))?;
        let log = self.tables.log(number)?;
        let unread = log.droppable_end().max(log.first);
        if !self.has_time(number, marker_ms)? {
            while end > unread
                && self.tables.row((number, end.saturating_sub(1)))?.arrived_ms > marker_ms
            {
                end = end.saturating_sub(1);
            }
        }
        Ok(end)
    }

    /// The positions of the messages that have this id, withdrawn ones too, oldest first.
    pub fn find(&mut self, number: u64, id: MessageId) -> Result<Vec<u64>, StoreError> {
        self.tables.find(number, id.into())
    }

    /// A withdrawn message is nobody's parent.
    fn parent_row(&mut self, number: u64, parent: Parent) -> Result<Option<&Row>, StoreError> {
        let Some(position) = self.tables.find(number, parent)?.pop() else { return Ok(None) };
        Ok(Some(self.tables.row((number, position))?).filter(|row| row.words.is_some()))
    }

    fn stored(
        &mut self,
        conversation: Conversation,
        (number, position): Place,
        row: &Row,
        words: Words,
    ) -> Result<StoredMessage, StoreError> {
        // The parent is looked up at each reading, since it may come after its child.
        let mut related = None;
        if let Some(Relation { kind, parent }) = words.relation() {
            let parent = self.parent_row(number, parent)?;
            let typed_parent = parent.and_then(Row::typist).map(|typist| MsgId(typist.msgid));
            related = Some(Related { kind, parent: parent.map(id_of), typed_parent });
        }
        Ok(StoredMessage {
            conversation,
            position,
            id: id_of(row),
            time_ms: row.time_ms,
            written_ms: row.written_ms,
            arrived_ms: row.arrived_ms,
            author: words.speaker.into(),
            text: words.text,
            related,
            order: row.order,
            begins_misdated_run: row.begins_misdated_run,
            source: row.source.clone(),
            alias: row.alias.map(EventId),
        })
    }
}

fn id_of(row: &Row) -> MessageId {
    let local = MessageId::Local(MsgId(row.typist().map_or(0, |typist| typist.msgid)));
    row.id.map_or(local, |id| MessageId::Event(EventId(id)))
}

impl From<Author> for Speaker {
    fn from(author: Author) -> Self {
        match author {
            Author::Nick(nick) => Self::Nick(nick),
            Author::Contact => Self::Contact,
            Author::Me => Self::Me,
        }
    }
}

impl From<Speaker> for Author {
    fn from(speaker: Speaker) -> Self {
        match speaker {
            Speaker::Nick(nick) => Self::Nick(nick),
            Speaker::Contact => Self::Contact,
            Speaker::Me => Self::Me,
        }
    }
}
