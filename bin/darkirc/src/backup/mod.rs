//! `darkirc backup` and `darkirc restore`.
//!
//! | File | Job |
//! |---|---|
//! | `archive` | what a backup holds, as a run of parts |
//! | `encryption` | the age file around that |
//! | `making`, `socket` | the first command, and how it gets a snapshot from a running node |
//! | `restoring`, `placing` | the second, and how it puts all of its files in place or none |

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod archive;
mod encryption;
mod making;
mod placing;
mod restoring;
mod socket;

use std::error::Error;
use std::fmt::Display;
use std::path::{Path, PathBuf};

pub(crate) use self::socket::Server;
use crate::cli::Arguments;
use crate::config::{Config, ConfigError, Source};
use crate::logging::printable;
use crate::timestamp::format_minute;

/// The arguments of both commands.
#[derive(Clone, clap::Args)]
pub struct Options {
    /// The backup file
    file: PathBuf,

    /// Read the backup's passphrase from this file, instead of asking for it
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

/// Writes a backup, and returns what to print.
pub fn make(
    options: &Options,
    arguments: &Arguments,
    source: &Source,
) -> Result<String, Box<dyn Error>> {
    making::run(options, arguments, source).map(printed)
}

/// Restores a backup, and returns what to print.
pub fn restore(
    options: &Options,
    arguments: &Arguments,
    source: &Source,
) -> Result<String, Box<dyn Error>> {
    restoring::run(options, arguments, source).map(printed)
}

/// What the user must know about a restore to the time `taken_ms`.
pub(crate) fn consequences(taken_ms: u64) -> [String; 4] {
    [
        format!(
            "This node is restored from a backup of {}. Contacts and secrets that came since are gone, \
             as are messages that peers no longer have.",
            format_minute(taken_ms)
        ),
        "A secret channel may have been rotated since, and one that you made or joined since is now \
         public: check /msg KeyServ LIST. A line to a secret channel, or to any channel if KeyServ has \
         had a secret, is refused until you leave it and come back."
            .into(),
        "Sessions with invited contacts renew themselves once both of you have been online.".into(),
        "On a rate-limited network, messages wait for up to 20 minutes. Never run two copies of one \
         datastore."
            .into(),
    ]
}

/// Paths in them may come from the backup.
fn printed(lines: Vec<String>) -> String {
    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// The config, and the file that has the datastore's passphrase.
fn load(arguments: &Arguments, source: &Source) -> Result<(Config, Option<PathBuf>), ConfigError> {
    let (config, file) = match source.path.exists() {
        true => source.load_extended().map(|(config, more)| (config, more.passphrase_file))?,
        false => (source.load_or_default()?, None),
    };
    Ok((config, arguments.passphrase_file.clone().or(file)))
}

/// Words an error about `path`.
fn about<E: Display>(path: &Path) -> impl Fn(E) -> String {
    move |why| format!("{}: {why}", path.display())
}

/// The name of the onion key for this port, in `net.p2p_datastore`.
fn onion_key_name(port: u16) -> String {
    format!("onion-{port}.key")
}
