//! Where the datastore's passphrase comes from: a file, a systemd credential, or the terminal.

use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Read};
use std::path::{Path, PathBuf};

use darkirc_core::kvdb::{SledStore, StoreError};
use unicode_normalization::UnicodeNormalization;
use zeroize::Zeroizing;

/// The name in a unit's `LoadCredential=`.
const CREDENTIAL: &str = "passphrase";
const MAX_BYTES: u64 = 4096;
const CACHE_BYTES: u64 = 1 << 20;

pub(crate) type Passphrase = Zeroizing<String>;

/// The passphrase to open a datastore with. It asks only for one that is needed and not given.
pub(crate) fn obtain(
    datastore: &Path,
    file: Option<&Path>,
) -> Result<Option<Passphrase>, StoreError> {
    obtain_as("Passphrase: ", datastore, file)
}

/// The same, with another `prompt`.
pub(crate) fn obtain_as(
    prompt: &str,
    datastore: &Path,
    file: Option<&Path>,
) -> Result<Option<Passphrase>, StoreError> {
    if let Some(passphrase) = given(file)? {
        return Ok(Some(passphrase));
    }
    if !SledStore::needs_passphrase(datastore)? {
        return Ok(None);
    }
    if !io::stdin().is_terminal() {
        return Err(StoreError::Failed(format!(
            "it needs its passphrase. Start darkirc in a terminal, name a file with \
             passphrase_file, or give systemd a credential called {CREDENTIAL}"
        )));
    }
    Ok(Some(ask(prompt)?))
}

/// The datastore's passphrase from `file` or from systemd, if either has one.
pub(crate) fn given(file: Option<&Path>) -> Result<Option<Passphrase>, StoreError> {
    file.map(Path::to_owned).or_else(credential).map(|file| from_file(&file)).transpose()
}

/// A backup's passphrase. One that `is_new` is typed twice, since a slip would make the backup useless.
pub(crate) fn of_backup(file: Option<&Path>, is_new: bool) -> Result<Passphrase, StoreError> {
    if let Some(file) = file {
        return from_file(file);
    }
    let missing = |why: &dyn std::fmt::Display| {
        StoreError::Failed(format!(
            "{why}. Type the backup's passphrase in a terminal, or put --passphrase-file after the \
             backup's name"
        ))
    };
    let passphrase = ask("The backup's passphrase: ").map_err(|why| missing(&why))?;
    if passphrase.is_empty() {
        return Err(missing(&"the passphrase is empty"));
    } else if is_new && io::stdin().is_terminal() && ask("Again: ")? != passphrase {
        return Err(StoreError::Failed("the two passphrases differ. Nothing was written".into()));
    }
    Ok(passphrase)
}

/// Fails if a start would, for want of the right passphrase. Tells whether it would ask for one.
pub(crate) fn check(datastore: &Path, file: Option<&Path>) -> Result<bool, StoreError> {
    match file.map(Path::to_owned).or_else(credential) {
        Some(file) => SledStore::check_passphrase(datastore, &from_file(&file)?).map(|()| false),
        None => SledStore::needs_passphrase(datastore),
    }
}

/// Asks for a new passphrase, and returns what to tell the user.
pub fn change(datastore: &Path, file: Option<&Path>) -> Result<String, StoreError> {
    // A file that is named and does not lock it yet would do so, before any question is asked.
    let old = match SledStore::needs_passphrase(datastore)? {
        true if file.is_none() && credential().is_none() => Some(ask("Present passphrase: ")?),
        true => obtain(datastore, file)?,
        false => None,
    };
    let store = SledStore::unlock(datastore, CACHE_BYTES, old.as_deref().map(String::as_str))?;
    let new = ask("New passphrase (empty for none): ")?;
    if io::stdin().is_terminal() && ask("Again: ")? != new {
        return Err(StoreError::Failed("the two passphrases differ. Nothing was changed".into()));
    }
    store.set_passphrase((!new.is_empty()).then_some(&new))?;
    let outcome = match new.is_empty() {
        true => "The datastore has no passphrase.",
        false => "The datastore is locked. Without the passphrase nothing in it can be recovered.",
    };
    let reminder =
        file.map(|file| format!("Now update {}, which each start reads.\n", file.display()));
    Ok(format!("{outcome}\n{}", reminder.unwrap_or_default()))
}

fn credential() -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os("CREDENTIALS_DIRECTORY")?).join(CREDENTIAL);
    path.exists().then_some(path)
}

fn from_file(path: &Path) -> Result<Passphrase, StoreError> {
    read_file(path).map_err(|why| {
        let cure = if why.kind() == io::ErrorKind::InvalidData { "; save it as UTF-8" } else { "" };
        StoreError::Failed(format!("the passphrase file {}: {why}{cure}", path.display()))
    })
}

fn read_file(path: &Path) -> io::Result<Passphrase> {
    let mut text = Passphrase::default();
    File::open(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)?;
    let passphrase = trimmed(&text);
    if passphrase.is_empty()
        || passphrase.contains(['\r', '\n', '\0'])
        || text.len() as u64 > MAX_BYTES
    {
        return Err(io::Error::other("expected one line of UTF-8 text, of at most 4,096 bytes"));
    }
    Ok(passphrase)
}

/// One line of standard input. A terminal is prompted, and does not show it.
fn ask(prompt: &str) -> io::Result<Passphrase> {
    let mut line = Passphrase::default();
    if io::stdin().is_terminal() {
        *line = rpassword::prompt_password(prompt)?;
    } else if io::stdin().lock().take(MAX_BYTES).read_line(&mut line)? == 0 {
        return Err(io::Error::other("standard input ended before the passphrase"));
    }
    Ok(trimmed(&line))
}

/// What an editor adds, or how a keyboard composes an accent, must not make it another passphrase.
fn trimmed(text: &str) -> Passphrase {
    text.trim_start_matches('\u{feff}').trim().nfc().collect::<String>().into()
}
