//! What is wrong with a config.

/// A setting that can't be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct ConfigError {
    /// The file and the key, or the flag.
    pub(super) place: String,
    pub(super) problem: String,
}

impl ConfigError {
    pub(crate) fn of_key(key: &str, problem: impl ToString) -> Self {
        Self { place: key.to_owned(), problem: problem.to_string() }
    }
}
