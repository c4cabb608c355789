//! Notices a channel's secret that is in the config file, before the node has loaded it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use toml::Value;

use super::file;
use crate::chat::fold;

/// Changes whenever a file does.
type Version = Option<(u64, u64, i64, i64)>;

#[derive(Default)]
struct Reading {
    version: Version,
    /// The folded names of the channels that have a secret.
    secret: Vec<String>,
    /// If the file is broken: its lines that may begin a channel's table, folded.
    headers: Vec<String>,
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
        let (mut last, channel) = (self.last.lock(), fold(channel));
        if last.version != version {
            *last = Reading { version, ..read(&self.path) };
        }
        let names = |line: &String| {
            line.split(|c| "[]\"'“”‘’= \t".contains(c))
                .any(|word| word.strip_prefix("channel.").unwrap_or(word) == channel)
        };
        last.secret.contains(&channel) || last.headers.iter().any(names)
    }
}

fn read(path: &Path) -> Reading {
    let Ok(bytes) = file::read(path) else { return Reading::default() };
    let Ok(table) = file::parse(path, &bytes) else {
        let text = fold(&String::from_utf8_lossy(&bytes));
        let is_header = |line: &&str| line.contains("chan") && !line.trim_start().starts_with('#');
        return Reading {
            headers: text.lines().filter(is_header).map(String::from).collect(),
            ..Reading::default()
        };
    };
    // A misspelt key is meant as a secret too.
    let has_secret =
        |table: &Value| table.as_table().is_some_and(|it| it.keys().any(|key| key != "topic"));
    let channels = table.get("channel").and_then(Value::as_table).into_iter().flatten();
    let secret = channels.filter(|(_, table)| has_secret(table)).map(|(name, _)| fold(name));
    Reading { secret: secret.collect(), ..Reading::default() }
}
