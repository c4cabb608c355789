//! What is wrong with a config.

/// A setting that can't be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct ConfigError {
    /// The file and the key, or the flag.
    pub(super) place: String,
    pub(super) problem: String,
}
