//! Locations, which order the Objects of a track.

/// An Object's place in its track (§1.4.2).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    /// The Group ID.
    pub group: u64,
    /// The Object ID.
    pub object: u64,
}

impl Location {
    /// The Location of `object` in `group`.
    pub const fn new(group: u64, object: u64) -> Self {
        Self { group, object }
    }
}
