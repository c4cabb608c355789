//! The log: standard error, and a file if one is set.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use darkirc_core::private_file;
use log::{LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

/// At this size the file is renamed to end in `.old`, replacing the last one.
const MAX_FILE_BYTES: u64 = 16 << 20;

static LOGGER: Logger = Logger(Mutex::new(None));

struct Logger(Mutex<Option<LogFile>>);

struct LogFile {
    path: PathBuf,
    file: File,
}

/// Starts logging. `verbose` is 0 for the ordinary log, 1 for debugging, and more for everything.
pub fn init(verbose: u8, file: Option<&Path>) -> io::Result<()> {
    let file = file.map(LogFile::open).transpose()?;
    log::set_logger(&LOGGER).map_err(io::Error::other)?;
    *LOGGER.0.lock() = file;
    log::set_max_level(match verbose {
        0 => LevelFilter::Info,
        1 => LevelFilter::Debug,
        _ => LevelFilter::Trace,
    });
    Ok(())
}

/// Opens the file by its name again, as after a rotation. If that fails, the old one stays in use.
pub(crate) fn reopen() -> Result<(), String> {
    let Some(file) = &mut *LOGGER.0.lock() else { return Ok(()) };
    *file = LogFile::open(&file.path).map_err(|error| unwritable(&file.path, &error))?;
    Ok(())
}

/// What to say of a log file that cannot be opened.
pub fn unwritable(path: &Path, error: &io::Error) -> String {
    format!("log: can't write to {}: {error}", path.display())
}

impl Log for Logger {
    /// Dependencies are never heard: the store's debug output, for one, has keys and values in it.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        matches!(metadata.target().split("::").next(), Some("darkirc" | "darkirc_core"))
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let time = humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        let line =
            format!("{time} {:5} {}\n", record.level(), printable(&record.args().to_string()));
        // A full disk or a closed terminal must not stop the node.
        let _ = io::stderr().write_all(line.as_bytes());
        if let Some(file) = &mut *self.0.lock() {
            let _ = file.append(&line);
        }
    }

    fn flush(&self) {}
}

impl LogFile {
    fn open(path: &Path) -> io::Result<Self> {
        path.parent().map(private_file::create_dir).transpose()?;
        let file = File::options().create(true).append(true).mode(0o600).open(path)?;
        Ok(Self { path: path.to_owned(), file })
    }

    fn append(&mut self, line: &str) -> io::Result<()> {
        if self.file.metadata()?.len() >= MAX_FILE_BYTES {
            let _ = fs::rename(&self.path, self.path.with_added_extension("old"));
            *self = Self::open(&self.path)?;
        }
        self.file.write_all(line.as_bytes())
    }
}

/// `text` with control characters escaped, so that it can't add a line or steer a terminal.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => printable.extend(character.escape_default()),
            false => printable.push(character),
        }
    }
    printable
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_lines_are_logged_each_on_one_line_and_the_file_rotates() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("logs/log");
        let file = LogFile::open(&path).unwrap();
        file.file.set_len(MAX_FILE_BYTES).unwrap();
        let logger = Logger(Mutex::new(Some(file)));
        for target in ["sled::tree", "darkirc_other", "darkirc_core::net"] {
            logger.log(&Record::builder().target(target).args(format_args!("a\n\x1b[2Jé")).build());
        }
        let text = fs::read_to_string(&path).unwrap();
        assert_eq!(text.split_once(' ').unwrap().1, "INFO  a\\n\\u{1b}[2Jé\n");
        assert_eq!(path.with_extension("old").metadata().unwrap().len(), MAX_FILE_BYTES);
    }
}
