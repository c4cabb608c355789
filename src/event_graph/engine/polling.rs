//! Noticing a legacy peer that does not relay to us, and asking for its tips every second instead.
//!
//! Behind its built-in onion service darkirc 0.5.1 relays to no peer that dialled it, and nothing in
//! its handshake says so. Only a put shows that it does relay, so one that we dialled is polled until
//! it has made one.
//!
//! The times lie on a grid that starts with the connection. Our own sending draws requests for tips
//! too, but those neither move the grid nor start or stop the polling.

use super::connection::Connection;
use super::context::Context;

const PERIOD_MS: u64 = 1000;
/// How many puts end the polling of a peer that has been caught keeping an event to itself.
const PUTS_TO_TRUST_AGAIN: u8 = 3;

pub(super) struct Polling {
    /// How many more events the peer must put before it is taken to relay.
    puts_owed: u8,
    next_ms: u64,
    /// Since its last put, its tips have shown an event that we lacked.
    has_missed: bool,
    /// A timer, and not something that we sent, has asked for the tips that come next.
    is_timed: bool,
}

impl Polling {
    pub fn new(conn: &Connection, now_ms: u64) -> Self {
        let is_suspect = conn.dialect.may_not_relay && !conn.profile.inbound;
        Self { puts_owed: is_suspect.into(), next_ms: now_ms, has_missed: false, is_timed: false }
    }

    pub fn is_on(&self) -> bool {
        self.puts_owed > 0
    }

    pub fn on_put(&mut self) {
        self.puts_owed = self.puts_owed.saturating_sub(1);
        self.has_missed = false;
    }

    /// A round of repair asks for the open slot's tips.
    pub fn on_round(&mut self) {
        self.is_timed = true;
    }

    /// The open slot's tips have come. `has_news` says whether we lack one of them.
    pub fn on_tips(&mut self, conn: &Connection, has_news: bool) {
        self.has_missed |= has_news && conn.dialect.may_not_relay;
        if std::mem::take(&mut self.is_timed) && std::mem::take(&mut self.has_missed) {
            self.puts_owed = PUTS_TO_TRUST_AGAIN;
        }
    }

    /// Whether the open slot's tips are to be asked for now.
    pub fn is_due(&mut self, cx: &mut Context<'_>) -> bool {
        if !self.is_on() || !cx.due(self.next_ms) {
            return false;
        }
        let now = cx.now();
        let late_ms = now.mono_ms - self.next_ms;
        self.next_ms = now.mono_ms + PERIOD_MS - late_ms % PERIOD_MS;
        cx.conn.wake_at(self.next_ms);
        // Around its turn of the hour it may be silent about the slot, and nothing could be fetched.
        let open = cx.shared.open;
        let is_mid_hour =
            cx.conn.reveal_slot(now) == open && cx.conn.may_fetch(open.into(), open, now);
        let is_due = is_mid_hour && late_ms < PERIOD_MS;
        self.is_timed |= is_due;
        is_due
    }
}
