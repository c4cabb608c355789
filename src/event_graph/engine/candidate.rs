//! An event on its way into the graph, or to a peer.

use std::sync::Arc;

use crate::event_graph::proto::{Blob, EventPut};
use crate::event_graph::{Event, EventId, Header};

/// An event with its id, which is hashed once. Its place in the graph is yet to be checked.
#[derive(Clone)]
pub(super) struct Candidate {
    pub id: EventId,
    pub put: Arc<EventPut>,
}

impl Candidate {
    pub fn new(put: EventPut) -> Self {
        Self { id: put.event.id(), put: Arc::new(put) }
    }

    /// Roughly what a waiting event costs in memory.
    pub fn size(put: &EventPut) -> usize {
        512 + put.payload_bytes()
    }

    pub fn is_header_only(&self) -> bool {
        self.put.event.is_header_only()
    }

    pub fn header(&self) -> &Header {
        &self.put.event.header
    }
}

/// An event of which only the header is kept.
pub(super) fn header_only(header: Header) -> Arc<EventPut> {
    Arc::new(EventPut { event: Event { header, content: Vec::new() }, blob: Blob::default() })
}
