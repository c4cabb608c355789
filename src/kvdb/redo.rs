//! A file of the writes that sled has not flushed yet, so that each survives `kill -9` at once.
//!
//! sled's own flush waits for the disk, which would be the largest part of a message's latency.
//! This file is never synced. While the kernel keeps running it holds every write that sled has,
//! so replaying it gives exactly the last state. After a reboot it may be behind sled, and is
//! discarded.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::{Batch, StoreError, Transaction};
use crate::codec::{DecodeError, Encodable, Reader, VarInt, encode_bytes};

/// In the place of a tree's name: the count that follows is of batches that belong together.
const GROUP: &str = "";

pub(super) struct RedoLog {
    file: File,
    /// Of the boot id, with which the file starts.
    header_len: u64,
    len: u64,
}

/// What names this run of the kernel. Without it there can be no log.
pub(super) fn boot_id() -> Option<Vec<u8>> {
    std::fs::read("/proc/sys/kernel/random/boot_id").ok().filter(|id| !id.is_empty())
}

impl RedoLog {
    /// Passes the writes of this boot to `replay`, which must flush them, and starts an empty log.
    pub fn open(
        path: &Path,
        boot_id: &[u8],
        replay: impl FnOnce(Vec<Transaction>) -> Result<(), StoreError>,
    ) -> Result<Self, StoreError> {
        let mut file =
            File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let mut reader = Reader::new(bytes.strip_prefix(boot_id).unwrap_or_default());
        // The last entry may be cut short.
        replay(std::iter::from_fn(|| read_entry(&mut reader).ok()).collect())?;
        file.set_len(0)?;
        file.write_all(boot_id)?;
        let len = boot_id.len() as u64;
        Ok(Self { file, header_len: len, len })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Logs a write and has `apply` make it. If either fails, the log is as it was.
    pub fn record(
        &mut self,
        transaction: Transaction,
        apply: impl FnOnce(Transaction) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let entry = write_entry(&transaction)?;
        let result =
            self.file.write_all(&entry).map_err(Into::into).and_then(|()| apply(transaction));
        match result {
            Ok(()) => self.len = self.len.saturating_add(entry.len() as u64),
            Err(_) => self.file.set_len(self.len)?,
        }
        result
    }

    /// Forgets the writes, once sled has flushed them all.
    pub fn clear(&mut self) -> io::Result<()> {
        self.file.set_len(self.header_len).map(|()| self.len = self.header_len)
    }
}

fn write_entry(Transaction(batches): &Transaction) -> io::Result<Vec<u8>> {
    let mut entry = Vec::with_capacity(1024);
    if batches.len() != 1 {
        encode_bytes(GROUP.as_bytes(), &mut entry)?;
        VarInt(batches.len() as u64).encode(&mut entry)?;
    }
    for (tree, batch) in batches {
        encode_bytes(tree.as_bytes(), &mut entry)?;
        VarInt(batch.0.len() as u64).encode(&mut entry)?;
        for (key, value) in &batch.0 {
            encode_bytes(key, &mut entry)?;
            value.is_some().encode(&mut entry)?;
            if let Some(value) = value {
                encode_bytes(value, &mut entry)?;
            }
        }
    }
    Ok(entry)
}

fn read_entry(reader: &mut Reader<'_>) -> Result<Transaction, DecodeError> {
    let tree: String = reader.read()?;
    if tree != GROUP {
        return Ok(Transaction(vec![(tree, read_batch(reader)?)]));
    }
    let mut batches = Vec::new();
    for _ in 0..reader.count(2)? {
        batches.push((reader.read()?, read_batch(reader)?));
    }
    Ok(Transaction(batches))
}

fn read_batch(reader: &mut Reader<'_>) -> Result<Batch, DecodeError> {
    let mut batch = Batch::default();
    for _ in 0..reader.count(2)? {
        let key = reader.bytes()?;
        batch = if reader.read()? {
            batch.put(key, reader.bytes()?.to_vec())
        } else {
            batch.remove(key)
        };
    }
    Ok(batch)
}
