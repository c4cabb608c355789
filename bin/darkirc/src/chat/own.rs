//! Keeps the history in step with what becomes of this node's own messages. One is in the history
//! from when it is accepted, and is taken out if it fails or is cancelled.

use std::collections::{BTreeSet, HashSet};

use darkirc_core::event_graph::EventId;
use darkirc_core::kvdb::StoreError;
use darkirc_core::publisher::Subscription;

use super::keyring::{Author, Conversation};
use super::message::MessageId;
use super::names::fold;
use super::store::rows::{Source, Typist};
use super::store::{MessageStore, NewMessage};
use crate::delivery::{Delivery, Fate, FullReport, MsgId, Outbound, State};

pub(super) struct OwnMessages {
    /// The messages whose records have to be looked at.
    due: BTreeSet<MsgId>,
    /// All have to be, after a start or after reports were lost.
    is_all_due: bool,
    /// The open messages that are in the history under their event's id, and need nothing more.
    named: HashSet<MsgId>,
    /// The events of public messages that are whole in the history, so that their return adds nothing.
    expected: HashSet<EventId>,
}

impl OwnMessages {
    pub fn new() -> Self {
        Self {
            due: BTreeSet::new(),
            is_all_due: true,
            named: HashSet::new(),
            expected: HashSet::new(),
        }
    }

    pub fn note(&mut self, FullReport { report, .. }: &FullReport) {
        if let (Some(id), false) =
            (report.event_id, matches!(report.state, State::Pending | State::Delivered))
        {
            self.expected.remove(&id);
        }
        let is_due = match report.state {
            State::Superseded => return,
            State::Queued | State::Parked | State::Pending => !self.named.contains(&report.msgid),
            State::Delivered | State::Failed | State::Cancelled => {
                self.named.remove(&report.msgid);
                report.state != State::Delivered
            }
        };
        if is_due {
            self.due.insert(report.msgid);
        }
    }

    pub fn note_all(&mut self, reports: &Subscription<FullReport>) {
        while let Some(report) = reports.try_receive() {
            self.note(&report);
        }
        if reports.take_missed() {
            self.is_all_due = true;
            self.expected.clear();
        }
    }

    /// Makes the history agree with the records that have changed.
    pub fn settle(
        &mut self,
        messages: &mut MessageStore,
        delivery: &Delivery,
    ) -> Result<(), StoreError> {
        if self.is_all_due {
            self.due.extend(delivery.not_sent()?);
            self.named.clear();
            self.is_all_due = false;
        }
        while let Some(&msgid) = self.due.first() {
            if let Some(outbound) = delivery.outbound(msgid)? {
                settle_one(messages, outbound)?;
            }
            self.due.remove(&msgid);
        }
        Ok(())
    }

    /// An event of a message has entered the graph, and only its record can say more.
    pub fn note_returned(&mut self, msgid: MsgId) {
        self.due.insert(msgid);
    }

    /// A message was just added with its event's id. Its report of `Pending` is still to be read.
    pub fn note_named(&mut self, msgid: MsgId, id: EventId, conversation: &Conversation) {
        self.named.insert(msgid);
        if conversation.fingerprint.is_none() {
            self.expected.insert(id);
        }
    }

    /// Whether this event, which has entered the graph, has nothing to tell the history.
    pub fn take_expected(&mut self, id: &EventId) -> bool {
        !self.expected.is_empty() && self.expected.remove(id)
    }
}

/// The author of what was written on this node. No nick travels with a direct message.
pub(super) fn author(conversation: &Conversation, nick: &str) -> Author {
    if conversation.is_channel() { Author::Nick(nick.to_owned()) } else { Author::Me }
}

/// What the history has of one message of ours.
enum Known {
    Shown { number: u64, position: u64 },
    Withdrawn(Typist),
    Nothing,
}

fn look_up(
    messages: &mut MessageStore,
    conversation: &Conversation,
    msgid: MsgId,
) -> Result<Known, StoreError> {
    let Some(number) = messages.number(conversation)? else { return Ok(Known::Nothing) };
    let Some(position) = messages.find(number, MessageId::Local(msgid))?.pop() else {
        return Ok(Known::Nothing);
    };
    let row = messages.tables.row((number, position))?;
    Ok(match row.typist() {
        Some(typist) if row.words.is_none() => Known::Withdrawn(typist.clone()),
        _ => Known::Shown { number, position },
    })
}

fn settle_one(messages: &mut MessageStore, outbound: Outbound) -> Result<(), StoreError> {
    let Outbound { msgid, user, target, fingerprint, relation, created_ms, first_event, fate } =
        outbound;
    let conversation = Conversation { name: fold(&target), fingerprint };
    let (typist, nick, text) = match (look_up(messages, &conversation, msgid)?, fate) {
        (Known::Shown { number, position }, fate) => {
            if let Some(id) = first_event {
                messages.tables.name((number, position), id.0)?;
            }
            if matches!(fate, Fate::Withdrawn) {
                messages.tables.withdraw((number, position))?;
            }
            return Ok(());
        }
        (_, Fate::Sent | Fate::Withdrawn) => return Ok(()),
        (Known::Withdrawn(typist), Fate::Underway { nick, text }) => {
            (Typist { is_again: true, ..typist }, nick, text)
        }
        (Known::Nothing, Fate::Underway { nick, text }) => {
            (Typist::new(msgid.0, &user), nick, text)
        }
    };
    let message = NewMessage {
        author: author(&conversation, &nick),
        conversation,
        id: first_event,
        event: None,
        written_ms: created_ms,
        sent_ms: messages.time.latest_ms(),
        arrived_ms: created_ms,
        is_news: true,
        source: Source::Typed(typist),
        text,
        relation,
        spelling: None,
        seal: None,
    };
    messages.add(message).map(drop)
}

/// An event of ours has entered the graph, so its message was sent, whatever the history said.
pub(super) fn add_returned(
    messages: &mut MessageStore,
    mut message: NewMessage,
) -> Result<(), StoreError> {
    let (Source::Typed(typist), Some(id)) = (&mut message.source, message.id) else {
        return Ok(());
    };
    match look_up(messages, &message.conversation, MsgId(typist.msgid))? {
        Known::Shown { number, position } => {
            if let Some(seal) = message.seal {
                messages.tables.add_seal((number, position), seal)?;
            }
            return messages.tables.name((number, position), id.0);
        }
        Known::Withdrawn(earlier) => *typist = Typist { is_again: true, ..earlier },
        Known::Nothing => {}
    }
    messages.add_once(message)
}
