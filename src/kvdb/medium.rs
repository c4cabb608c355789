//! What a log file is kept on: a real file, or one whose faults a test plays.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::io::Errno;

use crate::private_file;

const SECTOR_BYTES: u64 = 4 << 10;

pub(super) trait Medium: Send + Sync {
    fn len(&self) -> io::Result<u64>;

    /// Fills `buffer` from `offset` on, as far as there are bytes.
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    fn truncate(&self, len: u64) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;
}

/// Opens or creates a file that only its owner can read.
pub(super) fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

impl Medium for File {
    fn len(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match self.read_exact_at(buffer, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            Err(error) if error.raw_os_error() == Some(Errno::IO.raw_os_error()) => {
                read_around_bad_sectors(buffer, offset, |part, at| self.read_exact_at(part, at));
                Ok(())
            }
            result => result,
        }
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

/// Gives zeros for what cannot be read, which then counts as damage like any other.
pub(super) fn read_around_bad_sectors(
    mut buffer: &mut [u8],
    mut offset: u64,
    read: impl Fn(&mut [u8], u64) -> io::Result<()>,
) {
    while !buffer.is_empty() {
        let to_next_sector = (SECTOR_BYTES - offset % SECTOR_BYTES) as usize;
        let (part, rest) = buffer.split_at_mut(to_next_sector.min(buffer.len()));
        if read(part, offset).is_err() {
            part.fill(0);
        }
        (buffer, offset) = (rest, offset + part.len() as u64);
    }
}

/// A file that is opened for each use, since a year of hours has more than a process may keep open.
pub(super) struct ClosedFile {
    path: PathBuf,
    /// Its name is not synced yet.
    is_new: AtomicBool,
}

impl ClosedFile {
    pub fn new(path: PathBuf) -> Self {
        Self { is_new: AtomicBool::new(!path.exists()), path }
    }

    /// One that was removed comes back empty, with its directory, and what it had shows as damage.
    fn open(&self) -> io::Result<File> {
        match (open(&self.path), self.path.parent()) {
            (Err(error), Some(directory)) if error.kind() == io::ErrorKind::NotFound => {
                private_file::create_dir(directory)?;
                open(&self.path)
            }
            (opened, _) => opened,
        }
    }
}

impl Medium for ClosedFile {
    fn len(&self) -> io::Result<u64> {
        self.open()?.len()
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        Medium::read(&self.open()?, buffer, offset)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        Medium::write(&self.open()?, bytes, offset)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.open()?.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.open()?.sync_data()?;
        if let Some(directory) = self.path.parent().filter(|_| self.is_new.load(Ordering::Relaxed))
        {
            File::open(directory)?.sync_all()?;
            self.is_new.store(false, Ordering::Relaxed);
        }
        Ok(())
    }
}
