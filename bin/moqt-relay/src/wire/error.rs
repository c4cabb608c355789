//! The errors that end a stream or a session.

use super::{CloseCode, Codes, Message, ResetCode};
use moqtap_codec::error::CodecError;

/// Why reading or writing a stream stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The peer broke the protocol, and its session must close with this code.
    #[error("{1} ({0:?})")]
    Violation(CloseCode, String),
    /// The peer reset or stopped this stream.
    #[error("the peer cancelled the stream (code {0:#x})")]
    Cancelled(u64),
    /// The input is valid, but more than we will hold.
    #[error("an Object is over the size limit")]
    TooLarge,
    /// A message of ours has no wire form.
    #[error("cannot encode a message: {0}")]
    Encode(CodecError),
    /// The connection is gone.
    #[error("{0}")]
    Closed(#[from] quinn::ConnectionError),
}

impl Error {
    /// A `PROTOCOL_VIOLATION`.
    pub fn violation(reason: impl Into<String>) -> Self {
        Self::Violation(CloseCode::ProtocolViolation, reason.into())
    }

    /// A message that may not appear where it did.
    pub fn unexpected(message: &Message) -> Self {
        Self::violation(format!("unexpected {}", message.message_type().name().to_uppercase()))
    }
}

impl From<CodecError> for Error {
    fn from(error: CodecError) -> Self {
        let code = match error {
            CodecError::KeyValueFormatting { .. } => CloseCode::KeyValueFormattingError,
            _ => CloseCode::ProtocolViolation,
        };
        Self::Violation(code, error.to_string())
    }
}

impl From<quinn::ReadError> for Error {
    fn from(error: quinn::ReadError) -> Self {
        match error {
            quinn::ReadError::ConnectionLost(error) => Self::Closed(error),
            quinn::ReadError::Reset(code) => Self::Cancelled(Codes::decode(code)),
            _ => Self::Cancelled(ResetCode::InternalError as u64),
        }
    }
}

impl From<quinn::WriteError> for Error {
    fn from(error: quinn::WriteError) -> Self {
        match error {
            quinn::WriteError::ConnectionLost(error) => Self::Closed(error),
            quinn::WriteError::Stopped(code) => Self::Cancelled(Codes::decode(code)),
            _ => Self::Cancelled(ResetCode::InternalError as u64),
        }
    }
}

/// The result of a step on the wire.
pub type Result<T> = std::result::Result<T, Error>;
