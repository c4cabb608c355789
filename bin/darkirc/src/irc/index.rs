//! Which messages each conversation has, in the order in which they are shown. It holds their
//! numbers, not their words, and does no I/O.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use crate::chat::Conversation;

/// How many of the latest speakers a channel lists.
const MAX_SPEAKERS: usize = 200;

/// A message's lasting name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    /// From the network, by its number in the journal.
    Foreign(u64),
    /// Typed on this node, by its message id, which stays the same through recreations.
    Own(u64),
}

/// How far a conversation has been shown. Both kinds of key rise along it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(super) struct Cursor {
    seq: u64,
    msgid: u64,
}

impl Cursor {
    pub fn covers(self, key: Key) -> bool {
        match key {
            Key::Foreign(seq) => seq <= self.seq,
            // Stored as the first id not covered, since 0 may be one.
            Key::Own(msgid) => msgid < self.msgid,
        }
    }

    pub fn past(self, key: Key) -> Self {
        self.furthest(match key {
            Key::Foreign(seq) => Self { seq, msgid: 0 },
            Key::Own(msgid) => Self { seq: 0, msgid: msgid.saturating_add(1) },
        })
    }

    pub fn furthest(self, other: Self) -> Self {
        Self { seq: self.seq.max(other.seq), msgid: self.msgid.max(other.msgid) }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    /// Rises through all conversations, and through rebuilds of the index.
    pub order: u64,
    pub key: Key,
    pub time_ms: u64,
    /// The start of a foreign event's id, to find it by `msgid` with few reads.
    pub id_prefix: [u8; 4],
    /// A foreign event's slot, in hours since 1970.
    pub hour: u32,
}

/// Where the words of an own message are.
#[derive(Debug)]
pub(super) enum Body {
    /// It has no event yet.
    Queued { nick: String, text: String },
    /// In its latest event.
    Stored { seq: u64, hour: u32 },
}

#[derive(Debug)]
pub(super) struct Own {
    pub user: Arc<str>,
    pub body: Body,
    pub is_notice: bool,
}

#[derive(Default)]
struct Log {
    entries: Vec<Entry>,
    speakers: VecDeque<String>,
}

#[derive(Default)]
pub(super) struct Index {
    logs: HashMap<Conversation, Log>,
    pub own: BTreeMap<u64, Own>,
    last_order: u64,
}

impl Index {
    /// Empties it for a rebuild.
    pub fn clear(&mut self) {
        *self = Self { last_order: self.last_order, ..Self::default() };
    }

    /// Appends `entry` with the next order. `speaker` is a remote nick.
    pub fn push(&mut self, conversation: Conversation, entry: Entry, speaker: Option<String>) {
        self.last_order += 1;
        let Log { entries, speakers } = self.logs.entry(conversation).or_default();
        entries.push(Entry { order: self.last_order, ..entry });
        if let Some(speaker) = speaker {
            match speakers.iter().position(|known| known.eq_ignore_ascii_case(&speaker)) {
                Some(place) => drop(speakers.remove(place)),
                None => speakers.truncate(MAX_SPEAKERS - 1),
            }
            speakers.push_front(speaker);
        }
    }

    /// The entries of a conversation whose order is greater than `order`.
    pub fn after(&self, conversation: &Conversation, order: u64) -> &[Entry] {
        let entries = self.logs.get(conversation).map_or(&[][..], |log| &log.entries);
        &entries[entries.partition_point(|entry| entry.order <= order)..]
    }

    /// Remote nicks, the latest speaker first.
    pub fn speakers(&self, conversation: &Conversation) -> impl Iterator<Item = &str> + use<'_> {
        self.logs.get(conversation).into_iter().flat_map(|log| &log.speakers).map(String::as_str)
    }

    pub fn last_order(&self) -> u64 {
        self.last_order
    }

    /// Puts own messages back in the order in which they were typed, as [`Cursor`] needs: the
    /// journal has a recreated one in the place of its latest event.
    pub fn sort_own(&mut self) {
        let msgid = |entry: &Entry| match entry.key {
            Key::Own(msgid) => Some(msgid),
            Key::Foreign(_) => None,
        };
        for Log { entries, .. } in self.logs.values_mut() {
            let mut own: Vec<_> = entries.iter().filter(|e| msgid(e).is_some()).copied().collect();
            own.sort_by_key(msgid);
            for (place, entry) in entries.iter_mut().filter(|e| msgid(e).is_some()).zip(own) {
                *place = Entry { order: place.order, ..entry };
            }
        }
    }

    /// Drops what lies in slots before `floor`, and the own messages that have left [`Index::own`].
    pub fn prune(&mut self, floor: u32) {
        self.own.retain(|_, own| !matches!(own.body, Body::Stored { hour, .. } if hour < floor));
        self.logs.retain(|_, log| {
            log.entries.retain(|entry| match entry.key {
                Key::Foreign(_) => entry.hour >= floor,
                Key::Own(msgid) => self.own.contains_key(&msgid),
            });
            log.entries.shrink_to_fit();
            !log.entries.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dev() -> Conversation {
        Conversation { name: "#dev".into(), fingerprint: None }
    }

    fn push(index: &mut Index, key: Key, hour: u32, speaker: Option<String>) {
        if let Key::Own(msgid) = key {
            let body = Body::Stored { seq: 0, hour };
            index.own.insert(msgid, Own { user: "alice".into(), body, is_notice: false });
        }
        index.push(dev(), Entry { order: 0, key, time_ms: 0, id_prefix: [0; 4], hour }, speaker);
    }

    fn keys(index: &Index, order: u64) -> Vec<Key> {
        index.after(&dev(), order).iter().map(|entry| entry.key).collect()
    }

    #[test]
    fn a_cursor_covers_just_what_it_has_passed_once_own_messages_are_sorted() {
        let mut index = Index::default();
        for key in [Key::Own(2), Key::Foreign(5), Key::Own(0), Key::Foreign(9)] {
            push(&mut index, key, 0, None);
        }
        index.sort_own();
        let mut cursor = Cursor::default();
        for (place, key) in keys(&index, 0).into_iter().enumerate() {
            assert_eq!(keys(&index, 0).iter().filter(|&&key| cursor.covers(key)).count(), place);
            cursor = cursor.past(key);
        }
    }

    #[test]
    fn pruning_keeps_a_readers_place() {
        let mut index = Index::default();
        for (key, hour) in
            [(Key::Foreign(1), 8), (Key::Foreign(2), 7), (Key::Own(1), 7), (Key::Own(2), 8)]
        {
            push(&mut index, key, hour, None);
        }
        index.prune(8);
        assert_eq!(keys(&index, 0), [Key::Foreign(1), Key::Own(2)]);
        assert_eq!(keys(&index, 2), [Key::Own(2)]);
    }

    #[test]
    fn only_the_latest_speakers_are_listed() {
        let mut index = Index::default();
        for n in (0..1000).chain([900]) {
            push(&mut index, Key::Foreign(n), 0, Some(format!("n{n}")));
        }
        let speakers: Vec<_> = index.speakers(&dev()).collect();
        assert_eq!((speakers.len(), speakers[0], speakers[199]), (200, "n900", "n800"));
    }
}
