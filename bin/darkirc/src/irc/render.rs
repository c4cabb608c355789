//! Messages and notices as the lines that one client is sent.

use std::collections::VecDeque;

use super::caps::{Cap, Caps};
use super::line::Line;
use super::multiline::{BATCH_TYPE, CONCAT_TAG};
use super::service::service_mask;
use super::silence::Silence;
use super::text::{Piece, safe_nick, safe_pieces, visible};
use crate::chat::{Author, MessageId, Related, Speech, StoredMessage, split};
use crate::delivery::{MsgId, RelationKind, span};
use crate::timestamp::{format_minute, format_time};

const REMOTE_SUFFIX: &str = "|remote";
/// Follows a message's id in the id of the notice before it.
const NOTICE_SUFFIX: &str = "late";

/// The second is the tag's final name, which newer clients use.
pub(super) const REPLY_TAGS: [&str; 2] = ["+draft/reply", "+reply"];
pub(super) const REACT_TAG: &str = "+draft/react";
pub(super) const UNREACT_TAG: &str = "+draft/unreact";
/// One such batch ends before the next begins.
const MULTILINE_REFERENCE: &str = "lines";

/// What the lines depend on.
#[derive(Clone, Copy)]
pub(super) struct Viewer<'a> {
    pub nick: &'a str,
    pub caps: Caps,
    pub server: &'a str,
    pub silence: &'a Silence,
    /// The messages that the client knows by the id of their record.
    pub echoed_locally: &'a VecDeque<MsgId>,
    pub local_nicks: &'a [String],
}

/// A line of history, or a multiline batch. No two in a conversation have the same time.
pub(super) struct Timed {
    pub time_ms: u64,
    pub lines: Vec<Line>,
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
    pub fn lines(self, message: &StoredMessage, name: &str) -> Vec<Line> {
        self.timed_lines(message, name).into_iter().flat_map(|timed| timed.lines).collect()
    }

    /// The same, with their times. There are none if the client is not to see the message.
    pub fn timed_lines(self, message: &StoredMessage, name: &str) -> Vec<Timed> {
        if self.is_silenced(message, name) {
            return Vec::new();
        }
        let (nick, target) = match &message.author {
            Author::Nick(nick) => (self.nick_of(nick, message.is_own()), name),
            Author::Contact => (name.to_owned(), self.nick),
            Author::Me => (self.nick.to_owned(), name),
        };
        let mut tags = self.relation_tags(message);
        let verb = if message.is_notice() { "NOTICE" } else { "PRIVMSG" };
        let start = Line::from_nick(&nick, verb, &[target]);
        let units = match message.is_reaction() {
            true if tags.is_empty() => Vec::new(),
            true => vec![vec![Line::from_nick(&nick, "TAGMSG", &[target])]],
            false => self.spoken(&start, &message.text),
        };
        let mut timed = Vec::new();
        for (place, mut lines) in (0..).zip(units) {
            let time_ms = message.time_ms.saturating_add(place);
            let id = self.caps.has(Cap::MessageTags).then(|| match place {
                0 => message.id.to_string(),
                _ => format!("{}_{place}", message.id),
            });
            if let Some(first) = lines.first_mut() {
                self.stamp(first, time_ms, id);
                first.tags.append(&mut tags);
            }
            timed.push(Timed { time_ms, lines });
        }
        timed
    }

    /// How to show a nick. Someone on another node is not to pass for a client of this one.
    pub fn nick_of(self, claimed: &str, is_own: bool) -> String {
        let nick = safe_nick(claimed);
        let mut ours = self.local_nicks.iter().map(String::as_str).chain([self.nick]);
        let is_impostor = !is_own && ours.any(|ours| ours.eq_ignore_ascii_case(&nick));
        if is_impostor { nick + REMOTE_SUFFIX } else { nick }
    }

    pub fn is_silenced(self, message: &StoredMessage, name: &str) -> bool {
        match &message.author {
            _ if self.silence.0.is_empty() => false,
            Author::Nick(nick) if message.is_own() && nick == self.nick => false,
            Author::Nick(nick) => self.silence.covers(&self.nick_of(nick, message.is_own())),
            Author::Contact => self.silence.covers(name),
            Author::Me => false,
        }
    }

    pub fn takes_multiline(self) -> bool {
        self.caps.has(Cap::Multiline) && self.caps.has(Cap::Batch)
    }

    /// `text` in lines that begin like `start`: each by itself, or all in one batch.
    fn spoken(self, start: &Line, text: &str) -> Vec<Vec<Line>> {
        let pieces = safe_pieces(text, start.room());
        if !self.takes_multiline() || pieces.len() < 2 || Speech::of(text).action {
            let shown = pieces.into_iter().filter(|piece| !piece.text.is_empty());
            return shown.map(|piece| vec![start.clone().text(piece.text)]).collect();
        }
        let batch = |params: &[&str]| Line::new(start.source.as_deref(), "BATCH", params);
        let mut lines =
            vec![batch(&[&format!("+{MULTILINE_REFERENCE}"), BATCH_TYPE, start.param(0)])];
        for Piece { text, continues } in pieces {
            let line = start.clone().text(text).tagged("batch", MULTILINE_REFERENCE);
            lines.push(if continues { line.tagged(CONCAT_TAG, "") } else { line });
        }
        lines.push(batch(&[&format!("-{MULTILINE_REFERENCE}")]));
        vec![lines]
    }

    /// None if the client takes no tags, or the history lacks the message that is referred to.
    fn relation_tags(self, message: &StoredMessage) -> Vec<(String, String)> {
        let related = message.related.filter(|_| self.caps.has(Cap::MessageTags));
        let Some(Related { kind, parent: Some(parent), typed_parent }) = related else {
            return Vec::new();
        };
        let echoed = typed_parent.filter(|msgid| self.echoed_locally.contains(msgid));
        let parent = echoed.map_or(parent, MessageId::Local).to_string();
        let mut tags = REPLY_TAGS.map(|name| (name.to_owned(), parent.clone())).to_vec();
        match kind {
            RelationKind::Reply => {}
            RelationKind::React => tags.push((REACT_TAG.into(), visible(&message.text).into())),
            RelationKind::Unreact => tags.push((UNREACT_TAG.into(), visible(&message.text).into())),
        }
        tags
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
        let (mut line, time_ms) = (line.text(text), message.time_ms.saturating_sub(1));
        let id = message.begins_misdated_run.then(|| format!("{}_{NOTICE_SUFFIX}", message.id));
        self.stamp(&mut line, time_ms, id);
        Timed { time_ms, lines: vec![line] }
    }

    /// Adds those of the two tags that the client has asked for.
    pub fn stamp(self, line: &mut Line, time_ms: u64, id: Option<String>) {
        if self.caps.has(Cap::ServerTime) {
            line.tags.push(("time".into(), format_time(time_ms)));
        }
        if self.caps.has(Cap::MessageTags) {
            line.tags.extend(id.map(|id| ("msgid".into(), id)));
        }
    }
}
