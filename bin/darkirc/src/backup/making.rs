//! `darkirc backup`.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use darkirc_core::kvdb::{SledStore, StoreError};
use darkirc_core::private_file::Draft;

use super::archive::{self, Contents, Kind, MAX_PART_BYTES};
use super::encryption::{self, Locked};
use super::paths::{Options, about, load, onion_key_name};
use super::socket;
use crate::cli::Arguments;
use crate::config::{Config, Source};
use crate::node::StartError;
use crate::passphrase;

pub(super) fn run(
    options: &Options,
    arguments: &Arguments,
    source: &Source,
) -> Result<Vec<String>, Box<dyn Error>> {
    let (config, datastore_passphrase) = load(arguments, source)?;
    check_datastore(&config.datastore).map_err(|why| in_store(&config, why))?;
    let target = resolve(&options.file, &config.datastore).map_err(about(&options.file))?;
    let stays = |why| format!("{} exists, and is left alone: {why}", options.file.display());
    let earlier = target.metadata().is_ok_and(|file| file.len() > 0).then(|| Locked::open(&target));
    let earlier = earlier.transpose().map_err(stays)?;

    let passphrase = passphrase::of_backup(options.passphrase_file.as_deref(), true)?;
    // Only what is inside shows that it is a backup, and not another file that age has made.
    earlier.map(|file| file.unlock(&passphrase)).transpose().map_err(stays)?;

    let unwritable = about(&options.file);
    let draft = Draft::beside(&target).map_err(&unwritable)?;
    let mut output = encryption::encrypt(draft.file(), &passphrase).map_err(&unwritable)?;
    let mut put =
        |kind, contents: &[u8]| archive::write(&mut output, kind, contents).map_err(&unwritable);
    let has_config = source.path.exists();
    if has_config {
        put(Kind::Config, &read(&source.path, &[])?)?;
    }
    let onion_keys = onion_keys(&config)?;
    onion_keys.iter().try_for_each(|key| put(Kind::OnionKey, key))?;
    let put_piece = |piece: &[u8]| put(Kind::Piece, piece);
    match socket::connect(&config.datastore) {
        Some(node) => copy_from_node(node, &config, put_piece)?,
        None => copy_from_disk(&config, datastore_passphrase.as_deref(), put_piece)?,
    }
    put(Kind::End, &[])?;
    output.finish().and_then(|mut file| file.flush()).map_err(&unwritable)?;
    draft.finish().map_err(&unwritable)?;
    File::open(target.parent().unwrap_or(&target))
        .and_then(|it| it.sync_all())
        .map_err(&unwritable)?;

    let mut held = vec![format!("the datastore {}", config.datastore.display())];
    held.extend(has_config.then(|| "the config".into()));
    held.extend((!onion_keys.is_empty()).then(|| "the onion keys".into()));
    Ok(vec![
        format!("Wrote {}, with {}.", options.file.display(), held.join(", and ")),
        "Whoever has it and its passphrase can read your history and write as you.".into(),
    ])
}

fn in_store(config: &Config, why: StoreError) -> StartError {
    StartError::Store(config.datastore.display().to_string(), why)
}

fn check_datastore(path: &Path) -> Result<(), StoreError> {
    let problem = match fs::read_dir(path) {
        Err(why) if why.kind() == io::ErrorKind::PermissionDenied => {
            "only its owner can back it up"
        }
        _ if !SledStore::exists(path) => "there is no datastore to back up",
        _ if SledStore::is_outdated(path) => {
            "it is of an earlier release, which could not use it after a backup. Copy the directory \
             while the node is stopped, or start this release on it first"
        }
        _ => return Ok(()),
    };
    Err(StoreError::Failed(problem.into()))
}

