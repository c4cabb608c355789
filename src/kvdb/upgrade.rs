//! Brings a datastore of an earlier format up to date.
//!
//! Format 1 is not sealed. sled keeps old values in its files, so the database is copied and the old files are destroyed.
//! The name of the copy's directory says how far that has come, and a crash can be at any point.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use log::info;

use super::base::{self, Base};
use super::damage::DamageReport;
use super::database::Database;
use super::key_file::KeyFile;
use super::recovery::Recovery;
use super::sealed::Sealed;
use super::{Batch, EventStore, Store, StoreError, Transaction, Urgency, redo};
use crate::private_file;

/// The copy is being made, and the old database is whole.
pub(super) const COPYING: &str = "darkirc_upgrade_copying";
/// The copy is whole, and the old files are being destroyed.
pub(super) const COPIED: &str = "darkirc_upgrade_copied";
/// The copy's files are being moved into their place.
pub(super) const MOVING: &str = "darkirc_upgrade_moving";

const PAGE_ENTRIES: usize = 256;
/// Where formats 1 and 2 kept events, by their numbers in the journal.
const EVENT_TREE: &str = "darkirc_events";

/// Every tree of format 1 but that of the version. Any other is darkirc 0.5.1's, and stays as it is.
const TREES: [&str; 14] = [
    EVENT_TREE,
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

pub(super) fn is_needed(old: &Base) -> bool {
    old.tree_names().iter().any(|tree| TREES.contains(&tree.as_str()))
}

/// Makes the sealed copy, and closes both databases.
pub(super) fn copy(
    old: Base,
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
        base::await_release(directory)?;
    }
    Ok(advance(path, COPYING, COPIED)?)
}

fn fill(
    draft: &Path,
    old: &Base,
    cache_bytes: u64,
    passphrase: Option<&str>,
) -> Result<(), StoreError> {
    let keys = KeyFile::create(draft, passphrase)?;
    let report = DamageReport::open(draft);
    let recovery = Recovery { path: draft, cache_bytes, report: &report };
    let recovered = recovery.start_log(recovery.open_alone()?)?;
    let new = Sealed::new(Database::start(recovered, draft, cache_bytes, report)?, keys);
    for tree in old.tree_names() {
        let store: &dyn Store = if TREES.contains(&tree.as_str()) { &new } else { &new.database };
        store.write(&tree, Batch::default())?;
        for entry in old.range(&tree, &[]) {
            let (key, value) = entry?;
            store.write(&tree, Batch::default().put(key, value))?;
        }
    }
    new.database.raise_format()
}

/// Moves the events of formats 1 and 2 from their tree into files.
pub(super) fn move_events(sealed: &Sealed, files: &dyn EventStore) -> Result<(), StoreError> {
    let mut from = Vec::new();
    loop {
        let page = sealed.scan(EVENT_TREE, &from, PAGE_ENTRIES)?;
        let Some((last, _)) = page.last() else { return Ok(()) };
        from = [last.as_slice(), &[0]].concat();
        let mut removal = Batch::default();
        for (key, value) in page {
            if let Some((dag, number)) = place_of(&key, &value)
                && files.last_number(dag) < Some(number)
            {
                files.append(dag, number, value)?;
            }
            removal = removal.remove(key);
        }
        sealed.database.copies().committer.sync()?;
        let removal = Transaction::default().with(EVENT_TREE, removal);
        sealed.commit(removal.erasing(EVENT_TREE, Urgency::Now))?;
    }
}

/// The DAG and the number of an event, whose record starts with a version and its hour, if it has one.
fn place_of(key: &[u8], value: &[u8]) -> Option<(u64, u64)> {
    let dag = match value {
        [1, 0, hour @ ..] => bincode::decode_from_slice(hour, bincode::config::standard()).ok()?.0,
        [1, 1, ..] => u64::MAX,
        _ => return None,
    };
    Some((dag, u64::from_be_bytes(key.try_into().ok()?)))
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
    let redo = Some(path.join(redo::FILE_NAME)).filter(|file| file.exists());
    for file in base::files(path)?.into_iter().chain(redo) {
        private_file::shred(&file)?;
    }
    File::open(path)?.sync_all()
}
