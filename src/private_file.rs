//! Files and directories that only their owner can read.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Creates `path` and whatever is missing above it.
pub fn create_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Writes `path` so that a crash leaves either all of the old contents or all of the new.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    create_dir(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
    let draft = Draft::beside(path)?;
    draft.file().write_all(contents)?;
    draft.finish()
}

/// A file that takes the place of another once it is whole. Dropping it before that removes it.
pub struct Draft {
    file: File,
    path: PathBuf,
    target: PathBuf,
}

impl Draft {
    /// An empty file that is to become `target`.
    pub fn beside(target: &Path) -> io::Result<Self> {
        if target.metadata().is_ok_and(|existing| !existing.is_file()) {
            // Renaming over something like /dev/null would destroy it.
            return Err(io::Error::other("it is not a regular file"));
        }
        let path = target.with_added_extension(format!("{:08x}.tmp", rand::random::<u32>()));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        Ok(Self { file, path, target: target.to_owned() })
    }

    /// What to write to.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Puts it in its place. That lasts once the directory is synced.
    pub fn finish(self) -> io::Result<()> {
        self.file.sync_data()?;
        fs::rename(&self.path, &self.target)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // It is gone already if the draft was finished.
        let _ = fs::remove_file(&self.path);
    }
}

/// Removes a file and overwrites what it held.
pub(crate) fn shred(path: &Path) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    fs::remove_file(path)?;
    wipe(&file)
}

/// Overwrites a removed file, as far as the file system does that in place. One that still has a
/// name is left alone: it belongs to a backup made with hard links.
pub(crate) fn wipe(mut file: &File) -> io::Result<()> {
    let metadata = file.metadata()?;
    if metadata.nlink() == 0 {
        io::copy(&mut io::repeat(0).take(metadata.len()), &mut file)?;
        file.sync_data()?;
    }
    Ok(())
}
