//! The files that both commands work on.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::cli::Arguments;
use crate::config::{Config, ConfigError, Source};

/// The arguments of both commands.
#[derive(Clone, clap::Args)]
pub struct Options {
    /// The backup file
    pub(super) file: PathBuf,

    /// Read the backup's passphrase from this file, instead of asking for it
    #[arg(long, value_name = "FILE")]
    pub(super) passphrase_file: Option<PathBuf>,
}

/// The config, and the file that has the datastore's passphrase.
pub(super) fn load(
    arguments: &Arguments,
    source: &Source,
) -> Result<(Config, Option<PathBuf>), ConfigError> {
    let (config, file) = match source.path.exists() {
        true => source.load_extended().map(|(config, more)| (config, more.passphrase_file))?,
        false => (source.load_or_default()?, None),
    };
    Ok((config, arguments.passphrase_file.clone().or(file)))
}

/// Words an error about `path`.
pub(super) fn about<E: Display>(path: &Path) -> impl Fn(E) -> String {
    move |why| format!("{}: {why}", path.display())
}

/// The name of the onion key for this port, in `net.p2p_datastore`.
pub(super) fn onion_key_name(port: u16) -> String {
    format!("onion-{port}.key")
}
