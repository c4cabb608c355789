//! Which of a user's messages a word given to `DeliveryServ` stands for.

use std::collections::BTreeSet;

use darkirc_core::kvdb::StoreError;

use super::MsgId;
use super::message::is_same_user;
use super::tracker::Tracker;

pub(super) enum Selection {
    All,
    /// A channel or a contact, in lower case.
    Target(String),
    One(MsgId),
    /// So many ids start with the word.
    Ambiguous(usize),
    Unknown,
}

impl Selection {
    /// A whole id counts before a contact's name, and that before the start of an id. Either of a
    /// message's ids will do: the short one, or that of its `msgid` tag.
    pub fn of(tracker: &Tracker, user: &str, word: &str) -> Result<Self, StoreError> {
        if word == "all" {
            return Ok(Self::All);
        } else if word.starts_with('#') {
            return Ok(Self::Target(word.to_owned()));
        }
        let (mut last, mut exact, mut is_contact, mut started) =
            (None, None, false, BTreeSet::new());
        tracker.for_each(|record| {
            if !is_same_user(&record.conversation.user, user) {
                return;
            }
            let msgid = record.key.msgid;
            last = Some(msgid);
            is_contact |= record.conversation.target.eq_ignore_ascii_case(word);
            let event = record.first_event().map(|id| id.to_string());
            for id in [msgid.to_string()].into_iter().chain(event) {
                if id == word {
                    exact = Some(msgid);
                } else if id.starts_with(word) {
                    started.insert(msgid);
                }
            }
        })?;
        Ok(match if word == "last" { last } else { exact } {
            Some(msgid) => Self::One(msgid),
            None if is_contact => Self::Target(word.to_owned()),
            None if started.len() > 1 => Self::Ambiguous(started.len()),
            None => started.pop_first().map_or(Self::Unknown, Self::One),
        })
    }

    pub fn includes(&self, msgid: MsgId, target: &str) -> bool {
        match self {
            Self::All => true,
            Self::Target(name) => name.eq_ignore_ascii_case(target),
            Self::One(one) => *one == msgid,
            Self::Ambiguous(_) | Self::Unknown => false,
        }
    }
}
