//! `darkirc restore`.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, Read};
use std::path::Path;

use darkirc_core::kvdb::{Restoration, SledStore};

use super::archive::{self, Contents, Kind, invalid};
use super::encryption::{Archive, Locked, explain};
use super::paths::{Options, about, load, onion_key_name};
use super::placing::{Placing, check_vacant};
use crate::chat::Chat;
use crate::cli::Arguments;
use crate::config::{Config, DEFAULT_CONFIG, Source};
use crate::passphrase;

const MAX_ONION_KEYS: usize = 1024;
const MAX_ONION_KEY_BYTES: usize = 4096;
/// Where in the datastore the backup's config goes if it cannot go beside the present one.
const SPARE_CONFIG: &str = "darkirc_config.toml.restored";

/// What an archive has besides the datastore.
#[derive(Default)]
struct Files {
    config: Option<Contents>,
    onion_keys: BTreeMap<u16, Contents>,
}

pub(super) fn run(
    options: &Options,
    arguments: &Arguments,
    source: &Source,
) -> Result<Vec<String>, Box<dyn Error>> {
    let has_config = source.path.symlink_metadata().is_ok();
    let (mut present, mut passphrase_file) = (None, arguments.passphrase_file.clone());
    if has_config {
        let (config, file) = load(arguments, source)?;
        check_vacant(&config.datastore).map_err(about(&config.datastore))?;
        // The config's file may have been lost with the datastore.
        passphrase_file = passphrase_file.or(file.filter(|file| file.exists()));
        present = Some(config);
    }
    let new_passphrase = passphrase::given(passphrase_file.as_deref())?;

    let in_file = about(&options.file);
    let locked = Locked::open(&options.file).map_err(&in_file)?;
    let passphrase = passphrase::of_backup(options.passphrase_file.as_deref(), false)?;
    let mut input = locked.unlock(&passphrase).map_err(&in_file)?;
    let (files, first_piece) = read_files(&mut input).map_err(explain).map_err(&in_file)?;
    let config = match present {
        Some(config) => {
            if let Some(backups) = &files.config {
                source.check_keeps_route_of(backups)?;
            }
            config
        }
        None => backups_config(&files, arguments, source)?,
    };

    let datastore = &config.datastore;
    let mut placing = Placing::begin(datastore).map_err(about(datastore))?;
    let failed =
        |why| format!("can't restore {} to {}: {why}", options.file.display(), datastore.display());
    let lock = new_passphrase.as_deref().map(String::as_str);
    let mut store = Restoration::begin(placing.draft(), &first_piece, lock).map_err(failed)?;
    while let Some(piece) = read_piece(&mut input).map_err(explain).map_err(&in_file)? {
        store.add(&piece).map_err(failed)?;
    }
    let taken_ms = store.finish().map_err(failed)?;

    let mut lines =
        vec![format!("Restored {} to {}.", options.file.display(), datastore.display())];
    if new_passphrase.is_some() {
        lines.push("It is locked with the datastore's passphrase that this run was given.".into());
    } else if SledStore::needs_passphrase(placing.draft()).map_err(failed)? {
        lines.push(
            "It is locked with the passphrase that it had. If that is lost, restore it again with a \
             new one: darkirc --passphrase-file NEW restore FILE"
                .into(),
        );
    }
    if let Some(contents) = &files.config {
        lines.extend(place_config(&mut placing, contents, has_config, &source.path, datastore)?);
    }
    lines.extend(place_onion_keys(&mut placing, &files, &config)?);
    placing.finish().map_err(about(datastore))?;
    if arguments.cli.overrides.datastore.is_some() {
        lines.push("Start the node with the same --datastore, or set that in the config.".into());
    }
    lines.extend(Chat::consequences_of_restore(taken_ms));
    Ok(lines)
}

/// Reads up to the snapshot's first piece, which it returns too.
fn read_files(input: &mut Archive) -> io::Result<(Files, Contents)> {
    let mut files = Files::default();
    loop {
        let (kind, contents) = archive::read(input)?;
        match (kind, contents.split_first_chunk()) {
            (Kind::Piece, _) => return Ok((files, contents)),
            (Kind::Config, _) if files.config.is_none() => files.config = Some(contents),
            (Kind::OnionKey, Some((&port, key)))
                if key.len() <= MAX_ONION_KEY_BYTES && files.onion_keys.len() < MAX_ONION_KEYS =>
            {
                files.onion_keys.insert(u16::from_le_bytes(port), key.to_vec().into());
            }
            _ => return Err(out_of_place()),
        }
    }
}

/// `None` at the archive's end. Only the end of the file shows that all of it is there.
fn read_piece(input: &mut Archive) -> io::Result<Option<Contents>> {
    match archive::read(input)? {
        (Kind::Piece, piece) => Ok(Some(piece)),
        (Kind::End, _) if input.read(&mut [0])? == 0 => Ok(None),
        _ => Err(out_of_place()),
    }
}

fn out_of_place() -> io::Error {
    invalid("it is damaged: a part is out of place or too large")
}

/// The config that the node will start with, on a machine that has none.
fn backups_config(files: &Files, arguments: &Arguments, source: &Source) -> Result<Config, String> {
    let bytes = files.config.as_ref().map_or(DEFAULT_CONFIG.as_bytes(), |bytes| bytes);
    Config::parse(Path::new("the backup's config"), bytes, &arguments.cli.overrides).map_err(
        |why| {
            format!(
                "{why}. Write a config to {}, and the backup's goes beside it",
                source.path.display()
            )
        },
    )
}

/// Returns what to tell the user.
fn place_config(
    placing: &mut Placing,
    contents: &[u8],
    has_config: bool,
    path: &Path,
    datastore: &Path,
) -> Result<Option<String>, String> {
    let place = match placing.add(path, contents) {
        // A service's user cannot write to the directory of its config.
        Err(_) if has_config => placing.add(&datastore.join(SPARE_CONFIG), contents),
        placed => placed,
    };
    Ok(match place.map_err(about(path))? {
        _ if !has_config => Some(format!("Wrote its config to {}.", path.display())),
        place if place == path => None,
        place => Some(format!(
            "{} is left as it is. The backup's config differs, and is in {}: take its channels, \
             contacts and [net] from there before you start the node.",
            path.display(),
            place.display()
        )),
    })
}

/// The same.
fn place_onion_keys(
    placing: &mut Placing,
    files: &Files,
    config: &Config,
) -> Result<Vec<String>, String> {
    let (Some(directory), mut lines) = (&config.net.p2p_datastore, Vec::new()) else {
        return Ok(Vec::new());
    };
    for (&port, key) in &files.onion_keys {
        let path = directory.join(onion_key_name(port));
        lines.push(match placing.add(&path, key).map_err(about(&path))? {
            place if place == path => format!("Its onion key is in {}.", path.display()),
            place => format!(
                "{} is left as it is. The backup's onion key differs, and is in {}.",
                path.display(),
                place.display()
            ),
        });
    }
    Ok(lines)
}
