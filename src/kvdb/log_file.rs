//! A file that is only appended to, in which damage shows and costs only the frames it hits.
//!
//! ```text
//! header  magic, id, synced length, checksum
//! frame   length, checksum of the payload, checksum of those and of the frame's offset, payload
//! ```
//!
//! The header is rewritten after each sync. That is how a bad frame below the synced length, which is
//! damage, is told from one beyond it, which a crash has cut short. A power cut can take the last
//! rewrite of the header with it, and damage to the frames of that one sync then looks like a tear.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::io;
use std::ops::Range;

use parking_lot::Mutex;

use super::StoreError;
use super::medium::Medium;
use crate::codec::Reader;

pub(super) const MAGIC: [u8; 8] = *b"darklog3";
/// Where the first frame starts.
pub(super) const START: u64 = 28;
const FRAME_HEADER_BYTES: usize = 12;
const READ_BYTES: u64 = 256 << 10;

pub(super) struct LogFile {
    medium: Box<dyn Medium>,
    /// Tells this file from the one that it has replaced. `None` if the header is damaged.
    id: Option<u64>,
    tail: Mutex<Tail>,
    sync_turn: Mutex<()>,
}

/// What is not synced. It stays here because after a failed sync the kernel may have dropped it.
struct Tail {
    start: u64,
    bytes: Vec<u8>,
    /// How many of those the kernel has been given.
    flushed: usize,
}

impl Tail {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.bytes.len() as u64)
    }

    fn push(&mut self, payload: &[u8]) -> Range<u64> {
        let offset = self.end();
        let (len, checksum) = (payload.len() as u32, crc32fast::hash(payload));
        for field in [len, checksum, frame_checksum(offset, len, checksum)] {
            self.bytes.extend(field.to_le_bytes());
        }
        self.bytes.extend_from_slice(payload);
        offset..self.end()
    }
}

/// What reading some frames has shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reading {
    /// Where the last whole frame ends.
    pub end: u64,
    /// Where the last damage ends.
    pub damage_end: Option<u64>,
}

impl LogFile {
    /// A new file on an empty `medium`. Nothing is written until it is flushed.
    pub fn create(medium: impl Medium + 'static) -> Self {
        let id = rand::random();
        Self::new(medium, Some(id), Tail { start: 0, bytes: header(id, 0), flushed: 0 })
    }

    /// Passes each whole frame to `visit`, with its offsets. A damaged file is left as it is, and must
    /// only be read.
    pub fn open(
        medium: impl Medium + 'static,
        visit: impl FnMut(Range<u64>, &[u8]) -> Result<(), StoreError>,
    ) -> Result<(Self, Reading), StoreError> {
        let len = medium.len()?;
        let (id, synced) = read_header(&medium)?.unzip();
        let file = Self::new(medium, id, Tail { start: len, bytes: Vec::new(), flushed: 0 });
        let mut reading = file.walk(START..len, synced.unwrap_or(len), visit)?;
        match synced {
            None => reading.damage_end = Some(u64::MAX),
            Some(synced) if synced > len => reading.damage_end = Some(synced),
            Some(synced) if reading.damage_end.is_none() && synced < len => {
                file.medium.truncate(reading.end)?;
                file.tail.lock().start = reading.end;
                file.sync()?;
            }
            Some(_) => {}
        }
        Ok((file, reading))
    }

    fn new(medium: impl Medium + 'static, id: Option<u64>, tail: Tail) -> Self {
        Self { medium: Box::new(medium), id, tail: Mutex::new(tail), sync_turn: Mutex::new(()) }
    }

    pub fn id(&self) -> Option<u64> {
        self.id
    }

    pub fn len(&self) -> u64 {
        self.tail.lock().end()
    }

    /// Adds a frame in memory, and returns where it lies.
    pub fn append(&self, payload: &[u8]) -> Range<u64> {
        self.tail.lock().push(payload)
    }

    /// Adds a frame that survives `kill -9`, or else leaves the file as it was.
    pub fn append_flushed(&self, payload: &[u8]) -> io::Result<Range<u64>> {
        let tail = &mut *self.tail.lock();
        let before = tail.bytes.len();
        let frame = tail.push(payload);
        self.flush_tail(tail).inspect_err(|_| tail.bytes.truncate(before))?;
        Ok(frame)
    }

    /// Makes every frame so far survive a power cut. After a failure it can be tried again.
    pub fn sync(&self) -> io::Result<()> {
        let _turn = self.sync_turn.lock();
        let flushed = {
            let tail = &mut *self.tail.lock();
            self.flush_tail(tail)?;
            tail.flushed
        };
        self.medium.sync().inspect_err(|_| self.tail.lock().flushed = 0)?;
        let synced = {
            let tail = &mut *self.tail.lock();
            tail.bytes.drain(..flushed);
            tail.bytes.shrink_to(if tail.bytes.is_empty() { 0 } else { flushed });
            tail.flushed = tail.flushed.saturating_sub(flushed);
            tail.start = tail.start.saturating_add(flushed as u64);
            tail.start
        };
        self.medium.write(&header(self.id.unwrap_or_default(), synced), 0)
    }

