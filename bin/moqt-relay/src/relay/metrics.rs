//! The relay's counts. They have no labels, so they name no track or peer, and cannot grow.

use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prometheus_client::{encoding::text, registry::Registry};

#[derive(Default)]
pub(super) struct Metrics {
    pub objects: Counter,
    pub object_bytes: Counter,
    pub recovered: Counter,
    pub duplicates: Counter,
    pub gaps: Counter,
    pub objects_in_gaps: Counter,
    pub malformed_tracks: Counter,
    pub refused_sessions: Counter,
    pub unauthorized: Counter,
    pub sessions: Gauge,
    pub upstreams: Gauge,
    pub tracks: Gauge,
    pub subscriptions: Gauge,
    pub cache_bytes: Gauge,
}

impl Metrics {
    /// In the OpenMetrics text format.
    pub fn encode(&self) -> String {
        let mut registry = Registry::with_prefix("moqt");
        for (name, help, counter) in [
            ("objects", "New Objects, each counted once however many receive it", &self.objects),
            ("object_bytes", "Payload of new Objects", &self.object_bytes),
            (
                "recovered_objects",
                "New Objects that were missed, and fetched from an upstream",
                &self.recovered,
            ),
            ("duplicates", "Objects dropped because they came before", &self.duplicates),
            ("gaps", "Gaps in Group IDs or Object IDs that were announced", &self.gaps),
            ("objects_in_gaps", "Objects dropped because a gap covers them", &self.objects_in_gaps),
            (
                "unauthorized",
                "Requests refused for their token, or the lack of one",
                &self.unauthorized,
            ),
            ("malformed_tracks", "Tracks ended as malformed", &self.malformed_tracks),
            (
                "refused_sessions",
                "Connections refused when full or stopping",
                &self.refused_sessions,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
        for (name, help, gauge) in [
            ("sessions", "Open sessions of clients", &self.sessions),
            ("upstreams", "Upstreams that are connected", &self.upstreams),
            ("tracks", "Tracks that have not ended", &self.tracks),
            ("subscriptions", "Subscriptions to those tracks", &self.subscriptions),
            ("cache_bytes", "What caches and ledgers hold", &self.cache_bytes),
        ] {
            registry.register(name, help, gauge.clone());
        }
        let mut out = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut out, &registry);
        out
    }
}
