//! `darkirc backup` and `darkirc restore`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use darkirc_core::kvdb::{SledStore, StoreError};

use crate::cli::Arguments;
use crate::config::Source;

/// The arguments of both commands.
#[derive(Clone, clap::Args)]
pub struct Options {
    /// The backup file
    file: PathBuf,
}

/// Writes a backup, and returns what to print.
pub fn make(_: &Options, _: &Arguments, _: &Source) -> Result<String, Box<dyn Error>> {
    Err("not built yet".into())
}

/// Restores a backup, and returns what to print.
pub fn restore(_: &Options, _: &Arguments, _: &Source) -> Result<String, Box<dyn Error>> {
    Err("not built yet".into())
}

pub(crate) struct Server;

impl Server {
    pub fn start(_datastore: &Path, _store: &Arc<SledStore>) -> Result<Self, StoreError> {
        Ok(Self)
    }

    pub async fn stop(self) {}
}
