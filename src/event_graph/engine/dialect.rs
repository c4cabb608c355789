//! How darkirc 0.5.1 differs from a peer like us, as a table that the machines consult.

use crate::event_graph::dag::View;
use crate::event_graph::proto::{MAX_LONG_RANGE, MAX_RANGE};

pub(super) struct Dialect {
    /// It answers a put with a status, and does not ban for one.
    pub has_statuses: bool,
    /// It fetches what it has missed. Otherwise that has to be pushed.
    pub pulls: bool,
    /// It may relay nothing to us, and then has to be polled.
    pub may_not_relay: bool,
    /// What it may be told of, which is also what it passes on.
    pub view: View,
    /// It neither gives nor expects an empty reply, and is silent until it has synced.
    pub falls_silent: bool,
    /// How many requests for tips may be outstanding.
    pub tip_requests: usize,
    /// The most events in a page of a range, asked for or served.
    pub range_page: usize,
    pub lists_static_headers: bool,
    /// It strikes for a put that is far from its clock, and for asking for an id that it has not
    /// revealed in the hour that its clock shows.
    pub is_strict_about_time: bool,
    /// When it dials us it may be on a seed visit, during which it bans for any graph message.
    pub bans_on_seed_visits: bool,
}

impl Dialect {
    pub const OURS: Self = Self {
        has_statuses: true,
        pulls: true,
        may_not_relay: false,
        view: View::All,
        falls_silent: false,
        tip_requests: 32,
        range_page: MAX_LONG_RANGE,
        lists_static_headers: true,
        is_strict_about_time: false,
        bans_on_seed_visits: false,
    };

    pub const LEGACY: Self = Self {
        has_statuses: false,
        pulls: false,
        may_not_relay: true,
        view: View::Servable,
        falls_silent: true,
        tip_requests: 1,
        range_page: MAX_RANGE,
        lists_static_headers: false,
        is_strict_about_time: true,
        bans_on_seed_visits: true,
    };
}
