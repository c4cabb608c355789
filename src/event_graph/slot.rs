//! The hours into which the graph is divided, and the names of its DAGs.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::fmt;
use std::str::FromStr;

use super::{Event, EventId, Header};

/// The length of a slot.
pub const SLOT_MS: u64 = 3_600_000;
/// How far apart two clocks may be before an event's timestamp counts as wrong.
pub const MAX_DRIFT_MS: u64 = 60_000;

const NETWORK_START_MS: u64 = 1_740_787_200_000;
const GENESIS_CONTENT: &[u8] = b"darkirc-v1";
const STATIC_NAME: &str = "static-dag";

/// One hour, with a DAG of its own.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, bincode::Encode, bincode::Decode,
)]
pub struct Slot(u64);

impl Slot {
    /// The slot that contains this time.
    pub fn at(wall_ms: u64) -> Self {
        Self(wall_ms.saturating_sub(wall_ms % SLOT_MS))
    }

    /// Its first millisecond.
    pub fn start_ms(self) -> u64 {
        self.0
    }

    /// The slot after it.
    pub fn next(self) -> Self {
        Self::at(self.0.saturating_add(SLOT_MS))
    }

    /// The slot `hours` before it.
    pub fn back(self, hours: u32) -> Self {
        Self::at(self.0.saturating_sub(SLOT_MS.saturating_mul(hours.into())))
    }

    /// Whether one of its events may have this timestamp.
    pub fn admits(self, timestamp: u64) -> bool {
        let end = self.0.saturating_add(SLOT_MS).saturating_add(MAX_DRIFT_MS);
        (self.0.saturating_sub(MAX_DRIFT_MS)..end).contains(&timestamp)
    }
}

/// Names a DAG. Hours sort by age, and the static DAG after them all.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, bincode::Encode, bincode::Decode,
)]
pub enum DagId {
    /// The chat of one hour.
    Hour(Slot),
    /// The DAG that never rotates.
    Static,
}

impl DagId {
    /// The event from which all its others descend.
    pub fn genesis(self) -> Event {
        let timestamp = self.slot().map_or(NETWORK_START_MS, Slot::start_ms);
        let content_hash = blake3::hash(GENESIS_CONTENT).into();
        let header = Header { timestamp, parents: [EventId::NULL; 5], layer: 0, content_hash };
        Event { header, content: GENESIS_CONTENT.to_vec() }
    }

    /// Its slot, unless it is the static DAG.
    pub fn slot(self) -> Option<Slot> {
        match self {
            Self::Hour(slot) => Some(slot),
            Self::Static => None,
        }
    }
}

impl From<Slot> for DagId {
    fn from(slot: Slot) -> Self {
        Self::Hour(slot)
    }
}

impl fmt::Display for DagId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hour(slot) => slot.0.fmt(f),
            Self::Static => f.write_str(STATIC_NAME),
        }
    }
}

/// Text that is neither the start of an hour nor the static DAG's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not the name of a DAG")]
pub struct UnknownDag;

impl FromStr for DagId {
    type Err = UnknownDag;

    fn from_str(name: &str) -> Result<Self, UnknownDag> {
        match name.parse() {
            Ok(start) if Slot::at(start).0 == start => Ok(Self::Hour(Slot(start))),
            _ if name == STATIC_NAME => Ok(Self::Static),
            _ => Err(UnknownDag),
        }
    }
}
