//! Drops the messages that are too old, or too many. It sweeps the conversations a little at a time.

use darkirc_core::kvdb::StoreError;
use log::warn;

use super::log::Log;
use super::messages::MessageStore;
use super::redating;
use crate::chat::settings::Retention;
use crate::chat::time::{Hour, hour_of};

/// How many rows or logs are dealt with before other tasks get a turn.
const STEP: usize = 256;
/// Each log takes memory in sled, and peers can make up channels. So the size limit also allows only
/// one that nobody here has joined for each so many bytes.
const BYTES_PER_UNJOINED: u64 = 256 << 10;
const LEAST_UNJOINED: u64 = 256;

/// What a sweep drops. Over the size limit they follow one another in this order, so that a flood
/// in public cannot push out what is private.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    /// Also the unjoined channels that are too many. The newest go, so that a flood spares the others.
    Expired,
    /// The oldest tenth of each public channel that nobody here has joined.
    Unjoined,
    Public,
    Private,
}

struct Sweep {
    goal: Goal,
    /// The log that it has come to.
    number: u64,
    /// The position in that log up to which it drops, once it has begun.
    until: Option<u64>,
    /// The same if that log is one unjoined channel too many, for as long as nobody joins it.
    surplus_until: u64,
    has_dropped: bool,
}

impl Sweep {
    fn new(goal: Goal) -> Self {
        Self { goal, number: 0, until: None, surplus_until: 0, has_dropped: false }
    }
}

#[derive(Default)]
pub(in crate::chat) struct Expiry {
    sweep: Option<Sweep>,
    /// The floors and the hour of the proof at the last sweep, by which the need for the next is seen.
    swept_at: Option<[Hour; 3]>,
    /// The bytes of the unread private messages, which do not count towards the size limit.
    unread_bytes: u64,
    /// How many unjoined channels the last sweep for what has expired has kept.
    unjoined: u64,
    /// How many logs had been made when that sweep ended.
    logs_made: u64,
}

impl Expiry {
    /// Does some of what is due, and tells whether more is left.
    pub fn step(&mut self, store: &mut MessageStore) -> Result<bool, StoreError> {
        let kept_from = |retention| store.time.kept_from(retention);
        let proof = hour_of(store.time.known.proof_ms);
        let floors = [kept_from(Retention::AsNetwork), kept_from(Retention::Days(0)), proof];
        let new_logs = store.tables.logs_made().saturating_sub(self.logs_made);
        let is_due = self.swept_at != Some(floors)
            || self.counted(store) > store.settings.max_bytes
            || new_logs > most_unjoined(store) / 2;
        if self.sweep.is_none() && is_due {
            (self.swept_at, self.unread_bytes, self.unjoined) = (Some(floors), 0, 0);
            self.sweep = Some(Sweep::new(Goal::Expired));
        }
        for _ in 0..STEP {
            let Some(sweep) = self.sweep.take() else { break };
            self.sweep = self.advance(store, sweep)?;
        }
        Ok(self.sweep.is_some())
    }

    fn counted(&self, store: &MessageStore) -> u64 {
        store.tables.summary.bytes.saturating_sub(self.unread_bytes)
    }

    fn advance(
        &mut self,
        store: &mut MessageStore,
        mut sweep: Sweep,
    ) -> Result<Option<Sweep>, StoreError> {
        let low_water = (store.settings.max_bytes / 10).saturating_mul(9);
        if sweep.goal != Goal::Expired && self.counted(store) <= low_water {
            return Ok(None);
        }
        let Some(until) = sweep.until else {
            let Some(number) = store.tables.next_log(sweep.number)? else {
                return Ok(self.after(store, &sweep, low_water));
            };
            redating::mend(&mut store.tables, number, &store.time)?;
            let log = store.tables.log(number)?;
            let floor = store.time.kept_from(log.retention(&store.settings));
            let (until, end) = (first_kept(log, sweep.goal, floor), log.end);
            sweep.surplus_until = 0;
            if sweep.goal == Goal::Expired && is_unjoined(log) && until < end {
                if self.unjoined < most_unjoined(store) {
                    self.unjoined = self.unjoined.saturating_add(1);
                } else {
                    sweep.surplus_until = end;
                    note_limit(store);
                }
            }
            return Ok(Some(Sweep { number, until: Some(until), ..sweep }));
        };
        let log = store.tables.log(sweep.number)?;
        if log.first < until || (log.first < sweep.surplus_until && is_unjoined(log)) {
            store.tables.drop_oldest(sweep.number)?;
            if sweep.goal != Goal::Expired && !sweep.has_dropped {
                note_limit(store);
            }
            sweep.has_dropped = true;
            return Ok(Some(sweep));
        }
        if sweep.goal == Goal::Expired {
            self.unread_bytes = self.unread_bytes.saturating_add(unread_bytes(log));
        }
        if log.first == log.end && !log.has_readers() {
            store.tables.remove_log(sweep.number)?;
        }
        Ok(Some(Sweep { number: sweep.number.saturating_add(1), until: None, ..sweep }))
    }

    /// The sweep that follows one that has ended.
    fn after(&mut self, store: &MessageStore, ended: &Sweep, low_water: u64) -> Option<Sweep> {
        if ended.goal == Goal::Expired {
            self.logs_made = store.tables.logs_made();
        }
        let goal = match ended.goal {
            Goal::Expired if self.counted(store) <= store.settings.max_bytes => return None,
            Goal::Expired => Goal::Unjoined,
            goal if ended.has_dropped => goal,
            Goal::Unjoined => Goal::Public,
            Goal::Public => Goal::Private,
            Goal::Private => {
                // Nothing more can go, so only further growth calls for another sweep.
                self.unread_bytes = store.tables.summary.bytes.saturating_sub(low_water);
                return None;
            }
        };
        Some(Sweep::new(goal))
    }
}

fn is_unjoined(log: &Log) -> bool {
    !log.is_private() && !log.has_readers()
}

fn most_unjoined(store: &MessageStore) -> u64 {
    (store.settings.max_bytes / BYTES_PER_UNJOINED).max(LEAST_UNJOINED)
}

fn first_kept(log: &Log, goal: Goal, floor: Hour) -> u64 {
    let end = match goal {
        Goal::Expired => return log.first_since(floor),
        Goal::Unjoined if is_unjoined(log) => log.end,
        Goal::Public if !log.is_private() => log.end,
        Goal::Private if log.is_private() => log.droppable_end(),
        _ => log.first,
    };
    log.first.saturating_add(end.saturating_sub(log.first).div_ceil(10))
}

/// An estimate, which takes the messages of one conversation to be of a size.
fn unread_bytes(log: &Log) -> u64 {
    let unread = log.end.saturating_sub(log.droppable_end());
    log.bytes.saturating_mul(unread).checked_div(log.end.saturating_sub(log.first)).unwrap_or(0)
}

/// Once a day is often enough to say so.
fn note_limit(store: &mut MessageStore) {
    let (now_ms, summary) = (store.time.now.wall_ms, &mut store.tables.summary);
    if summary.limit_reached_ms.is_none_or(|ms| ms.abs_diff(now_ms) > 86_400_000) {
        warn!(
            "The history has reached history.max_mib, so old messages or new channels are dropped"
        );
        summary.limit_reached_ms = Some(now_ms);
    }
}