    /// Passes the whole frames among these `offsets` to `visit`.
    pub fn read(
        &self,
        offsets: Range<u64>,
        visit: impl FnMut(Range<u64>, &[u8]) -> Result<(), StoreError>,
    ) -> Result<Reading, StoreError> {
        self.walk(offsets, u64::MAX, visit)
    }

    fn flush_tail(&self, tail: &mut Tail) -> io::Result<()> {
        let unflushed = tail.bytes.get(tail.flushed..).unwrap_or_default();
        if !unflushed.is_empty() {
            self.medium.write(unflushed, tail.start.saturating_add(tail.flushed as u64))?;
        }
        tail.flushed = tail.bytes.len();
        Ok(())
    }

    /// Looks for the next whole frame after a bad one, unless that lies beyond `synced`.
    fn walk(
        &self,
        offsets: Range<u64>,
        synced: u64,
        mut visit: impl FnMut(Range<u64>, &[u8]) -> Result<(), StoreError>,
    ) -> Result<Reading, StoreError> {
        let mut window = Window { file: self, start: 0, bytes: Vec::new(), end: offsets.end };
        let mut reading = Reading { end: offsets.start, damage_end: None };
        let mut offset = offsets.start;
        while offset < offsets.end {
            if let Some(payload) = window.frame(offset)? {
                let len = FRAME_HEADER_BYTES.saturating_add(payload.len());
                reading.end = offset.saturating_add(len as u64);
                visit(offset..reading.end, payload)?;
                offset = reading.end;
            } else if offset < synced {
                offset = offset.saturating_add(1);
                reading.damage_end = Some(offset);
            } else {
                break;
            }
        }
        Ok(reading)
    }

    fn read_bytes(&self, offsets: Range<u64>, buffer: &mut Vec<u8>) -> io::Result<()> {
        buffer.clear();
        buffer.resize(offsets.end.saturating_sub(offsets.start) as usize, 0);
        let tail = self.tail.lock();
        let synced_len = tail.start.saturating_sub(offsets.start).min(buffer.len() as u64);
        let (synced, unsynced) = buffer.split_at_mut(synced_len as usize);
        let skipped = offsets.start.saturating_sub(tail.start) as usize;
        if let Some(bytes) = tail.bytes.get(skipped..skipped.saturating_add(unsynced.len())) {
            unsynced.copy_from_slice(bytes);
        }
        drop(tail);
        if synced.is_empty() { Ok(()) } else { self.medium.read(synced, offsets.start) }
    }
}

/// The part of a file that has been read last.
struct Window<'a> {
    file: &'a LogFile,
    start: u64,
    bytes: Vec<u8>,
    /// Nothing is read from here on.
    end: u64,
}

impl Window<'_> {
    /// The payload, if a whole frame starts here.
    fn frame(&mut self, offset: u64) -> io::Result<Option<&[u8]>> {
        let Some(fields) = self.get(offset, FRAME_HEADER_BYTES)? else { return Ok(None) };
        let Ok((len, (checksum, own_checksum))) = Reader::new(fields).read::<(u32, (u32, u32))>()
        else {
            return Ok(None);
        };
        if own_checksum != frame_checksum(offset, len, checksum) {
            return Ok(None);
        }
        let payload = self.get(offset.saturating_add(FRAME_HEADER_BYTES as u64), len as usize)?;
        Ok(payload.filter(|payload| crc32fast::hash(payload) == checksum))
    }

    fn get(&mut self, offset: u64, len: usize) -> io::Result<Option<&[u8]>> {
        let end = offset.saturating_add(len as u64);
        if end > self.end {
            return Ok(None);
        }
        if offset < self.start || end > self.start.saturating_add(self.bytes.len() as u64) {
            let ahead = offset.saturating_add(READ_BYTES).clamp(end, self.end);
            self.file.read_bytes(offset..ahead, &mut self.bytes)?;
            self.start = offset;
        }
        let skipped = offset.saturating_sub(self.start) as usize;
        Ok(self.bytes.get(skipped..skipped.saturating_add(len)))
    }
}

fn frame_checksum(offset: u64, len: u32, checksum: u32) -> u32 {
    let fields = u128::from(offset) << 64 | u128::from(len) << 32 | u128::from(checksum);
    crc32fast::hash(&fields.to_le_bytes())
}

fn header(id: u64, synced: u64) -> Vec<u8> {
    let mut bytes = [MAGIC, id.to_le_bytes(), synced.to_le_bytes()].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// The id and the synced length, unless the header is damaged.
pub(super) fn read_header(medium: &impl Medium) -> io::Result<Option<(u64, u64)>> {
    let mut bytes = [0; START as usize];
    medium.read(&mut bytes, 0)?;
    let fields = Reader::new(&bytes).read::<([u8; 8], (u64, u64))>().ok();
    Ok(fields.map(|(_, fields)| fields).filter(|&(id, synced)| header(id, synced) == bytes))
}
