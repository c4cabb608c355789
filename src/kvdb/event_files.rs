//! The journal's events, in a file for each DAG, so that an hour that expires gives its space back.
//!
//! A tree lists the files with their keys. That is how a missing file shows, and to erase that tree
//! is to erase the events of the files that were removed.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::{fs, io};

use parking_lot::Mutex;

use super::copies::Copies;
use super::damage::Damage;
use super::event_file::{EventFile, Listing, Numbered, Page};
use super::log_file::LogFile;
use super::sealed::Sealed;
use super::{Batch, EventStore, Store, StoreError, Ticket, Transaction, Urgency};
use crate::codec::record;
use crate::private_file;

pub(super) const DIRECTORY: &str = "events";
const TREE: &str = "darkirc_event_files";
const LISTING_VERSION: u8 = 1;
/// How much of a file is read at once when going through it.
const SCAN_BYTES: u64 = 48 << 10;
/// How much of a copy waits in memory for its sync.
const COPY_BYTES: usize = 1 << 20;
/// A page of chat is kept for the next read, and a large event is not.
const KEPT_PAGE_BYTES: u64 = 8 << 10;

pub(super) struct EventFiles {
    sealed: Arc<Sealed>,
    directory: PathBuf,
    /// Taken before the locks of `sealed`.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    files: BTreeMap<u64, EventFile>,
    /// The page that was read last, with its DAG and its sealed events.
    last_read: Option<(u64, Page, Vec<Numbered>)>,
    /// Lives while a snapshot reads the files.
    reprieve: Weak<Reprieve>,
}

impl State {
    fn delete(&self, file: EventFile) -> io::Result<()> {
        let Some(reprieve) = self.reprieve.upgrade() else { return file.delete() };
        reprieve.0.lock().push(file);
        Ok(())
    }
}

/// Files that are no longer listed. Dropping this deletes them.
#[derive(Default)]
struct Reprieve(Mutex<Vec<EventFile>>);

impl Drop for Reprieve {
    fn drop(&mut self) {
        for file in self.0.get_mut().drain(..) {
            // If this fails, the next start removes it.
            let _ = file.delete();
        }
    }
}

/// The files at one moment. None is deleted until this is dropped.
pub(super) struct Frozen {
    /// The name and the length of each.
    pub files: Vec<(String, Arc<LogFile>, u64)>,
    _reprieve: Arc<Reprieve>,
}

impl EventFiles {
    /// Checks every file, and replaces a damaged one with what is left of it.
    pub fn open(sealed: Arc<Sealed>) -> Result<Self, StoreError> {
        let directory = sealed.database.copies().path.join(DIRECTORY);
        private_file::create_dir(&directory)?;
        let this = Self { sealed, directory, state: Mutex::default() };
        let mut listings = Vec::new();
        (&*this.sealed as &dyn Store).for_each(TREE, |_, bytes| {
            listings.extend(record::decode::<Listing>(LISTING_VERSION, bytes));
            Ok::<_, StoreError>(())
        })?;
        this.remove_unlisted(&listings)?;
        let mut state = State::default();
        for listing in listings {
            let dag = listing.dag();
            let (file, is_whole) = EventFile::open(&this.directory, &listing)?;
            if !is_whole {
                this.note_damage(dag, &file);
                this.copies().report.keep_aside(&file.path);
            }
            let is_usable = is_whole && file.numbers().is_some();
            state.files.insert(dag, file);
            if !is_usable {
                this.rewrite(&mut state, dag, |_| true)?;
            }
        }
        *this.state.lock() = state;
        this.copies().report.note_mended();
        Ok(this)
    }

    /// Writes every file again under a new key.
    pub fn renew_keys(&self) -> Result<(), StoreError> {
        let state = &mut *self.state.lock();
        for dag in Vec::from_iter(state.files.keys().copied()) {
            self.rewrite(state, dag, |_| true)?;
        }
        Ok(())
    }

