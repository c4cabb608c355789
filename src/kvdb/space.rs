//! Keeps the last of the disk free, so that what has been taken on can still be recorded.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::StoreError;

/// New messages are refused below this much free space.
pub(super) const RESERVE_BYTES: u64 = 8 << 20;
/// All but removals are refused below this much.
const LAST_RESERVE_BYTES: u64 = 2 << 20;
/// How much may be written between two looks at the free space. That also lets a node start on what
/// is left of the reserve.
const UNCHECKED_BYTES: usize = 64 << 10;

pub(super) struct Space {
    directory: File,
    unchecked_bytes: AtomicUsize,
}

impl Space {
    pub fn of(directory: &Path) -> io::Result<Self> {
        Ok(Self { directory: File::open(directory)?, unchecked_bytes: 0.into() })
    }

    pub fn require(&self, bytes: u64) -> Result<(), StoreError> {
        let disk = rustix::fs::fstatvfs(&self.directory).map_err(io::Error::from)?;
        // Some file systems report no size at all.
        let is_full = disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < bytes;
        if is_full { Err(StoreError::Full) } else { Ok(()) }
    }

    /// Counts `bytes` as about to be written, unless they would come out of the last reserve.
    pub fn take(&self, bytes: usize) -> Result<(), StoreError> {
        let unchecked = self.unchecked_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if bytes > 0 && unchecked > UNCHECKED_BYTES {
            self.require(LAST_RESERVE_BYTES + bytes as u64)?;
            self.unchecked_bytes.store(0, Ordering::Relaxed);
        }
        Ok(())
    }
}
