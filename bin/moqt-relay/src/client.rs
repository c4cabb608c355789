//! A small client, for the `publish` and `subscribe` commands, the tests and the benchmark.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use crate::session::{Request, Session};
use crate::tls::{CertificateHash, Trust, Verifier};
use crate::wire::object::{Intake, Subgroup, SubgroupReader, SubgroupWriter};
use crate::wire::{
    ALPN, CloseCode, Error, Message, Reader, Result, TrackName, message, params::Params, vi,
};
use crate::{address::Address, dial};
use std::{io, net::SocketAddr, time::Duration};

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

/// Makes the raw QUIC connection to `address`, whose certificate must name `host`.
pub async fn dial(
    address: SocketAddr,
    host: &str,
    trust: &Trust,
) -> io::Result<(quinn::Endpoint, quinn::Connection)> {
    dial::quic(address, host, Verifier::trusting(trust)?.client_config(ALPN)?).await
}

impl Client {
    /// Connects over raw QUIC and exchanges SETUP.
    pub async fn connect(address: SocketAddr, host: &str, trust: &Trust) -> io::Result<Self> {
        let (endpoint, connection) = dial(address, host, trust).await?;
        let authority = if host.contains(':') {
            format!("[{host}]:{}", address.port())
        } else {
            format!("{host}:{}", address.port())
        };
        let options = dial::raw_options("/", &authority);
        Self::set_up(endpoint, Session::new(connection), options).await.map_err(io::Error::other)
    }

    /// Connects to a `moqt://` or `https://` URL, which may end in `?jwt=TOKEN`.
    pub async fn connect_url(url: &str, trust: &Trust) -> io::Result<Self> {
        let address: Address = url.parse()?;
        Self::connect_at(&address, address.resolve().await?, trust).await
    }

    /// As [`Self::connect_url`], for an address that the caller has resolved to `socket`.
    pub async fn connect_at(
        address: &Address,
        socket: SocketAddr,
        trust: &Trust,
    ) -> io::Result<Self> {
        Self::connect_with(address, socket, Verifier::trusting(trust)?).await
    }

    /// As [`Self::connect_url`], but accepts only the certificate with this hash.
    pub async fn connect_pinned(url: &str, hash: CertificateHash) -> io::Result<Self> {
        let address: Address = url.parse()?;
        Self::connect_with(&address, address.resolve().await?, Verifier::pinning(Some(hash))?).await
    }

    async fn connect_with(
        address: &Address,
        socket: SocketAddr,
        verifier: Verifier,
    ) -> io::Result<Self> {
        let config = verifier.client_config(dial::alpn(address))?;
        let (endpoint, connection) = dial::quic(socket, address.host(), config).await?;
        let (transport, options) = dial::transport(connection, address).await?;
        let outcome = Self::set_up(endpoint, Session::over(transport.clone()), options).await;
        outcome.map_err(|error| {
            io::Error::other(transport.close_reason().map_or(error, Error::Closed))
        })
    }

    async fn set_up(endpoint: quinn::Endpoint, session: Session, options: Params) -> Result<Self> {
        let control = session.send_setup(options).await?;
        let mut relay_control = session.transport().next_uni().await?;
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
        let mut request = loop {
            let streams = self.session.transport().accept_bi().await?;
            if let Some(request) = self.session.admit_request(streams).await {
                break request;
            }
        };
        let first = request.reply().await?;
        Ok((request, first))
    }

    /// Opens a subgroup stream.
    pub async fn open_subgroup(&self, header: Subgroup) -> Result<SubgroupWriter> {
        Ok(SubgroupWriter::new(self.session.transport().open_uni(0).await?, header))
    }

    /// The relay's next stream, which must be a subgroup stream.
    pub async fn accept_subgroup(&self) -> Result<SubgroupReader> {
        let reader = self.session.transport().next_uni().await?;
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
        self.session.transport().abandon();
    }
}
