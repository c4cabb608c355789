//! Seals values on their way into the database, and opens them on their way out.
//!
//! The tree `T` is the database's `sealed T`. A tree that the database has under its plain name is
//! passed through: those are darkirc 0.5.1's, and the one with the format's version.

use std::collections::BTreeSet;

use event_listener::EventListener;
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::database::Database;
use super::key_file::{KeyFile, TreeKeys};
use super::values::SEALED_PREFIX as PREFIX;
use super::{BY_NAME, Batch, Entry, Progress, Store, StoreError, Ticket, Transaction};
use crate::codec::record;

const NAMED_VERSION: u8 = 1;
const RESEALED_AT_ONCE: usize = 128;

/// Further trees that are kept by name, though their names do not end in [`BY_NAME`].
const OLDER_BY_NAME: [&str; 7] = [
    "darkirc_irc_cursors",
    "darkirc_irc_read",
    "darkirc_irc_sealed",
    "darkirc_outbound_warned",
    "darkirc_peers_met",
    "darkirc_rln_identities",
    "darkirc_rln_slots",
];

pub(super) struct Sealed {
    pub database: Database,
    /// Held across each read and write, so that a key is never destroyed while it is in use.
    pub keys: RwLock<KeyFile>,
    /// Held for a whole erasure, and taken before `keys`.
    pub erasure_turn: Mutex<()>,
    plain_trees: BTreeSet<String>,
}

fn is_by_name(tree: &str) -> bool {
    tree.ends_with(BY_NAME) || OLDER_BY_NAME.contains(&tree)
}

pub(super) fn stored_name(tree: &str) -> String {
    [PREFIX, tree].concat()
}

fn unreadable(tree: &str) -> StoreError {
    StoreError::Failed(format!(
        "the tree {tree} does not open with its key: it is damaged, or the datastore's files are \
         from different backups"
    ))
}

fn seal(keys: &TreeKeys, key: &[u8], value: Vec<u8>) -> Result<Vec<u8>, StoreError> {
    let mut sealed = keys.current.seal(key, value)?;
    sealed.push(keys.number);
    Ok(sealed)
}

fn open(
    file: &KeyFile,
    tree: &str,
    key: &[u8],
    mut sealed: Vec<u8>,
) -> Result<Vec<u8>, StoreError> {
    let keys = file.trees.get(tree).ok_or_else(|| unreadable(tree))?;
    let is_current = sealed.pop() == Some(keys.number);
    let secret = if is_current { Some(&keys.current) } else { keys.previous.as_ref() };
    secret.and_then(|secret| secret.open(key, sealed)).ok_or_else(|| unreadable(tree))
}

/// Whether a value of the database's tree `name` is sealed under a key that is gone.
pub(super) fn is_erased(file: &KeyFile, name: &str, key: &[u8], value: &[u8]) -> bool {
    name.strip_prefix(PREFIX).is_some_and(|tree| open(file, tree, key, value.to_vec()).is_err())
}

/// In a tree that is kept by name, each value holds its true key.
fn split_named(tree: &str, value: &[u8]) -> Result<Entry, StoreError> {
    record::decode(NAMED_VERSION, value).map_err(|_| unreadable(tree))
}

impl Sealed {
    pub fn new(database: Database, keys: KeyFile) -> Self {
        let plain = database.tree_names().into_iter().filter(|name| !name.starts_with(PREFIX));
        let plain_trees = plain.collect();
        Self { database, keys: RwLock::new(keys), erasure_turn: Mutex::new(()), plain_trees }
    }

