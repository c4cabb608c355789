//! The code that two people compare.

use super::keys::PublicKey;

/// For each key. A forger has to match one key's digits, and gains nothing by choosing both keys.
const GROUPS: usize = 4;

/// The same from either end: eight groups of five digits.
pub(super) fn code(ours: &PublicKey, theirs: &PublicKey) -> String {
    let mut halves = vec![digits(ours), digits(theirs)];
    halves.sort();
    // A channel has one key.
    halves.dedup();
    halves.join(" ")
}

fn digits(key: &PublicKey) -> String {
    let hash = blake3::derive_key("darkirc verification code", &key.to_bytes());
    let (words, _) = hash.as_chunks();
    let group = |word: &[u8; 8]| format!("{:05}", u64::from_le_bytes(*word) % 100_000);
    words.iter().take(GROUPS).map(group).collect::<Vec<_>>().join(" ")
}
