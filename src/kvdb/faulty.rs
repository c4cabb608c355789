//! A store for the simulator: the real redo log, on a disk in memory that goes wrong when told to.
//!
//! There is no sled, so damage always costs what it hits, as it does before a checkpoint.

use std::io;
use std::sync::Arc;

use event_listener::EventListener;
use parking_lot::Mutex;
use rand::Rng;

use super::log_file::{LogFile, read_header};
use super::medium::Medium;
use super::{
    Batch, Damage, Entry, MemoryStore, Progress, Store, StoreError, Ticket, Transaction, redo,
};

/// A power cut keeps or loses each piece of this size on its own.
const SECTOR_BYTES: usize = 512;

/// A way in which a running disk fails, until it is mended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// A write is cut short, and fails.
    NoSpace,
    /// A sync fails, and the kernel forgets what it was to write.
    FailedSyncs,
}

#[derive(Default)]
struct Platter {
    /// What reads see.
    cached: Vec<u8>,
    /// What a power cut leaves for certain.
    durable: Vec<u8>,
    /// The writes since the last sync, in pieces of a sector at most.
    dirty: Vec<(usize, Vec<u8>)>,
    fault: Option<Fault>,
}

fn overwrite(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    file.resize(file.len().max(offset + bytes.len()), 0);
    file[offset..][..bytes.len()].copy_from_slice(bytes);
}

impl Medium for Arc<Mutex<Platter>> {
    fn len(&self) -> io::Result<u64> {
        Ok(self.lock().cached.len() as u64)
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let platter = self.lock();
        let bytes = platter.cached.get(offset as usize..).unwrap_or_default();
        let len = bytes.len().min(buffer.len());
        buffer[..len].copy_from_slice(&bytes[..len]);
        Ok(())
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let (platter, offset) = (&mut *self.lock(), offset as usize);
        let is_full = platter.fault == Some(Fault::NoSpace) && offset > 0;
        let written = &bytes[..if is_full { bytes.len() / 2 } else { bytes.len() }];
        overwrite(&mut platter.cached, offset, written);
        for (n, piece) in written.chunks(SECTOR_BYTES).enumerate() {
            platter.dirty.push((offset + n * SECTOR_BYTES, piece.to_vec()));
        }
        if is_full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        let Platter { cached, durable, dirty, .. } = &mut *self.lock();
        cached.truncate(len as usize);
        durable.truncate(len as usize);
        for (offset, piece) in dirty.iter_mut() {
            piece.truncate((len as usize).saturating_sub(*offset));
        }
        dirty.retain(|(_, piece)| !piece.is_empty());
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let platter = &mut *self.lock();
        let dirty = std::mem::take(&mut platter.dirty);
        if platter.fault == Some(Fault::FailedSyncs) {
            platter.cached.clone_from(&platter.durable);
            return Err(io::Error::other("the sync failed"));
        }
        for (offset, piece) in dirty {
            overwrite(&mut platter.durable, offset, &piece);
        }
        Ok(())
    }
}

/// Writes are synced only when told to be.
pub struct FaultyStore(Mutex<State>);

struct State {
    platter: Arc<Mutex<Platter>>,
    log: LogFile,
    trees: Arc<MemoryStore>,
    progress: Progress,
    damage: Option<Damage>,
}

impl State {
    fn new() -> Self {
        let platter = Arc::<Mutex<Platter>>::default();
        let log = LogFile::create(platter.clone());
        // A disk without a fault takes it.
        let _ = log.sync();
        Self {
            platter,
            log,
            trees: MemoryStore::new(),
            progress: Progress::default(),
            damage: None,
        }
    }

    fn commit(&mut self, transaction: Transaction) -> Result<Ticket, StoreError> {
        self.log.append_flushed(&redo::encode(&transaction)?)?;
        self.trees.commit(transaction)?;
        self.trees.sync();
        self.progress.written.0 += 1;
        self.progress.flushed = self.progress.written;
        Ok(self.progress.written)
    }
}

