//! The hours from which a conversation's messages age. A public message ages once it is sent, a
//! private one once it is read.

use bincode::{Decode, Encode};

use crate::chat::time::{Hour, Time, hour_of};

const MAX_AGES: usize = 128;

/// The messages before `end` have their age from this hour at the latest.
#[derive(Clone, Copy, Encode, Decode)]
struct Age {
    hour: Hour,
    end: u64,
}

/// Messages that were read by a clock which may have been behind.
#[derive(Clone, Copy, Encode, Decode)]
struct Unproven {
    /// The first of them.
    position: u64,
    /// When the clock had last been proven by then.
    proof_ms: u64,
}

#[derive(Clone, Default, Encode, Decode)]
pub(in crate::chat) struct Ages {
    /// Both fields rise along it.
    list: Vec<Age>,
    unproven: Option<Unproven>,
}

impl Ages {
    /// Where the messages end whose age counts from before `floor`.
    pub fn end_before(&self, floor: Hour) -> u64 {
        self.list.iter().take_while(|age| age.hour < floor).last().map_or(0, |age| age.end)
    }

    /// The messages up to `end` age from `hour`. Those before `first` are gone.
    pub fn start(&mut self, first: u64, end: u64, hour: Hour) {
        self.list.retain(|age| age.end > first);
        match self.list.last_mut() {
            Some(last) if last.hour >= hour => last.end = end,
            _ => self.list.push(Age { hour, end }),
        }
        if self.list.len() > MAX_AGES {
            // Without an entry its messages take the age of the next, so none goes early.
            self.list = self.list.iter().step_by(2).copied().collect();
        }
    }

    /// The private messages up to `end` have just been read.
    pub fn start_on_reading(&mut self, first: u64, end: u64, time: &Time) {
        if !time.is_proven && self.unproven.is_none() {
            let position = self.list.last().map_or(0, |age| age.end);
            self.unproven = Some(Unproven { position, proof_ms: time.known.proof_ms });
        }
        self.start(first, end, last_hour_of_day(time.reading_ms()));
    }

    /// These ages as a proof of the clock corrects them, if it does. What was read before it ages
    /// from the proof, and nothing ages from the future.
    pub fn corrected(&self, time: &Time, is_private: bool) -> Option<Self> {
        let proof_ms = time.known.proof_ms;
        let hour = if is_private { last_hour_of_day(proof_ms) } else { hour_of(proof_ms) };
        // A public message may come in the hour after that of the last turn.
        let is_ahead = self.list.last().is_some_and(|age| age.hour > hour.saturating_add(1));
        let settled = self.unproven.filter(|unproven| unproven.proof_ms != proof_ms);
        if settled.is_none() && !(time.is_proven && is_ahead) {
            return None;
        }
        let mut list = self.list.clone();
        for age in &mut list {
            if settled.is_some_and(|unproven| age.end > unproven.position) {
                age.hour = age.hour.max(hour);
            }
            if time.is_proven {
                age.hour = age.hour.min(hour);
            }
        }
        Some(Self { list, unproven: None })
    }
}

/// Private messages age by the day, so that their tree is erased no more often than that.
fn last_hour_of_day(ms: u64) -> Hour {
    (hour_of(ms) / 24).saturating_mul(24).saturating_add(23)
}