    /// Runs `meanwhile` before any event is added or removed.
    pub fn freeze<T>(&self, meanwhile: impl FnOnce(Frozen) -> T) -> T {
        let state = &mut *self.state.lock();
        let reprieve = state.reprieve.upgrade().unwrap_or_default();
        state.reprieve = Arc::downgrade(&reprieve);
        let describe = |file: &EventFile| {
            let name = file.path.file_name().unwrap_or_default().to_string_lossy();
            (name.into_owned(), file.log.clone(), file.log.len())
        };
        meanwhile(Frozen {
            files: state.files.values().map(describe).collect(),
            _reprieve: reprieve,
        })
    }

    fn copies(&self) -> &Copies {
        self.sealed.database.copies()
    }

    fn read(
        &self,
        dag: u64,
        file: &EventFile,
        page: &Page,
        from: u64,
        until: u64,
    ) -> Result<Vec<Numbered>, StoreError> {
        let (events, is_whole) = file.read(page, from..=until)?;
        if !is_whole {
            self.note_damage(dag, file);
        }
        Ok(events)
    }

    fn note_damage(&self, dag: u64, file: &EventFile) {
        let name = file.path.strip_prefix(&self.copies().path).unwrap_or(&file.path);
        let damage = Damage::in_file(&name.to_string_lossy()).unmended();
        self.copies().report.note(Damage { lost_events: [dag].into(), ..damage });
    }

    /// Replaces a DAG's file with one that has the events which `is_kept`.
    fn rewrite(
        &self,
        state: &mut State,
        dag: u64,
        is_kept: impl Fn(u64) -> bool,
    ) -> Result<(), StoreError> {
        let Some(old) = state.files.get(&dag) else { return Ok(()) };
        let listing = Listing::new(dag);
        let mut new = EventFile::create(&self.directory, &listing);
        if let Err(error) = self.copy(dag, old, &mut new, is_kept) {
            new.delete()?;
            return Err(error);
        }
        let has_events = new.numbers().is_some();
        self.replace(state, dag, has_events.then_some((new, listing)))
    }

    fn copy(
        &self,
        dag: u64,
        old: &EventFile,
        new: &mut EventFile,
        is_kept: impl Fn(u64) -> bool,
    ) -> Result<(), StoreError> {
        let (mut from, mut unsynced_bytes) = (0, 0);
        while let Some(page) = old.pages_from(from, SCAN_BYTES) {
            for (number, sealed) in self.read(dag, old, &page, from, page.last)? {
                if is_kept(number)
                    && let Some(record) = old.unseal(number, sealed)
                {
                    unsynced_bytes += new.append(number, record)?;
                }
            }
            if unsynced_bytes > COPY_BYTES {
                new.log.sync()?;
                unsynced_bytes = 0;
            }
            from = page.last.saturating_add(1);
        }
        if new.numbers().is_some() {
            new.log.sync()?;
        }
        Ok(())
    }

    fn replace(
        &self,
        state: &mut State,
        dag: u64,
        new: Option<(EventFile, Listing)>,
    ) -> Result<(), StoreError> {
        let (new, listing) = new.unzip();
        // With the config's keys, an expired event would still give up its message.
        let change = list(dag, listing.as_ref()).erasing(TREE, Urgency::Daily);
        if let Err(error) = self.sealed.commit(change) {
            new.map_or(Ok(()), EventFile::delete)?;
            return Err(error);
        }
        state.last_read = None;
        let old = match new {
            Some(new) => state.files.insert(dag, new),
            None => state.files.remove(&dag),
        };
        // A file that is listed and missing would count as damage.
        self.copies().committer.sync()?;
        Ok(old.map_or(Ok(()), |old| state.delete(old))?)
    }

