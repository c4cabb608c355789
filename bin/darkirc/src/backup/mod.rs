//! `darkirc backup` and `darkirc restore`.
//!
//! | File | Job |
//! |---|---|
//! | `paths` | the arguments, and the files that the config names |
//! | `archive` | what a backup holds, as a run of parts |
//! | `encryption` | the age file around that |
//! | `making`, `socket` | the first command, and how it gets a snapshot from a running node |
//! | `restoring`, `placing` | the second, and how it puts all of its files in place or none |

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod archive;
mod encryption;
mod making;
mod paths;
mod placing;
mod restoring;
mod socket;

use std::error::Error;

pub use self::paths::Options;
pub(crate) use self::socket::Server;
use crate::cli::Arguments;
use crate::config::Source;
use crate::logging::printable;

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

/// Paths in them may come from the backup.
fn printed(lines: Vec<String>) -> String {
    lines.iter().map(|line| printable(line) + "\n").collect()
}
