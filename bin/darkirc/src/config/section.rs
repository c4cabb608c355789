//! Takes keys out of a table one by one, so that whatever is left over is unknown.

use std::cell::RefCell;

use toml::{Table, Value};

use super::ConfigError;
use super::flags::Flags;

/// How alike an unknown key and a valid one must be for the one to be suggested for the other.
const LIKENESS: f64 = 0.7;

/// What one reading of the config shares between its tables.
pub struct Reading {
    /// The file's name, for messages.
    file: String,
    flags: Flags,
    warnings: RefCell<Vec<String>>,
    /// Every valid key, and every other one that was found, each with its table.
    valid: RefCell<Vec<(String, String)>>,
    unknown: RefCell<Vec<(String, String)>>,
}

impl Reading {
    pub fn new(file: String, flags: Flags) -> Self {
        let (warnings, valid, unknown) = Default::default();
        Self { file, flags, warnings, valid, unknown }
    }

    pub fn top(&self, table: Table) -> Section<'_> {
        Section { reading: self, name: String::new(), table }
    }

    /// An error about the key with this full name, or the flag that set it.
    pub fn error(&self, key: &str, problem: impl ToString) -> ConfigError {
        ConfigError { place: self.place(key), problem: problem.to_string() }
    }

    pub fn warn(&self, key: &str, problem: impl ToString) {
        self.warnings.borrow_mut().push(self.error(key, problem).to_string());
    }

    pub fn into_warnings(self) -> Vec<String> {
        for (table, key) in self.unknown.take() {
            let problem = format!("unknown key, ignored{}", self.hint(&table, &key));
            self.warn(&join(&table, &key), problem);
        }
        self.warnings.into_inner()
    }

    fn place(&self, key: &str) -> String {
        match self.flags.get(key) {
            Some((flag, _)) => flag.to_string(),
            None => format!("{}: {key}", self.file),
        }
    }

    fn hint(&self, table: &str, key: &str) -> String {
        let valid = self.valid.borrow();
        match valid.iter().find(|(_, valid)| valid == key) {
            Some((home, _)) if home.is_empty() => "; it belongs above the first table".into(),
            Some((home, _)) => format!("; it belongs in [{home}]"),
            None => {
                let siblings = valid.iter().filter(|(home, _)| home == table);
                suggest(key, siblings.map(|(_, valid)| valid.as_str()))
            }
        }
    }
}

/// Words that propose the nearest of `valid`, to append to a message; or none, if none is near.
pub fn suggest<'a>(wrong: &str, valid: impl Iterator<Item = &'a str>) -> String {
    let scored = valid.map(|name| (strsim::jaro_winkler(&wrong.to_lowercase(), name), name));
    let nearest = scored.filter(|(score, _)| *score >= LIKENESS).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, name)| format!("; did you mean {name}?")).unwrap_or_default()
}

/// The full name of `key` in `table`, as TOML would write it.
pub fn join(table: &str, key: &str) -> String {
    let bare = !key.is_empty() && key.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    let key = if bare { key.to_owned() } else { format!("{key:?}") };
    if table.is_empty() { key } else { format!("{table}.{key}") }
}

/// One table. Dropping it reports the keys that were not taken as unknown.
pub struct Section<'a> {
    reading: &'a Reading,
    name: String,
    table: Table,
}

impl<'a> Section<'a> {
    /// The value of `key`, or of the flag for it. `parse` says what it expected, and must not
    /// quote a value that may be secret.
    pub fn get<T>(
        &mut self,
        key: &str,
        parse: impl FnOnce(Value) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        self.reading.valid.borrow_mut().push((self.name.clone(), key.to_owned()));
        let in_file = self.table.remove(key);
        let value = self.flag(key).cloned().or(in_file);
        value.map(parse).transpose().map_err(|problem| self.error(key, problem))
    }

    /// The same, with a `default` that is written as it would be in the file.
    pub fn get_or<T>(
        &mut self,
        key: &str,
        default: &str,
        parse: impl Fn(Value) -> Result<T, String>,
    ) -> Result<T, ConfigError> {
        match self.get(key, &parse)? {
            Some(value) => Ok(value),
            None => parse(default.into()).map_err(|problem| self.error(key, problem)),
        }
    }

    /// Replaces `setting` if `key` is given.
    pub fn set<T>(
        &mut self,
        key: &str,
        setting: &mut T,
        parse: impl FnOnce(Value) -> Result<T, String>,
    ) -> Result<(), ConfigError> {
        if let Some(value) = self.get(key, parse)? {
            *setting = value;
        }
        Ok(())
    }

    /// The table `key`, which is empty if it is not there.
    pub fn table(&mut self, key: &str) -> Result<Section<'a>, ConfigError> {
        let table = self.get(key, |value| match value {
            Value::Table(table) => Ok(table),
            _ => Err(format!("expected a table, which starts with a line such as [{key}]")),
        })?;
        let name = join(&self.name, key);
        Ok(Section { reading: self.reading, name, table: table.unwrap_or_default() })
    }

    /// The keys that have not been taken.
    pub fn keys(&self) -> Vec<String> {
        self.table.keys().cloned().collect()
    }

    /// Takes the remaining keys without reading them.
    pub fn ignore(mut self) {
        self.table.clear();
    }

    pub fn flag(&self, key: &str) -> Option<&Value> {
        self.reading.flags.get(join(&self.name, key).as_str()).map(|(_, value)| value)
    }

    pub fn error(&self, key: &str, problem: impl ToString) -> ConfigError {
        self.reading.error(&join(&self.name, key), problem)
    }

    /// `name` is the table's full one.
    pub fn warn_of_table(&self, name: &str, problem: impl ToString) {
        self.reading.warn(name, problem);
    }

    pub fn warn(&self, key: &str, problem: impl ToString) {
        self.reading.warn(&join(&self.name, key), problem);
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        let unknown = self.table.keys().map(|key| (self.name.clone(), key.clone()));
        self.reading.unknown.borrow_mut().extend(unknown);
    }
}
