//! Files and directories that only their owner can read.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// Creates `path` and whatever is missing above it.
pub fn create_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Writes `path` so that a crash leaves either all of the old contents or all of the new.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        // Renaming over something like /dev/null would destroy it.
        return Err(io::Error::other("it is not a regular file"));
    }
    create_dir(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
    let draft = path.with_added_extension(format!("{:08x}.tmp", rand::random::<u32>()));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let written = file.write_all(contents).and_then(|()| file.sync_data());
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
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
