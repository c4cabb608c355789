//! The file that holds long values for sled, which gets a *reference* in the place of each.
//!
//! sled's cache does not bound its memory. It evicts only after 64 uses of one of its 256 parts, so a
//! scan leaves up to 16,384 pages in memory, and it takes a page of over 128 KiB for a few bytes.
//! So its pages must be small. The file only grows, until sled is made anew.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::sums::Sum;
use super::{StoreError, medium};

pub(super) const FILE_NAME: &str = "darkirc_values";
/// Starts the name of each sealed tree. Only those have references, since earlier releases read the others.
pub(super) const SEALED_PREFIX: &str = "sealed ";
const LONGEST_IN_SLED: usize = 128;
/// Its length tells a reference from a value, since sealing alone adds more.
const REFERENCE_BYTES: usize = 16;

struct Reference {
    offset: u64,
    len: u32,
    /// Of the key and the value.
    checksum: u32,
}

impl Reference {
    /// `None` if what sled has `stored` is the value itself.
    fn decode(tree: &str, stored: &[u8]) -> Option<Self> {
        let bytes: [u8; REFERENCE_BYTES] = stored.try_into().ok()?;
        let bits = tree.starts_with(SEALED_PREFIX).then_some(u128::from_be_bytes(bytes))?;
        Some(Self { offset: (bits >> 64) as u64, len: (bits >> 32) as u32, checksum: bits as u32 })
    }

    fn encode(&self) -> [u8; REFERENCE_BYTES] {
        let bits = u128::from(self.offset) << 64 | u128::from(self.len) << 32;
        (bits | u128::from(self.checksum)).to_be_bytes()
    }
}

/// The sum of an entry, from what sled has `stored` for it.
pub(super) fn sum(tree: &str, key: &[u8], stored: &[u8]) -> Sum {
    match Reference::decode(tree, stored) {
        Some(it) => Sum::of_one(key.len() + it.len as usize, it.checksum),
        None => Sum::of(key, stored),
    }
}

/// One thread may write while others read.
pub(super) struct Values {
    path: PathBuf,
    /// It is made for the first long value.
    file: OnceLock<File>,
    len: AtomicU64,
    synced_len: AtomicU64,
}

impl Values {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let path = directory.join(FILE_NAME);
        let (file, len) = match path.metadata() {
            Ok(found) => (medium::open(&path)?.into(), found.len()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => (OnceLock::new(), 0),
            Err(error) => return Err(error),
        };
        Ok(Self { path, file, len: len.into(), synced_len: len.into() })
    }

    /// Returns what sled is to store for this value.
    pub fn put(&self, tree: &str, key: &[u8], value: &[u8]) -> io::Result<Vec<u8>> {
        let fits = value.len() <= LONGEST_IN_SLED && value.len() != REFERENCE_BYTES;
        if fits || !tree.starts_with(SEALED_PREFIX) {
            return Ok(value.to_vec());
        }
        let file = match self.file.get() {
            Some(file) => file,
            None => medium::open(&self.path).map(|file| self.file.get_or_init(|| file))?,
        };
        let len = u32::try_from(value.len()).map_err(io::Error::other)?;
        let offset = self.len.fetch_add(len.into(), Ordering::AcqRel);
        file.write_all_at(value, offset)?;
        Ok(Reference { offset, len, checksum: Sum::checksum(key, value) }.encode().into())
    }

    /// The value for which sled has `stored` this.
    pub fn get(&self, tree: &str, key: &[u8], stored: &[u8]) -> Result<Vec<u8>, StoreError> {
        let Some(Reference { offset, len, checksum }) = Reference::decode(tree, stored) else {
            return Ok(stored.to_vec());
        };
        let damaged = || StoreError::Failed(format!("its file {FILE_NAME} is damaged"));
        let is_within = offset.saturating_add(len.into()) <= self.len.load(Ordering::Acquire);
        let file = self.file.get().filter(|_| is_within).ok_or_else(damaged)?;
        let mut value = vec![0; len as usize];
        file.read_exact_at(&mut value, offset)?;
        if Sum::checksum(key, &value) == checksum { Ok(value) } else { Err(damaged()) }
    }

    pub fn sync(&self) -> io::Result<()> {
        let len = self.len.load(Ordering::Acquire);
        if let Some(file) = self.file.get()
            && self.synced_len.load(Ordering::Acquire) < len
        {
            file.sync_data()?;
            self.synced_len.store(len, Ordering::Release);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sync_that_failed_is_not_taken_as_done() {
        let home = tempfile::tempdir().unwrap();
        let values = Values::open(home.path()).unwrap();
        // It takes writes, and can't be synced.
        values.file.set(File::options().write(true).open("/dev/null").unwrap()).unwrap();
        values.put(SEALED_PREFIX, b"key", &[0; 200]).unwrap();
        assert!(values.sync().is_err());
        assert!(values.sync().is_err());
    }
}
