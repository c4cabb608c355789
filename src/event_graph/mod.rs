//! The gossiped event graph: a DAG for each hour, and one that never rotates.
//!
//! [`Engine`] makes every decision. [`EventGraph`] gives it connections, a clock and a disk.

mod admission;
mod budget;
mod dag;
mod dags;
mod engine;
mod event;
mod graph;
mod import;
mod journal;
pub mod proto;
mod protocol;
mod service;
mod settings;
mod slot;
mod spares;
#[cfg(any(test, feature = "test-helpers"))]
pub mod test_helpers;
#[cfg(test)]
mod tests;

pub use admission::{Admission, AdmissionPtr, Route, Verdict};
pub use budget::Budget;
pub use engine::{
    Action, Cover, Engine, Evidence, Finding, Link, Neighbour, Outgoing, PeerId, PeerProfile,
    Shortage, Signal, SpareState, Status, Weight,
};
pub use event::{
    CARRIER_CONTENT, Event, EventId, Fault, Header, MAX_BLOB_BYTES, MAX_CONTENT_BYTES, MAX_PARENTS,
};
pub use graph::InsertError;
pub use journal::{Arrival, JournalReader, Origin};
pub use proto::Blob;
pub use protocol::ProtocolEventGraph;
pub use service::EventGraph;
pub use settings::Settings;
pub use slot::{DagId, MAX_DRIFT_MS, SLOT_MS, Slot, UnknownDag};
