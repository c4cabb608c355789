//! Every P2P payload, and the addresses inside them.

#![no_main]

use darkirc_core::codec::{decode, encode};
use darkirc_core::event_graph::DagId;
use darkirc_core::event_graph::proto::*;
use darkirc_core::net::wire::*;
use darkirc_core::net::{Address, Message};
use darkirc_fuzz::assert_canonical;

/// Tips are sorted when they are encoded, so only the second encoding must equal the first.
fn assert_stable<M: Message>(bytes: &[u8]) {
    if let Ok(once) = decode::<M>(bytes).map(|message| encode(&message)) {
        assert_eq!(decode::<M>(&once).map(|message| encode(&message)), Ok(once));
    }
}

fn check_text(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(address) = text.parse::<Address>()
        && address.scheme().is_shared()
    {
        assert_eq!(address.to_string().parse(), Ok(address));
    }
    if let Ok(dag) = text.parse::<DagId>() {
        assert_eq!(dag.to_string().parse().ok(), Some(dag));
    }
}

const CHECKS: &[fn(&[u8])] = &[
    assert_canonical::<Version>,
    assert_canonical::<Verack>,
    assert_canonical::<Ping>,
    assert_canonical::<Pong>,
    assert_canonical::<GetAddr>,
    assert_canonical::<Addr>,
    assert_canonical::<EventPut>,
    assert_canonical::<StaticPut>,
    assert_canonical::<TipReq>,
    assert_stable::<TipRep>,
    assert_stable::<HeaderReq>,
    assert_canonical::<HeaderRep>,
    assert_canonical::<EventReq>,
    assert_canonical::<EventRep>,
    assert_canonical::<RangeReq>,
    assert_canonical::<RangeRep>,
    check_text,
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| CHECKS.iter().for_each(|check| check(bytes)));
