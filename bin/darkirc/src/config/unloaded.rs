//! Notices a channel's secret that is in the config file, before the node has loaded it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use toml::Table;

use super::file;
use crate::chat::fold;

/// Changes whenever a file does.
type Version = Option<(u64, u64, i64, i64)>;

#[derive(Default)]
struct Reading {
    version: Version,
    /// The bare names of the channels that have a secret.
    names: Vec<String>,
}

pub(crate) struct SecretsOnDisk {
    path: PathBuf,
    last: Mutex<Reading>,
}

impl SecretsOnDisk {
    pub fn new(path: PathBuf) -> Self {
        Self { path, last: Mutex::default() }
    }

    /// In a broken file, any table for the channel counts.
    pub fn has(&self, channel: &str) -> bool {
        let version =
            self.path.metadata().ok().map(|it| (it.ino(), it.size(), it.ctime(), it.ctime_nsec()));
        let mut last = self.last.lock();
        if last.version != version {
            *last = Reading { version, names: read(&self.path) };
        }
        last.names.contains(&bare(channel))
    }
}

/// A name without what is easily left out or changed.
fn bare(name: &str) -> String {
    fold(name.trim().trim_start_matches('#'))
}

fn read(path: &Path) -> Vec<String> {
    let (Ok(bytes), mut names) = (file::read(path), Vec::new()) else { return Vec::new() };
    if let Ok(table) = file::parse(path, &bytes) {
        collect(&table, false, &mut names);
        return names;
    }
    let text = fold(&String::from_utf8_lossy(&bytes));
    for line in
        text.lines().filter(|line| line.contains("chan") && !line.trim_start().starts_with('#'))
    {
        for word in line.split(|c| "[]\"'“”‘’= \t".contains(c)) {
            names.extend([bare(word), bare(word.split_once('.').map_or(word, |(_, name)| name))]);
        }
    }
    names
}

/// A table with a secret counts wherever it is, and a misspelt key in a channel's is meant as one.
fn collect(table: &Table, is_of_channels: bool, names: &mut Vec<String>) {
    for (name, inner) in table.iter().filter_map(|(name, value)| Some((name, value.as_table()?))) {
        if inner.keys().any(|key| fold(key) == "secret" || (is_of_channels && key != "topic")) {
            names.push(bare(name));
        }
        collect(inner, fold(name).starts_with("chan"), names);
    }
}