    /// A crash leaves such files. So does damage to the list, and then nothing can open them.
    fn remove_unlisted(&self, listings: &[Listing]) -> Result<(), StoreError> {
        let names: HashSet<_> = listings.iter().map(Listing::file_name).collect();
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            if entry.file_type()?.is_file()
                && !names.contains(&*entry.file_name().to_string_lossy())
            {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

impl EventStore for EventFiles {
    fn append(&self, dag: u64, number: u64, record: Vec<u8>) -> Result<Ticket, StoreError> {
        let Copies { committer, space, .. } = self.copies();
        space.take(record.len())?;
        committer.make_room()?;
        let files = &mut self.state.lock().files;
        if let Some(file) = files.get_mut(&dag) {
            let bytes = file.append(number, record)?;
            return Ok(committer.add(&file.log, bytes));
        }
        let listing = Listing::new(dag);
        let mut file = EventFile::create(&self.directory, &listing);
        let listed = file.append(number, record).and_then(|bytes| {
            self.sealed.commit(list(dag, Some(&listing)))?;
            Ok(committer.add(&file.log, bytes))
        });
        match listed {
            Ok(_) => drop(files.insert(dag, file)),
            Err(_) => file.delete()?,
        }
        listed
    }

    fn last_number(&self, dag: u64) -> Option<u64> {
        Some(*self.state.lock().files.get(&dag)?.numbers()?.end())
    }

    fn get(&self, dag: Option<u64>, number: u64) -> Result<Option<Vec<u8>>, StoreError> {
        let State { files, last_read, .. } = &mut *self.state.lock();
        for (&dag, file) in files.range(dag.unwrap_or(0)..=dag.unwrap_or(u64::MAX)).rev() {
            let Some(page) = file.pages_from(number, 0).filter(|page| page.first <= number) else {
                continue;
            };
            let events = match last_read.take() {
                Some((kept_dag, kept, events)) if kept_dag == dag && kept == page => events,
                _ => self.read(dag, file, &page, 0, u64::MAX)?,
            };
            let sealed = events.iter().find(|(found, _)| *found == number).map(|it| it.1.clone());
            if page.offsets.end - page.offsets.start <= KEPT_PAGE_BYTES {
                *last_read = Some((dag, page, events));
            }
            if let Some(sealed) = sealed {
                return Ok(file.unseal(number, sealed));
            }
        }
        Ok(None)
    }

    fn scan(&self, mut from: u64, limit: usize) -> Result<Vec<Numbered>, StoreError> {
        let files = &self.state.lock().files;
        let mut found = Vec::new();
        while found.is_empty() {
            let ahead =
                |(&dag, file)| Some((dag, file, EventFile::pages_from(file, from, SCAN_BYTES)?));
            let pages: Vec<_> = files.iter().filter_map(ahead).collect();
            // Up to here, no file has an event that is not in its page.
            let Some(until) = pages.iter().map(|(.., page)| page.last).min() else { break };
            let mut sealed = Vec::new();
            for (dag, file, page) in pages.into_iter().filter(|(.., page)| page.first <= until) {
                let events = self.read(dag, file, &page, from, until)?;
                sealed.extend(events.into_iter().map(|(number, event)| (number, event, file)));
            }
            sealed.sort_by_key(|&(number, ..)| number);
            let opened = sealed
                .into_iter()
                .filter_map(|(number, event, file)| Some((number, file.unseal(number, event)?)));
            found.extend(opened.take(limit));
            from = until.saturating_add(1);
        }
        Ok(found)
    }

    fn remove_dag(&self, dag: u64) -> Result<(), StoreError> {
        let state = &mut *self.state.lock();
        let unlisted = self.replace(state, dag, None);
        // A disk that is too full for that needs the room all the more.
        state.files.remove(&dag).map_or(Ok(()), |file| state.delete(file))?;
        unlisted
    }

    fn remove(&self, mut numbers: Vec<u64>) -> Result<(), StoreError> {
        numbers.sort_unstable();
        let state = &mut *self.state.lock();
        let is_removed = |number| numbers.binary_search(&number).is_ok();
        for dag in Vec::from_iter(state.files.keys().copied()) {
            let Some(range) = state.files.get(&dag).and_then(EventFile::numbers) else { continue };
            let next = numbers.get(numbers.partition_point(|number| number < range.start()));
            if next.is_some_and(|number| range.contains(number)) {
                self.rewrite(state, dag, |number| !is_removed(number))?;
            }
        }
        Ok(())
    }
}

/// The change that lists a DAG's file, or none for it.
fn list(dag: u64, listing: Option<&Listing>) -> Transaction {
    let batch = match listing {
        Some(listing) => {
            Batch::default().put(dag.to_be_bytes(), record::encode(LISTING_VERSION, listing))
        }
        None => Batch::default().remove(dag.to_be_bytes()),
    };
    Transaction::default().with(TREE, batch)
}
