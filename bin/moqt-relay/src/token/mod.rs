//! Tokens: JWTs, signed with HS256, that grant publishing or subscribing until they expire.
#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod hs256;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};
use std::{fmt, fs::File, path::Path};

/// RFC 7518 §3.2 asks for a key as long as the hash.
const MIN_KEY: usize = 32;
const MAX_KEY: usize = 4096;

/// What a token says. A prefix has slashes between its fields, and `/` stands for every namespace.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claims {
    /// The namespace prefixes under which its holder may publish.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<String>,
    /// Those under which it may subscribe, fetch and discover.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subscribe: Vec<String>,
    /// When it expires, in seconds since 1970.
    #[serde(rename = "exp", deserialize_with = "whole_seconds")]
    pub expires: u64,
}

/// A JWT's times may have a fraction.
fn whole_seconds<'de, D: serde::Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    f64::deserialize(input).map(|seconds| seconds as u64)
}

/// Why a token is not accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rejection {
    /// It is forged, or is no token of ours.
    Invalid,
    Expired,
    NotYetValid,
}

/// The secret that signs and checks tokens.
#[derive(Clone)]
pub struct Key {
    signing: EncodingKey,
    checking: DecodingKey,
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key")
    }
}

impl Key {
    /// Makes a key, and writes it to a new file that only its owner can read.
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut random = [0; MIN_KEY];
        SystemRandom::new().fill(&mut random).map_err(|_| io::Error::other("no random numbers"))?;
        let text = hex::encode(random);
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let written = options.write(true).create_new(true).open(path).and_then(|mut file| {
            writeln!(file, "{text}")?;
            file.sync_all()
        });
        written.map_err(|error| {
            io::Error::other(format!("cannot create {}: {error}", path.display()))
        })?;
        Self::parse(text.as_bytes()).map_err(io::Error::other)
    }

    /// Reads a file with one line of text. That text itself is the HMAC key.
    pub fn load(path: &Path) -> io::Result<Self> {
        let failed = |why: &dyn fmt::Display| {
            io::Error::other(format!("cannot read a token key from {}: {why}", path.display()))
        };
        let mut text = Vec::new();
        let read = File::open(path)
            .and_then(|file| file.take(const { 2 * MAX_KEY as u64 }).read_to_end(&mut text));
        read.map_err(|error| failed(&error))?;
        Self::parse(&text).map_err(|why| failed(&why))
    }

    fn parse(text: &[u8]) -> Result<Self, &'static str> {
        let secret = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
        match secret {
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => return Err("it is UTF-16; save it as UTF-8"),
            // Anyone could sign with a public key that was taken for the secret.
            [b'{', ..] | [b'-', b'-', b'-', b'-', b'-', ..] => {
                return Err("it is JSON or PEM, not a secret; make one with `token --new-key`");
            }
            _ if !secret.iter().all(u8::is_ascii_graphic) => {
                return Err("it must be one line of ASCII, without spaces");
            }
            _ if !(MIN_KEY..=MAX_KEY).contains(&secret.len()) => {
                return Err("it must have from 32 to 4096 characters");
            }
            _ => {}
        }
        hs256::install();
        let keys = EncodingKey::from_secret(secret).ok().zip(DecodingKey::from_secret(secret).ok());
        keys.map(|(signing, checking)| Self { signing, checking }).ok_or("it is empty")
    }

    /// A token with these claims.
    pub fn sign(&self, claims: &Claims) -> io::Result<String> {
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), claims, &self.signing)
            .map_err(io::Error::other)
    }

    /// The claims of a token that this key signed, and that is valid now.
    pub(crate) fn verify(&self, token: &[u8]) -> Result<Claims, Rejection> {
        let mut validation = Validation::new(Algorithm::HS256);
        // The library's minute of leeway is kept for `nbf`, and not for `exp`.
        validation.validate_nbf = true;
        match jsonwebtoken::decode::<Claims>(token, &self.checking, &validation) {
            Ok(data) if data.claims.expires > now().as_secs() => Ok(data.claims),
            Ok(_) => Err(Rejection::Expired),
            Err(error) => Err(match error.kind() {
                ErrorKind::ExpiredSignature => Rejection::Expired,
                ErrorKind::ImmatureSignature => Rejection::NotYetValid,
                _ => Rejection::Invalid,
            }),
        }
    }
}

