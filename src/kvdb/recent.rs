//! The writes that are in the redo log and not yet in sled. Reads look here first.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use super::{Entry, StoreError, Transaction};

/// What an entry takes in memory besides its key and value.
const ENTRY_BYTES: usize = 112;
const SCAN_BYTES: usize = 1 << 20;

/// `None` stands for a removal.
type Entries = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// The last change to each key.
#[derive(Default)]
pub(super) struct Changes {
    trees: BTreeMap<String, Entries>,
    bytes: usize,
}

impl Changes {
    pub fn add(&mut self, Transaction(batches): Transaction) {
        for (tree, batch) in batches {
            let entries = self.trees.entry(tree).or_default();
            for (key, value) in batch.0 {
                let overhead = ENTRY_BYTES + key.len();
                let size = |value: &Option<Vec<u8>>| overhead + value.as_ref().map_or(0, Vec::len);
                self.bytes += size(&value);
                self.bytes -= entries.insert(key, value).as_ref().map_or(0, size);
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn trees(&self) -> impl Iterator<Item = (&str, &Entries)> {
        self.trees.iter().map(|(name, entries)| (name.as_str(), entries))
    }
}

#[derive(Default)]
pub(super) struct Recent {
    pub newer: Changes,
    /// Those that a checkpoint is moving into sled.
    pub older: Arc<Changes>,
}

impl Recent {
    fn layers(&self, tree: &str) -> impl Iterator<Item = &Entries> {
        [&self.newer, &*self.older].into_iter().filter_map(move |it| it.trees.get(tree))
    }

    /// The last change to `key`, if it has one.
    pub fn get(&self, tree: &str, key: &[u8]) -> Option<Option<Vec<u8>>> {
        self.layers(tree).find_map(|entries| entries.get(key)).cloned()
    }

    /// A page of the `stored` entries, which start at `from`, as they are with the changes.
    pub fn scan(
        &self,
        tree: &str,
        from: &[u8],
        limit: usize,
        mut stored: impl Iterator<Item = Result<Entry, StoreError>>,
    ) -> Result<Vec<Entry>, StoreError> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        let mut next_stored = stored.next().transpose()?;
        let mut next_change = self.first_change(tree, Bound::Included(from));
        while page.len() < limit && bytes <= SCAN_BYTES {
            let stored_key = next_stored.as_ref().map(|(key, _)| key);
            let change = next_change.filter(|&(key, _)| stored_key.is_none_or(|it| key <= it));
            let entry = match change {
                Some((key, value)) => {
                    if stored_key == Some(key) {
                        next_stored = stored.next().transpose()?;
                    }
                    next_change = self.first_change(tree, Bound::Excluded(key));
                    value.clone().map(|value| (key.clone(), value))
                }
                None if next_stored.is_none() => break,
                None => std::mem::replace(&mut next_stored, stored.next().transpose()?),
            };
            bytes += entry.as_ref().map_or(0, |(_, value)| value.len());
            page.extend(entry);
        }
        Ok(page)
    }

    fn first_change(&self, tree: &str, from: Bound<&[u8]>) -> Option<(&Vec<u8>, &Option<Vec<u8>>)> {
        let keys = (from, Bound::Unbounded);
        let firsts = self.layers(tree).filter_map(|it| it.range::<[u8], _>(keys).next());
        // Of two with one key this takes the first, which is the newer.
        firsts.min_by_key(|&(key, _)| key)
    }
}
