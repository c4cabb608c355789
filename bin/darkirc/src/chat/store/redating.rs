//! Mends the times that a clock gave while it was ahead, so that they drag no later message along.

use darkirc_core::kvdb::StoreError;

use super::log::{Log, Redated};
use super::tables::Tables;
use crate::chat::time::{SLACK_MS, Time};

/// Makes a log agree with what is now known of the time.
pub(super) fn mend(tables: &mut Tables, number: u64, time: &Time) -> Result<(), StoreError> {
    let log = tables.log(number)?;
    if let Some(ages) = log.ages.corrected(time, log.is_private()) {
        tables.edit_log(number)?.ages = ages;
    }
    bring_back(tables, number, time)
}

/// Brings a log's times back to the present, if the clock has gone back and can be believed.
fn bring_back(tables: &mut Tables, number: u64, time: &Time) -> Result<(), StoreError> {
    let now_ms = time.now.wall_ms;
    let &Log { first, end, clock_ms, next_ms: old_next_ms, .. } = tables.log(number)?;
    if time.is_behind() || clock_ms <= now_ms.saturating_add(SLACK_MS) {
        return Ok(());
    }
    // From the newest back, each goes before the one after it, and no later than it was written.
    let (mut start, mut limit_ms, mut from_ms, mut next_ms) = (end, now_ms, old_next_ms, 0);
    while let Some(position) = start.checked_sub(1).filter(|&position| position >= first) {
        let row = tables.row((number, position))?;
        if row.time_ms <= now_ms {
            next_ms = row.time_ms.saturating_add(row.span_ms());
            break;
        }
        let row = tables.edit_row((number, position))?;
        (start, from_ms) = (position, row.time_ms);
        limit_ms = row.written_ms.min(limit_ms.saturating_sub(row.span_ms()));
        (row.time_ms, row.written_ms) = (limit_ms, limit_ms);
        (row.arrived_ms, row.begins_misdated_run) = (limit_ms, false);
    }
    // Then from the oldest on, each goes after the one before it.
    let before_ms = next_ms.saturating_sub(1);
    for position in start..end {
        let row = tables.edit_row((number, position))?;
        row.time_ms = row.time_ms.max(next_ms);
        next_ms = row.time_ms.saturating_add(row.span_ms());
    }
    let (log, last_ms) = (tables.edit_log(number)?, next_ms.saturating_sub(1));
    for (_, marker_ms) in &mut log.markers {
        if *marker_ms > now_ms {
            // In doubt, a message is unread.
            let covers_all = marker_ms.saturating_add(SLACK_MS) >= old_next_ms;
            *marker_ms = if covers_all { last_ms } else { before_ms };
        }
        next_ms = next_ms.max(marker_ms.saturating_add(1));
    }
    if start < end {
        log.redated = Some(Redated { from_ms, until_ms: old_next_ms, last_ms });
    }
    (log.next_ms, log.clock_ms) = (next_ms, now_ms);
    log.dropped_ms = log.dropped_ms.min(now_ms);
    Ok(())
}
