//! The wire format: `moqtap-codec`, joined to QUIC streams.
#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod codes;
mod error;
pub(crate) mod fault;
pub mod fetch;
pub(crate) mod gaps;
mod location;
mod names;
pub mod object;
pub mod params;
pub mod properties;
mod reader;
mod replies;
mod varint;

pub(crate) use codes::Codes;
pub use error::{Error, Result};
pub use location::Location;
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
pub use replies::{Refusal, publish_done, request_ok};
pub use varint::{get_varint, put_varint, vi};

/// The ALPN identifier of the draft.
pub const ALPN: &[u8] = b"moqt-20";

/// Resets a raw QUIC `stream`, unless it has already ended. `Transport::reset` serves both transports.
pub fn reset(stream: &mut quinn::SendStream, code: ResetCode) {
    let _ = stream.reset((code as u32).into());
}
