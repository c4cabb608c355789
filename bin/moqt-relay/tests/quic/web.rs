//! WebTransport, beside raw QUIC on the same port.

use crate::support::*;
use quinn::rustls;
use std::sync::Arc;
use web_transport_proto::{ConnectRequest, ConnectResponse, error_to_http3};

async fn web(net: &Net) -> Client {
    net.client_at("https", "/any/path?a=b").await.unwrap()
}

#[test]
fn streams_datagrams_and_fetches_cross_between_the_transports() {
    for (from, to) in [("https", "moqt"), ("moqt", "https"), ("https", "https")] {
        run(async |net| {
            let mut publisher = Party::publishing(net.client_at(from, "/").await.unwrap()).await;
            let mut subscriber =
                Party::subscribing(net.client_at(to, "/").await.unwrap(), none()).await;
            publisher.stream(Subgroup { ends_group: true, ..header(0) }, 0..2).await;
            expect_fin(&mut subscriber.expect_stream(0, 0..2).await).await;
            publisher.datagram(object(1, 0));
            subscriber.expect_datagram(1, 0).await;
            subscriber.update(none().with_bytes(key::FILL_PARAMETERS, [0])).await;
            assert_eq!(subscriber.fetched(GroupOrder::Ascending).await.1, ["0.0", "0.1", "1.0"]);
            publisher.end(1).await;
            assert_eq!(subscriber.done().await, (DoneCode::TrackEnded, 2));
        });
    }
}

#[test]
fn the_relay_sends_requests_over_webtransport() {
    run(async |net| {
        let client = web(net).await;
        let mut request = client.publish_namespace(&track().namespace).await.unwrap();
        expect_ok(&mut request).await;
        let (publisher, mut subscriber) = (Party { client, request }, net.asking(none()).await);
        let _upstream = publisher.accept_subscribe(none()).await;
        subscriber.subscribed().await;
    });
}

#[test]
fn reset_codes_are_mapped_into_the_range_of_http3() {
    run_with(Limits { max_object_size: 10, ..Limits::DEFAULT }, async |net| {
        let publisher = Party::publishing(web(net).await).await;
        let subscriber = Party::subscribing(web(net).await, none()).await;
        let on_the_wire = Party::subscribing(web(net).await, none()).await;
        let mut upstream = publisher.stream(header(0), [0]).await;
        let mut downstream = subscriber.expect_stream(0, [0]).await;
        let mut raw = on_the_wire.client.session.transport().accept_uni().await.unwrap();
        let mut prefix = [0; 3];
        raw.read_exact(&mut prefix).await.unwrap();
        assert_eq!(prefix, [0x40, 0x54, 0]);
        upstream
            .write(&Object::new(Location::new(0, 1), Some(0), vec![0; 11].into()))
            .await
            .unwrap();
        let mapped = |code: ResetCode| error_to_http3(code as u32).try_into().ok();
        assert_eq!(upstream.stream.stopped().await.unwrap(), mapped(ResetCode::ExcessiveLoad));
        assert_eq!(raw.received_reset().await.unwrap(), mapped(ResetCode::Cancelled));
        expect_reset(&mut downstream, ResetCode::Cancelled).await;
    });
}

#[test]
fn strays_are_ignored_and_a_violation_closes_the_session_with_its_code() {
    run(async |net| {
        let (publisher, subscriber) =
            (Party::publishing(web(net).await).await, net.subscriber(none()).await);
        let connection = &publisher.client.session.connection;
        let _silent = (connection.open_uni().await.unwrap(), connection.open_bi().await.unwrap());
        // An unknown kind of stream, one of another session, and a second HTTP request.
        for bytes in [&[0x21, 7][..], &[0x40, 0x54, 4, 7]] {
            let mut stream = connection.open_uni().await.unwrap();
            stream.write_all(bytes).await.unwrap();
            assert_eq!(stream.stopped().await.unwrap(), Some(0x103u32.into()));
        }
        let (mut request, mut response) = connection.open_bi().await.unwrap();
        request.write_all(&[1, 0]).await.unwrap();
        assert_eq!(response.received_reset().await.unwrap(), Some(0x10Bu32.into()));
        connection.send_datagram([&[1], &object(0, 0).to_datagram(0)[..]].concat().into()).unwrap();
        publisher.datagram(object(0, 1));
        subscriber.expect_datagram(0, 1).await;
        let mut unknown = publisher.client.session.transport().open_uni(0).await.unwrap();
        unknown.write_all(&[7]).await.unwrap();
        assert_eq!(ending(&publisher.client).await, CloseCode::ProtocolViolation);
    });
}

