//! The redo log's entries: one transaction in each frame. Replaying them all gives every tree.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use super::log_file::MAGIC;
use super::{Batch, StoreError, Transaction};
use crate::codec::{DecodeError, Encodable, Reader, VarInt, encode_bytes};

pub(super) const FILE_NAME: &str = "darkirc_redo";
/// In the place of a tree's name: the count that follows is of batches that belong together.
const GROUP: &str = "";

pub(super) fn decode(payload: &[u8]) -> Result<Transaction, StoreError> {
    read_entry(&mut Reader::new(payload)).map_err(|error| {
        StoreError::Failed(format!("its file {FILE_NAME} has a bad entry: {error}"))
    })
}

/// Whether the datastore in `path` has a redo log of this format.
pub(super) fn exists(path: &Path) -> bool {
    let mut magic = [0; MAGIC.len()];
    File::open(path.join(FILE_NAME)).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == MAGIC
}

/// The writes that a release of format 1 or 2 had not got into sled when it was killed. Its file
/// starts with the kernel's boot id, and was never synced, so it counts only until a reboot.
pub(super) fn read_earlier(path: &Path) -> Vec<Transaction> {
    let boot_id = fs::read("/proc/sys/kernel/random/boot_id").ok().filter(|id| !id.is_empty());
    let bytes = fs::read(path.join(FILE_NAME)).unwrap_or_default();
    let entries = boot_id.and_then(|id| bytes.strip_prefix(id.as_slice()));
    let mut reader = Reader::new(entries.unwrap_or_default());
    // The last entry may be cut short.
    std::iter::from_fn(|| read_entry(&mut reader).ok()).collect()
}

pub(super) fn encode(Transaction(batches): &Transaction) -> io::Result<Vec<u8>> {
    let changes = batches.iter().flat_map(|(_, batch)| &batch.0);
    let values = changes.flat_map(|(_, value)| value).map(|value| value.len().saturating_add(32));
    let mut entry = Vec::with_capacity(values.fold(128, usize::saturating_add));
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
