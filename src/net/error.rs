//! What can go wrong with a connection or a setting.

use std::io;

use super::{AddressError, Network};

/// Why the network could not start, or a connection could not be made or kept.
#[derive(Debug, thiserror::Error)]
pub enum NetError {
    /// A setting can't be used.
    #[error("{key}: {problem}")]
    Setting {
        /// The config key to change.
        key: String,
        /// What is wrong with its value.
        problem: String,
    },
    /// A URL is no peer address.
    #[error(transparent)]
    Address(#[from] AddressError),
    /// We chose not to make or keep the connection.
    #[error("{0}")]
    Refused(&'static str),
    /// The local proxy is not there, or is no SOCKS5 proxy.
    #[error("no SOCKS5 proxy answers at {proxy}: {cause}")]
    ProxyDown {
        /// The network that the proxy leads to.
        network: Network,
        /// Its host and port.
        proxy: String,
        /// What happened instead.
        cause: String,
    },
    /// The peer broke the protocol.
    #[error("the peer sent {0}")]
    Violation(String),
    /// Something took too long.
    #[error("timed out {0}")]
    TimedOut(&'static str),
    /// The peer hung up.
    #[error("the peer closed the connection")]
    Closed,
    /// The socket failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl NetError {
    pub(super) fn setting(key: impl Into<String>, problem: impl ToString) -> Self {
        Self::Setting { key: key.into(), problem: problem.to_string() }
    }

    pub(super) fn violation(what: impl ToString) -> Self {
        Self::Violation(what.to_string())
    }
}
