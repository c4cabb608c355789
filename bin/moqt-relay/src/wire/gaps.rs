//! The IDs that an Object says were skipped before it.

/// An Object's gap properties.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PriorGaps {
    /// The Prior Group ID Gap (§12.8).
    pub group: Option<u64>,
    /// The Prior Object ID Gap (§12.9).
    pub object: Option<u64>,
}
