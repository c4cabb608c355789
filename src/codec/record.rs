//! Records that stay on this node: a version byte, then `bincode`.

use bincode::config::{self, Configuration, Limit, LittleEndian, Varint};
use bincode::enc::write::SizeWriter;

/// Above the largest record, which is an event with 1 MiB of content.
const MAX_BYTES: usize = 2 << 20;

/// Room for what the store appends, which would otherwise copy each record.
const SEAL_BYTES: usize = 40;

const CONFIG: Configuration<LittleEndian, Varint, Limit<MAX_BYTES>> =
    config::standard().with_limit();

/// Why stored bytes are not a record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    /// Another release wrote it.
    #[error("the record has version {0}, which this release cannot read")]
    Version(u8),
    /// It is damaged.
    #[error("the record is damaged: {0}")]
    Damaged(String),
}

/// Encodes `value` behind `version`.
pub fn encode(version: u8, value: &impl bincode::Encode) -> Vec<u8> {
    let mut size = SizeWriter::default();
    // Only paths, locks and system times can fail to encode, and no record holds one.
    let _ = bincode::encode_into_writer((version, value), &mut size, CONFIG);
    let mut bytes = Vec::with_capacity(size.bytes_written.saturating_add(SEAL_BYTES));
    let _ = bincode::encode_into_std_write((version, value), &mut bytes, CONFIG);
    bytes
}

/// Decodes a record of exactly this `version` that fills `bytes`.
pub fn decode<T: bincode::Decode<()>>(version: u8, bytes: &[u8]) -> Result<T, RecordError> {
    let damaged = |why: &dyn ToString| RecordError::Damaged(why.to_string());
    let (&found, body) = bytes.split_first().ok_or_else(|| damaged(&"it is empty"))?;
    if found != version {
        return Err(RecordError::Version(found));
    }
    match bincode::decode_from_slice(body, CONFIG).map_err(|error| damaged(&error))? {
        (value, used) if used == body.len() => Ok(value),
        _ => Err(damaged(&"bytes follow its end")),
    }
}
