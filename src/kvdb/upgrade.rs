//! Turns a datastore of format 1, which is not sealed, into a sealed one.
//!
//! sled keeps old values in its files, so the database is copied and the old files are destroyed.
//! The name of the copy's directory says how far that has come, and a crash can be at any point.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use log::info;

use super::database::{Database, REDO_FILE};
use super::key_file::KeyFile;
use super::sealed::Sealed;
use super::{Batch, Store, StoreError};
use crate::private_file;

/// The copy is being made, and the old database is whole.
pub(super) const COPYING: &str = "darkirc_upgrade_copying";
/// The copy is whole, and the old files are being destroyed.
pub(super) const COPIED: &str = "darkirc_upgrade_copied";
/// The copy's files are being moved into their place.
pub(super) const MOVING: &str = "darkirc_upgrade_moving";

const PAGE_ENTRIES: usize = 256;

/// Every tree of format 1 but that of the version. Any other is darkirc 0.5.1's, and stays as it is.
const TREES: [&str; 14] = [
    "darkirc_events",
    "darkirc_events_state",
    "darkirc_exposure",
    "darkirc_imported",
    "darkirc_irc_cursors",
    "darkirc_irc_read",
    "darkirc_irc_repeats",
    "darkirc_irc_sealed",
    "darkirc_notices",
    "darkirc_outbound",
    "darkirc_outbound_state",
    "darkirc_rln_identities",
    "darkirc_rln_slashes",
    "darkirc_rln_slots",
];

pub(super) fn is_needed(database: &Database) -> bool {
    TREES.iter().any(|tree| database.has_tree(tree))
}

/// Makes the sealed copy, and closes both databases.
pub(super) fn copy(
    old: Database,
    path: &Path,
    cache_bytes: u64,
    passphrase: Option<&str>,
) -> Result<(), StoreError> {
    info!("Sealing the datastore, once. Earlier releases will not open it afterwards");
    let draft = path.join(COPYING);
    if draft.exists() {
        fs::remove_dir_all(&draft)?;
    }
    private_file::create_dir(&draft)?;
    if let Err(error) = fill(&draft, &old, cache_bytes, passphrase) {
        // The disk may be full, and the earlier release can still use the old database.
        let _ = fs::remove_dir_all(&draft);
        return Err(error);
    }
    drop(old);
    for directory in [path, &draft] {
        // sled lets go of its files a moment after it is dropped.
        File::open(directory.join("db"))?.lock()?;
    }
    Ok(advance(path, COPYING, COPIED)?)
}

fn fill(
    draft: &Path,
    old: &Database,
    cache_bytes: u64,
    passphrase: Option<&str>,
) -> Result<(), StoreError> {
    let keys = KeyFile::create(draft, passphrase)?;
    let new = Sealed::new(Database::open(draft, cache_bytes)?, keys);
    new.database.copy_from(old, &TREES)?;
    for tree in TREES {
        let mut from = Vec::new();
        loop {
            let page = old.scan(tree, &from, PAGE_ENTRIES)?;
            let Some((last, _)) = page.last() else { break };
            from = [last.as_slice(), &[0]].concat();
            new.write(tree, page.into_iter().fold(Batch::default(), |it, (k, v)| it.put(k, v)))?;
        }
    }
    new.database.raise_format()
}

/// Puts a whole copy in the place of the old database, if there is one.
pub(super) fn finish(path: &Path) -> io::Result<()> {
    if path.join(COPIED).exists() {
        destroy_database(path)?;
        advance(path, COPIED, MOVING)?;
    }
    let moving = path.join(MOVING);
    if moving.exists() {
        for entry in fs::read_dir(&moving)? {
            let entry = entry?;
            fs::rename(entry.path(), path.join(entry.file_name()))?;
        }
        File::open(path)?.sync_all()?;
        fs::remove_dir(moving)?;
    }
    Ok(())
}

fn advance(path: &Path, from: &str, to: &str) -> io::Result<()> {
    fs::rename(path.join(from), path.join(to))?;
    File::open(path)?.sync_all()
}

/// Other files in the directory, such as the host list, stay.
fn destroy_database(path: &Path) -> io::Result<()> {
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        match entry.file_name().to_str().unwrap_or_default() {
            "blobs" => {
                for blob in fs::read_dir(entry.path())? {
                    private_file::shred(&blob?.path())?;
                }
                fs::remove_dir(entry.path())?;
            }
            "conf" | "db" | REDO_FILE => private_file::shred(&entry.path())?,
            name if name.starts_with("snap.") => private_file::shred(&entry.path())?,
            _ => {}
        }
    }
    File::open(path)?.sync_all()
}
