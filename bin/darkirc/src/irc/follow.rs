//! One conversation as one client is shown it.

use std::collections::VecDeque;
use std::ops::Range;

use darkirc_core::kvdb::StoreError;

use super::caps::Cap;
use super::line::Line;
use super::render::Viewer;
use super::roster::Roster;
use crate::chat::{Author, Backlog, Conversation, End, History, LATE_MS, StoredMessage, Unseen};

/// How many messages of one conversation are read at once.
const PAGE: usize = 32;

/// A channel that the client has joined, or a contact.
pub(super) struct Follow {
    /// As the client is shown it.
    pub name: String,
    pub conversation: Conversation,
    /// The positions that it has been sent, or has no need of.
    sent: Range<u64>,
    /// Where they ended at the last `PING`.
    pinged: u64,
    unseen: Unseen,
    /// The messages before this position are playback.
    live_from: u64,
    /// The reference of its `chathistory` batch, while that is open.
    batch: Option<String>,
    pub roster: Roster,
    /// The positions of what this client typed and the feed has not reached yet.
    pub typed: VecDeque<u64>,
    /// When the last message came and when it was written, if it was an old one.
    late_ms: Option<(u64, u64)>,
    /// Whether the client has been refused here because the channel's secret is gone.
    pub told_of_lost_secret: bool,
}

impl Follow {
    /// A client that fetches history itself, or wants none, starts at the end.
    pub fn new(
        name: &str,
        conversation: Conversation,
        backlog: Backlog,
        viewer: Viewer<'_>,
    ) -> Self {
        let skips = viewer.caps.has(Cap::NoHistory) || viewer.caps.has(Cap::ChatHistory);
        let start = if skips { backlog.positions.end } else { backlog.positions.start };
        Self {
            name: name.to_owned(),
            conversation,
            sent: start..start,
            pinged: start,
            unseen: backlog.unseen,
            live_from: backlog.positions.end,
            batch: None,
            roster: Roster::default(),
            typed: VecDeque::new(),
            late_ms: None,
            told_of_lost_secret: false,
        }
    }

    pub fn take_unpinged(&mut self) -> Option<(Conversation, Range<u64>)> {
        let has_moved = std::mem::replace(&mut self.pinged, self.sent.end) != self.sent.end;
        has_moved.then(|| (self.conversation.clone(), self.sent.clone()))
    }

    /// The next messages. Where there are none, it moves past any that were withdrawn.
    pub fn read(&mut self, history: &History) -> Result<VecDeque<StoredMessage>, StoreError> {
        let page = history.page(&self.conversation, self.sent.end..u64::MAX, End::Oldest, PAGE)?;
        if page.covered.start > self.sent.end {
            // What was passed over as expired may only have been hidden by a wrong clock.
            self.sent = page.covered.start..page.covered.start;
        }
        if page.messages.is_empty() {
            self.sent.end = page.covered.end;
        }
        Ok(page.messages.into())
    }

    /// Moves past `message`, and tells whether it is new to the client.
    pub fn pass(&mut self, message: &StoredMessage) -> bool {
        debug_assert!(message.position >= self.sent.end, "a message came twice");
        self.sent.end = message.position + 1;
        let typed_here = self.typed.binary_search(&message.position).is_ok();
        self.typed.drain(..self.typed.partition_point(|&typed| typed <= message.position));
        !typed_here && self.unseen.includes(message)
    }

    /// Writes a message. A batch that this opens stays so until [`Follow::close_batch`].
    pub fn write(
        &mut self,
        message: &StoredMessage,
        viewer: Viewer<'_>,
        now_ms: u64,
        out: &mut String,
    ) {
        let mut lines = viewer.lines(message, &self.name);
        if lines.is_empty() {
            return;
        }
        let is_playback = message.position < self.live_from;
        if !is_playback {
            self.introduce(message, viewer, out);
        }
        if self.needs_late_notice(message, viewer, now_ms) {
            lines.splice(..0, viewer.late_notice(message, &self.name, now_ms).lines);
        }
        // A client that fetches history would take the batch for an answer.
        let may_batch = viewer.caps.has(Cap::Batch) && !viewer.caps.has(Cap::ChatHistory);
        if may_batch && (is_playback || message.is_late()) {
            self.open_batch(message, viewer, out);
        } else {
            self.close_batch(viewer, out);
        }
        for line in lines {
            match &self.batch {
                Some(batch) if line.tag("batch").is_none() => {
                    line.tagged("batch", batch).write_to(out)
                }
                _ => line.write_to(out),
            }
        }
    }

    pub fn close_batch(&mut self, viewer: Viewer<'_>, out: &mut String) {
        if let Some(batch) = self.batch.take() {
            Line::new(Some(viewer.server), "BATCH", &[&format!("-{batch}")]).write_to(out);
        }
    }

    /// Marks what follows as history, so that a bot obeys no old command.
    fn open_batch(&mut self, first: &StoredMessage, viewer: Viewer<'_>, out: &mut String) {
        if self.batch.is_none() {
            let batch = self.batch.insert(format!("old{}", first.order));
            let params = [&format!("+{batch}"), "chathistory", &self.name];
            Line::new(Some(viewer.server), "BATCH", &params).write_to(out);
        }
    }

    /// Has a new speaker join, so that the client can complete their nick.
    fn introduce(&mut self, message: &StoredMessage, viewer: Viewer<'_>, out: &mut String) {
        let Author::Nick(nick) = &message.author else { return };
        let nick = viewer.nick_of(nick, false);
        if message.is_own() || !self.roster.add_speaker(&nick) {
            return;
        }
        let part = |silent: String| {
            Line::from_nick(&silent, "PART", &[&self.name]).text("Silent the longest")
        };
        let join = Line::from_nick(&nick, "JOIN", &[&self.name]);
        for mut line in self.roster.make_room().map(part).into_iter().chain([join]) {
            viewer.stamp(&mut line, message.time_ms, None);
            line.write_to(out);
        }
    }

    fn needs_late_notice(
        &mut self,
        message: &StoredMessage,
        viewer: Viewer<'_>,
        now_ms: u64,
    ) -> bool {
        // A client that is not told the time takes every line for new.
        let has_time = viewer.caps.has(Cap::ServerTime);
        let came_ms = if has_time { message.arrived_ms } else { now_ms };
        let is_late = came_ms.saturating_sub(message.written_ms) > LATE_MS;
        let begins_run = self.late_ms.is_none_or(|(last_came_ms, last_written_ms)| {
            last_came_ms.abs_diff(came_ms) > LATE_MS
                || last_written_ms.saturating_sub(message.written_ms) > LATE_MS
        });
        self.late_ms = is_late.then_some((came_ms, message.written_ms));
        is_late && (begins_run || (has_time && message.begins_misdated_run))
    }
}
