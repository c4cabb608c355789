//! What was found damaged, and what that has cost. It stays on disk until the user has been told.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use log::warn;
use parking_lot::Mutex;

use crate::codec::record;
use crate::private_file;

const FILE_NAME: &str = "darkirc_damage_report";
const VERSION: u8 = 3;
/// The directory in the datastore that damaged files are moved to.
pub const DAMAGED_DIRECTORY: &str = "damaged";
/// A disk that keeps failing must not be filled with its own damage.
const KEPT_FINDINGS: usize = 3;

/// Damage that the store has found, and has repaired as far as it could.
#[derive(Clone, Debug, Default, PartialEq, Eq, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub struct Damage {
    /// The files that were damaged or missing.
    pub files: BTreeSet<String>,
    /// Whether some of them are kept in [`DAMAGED_DIRECTORY`].
    pub is_kept_aside: bool,
    /// Writes to trees from this time on may be lost: milliseconds since 1970, or 0 for any.
    pub lost_since_ms: Option<u64>,
    /// The trees that may have lost writes, which is all that were ever written to.
    pub doubted_trees: BTreeSet<String>,
    /// The DAGs that have lost events: the start of each hour, and `u64::MAX` for the static one.
    pub lost_events: BTreeSet<u64>,
    /// Whether some of it was met while running, and is repaired only by the next start.
    pub needs_restart: bool,
    /// Whether the user has been told. If so, the next start knows nothing of it.
    pub is_told: bool,
}

impl Damage {
    pub(super) fn in_file(name: &str) -> Self {
        Self { files: [name.to_owned()].into(), ..Self::default() }
    }

    pub(super) fn losing(self, lost_since_ms: Option<u64>) -> Self {
        Self { lost_since_ms, ..self }
    }

    pub(super) fn unmended(self) -> Self {
        Self { needs_restart: true, ..self }
    }

    fn add(&mut self, other: Self) {
        self.files.extend(other.files);
        self.is_kept_aside |= other.is_kept_aside;
        self.needs_restart |= other.needs_restart;
        self.doubted_trees.extend(other.doubted_trees);
        self.lost_events.extend(other.lost_events);
        self.lost_since_ms = self.lost_since_ms.into_iter().chain(other.lost_since_ms).min();
    }
}

pub(super) struct DamageReport {
    directory: PathBuf,
    /// Where this run puts damaged files.
    aside: PathBuf,
    found: Mutex<Option<Damage>>,
}

impl DamageReport {
    pub fn open(directory: &Path) -> Self {
        // One that cannot be read may have told of anything.
        let unknown = |_| Damage::in_file(FILE_NAME).losing(Some(0));
        let found = fs::read(directory.join(FILE_NAME)).ok();
        let found = found.map(|bytes| record::decode(VERSION, &bytes).unwrap_or_else(unknown));
        let aside = directory.join(DAMAGED_DIRECTORY).join(now_ms().to_string());
        Self { directory: directory.to_owned(), aside, found: Mutex::new(found) }
    }

    /// To be called before the repair, which removes the signs.
    pub fn note(&self, damage: Damage) {
        let found = &mut *self.found.lock();
        let mut all = found.clone().unwrap_or_default();
        all.add(damage);
        if Some(&all) != found.as_ref() {
            all.is_told = false;
            let bytes = record::encode(VERSION, found.insert(all));
            if let Err(error) = private_file::replace(&self.directory.join(FILE_NAME), &bytes) {
                warn!("Cannot record that the datastore is damaged: {error}");
            }
        }
    }

    pub fn get(&self) -> Option<Damage> {
        self.found.lock().clone()
    }

    /// The start has repaired all that has been noted.
    pub fn note_mended(&self) {
        if let Some(found) = &mut *self.found.lock() {
            found.needs_restart = false;
        }
    }

    pub fn note_told(&self, told: &Damage) {
        if let Some(found) = self.found.lock().as_mut().filter(|found| *found == told) {
            found.is_told = true;
            // If this fails, the user is told again.
            let _ = fs::remove_file(self.directory.join(FILE_NAME));
        }
    }

    /// Gives a damaged file a second name, under which it stays when it is replaced or removed.
    pub fn keep_aside(&self, file: &Path) {
        if file.metadata().is_ok_and(|file| file.len() > 0) {
            match self.link(file) {
                Ok(()) => self.note(Damage { is_kept_aside: true, ..Damage::default() }),
                Err(error) => {
                    warn!("Cannot keep the damaged file {} aside: {error}", file.display())
                }
            }
        }
    }

    fn link(&self, file: &Path) -> io::Result<()> {
        let Some(name) = file.file_name() else { return Ok(()) };
        private_file::create_dir(&self.aside)?;
        let findings = fs::read_dir(self.directory.join(DAMAGED_DIRECTORY))?;
        let mut findings: Vec<_> = findings.flatten().map(|entry| entry.path()).collect();
        findings.retain(|finding| *finding != self.aside);
        findings.sort();
        for old in findings.iter().rev().skip(KEPT_FINDINGS - 1) {
            fs::remove_dir_all(old)?;
        }
        let kept = self.aside.join(name);
        if kept.exists() {
            Ok(())
        } else {
            fs::hard_link(file, &kept).or_else(|_| copy(file, &kept))
        }
    }
}

/// For a file system that has no links.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::copy(from, to).map(drop)
}

/// The time by which a loss is dated.
pub(super) fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
