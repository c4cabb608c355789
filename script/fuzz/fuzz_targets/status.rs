//! A status is an id and one of six endings, and nothing else is.

#![no_main]

use darkirc_core::codec::decode;
use darkirc_core::event_graph::proto::EventPutStatus;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let valid = matches!(bytes.get(32..), Some([0, 0..=1] | [1, 0..=3]));
    assert_eq!(decode::<EventPutStatus>(bytes).is_ok(), valid);
    darkirc_fuzz::assert_canonical::<EventPutStatus>(bytes);
});
