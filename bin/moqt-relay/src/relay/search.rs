//! The search for a track by a FETCH or TRACK_STATUS, which must not walk every path of a mesh.
//!
//! It names the relays that an earlier one asks itself, and later ones skip those. In a full mesh
//! that leaves one request for each relay. For other shapes it has a random ID, and a relay that it
//! reaches by a second path does not pass it on again.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use super::route::{RelayId, SEARCH_TOKEN, random_id};
use crate::wire::params::{self, Params};
use moqtap_codec::kvp::KeyValuePair;
use parking_lot::Mutex;
use std::collections::VecDeque;

const MAX_ASKED: usize = 256;
const MAX_REMEMBERED: usize = 4096;

pub(super) struct Search {
    id: [u8; 8],
    asked: Vec<RelayId>,
}

impl Search {
    /// The one in another relay's request, or else a new one.
    pub fn of(parameters: &[KeyValuePair]) -> Self {
        let token = params::tokens(parameters).find(|token| token.0 == SEARCH_TOKEN);
        let bytes = token.map(|token| token.1).unwrap_or_default();
        let mut ids = bytes.as_chunks().0.iter().copied();
        let id = ids.next().or_else(random_id).unwrap_or_default();
        Self { id, asked: ids.take(MAX_ASKED).collect() }
    }

    pub fn has_asked(&self, relay: &RelayId) -> bool {
        self.asked.contains(relay)
    }

    pub fn note_asked(&mut self, relay: &RelayId) {
        if self.asked.len() < MAX_ASKED && !self.has_asked(relay) {
            self.asked.push(*relay);
        }
    }

    pub fn to_params(&self) -> Params {
        let bytes = [&self.id, self.asked.as_flattened()].concat();
        Params::default().with_typed_token(SEARCH_TOKEN, &bytes)
    }
}

/// The latest searches that this relay has passed on, and after how many hops.
#[derive(Default)]
pub(super) struct Searches(Mutex<VecDeque<([u8; 8], usize)>>);

impl Searches {
    /// Whether to pass `search` on: only once, unless it returns by a shorter way, which leaves it
    /// more hops.
    pub fn admit(&self, search: &Search, hops: usize) -> bool {
        let mut seen = self.0.lock();
        if seen.iter().any(|&(id, before)| id == search.id && before <= hops) {
            return false;
        }
        seen.push_front((search.id, hops));
        seen.truncate(MAX_REMEMBERED);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_names_no_more_relays_than_its_bound() {
        let mut search = Search::of(&[]);
        for number in 0..1000_u64 {
            search.note_asked(&number.to_le_bytes());
        }
        assert_eq!(search.asked.len(), 256);
    }

    #[test]
    fn only_the_latest_searches_are_remembered() {
        let searches = Searches::default();
        let admit =
            |id: u64| searches.admit(&Search { id: id.to_le_bytes(), asked: Vec::new() }, 1);
        assert!((0..=4096).all(admit));
        assert_eq!([admit(1), admit(0)], [false, true]);
    }
}
