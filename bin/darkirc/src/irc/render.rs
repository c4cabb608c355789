//! Messages and notices as the lines that one client is sent.

use super::caps::{Cap, Caps};
use super::line::Line;
use super::service::service_mask;
use super::text::{safe_nick, safe_pieces, visible};
use super::timestamp::{format_minute, format_time};
use crate::chat::{Author, MessageId, StoredMessage, split};
use crate::delivery::span;

/// Follows a message's id in the id of the notice before it.
const NOTICE_SUFFIX: &str = "late";

/// What the lines depend on.
#[derive(Clone, Copy)]
pub(super) struct Viewer<'a> {
    pub nick: &'a str,
    pub caps: Caps,
    pub server: &'a str,
}

/// A line of history. No two in a conversation have the same time.
pub(super) struct Timed {
    pub time_ms: u64,
    pub line: Line,
}

/// The message that a `msgid` tag is of, and how much later than it that line's time is.
pub(super) fn parse_msgid(tag: &str) -> Option<(MessageId, i64)> {
    let (id, offset) = match tag.split_once('_') {
        None => (tag, 0),
        Some((id, NOTICE_SUFFIX)) => (id, -1),
        Some((id, place)) => (id, place.parse::<u8>().ok()?.into()),
    };
    Some((id.parse().ok()?, offset))
}

/// Notices from `source` that carry all of `text`.
pub(super) fn notices(source: &str, target: &str, text: &str) -> Vec<Line> {
    let (start, mut lines) = (Line::new(Some(source), "NOTICE", &[target]), Vec::new());
    for line in text.lines() {
        lines.extend(split(&visible(line), start.room()).map(|piece| start.clone().text(piece)));
    }
    lines
}

impl Viewer<'_> {
    /// The lines of a message, in the channel or with the contact called `name`.
    pub fn lines(self, message: &StoredMessage, name: &str) -> Vec<Timed> {
        let verb = if message.is_notice() { "NOTICE" } else { "PRIVMSG" };
        let start = match &message.author {
            Author::Nick(nick) => Line::from_nick(&safe_nick(nick), verb, &[name]),
            Author::Contact => Line::from_nick(name, verb, &[self.nick]),
            Author::Me => Line::from_nick(self.nick, verb, &[name]),
        };
        let mut lines = Vec::new();
        for (place, piece) in (0..).zip(safe_pieces(&message.text, start.room())) {
            let mut line =
                self.stamped(start.clone().text(piece), message.time_ms.saturating_add(place));
            if self.caps.has(Cap::MessageTags) {
                let id = if place == 0 {
                    message.id.to_string()
                } else {
                    format!("{}_{place}", message.id)
                };
                line.line = line.line.tagged("msgid", id);
            }
            lines.push(line);
        }
        lines
    }

    /// Says when `message`, the first of a run of old ones, was written.
    pub fn late_notice(self, message: &StoredMessage, name: &str, now_ms: u64) -> Timed {
        let (when, age) =
            (format_minute(message.written_ms), span(now_ms.saturating_sub(message.written_ms)));
        let text = format!("What follows was written earlier, starting {age} ago ({when}).");
        let line = match message.conversation.is_channel() {
            true => Line::new(Some(self.server), "NOTICE", &[name]),
            false => Line::new(Some(&service_mask(name, self.server)), "NOTICE", &[self.nick]),
        };
        let mut notice = self.stamped(line.text(text), message.time_ms.saturating_sub(1));
        if message.begins_misdated_run && self.caps.has(Cap::MessageTags) {
            notice.line = notice.line.tagged("msgid", format!("{}_{NOTICE_SUFFIX}", message.id));
        }
        notice
    }

    fn stamped(self, line: Line, time_ms: u64) -> Timed {
        let line = if self.caps.has(Cap::ServerTime) {
            line.tagged("time", format_time(time_ms))
        } else {
            line
        };
        Timed { time_ms, line }
    }
}
