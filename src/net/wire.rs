//! The messages that open and maintain a connection.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::io::{self, Write};

use super::Metering;
use crate::codec::Encodable;
use crate::{impl_decode, impl_p2p_message};

/// The name that both sides of a handshake must give.
pub const APP_NAME: &str = "darkirc";

/// Well above what a peer has reason to send.
const CONTROL_METERING: Metering = Metering::throttle(20, 10_000);

macro_rules! wire_struct {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        impl Encodable for $name {
            fn encode<W: Write>(&self, writer: &mut W) -> io::Result<usize> {
                Ok([$(self.$field.encode(writer)?),*].iter().sum())
            }
        }

        impl_decode!($name { $($field),* });
    };
}

wire_struct! {
    /// A protocol version.
    Semver {
        /// Must match.
        major: u64,
        /// Must match.
        minor: u64,
        /// Ignored.
        patch: u64,
        /// Ignored.
        pre_release: String,
        /// Ignored.
        build: String,
    }
}

impl Semver {
    /// The version of the protocol that we speak, which is not that of this program.
    pub const OURS: Self =
        Self { major: 0, minor: 5, patch: 1, pre_release: String::new(), build: String::new() };
}

wire_struct! {
    /// Opens the handshake. URLs stay text, so that one we can't use spoils nothing else.
    Version {
        /// Empty unless the operator set one.
        node_id: String,
        /// See [`APP_NAME`].
        app_name: String,
        /// The sender's protocol version.
        version: Semver,
        /// The sender's clock, in seconds since 1970.
        unix_secs: u64,
        /// The receiver's address as dialled.
        receiver: String,
        /// The receiver's address as resolved.
        receiver_resolved: Option<String>,
        /// Where the sender can be reached.
        external_addrs: Vec<String>,
        /// The sender's extensions, each with a number whose meaning is the extension's.
        features: Vec<(String, u32)>,
    }
}

wire_struct! {
    /// Answers a [`Version`].
    Verack {
        /// The sender's protocol version.
        version: Semver,
        /// See [`APP_NAME`].
        app_name: String,
    }
}

wire_struct! {
    /// Asks for a [`Pong`].
    Ping {
        /// Echoed in the answer.
        nonce: u16,
    }
}

wire_struct! {
    /// Answers a [`Ping`].
    Pong {
        /// The ping's.
        nonce: u16,
    }
}

wire_struct! {
    /// Asks for an [`Addr`].
    GetAddr {
        /// The answer has at most this many preferred addresses, and twice as many in all.
        max: u32,
        /// The preferred schemes.
        schemes: Vec<String>,
    }
}

wire_struct! {
    /// Addresses of nodes.
    Addr {
        /// Each URL, and when it was last seen in seconds since 1970.
        addrs: Vec<(String, u64)>,
    }
}

impl_p2p_message!(Version, "version", 2043, CONTROL_METERING);
impl_p2p_message!(Verack, "verack", 128, CONTROL_METERING);
impl_p2p_message!(Ping, "ping", 2, CONTROL_METERING);
impl_p2p_message!(Pong, "pong", 2, CONTROL_METERING);
impl_p2p_message!(GetAddr, "getaddr", 57, CONTROL_METERING);
impl_p2p_message!(Addr, "addr", 65281, CONTROL_METERING);
