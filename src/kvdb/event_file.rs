//! One DAG's events on disk. Each is a frame: its number, and its record sealed under the file's key.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::io;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::StoreError;
use super::key_file::Secret;
use super::log_file::LogFile;
use super::medium::ClosedFile;

/// Memory has one entry for this much of the file, which is read in one piece.
const PAGE_BYTES: u64 = 4 << 10;

/// An event's number in the journal, and its record.
pub(super) type Numbered = (u64, Vec<u8>);

/// What it takes to find and open a file.
#[derive(Clone, bincode::Encode, bincode::Decode)]
pub(super) struct Listing {
    dag: u64,
    /// Tells it from the file that it replaces.
    edition: u32,
    secret: Secret,
}

impl Listing {
    pub fn new(dag: u64) -> Self {
        Self { dag, edition: rand::random(), secret: Secret::random() }
    }

    pub fn dag(&self) -> u64 {
        self.dag
    }

    pub fn file_name(&self) -> String {
        format!("{}-{:08x}", self.dag, self.edition)
    }
}

/// Frames that follow each other. A large one has a page to itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Page {
    pub first: u64,
    pub last: u64,
    pub offsets: Range<u64>,
}

pub(super) struct EventFile {
    pub log: Arc<LogFile>,
    pub path: PathBuf,
    secret: Secret,
    pages: Vec<Page>,
}

impl EventFile {
    pub fn create(directory: &Path, listing: &Listing) -> Self {
        let path = directory.join(listing.file_name());
        let log = Arc::new(LogFile::create(ClosedFile::new(path.clone())));
        Self { log, path, secret: listing.secret.clone(), pages: Vec::new() }
    }

    /// Also tells whether it is whole.
    pub fn open(directory: &Path, listing: &Listing) -> Result<(Self, bool), StoreError> {
        let (path, mut pages) = (directory.join(listing.file_name()), Vec::new());
        let (log, reading) = LogFile::open(ClosedFile::new(path.clone()), |offsets, payload| {
            if let Some((number, _)) = split(payload) {
                index(&mut pages, number, offsets);
            }
            Ok(())
        })?;
        let file = Self { log: Arc::new(log), path, secret: listing.secret.clone(), pages };
        Ok((file, reading.damage_end.is_none()))
    }

    /// The numbers from its first event to its last.
    pub fn numbers(&self) -> Option<RangeInclusive<u64>> {
        Some(self.pages.first()?.first..=self.pages.last()?.last)
    }

    /// Adds an event with a higher number than any so far, and returns its size. Only the first
    /// survives `kill -9` at once, so that the file is there before anything names it.
    pub fn append(&mut self, number: u64, record: Vec<u8>) -> Result<usize, StoreError> {
        let mut payload = self.secret.seal(&number.to_le_bytes(), record)?;
        payload.extend(number.to_le_bytes());
        let offsets = match self.pages.is_empty() {
            true => self.log.append_flushed(&payload)?,
            false => self.log.append(&payload),
        };
        index(&mut self.pages, number, offsets);
        Ok(payload.len())
    }

    /// The pages from the one that has `number`, or would be next, as one of about `bytes`.
    pub fn pages_from(&self, number: u64, bytes: u64) -> Option<Page> {
        let skipped = self.pages.partition_point(|page| page.last < number);
        let (first, rest) = self.pages.get(skipped..)?.split_first()?;
        let limit = first.offsets.start.saturating_add(bytes);
        let last = rest.iter().take_while(|page| page.offsets.end <= limit).last().unwrap_or(first);
        Some(Page {
            first: first.first,
            last: last.last,
            offsets: first.offsets.start..last.offsets.end,
        })
    }

    /// A page's events with these `numbers`, still sealed, and whether the page is whole.
    pub fn read(
        &self,
        page: &Page,
        numbers: RangeInclusive<u64>,
    ) -> Result<(Vec<Numbered>, bool), StoreError> {
        let mut events = Vec::new();
        let reading = self.log.read(page.offsets.clone(), |_, payload| {
            let wanted = split(payload).filter(|(number, _)| numbers.contains(number));
            events.extend(wanted.map(|(number, sealed)| (number, sealed.to_vec())));
            Ok(())
        })?;
        Ok((events, reading.damage_end.is_none()))
    }

    pub fn unseal(&self, number: u64, sealed: Vec<u8>) -> Option<Vec<u8>> {
        self.secret.open(&number.to_le_bytes(), sealed)
    }

    pub fn delete(self) -> io::Result<()> {
        match std::fs::remove_file(self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}

fn split(payload: &[u8]) -> Option<(u64, &[u8])> {
    payload.split_last_chunk().map(|(sealed, number)| (u64::from_le_bytes(*number), sealed))
}

fn index(pages: &mut Vec<Page>, number: u64, offsets: Range<u64>) {
    match pages.last_mut() {
        Some(page)
            if page.offsets.end == offsets.start
                && offsets.end.saturating_sub(page.offsets.start) <= PAGE_BYTES =>
        {
            (page.last, page.offsets.end) = (number, offsets.end);
        }
        _ => pages.push(Page { first: number, last: number, offsets }),
    }
}
