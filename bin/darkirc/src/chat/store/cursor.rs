//! What a device has been shown of a conversation.

use std::ops::Range;

use bincode::{Decode, Encode};

#[derive(Clone, Default, Encode, Decode)]
pub(in crate::chat) struct Cursor {
    /// The first position that it has not been shown.
    pub position: u64,
    /// Later ones that it has. Those in between were hidden as expired, perhaps by a wrong clock,
    /// so the cursor passes them only once they are gone.
    pub ahead: Range<u64>,
}

impl Cursor {
    pub fn at(position: u64) -> Self {
        Self { position, ahead: 0..0 }
    }

    /// It has been shown these positions, in a log that has none before `first`.
    pub fn pass(&mut self, mut shown: Range<u64>, first: u64) {
        self.position = self.position.max(first);
        if shown.start <= self.ahead.end && self.ahead.start <= shown.end && !self.ahead.is_empty()
        {
            shown = shown.start.min(self.ahead.start)..shown.end.max(self.ahead.end);
        }
        if shown.start <= self.position {
            self.position = self.position.max(shown.end);
        } else if !shown.is_empty() {
            self.ahead = shown;
        }
    }

    /// How far it has come, if the messages before `first_shown` do not count.
    pub fn reach(&self, first_shown: u64) -> u64 {
        let has_no_gap = self.ahead.start <= self.position.max(first_shown);
        if has_no_gap { self.position.max(self.ahead.end) } else { self.position }
    }
}
