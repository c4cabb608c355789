//! Authenticated encryption of a message's fields.

use crypto_box::aead::{Aead, AeadCore};
use crypto_box::{ChaChaBox, Nonce};
use rand::rngs::OsRng;

use super::keys::{PublicKey, SecretKey};

const NONCE_BYTES: usize = 24;
const TAG_BYTES: usize = 16;

/// Seals and opens with the secret that two keys share.
pub(super) struct Sealer(ChaChaBox);

impl Sealer {
    pub fn new(public: &PublicKey, secret: &SecretKey) -> Self {
        Self(ChaChaBox::new(&public.0, &secret.for_box()))
    }

    /// A fresh nonce, then the ciphertext.
    pub fn seal(&self, plain: &[u8]) -> Option<Vec<u8>> {
        let nonce = ChaChaBox::generate_nonce(&mut OsRng);
        let sealed = self.0.encrypt(&nonce, plain).ok()?;
        Some([&nonce[..], &sealed].concat())
    }

    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, ciphertext) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        self.0.decrypt(&Nonce::from(*nonce), ciphertext).ok()
    }

    pub fn seal_field(&self, plain: &[u8]) -> Option<String> {
        Some(bs58::encode(self.seal(plain)?).into_string())
    }

    pub fn open_field(&self, field: &str, max_plain_bytes: usize) -> Option<Vec<u8>> {
        self.open(&field_bytes(field, max_plain_bytes)?)
    }
}

/// Decodes a sealed field. base58 takes quadratic time, so the length is checked first.
pub(super) fn field_bytes(field: &str, max_plain_bytes: usize) -> Option<Vec<u8>> {
    let max_bytes = max_plain_bytes.saturating_add(NONCE_BYTES + TAG_BYTES);
    let max_chars = max_bytes.saturating_mul(137).div_ceil(100);
    (field.len() <= max_chars).then(|| bs58::decode(field).into_vec().ok())?
}
