//! What is kept in memory of one event.

use crate::event_graph::{
    CARRIER_CONTENT, Event, EventId, MAX_BLOB_BYTES, MAX_CONTENT_BYTES, MAX_PARENTS,
};

/// A node's position in its DAG. Parents come before their children; the genesis is 0.
pub type Index = u32;

/// No chat message is this large.
pub const LARGE_BYTES: usize = 8 << 10;

/// An index takes three bytes in a node, and the highest means "none".
pub const MAX_NODES: usize = (1 << 24) - 1;
const NO_PARENT: [u8; 3] = [u8::MAX; 3];

const SIZE_UNIT: usize = 64;

pub struct Node {
    pub(super) id: EventId,
    pub timestamp: u64,
    /// Its key in the journal.
    pub seq: u64,
    pub layer: u32,
    /// In the places that the header has them in.
    parents: [[u8; 3]; MAX_PARENTS],
    /// This node made it. No answer to a peer may depend on that.
    pub local: bool,
    /// Only its header is held.
    pub header_only: bool,
    /// We lack its content or an ancestor's, so a peer could not fetch its whole ancestry from us.
    pub unservable: bool,
    pub carrier: bool,
    /// The size of its content and blob in whole [`SIZE_UNIT`]s, or the most that this can say.
    size: u8,
}

// Every further byte costs a megabyte for each million events.
const _: () = assert!(size_of::<Node>() == 72);

impl Node {
    /// One with no parents yet. `bytes` is the size of the content and the blob.
    pub(super) fn new(id: EventId, event: &Event, bytes: usize, seq: u64, local: bool) -> Self {
        let mut node = Self {
            id,
            timestamp: event.header.timestamp,
            seq,
            layer: event.header.layer as u32,
            parents: [NO_PARENT; MAX_PARENTS],
            local,
            header_only: false,
            unservable: event.is_header_only(),
            carrier: false,
            size: 0,
        };
        node.set_content(event, bytes);
        node
    }

    pub(super) fn set_content(&mut self, event: &Event, bytes: usize) {
        self.header_only = event.is_header_only();
        self.carrier = event.content == CARRIER_CONTENT;
        self.size = u8::try_from(bytes / SIZE_UNIT).unwrap_or(u8::MAX);
    }

    pub fn is_large(&self) -> bool {
        usize::from(self.size) * SIZE_UNIT >= LARGE_BYTES
    }

    /// Its content and blob are no larger than this.
    pub fn most_bytes(&self) -> usize {
        match self.size {
            u8::MAX => MAX_CONTENT_BYTES + MAX_BLOB_BYTES,
            size => (usize::from(size) + 1) * SIZE_UNIT,
        }
    }

    pub fn parents(&self) -> impl Iterator<Item = Index> + use<> {
        self.parents.into_iter().filter_map(unpack)
    }

    /// Its parents with the header's padding.
    pub(super) fn places(&self) -> [Option<Index>; MAX_PARENTS] {
        self.parents.map(unpack)
    }

    pub(super) fn set_places(&mut self, places: [Option<Index>; MAX_PARENTS]) {
        self.parents = places.map(|place| {
            let [low, middle, high, _] = place.unwrap_or(Index::MAX).to_le_bytes();
            [low, middle, high]
        });
    }
}

fn unpack(packed @ [low, middle, high]: [u8; 3]) -> Option<Index> {
    (packed != NO_PARENT).then(|| Index::from_le_bytes([low, middle, high, 0]))
}
