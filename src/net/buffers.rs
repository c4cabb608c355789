//! The one budget for what all connections have yet to send, and have partly received.
//!
//! A connection waits in line before it takes a large amount, and while anyone waits, those that
//! sit on a large amount are dropped, the worst first. Small amounts are taken at once, from a
//! margin, so chat never waits. If the margin runs out too, the worst is dropped without delay.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use event_listener::Event;
use parking_lot::Mutex;

use super::{NetError, timeout};

/// Less than this is taken without waiting, and is not hoarding.
pub const SMALL_BYTES: usize = 64 << 10;

pub const EVICTED: NetError = NetError::Refused("it kept too much of our memory waiting");

const DEFAULT_BYTES: usize = 20 << 20;
/// Without its margin, this still holds the largest message.
const LEAST_BYTES: usize = 10 << 20;
/// With less than this free, the reply to a request might not fit.
const SCARCE_BYTES: usize = 2 << 20;

/// While others wait, a large amount must move this often, and be gone within this time.
const STALL: Duration = Duration::from_secs(1);
const TENURE: Duration = Duration::from_secs(4);
/// A peer that we dialled gets this many times as long. Inbound connections cost a hoarder nothing.
const DIALLED_PATIENCE: u32 = 5;
/// How often the first in line looks for someone to drop.
const RECHECK: Duration = Duration::from_millis(100);

/// The line is in order of arrival, with these corrections. A hoarder is dropped and has to come
/// back as a new connection, so a connection's age counts for it, up to a limit.
const MOST_SENIORITY: Duration = Duration::from_secs(30);
const INBOUND_HANDICAP: Duration = Duration::from_secs(30);
const HANDICAP_A_MIB: Duration = Duration::from_secs(8);

pub struct Buffers {
    ledger: Mutex<Ledger>,
    /// Room has come free, or the line has moved.
    changed: Event,
}

type AccountId = u64;
type Place = (Instant, u64);

struct Ledger {
    limit: usize,
    held: usize,
    /// An evicted connection has no entry.
    entries: HashMap<AccountId, Entry>,
    line: BTreeSet<Place>,
    next_number: u64,
}

struct Entry {
    held: usize,
    /// When that last became large.
    large_since: Instant,
    /// The same, or when it began to hold anything, or the peer last sent or read a good part.
    moved_at: Instant,
    patience: u32,
    eviction: Arc<Eviction>,
}

#[derive(Default)]
struct Eviction {
    has_happened: AtomicBool,
    happened: Event,
    /// It would leave an outgoing frame half written.
    cuts_frame: AtomicBool,
}

impl Entry {
    fn is_large(&self) -> bool {
        self.held >= SMALL_BYTES
    }

    fn is_overdue(&self, now: Instant) -> bool {
        self.has_stalled(now) || now - self.large_since >= TENURE * self.patience
    }

    fn has_stalled(&self, now: Instant) -> bool {
        now - self.moved_at >= STALL * self.patience
    }

    /// The highest is dropped first.
    fn rank(&self, now: Instant) -> impl Ord + use<> {
        let is_reading = self.eviction.cuts_frame.load(Ordering::SeqCst) && !self.has_stalled(now);
        (self.is_large(), self.is_overdue(now) && !is_reading, self.badness(now))
    }

    /// Grows with how much it holds, and with how long that has not moved.
    fn badness(&self, now: Instant) -> u128 {
        let stalled = now - self.moved_at + RECHECK;
        self.held as u128 * stalled.as_millis() / u128::from(self.patience)
    }
}

impl Ledger {
    /// What is free short of the margin.
    fn free(&self) -> usize {
        (self.limit - self.limit / 5).saturating_sub(self.held)
    }

