//! The file with the keys that seal the datastore. It is small, and is replaced whole, so a key
//! that is left out of it is destroyed. Nothing can be read without it, so it has a twin.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use argon2::{Algorithm, Argon2, Params, Version};
use bincode::{Decode, Encode};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use zeroize::Zeroizing;

use super::damage::{Damage, DamageReport};
use super::{FORMAT_VERSION, StoreError};
use crate::codec::record;
use crate::private_file;

pub(super) const FILE_NAME: &str = "darkirc_keys";
pub(super) const TWIN_NAME: &str = "darkirc_keys_twin";
/// An earlier release reads this first, and so refuses the datastore before it has touched it.
const VERSION: u8 = FORMAT_VERSION as u8;
/// Of the file's parts. It was the file's own in format 2, which had no twin.
const PART_VERSION: u8 = 2;
const MAX_FILE_BYTES: u64 = 2 << 20;

/// The second choice of RFC 9106: KiB of memory, passes and lanes.
const ARGON2_COST: (u32, u32, u32) = (64 << 10, 3, 4);

type Salt = [u8; 16];

/// A ChaCha20-Poly1305 key.
#[derive(Clone, Encode, Decode)]
pub(super) struct Secret([u8; 32]);

impl Drop for Secret {
    fn drop(&mut self) {
        zeroize::Zeroize::zeroize(&mut self.0);
    }
}

impl Secret {
    pub fn random() -> Self {
        Self(rand::random())
    }

    fn from_passphrase(passphrase: &str, salt: &Salt) -> Result<Self, StoreError> {
        let ((kib, passes, lanes), mut key) = (ARGON2_COST, Self([0; 32]));
        let failed = |error| StoreError::Failed(format!("the passphrase can't be used: {error}"));
        let params = Params::new(kib, passes, lanes, None).map_err(failed)?;
        let argon2 = Argon2::new(Algorithm::Argon2id, Version::V0x13, params);
        argon2.hash_password_into(passphrase.as_bytes(), salt, &mut key.0).map_err(failed)?;
        Ok(key)
    }

    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&CHACHA20_POLY1305, &self.0).ok().map(LessSafeKey::new)
    }

    /// The ciphertext and then a fresh nonce. It opens only with the same `place`.
    pub fn seal(&self, place: &[u8], mut value: Vec<u8>) -> Result<Vec<u8>, StoreError> {
        let failed = || StoreError::Failed("a value could not be sealed".into());
        let nonce: [u8; NONCE_LEN] = rand::random();
        let (cipher, unique) =
            (self.cipher().ok_or_else(failed)?, Nonce::assume_unique_for_key(nonce));
        cipher
            .seal_in_place_append_tag(unique, Aad::from(place), &mut value)
            .map_err(|_| failed())?;
        value.extend(nonce);
        Ok(value)
    }

    pub fn open(&self, place: &[u8], mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let (ciphertext, nonce) = sealed.split_last_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let length = self.cipher()?.open_in_place(nonce, Aad::from(place), ciphertext).ok()?.len();
        sealed.truncate(length);
        Some(sealed)
    }

    /// Stands for `name`, and tells nothing of it to anyone without this key.
    pub fn disguise(&self, tree: &str, name: &[u8]) -> Vec<u8> {
        let mut hasher = blake3::Hasher::new_keyed(&self.0);
        hasher.update(tree.as_bytes()).update(&[0]).update(name);
        hasher.finalize().as_bytes().to_vec()
    }
}

/// The keys of one tree.
#[derive(Clone, Encode, Decode)]
pub(super) struct TreeKeys {
    /// Stored with each value, to tell `current` from `previous`.
    pub number: u8,
    pub current: Secret,
    /// Kept until no value is sealed under it.
    pub previous: Option<Secret>,
    made_secs: u64,
}

impl TreeKeys {
    pub fn new() -> Self {
        Self { number: 0, current: Secret::random(), previous: None, made_secs: now_secs() }
    }

    pub fn rotated(&self) -> Self {
        let (number, previous) = (self.number.wrapping_add(1), Some(self.current.clone()));
        Self { number, previous, ..Self::new() }
    }

