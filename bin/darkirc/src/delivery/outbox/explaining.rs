//! Why messages wait or are not confirmed, and for how long, from what the machines know.

use darkirc_core::event_graph::{Engine, SpareState};

use super::courier::Courier;
use super::ledger::Ledger;
use super::maker::Maker;
use crate::delivery::reason::{Doubt, Forecast, Reason};
use crate::delivery::record::{Conversation, Record, Stage};
use crate::delivery::{SendMode, policy, wording};

/// A shorter wait is not worth a forecast.
const LEAST_FORECAST_MS: u64 = 1000;

/// Why a message is not delivered. What the user can mend comes first.
pub(super) fn reason(
    maker: &Maker,
    courier: &Courier,
    is_store_failing: bool,
    engine: &mut Engine,
    record: &Record,
) -> Reason {
    let (status, unmade) =
        (engine.status(), maker.reason(engine, record).filter(|_| record.link().is_none()));
    match (&record.stage, unmade) {
        (Stage::Failed { failure, .. }, _) => {
            Reason::Failed { failure: failure.clone(), attempts: record.attempts }
        }
        (_, Some(parked @ (Reason::Parked(_) | Reason::BudgetKept { .. }))) => parked,
        _ if wording::clock_skew(status.clock_skew_ms).is_some() => {
            Reason::ClockSkew(status.clock_skew_ms)
        }
        _ if status.peers == 0 => Reason::NoPeers,
        _ if !status.synced => Reason::Syncing,
        _ if is_store_failing => Reason::StoreFailing,
        (_, unmade) => {
            let ahead = courier.reason(&record.conversation).filter(|it| *it != Reason::NoReceipt);
            ahead.or(unmade).unwrap_or(Reason::NoReceipt)
        }
    }
}

/// How long a conversation's messages will wait, if they are moving or will at a known time.
pub(super) fn forecast(
    maker: &Maker,
    courier: &Courier,
    ledger: &Ledger,
    engine: &mut Engine,
    conversation: &Conversation,
) -> Option<Forecast> {
    let lane = ledger.lanes.get(conversation)?;
    let is_online = engine.is_synced() && engine.connection_count() > 0;
    let waiting = lane.queued.values().chain(lane.outside.iter().map(|(_, msgid)| msgid));
    let waiting = waiting.filter_map(|msgid| ledger.unsent(*msgid));
    let messages = waiting.filter(|it| it.state().is_open() && !it.is_quiet()).count() as u64;
    let handing_ms = courier.wait_ms(conversation, lane.outside.len() as u64, engine.now().mono_ms);
    let wait_ms = maker.wait_ms(ledger, engine, conversation).max(handing_ms)?;
    (is_online && messages > 0 && wait_ms >= LEAST_FORECAST_MS)
        .then_some(Forecast { messages, wait_ms })
}

pub(super) fn doubt(mode: SendMode, engine: &Engine) -> Doubt {
    let dialled = policy::count(engine.neighbours().iter().filter(|peer| peer.is_dialled));
    let skew_ms = engine.status().clock_skew_ms;
    match mode {
        SendMode::Flood => Doubt::Flooding,
        _ if wording::clock_skew(skew_ms).is_some() => Doubt::ClockSkew(skew_ms),
        _ if dialled < 2 && engine.spare() == SpareState::Unavailable => Doubt::TooFewDialled,
        _ => Doubt::NoEcho,
    }
}
