//! X25519 keys, written in base58.

use std::fmt;
use std::str::FromStr;

use curve25519_dalek::MontgomeryPoint;
use rand::rngs::OsRng;
use zeroize::Zeroizing;

/// Why text is not a key. It never quotes the text, which may be a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// It has a character outside the alphabet.
    #[error("expected a key in base58, which has only letters and digits, without 0, O, I and l")]
    Alphabet,
    /// It is too short or too long.
    #[error("expected a key of 32 bytes in base58 (43 or 44 characters)")]
    Length,
    /// With it, every secret key gives the same box.
    #[error("expected a real public key: anyone could read what is encrypted for this one")]
    LowOrder,
}

fn parse(text: &str) -> Result<Zeroizing<[u8; 32]>, KeyError> {
    let mut bytes = Zeroizing::new([0; 32]);
    match bs58::decode(text.trim()).onto(bytes.as_mut_slice()) {
        Ok(32) => Ok(bytes),
        Ok(_) | Err(bs58::decode::Error::BufferTooSmall) => Err(KeyError::Length),
        Err(_) => Err(KeyError::Alphabet),
    }
}

/// A channel's secret, or our half of a conversation with a contact. Wiped when dropped.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretKey(Zeroizing<[u8; 32]>);

impl SecretKey {
    /// A new random key. It is none that could be taken for a public key in the wrong field.
    pub fn generate() -> Self {
        loop {
            let key = Self(Zeroizing::new(crypto_box::SecretKey::generate(&mut OsRng).to_bytes()));
            if !key.looks_public() {
                return key;
            }
        }
    }

    /// The key to give to a contact.
    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.for_box().public_key())
    }

    /// The key as a config file has it.
    pub fn to_base58(&self) -> Zeroizing<String> {
        Zeroizing::new(bs58::encode(self.0.as_slice()).into_string())
    }

    pub(super) fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes.into())
    }

    pub(super) fn to_bytes(&self) -> [u8; 32] {
        *self.0
    }

    /// Whether it could as well be a public key, as one in 32 can by chance.
    pub(crate) fn looks_public(&self) -> bool {
        PublicKey::from_bytes(*self.0).is_ok_and(|key| key.is_genuine())
    }

    /// Whether the two are the same bytes.
    pub(crate) fn is_spelt_as(&self, public: &PublicKey) -> bool {
        *self.0 == public.to_bytes()
    }

    pub(super) fn for_box(&self) -> crypto_box::SecretKey {
        crypto_box::SecretKey::from_bytes(*self.0)
    }

    /// A key for the purpose `context`, which just those can make who can open the box made with
    /// `public`.
    pub(super) fn derive(&self, context: &str, public: &PublicKey) -> Zeroizing<[u8; 32]> {
        let shared = Zeroizing::new(public.point().mul_clamped(*self.0).0);
        blake3::derive_key(context, shared.as_slice()).into()
    }

    /// Names the box made with `public`, without revealing either key.
    pub(super) fn fingerprint(&self, public: &PublicKey) -> [u8; 16] {
        let shared = Zeroizing::new(public.point().mul_clamped(*self.0).0);
        let mut hasher = blake3::Hasher::new_derive_key("darkirc box fingerprint");
        let mut fingerprint = [0; 16];
        hasher.update(shared.as_slice()).finalize_xof().fill(&mut fingerprint);
        fingerprint
    }
}

impl FromStr for SecretKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        parse(text).map(Self)
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretKey(..)")
    }
}

/// A contact's public key, which is not of low order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(pub(super) crypto_box::PublicKey);

impl PublicKey {
    pub(super) fn from_bytes(bytes: [u8; 32]) -> Result<Self, KeyError> {
        let key = Self(crypto_box::PublicKey::from_bytes(bytes));
        // A clamped scalar is a multiple of the cofactor, so it takes exactly these points to zero.
        let low_order = key.point().mul_clamped([1; 32]).0 == [0; 32];
        if low_order { Err(KeyError::LowOrder) } else { Ok(key) }
    }

    pub(super) fn to_bytes(&self) -> [u8; 32] {
        self.0.to_bytes()
    }

    /// Whether some secret key has this public key. Of other bytes, one in 32 pass by chance.
    pub(crate) fn is_genuine(&self) -> bool {
        let point = self.point().to_edwards(0).filter(|point| point.is_torsion_free());
        point.is_some_and(|point| point.to_montgomery().0 == self.to_bytes())
    }

    fn point(&self) -> MontgomeryPoint {
        MontgomeryPoint(self.0.to_bytes())
    }
}

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        Self::from_bytes(*parse(text)?)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&bs58::encode(self.0.as_bytes()).into_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_secret_never_looks_like_a_public_key() {
        assert!((0..500).all(|_| !SecretKey::generate().looks_public()));
    }
}
