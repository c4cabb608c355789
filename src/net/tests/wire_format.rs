//! Frames captured from darkirc 0.5.1, addresses, and arbitrary input.

use std::fmt::Debug;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::support::*;
use crate::codec::{decode, encode};
use crate::net::frame::FrameReader;
use crate::net::metering::Meter;
use crate::net::wire::*;
use crate::net::*;

#[track_caller]
fn assert_captured<M: Message + PartialEq + Debug>(message: M, captured: &str) {
    let bytes = hex::decode(captured).unwrap();
    assert_eq!(Frame::new(&message).to_bytes(PUBLIC_MAGIC), bytes);
    let mut reader = FrameReader::new(&bytes[..], PUBLIC_MAGIC);
    let header = smol::block_on(reader.header()).unwrap();
    assert_eq!(header.command, M::NAME);
    assert_eq!(decode(smol::block_on(reader.take(header.len)).unwrap()), Ok(message));
}

#[test]
fn connection_frames_match_those_of_0_5_1() {
    assert_captured(
        Version { receiver: "tcp://127.0.0.1:56836".into(), ..version() },
        "fbe5c7b50776657273696f6e4400076461726b697263000000000000000005000000000000000100000000000\
         000000019d82d6b00000000157463703a2f2f3132372e302e302e313a3536383336000000",
    );
    assert_captured(
        verack(),
        "fbe5c7b50676657261636b220000000000000000050000000000000001000000000000000000076461726b697263",
    );
    let request = GetAddr { max: 8, schemes: vec!["tcp".into()] };
    assert_captured(request, "fbe5c7b5076765746164647209080000000103746370");
    assert_captured(Addr { addrs: Vec::new() }, "fbe5c7b504616464720100");
    assert_captured(Ping { nonce: 0x1234 }, "fbe5c7b50470696e67023412");
    assert_captured(Pong { nonce: 0x1234 }, "fbe5c7b504706f6e67023412");
}

#[test]
fn spellings_of_an_address_are_one_address() {
    for (spelling, canonical) in [
        ("tcp://h:1/", "tcp://h:1"),
        (" TCP+TLS://Example.ORG.:9600 ", "tcp+tls://example.org:9600"),
        ("tcp://0x7f.1:1", "tcp://127.0.0.1:1"),
        ("tcp://[::ffff:10.0.0.1]:1", "tcp://10.0.0.1:1"),
        ("socks5+tls://127.0.0.1:9050/h.onion:1/", "socks5+tls://127.0.0.1:9050/h.onion:1"),
    ] {
        assert_eq!(address(spelling).to_string(), canonical);
    }
    for bad in
        ["h:1", "tcp://h", "tcp://h:65536", "tls://h:1", "tcp://u@h:1", "tcp://h\t:1/x", "unix://p"]
    {
        assert!(bad.parse::<Address>().is_err(), "{bad}");
    }
}

#[test]
fn a_disguised_final_dot_cannot_hide_a_suffix() {
    for host in [".\u{ad}", "a.onion.\u{ad}", "a.onion%2e", "localhost。", "a..b"] {
        assert!(format!("tcp://{host}:1").parse::<Address>().is_err(), "{host}");
    }
}

#[test]
fn only_routable_hosts_are_public() {
    let is_public = |host: &str| address(&format!("tcp://{host}:1")).is_public();
    let private = "127.0.0.1 2130706433 10.1.1.1 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 \
                   0.0.0.0 224.0.0.1 [::1] [fe80::1] [fd00::1] [2002:7f00:1::] localhost nas nas.local";
    assert_eq!(private.split(' ').find(|host| is_public(host)), None);
    assert!(
        ["11.0.0.1", "[2a00::1]", "example.org", "abc.onion"].iter().all(|host| is_public(host))
    );
}

#[test]
fn a_meter_allows_a_burst_and_then_a_steady_rate() {
    let (mut meter, rate) = (Meter::default(), Metering::throttle(2, 1000));
    let mut pause_at = |ms| meter.charge(rate, 1, Duration::from_millis(ms)).as_millis();
    assert_eq!([0, 0, 0, 500, 9000, 9000, 9000].map(&mut pause_at), [0, 0, 500, 500, 0, 0, 500]);
    assert_eq!(meter.ready_ms(rate), 10_000);
    assert!(Meter::default().charge(Metering::NONE, u32::MAX, Duration::ZERO).is_zero());
}

/// Whatever decodes must encode to the same bytes.
fn is_canonical<M: Message>(bytes: &[u8]) -> bool {
    decode::<M>(bytes).ok().is_none_or(|message| encode(&message) == bytes)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default()
    })]

    #[test]
    fn frames_survive_any_segmentation(
        lengths in prop::collection::vec(prop_oneof![0..300usize, 0..70_000usize], 1..8),
        cut: prop::sample::Index,
    ) {
        let payloads: Vec<Vec<u8>> = lengths.iter().map(|n| (0..*n).map(|i| (i % 251) as u8).collect()).collect();
        let bytes: Vec<u8> = payloads.iter().flat_map(|p| Frame::raw("c", p).to_bytes(PUBLIC_MAGIC)).collect();
        let (first, second) = bytes.split_at(cut.index(bytes.len()));
        let mut reader = FrameReader::new(smol::io::AsyncReadExt::chain(first, second), PUBLIC_MAGIC);
        for payload in payloads {
            let header = smol::block_on(reader.header()).unwrap();
            prop_assert_eq!(smol::block_on(reader.take(header.len)).unwrap(), payload);
        }
        prop_assert!(matches!(smol::block_on(reader.header()), Err(NetError::Closed)));
    }

    #[test]
    fn damaged_messages_are_refused_or_read_exactly(at: prop::sample::Index, byte: u8, keep: prop::sample::Index) {
        let mut bytes = encode(&Version { features: vec![("f".into(), 1)], ..version() });
        *at.get_mut(&mut bytes) = byte;
        for bytes in [&bytes[..], &bytes[keep.index(bytes.len())..], &bytes[..keep.index(bytes.len())]] {
            prop_assert!(is_canonical::<Version>(bytes) && is_canonical::<Verack>(bytes));
            prop_assert!(is_canonical::<Addr>(bytes) && is_canonical::<GetAddr>(bytes));
        }
    }

    #[test]
    fn an_address_reads_back_as_itself(text in r"(tcp|tor\+tls|socks5)://[a-fx0-9.:\[\]%é]{1,9}:[0-9]{1,5}(/h:1)?") {
        if let Ok(parsed) = text.parse::<Address>() {
            prop_assert_eq!(parsed.to_string().parse(), Ok(parsed));
        }
    }
}