    fn number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }

    fn add(&mut self, id: AccountId, bytes: usize) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        if entry.held == 0 {
            entry.moved_at = Instant::now();
        }
        if !entry.is_large() && entry.held + bytes >= SMALL_BYTES {
            entry.large_since = Instant::now();
            entry.moved_at = entry.large_since;
        }
        entry.held += bytes;
        self.held += bytes;
        while self.held > self.limit && self.evict_worst(|_, _| true) {}
    }

    /// Whether `bytes` may be taken now. If that takes dropping someone, it does so for next time.
    fn make_room(&mut self, bytes: usize) -> bool {
        if bytes <= self.free() || !self.entries.values().any(Entry::is_large) {
            return true;
        }
        while bytes > self.free() && self.evict_worst(|it, now| it.is_large() && it.is_overdue(now))
        {
        }
        false
    }

    fn evict_worst(&mut self, may_go: impl Fn(&Entry, Instant) -> bool) -> bool {
        let now = Instant::now();
        let candidates = self.entries.iter().filter(|(_, it)| it.held > 0 && may_go(it, now));
        let worst = candidates.max_by_key(|(_, entry)| entry.rank(now)).map(|(&id, _)| id);
        worst.map(|id| self.evict(id)).is_some()
    }

    fn evict(&mut self, id: AccountId) {
        if let Some(Entry { held, eviction, .. }) = self.entries.remove(&id) {
            self.held -= held;
            eviction.has_happened.store(true, Ordering::SeqCst);
            eviction.happened.notify(usize::MAX);
        }
    }
}

impl Buffers {
    pub fn new() -> Arc<Self> {
        let ledger = Ledger {
            limit: DEFAULT_BYTES,
            held: 0,
            entries: HashMap::new(),
            line: BTreeSet::new(),
            next_number: 0,
        };
        Arc::new(Self { ledger: ledger.into(), changed: Event::new() })
    }

    /// A budget for one connection, which does not show our settings.
    pub fn for_spare() -> Arc<Self> {
        let buffers = Self::new();
        buffers.set_limit(LEAST_BYTES);
        buffers
    }

    pub fn set_limit(&self, bytes: usize) {
        self.ledger.lock().limit = bytes.max(LEAST_BYTES);
    }

    pub fn held(&self) -> usize {
        self.ledger.lock().held
    }

    pub fn open_account(self: &Arc<Self>, is_dialled: bool) -> Account {
        let (now, eviction) = (Instant::now(), Arc::<Eviction>::default());
        let entry = Entry {
            held: 0,
            large_since: now,
            moved_at: now,
            patience: if is_dialled { DIALLED_PATIENCE } else { 1 },
            eviction: eviction.clone(),
        };
        let mut ledger = self.ledger.lock();
        let id = ledger.number();
        ledger.entries.insert(id, entry);
        Account { buffers: self.clone(), id, is_dialled, opened: now, eviction }
    }
}

/// One connection's part in the budget.
pub struct Account {
    buffers: Arc<Buffers>,
    id: AccountId,
    is_dialled: bool,
    opened: Instant,
    eviction: Arc<Eviction>,
}

impl Account {
    /// Takes `bytes` at once.
    pub fn hold(&self, bytes: usize) -> Held {
        let mut held = Held { buffers: self.buffers.clone(), id: self.id, bytes: 0 };
        held.grow(bytes);
        held
    }

    /// Takes `bytes` once there is room for them.
    pub async fn reserve(&self, bytes: usize) -> Held {
        if bytes >= SMALL_BYTES {
            let in_line = self.join_line(bytes);
            loop {
                let changed = self.buffers.changed.listen();
                let (is_first, has_room) = {
                    let mut ledger = self.buffers.ledger.lock();
                    let is_first = ledger.line.first() == Some(&in_line.place);
                    (is_first, is_first && ledger.make_room(bytes))
                };
                match (is_first, has_room) {
                    (true, true) => break,
                    (true, false) => drop(timeout(RECHECK, changed).await),
                    (false, _) => changed.await,
                }
            }
        }
        self.hold(bytes)
    }

