//! Finds, creates and reads the config file.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use darkirc_core::private_file;
use toml::Table;
use zeroize::Zeroizing;

use super::ConfigError;

/// The commented config that a first start writes.
pub const DEFAULT_CONFIG: &str = include_str!("default.toml");

const MAX_FILE_BYTES: usize = 4 << 20;

/// What web pages and chat programs put in place of spaces and quotes.
const PASTED: [char; 6] = ['\u{a0}', '\u{200b}', '“', '”', '‘', '’'];

/// Where darkirc 0.5.1 keeps it too.
pub fn default_path() -> Result<PathBuf, ConfigError> {
    let xdg = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|d| d.is_absolute());
    let directory = xdg.or_else(|| Some(std::env::home_dir()?.join(".config")));
    let problem = "$HOME is not set, so name the config file".into();
    let directory = directory.ok_or(ConfigError { place: "--config".into(), problem })?;
    Ok(directory.join("darkfi/darkirc_config.toml"))
}

fn error(path: &Path, problem: impl ToString) -> ConfigError {
    ConfigError { place: path.display().to_string(), problem: problem.to_string() }
}

/// Writes the default config unless something is at `path`, and says whether it did.
pub fn create(path: &Path) -> Result<bool, ConfigError> {
    if !path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        return Ok(false);
    }
    private_file::replace(path, DEFAULT_CONFIG.as_bytes()).map(|()| true).map_err(|cause| {
        error(path, format!("can't write the default config: {cause}; name another with --config"))
    })
}

pub fn read(path: &Path) -> Result<Zeroizing<Vec<u8>>, ConfigError> {
    let mut bytes = Zeroizing::new(Vec::new());
    let limit = (MAX_FILE_BYTES as u64).saturating_add(1);
    match File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)) {
        Ok(0..=MAX_FILE_BYTES) => Ok(bytes),
        Ok(_) => Err(error(path, "expected a config file of at most 4 MiB")),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            Err(error(path, "no such file; `darkirc --default-config` prints one to start from"))
        }
        Err(cause) => Err(error(path, cause)),
    }
}

pub fn is_world_readable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.permissions().mode() & 0o004 != 0)
}

/// An error names the line and its key, but never quotes a value, which may be secret.
pub fn parse(path: &Path, bytes: &[u8]) -> Result<Table, ConfigError> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let at = |offset: usize, problem: &str| {
        let before = bytes.get(..offset).unwrap_or(bytes);
        let index = before.iter().filter(|byte| **byte == b'\n').count();
        let line =
            String::from_utf8_lossy(bytes.split(|b| *b == b'\n').nth(index).unwrap_or_default());
        let key = line.split_once('=').map(|(key, _)| key.trim());
        let is_name =
            |key: &&str| key.bytes().all(|b| b.is_ascii_lowercase() || b"_.25".contains(&b));
        let key = key.filter(is_name).map(|key| format!(" ({key})")).unwrap_or_default();
        let pasted = match line.contains(PASTED) {
            true => "; the line has curly quotes or non-breaking spaces, so retype them",
            false => "",
        };
        error(path, format!("line {}{key}: {problem}{pasted}", index.saturating_add(1)))
    };
    let text = str::from_utf8(bytes)
        .map_err(|cause| at(cause.valid_up_to(), "not UTF-8: save the file in that encoding"))?;
    text.parse().map_err(|cause: toml::de::Error| {
        at(cause.span().map_or(0, |span| span.start), cause.message().trim())
    })
}
