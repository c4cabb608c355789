//! The trees on disk. They store what they are given, so `sealed` stands between them and the node.

use std::path::Path;
use std::sync::Arc;

use event_listener::EventListener;
use log::debug;

use super::base::Base;
use super::copies::{CHECKPOINT_BYTES, Copies};
use super::damage::{Damage, DamageReport};
use super::keeper::Keeper;
use super::recent::Recent;
use super::recovery::Recovered;
use super::space::RESERVE_BYTES;
use super::{Batch, Entry, FORMAT_VERSION, Progress, Store, StoreError, Ticket, Transaction, redo};

pub(super) const META_TREE: &str = "darkirc_meta";
pub(super) const VERSION_KEY: &[u8] = b"format_version";

pub(super) struct Database {
    keeper: Keeper,
    copies: Arc<Copies>,
}

impl Database {
    /// Takes on the copies in the directory `path`. A newer format is refused.
    pub fn start(
        recovered: Recovered,
        path: &Path,
        cache_bytes: u64,
        report: DamageReport,
    ) -> Result<Self, StoreError> {
        let copies = Arc::new(Copies::new(recovered, path.to_owned(), cache_bytes, report)?);
        let database = Self { keeper: Keeper::start(copies.clone())?, copies };
        database.format()?;
        Ok(database)
    }

    /// Its format, unless it is new or only darkirc 0.5.1 has used it.
    pub fn format(&self) -> Result<Option<u32>, StoreError> {
        parse_format(self.get(META_TREE, VERSION_KEY)?)
    }

    /// From here on an earlier release refuses it.
    pub fn raise_format(&self) -> Result<(), StoreError> {
        if self.format()? != Some(FORMAT_VERSION) {
            let version = FORMAT_VERSION.to_be_bytes().into();
            self.write(META_TREE, Batch::default().put(VERSION_KEY, version))?;
            // An earlier release looks only in sled.
            self.copies.checkpoint()?;
        }
        Ok(())
    }

    pub fn copies(&self) -> &Copies {
        &self.copies
    }

    /// If sled fails the read, it is made anew and read once more.
    fn read<T>(
        &self,
        read: impl Fn(&Recent, &Base) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut may_repair = true;
        loop {
            let front = self.copies.front.lock();
            match front.base.as_ref().map(|base| read(&front.recent, base)) {
                Some(Err(_)) if may_repair => may_repair = false,
                Some(outcome) => return outcome,
                None => {}
            }
            let failed = front.base.clone();
            drop(front);
            self.copies.repair(failed)?;
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.keeper.stop();
        if let Err(error) = self.prepare_to_stop() {
            debug!("Cannot close the datastore, so its next start takes longer: {error}");
        }
    }
}

pub(super) fn parse_format(stored: Option<Vec<u8>>) -> Result<Option<u32>, StoreError> {
    let Some(stored) = stored else { return Ok(None) };
    match stored.try_into().map(u32::from_be_bytes) {
        Ok(version) if version <= FORMAT_VERSION => Ok(Some(version)),
        Ok(version) => Err(StoreError::NewerFormat(version)),
        Err(_) => Err(StoreError::Failed("its format version is damaged".into())),
    }
}

impl Store for Database {
    fn get(&self, tree: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.read(|recent, base| recent.get(tree, key).map_or_else(|| base.get(tree, key), Ok))
    }

    fn scan(&self, tree: &str, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        self.read(|recent, base| recent.scan(tree, from, limit, base.range(tree, from)))
    }

    fn write(&self, tree: &str, batch: Batch) -> Result<Ticket, StoreError> {
        self.commit(Transaction(vec![(tree.to_owned(), batch)]))
    }

    fn commit(&self, transaction: Transaction) -> Result<Ticket, StoreError> {
        let Copies { committer, space, changed, .. } = &*self.copies;
        let changes = transaction.0.iter().flat_map(|(_, batch)| &batch.0);
        space.take(changes.flat_map(|(_, value)| value).map(Vec::len).sum())?;
        committer.make_room()?;
        let entry = redo::encode(&transaction)?;

        let mut front = self.copies.front.lock();
        front.check_room()?;
        while front.is_full() {
            changed.notify_all();
            changed.wait(&mut front);
            front.check_room()?;
        }
        front.log.append_flushed(&entry)?;
        for (tree, _) in &transaction.0 {
            if !front.trees.contains(tree) {
                front.trees.insert(tree.clone());
            }
        }
        front.recent.newer.add(transaction);
        if front.recent.newer.bytes() >= CHECKPOINT_BYTES && front.failure.is_none() {
            changed.notify_all();
        }
        Ok(committer.add(&front.log, entry.len()))
    }

    fn tree_names(&self) -> Vec<String> {
        self.copies.front.lock().trees.iter().cloned().collect()
    }

    fn check_space(&self) -> Result<(), StoreError> {
        self.copies.committer.check()?;
        self.copies.front.lock().check_room()?;
        self.copies.space.require(RESERVE_BYTES)
    }

    fn progress(&self) -> Progress {
        self.copies.committer.progress()
    }

    fn listen(&self) -> EventListener {
        self.copies.committer.listen()
    }

    fn damage(&self) -> Option<Damage> {
        self.copies.report.get()
    }

    fn note_damage_told(&self, told: &Damage) {
        // Or a power cut could take the notice, and the guards against a loss, with the report.
        if self.copies.committer.sync().is_ok() {
            self.copies.report.note_told(told);
        }
    }

    fn prepare_to_stop(&self) -> Result<(), StoreError> {
        self.copies.committer.sync()?;
        self.copies.checkpoint()?;
        self.copies.take_digest(true)
    }
}
