//! The seam through which a rate-limited network judges events.

use std::sync::Arc;

use super::DagId;
use super::proto::EventPut;

/// How an event reached us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// A peer put it as new.
    Put,
    /// We asked for it, as a parent or in a sync: others may already have built on it.
    Fetch,
}

/// What to do with an event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// Whether it may join the graph.
    pub admit: bool,
    /// Content to publish on the static DAG because of it.
    pub announce: Option<Vec<u8>>,
}

/// Decides which well-formed events from peers are taken. A network without one takes them all.
pub trait Admission: Send + Sync {
    /// Judges an event. It may be slow: it is never called on an async thread.
    fn check(&self, dag: DagId, put: &EventPut, route: Route) -> Verdict;

    /// Tells of an event that needs no judging: one stored before this start, or one of our own.
    fn recall(&self, dag: DagId, put: &EventPut);
}

/// A shared [`Admission`].
pub type AdmissionPtr = Arc<dyn Admission>;
