//! Decides when users are told that messages are slow or unconfirmed, and when that is over.
//! It sees every change to a record, and writes nothing itself.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::delivery::MsgId;
use crate::delivery::reason::News;
use crate::delivery::record::{Conversation, Record, State};

/// A message delivered within this time is not remarked on.
const QUIET_MS: u64 = 10_000;
/// Messages that turn slow within this time of a notice are covered by it.
const COVERED_MS: u64 = 60_000;
/// After saying that messages are confirmed again, the opposite is not said for this long.
const REST_MS: u64 = 3_600_000;

/// The slow messages of one conversation, which are reported delivered together.
#[derive(Default)]
struct Run {
    /// With their texts.
    open: BTreeMap<MsgId, String>,
    told_ms: Option<u64>,
    /// The text of the first that was delivered, and how many more were.
    delivered: Option<(String, usize)>,
}

/// A user's newest delivered message, while no message as new as that is confirmed.
struct Doubted {
    msgid: MsgId,
    target: Arc<str>,
    due_ms: u64,
}

pub(super) struct Notifier {
    /// How long a delivered message may go unconfirmed before that is remarked on.
    doubt_ms: u64,
    /// When each message that has not been remarked on turns slow.
    unannounced: BTreeMap<MsgId, u64>,
    runs: BTreeMap<Conversation, Run>,
    /// The runs that have ended, and have yet to be told of.
    pub ended: VecDeque<(Conversation, News)>,
    doubted: BTreeMap<Arc<str>, Doubted>,
    newest_confirmed: Option<MsgId>,
    /// The users who have been told that messages are not confirmed, and in which target.
    pub warned: BTreeMap<Arc<str>, Arc<str>>,
    /// A message has been confirmed since they were.
    is_reassuring: bool,
    rested_ms: u64,
}

impl Notifier {
    pub fn new(doubt_ms: u64) -> Self {
        Self {
            doubt_ms,
            unannounced: BTreeMap::new(),
            runs: BTreeMap::new(),
            ended: VecDeque::new(),
            doubted: BTreeMap::new(),
            newest_confirmed: None,
            warned: BTreeMap::new(),
            is_reassuring: false,
            rested_ms: 0,
        }
    }

    pub fn observe(&mut self, record: &Record, now_ms: u64) {
        let msgid = record.key.msgid;
        match record.state() {
            State::Superseded => {}
            state if state.is_open() && record.announced => {
                self.unannounced.remove(&msgid);
                let run = self.runs.entry(record.conversation.clone()).or_default();
                run.open.entry(msgid).or_insert_with(|| record.text().to_owned());
            }
            // To make a delivered message anew is no news unless it fails.
            state if state.is_open() && record.delivered_ms.is_some() => {}
            state if state.is_open() => {
                self.unannounced.entry(msgid).or_insert(now_ms + QUIET_MS);
            }
            state => self.close(record, state == State::Delivered),
        }
        if record.is_confirmed() {
            self.on_confirmed(msgid, now_ms);
        } else if record.is_received() {
            self.doubted.retain(|_, doubted| doubted.msgid != msgid);
        } else if record.delivered_ms.is_some() && record.words().is_some() {
            self.on_unconfirmed(record, now_ms);
        }
    }

    /// These messages have a new reason to wait, which the user should hear now.
    pub fn repeat<'a>(&mut self, msgids: impl Iterator<Item = &'a MsgId>) {
        self.unannounced.extend(msgids.map(|&msgid| (msgid, 0)));
        self.runs.values_mut().for_each(|run| run.told_ms = None);
    }

    /// The messages that have turned slow, or that `is_stuck`, and when the next will.
    pub fn slow(&self, now_ms: u64, is_stuck: impl Fn(MsgId) -> bool) -> (Vec<MsgId>, u64) {
        let mut slow = Vec::new();
        for (&msgid, &due_ms) in &self.unannounced {
            if due_ms > now_ms && !is_stuck(msgid) {
                return (slow, due_ms);
            }
            slow.push(msgid);
        }
        (slow, u64::MAX)
    }

    /// Whether a recent notice speaks for the messages that turn slow in a conversation.
    pub fn is_covered(&self, conversation: &Conversation, now_ms: u64) -> bool {
        let told_ms = self.runs.get(conversation).and_then(|run| run.told_ms);
        told_ms.is_some_and(|told_ms| now_ms < told_ms + COVERED_MS)
    }

    pub fn note_told(&mut self, conversation: &Conversation, now_ms: u64) {
        self.runs.entry(conversation.clone()).or_default().told_ms = Some(now_ms);
    }

    /// Where a user is next to be told that messages are not confirmed, and when.
    pub fn next_warning(&self) -> Option<(Conversation, u64)> {
        let unwarned = self.doubted.iter().filter(|(user, _)| !self.warned.contains_key(*user));
        let (user, doubted) = unwarned.min_by_key(|(_, doubted)| doubted.due_ms)?;
        let conversation = Conversation { user: user.clone(), target: doubted.target.clone() };
        Some((conversation, doubted.due_ms.max(self.rested_ms)))
    }

    pub fn note_warned(&mut self, Conversation { user, target }: Conversation) {
        self.warned.insert(user, target);
        self.is_reassuring = false;
    }

    /// Where a user is next to be told that messages are confirmed again.
    pub fn next_reassurance(&self) -> Option<Conversation> {
        let (user, target) = self.warned.first_key_value().filter(|_| self.is_reassuring)?;
        Some(Conversation { user: user.clone(), target: target.clone() })
    }

    pub fn note_reassured(&mut self, user: &str, now_ms: u64) {
        self.warned.remove(user);
        self.rested_ms = now_ms + REST_MS;
    }

    fn close(&mut self, record: &Record, is_delivered: bool) {
        self.unannounced.remove(&record.key.msgid);
        let Some(run) = self.runs.get_mut(&record.conversation) else { return };
        let Some(text) = run.open.remove(&record.key.msgid) else { return };
        match &mut run.delivered {
            _ if !is_delivered => {}
            Some((_, others)) => *others += 1,
            None => run.delivered = Some((text, 0)),
        }
        if run.open.is_empty()
            && let Some(Run { delivered: Some((text, others)), .. }) =
                self.runs.remove(&record.conversation)
        {
            self.ended.push_back((record.conversation.clone(), News::Delivered { text, others }));
        }
    }

    fn on_unconfirmed(&mut self, record: &Record, now_ms: u64) {
        let (msgid, Conversation { user, target }) = (record.key.msgid, &record.conversation);
        let earlier = self.doubted.get(user);
        if Some(msgid) > self.newest_confirmed.max(earlier.map(|doubted| doubted.msgid)) {
            let due_ms = earlier.map_or(now_ms + self.doubt_ms, |doubted| doubted.due_ms);
            self.doubted.insert(user.clone(), Doubted { msgid, target: target.clone(), due_ms });
        }
    }

    fn on_confirmed(&mut self, msgid: MsgId, now_ms: u64) {
        self.newest_confirmed = self.newest_confirmed.max(Some(msgid));
        self.doubted.retain(|_, doubted| doubted.msgid > msgid);
        self.doubted.values_mut().for_each(|doubted| doubted.due_ms = now_ms + self.doubt_ms);
        self.is_reassuring = !self.warned.is_empty();
    }
}
