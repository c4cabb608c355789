//! Making a connection to a relay, as the client and a relay with an upstream both do.

use crate::address::Address;
use crate::session::option;
use crate::transport::{Transport, WEB_ALPN};
use crate::wire::{ALPN, params::Params};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

/// Makes the QUIC connection, from a socket of its own.
pub(crate) async fn quic(
    socket: SocketAddr,
    host: &str,
    config: quinn::ClientConfig,
) -> io::Result<(quinn::Endpoint, quinn::Connection)> {
    let local = match socket {
        _ if socket.ip().is_loopback() => socket.ip(),
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let endpoint = quinn::Endpoint::client((local, 0).into())?;
    let connecting = endpoint.connect_with(config, socket, host);
    let connection = connecting.map_err(io::Error::other)?.await.map_err(io::Error::other)?;
    Ok((endpoint, connection))
}

/// The ALPN identifier of the transport that `address` names.
pub(crate) fn alpn(address: &Address) -> &'static [u8] {
    if address.web_url().is_some() { WEB_ALPN } else { ALPN }
}

/// Starts the transport that `address` names. Also returns the Setup Options that it needs.
pub(crate) async fn transport(
    connection: quinn::Connection,
    address: &Address,
) -> io::Result<(Transport, Params)> {
    let Some(url) = address.web_url() else {
        return Ok((Transport::raw(connection), raw_options(&address.path(), address.authority())));
    };
    let transport = Transport::request_web(connection, url).await.map_err(io::Error::other)?;
    Ok((transport, Params::default()))
}

/// The Setup Options by which raw QUIC says what WebTransport says in its URL.
pub(crate) fn raw_options(path: &str, authority: &str) -> Params {
    Params::default().with_bytes(option::PATH, path).with_bytes(option::AUTHORITY, authority)
}
