//! The blob beside an event. All else that the proof covers is worked out from the event.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use darkirc_circuit::{Fr, PROOF_BYTES, Share, from_bytes, hash_to_field, to_bytes};

use crate::codec::decode;
use crate::event_graph::proto::EventPut;
use crate::event_graph::{Blob, Event};

const VERSION: u8 = 1;

pub(super) struct Proof {
    /// How many members the author's file had.
    pub members: u32,
    pub share: Share,
    pub snark: [u8; PROOF_BYTES],
}

/// The message that an event's proof is about.
pub(super) fn signal(event: &Event) -> Fr {
    hash_to_field(&event.id().0)
}

impl Proof {
    pub fn of(put: &EventPut) -> Option<Self> {
        let (VERSION, (members, (y, (nullifier, snark)))) = decode(&put.blob.0).ok()? else {
            return None;
        };
        let share =
            Share { x: signal(&put.event), y: from_bytes(&y)?, nullifier: from_bytes(&nullifier)? };
        Some(Self { members, share, snark })
    }

    pub fn to_blob(&self) -> Blob {
        let y = to_bytes(&self.share.y);
        let nullifier = to_bytes(&self.share.nullifier);
        Blob([&[VERSION][..], &self.members.to_le_bytes(), &y, &nullifier, &self.snark].concat())
    }
}
