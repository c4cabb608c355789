//! Message Parameters (§10.2). The codec has already checked their scope and encoding.

use super::{GroupOrder, Location, Namespace, get_varint, put_varint, vi};
use moqtap_codec::{
    auth_token::{AuthorizationToken, TokenAliasType},
    kvp::{KeyValuePair, KvpValue},
    types::TrackNamespace,
    varint::Moqt18,
};

/// Parameter types, by their names in the draft.
#[allow(missing_docs)]
pub mod key {
    pub const OBJECT_DELIVERY_TIMEOUT: u64 = 0x02;
    pub const AUTHORIZATION_TOKEN: u64 = 0x03;
    pub const RENDEZVOUS_TIMEOUT: u64 = 0x04;
    pub const SUBGROUP_DELIVERY_TIMEOUT: u64 = 0x06;
    pub const EXPIRES: u64 = 0x08;
    pub const LARGEST_OBJECT: u64 = 0x09;
    pub const FILL_TIMEOUT: u64 = 0x0A;
    pub const FORWARD: u64 = 0x10;
    pub const SUBSCRIBER_PRIORITY: u64 = 0x20;
    pub const LOCATION_FILTER: u64 = 0x21;
    pub const GROUP_ORDER: u64 = 0x22;
    pub const FILL_PARAMETERS: u64 = 0x23;
    pub const SUBGROUP_FILTER: u64 = 0x25;
    pub const OBJECTID_FILTER: u64 = 0x26;
    pub const PRIORITY_FILTER: u64 = 0x27;
    pub const OBJECT_PROPERTY_FILTER: u64 = 0x28;
    pub const TRACK_PROPERTY_FILTER: u64 = 0x29;
    pub const NEW_GROUP_REQUEST: u64 = 0x32;
    pub const TRACK_NAMESPACE_PREFIX: u64 = 0x34;
    pub const INCLUDE_PROPERTIES: u64 = 0x35;
}

/// Key-value pairs in ascending order of type: parameters, or Setup Options.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Params(pub Vec<KeyValuePair>);

impl Params {
    fn with(mut self, key: u64, value: KvpValue) -> Self {
        let place = self.0.partition_point(|pair| pair.key <= vi(key));
        self.0.insert(place, KeyValuePair { key: vi(key), value });
        self
    }

    /// Adds an integer, if there is one.
    pub fn with_number(self, key: u64, value: impl Into<Option<u64>>) -> Self {
        match value.into() {
            Some(value) => self.with(key, KvpValue::Varint(vi(value))),
            None => self,
        }
    }

    /// Adds a byte string.
    pub fn with_bytes(self, key: u64, value: impl Into<Vec<u8>>) -> Self {
        self.with(key, KvpValue::Bytes(value.into()))
    }

    /// Adds a value that is a sequence of integers.
    pub fn with_numbers(self, key: u64, values: &[u64]) -> Self {
        let mut bytes = Vec::new();
        for &value in values {
            put_varint(&mut bytes, value);
        }
        self.with_bytes(key, bytes)
    }

    /// Adds an AUTHORIZATION TOKEN, by value and of a type agreed out of band (§10.2.2).
    pub fn with_token(self, token: &str) -> Self {
        self.with_typed_token(0, token.as_bytes())
    }

    pub(crate) fn with_typed_token(self, kind: u64, value: &[u8]) -> Self {
        let mut bytes = Vec::new();
        put_varint(&mut bytes, TokenAliasType::UseValue.id());
        put_varint(&mut bytes, kind);
        bytes.extend_from_slice(value);
        self.with_bytes(key::AUTHORIZATION_TOKEN, bytes)
    }

    /// Adds LARGEST_OBJECT, if there is one.
    pub fn with_largest(self, largest: Option<Location>) -> Self {
        match largest {
            Some(at) => self.with_numbers(key::LARGEST_OBJECT, &[at.group, at.object]),
            None => self,
        }
    }

    /// Adds GROUP_ORDER, if there is one.
    pub fn with_order(self, order: Option<GroupOrder>) -> Self {
        let code = order.map(|order| if order == GroupOrder::Ascending { 1 } else { 2 });
        self.with_number(key::GROUP_ORDER, code)
    }

    /// The integer of type `key`.
    pub fn number(&self, key: u64) -> Option<u64> {
        self.0.iter().find_map(|pair| match pair.value {
            KvpValue::Varint(value) if pair.key == vi(key) => Some(value.into_inner()),
            _ => None,
        })
    }

    /// The first byte string of type `key`.
    pub fn bytes(&self, key: u64) -> Option<&[u8]> {
        byte_values(&self.0, key).next()
    }

    /// LARGEST_OBJECT.
    pub fn largest(&self) -> Option<Location> {
        let mut bytes = self.bytes(key::LARGEST_OBJECT)?;
        Some(Location::new(get_varint(&mut bytes).ok()?, get_varint(&mut bytes).ok()?))
    }

    /// GROUP_ORDER.
    pub fn order(&self) -> Option<GroupOrder> {
        self.number(key::GROUP_ORDER).map(group_order)
    }

    /// TRACK_NAMESPACE_PREFIX.
    pub fn prefix(&self) -> Option<Namespace> {
        let mut bytes = self.bytes(key::TRACK_NAMESPACE_PREFIX)?;
        Some(TrackNamespace::decode_allow_empty_moqt::<Moqt18>(&mut bytes).ok()?.into())
    }

    /// The parameters inside FILL_PARAMETERS.
    pub fn fill(&self) -> Option<Self> {
        super::message::decode_fill_parameters(self.bytes(key::FILL_PARAMETERS)?).ok().map(Self)
    }
}

pub(super) fn group_order(code: u64) -> GroupOrder {
    if code == 2 { GroupOrder::Descending } else { GroupOrder::Ascending }
}

/// The Token Type and Token Value of each AUTHORIZATION TOKEN that has them.
pub(crate) fn tokens(pairs: &[KeyValuePair]) -> impl Iterator<Item = (u64, Vec<u8>)> {
    byte_values(pairs, key::AUTHORIZATION_TOKEN).filter_map(|bytes| {
        let token =
            AuthorizationToken::decode_moqt::<Moqt18>(key::AUTHORIZATION_TOKEN, bytes).ok()?;
        Some((token.token_type?, token.value))
    })
}

/// Every byte string of type `key`.
pub(crate) fn byte_values(pairs: &[KeyValuePair], key: u64) -> impl Iterator<Item = &[u8]> {
    pairs.iter().filter_map(move |pair| match &pair.value {
        KvpValue::Bytes(bytes) if pair.key == vi(key) => Some(bytes.as_slice()),
        _ => None,
    })
}