    /// The keys, among which each of these trees has one.
    fn keys_for<'a>(
        &self,
        trees: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<RwLockReadGuard<'_, KeyFile>, StoreError> {
        let file = self.keys.read();
        if trees.clone().all(|tree| file.trees.contains_key(tree)) {
            return Ok(file);
        }
        drop(file);
        let mut file = self.keys.write();
        file.add_trees(&Vec::from_iter(trees))?;
        Ok(RwLockWriteGuard::downgrade(file))
    }

    fn seal_batch(file: &KeyFile, tree: &str, batch: &mut Batch) -> Result<(), StoreError> {
        let keys = file.trees.get(tree).ok_or_else(|| unreadable(tree))?;
        let is_by_name = is_by_name(tree);
        for (key, value) in &mut batch.0 {
            if is_by_name {
                *value = value.take().map(|value| record::encode(NAMED_VERSION, &(&*key, value)));
                *key = file.names.disguise(tree, key);
            }
            *value = value.take().map(|value| seal(keys, key, value)).transpose()?;
        }
        Ok(())
    }

    fn scan_in_stored_order(
        &self,
        tree: &str,
        from: &[u8],
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let file = self.keys.read();
        let mut page = self.database.scan(&stored_name(tree), from, limit)?;
        for (key, value) in &mut page {
            *value = open(&file, tree, key, std::mem::take(value))?;
        }
        Ok(page)
    }

    fn scan_by_name(
        &self,
        tree: &str,
        from: &[u8],
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let (mut found, mut next) = (Vec::new(), Vec::new());
        loop {
            let page = self.scan_in_stored_order(tree, &next, RESEALED_AT_ONCE)?;
            let Some((last, _)) = page.last() else { return Ok(found) };
            next = [last.as_slice(), &[0]].concat();
            for (_, value) in page {
                found.push(split_named(tree, &value)?);
            }
            found.retain(|(key, _)| key.as_slice() >= from);
            found.sort();
            found.truncate(limit);
        }
    }

    /// Seals some of a tree's values under its current key, and returns where to go on.
    pub fn reseal(&self, tree: &str, from: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        // Exclusive, or a write between the scan and the commit would be undone.
        let (file, name) = (self.keys.write(), stored_name(tree));
        let keys = file.trees.get(tree).ok_or_else(|| unreadable(tree))?;
        let page = self.database.scan(&name, from, RESEALED_AT_ONCE)?;
        let next = page.last().map(|(last, _)| [last.as_slice(), &[0]].concat());
        let mut batch = Batch::default();
        for (key, sealed) in page {
            if sealed.last() != Some(&keys.number) {
                let resealed = seal(keys, &key, open(&file, tree, &key, sealed)?)?;
                batch = batch.put(key, resealed);
            }
        }
        if !batch.is_empty() {
            self.database.check_space()?;
            self.database.write(&name, batch)?;
        }
        Ok(next)
    }

    /// Removes the values that no key opens, as when the write that sealed one anew was lost.
    pub fn remove_unreadable(&self) -> Result<(), StoreError> {
        let file = self.keys.read();
        for name in self.database.tree_names() {
            let Some(tree) = name.strip_prefix(PREFIX) else { continue };
            (&self.database as &dyn Store).for_each(&name, |key, sealed| {
                if open(&file, tree, key, sealed.to_vec()).is_err() {
                    self.database.write(&name, Batch::default().remove(key))?;
                }
                Ok::<_, StoreError>(())
            })?;
        }
        Ok(())
    }

    /// Gives a tree a new key, and removes the `requests` for that from the tree `list`. No write
    /// comes in between, so none of a later removal's requests is lost.
    pub fn rotate(&self, tree: &str, list: &str, requests: Batch) -> Result<(), StoreError> {
        let mut file = self.keys.write();
        if let Some(keys) = file.trees.get(tree).map(TreeKeys::rotated) {
            file.set_keys(tree, keys)?;
        }
        self.database.write(&stored_name(list), requests).map(drop)
    }
}

impl Store for Sealed {
    fn get(&self, tree: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        if self.plain_trees.contains(tree) {
            return self.database.get(tree, key);
        }
        let file = self.keys.read();
        let disguised = is_by_name(tree).then(|| file.names.disguise(tree, key));
        let key = disguised.as_deref().unwrap_or(key);
        let Some(sealed) = self.database.get(&stored_name(tree), key)? else { return Ok(None) };
        let value = open(&file, tree, key, sealed)?;
        Ok(Some(if disguised.is_some() { split_named(tree, &value)?.1 } else { value }))
    }

    fn scan(&self, tree: &str, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        if self.plain_trees.contains(tree) {
            self.database.scan(tree, from, limit)
        } else if is_by_name(tree) {
            self.scan_by_name(tree, from, limit)
        } else {
            self.scan_in_stored_order(tree, from, limit)
        }
    }

    fn write(&self, tree: &str, batch: Batch) -> Result<Ticket, StoreError> {
        self.commit(Transaction(vec![(tree.to_owned(), batch)]))
    }

    fn commit(&self, mut transaction: Transaction) -> Result<Ticket, StoreError> {
        let trees = transaction.0.iter().map(|(tree, _)| tree.as_str());
        let file = self.keys_for(trees.filter(|&tree| !self.plain_trees.contains(tree)))?;
        for (tree, batch) in &mut transaction.0 {
            if !self.plain_trees.contains(tree) {
                Self::seal_batch(&file, tree, batch)?;
                *tree = stored_name(tree);
            }
        }
        self.database.commit(transaction)
    }

    fn tree_names(&self) -> Vec<String> {
        let names = self.database.tree_names();
        names.iter().map(|name| name.strip_prefix(PREFIX).unwrap_or(name).to_owned()).collect()
    }

    fn check_space(&self) -> Result<(), StoreError> {
        self.database.check_space()
    }

    fn progress(&self) -> Progress {
        self.database.progress()
    }

    fn listen(&self) -> EventListener {
        self.database.listen()
    }
}
