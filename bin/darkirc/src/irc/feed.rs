//! A client's place in its conversations. History and live chat are the same thing here: lines
//! that it has not been sent. A `PING` follows them, and only its `PONG` moves the stored cursors.

use std::collections::{BTreeMap, HashSet, VecDeque};

use darkirc_core::kvdb::StoreError;

use super::Line;
use super::caps::Cap;
use super::client::Client;
use super::history::History;
use super::index::{Cursor, Entry, Key};
use super::said::Id;
use super::service::{DELIVERY_SERV, service_mask};
use crate::chat::{Conversation, fold};
use crate::delivery::Notice;

/// How many messages are written before other tasks get a turn.
const STEP: usize = 256;
/// While a `PING` is unanswered, another follows only after this many lines.
const LINES_PER_PING: usize = 200;
const MAX_UNANSWERED_PINGS: usize = 256;

/// A channel that the client has joined, or a contact.
pub(super) struct Follow {
    /// As the client is shown it.
    pub name: String,
    pub conversation: Conversation,
    /// The last index entry that was looked at.
    order: u64,
    sent: Cursor,
    /// `sent` at the last `PING`. `None` if unread history was skipped, which the user's stored
    /// cursor must then not pass.
    pinged: Option<Cursor>,
    /// The conversation's end when the client joined. The user has seen their own words before it.
    joined: Cursor,
    /// What this client typed and the feed has not reached yet.
    pub typed: VecDeque<u64>,
    /// Whether the client has been refused here because the channel's secret is gone.
    pub told_of_lost_secret: bool,
}

/// What is known to have arrived once a `PING` is answered.
struct Checkpoint {
    token: u64,
    cursors: Vec<(Conversation, Cursor)>,
    notices: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Feed {
    /// By folded name.
    pub follows: BTreeMap<String, Follow>,
    /// Whether there may be delivery notices that it has not been sent.
    pub notices_due: bool,
    /// Whether it has had time to join its channels. Until then, a channel's notices wait for that.
    pub settled: bool,
    notices_sent: HashSet<u64>,
    notices_unpinged: Vec<u64>,
    parted_unpinged: BTreeMap<Conversation, Cursor>,
    lines_unpinged: usize,
    checkpoints: VecDeque<Checkpoint>,
    pings: u64,
}

impl Follow {
    fn take_unpinged(&mut self) -> Option<(Conversation, Cursor)> {
        let pinged = self.pinged.as_mut().filter(|pinged| **pinged != self.sent)?;
        *pinged = self.sent;
        Some((self.conversation.clone(), self.sent))
    }

    /// Moves past `entry`, and tells whether it is new to `user`'s client.
    fn pass(&mut self, entry: &Entry, history: &History, user: &str) -> bool {
        let seen = self.sent.covers(entry.key);
        (self.order, self.sent) = (entry.order, self.sent.past(entry.key));
        let Key::Own(msgid) = entry.key else { return !seen };
        let typed_here = self.typed.binary_search(&msgid).is_ok();
        self.typed.drain(..self.typed.partition_point(|&typed| typed <= msgid));
        !(seen || typed_here || self.joined.covers(entry.key) && is_by(history, entry, user))
    }
}

fn is_by(history: &History, entry: &Entry, user: &str) -> bool {
    let Key::Own(msgid) = entry.key else { return false };
    history.index.own.get(&msgid).is_some_and(|own| *own.user == *user)
}

impl Client {
    /// Starts to show a conversation, from where the user left it.
    pub fn follow(&mut self, name: &str, conversation: Conversation, history: &History) {
        let stored = history.marks.cursor(&self.user, &conversation);
        let entries = history.index.after(&conversation, 0);
        let end = entries.iter().fold(stored, |cursor, entry| cursor.past(entry.key));
        let unread =
            |entry: &Entry| !stored.covers(entry.key) && !is_by(history, entry, &self.user);
        let (order, sent, pinged) = match entries.iter().find(|entry| unread(entry)) {
            None => (history.index.last_order(), end, Some(end)),
            Some(_) if self.caps.has(Cap::NoHistory) || self.caps.has(Cap::ChatHistory) => {
                (history.index.last_order(), end, None)
            }
            Some(first) => (first.order - 1, stored, Some(stored)),
        };
        let follow = Follow {
            name: name.to_owned(),
            conversation,
            order,
            sent,
            pinged,
            joined: end,
            typed: VecDeque::new(),
            told_of_lost_secret: false,
        };
        self.feed.follows.insert(follow.conversation.name.clone(), follow);
        self.feed.notices_due = true;
        self.wake();
    }

    /// Stops showing the conversation with this folded name.
    pub fn unfollow(&mut self, folded: &str) {
        let unpinged = self.feed.follows.remove(folded).and_then(|mut f| f.take_unpinged());
        self.feed.parted_unpinged.extend(unpinged);
    }

