//! Malformed tracks (§2.4.2). The property parser finds some faults, and the ledger the others.

/// What makes a track malformed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Fault {
    #[error("an Object has a gap property twice")]
    RepeatedGap,
    #[error("a gap is larger than its Group ID or Object ID")]
    GapBelowZero,
    #[error("a Group has two Prior Group ID Gap values")]
    ConflictingGroupGaps,
    #[error("an Object's properties cannot be parsed")]
    UnparsableProperties,
    #[error("a property's type or length is out of bounds")]
    PropertyOutOfBounds,
    #[error("Immutable Properties are repeated or nested")]
    RepeatedImmutableProperties,
    #[error("an Object has a Mandatory Track Property")]
    MandatoryPropertyOnObject,
    #[error("a Subgroup changed its Publisher Priority")]
    PriorityChanged,
    #[error("an Object lies past the end of its Subgroup")]
    PastSubgroupEnd,
    #[error("a Subgroup ended at two different Objects")]
    ConflictingSubgroupEnds,
    #[error("an Object lies past the end of its Group")]
    PastGroupEnd,
    #[error("an Object lies past the end of the track")]
    PastTrackEnd,
    #[error("two copies of an Object differ")]
    DifferentDuplicate,
}