/// The time since 1970, by which tokens expire.
pub fn now() -> std::time::Duration {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn a_key_file_is_read_as_people_save_it() {
        let claims = Claims { expires: 4_000_000_000, ..Claims::default() };
        let token = Key::parse(SECRET.as_bytes()).unwrap().sign(&claims).unwrap();
        for text in [format!("{SECRET}\n"), format!("\u{feff}{SECRET}\r\n\r\n")] {
            let key = Key::parse(text.as_bytes()).unwrap();
            assert_eq!(key.verify(token.as_bytes()), Ok(claims.clone()));
        }
        for (text, cause) in [
            (b"\xFF\xFE0\x001\x00".into(), "UTF-16"),
            (b"short\n".into(), "from 32"),
            (format!("{SECRET}\n{SECRET}").into_bytes(), "one line"),
            (format!("-----BEGIN PUBLIC KEY-----\n{SECRET}").into_bytes(), "PEM"),
        ] {
            assert!(Key::parse(&text).unwrap_err().contains(cause), "{cause}");
        }
    }

    /// The tokens were made with Python's `hmac` and `base64`.
    #[test]
    fn only_hs256_with_an_expiry_is_accepted() {
        let key = Key::parse(SECRET.as_bytes()).unwrap();
        let verify = |token: &str| key.verify(token.as_bytes()).map(|claims| claims.publish);
        let good = "eyJhbGciOiJIUzI1NiJ9.eyJwdWJsaXNoIjpbImEiXSwiZXhwIjo0MDAwMDAwMDAwLjV9.\
             WU3rqHknLXm96MnboC5rRbO2lMXvYYRf8dZTFRzzTP4";
        assert_eq!(verify(good), Ok(vec!["a".into()]));
        let endless = "eyJhbGciOiJIUzI1NiJ9.eyJwdWJsaXNoIjpbImEiXX0.\
             Gwmb9Xp9MjPjXrYYSy4v2L0ONqC4KxV8Is029SDbM5E";
        assert_eq!(verify(endless), Err(Rejection::Invalid));
        let unsigned = "eyJhbGciOiJub25lIn0.eyJleHAiOjQwMDAwMDAwMDB9.";
        assert_eq!(verify(unsigned), Err(Rejection::Invalid));
        let hs384 = "eyJhbGciOiJIUzM4NCJ9.eyJleHAiOjQwMDAwMDAwMDB9.\
             _WoSGtfgF3xkgfF6-ueB2T4vz9WXboBY4aUIOvU9Bp8LDEQp4uUAJ7D5DweWySoV";
        assert_eq!(verify(hs384), Err(Rejection::Invalid));
        let forged = "eyJhbGciOiJIUzI1NiJ9.eyJleHAiOjQwMDAwMDAwMDB9.\
             NwfsHS80TCJzTPYUNk-KftJpJxB4AlmzejhBemP7Q8A";
        assert_eq!(verify(forged), Err(Rejection::Invalid));
        let old = "eyJhbGciOiJIUzI1NiJ9.eyJleHAiOjF9.\
             0KLDmsELHCf8JJTTbRKesC5wcZk03CmjjcHDNVJLsdQ";
        assert_eq!(verify(old), Err(Rejection::Expired));
        let early = "eyJhbGciOiJIUzI1NiJ9.eyJleHAiOjQwMDAwMDAwMDAsIm5iZiI6Mzk5OTk5OTk5OX0.\
             STcYVDxduWDo2hCgFFgWquasayKU-XJ5ZMQ1qYej3HM";
        assert_eq!(verify(early), Err(Rejection::NotYetValid));
    }
}
