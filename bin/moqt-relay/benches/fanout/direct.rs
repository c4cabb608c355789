//! The delay without a relay: one QUIC connection whose two ends are both in this process.

use crate::Result;
use crate::load::{PAYLOAD_SIZE, age_ms, payload};
use quinn::rustls::{RootCertStore, pki_types::PrivateKeyDer};
use quinn::{ClientConfig, Endpoint, ServerConfig};
use smol::{Timer, future::try_zip, stream::StreamExt};
use std::{net::Ipv4Addr, time::Duration};

const PAYLOADS: usize = 200;

/// How many milliseconds each payload took, at one in each `interval`.
pub async fn delays(interval: Duration) -> Result<Vec<f64>> {
    let made = rcgen::generate_simple_self_signed(["localhost".into()])?;
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone())?;
    let local = (Ipv4Addr::LOCALHOST, 0).into();
    let config = ServerConfig::with_single_cert(vec![made.cert.der().clone()], key)?;
    let (server, client) = (Endpoint::server(config, local)?, Endpoint::client(local)?);
    let config = ClientConfig::with_root_certificates(roots.into())?;
    let connection = client.connect_with(config, server.local_addr()?, "localhost")?;

    let send = async {
        let mut stream = connection.await?.open_uni().await?;
        let mut clock = Timer::interval(interval);
        for _ in 0..PAYLOADS {
            clock.next().await;
            stream.write_chunk(payload()).await?;
        }
        // Returned, since dropping it would close the connection on the last payload.
        Result::Ok(stream)
    };
    let receive = async {
        let connection = server.accept().await.ok_or("the endpoint closed")?.await?;
        let (mut stream, mut delays) = (connection.accept_uni().await?, Vec::new());
        for _ in 0..PAYLOADS {
            let mut payload = [0; PAYLOAD_SIZE];
            stream.read_exact(&mut payload).await?;
            delays.push(age_ms(&payload).ok_or("a payload was damaged")?);
        }
        Ok(delays)
    };
    Ok(try_zip(send, receive).await?.1)
}