impl FaultyStore {
    /// An empty store on a sound disk.
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(State::new())))
    }

    /// Makes the disk fail in this way, or mends it.
    pub fn set_fault(&self, fault: Option<Fault>) {
        self.0.lock().platter.lock().fault = fault;
    }

    /// Tries to sync every write, and tells whether that worked.
    pub fn sync(&self) -> bool {
        let State { log, progress, .. } = &mut *self.0.lock();
        progress.failed = log.sync().err().map(|error| error.to_string());
        if progress.failed.is_none() {
            progress.synced = progress.written;
        }
        progress.failed.is_none()
    }

    /// Tears the writes that are not synced: any sector of them may be lost.
    pub fn cut_power(&self, rng: &mut impl Rng) {
        let state = self.0.lock();
        let Platter { cached, durable, dirty, .. } = &mut *state.platter.lock();
        let kept_share = rng.r#gen();
        for (offset, piece) in dirty.drain(..).filter(|_| rng.gen_bool(kept_share)) {
            overwrite(durable, offset, &piece);
        }
        cached.clone_from(durable);
    }

    /// Flips one bit anywhere on the disk, and tells whether the file's header says that it was synced.
    pub fn flip_bit(&self, rng: &mut impl Rng) -> bool {
        let state = self.0.lock();
        let header = read_header(&state.platter).ok().flatten();
        let cached = &mut state.platter.lock().cached;
        let offset = rng.gen_range(0..cached.len());
        cached[offset] ^= 1 << rng.gen_range(0..8);
        header.is_none_or(|(_, synced)| (offset as u64) < synced)
    }

    /// Forgets all that is not on the disk, and reads that again. Returns how many writes it has.
    pub fn restart(&self) -> Result<Ticket, StoreError> {
        let state = &mut *self.0.lock();
        state.platter.lock().fault = None;
        let mut next = State { damage: state.damage.take(), ..State::new() };
        let (log, reading) = LogFile::open(state.platter.clone(), |_, payload| {
            next.commit(redo::decode(payload)?).map(drop)
        })?;
        match reading.damage_end {
            Some(_) => next.damage = Some(Damage::in_file(redo::FILE_NAME).losing(Some(0))),
            None => (next.platter, next.log) = (state.platter.clone(), log),
        }
        next.log.sync()?;
        next.progress.synced = next.progress.written;
        *state = next;
        Ok(state.progress.written)
    }
}

impl Store for FaultyStore {
    fn get(&self, tree: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.0.lock().trees.get(tree, key)
    }

    fn scan(&self, tree: &str, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        self.0.lock().trees.scan(tree, from, limit)
    }

    fn write(&self, tree: &str, batch: Batch) -> Result<Ticket, StoreError> {
        self.commit(Transaction(vec![(tree.to_owned(), batch)]))
    }

    fn commit(&self, transaction: Transaction) -> Result<Ticket, StoreError> {
        let state = &mut *self.0.lock();
        match &state.progress.failed {
            Some(why) => Err(StoreError::Failed(why.clone())),
            None => state.commit(transaction),
        }
    }

    fn tree_names(&self) -> Vec<String> {
        self.0.lock().trees.tree_names()
    }

    fn check_space(&self) -> Result<(), StoreError> {
        let state = self.0.lock();
        let is_full = state.platter.lock().fault == Some(Fault::NoSpace);
        match &state.progress.failed {
            Some(why) => Err(StoreError::Failed(why.clone())),
            None if is_full => Err(StoreError::Full),
            None => Ok(()),
        }
    }

    fn progress(&self) -> Progress {
        self.0.lock().progress.clone()
    }

    /// Never fires, since the caller plays the disk.
    fn listen(&self) -> EventListener {
        event_listener::Event::new().listen()
    }

    fn damage(&self) -> Option<Damage> {
        self.0.lock().damage.clone()
    }
}
