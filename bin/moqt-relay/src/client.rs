//! A small client, for the `publish` and `subscribe` commands, the tests and the benchmark.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use crate::session::{Request, Session, option};
use crate::tls::Trust;
use crate::wire::object::{Intake, Subgroup, SubgroupReader, SubgroupWriter};
use crate::wire::{
    CloseCode, Error, Message, Reader, Result, TrackName, message, params::Params, vi,
};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::{io, time::Duration};

const MAX_OBJECT_SIZE: usize = 16 << 20;

/// A session with a relay.
pub struct Client {
    /// The session.
    pub session: Session,
    /// Our control stream.
    pub control: quinn::SendStream,
    /// The relay's control stream, after its SETUP.
    pub relay_control: Reader,
    /// The limits on what the relay sends.
    pub intake: Intake,
    endpoint: quinn::Endpoint,
}

/// Makes the QUIC connection to `address`, whose certificate must name `host`.
pub async fn dial(
    address: SocketAddr,
    host: &str,
    trust: &Trust,
) -> io::Result<(quinn::Endpoint, quinn::Connection)> {
    let local = match address {
        _ if address.ip().is_loopback() => address.ip(),
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let endpoint = quinn::Endpoint::client((local, 0).into())?;
    let connecting = endpoint.connect_with(trust.client_config()?, address, host);
    let connection = connecting.map_err(io::Error::other)?.await.map_err(io::Error::other)?;
    Ok((endpoint, connection))
}

impl Client {
    /// Connects and exchanges SETUP.
    pub async fn connect(address: SocketAddr, host: &str, trust: &Trust) -> io::Result<Self> {
        let (endpoint, connection) = dial(address, host, trust).await?;
        let authority = if host.contains(':') {
            format!("[{host}]:{}", address.port())
        } else {
            format!("{host}:{}", address.port())
        };
        Self::set_up(endpoint, Session::new(connection), authority).await.map_err(io::Error::other)
    }

    async fn set_up(
        endpoint: quinn::Endpoint,
        session: Session,
        authority: String,
    ) -> Result<Self> {
        let options = Params::default()
            .with_bytes(option::PATH, "/")
            .with_bytes(option::AUTHORITY, authority);
        let control = session.send_setup(options).await?;
        let mut relay_control = Reader::new(session.connection.accept_uni().await?);
        let Some(Message::Setup(_)) = relay_control.message().await? else {
            return Err(Error::violation("the relay's first stream has no SETUP"));
        };
        Ok(Self { session, control, relay_control, intake: Intake::new(MAX_OBJECT_SIZE), endpoint })
    }

    /// Sends SUBSCRIBE.
    pub async fn subscribe(&self, track: &TrackName, params: Params) -> Result<Request> {
        let subscribe = message::Subscribe {
            request_id: self.session.request_id(),
            track_namespace: track.namespace.to_wire(),
            track_name: track.name.clone(),
            parameters: params.0,
        };
        self.session.request(&Message::Subscribe(subscribe)).await
    }

    /// Sends PUBLISH.
    pub async fn publish(
        &self,
        track: &TrackName,
        alias: u64,
        params: Params,
        properties: Params,
    ) -> Result<Request> {
        let publish = message::Publish {
            request_id: self.session.request_id(),
            track_namespace: track.namespace.to_wire(),
            track_name: track.name.clone(),
            track_alias: vi(alias),
            parameters: params.0,
            track_properties: properties.0,
        };
        self.session.request(&Message::Publish(publish)).await
    }

    /// Sends PUBLISH_NAMESPACE.
    pub async fn publish_namespace(&self, namespace: &crate::wire::Namespace) -> Result<Request> {
        let publish = message::PublishNamespace {
            request_id: self.session.request_id(),
            track_namespace: namespace.to_wire(),
            parameters: Vec::new(),
        };
        self.session.request(&Message::PublishNamespace(publish)).await
    }

    /// The relay's next request, and its first message.
    pub async fn accept_request(&self) -> Result<(Request, Message)> {
        let mut request = Request::new(self.session.connection.accept_bi().await?);
        let first = request.reply().await?;
        Ok((request, first))
    }

    /// Opens a subgroup stream.
    pub async fn open_subgroup(&self, header: Subgroup) -> Result<SubgroupWriter> {
        Ok(SubgroupWriter::new(self.session.connection.open_uni().await?, header))
    }

    /// The relay's next stream, which must be a subgroup stream.
    pub async fn accept_subgroup(&self) -> Result<SubgroupReader> {
        let reader = Reader::new(self.session.connection.accept_uni().await?);
        SubgroupReader::new(reader, self.intake.clone()).await
    }

    /// Closes the session, and gives the relay a moment to hear of it.
    pub async fn close(&self) {
        self.session.close(CloseCode::NoError, "");
        crate::timeout(Duration::from_secs(1), self.endpoint.wait_idle()).await;
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Before the control stream is dropped, which the relay would take for a violation.
        self.session.close(CloseCode::NoError, "");
    }
}