    pub fn age_secs(&self) -> u64 {
        now_secs().abs_diff(self.made_secs)
    }
}

fn now_secs() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// The file as it is on disk. Without a passphrase there is no salt, and the lock is all zeros.
#[derive(Encode, Decode)]
struct Stored {
    salt: Option<Salt>,
    sealed: Vec<u8>,
    /// Tells damage from a wrong passphrase.
    checksum: [u8; 32],
}

impl Stored {
    fn checksum(salt: Option<Salt>, sealed: &[u8]) -> [u8; 32] {
        blake3::hash(&record::encode(PART_VERSION, &(salt, sealed))).into()
    }

    /// The file in `directory`, or its twin if only that is whole.
    fn read_either(directory: &Path) -> Result<Option<Self>, StoreError> {
        let first = Self::read(&directory.join(FILE_NAME));
        // A flipped bit can pass for a newer format, so the twin has a say in that too.
        if matches!(first, Ok(Some(_))) {
            return first;
        }
        match Self::read(&directory.join(TWIN_NAME)) {
            Ok(None) => first,
            twin => twin,
        }
    }

    fn read(path: &Path) -> Result<Option<Self>, StoreError> {
        let mut bytes = Zeroizing::new(Vec::new());
        match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?,
        };
        let Some(&version) = bytes.first() else { return Err(damaged()) };
        match record::decode::<Self>(version, &bytes) {
            Ok(file) if file.checksum != Self::checksum(file.salt, &file.sealed) => Err(damaged()),
            Ok(file) if (PART_VERSION..=VERSION).contains(&version) => Ok(Some(file)),
            _ if version > VERSION => Err(StoreError::NewerFormat(version.into())),
            _ => Err(damaged()),
        }
    }
}

fn damaged() -> StoreError {
    StoreError::Failed(format!(
        "its file {FILE_NAME} is damaged, and {TWIN_NAME} is not whole either: restore the datastore from a backup"
    ))
}

#[derive(Clone)]
pub(super) struct KeyFile {
    directory: PathBuf,
    salt: Option<Salt>,
    lock: Secret,
    /// Disguises the keys of the trees that are kept by name.
    pub names: Secret,
    pub trees: BTreeMap<String, TreeKeys>,
}

impl KeyFile {
    pub fn create(directory: &Path, passphrase: Option<&str>) -> Result<Self, StoreError> {
        let mut file = Self {
            directory: directory.to_owned(),
            salt: None,
            lock: Secret([0; 32]),
            names: Secret::random(),
            trees: BTreeMap::new(),
        };
        file.set_passphrase(passphrase)?;
        Ok(file)
    }

    /// The file in `directory`, if there is one. This writes nothing.
    pub fn read(directory: &Path, passphrase: Option<&str>) -> Result<Option<Self>, StoreError> {
        let Some(Stored { salt, sealed, .. }) = Stored::read_either(directory)? else {
            return Ok(None);
        };
        let lock = match (&salt, passphrase) {
            (None, _) => Secret([0; 32]),
            (Some(salt), Some(passphrase)) => Secret::from_passphrase(passphrase, salt)?,
            (Some(_), None) => return Err(StoreError::Failed("it needs its passphrase".into())),
        };
        let wrong = || StoreError::Failed("the passphrase is wrong. Nothing was changed".into());
        let keys = Zeroizing::new(lock.open(&[], sealed).ok_or_else(wrong)?);
        let (names, trees) = record::decode(PART_VERSION, &keys).map_err(|_| damaged())?;
        Ok(Some(Self { directory: directory.to_owned(), salt, lock, names, trees }))
    }

    pub fn needs_passphrase(directory: &Path) -> Result<bool, StoreError> {
        Ok(Stored::read_either(directory)?.is_some_and(|file| file.salt.is_some()))
    }

    pub fn has_passphrase(&self) -> bool {
        self.salt.is_some()
    }

    pub fn set_passphrase(&mut self, passphrase: Option<&str>) -> Result<(), StoreError> {
        let mut changed = self.clone();
        (changed.salt, changed.lock) = match passphrase {
            Some(passphrase) => {
                let salt = rand::random();
                (Some(salt), Secret::from_passphrase(passphrase, &salt)?)
            }
            None => (None, Secret([0; 32])),
        };
        self.replace_with(changed)
    }

