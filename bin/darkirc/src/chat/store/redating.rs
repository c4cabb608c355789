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
        row.stale_ms = Some(row.time_ms);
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
    let redated = Redated { positions: start..end, stale_ms: from_ms..old_next_ms, before_ms };
    let mut markers = tables.log(number)?.markers.clone();
    for (_, marker_ms) in &mut markers {
        if *marker_ms > now_ms {
            *marker_ms = present_time(tables, number, &redated, *marker_ms)?;
        }
        next_ms = next_ms.max(marker_ms.saturating_add(1));
    }
    let log = tables.edit_log(number)?;
    if start < end {
        log.redated = Some(redated);
    }
    (log.markers, log.next_ms, log.clock_ms) = (markers, next_ms, now_ms);
    log.dropped_ms = log.dropped_ms.min(now_ms);
    Ok(())
}

/// The time that the last line has now of those which had `stale_ms` or an earlier time.
pub(super) fn present_time(
    tables: &mut Tables,
    number: u64,
    redated: &Redated,
    stale_ms: u64,
) -> Result<u64, StoreError> {
    let mut low = redated.positions.start.max(tables.log(number)?.first);
    let (mut high, mut time_ms) = (redated.positions.end, redated.before_ms);
    while low < high {
        let middle = low.midpoint(high);
        let row = tables.row((number, middle))?;
        match row.stale_ms.and_then(|row_ms| stale_ms.checked_sub(row_ms)) {
            Some(line) => {
                time_ms = row.time_ms.saturating_add(line.min(row.span_ms().saturating_sub(1)));
                low = middle.saturating_add(1);
            }
            None => high = middle,
        }
    }
    Ok(time_ms)
}
