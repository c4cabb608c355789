//! Reads the named parameters of a request.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::request::RpcError;
use crate::chat::Reference;

/// Takes an object, alone or as the one item of a list.
pub(super) fn parse<T: DeserializeOwned>(mut params: Value) -> Result<T, RpcError> {
    if let Value::Array(items) = &mut params
        && items.len() <= 1
    {
        params = items.pop().unwrap_or_default();
    }
    let fields = match params {
        Value::Null => Map::new(),
        Value::Object(fields) => fields,
        _ => return Err(invalid("expected an object of named parameters")),
    };
    T::deserialize(Value::Object(fields)).map_err(invalid)
}

pub(super) fn invalid(why: impl ToString) -> RpcError {
    RpcError::new(RpcError::INVALID_PARAMS, why)
}

impl<'de> Deserialize<'de> for Reference {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