    /// Gives a key to each of these trees that has none.
    pub fn add_trees(&mut self, trees: &[&str]) -> Result<(), StoreError> {
        let mut changed = self.clone();
        for &tree in trees {
            changed.trees.entry(tree.to_owned()).or_insert_with(TreeKeys::new);
        }
        self.replace_with(changed)
    }

    pub fn set_keys(&mut self, tree: &str, keys: TreeKeys) -> Result<(), StoreError> {
        let mut changed = self.clone();
        changed.trees.insert(tree.to_owned(), keys);
        self.replace_with(changed)
    }

    /// The keys, which nothing protects.
    pub fn unlocked(&self) -> Zeroizing<Vec<u8>> {
        record::encode(PART_VERSION, &(&self.names, &self.trees)).into()
    }

    /// The file's contents.
    pub fn stored(&self) -> Result<Zeroizing<Vec<u8>>, StoreError> {
        let (salt, sealed) =
            (self.salt, self.lock.seal(&[], std::mem::take(&mut self.unlocked()))?);
        let stored = Stored { checksum: Stored::checksum(salt, &sealed), salt, sealed };
        Ok(record::encode(VERSION, &stored).into())
    }

    /// Writes the file from what [`KeyFile::unlocked`] gave, under `passphrase`.
    pub fn write_locked(directory: &Path, keys: &[u8], passphrase: &str) -> Result<(), StoreError> {
        let (names, trees) = record::decode(PART_VERSION, keys)
            .map_err(|why| StoreError::Failed(format!("its keys cannot be read: {why}")))?;
        Self { directory: directory.to_owned(), salt: None, lock: Secret([0; 32]), names, trees }
            .set_passphrase(Some(passphrase))
    }

    /// Writes the file from what [`KeyFile::stored`] gave.
    pub fn write_stored(directory: &Path, bytes: &[u8]) -> Result<(), StoreError> {
        for name in [TWIN_NAME, FILE_NAME] {
            private_file::replace(&directory.join(name), bytes)?;
        }
        Stored::read_either(directory).map(drop)
    }

    /// The disk comes first, so that nothing is ever sealed under a key that a crash would lose.
    fn replace_with(&mut self, changed: Self) -> Result<(), StoreError> {
        let bytes = changed.stored()?;
        let mut replaced = Vec::new();
        for path in [TWIN_NAME, FILE_NAME].map(|name| self.directory.join(name)) {
            replaced.extend(File::options().write(true).open(&path));
            private_file::replace(&path, &bytes)?;
        }
        File::open(&self.directory)?.sync_all()?;
        *self = changed;
        Ok(replaced.iter().try_for_each(private_file::wipe)?)
    }

    /// Writes both files again unless they are whole and alike. A damaged one is not kept aside,
    /// where it would hold on to keys that are to be destroyed.
    pub fn mend(&mut self, report: &DamageReport) -> Result<(), StoreError> {
        let paths = [FILE_NAME, TWIN_NAME].map(|name| self.directory.join(name));
        let [first, twin] = paths.map(|path| Zeroizing::new(fs::read(path).unwrap_or_default()));
        if first == twin && first.first() == Some(&VERSION) {
            return Ok(());
        }
        // They also differ after a crash between the two, and format 2 had only the first.
        let has_twin = first.first() != Some(&PART_VERSION) || !twin.is_empty();
        for name in [FILE_NAME, TWIN_NAME] {
            let is_whole = matches!(Stored::read(&self.directory.join(name)), Ok(Some(_)));
            if !is_whole && has_twin && !self.trees.is_empty() {
                report.note(Damage::in_file(name));
            }
        }
        self.replace_with(self.clone())
    }

    /// Removes what a crash left of a replacement, which may hold keys that are to be destroyed.
    pub fn remove_drafts(directory: &Path) -> io::Result<()> {
        for entry in fs::read_dir(directory)? {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            if name.starts_with(FILE_NAME) && name.ends_with(".tmp") {
                private_file::shred(&path)?;
            }
        }
        Ok(())
    }
}
