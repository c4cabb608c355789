//! A chat message as IRC lines.

use std::time::{Duration, SystemTime};

use darkirc_core::event_graph::EventId;

use super::Line;
use super::caps::Cap;
use super::client::Client;
use super::text::{Speech, safe_nick};
use crate::chat::Author;
use crate::delivery::MsgId;

/// The last moment that the timestamp format can express.
const MAX_TIME_MS: u64 = 253_402_300_799_999;

/// A time as IRCv3 writes it.
pub(super) fn format_time(ms: u64) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(ms.min(MAX_TIME_MS));
    humantime::format_rfc3339_millis(time).to_string()
}

/// Reads `timestamp=` and a time.
pub(super) fn parse_timestamp(param: &str) -> Option<u64> {
    let text = param.strip_prefix("timestamp=").filter(|text| text.is_ascii())?;
    let time = humantime::parse_rfc3339(text).ok()?;
    time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}

/// What a message's `msgid` tag is made from.
#[derive(Clone, Copy)]
pub(super) enum Id {
    Event(EventId),
    Own(MsgId),
}

impl std::fmt::Display for Id {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Event(id) => id.fmt(f),
            Self::Own(msgid) => msgid.fmt(f),
        }
    }
}

pub(super) struct Said {
    pub id: Id,
    pub time_ms: u64,
    pub author: Author,
    pub text: String,
    pub is_notice: bool,
}

impl Said {
    /// The lines that show it to `client`, in the channel or with the contact called `name`.
    pub fn lines(&self, name: &str, client: &Client) -> impl Iterator<Item = Line> + use<> {
        let verb = if self.is_notice { "NOTICE" } else { "PRIVMSG" };
        let start = match &self.author {
            Author::Nick(nick) => Line::from_nick(&safe_nick(nick), verb, &[name]),
            Author::Contact => Line::from_nick(name, verb, &[&client.nick]),
            Author::Me => Line::from_nick(&client.nick, verb, &[name]),
        };
        let time = client.caps.has(Cap::ServerTime).then(|| format_time(self.time_ms));
        let msgid = client.caps.has(Cap::MessageTags).then_some(self.id);
        let pieces = Speech::of(&self.text).safe_pieces(start.room());
        let starts = std::iter::repeat_n(start, pieces.len());
        starts.zip(pieces).enumerate().map(move |(place, (start, piece))| {
            let mut line = start.text(piece);
            line.tags.extend(time.clone().map(|time| ("time".into(), time)));
            match msgid {
                Some(id) if place == 0 => line.tagged("msgid", id.to_string()),
                Some(id) => line.tagged("msgid", format!("{id}_{place}")),
                None => line,
            }
        })
    }
}
