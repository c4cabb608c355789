//! Rewrites a tree for a new format, so that a crash at any point loses and repeats nothing.

use super::{Batch, Store, StoreError, Transaction};

/// Has a key for each migration that has begun.
const TREE: &str = "darkirc_migrations";
const PAGE_ENTRIES: usize = 256;

/// A migration's progress is one of these bytes. The second is followed by the next key.
const DONE: u8 = 0;
const UNDER_WAY: u8 = 1;

/// One pass over one tree.
#[derive(Clone, Copy, Debug)]
pub struct Migration {
    name: &'static str,
    tree: &'static str,
}

impl Migration {
    /// A pass over `tree`. Its `name` is stored, and must never be used for another.
    pub const fn new(name: &'static str, tree: &'static str) -> Self {
        Self { name, tree }
    }

    /// Whether it has run to its end on this store.
    pub fn is_done(self, store: &dyn Store) -> Result<bool, StoreError> {
        Ok(self.next_key(store)?.is_none())
    }

    /// Replaces each value that is left with what `rewrite` makes of it and its key. A page and
    /// the progress are written together, so every entry is rewritten exactly once.
    pub fn run(
        self,
        store: &dyn Store,
        mut rewrite: impl FnMut(&[u8], &[u8]) -> Result<Vec<u8>, StoreError>,
    ) -> Result<(), StoreError> {
        while let Some(from) = self.next_key(store)? {
            let page = store.scan(self.tree, &from, PAGE_ENTRIES)?;
            let progress = match page.last() {
                Some((last, _)) => [&[UNDER_WAY], last.as_slice(), &[0]].concat(),
                None => vec![DONE],
            };
            let mut rewritten = Batch::default();
            for (key, value) in page {
                let value = rewrite(&key, &value)?;
                rewritten = rewritten.put(key, value);
            }
            let progress = Batch::default().put(self.name, progress);
            store.commit(Transaction::default().with(self.tree, rewritten).with(TREE, progress))?;
        }
        Ok(())
    }

    fn next_key(self, store: &dyn Store) -> Result<Option<Vec<u8>>, StoreError> {
        match store.get(TREE, self.name.as_bytes())?.as_deref() {
            None => Ok(Some(Vec::new())),
            Some([UNDER_WAY, key @ ..]) => Ok(Some(key.to_vec())),
            Some([DONE]) => Ok(None),
            Some(_) => Err(StoreError::Failed(format!(
                "the progress of the migration {:?} is damaged",
                self.name
            ))),
        }
    }
}
