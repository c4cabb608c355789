//! Writes the notices that the notifier finds due.

use std::collections::BTreeMap;

use darkirc_core::event_graph::Engine;
use darkirc_core::kvdb::{StoreError, Transaction};

use super::ledger::Ledger;
use crate::delivery::reason::{Doubt, Forecast, News, Reason};
use crate::delivery::record::{Conversation, Record, State};
use crate::delivery::tracker;

/// Tells of the messages that have turned slow, a notice for each conversation, and of the runs of
/// them that have ended. Returns when the next will turn slow.
pub(super) fn announce_slow(
    ledger: &mut Ledger,
    engine: &mut Engine,
    reason: impl Fn(&mut Engine, &Record) -> Reason,
    forecast: impl Fn(&Ledger, &mut Engine, &Conversation) -> Option<Forecast>,
) -> Result<u64, StoreError> {
    while let Some((conversation, news)) = ledger.notifier.ended.pop_front() {
        if let Err(error) = ledger.tell(&conversation, &news, Transaction::default()) {
            ledger.notifier.ended.push_front((conversation, news));
            return Err(error);
        }
    }
    let (now_ms, is_alone) = (engine.now().mono_ms, engine.connection_count() == 0);
    let is_parked = |msgid| ledger.unsent(msgid).is_some_and(|it| it.state() == State::Parked);
    let (slow, wake_ms) = ledger.notifier.slow(now_ms, |msgid| is_alone || is_parked(msgid));
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for record in slow.iter().filter_map(|msgid| ledger.unsent(*msgid)) {
        let announced = Record { announced: true, ..record.clone() };
        runs.entry(record.conversation.clone()).or_default().push(announced);
    }
    for (conversation, records) in runs {
        if let Some((oldest, others)) = records.split_first()
            && !ledger.notifier.is_covered(&conversation, now_ms)
        {
            let (text, reason) = (oldest.text().to_owned(), reason(engine, oldest));
            let forecast = forecast(ledger, engine, &conversation);
            let others = forecast.map_or(others.len(), |it| it.messages.saturating_sub(1) as usize);
            let news = News::Pending { text, others, reason, forecast };
            ledger.tell(&conversation, &news, Transaction::default())?;
            ledger.notifier.note_told(&conversation, now_ms);
        }
        // Nothing that a report shows has changed.
        let reported = ledger.reports.len();
        ledger.commit(engine, records)?;
        ledger.reports.truncate(reported);
    }
    Ok(wake_ms)
}

/// Tells each user once that messages are not being confirmed, and once that they are again.
/// Returns when the next warning is due.
pub(super) fn announce_doubt(
    ledger: &mut Ledger,
    engine: &Engine,
    doubt: impl Fn() -> Doubt,
) -> Result<u64, StoreError> {
    let now_ms = engine.now().mono_ms;
    // When flooding, only a peer that happens to come later confirms, and nothing has changed.
    while let Some(told_in) =
        ledger.notifier.next_reassurance().filter(|_| doubt() != Doubt::Flooding)
    {
        ledger.tell(&told_in, &News::ConfirmedAgain, tracker::warning(&told_in, false))?;
        ledger.notifier.note_reassured(&told_in.user, now_ms);
    }
    while let Some((conversation, due_ms)) = ledger.notifier.next_warning() {
        if now_ms < due_ms {
            return Ok(due_ms);
        }
        let change = tracker::warning(&conversation, true);
        ledger.tell(&conversation, &News::Unconfirmed(doubt()), change)?;
        ledger.notifier.note_warned(conversation);
    }
    Ok(u64::MAX)
}
