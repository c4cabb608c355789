use proptest::prelude::*;

use super::record::RecordError;
use super::*;

type Sample = (Vec<(String, u32)>, (Option<u64>, (bool, Vec<u8>)));

#[test]
fn a_claimed_length_must_be_present() {
    let four_gibibytes = [0xFE, 0xFF, 0xFF, 0xFF, 0xFF];
    assert_eq!(decode::<Vec<u64>>(&four_gibibytes), Err(DecodeError::Truncated));
    assert_eq!(decode::<String>(&[0xFF; 9]), Err(DecodeError::Truncated));
}

#[test]
fn only_the_canonical_encoding_is_read() {
    assert!(matches!(decode::<bool>(&[2]), Err(DecodeError::Invalid(_))));
    assert!(matches!(decode::<String>(&[0xFD, 1, 0, b'a']), Err(DecodeError::Invalid(_))));
    assert_eq!(decode::<u8>(&[1, 2]), Err(DecodeError::Trailing(1)));
}

#[test]
fn a_record_is_refused_unless_whole_and_of_our_version() {
    let bytes = record::encode(1, &"text");
    assert_eq!(record::decode::<String>(1, &bytes).unwrap(), "text");
    assert_eq!(record::decode::<String>(0, &bytes), Err(RecordError::Version(1)));
    let huge = [1, 253, 0, 0, 0, 0, 0, 1, 0, 0];
    for damaged in [&[][..], &bytes[..3], &[&bytes[..], &[0]].concat(), &huge] {
        assert!(matches!(record::decode::<String>(1, damaged), Err(RecordError::Damaged(_))));
    }
}

proptest! {
    #[test]
    fn reads_what_darkfi_serial_writes(value: Sample) {
        prop_assert_eq!(decode::<Sample>(&encode(&value)), Ok(value));
    }
}
