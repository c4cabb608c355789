//! What a log file is kept on: a real file, or one whose faults a test plays.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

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
}

impl Medium for ClosedFile {
    fn len(&self) -> io::Result<u64> {
        open(&self.path)?.len()
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        Medium::read(&open(&self.path)?, buffer, offset)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        Medium::write(&open(&self.path)?, bytes, offset)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        open(&self.path)?.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        open(&self.path)?.sync_data()?;
        if let Some(directory) = self.path.parent().filter(|_| self.is_new.load(Ordering::Relaxed))
        {
            File::open(directory)?.sync_all()?;
            self.is_new.store(false, Ordering::Relaxed);
        }
        Ok(())
    }
}