/// A relay with room for one session, and a bare HTTP/3 connection to it.
async fn bare_http3() -> (Net, quinn::Connection) {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let pem = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&pem, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    let mut settings = Settings::default();
    settings.peer_timeout = Duration::from_secs(2);
    let net = Net::start(Limits { max_sessions: 1, ..Limits::DEFAULT }, settings);
    net.0.set_identity(Identity::load(pem.path(), pem.path()).unwrap()).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    #[allow(deprecated)]
    let tls = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::ring::default_provider().into(),
    );
    let tls = tls.with_protocol_versions(&[&rustls::version::TLS13]).unwrap();
    let mut tls = tls.with_root_certificates(roots).with_no_client_auth();
    tls.alpn_protocols = vec![b"h3".into()];
    let tls = quinn::crypto::rustls::QuicClientConfig::try_from(tls).unwrap();
    let endpoint = quinn::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
    let config = quinn::ClientConfig::new(Arc::new(tls));
    let connecting = endpoint.connect_with(config, net.0.local_addr().unwrap(), "localhost");
    let connection = connecting.unwrap().await.unwrap();
    (net, connection)
}

#[test]
fn connect_is_answered_by_its_subprotocols() {
    let offering = |protocols: &[&str]| {
        let request = ConnectRequest::new(url::Url::parse("https://localhost/").unwrap());
        let mut bytes = Vec::new();
        request.with_protocols(protocols.iter().map(|&p| p.into())).encode(&mut bytes).unwrap();
        bytes
    };
    let endless_headers = [&[1, 0xBF, 0xFF, 0xFF, 0xFF][..], &[0; 100_000]].concat();
    for (request, answer) in [
        (offering(&["moqt-19", "moqt-20"]), Some(Some("moqt-20".into()))),
        (offering(&[]), Some(None)),
        (offering(&["moqt-19"]), None),
        (vec![1, 3, 0, 0, 0xD1], None),
        (endless_headers, None),
    ] {
        block_on(async {
            let (net, connection) = bare_http3().await;
            let (mut stream, mut response) = connection.open_bi().await.unwrap();
            stream.write_all(&request).await.unwrap();
            let response = response.read_chunk(1000, true).await.ok().flatten();
            let response =
                response.and_then(|mut chunk| ConnectResponse::decode(&mut chunk.bytes).ok());
            assert_eq!(response.map(|response| response.protocol), answer);
            // The end of the CONNECT stream ends the session.
            drop(stream);
            until(async || net.metric("sessions") == 0).await;
        });
    }
}

#[test]
fn a_connection_that_sends_no_connect_counts_as_a_session_until_its_deadline() {
    block_on(async {
        let (net, connection) = bare_http3().await;
        assert!(net.try_client().await.is_err());
        assert!(matches!(connection.closed().await, quinn::ConnectionError::ApplicationClosed(_)));
        until(async || net.try_client().await.is_ok()).await;
    });
}

#[test]
fn an_orderly_goodbye_is_no_violation() {
    block_on(async {
        let mut relay = crate::process::start(&[]).await;
        let mut leaving = Party::publishing(relay.client("https").await).await;
        leaving.client.control.finish().unwrap();
        leaving.update(none()).await;
        leaving.client.close().await;
        let mut staying = relay.client("https").await;
        staying.control.finish().unwrap();
        assert_eq!(ending(&staying).await, CloseCode::ProtocolViolation);
        relay.signal("TERM").await;
        assert_eq!(relay.logged("sent GOAWAY").await.matches("closing session").count(), 1);
    });
}

#[test]
fn released_types_keep_their_auto_traits() {
    fn portable<T: Send + Sync + Unpin + std::panic::UnwindSafe>() {}
    portable::<(moqt_relay::session::Session, Request, Reader, Identity)>();
}
