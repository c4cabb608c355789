//! A copy of the store as it was at one moment, which is read while the store is in use.
//!
//! The redo log has every tree, and it and the files of events are only appended to. So the moment is
//! no more than their lengths and the keys, and the copy is read from the files without a lock.

use std::sync::Arc;

use bincode::{Decode, Encode};
use log::warn;
use zeroize::Zeroizing;

use super::damage::{Damage, now_ms};
use super::event_files::{EventFiles, Frozen};
use super::key_file::KeyFile;
use super::log_file::{LogFile, START};
use super::replay::FRAME_BYTES;
use super::sealed::{self, Sealed};
use super::{Batch, FORMAT_VERSION, Store, StoreError, Transaction, eraser, redo};
use crate::codec::record;

/// A piece starts with one of these. The first is a [`Head`].
pub(super) const HEAD: u8 = 0;
/// An entry of the redo log.
pub(super) const CHANGES: u8 = 1;
/// The name of the file that the next events are in.
pub(super) const EVENT_FILE: u8 = 2;
/// A frame of that file.
pub(super) const EVENT: u8 = 3;

/// It is a record whose version is the store's format, which is thus the first thing that is read.
#[derive(Encode, Decode)]
pub(super) struct Head {
    pub taken_ms: u64,
    /// Locked by the store's passphrase, if it has one.
    pub key_file: Vec<u8>,
    /// What that holds, so that a copy outlasts the loss of the passphrase.
    pub keys: Vec<u8>,
    /// What the user had yet to be told of.
    pub damage: Option<Damage>,
}

/// The store at one moment, as *pieces* for a [`Restoration`](super::Restoration).
pub struct Snapshot {
    taken_ms: u64,
    keys: KeyFile,
    damage: Option<Damage>,
    log: Arc<LogFile>,
    log_len: u64,
    events: Frozen,
}

impl Snapshot {
    pub(super) fn take(
        store: &Sealed,
        events: &EventFiles,
        mut may_go_on: impl FnMut() -> bool,
    ) -> Result<Self, StoreError> {
        // The log still has what was taken back, and only its erasure keeps that out of the copy.
        for tree in eraser::due_trees(store)? {
            match eraser::erase(store, &tree, &mut may_go_on) {
                Ok(true) => {}
                Ok(false) => return Err(StoreError::Failed("it is being closed".into())),
                // A disk that is full or failing is when a copy is needed most.
                Err(why) => warn!("A backup will hold what was removed from {tree}: {why}"),
            }
        }
        let damage = store.database.damage().filter(|damage| !damage.is_told);
        Ok(events.freeze(|events| {
            let (keys, front) = (store.keys.read(), store.database.copies().front.lock());
            let (log, log_len) = (front.log.clone(), front.log.len());
            Self { taken_ms: now_ms(), keys: keys.clone(), damage, log, log_len, events }
        }))
    }

    /// Passes each piece to `put`. The first has the keys to the others, so keep them secret.
    pub fn read(
        self,
        mut put: impl FnMut(&[u8]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut put = |kind: u8, bytes: &[u8]| put(&[&[kind], bytes].concat());
        let (key_file, keys) = (self.keys.stored()?.to_vec(), self.keys.unlocked().to_vec());
        let head = Head { taken_ms: self.taken_ms, key_file, keys, damage: self.damage.clone() };
        put(HEAD, &Zeroizing::new(record::encode(FORMAT_VERSION as u8, &head)))?;

        read_whole(&self.log, self.log_len, redo::FILE_NAME, |entry| {
            for (tree, batch) in redo::decode(entry)?.0 {
                for batch in self.without_erased(&tree, batch) {
                    put(CHANGES, &redo::encode(&Transaction(vec![(tree.clone(), batch)]))?)?;
                }
            }
            Ok(())
        })?;
        for (name, log, len) in &self.events.files {
            put(EVENT_FILE, name.as_bytes())?;
            read_whole(log, *len, name, |event| put(EVENT, event))?;
        }
        Ok(())
    }

    /// `batch` in small parts, of which there is one at least, since a tree's existence counts. It
    /// lacks the values whose key was destroyed, which an earlier copy may still have.
    fn without_erased(&self, tree: &str, batch: Batch) -> Vec<Batch> {
        let (mut parts, mut part, mut bytes) = (Vec::new(), Batch::default(), 0);
        for (key, value) in batch.0 {
            if value.as_ref().is_some_and(|value| sealed::is_erased(&self.keys, tree, &key, value))
            {
                continue;
            } else if bytes >= FRAME_BYTES {
                parts.push(std::mem::take(&mut part));
                bytes = 0;
            }
            bytes += key.len() + value.as_ref().map_or(0, Vec::len);
            part.0.push((key, value));
        }
        parts.push(part);
        parts
    }
}

fn read_whole(
    log: &LogFile,
    len: u64,
    name: &str,
    mut visit: impl FnMut(&[u8]) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    match log.read(START..len, |_, payload| visit(payload))?.damage_end {
        None => Ok(()),
        Some(_) => Err(StoreError::Failed(format!(
            "its file {name} is damaged. Restart the node, which repairs it, and try again"
        ))),
    }
}
