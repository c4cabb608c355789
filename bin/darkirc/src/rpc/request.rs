//! The JSON-RPC envelope.

use serde::Serialize;
use serde_json::{Value, json};

/// A well-formed request.
#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    /// `None` for a notification, which gets no reply.
    pub id: Option<Value>,
    /// The method's name.
    pub method: String,
    /// Whether it came with parameters.
    pub has_params: bool,
}

/// The `error` of a reply.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct RpcError {
    /// One of the specification's codes, or from -32001 down one of this node's.
    pub code: i32,
    /// What was wrong.
    pub message: String,
}

impl RpcError {
    pub(super) const PARSE: i32 = -32700;
    pub(super) const INVALID_REQUEST: i32 = -32600;
    pub(super) const NO_SUCH_METHOD: i32 = -32601;
    pub(super) const INVALID_PARAMS: i32 = -32602;
    pub(crate) const INTERNAL: i32 = -32603;
    pub(crate) const OWNER_ONLY: i32 = -32001;
    pub(crate) const NOT_FOUND: i32 = -32002;
    /// The message was not taken on, and would not be if it were sent again.
    pub(crate) const REFUSED: i32 = -32003;
    pub(crate) const KEY_USED: i32 = -32004;
    /// The message was not taken on, for want of room.
    pub(crate) const BUSY: i32 = -32005;

    pub(super) fn new(code: i32, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }
}

impl Request {
    /// Reads one line.
    pub fn parse(line: &[u8]) -> Result<Self, RpcError> {
        Self::parse_with_params(line).map(|(request, _)| request)
    }

    /// The same, with its parameters, which are null if there are none.
    pub(super) fn parse_with_params(line: &[u8]) -> Result<(Self, Value), RpcError> {
        let invalid = |what| RpcError::new(RpcError::INVALID_REQUEST, format!("expected {what}"));
        let value = serde_json::from_slice(line).map_err(|e| RpcError::new(RpcError::PARSE, e))?;
        let Value::Object(mut fields) = value else { return Err(invalid("one object a line")) };
        if fields.get("jsonrpc").is_none_or(|version| version != "2.0") {
            return Err(invalid("\"jsonrpc\": \"2.0\""));
        }
        let Some(Value::String(method)) = fields.remove("method") else {
            return Err(invalid("a method's name"));
        };
        let id = fields.remove("id");
        if matches!(id, Some(Value::Array(_) | Value::Object(_) | Value::Bool(_))) {
            return Err(invalid("a number or a string as id"));
        }
        let params = fields.remove("params").unwrap_or_default();
        let has_params = match &params {
            Value::Null => false,
            Value::Array(params) => !params.is_empty(),
            Value::Object(params) => !params.is_empty(),
            _ => return Err(invalid("an array or an object as params")),
        };
        Ok((Self { id, method, has_params }, params))
    }
}

/// The line that answers the request `id`. `outcome` holds JSON text, since it may be large.
pub(super) fn reply(id: &Value, outcome: Result<String, RpcError>) -> String {
    match outcome {
        Ok(result) => format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{result}}}\n"),
        Err(error) => format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "error": error})),
    }
}

pub(super) fn notification(method: &str, params: impl Serialize) -> String {
    format!("{}\n", json!({"jsonrpc": "2.0", "method": method, "params": params}))
}
