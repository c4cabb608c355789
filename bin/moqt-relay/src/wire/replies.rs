//! The messages that accept, refuse or end a request.

use super::params::Params;
use super::{DoneCode, Message, RefusalCode, message, vi};

/// The content of a REQUEST_ERROR.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason} ({code:?})")]
pub struct Refusal {
    /// The Error Code.
    pub code: RefusalCode,
    /// The Error Reason.
    pub reason: &'static str,
}

impl Refusal {
    /// A refusal with this code and reason.
    pub const fn new(code: RefusalCode, reason: &'static str) -> Self {
        Self { code, reason }
    }

    /// The REQUEST_ERROR to send.
    pub fn message(&self) -> Message {
        let temporary = matches!(self.code, RefusalCode::ExcessiveLoad | RefusalCode::Timeout);
        Message::RequestError(message::RequestError {
            error_code: vi(self.code as u64),
            retry_interval: vi(if temporary { 1001 } else { 0 }),
            reason_phrase: self.reason.into(),
            redirect: None,
        })
    }
}

/// A REQUEST_OK without Track Properties.
pub fn request_ok(params: Params) -> Message {
    Message::RequestOk(message::RequestOk { parameters: params.0, track_properties: Vec::new() })
}

/// A PUBLISH_DONE.
pub fn publish_done(code: DoneCode, streams: u64, reason: &str) -> Message {
    Message::PublishDone(message::PublishDone {
        status_code: vi(code as u64),
        stream_count: vi(streams),
        reason_phrase: reason.into(),
    })
}
