//! A member's secret and its public commitment, written in base58.

use std::fmt;
use std::str::FromStr;

use darkirc_circuit::{Fr, SecretFr, from_bytes, hash_one, random_secret, to_bytes};
use zeroize::Zeroizing;

/// Tells a secret from a commitment, so that neither is pasted where the other belongs.
const SECRET_PREFIX: &str = "rln-secret-";

/// Why text is not an identity or a commitment. It never quotes the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    /// It is not a secret.
    #[error(
        "expected a secret that starts with {SECRET_PREFIX}, as `darkirc --gen-rln-identity` prints"
    )]
    Secret,
    /// It is not a commitment.
    #[error("expected a commitment, as `darkirc --gen-rln-identity` prints")]
    Commitment,
}

fn parse(text: &str) -> Option<Fr> {
    let mut bytes = Zeroizing::new([0; 32]);
    if bs58::decode(text).onto(bytes.as_mut_slice()) != Ok(32) {
        return None;
    }
    from_bytes(&bytes)
}

/// What the members file lists for a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Commitment(pub(super) Fr);

impl FromStr for Commitment {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse(text).map(Self).ok_or(ParseError::Commitment)
    }
}

impl fmt::Display for Commitment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&bs58::encode(to_bytes(&self.0)).into_string())
    }
}

/// What a member proves with. Wiped when dropped, and hidden from `Debug`.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity(pub(super) SecretFr);

impl Identity {
    /// A new random identity.
    pub fn generate() -> Self {
        Self(random_secret())
    }

    /// Its line in the members file.
    pub fn commitment(&self) -> Commitment {
        Commitment(hash_one(*self.0))
    }

    /// The secret, as [`FromStr`] reads it.
    pub fn to_secret_text(&self) -> Zeroizing<String> {
        let mut text = Zeroizing::new(String::with_capacity(64));
        text.push_str(SECRET_PREFIX);
        // Only a buffer that is too small can fail, and a string grows.
        let _ = bs58::encode(Zeroizing::new(to_bytes(&self.0)).as_slice()).onto(&mut *text);
        text
    }
}

impl FromStr for Identity {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut secret =
            text.strip_prefix(SECRET_PREFIX).and_then(parse).ok_or(ParseError::Secret)?;
        Ok(Self(SecretFr::from(&mut secret)))
    }
}
