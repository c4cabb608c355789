//! What relays of this kind tell each other so that a loop of them is harmless.
//!
//! Each sends a random ID in SETUP, and only two that both did so use the rest:
//!
//! - A request carries its **route**: the relays it has passed. One that comes round again is
//!   answered from what is there, and is not passed on. So no request circles, and no subscription
//!   stays that only the loop itself wants.
//! - SUBSCRIBE_OK carries the track's **rank**: its longest way from a publisher. A relay that
//!   supplies other relays takes the track only from a lower rank. So no Object circles, and the
//!   end of a track reaches everyone.
//!
//! An unknown parameter closes a session, so a route travels as a token of a private type.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use crate::wire::params::{self, Params};
use moqtap_codec::kvp::KeyValuePair;
use ring::rand::{SystemRandom, generate};
use std::{io, sync::Arc};

/// Private code points: a Setup Option, a Token Type and a Track Property.
pub(super) const ID_OPTION: u64 = 0x6D_7173;
const ROUTE_TOKEN: u64 = 0x6D_7173;
const RANK_PROPERTY: u64 = 0x6D_7172;

/// How many times a request may be passed on.
const MAX_HOPS: usize = 8;

pub(super) type RelayId = [u8; 8];

/// The relays that a request has reached, ending with this one.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Route(Arc<[RelayId]>);

impl Route {
    /// The route of a request from a client, at a relay with a new ID.
    pub fn new() -> io::Result<Self> {
        let id =
            generate(&SystemRandom::new()).map_err(|_| io::Error::other("no random numbers"))?;
        Ok(Self([id.expose()].into()))
    }

    /// This relay's ID.
    pub fn own_id(&self) -> RelayId {
        self.0.last().copied().unwrap_or_default()
    }

    /// It, after the route in another relay's request.
    pub fn after(&self, parameters: &[KeyValuePair]) -> Self {
        let Some((_, bytes)) = params::tokens(parameters).find(|token| token.0 == ROUTE_TOKEN)
        else {
            return self.clone();
        };
        let passed = bytes.as_chunks().0.iter().take(MAX_HOPS);
        Self(passed.chain(&*self.0).copied().collect())
    }

    pub fn add_to(&self, params: Params) -> Params {
        params.with_typed_token(ROUTE_TOKEN, self.0.as_flattened())
    }

    /// How many times the request has been passed on; 0 if it comes from a client.
    pub fn hops(&self) -> usize {
        self.0.len().saturating_sub(1)
    }

    pub fn contains(&self, id: &RelayId) -> bool {
        self.0.contains(id)
    }

    /// Whether the request must go no further.
    pub fn is_spent(&self) -> bool {
        self.hops() >= MAX_HOPS
            || self.0.split_last().is_some_and(|(own, passed)| passed.contains(own))
    }
}

/// Track Properties with this rank, whatever a publisher put there.
pub(super) fn with_rank(mut properties: Vec<KeyValuePair>, rank: u64) -> Vec<KeyValuePair> {
    take_rank(&mut properties);
    Params(properties).with_number(RANK_PROPERTY, rank).0
}

/// Takes the rank out of Track Properties.
pub(super) fn take_rank(properties: &mut Vec<KeyValuePair>) -> u64 {
    let ranks = properties.extract_if(.., |pair| pair.key.into_inner() == RANK_PROPERTY);
    Params(ranks.collect()).number(RANK_PROPERTY).unwrap_or(0)
}