    fn join_line(&self, bytes: usize) -> InLine<'_> {
        let handicap = MOST_SENIORITY.saturating_sub(self.opened.elapsed())
            + if self.is_dialled { Duration::ZERO } else { INBOUND_HANDICAP }
            + HANDICAP_A_MIB.mul_f64(bytes as f64 / f64::from(1 << 20));
        let mut ledger = self.buffers.ledger.lock();
        let place = (Instant::now() + handicap, ledger.number());
        ledger.line.insert(place);
        InLine { buffers: &self.buffers, place }
    }

    /// Whether a large amount has to be reserved.
    pub fn is_scarce(&self) -> bool {
        self.spare_bytes() == 0
    }

    /// How much could be taken now without making room scarce.
    pub fn spare_bytes(&self) -> usize {
        let ledger = self.buffers.ledger.lock();
        if ledger.line.is_empty() { ledger.free().saturating_sub(SCARCE_BYTES) } else { 0 }
    }

    /// Has the connection dropped, with no regard for what it still had to send.
    pub fn evict(&self) {
        self.buffers.ledger.lock().evict(self.id);
        self.buffers.changed.notify(usize::MAX);
    }

    /// Notes whether a frame to the peer may be half written.
    pub fn set_mid_frame(&self, is_mid_frame: bool) {
        self.eviction.cuts_frame.store(is_mid_frame, Ordering::SeqCst);
    }

    pub fn is_mid_frame(&self) -> bool {
        self.eviction.cuts_frame.load(Ordering::SeqCst)
    }

    pub fn is_evicted(&self) -> bool {
        self.eviction.has_happened.load(Ordering::SeqCst)
    }

    pub async fn until_evicted(&self) {
        let happened = self.eviction.happened.listen();
        if !self.is_evicted() {
            happened.await;
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.evict();
    }
}

struct InLine<'a> {
    buffers: &'a Buffers,
    place: Place,
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        self.buffers.ledger.lock().line.remove(&self.place);
        self.buffers.changed.notify(usize::MAX);
    }
}

/// Bytes that count against the budget until this is dropped.
pub struct Held {
    buffers: Arc<Buffers>,
    id: AccountId,
    bytes: usize,
}

impl Held {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.buffers.ledger.lock().add(self.id, bytes);
    }

    /// Gives some back. A good part counts as progress.
    pub fn shrink(&mut self, bytes: usize) {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        let Ledger { entries, held, line, .. } = &mut *self.buffers.ledger.lock();
        let Some(entry) = entries.get_mut(&self.id) else { return };
        entry.held -= bytes;
        *held -= bytes;
        if bytes >= SMALL_BYTES / 2 {
            entry.moved_at = Instant::now();
        }
        if !line.is_empty() && bytes > 0 {
            self.buffers.changed.notify(usize::MAX);
        }
    }

    /// Notes that the peer has sent a good part of what this is held for.
    pub fn note_progress(&self) {
        if let Some(entry) = self.buffers.ledger.lock().entries.get_mut(&self.id) {
            entry.moved_at = Instant::now();
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes it so that all its entry remembers happened this much earlier.
    fn age(account: &Account, by: Duration) {
        let mut ledger = account.buffers.ledger.lock();
        let entry = ledger.entries.get_mut(&account.id).unwrap();
        entry.moved_at -= by;
        entry.large_since -= by;
    }

    #[test]
    fn a_quiet_time_with_nothing_held_is_no_stall() {
        let account = Buffers::new().open_account(false);
        age(&account, 10 * STALL);
        let _held = account.hold(8000);
        assert!(account.buffers.ledger.lock().entries[&account.id].moved_at.elapsed() < 10 * STALL);
    }

    #[test]
    fn at_the_limit_a_large_holder_goes_before_any_small_one() {
        let buffers = Buffers::new();
        let [small, large] = [(); 2].map(|()| buffers.open_account(false));
        let _held = small.hold(SMALL_BYTES - 1);
        age(&small, 60 * STALL);
        let _hoard = large.hold(DEFAULT_BYTES);
        assert_eq!([small.is_evicted(), large.is_evicted()], [false, true]);
    }

    #[test]
    fn of_the_overdue_a_reader_that_moves_in_mid_frame_goes_last() {
        let buffers = Buffers::new();
        let [reader, sender] = [(); 2].map(|()| buffers.open_account(true));
        let held = [reader.hold(12 << 20), sender.hold(2 << 20)];
        reader.set_mid_frame(true);
        [&reader, &sender].into_iter().for_each(|it| age(it, TENURE * DIALLED_PATIENCE));
        held.iter().for_each(Held::note_progress);
        buffers.ledger.lock().make_room(3 << 20);
        assert_eq!([reader.is_evicted(), sender.is_evicted()], [false, true]);
    }
}
