//! Whose message is made next, so that nobody's paste holds up anybody's line.
//!
//! Light messages go first. Users then take turns, and each user's conversations do.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use darkirc_core::event_graph::Weight;

use super::ledger::Ledger;
use crate::delivery::MsgId;
use crate::delivery::record::{Conversation, Record};

/// A message is light if its conversation has had fewer than `LIGHT_IN_CONVERSATION` within this
/// span, and its user fewer than `LIGHT_OF_USER` light ones.
const SPAN_MS: u64 = 30_000;
const LIGHT_IN_CONVERSATION: usize = 20;
const LIGHT_OF_USER: usize = 60;

/// What a user or a conversation has had lately.
#[derive(Default)]
struct Share {
    last_turn: u64,
    /// When its latest messages were accepted.
    accepted_ms: VecDeque<u64>,
}

impl Share {
    /// Counts a message, and tells whether it is among the first `limit` of its span.
    fn count(&mut self, now_ms: u64, limit: usize) -> bool {
        let oldest_ms = (self.accepted_ms.len() >= limit).then(|| self.accepted_ms.pop_front());
        self.accepted_ms.push_back(now_ms);
        oldest_ms.flatten().is_none_or(|oldest_ms| oldest_ms + SPAN_MS <= now_ms)
    }

    fn is_recent(&self, now_ms: u64) -> bool {
        self.accepted_ms.back().is_some_and(|last_ms| now_ms < last_ms + SPAN_MS)
    }
}

#[derive(Default)]
pub(super) struct Turns {
    users: BTreeMap<Arc<str>, Share>,
    conversations: BTreeMap<Conversation, Share>,
    last_turn: u64,
    /// The light messages that have no event yet.
    light: BTreeSet<MsgId>,
    /// Messages up to this position were waiting when the node last had no peer.
    backlog_until: u64,
    sweep_ms: u64,
}

impl Turns {
    /// Counts a new message against its conversation and its user.
    pub fn admit(&mut self, record: &Record, now_ms: u64) {
        let (user, conversation) = self.shares(&record.conversation);
        if conversation.count(now_ms, LIGHT_IN_CONVERSATION) && user.count(now_ms, LIGHT_OF_USER) {
            self.light.insert(record.key.msgid);
        }
    }

    /// All that has been accepted so far has had to wait for the network.
    pub fn note_offline(&mut self, ledger: &Ledger) {
        self.backlog_until = ledger.last_number();
    }

    pub fn weight(&self, record: &Record) -> Weight {
        if self.light.contains(&record.key.msgid) {
            Weight::Light
        } else if record.key.generation > 0 || record.position <= self.backlog_until {
            Weight::Backlog
        } else {
            Weight::Heavy
        }
    }

    /// Among the first messages of the lanes, the least goes next.
    pub fn rank(&self, record: &Record) -> impl Ord + use<> {
        let last_turn = |share: Option<&Share>| share.map_or(0, |share| share.last_turn);
        (
            self.weight(record) != Weight::Light,
            last_turn(self.users.get(&record.conversation.user)),
            last_turn(self.conversations.get(&record.conversation)),
            record.position,
        )
    }

    /// `record` has been given an event.
    pub fn note_made(&mut self, record: &Record) {
        self.light.remove(&record.key.msgid);
        self.last_turn += 1;
        let turn = self.last_turn;
        let (user, conversation) = self.shares(&record.conversation);
        (user.last_turn, conversation.last_turn) = (turn, turn);
    }

    /// Now and then, forgets those who have nothing waiting and have written nothing lately.
    pub fn sweep(&mut self, ledger: &Ledger, now_ms: u64) {
        if now_ms < self.sweep_ms {
            return;
        }
        self.sweep_ms = now_ms + SPAN_MS;
        self.light.retain(|msgid| ledger.unsent(*msgid).is_some());
        self.conversations
            .retain(|it, share| share.is_recent(now_ms) || ledger.lanes.contains_key(it));
        let users: BTreeSet<_> = self.conversations.keys().map(|it| &it.user).collect();
        self.users.retain(|user, _| users.contains(user));
    }

    /// That of the user, and that of the conversation.
    fn shares(&mut self, conversation: &Conversation) -> (&mut Share, &mut Share) {
        let user = self.users.entry(conversation.user.clone()).or_default();
        (user, self.conversations.entry(conversation.clone()).or_default())
    }
}
