//! Bad input closes the sender's session, with the draft's code, and no other.

use crate::support::*;
use CloseCode::*;
use moqt_relay::session::{Session, option};

enum Input {
    Request(Vec<u8>),
    Stream(&'static [u8]),
    Datagram(&'static [u8]),
    Control(&'static [u8]),
    EndControl,
}

/// A SUBSCRIBE for ("a", "t") with this Request ID and parameter block.
fn subscribe(id: u8, params: &[u8]) -> Input {
    Input::Request([&[0x03, 0, 6 + params.len() as u8, id, 1, 1, b'a', 1, b't'], params].concat())
}

/// A PUBLISH for ("a", "t") with this Track Alias and Track Properties.
fn publish(alias: u8, properties: &[u8]) -> Input {
    let [high, low] = (8 + properties.len() as u16).to_be_bytes();
    Input::Request([&[0x1D, high, low, 2, 1, 1, b'a', 1, b't', alias, 0], properties].concat())
}

/// Immutable Properties inside one another, to about `size` bytes.
fn nested_properties(size: usize) -> Vec<u8> {
    let mut raw = Vec::new();
    while raw.len() < size {
        let mut head = vec![0x0B];
        put_varint(&mut head, raw.len() as u64);
        raw.splice(..0, head);
    }
    raw
}

#[test]
fn bad_input_closes_only_its_session() {
    use Input::*;
    let cases = [
        ("unknown message", Request(vec![0x3F, 0, 0]), ProtocolViolation),
        ("not a request", Request(vec![0x07, 0, 1, 0]), ProtocolViolation),
        ("message cut short", Request(vec![0x03, 0, 9, 2]), ProtocolViolation),
        ("unknown parameter", subscribe(2, &[1, 0x7E, 0]), ProtocolViolation),
        ("odd Request ID", subscribe(3, &[0]), InvalidRequestId),
        ("repeated Request ID", subscribe(0, &[0]), InvalidRequestId),
        ("broken token", subscribe(2, &[1, 3, 1, 9]), KeyValueFormattingError),
        ("token registration", subscribe(2, &[1, 3, 3, 1, 0, 0]), AuthTokenCacheOverflow),
        ("token alias", subscribe(2, &[1, 3, 2, 2, 0]), UnknownAuthTokenAlias),
        ("alias in use", publish(0, &[]), DuplicateTrackAlias),
        ("deep nesting", publish(1, &nested_properties(65_000)), ProtocolViolation),
        ("unknown stream", Stream(&[0x07]), ProtocolViolation),
        ("reserved Subgroup ID mode", Stream(&[0x16, 0, 0, 0]), ProtocolViolation),
        ("second SETUP", Stream(&[0xAF, 0, 0, 0]), ProtocolViolation),
        ("Object cut short", Stream(&[0x30, 0, 0, 0, 5, 1]), ProtocolViolation),
        ("unknown status", Stream(&[0x30, 0, 0, 0, 0, 9]), ProtocolViolation),
        ("status with properties", Stream(&[0x31, 0, 0, 0, 2, 2, 0, 0, 3]), ProtocolViolation),
        (
            "Object ID overflow",
            Stream(&[0x30, 0, 0, 255, 255, 255, 255, 255, 255, 255, 255, 255, 1, 1, 0, 1, 1]),
            ProtocolViolation,
        ),
        ("property too long", Stream(&[0x31, 0, 0, 0, 4, 1, 0xC1, 0, 0, 1, 1]), ProtocolViolation),
        ("unknown datagram", Datagram(&[0x10, 0, 0, 0, 0]), ProtocolViolation),
        ("empty properties", Datagram(&[0x0D, 0, 0, 0, 1]), ProtocolViolation),
        ("request on the control stream", Control(&[0x07, 0, 1, 0]), ProtocolViolation),
        ("second GOAWAY", Control(&[0x10, 0, 2, 0, 0, 0x10, 0, 2, 0, 0]), ProtocolViolation),
        ("control stream ended", EndControl, ProtocolViolation),
    ];
    run(async |net| {
        let (publisher, subscriber) = net.pair().await;
        for (id, (name, input, code)) in (0..).zip(cases) {
            let mut culprit = net.publisher_of(&named("own", name), none()).await;
            let connection = culprit.client.session.connection.clone();
            match input {
                Request(bytes) => {
                    // The relay may close the session before all of it is written.
                    let _ = connection.open_bi().await.unwrap().0.write_all(&bytes).await;
                }
                Stream(bytes) => {
                    connection.open_uni().await.unwrap().write_all(bytes).await.unwrap()
                }
                Datagram(bytes) => connection.send_datagram(bytes.into()).unwrap(),
                Control(bytes) => culprit.client.control.write_all(bytes).await.unwrap(),
                EndControl => culprit.client.control.finish().unwrap(),
            }
            assert_eq!(close_code(&connection).await, code, "{name}");
            publisher.datagram(object(0, id));
            subscriber.expect_datagram(0, id).await;
        }
    });
}

#[test]
fn the_deepest_nesting_that_fits_is_only_refused() {
    run(async |net| {
        let client = net.client().await;
        let Input::Request(bytes) = publish(0, &nested_properties(8170)) else { panic!() };
        let mut request = Request::new(client.session.connection.open_bi().await.unwrap());
        request.stream.write_all(&bytes).await.unwrap();
        assert_eq!(refusal(&mut request).await, RefusalCode::MalformedTrack);
    });
}

#[test]
fn a_bad_setup_closes_the_session() {
    run(async |net| {
        for (option, value, code) in [
            (option::PATH, &b"no slash"[..], MalformedPath),
            (option::AUTHORITY, b"a/b", MalformedAuthority),
            (key::AUTHORIZATION_TOKEN, &[2, 0], ProtocolViolation),
        ] {
            let address = net.0.local_addr().unwrap();
            let (_endpoint, connection) =
                moqt_relay::client::dial(address, "localhost", &Trust::Anyone).await.unwrap();
            let session = Session::new(connection);
            let _control = session.send_setup(none().with_bytes(option, value)).await.unwrap();
            assert_eq!(close_code(&session.connection).await, code);
        }
    });
}

#[test]
fn padding_is_ignored() {
    run(async |net| {
        let (publisher, subscriber) = net.pair().await;
        let connection = &publisher.client.session.connection;
        let mut stream = connection.open_uni().await.unwrap();
        stream.write_all(&[0xF0, 0x13, 0x2B, 0x3E, 0x28]).await.unwrap();
        stream.write_all(&vec![0; 2 << 20]).await.unwrap();
        connection.send_datagram([0xF0, 0x13, 0x2B, 0x3E, 0x29, 0].as_slice().into()).unwrap();
        publisher.stream(header(0), [0]).await;
        subscriber.expect_stream(0, [0]).await;
    });
}

#[test]
fn a_request_that_is_given_up_half_written_is_not_bad_input() {
    run(async |net| {
        let client = net.client().await;
        client.session.connection.set_send_window(1000);
        let long = named("live", &"x".repeat(4000));
        assert!(smol::future::poll_once(client.subscribe(&long, none())).await.is_none());
        for _ in 0..2 {
            let mut request = client.subscribe(&long, none()).await.unwrap();
            assert_eq!(refusal(&mut request).await, RefusalCode::DoesNotExist);
        }
    });
}
