//! Checksums of what is in sled's trees, whatever its files look like.
//!
//! A file that is damaged while sled has it open gets a digest like any other. At its next start sled
//! then drops what it cannot read, and only these show that.

use std::collections::BTreeMap;

/// Of some entries, in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(super) struct Sum {
    /// The size of their keys and values.
    pub bytes: u64,
    checksums: u64,
}

impl Sum {
    pub fn of(key: &[u8], value: &[u8]) -> Self {
        Self::of_one(key.len() + value.len(), Self::checksum(key, value))
    }

    pub fn of_one(bytes: usize, checksum: u32) -> Self {
        Self { bytes: bytes as u64, checksums: checksum.into() }
    }

    pub fn checksum(key: &[u8], value: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(key.len() as u32);
        hasher.update(key);
        hasher.update(value);
        hasher.finalize()
    }

    pub fn add(&mut self, other: Self) {
        self.bytes = self.bytes.wrapping_add(other.bytes);
        self.checksums = self.checksums.wrapping_add(other.checksums);
    }

    pub fn remove(&mut self, other: Self) {
        self.bytes = self.bytes.wrapping_sub(other.bytes);
        self.checksums = self.checksums.wrapping_sub(other.checksums);
    }
}

/// One for each tree.
#[derive(Clone, Default, bincode::Encode, bincode::Decode)]
pub(super) struct Sums(pub BTreeMap<String, Sum>);

impl Sums {
    pub fn total(&self) -> Sum {
        let mut total = Sum::default();
        self.0.values().for_each(|&sum| total.add(sum));
        total
    }
}
