//! The IRC password, kept as a bcrypt hash.

use std::fmt;
use std::str::FromStr;

/// Why there is no hash.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PasswordError {
    /// The text is not a bcrypt hash.
    #[error("expected a bcrypt hash, as `darkirc --encrypt-password` prints")]
    NotAHash,
    /// bcrypt would ignore the rest.
    #[error("a password has 1 to 72 bytes")]
    Length,
    /// The system has no randomness for a salt.
    #[error("cannot hash the password: {0}")]
    Failed(String),
}

/// A well-formed bcrypt hash.
#[derive(Clone, PartialEq, Eq)]
pub struct PasswordHash(String);

impl PasswordHash {
    /// Hashes `password` with a random salt.
    pub fn new(password: &str) -> Result<Self, PasswordError> {
        if !(1..=72).contains(&password.len()) {
            return Err(PasswordError::Length);
        }
        let hash = bcrypt::hash(password, bcrypt::DEFAULT_COST);
        hash.map(Self).map_err(|error| PasswordError::Failed(error.to_string()))
    }

    /// Whether this is the hash of `password`. Slow by design: keep it off the async thread.
    pub fn verify(&self, password: &str) -> bool {
        bcrypt::verify(password, &self.0).unwrap_or(false)
    }
}

impl FromStr for PasswordHash {
    type Err = PasswordError;

    fn from_str(text: &str) -> Result<Self, PasswordError> {
        let text = text.trim();
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"$./".contains(&byte);
        let parts = text.bytes().all(allowed).then(|| text.parse::<bcrypt::HashParts>());
        match parts {
            Some(Ok(parts)) if (4..=31).contains(&parts.get_cost()) => Ok(Self(text.to_owned())),
            _ => Err(PasswordError::NotAHash),
        }
    }
}

impl fmt::Display for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordHash(..)")
    }
}
