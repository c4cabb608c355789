//! Authenticated encryption of a message's fields.

use crypto_box::aead::Aead;
use crypto_box::{ChaChaBox, Nonce};
use rand::RngCore;
use rand::rngs::OsRng;
use zeroize::Zeroizing;

use super::keys::{PublicKey, SecretKey};

const NONCE_BYTES: usize = 24;
/// The rest of a nonce is its mark.
const RANDOM_BYTES: usize = 16;
const TAG_BYTES: usize = 16;

/// A short keyed hash.
pub(super) type Mac = [u8; 8];

pub(super) fn mac(key: &[u8; 32], parts: &[&[u8]]) -> Mac {
    let (mut hasher, mut mac) = (blake3::Hasher::new_keyed(key), Mac::default());
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    hasher.finalize_xof().fill(&mut mac);
    mac
}

/// Compares in constant time.
pub(super) fn is_mac(found: &[u8], expected: Mac) -> bool {
    blake3::hash(found) == blake3::hash(&expected)
}

/// Seals and opens with the secret that two keys share.
pub(super) struct Sealer {
    cipher: ChaChaBox,
    mark_key: Zeroizing<[u8; 32]>,
}

impl Sealer {
    pub fn new(public: &PublicKey, secret: &SecretKey) -> Self {
        let mark_key = secret.derive("darkirc nonce mark", public);
        Self { cipher: ChaChaBox::new(&public.0, &secret.for_box()), mark_key }
    }

    /// The box of a secret with its own public key.
    pub fn of(secret: &SecretKey) -> Self {
        Self::new(&secret.public_key(), secret)
    }

    /// A fresh nonce, then the ciphertext.
    pub fn seal(&self, plain: &[u8]) -> Option<Vec<u8>> {
        let mut random = [0; RANDOM_BYTES];
        OsRng.fill_bytes(&mut random);
        let nonce = [&random[..], &mac(&self.mark_key, &[&random])].concat();
        let sealed =
            self.cipher.encrypt(&Nonce::from(*nonce.first_chunk::<NONCE_BYTES>()?), plain).ok()?;
        Some([nonce, sealed].concat())
    }

    /// Whether this implementation sealed it. Only a holder of the key can tell.
    pub fn is_marked(&self, sealed: &[u8]) -> bool {
        let halves = sealed.get(..NONCE_BYTES).map(|nonce| nonce.split_at(RANDOM_BYTES));
        halves.is_some_and(|(random, mark)| is_mac(mark, mac(&self.mark_key, &[random])))
    }

    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, ciphertext) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        self.cipher.decrypt(&Nonce::from(*nonce), ciphertext).ok()
    }

    pub fn seal_field(&self, plain: &[u8]) -> Option<String> {
        Some(bs58::encode(self.seal(plain)?).into_string())
    }
}

/// Decodes a sealed field. base58 takes quadratic time, so the length is checked first.
pub(super) fn field_bytes(field: &str, max_plain_bytes: usize) -> Option<Vec<u8>> {
    let max_bytes = max_plain_bytes.saturating_add(NONCE_BYTES + TAG_BYTES);
    let max_chars = max_bytes.saturating_mul(137).div_ceil(100);
    (field.len() <= max_chars).then(|| bs58::decode(field).into_vec().ok())?
}

/// Names one sealing, so that a copy is known.
pub(super) type SealId = [u8; 16];

/// It depends on the key, so that nobody with an earlier one of the channel can take another's.
pub(super) fn seal_id(key: &[u8; 32], sealed: &[u8]) -> SealId {
    blake3::keyed_hash(key, sealed).as_bytes().first_chunk().copied().unwrap_or_default()
}