/// The file that `path` leads to, so that a link is kept.
fn resolve(path: &Path, datastore: &Path) -> io::Result<PathBuf> {
    let target = match (path.canonicalize(), path.file_name()) {
        (Err(why), Some(name)) if why.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
            let directory = path.parent().filter(|it| !it.as_os_str().is_empty());
            directory.unwrap_or(Path::new(".")).canonicalize()?.join(name)
        }
        (found, _) => found?,
    };
    if target.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    } else if target.starts_with(datastore.canonicalize()?) {
        return Err(io::Error::other("it is inside the datastore, and would be lost with that"));
    }
    Ok(target)
}

/// A file's contents after `prefix`. If that is too long for a part, so is what this returns.
fn read(path: &Path, prefix: &[u8]) -> Result<Contents, String> {
    let (mut contents, limit) = (Contents::new(prefix.into()), u64::from(MAX_PART_BYTES));
    let file = File::open(path).map_err(about(path))?;
    file.take(limit.saturating_add(1)).read_to_end(&mut contents).map_err(about(path))?;
    Ok(contents)
}

fn onion_keys(config: &Config) -> Result<Vec<Contents>, String> {
    let Some(directory) = config.net.p2p_datastore.as_ref().filter(|it| it.exists()) else {
        return Ok(Vec::new());
    };
    let mut keys = Vec::new();
    for entry in fs::read_dir(directory).map_err(about(directory))? {
        let entry = entry.map_err(about(directory))?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let port = name.trim_matches(|it: char| !it.is_ascii_digit()).parse().ok();
        if let Some(port) = port.filter(|&port| onion_key_name(port) == name) {
            keys.push(read(&entry.path(), &port.to_le_bytes())?);
        }
    }
    Ok(keys)
}

fn copy_from_node(
    mut node: impl Read,
    config: &Config,
    mut put: impl FnMut(&[u8]) -> Result<(), String>,
) -> Result<(), Box<dyn Error>> {
    loop {
        let why = match archive::read(&mut node) {
            Ok((Kind::Piece, piece)) => {
                put(&piece)?;
                continue;
            }
            Ok((Kind::End, _)) => return Ok(()),
            Ok((_, why)) => String::from_utf8_lossy(&why).into_owned(),
            Err(_) => "its node stopped before the backup was whole. Try again".into(),
        };
        return Err(in_store(config, StoreError::Failed(why)).into());
    }
}

fn copy_from_disk(
    config: &Config,
    passphrase_file: Option<&Path>,
    mut put: impl FnMut(&[u8]) -> Result<(), String>,
) -> Result<(), Box<dyn Error>> {
    let store = open(config, passphrase_file).map_err(|why| in_store(config, why))?;
    // Kept apart, or the datastore would be blamed for it.
    let mut unwritten = None;
    let copied = store.snapshot(|| true).and_then(|snapshot| {
        snapshot.read(|piece| {
            put(piece).map_err(|why| StoreError::Failed(unwritten.insert(why).clone()))
        })
    });
    match unwritten {
        Some(why) => Err(why.into()),
        None => Ok(copied.map_err(|why| in_store(config, why))?),
    }
}

fn open(config: &Config, passphrase_file: Option<&Path>) -> Result<Arc<SledStore>, StoreError> {
    let (path, owner) = (&config.datastore, |path: &Path| path.metadata().map(|it| it.uid()));
    if SledStore::is_in_use(path) {
        return Err(StoreError::Failed(
            "a process has it open, and gives no backup. Wait until its node has started, or stop it"
                .into(),
        ));
    } else if owner(Path::new("/proc/self")).is_ok_and(|us| owner(path).is_ok_and(|it| it != us)) {
        return Err(StoreError::Failed(
            "it is another user's, whose node could not use the files that opening it leaves. Make \
             the backup as that user"
                .into(),
        ));
    }
    // A file that is named and does not lock it yet would do so.
    let passphrase = match SledStore::needs_passphrase(path)? {
        true => passphrase::obtain_as("The datastore's passphrase: ", path, passphrase_file)?,
        false => None,
    };
    SledStore::unlock(path, config.sled_cache_mb << 20, passphrase.as_deref().map(String::as_str))
}
