//! The small file that says how much of the redo log sled has, and what sled's files must be.

use std::io::{self, Read};
use std::path::Path;

use super::base::Digest;
use super::medium::{self, Medium};
use super::sums::Sum;
use crate::codec::record;

pub(super) const FILE_NAME: &str = "darkirc_checkpoint";
const VERSION: u8 = 3;
/// It keeps this size and is overwritten in place, which works on a full disk too.
const FILE_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(super) struct Checkpoint {
    pub log_id: u64,
    /// sled has the log's frames up to here.
    pub offset: u64,
    /// When that was the log's end, in milliseconds since 1970.
    pub time_ms: u64,
    /// Of all the keys and values in sled.
    pub live: Sum,
    /// `None` while sled's files may change.
    pub digest: Option<Digest>,
    /// The store was closed, so the log has nothing more.
    pub is_last: bool,
}

impl Checkpoint {
    /// `None` if the file is missing or damaged.
    pub fn read(directory: &Path) -> Option<Self> {
        let mut bytes = [0; FILE_BYTES];
        std::fs::File::open(directory.join(FILE_NAME)).ok()?.read_exact(&mut bytes).ok()?;
        let (body, checksum) = bytes.split_last_chunk()?;
        let (&len, body) = Some(body).filter(|it| checksum_of(it) == *checksum)?.split_first()?;
        record::decode(VERSION, body.get(..len.into())?).ok()
    }

    pub fn write(&self, directory: &Path) -> io::Result<()> {
        let mut bytes = record::encode(VERSION, self);
        bytes.insert(0, bytes.len() as u8);
        bytes.resize(FILE_BYTES - size_of::<u32>(), 0);
        bytes.extend(checksum_of(&bytes));
        let file = medium::open(&directory.join(FILE_NAME))?;
        file.write(&bytes, 0)?;
        file.sync()
    }
}

fn checksum_of(bytes: &[u8]) -> [u8; 4] {
    crc32fast::hash(bytes).to_le_bytes()
}
