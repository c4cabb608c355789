//! The refusals that several kinds of request share.

use crate::wire::{Refusal, RefusalCode};

pub(super) const NO_PUBLISHER: Refusal =
    Refusal::new(RefusalCode::DoesNotExist, "the track has no publisher");

pub(super) const NO_ANSWER: Refusal =
    Refusal::new(RefusalCode::Timeout, "the publisher did not answer");

pub(super) const NO_UPSTREAM: Refusal =
    Refusal::new(RefusalCode::Timeout, "the upstream relay is out of reach");

pub(super) const MALFORMED: Refusal =
    Refusal::new(RefusalCode::MalformedTrack, "the track is malformed");
