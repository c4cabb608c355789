//! A client's place in its conversations. History and live chat are the same thing here: lines
//! that it has not been sent. A `PING` follows them, and only its `PONG` moves the device's cursors.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ops::Range;

use darkirc_core::kvdb::StoreError;

use super::follow::Follow;
use super::line::Line;
use super::render::{Viewer, notices};
use super::service::{DELIVERY_SERV, service_mask};
use crate::chat::{Conversation, History, KEY_SERV, StoredMessage, fold};
use crate::delivery::Notice;

/// How many messages are written before other tasks get a turn.
const STEP: usize = 256;
/// Or how much, since a short message can take many lines.
const STEP_BYTES: usize = 128 << 10;
/// While a `PING` is unanswered, another follows only after this many lines.
const LINES_PER_PING: usize = 200;
const MAX_UNANSWERED_PINGS: usize = 256;

/// What the client is known to have received.
#[derive(Default)]
pub(super) struct Received {
    pub positions: Vec<(Conversation, Range<u64>)>,
    pub notices: Vec<u64>,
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
    parted_unpinged: BTreeMap<Conversation, Range<u64>>,
    lines_unpinged: usize,
    /// What the answer to each `PING` will show, by its number.
    unanswered: VecDeque<(u64, Received)>,
    pings: u64,
}

impl Feed {
    /// Stops showing the conversation with this folded name.
    pub fn unfollow(&mut self, folded: &str) {
        let unpinged = self.follows.remove(folded).and_then(|mut follow| follow.take_unpinged());
        self.parted_unpinged.extend(unpinged);
    }

    /// Writes some of the messages that the client has not had, in the order in which they came,
    /// and tells whether more may be left.
    pub fn write_messages(
        &mut self,
        history: &History,
        viewer: Viewer<'_>,
        now_ms: u64,
        out: &mut String,
    ) -> Result<bool, StoreError> {
        let more = self.write_step(history, viewer, now_ms, out);
        for follow in self.follows.values_mut() {
            follow.close_batch(viewer, out);
        }
        more
    }

    /// A client of this node, this one perhaps, has a new nick.
    pub fn note_rename(&mut self, old: &str, new: &str) {
        for follow in self.follows.values_mut() {
            if follow.roster.remove(old) {
                follow.roster.add_local(new);
            }
        }
    }

    fn write_step(
        &mut self,
        history: &History,
        viewer: Viewer<'_>,
        now_ms: u64,
        out: &mut String,
    ) -> Result<bool, StoreError> {
        let mut queues = Vec::new();
        for follow in self.follows.values_mut() {
            let messages = follow.read(history)?;
            if !messages.is_empty() {
                queues.push((follow, messages));
            }
        }
        for _ in 0..STEP {
            let first_order = |messages: &VecDeque<StoredMessage>| {
                messages.front().map_or(u64::MAX, |it| it.order)
            };
            let earliest = queues.iter_mut().min_by_key(|(_, messages)| first_order(messages));
            let Some((follow, messages)) = earliest else { return Ok(false) };
            let Some(message) = messages.pop_front() else { return Ok(false) };
            if follow.pass(&message) {
                let before = out.len();
                follow.write(&message, viewer, now_ms, out);
                self.lines_unpinged += usize::from(out.len() > before);
            }
            if out.len() >= STEP_BYTES {
                break;
            }
            if messages.is_empty() {
                *messages = follow.read(history)?;
            }
        }
        Ok(true)
    }

    /// Writes those of the user's `open` delivery notices that this client has not had.
    pub fn write_notices(&mut self, open: Vec<Notice>, viewer: Viewer<'_>, out: &mut String) {
        let Viewer { nick, server, .. } = viewer;
        let ids: HashSet<_> = open.iter().map(|notice| notice.id).collect();
        self.notices_sent.retain(|id| ids.contains(id));
        for Notice { id, target, text, .. } in open {
            let service = service_mask(DELIVERY_SERV, server);
            let lines = match self.follows.get(&fold(&target)) {
                _ if self.notices_sent.contains(&id) => continue,
                _ if target == KEY_SERV => notices(&service_mask(KEY_SERV, server), nick, &text),
                Some(follow) if follow.conversation.is_channel() => {
                    notices(&service, &follow.name, &text)
                }
                // Clients pick the window of a private notice by its source.
                Some(follow) => notices(
                    &service_mask(&follow.name, server),
                    nick,
                    &format!("[{DELIVERY_SERV}] {text}"),
                ),
                None if target.starts_with('#') && !self.settled => continue,
                None => notices(&service, nick, &format!("{target}: {text}")),
            };
            for line in lines {
                line.write_to(out);
            }
            self.notices_sent.insert(id);
            self.notices_unpinged.push(id);
            self.lines_unpinged += 1;
        }
    }

    /// Asks the client to confirm what it has been sent, if that is due. Returns what needs no
    /// confirmation, because the feed has passed it without writing anything.
    pub fn ping(&mut self, out: &mut String) -> Received {
        let enough = if self.unanswered.is_empty() { 1 } else { LINES_PER_PING };
        if self.lines_unpinged == 0 && self.unanswered.is_empty() {
            return self.take_unpinged();
        }
        if self.lines_unpinged >= enough && self.unanswered.len() < MAX_UNANSWERED_PINGS {
            (self.pings, self.lines_unpinged) = (self.pings + 1, 0);
            let unpinged = self.take_unpinged();
            self.unanswered.push_back((self.pings, unpinged));
            Line::new(None, "PING", &[]).text(format!("seen-{}", self.pings)).write_to(out);
        }
        Received::default()
    }

    /// Takes the answer to a `PING`, which stands for all before it too.
    pub fn pong(&mut self, token: &str) -> Vec<Received> {
        let token = token.strip_prefix("seen-").and_then(|number| number.parse().ok());
        let last = self.unanswered.iter().position(|(number, _)| Some(*number) == token);
        self.unanswered.drain(..last.map_or(0, |at| at + 1)).map(|(_, received)| received).collect()
    }

    fn take_unpinged(&mut self) -> Received {
        let parted = std::mem::take(&mut self.parted_unpinged).into_iter();
        let moved = self.follows.values_mut().filter_map(Follow::take_unpinged);
        Received {
            positions: parted.chain(moved).collect(),
            notices: std::mem::take(&mut self.notices_unpinged),
        }
    }
}
