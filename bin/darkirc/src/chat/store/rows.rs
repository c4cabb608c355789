//! Messages as they are on disk.
//!
//! `bincode` goes by position, so these types hold only plain values and never change. A new layout
//! gets a new version. `tests/storage.rs` pins their bytes.

use bincode::{Decode, Encode};
use darkirc_core::kvdb::{StoreError, StorePtr};

use super::table::{Table, damaged};
use crate::chat::sealing::SealId;
use crate::chat::text::lines;
use crate::delivery::Relation;

/// sled spends memory on every entry, so it holds blocks of rows. Each new row writes its block anew.
const BLOCK_ROWS: u64 = 8;
const CACHED_BLOCKS: usize = 64;
/// What a row takes besides its words, with its place in the index.
const ROW_OVERHEAD_BYTES: u64 = 100;
/// A front end may split a long line, but never makes one more for fewer bytes than this.
const LEAST_LINE_BYTES: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(in crate::chat) enum Source {
    /// By its number in the journal.
    Network {
        seq: u64,
    },
    Typed(Typist),
}

/// Who on this node wrote a message, and how.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(in crate::chat) struct Typist {
    pub msgid: u64,
    pub user: String,
    pub device: Option<String>,
    pub is_notice: bool,
    /// It was in the history before, was withdrawn, and is now being sent after all.
    pub is_again: bool,
}

impl Typist {
    /// As much as a delivery record knows. Format 1 kept the `@device` with the user's name.
    pub fn new(msgid: u64, user: &str) -> Self {
        let user = user.split('@').next().unwrap_or_default().to_owned();
        Self { msgid, user, device: None, is_notice: false, is_again: false }
    }
}

#[derive(Clone, PartialEq, Eq, Encode, Decode)]
pub(in crate::chat) enum Speaker {
    Nick(String),
    Contact,
    Me,
}

#[derive(Clone, PartialEq, Eq, Encode, Decode)]
pub(in crate::chat) struct Words {
    pub speaker: Speaker,
    pub text: String,
    /// The bytes of a [`Relation`].
    pub relation: Option<Vec<u8>>,
}

impl Words {
    pub fn relation(&self) -> Option<Relation> {
        Relation::from_bytes(self.relation.as_deref()?)
    }

    /// What all generations of a message have in common. One may have lost its parent.
    pub fn gist(&self) -> (&Speaker, &str, bool) {
        (&self.speaker, &self.text, self.relation().is_some_and(|it| it.kind.is_reaction()))
    }
}

#[derive(Clone, Encode, Decode)]
pub(in crate::chat) struct Row {
    /// The event that names it. A message of ours may have none yet.
    pub id: Option<[u8; 32]>,
    /// The event that brought it, if that is another.
    pub alias: Option<[u8; 32]>,
    /// Names the sealing of a private one, so that a copy in another event is known.
    pub seal: Option<SealId>,
    pub order: u64,
    pub time_ms: u64,
    /// The time that a clock which was ahead had given it.
    pub stale_ms: Option<u64>,
    pub written_ms: u64,
    pub arrived_ms: u64,
    pub begins_misdated_run: bool,
    pub source: Source,
    /// A withdrawn message has none. Its row stays, for clients that page from its id.
    pub words: Option<Words>,
}

/// Stands for a row that damage to the datastore has taken. It reads as a withdrawn message.
static LOST: Row = Row {
    id: None,
    alias: None,
    seal: None,
    order: 0,
    time_ms: 0,
    stale_ms: None,
    written_ms: 0,
    arrived_ms: 0,
    begins_misdated_run: false,
    source: Source::Network { seq: 0 },
    words: None,
};

impl Row {
    pub fn bytes(&self) -> u64 {
        let nick = match self.words.as_ref().map(|words| &words.speaker) {
            Some(Speaker::Nick(nick)) => nick.len(),
            _ => 0,
        };
        ROW_OVERHEAD_BYTES.saturating_add(self.text().len().saturating_add(nick) as u64)
    }

    /// The milliseconds that it takes up, so that each of its lines can have a time of its own.
    pub fn span_ms(&self) -> u64 {
        (self.text().len() / LEAST_LINE_BYTES).saturating_add(lines(self.text()).len()) as u64
    }

    /// Whether it stands for one that damage has taken, and so has no order.
    pub fn is_lost(&self) -> bool {
        self.words.is_none() && self.source == LOST.source
    }

    pub fn typist(&self) -> Option<&Typist> {
        match &self.source {
            Source::Typed(typist) => Some(typist),
            Source::Network { .. } => None,
        }
    }

    fn text(&self) -> &str {
        self.words.as_ref().map_or("", |words| &words.text)
    }
}

/// A row's conversation, by its number, and its position there.
pub(in crate::chat) type Place = (u64, u64);

/// The rows of one tree.
pub(super) struct Rows {
    pub blocks: Table<(u64, u64), Vec<Option<Row>>>,
    /// The user has been told of damage. Otherwise a missing row is an error.
    pub may_have_gaps: bool,
}

/// A row's block, and its index there.
fn locate((number, position): Place) -> ((u64, u64), usize) {
    ((number, position / BLOCK_ROWS), (position % BLOCK_ROWS) as usize)
}

impl Rows {
    pub fn new(store: &StorePtr, tree: &'static str, may_have_gaps: bool) -> Self {
        Self { blocks: Table::new(store, tree, CACHED_BLOCKS), may_have_gaps }
    }

    pub fn get(&mut self, place: Place) -> Result<&Row, StoreError> {
        let ((key, index), tree) = (locate(place), self.blocks.tree);
        let row = self.blocks.get(&key)?.and_then(|block| block.get(index)?.as_ref());
        row.or(self.may_have_gaps.then_some(&LOST)).ok_or_else(|| damaged(tree))
    }

    pub fn edit(&mut self, place: Place) -> Result<&mut Row, StoreError> {
        self.get(place)?;
        let ((key, index), tree) = (locate(place), self.blocks.tree);
        let block = self.blocks.edit(&key)?.get_or_insert_default();
        block.resize(block.len().max(index.saturating_add(1)), None);
        Ok(block.get_mut(index).ok_or_else(|| damaged(tree))?.get_or_insert_with(|| LOST.clone()))
    }

    /// Stores a conversation's newest row.
    pub fn push(&mut self, place: Place, row: Row) -> Result<(), StoreError> {
        let (key, index) = locate(place);
        if index == 0 {
            self.blocks.put(key, Vec::with_capacity(BLOCK_ROWS as usize));
        }
        let block = self.blocks.edit(&key)?.get_or_insert_default();
        block.resize(index, None);
        block.push(Some(row));
        Ok(())
    }

    pub fn take(&mut self, place: Place) -> Result<Row, StoreError> {
        self.get(place)?;
        let (key, index) = locate(place);
        let block = self.blocks.edit(&key)?;
        let row = block.as_mut().and_then(|rows| rows.get_mut(index)?.take());
        block.take_if(|rows| rows.iter().all(Option::is_none));
        Ok(row.unwrap_or_else(|| LOST.clone()))
    }
}
