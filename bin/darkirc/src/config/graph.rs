//! The `[event_graph]` table, and the keys about retention.

use darkirc_core::event_graph;

use super::ConfigError;
use super::section::Section;
use super::value::{MAX_COUNT, number, switch};

/// A year.
const MAX_HOURS: i64 = 8784;

pub(super) fn read(top: &mut Section<'_>) -> Result<event_graph::Settings, ConfigError> {
    let mut s = event_graph::Settings::default();
    top.set("history_retention_dags", &mut s.retention_slots, number(1..=MAX_HOURS))?;
    let wanted = top.get("dags_count", number(1..=MAX_HOURS))?;
    if wanted.is_some_and(|wanted| wanted > s.retention_slots) {
        top.warn("dags_count", "only as many hours are fetched as history_retention_dags keeps");
    }
    s.sync_slots = wanted.unwrap_or(s.sync_slots).min(s.retention_slots);
    top.set("archive_mode", &mut s.archive_mode, switch)?;
    top.set("skip_dag_sync", &mut s.skip_dag_sync, switch)?;
    let mut table = top.table("event_graph")?;
    table.set("flood_limit", &mut s.flood_limit, number(1..=MAX_COUNT))?;
    table.set("max_slot_events", &mut s.max_slot_events, number(1..=MAX_COUNT))?;
    table.set("max_slot_mib", &mut s.max_slot_mib, number(1..=MAX_COUNT))?;
    Ok(s)
}
