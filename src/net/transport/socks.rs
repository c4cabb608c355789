//! Tor, I2P, Nym and any other SOCKS5 proxy. Names go to the proxy unresolved.

use std::io;

use async_trait::async_trait;
use tokio_socks::io::Compat;
use tokio_socks::tcp::Socks5Stream;
use tokio_socks::{Error, TargetAddr};

use super::{Dialled, Transport, direct};
use crate::net::address::Endpoint;
use crate::net::{Address, NetError, Network};

pub struct Socks {
    pub network: Network,
    pub proxy: Endpoint,
}

impl Socks {
    fn down(&self, cause: impl ToString) -> NetError {
        let network = self.network;
        let proxy = self.proxy.to_string();
        NetError::ProxyDown { network, proxy, cause: cause.to_string() }
    }
}

#[async_trait]
impl Transport for Socks {
    async fn dial(&self, address: &Address) -> Result<Dialled, NetError> {
        let endpoint = address.endpoint().ok_or(NetError::Refused("it has no host"))?;
        let target = match address.socket_addr() {
            Some(socket) => TargetAddr::Ip(socket),
            None => TargetAddr::Domain(endpoint.host.to_string().into(), endpoint.port),
        };
        let proxy = direct::resolve(&self.proxy).await.map_err(|error| self.down(error))?;
        let socket = Compat::new(direct::connect(&proxy).await.map_err(|error| self.down(error))?);
        let stream = if matches!(self.network, Network::Tor | Network::Socks5) {
            // Tor gives streams with different credentials different circuits.
            let secret = hex::encode(rand::random::<[u8; 16]>());
            Socks5Stream::connect_with_password_and_socket(socket, target, &secret, &secret).await
        } else {
            Socks5Stream::connect_with_socket(socket, target).await
        };
        match stream {
            Ok(stream) => {
                Ok(Dialled { stream: Box::new(stream.into_inner().into_inner()), local: None })
            }
            Err(
                error @ (Error::InvalidResponseVersion
                | Error::NoAcceptableAuthMethods
                | Error::UnknownAuthMethod
                | Error::AuthorizationRequired
                | Error::PasswordAuthFailure(_)),
            ) => Err(self.down(error)),
            Err(error) => Err(io::Error::other(format!("the proxy says: {error}")).into()),
        }
    }
}
