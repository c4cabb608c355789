//! Puts a restored datastore and the files that go with it in their places: all of them, or none.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use darkirc_core::private_file;
use zeroize::Zeroizing;

const OCCUPIED: &str = "it is not empty, and a restore overwrites no datastore. Move it away, or \
                        name another directory with --datastore";

/// Dropping this before it is finished removes all that it has written.
pub(super) struct Placing {
    /// The datastore's path as the config has it, and with links followed.
    named: PathBuf,
    target: PathBuf,
    draft: PathBuf,
    /// The files that were written outside the draft.
    others: Vec<PathBuf>,
    is_finished: bool,
    /// Held until the datastore is in its place.
    _lock: File,
}

/// Fails unless a datastore can be put at `path` without destroying anything.
pub(super) fn check_vacant(path: &Path) -> io::Result<()> {
    match fs::read_dir(path).map(|mut entries| entries.next()) {
        Ok(Some(_)) => Err(io::Error::other(OCCUPIED)),
        Err(why) if why.kind() != io::ErrorKind::NotFound || path.is_symlink() => Err(why),
        _ => Ok(()),
    }
}

impl Placing {
    /// Makes an empty directory beside the place of the `datastore`.
    pub fn begin(datastore: &Path) -> io::Result<Self> {
        check_vacant(datastore)?;
        let named = std::path::absolute(datastore)?;
        let target = named.canonicalize().unwrap_or_else(|_| named.components().collect());
        let draft = target.with_added_extension("darkirc-restoring");
        let unwritable = |why| io::Error::other(format!("can't make {}: {why}", draft.display()));
        // What a restore that was killed has left.
        if draft != target && draft.exists() {
            let _lock = lock(&draft)?;
            fs::remove_dir_all(&draft)?;
        }
        private_file::create_dir(target.parent().unwrap_or(&target)).map_err(unwritable)?;
        fs::DirBuilder::new().mode(0o700).create(&draft).map_err(unwritable)?;
        let _lock = lock(&draft)?;
        Ok(Self { named, target, draft, others: Vec::new(), is_finished: false, _lock })
    }

    /// Where to make the datastore.
    pub fn draft(&self) -> &Path {
        &self.draft
    }

    /// Writes a file to `path`, or beside another that is there. Returns where it then is.
    pub fn add(&mut self, path: &Path, contents: &[u8]) -> io::Result<PathBuf> {
        let (mut place, mut number) = (path.to_owned(), 0_u32);
        loop {
            let absolute = std::path::absolute(&place)?;
            let inside = absolute.strip_prefix(&self.named).or(absolute.strip_prefix(&self.target));
            let file = inside.map_or_else(|_| absolute.clone(), |inside| self.draft.join(inside));
            match file.symlink_metadata() {
                Ok(_) if has_contents(&file, contents) => return Ok(place),
                Ok(_) => {}
                Err(why) if why.kind() != io::ErrorKind::NotFound => return Err(why),
                Err(_) => {
                    private_file::replace(&file, contents)?;
                    self.others.push(file.clone());
                    return sync_parent(&file).map(|()| place);
                }
            }
            number = number.saturating_add(1);
            place = path.with_added_extension(match number {
                1 => "restored".into(),
                _ => format!("restored-{number}"),
            });
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        fs::rename(&self.draft, &self.target).map_err(|why| match why.kind() {
            io::ErrorKind::DirectoryNotEmpty => io::Error::other(OCCUPIED),
            io::ErrorKind::ResourceBusy | io::ErrorKind::CrossesDevices => {
                io::Error::other("it is a mount point. Name a directory in it with --datastore")
            }
            _ => why,
        })?;
        self.is_finished = true;
        sync_parent(&self.target)
    }
}

impl Drop for Placing {
    fn drop(&mut self) {
        if !self.is_finished {
            self.others.iter().for_each(|file| drop(fs::remove_file(file)));
            let _ = fs::remove_dir_all(&self.draft);
        }
    }
}

fn lock(directory: &Path) -> io::Result<File> {
    let directory = File::open(directory)?;
    match directory.try_lock() {
        Ok(()) => Ok(directory),
        Err(TryLockError::WouldBlock) => Err(io::Error::other("another restore is making it")),
        Err(TryLockError::Error(why)) => Err(why),
    }
}

fn has_contents(path: &Path, contents: &[u8]) -> bool {
    let mut found = Zeroizing::new(Vec::new());
    path.metadata().is_ok_and(|file| file.is_file() && file.len() == contents.len() as u64)
        && File::open(path).and_then(|mut file| file.read_to_end(&mut found)).is_ok()
        && *found == contents
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
