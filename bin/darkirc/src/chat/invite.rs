//! An invite, and the one word that carries it.

use bech32::primitives::decode::CheckedHrpstring;
use bech32::{Bech32m, Hrp};
use darkirc_core::codec::{DecodeError, Reader};

use super::keys::PublicKey;
use super::names::is_channel;

const PREFIX: &str = "darkirc1";
const HRP: Hrp = Hrp::parse_unchecked("darkirc");
const ALPHABET: &str = "qpzry9x8gf2tvdw0s3jn54khce6mua7l";
/// With this many characters after the prefix, a word is taken for an invite or a part of one.
const SUSPECT_CHARS: usize = 20;
/// What may cling to a word that was copied from a sentence.
const WRAPPING: &str = "<>\"'`“”‘’.,;()\u{200b}";

const CONTACT: u8 = 0;
const CHANNEL: u8 = 1;
const HOUR_MS: u64 = 3_600_000;
pub(super) const VALID_DAYS: u64 = 7;

/// An Olm identity key and a one-time key, with which the other side can begin a session.
pub(super) type Offer = [u8; 64];

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Grant {
    Contact { public: PublicKey, offer: Offer },
    Channel(ChannelGrant),
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct ChannelGrant {
    pub name: String,
    pub secret: [u8; 32],
    /// Since when members have not been shown what is written under the secret before it, or 0.
    pub rotated_ms: u64,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Invite {
    /// In hours since 1970.
    expires: u32,
    pub grant: Grant,
}

/// Why a word is no invite. It never quotes the word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum WordError {
    #[error("that is no invite. One is a single long word that starts with {PREFIX}")]
    Other,
    #[error("the invite is damaged: a character is wrong or missing. Copy the whole word again")]
    Damaged,
    #[error("the invite is of a kind that this release does not know. Update darkirc")]
    Unknown,
}

impl Invite {
    pub fn new(grant: Grant, now_ms: u64) -> Self {
        let expires = now_ms.div_ceil(HOUR_MS).saturating_add(VALID_DAYS * 24);
        Self { expires: u32::try_from(expires).unwrap_or(u32::MAX), grant }
    }

    pub fn to_channel(name: &str, secret: [u8; 32], rotated_ms: u64, now_ms: u64) -> Self {
        Self::new(
            Grant::Channel(ChannelGrant { name: name.to_owned(), secret, rotated_ms }),
            now_ms,
        )
    }

    pub fn expires_ms(&self) -> u64 {
        u64::from(self.expires).saturating_mul(HOUR_MS)
    }

    pub fn word(&self) -> String {
        // It fails only for over 600 bytes.
        bech32::encode::<Bech32m>(HRP, &self.to_bytes()).unwrap_or_default()
    }

    pub fn parse(word: &str) -> Result<Self, WordError> {
        let word = word.trim_matches(|c| WRAPPING.contains(c)).to_ascii_lowercase();
        if !word.starts_with(PREFIX) {
            return Err(WordError::Other);
        }
        let checked = CheckedHrpstring::new::<Bech32m>(&word).ok().filter(|it| it.hrp() == HRP);
        let bytes: Vec<_> = checked.ok_or(WordError::Damaged)?.byte_iter().collect();
        Self::read(&mut Reader::new(&bytes)).ok().flatten().ok_or(WordError::Unknown)
    }

    /// Seals what the guest sends until the inviter has answered.
    pub fn key(&self) -> [u8; 32] {
        blake3::derive_key("darkirc invite box", &self.to_bytes())
    }

    fn to_bytes(&self) -> Vec<u8> {
        let expires = self.expires.to_le_bytes();
        match &self.grant {
            Grant::Contact { public, offer } => {
                [&[CONTACT][..], &expires, &public.to_bytes(), offer].concat()
            }
            Grant::Channel(ChannelGrant { name, secret, rotated_ms }) => {
                [&[CHANNEL][..], &expires, secret, &rotated_ms.to_le_bytes(), name.as_bytes()]
                    .concat()
            }
        }
    }

    fn read(reader: &mut Reader<'_>) -> Result<Option<Self>, DecodeError> {
        let (kind, expires, key): (u8, u32, [u8; 32]) =
            (reader.read()?, reader.read()?, reader.read()?);
        let grant = match kind {
            CONTACT => {
                let keys = PublicKey::from_bytes(key).ok().zip(reader.rest().try_into().ok());
                keys.map(|(public, offer)| Grant::Contact { public, offer })
            }
            CHANNEL => {
                let rotated_ms = reader.read()?;
                let name = str::from_utf8(reader.rest()).ok().filter(|name| is_channel(name));
                name.map(|name| {
                    Grant::Channel(ChannelGrant { name: name.to_owned(), secret: key, rotated_ms })
                })
            }
            _ => None,
        };
        Ok(grant.map(|grant| Self { expires, grant }))
    }
}

/// Whether `text` has an invite, even a damaged one, from which the rest may be guessed.
pub(super) fn is_in(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    text.split(PREFIX).skip(1).any(|rest| {
        let start = rest.chars().take(2 * SUSPECT_CHARS).take_while(|c| c.is_ascii_alphanumeric());
        start.filter(|&c| ALPHABET.contains(c)).count() >= SUSPECT_CHARS
    })
}
