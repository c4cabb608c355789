//! The codes that reset and stop streams, which WebTransport moves into a range of HTTP/3's.

use super::ResetCode;
use web_transport_proto::{error_from_http3, error_to_http3};

/// How a connection carries a [`ResetCode`].
#[derive(Clone, Copy)]
pub(crate) enum Codes {
    Plain,
    Http3,
}

impl Codes {
    pub fn encode(self, code: ResetCode) -> quinn::VarInt {
        match self {
            Self::Plain => (code as u32).into(),
            Self::Http3 => error_to_http3(code as u32).try_into().unwrap_or_default(),
        }
    }

    /// Needs no transport, since the draft's own codes lie far below HTTP/3's range.
    pub fn decode(code: quinn::VarInt) -> u64 {
        error_from_http3(code.into()).map_or(code.into(), u64::from)
    }
}
