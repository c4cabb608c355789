//! The name that a message has on its author's node.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

/// Short enough to type.
const MSGID_RADIX: u32 = 36;

/// Names a message across all its generations. Ids rise, are never reused, and stay on this node.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, bincode::Encode, bincode::Decode,
)]
pub struct MsgId(pub u64);

impl fmt::Display for MsgId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let radix = u64::from(MSGID_RADIX);
        let rests =
            std::iter::successors(Some(self.0), |rest| Some(rest / radix).filter(|&rest| rest > 0));
        let digits: Vec<_> =
            rests.filter_map(|rest| char::from_digit((rest % radix) as u32, MSGID_RADIX)).collect();
        f.write_str(&digits.iter().rev().collect::<String>())
    }
}

impl FromStr for MsgId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u64::from_str_radix(text, MSGID_RADIX).map(Self)
    }
}

impl serde::Serialize for MsgId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