    /// Follows every contact, and each joined channel under its present key. A channel that has
    /// lost its secret stays as it was, so that nothing typed there goes out in the clear.
    pub fn follow_keyring(&mut self, history: &History) {
        let keyring = &history.keyring;
        self.feed.follows.retain(|name, follow| {
            follow.conversation.is_channel() || keyring.conversation(name).is_some()
        });
        for conversation in keyring.conversations().filter(|c| c.fingerprint.is_some()) {
            let name = match self.feed.follows.get_mut(&conversation.name) {
                Some(follow) if follow.conversation == conversation => {
                    follow.told_of_lost_secret = false;
                    continue;
                }
                Some(follow) => follow.name.clone(),
                None if conversation.is_channel() => continue,
                None => keyring.spelling(&conversation.name).unwrap_or_default().to_owned(),
            };
            self.follow(&name, conversation, history);
        }
    }

    /// Writes some of the messages that the client has not had, and tells whether more may be left.
    pub fn feed_messages(
        &mut self,
        history: &History,
        out: &mut String,
    ) -> Result<bool, StoreError> {
        // Out of the client for now, which rendering borrows.
        let mut all = std::mem::take(&mut self.feed.follows);
        let result = self.feed_from(all.values_mut().collect(), history, out);
        self.feed.follows = all;
        result
    }

    fn feed_from(
        &mut self,
        mut follows: Vec<&mut Follow>,
        history: &History,
        out: &mut String,
    ) -> Result<bool, StoreError> {
        let mut due = Vec::new();
        for (place, follow) in follows.iter().enumerate() {
            let entries = history.index.after(&follow.conversation, follow.order);
            due.extend(entries.iter().take(STEP).map(|entry| (entry, place)));
        }
        due.sort_by_key(|(entry, _)| entry.order);
        for &(entry, place) in due.iter().take(STEP) {
            let follow = &mut *follows[place];
            if !follow.pass(entry, history, &self.user) {
                continue;
            }
            let Some(said) = history.load(&follow.conversation, entry)? else { continue };
            if !matches!(said.id, Id::Event(id) if history.marks.shown_by_legacy(&self.user, &id)) {
                said.lines(&follow.name, self).for_each(|line| line.write_to(out));
                self.feed.lines_unpinged += 1;
            }
        }
        Ok(due.len() >= STEP)
    }

    /// Writes those of the user's delivery `notices` that this client has not had.
    pub fn feed_notices(&mut self, notices: Vec<Notice>, out: &mut String) {
        let open: HashSet<_> = notices.iter().map(|notice| notice.id).collect();
        self.feed.notices_sent.retain(|id| open.contains(id));
        for Notice { id, target, text, .. } in notices {
            let service = service_mask(DELIVERY_SERV);
            let lines = match self.feed.follows.get(&fold(&target)) {
                _ if self.feed.notices_sent.contains(&id) => continue,
                Some(follow) if follow.conversation.is_channel() => {
                    self.notices(&service, &follow.name, &text)
                }
                // Clients pick the window of a private notice by its source.
                Some(follow) => self.notices(
                    &service_mask(&follow.name),
                    &self.nick,
                    &format!("[{DELIVERY_SERV}] {text}"),
                ),
                None if target.starts_with('#') && !self.feed.settled => continue,
                None => self.notices(&service, &self.nick, &format!("{target}: {text}")),
            };
            lines.iter().for_each(|line| line.write_to(out));
            self.feed.notices_sent.insert(id);
            self.feed.notices_unpinged.push(id);
            self.feed.lines_unpinged += 1;
        }
    }
}

impl Feed {
    /// Asks the client to confirm what it has been sent, if that is due.
    pub fn ping(&mut self, out: &mut String) {
        let enough = if self.checkpoints.is_empty() { 1 } else { LINES_PER_PING };
        if self.lines_unpinged < enough || self.checkpoints.len() >= MAX_UNANSWERED_PINGS {
            return;
        }
        let moved = self.follows.values_mut().filter_map(Follow::take_unpinged);
        let cursors = moved.chain(std::mem::take(&mut self.parted_unpinged)).collect();
        (self.pings, self.lines_unpinged) = (self.pings + 1, 0);
        let notices = std::mem::take(&mut self.notices_unpinged);
        self.checkpoints.push_back(Checkpoint { token: self.pings, cursors, notices });
        Line::new(None, "PING", &[]).text(format!("seen-{}", self.pings)).write_to(out);
    }

    /// Takes the answer to a `PING`: stores `user`'s cursors, and returns the notices that arrived.
    pub fn pong(&mut self, token: &str, user: &str, history: &History) -> Vec<u64> {
        let token = token.strip_prefix("seen-").and_then(|number| number.parse().ok());
        let last = self.checkpoints.iter().position(|checkpoint| Some(checkpoint.token) == token);
        let mut arrived = Vec::new();
        for Checkpoint { cursors, notices, .. } in
            self.checkpoints.drain(..last.map_or(0, |at| at + 1))
        {
            cursors
                .iter()
                .for_each(|(conversation, to)| history.marks.advance(user, conversation, *to));
            arrived.extend(notices);
        }
        arrived
    }
}
