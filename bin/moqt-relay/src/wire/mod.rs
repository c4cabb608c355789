//! The wire format: `moqtap-codec`, joined to QUIC streams.
#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

pub mod fetch;
mod names;
pub mod object;
pub mod params;
pub mod properties;
mod reader;

use bytes::BufMut;
use moqtap_codec::{error::CodecError, varint::Moqt18, varint::VarInt};

pub use moqtap_codec::draft20::{
    data_stream::GroupOrder,
    error_codes::{
        PublishDoneStatusCode as DoneCode, RequestErrorCode as RefusalCode,
        SessionErrorCode as CloseCode, StreamResetErrorCode as ResetCode,
    },
    message::{self, ControlMessage as Message},
    types::ObjectStatus as Status,
};
pub use names::{Namespace, TrackName};
pub use reader::Reader;

/// The ALPN identifier of the draft.
pub const ALPN: &[u8] = b"moqt-20";

/// An Object's place in its track (§1.4.2).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    /// The Group ID.
    pub group: u64,
    /// The Object ID.
    pub object: u64,
}

impl Location {
    /// The Location of `object` in `group`.
    pub const fn new(group: u64, object: u64) -> Self {
        Self { group, object }
    }
}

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
            quinn::ReadError::Reset(code) => Self::Cancelled(code.into()),
            _ => Self::Cancelled(ResetCode::InternalError as u64),
        }
    }
}

impl From<quinn::WriteError> for Error {
    fn from(error: quinn::WriteError) -> Self {
        match error {
            quinn::WriteError::ConnectionLost(error) => Self::Closed(error),
            quinn::WriteError::Stopped(code) => Self::Cancelled(code.into()),
            _ => Self::Cancelled(ResetCode::InternalError as u64),
        }
    }
}

/// The result of a step on the wire.
pub type Result<T> = std::result::Result<T, Error>;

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
        let passing = matches!(self.code, RefusalCode::ExcessiveLoad | RefusalCode::Timeout);
        Message::RequestError(message::RequestError {
            error_code: vi(self.code as u64),
            retry_interval: vi(if passing { 1001 } else { 0 }),
            reason_phrase: self.reason.into(),
            redirect: None,
        })
    }
}

/// A REQUEST_OK without Track Properties.
pub fn request_ok(params: params::Params) -> Message {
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

/// `value` as the codec's integer.
pub fn vi(value: u64) -> VarInt {
    VarInt::from_u64_moqt(value)
}

/// Appends a variable-length integer (§1.4.1).
pub fn put_varint(out: &mut impl BufMut, value: u64) {
    vi(value).encode_moqt::<Moqt18>(out);
}

/// Takes a variable-length integer off the front of `input`.
pub fn get_varint(input: &mut &[u8]) -> std::result::Result<u64, CodecError> {
    Ok(VarInt::decode_moqt::<Moqt18>(input)?.into_inner())
}

/// Takes `length` bytes off the front of `input`.
fn get_slice<'a>(input: &mut &'a [u8], length: u64) -> std::result::Result<&'a [u8], CodecError> {
    let length = usize::try_from(length).map_err(|_| CodecError::UnexpectedEnd)?;
    input.split_off(..length).ok_or(CodecError::UnexpectedEnd)
}

/// Resets `stream`, unless it has already ended.
pub fn reset(stream: &mut quinn::SendStream, code: ResetCode) {
    let _ = stream.reset((code as u32).into());
}
