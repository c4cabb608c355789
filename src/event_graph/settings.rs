//! What a user can set about the event graph.

/// The event graph's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How many slots are kept and served, the open one included (`history_retention_dags`).
    pub retention_slots: u32,
    /// How many of those are fetched from peers (`dags_count`).
    pub sync_slots: u32,
    /// Keeps older events for the node's own users to read (`archive_mode`).
    pub archive_mode: bool,
    /// Counts as synced from the start, as the first node of a network must (`skip_dag_sync`).
    pub skip_dag_sync: bool,
    /// The new events a minute taken from one peer (`[event_graph] flood_limit`).
    pub flood_limit: u32,
    /// The most events taken from peers for one DAG (`[event_graph] max_slot_events`).
    pub max_slot_events: u32,
    /// The most content taken from peers for one DAG, in MiB (`[event_graph] max_slot_mib`).
    pub max_slot_mib: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            retention_slots: 24,
            sync_slots: 24,
            archive_mode: false,
            skip_dag_sync: false,
            flood_limit: 200,
            max_slot_events: 200_000,
            max_slot_mib: 256,
        }
    }
}
