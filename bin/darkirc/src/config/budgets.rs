//! `memory_mib` and `disk_mib`, and how they are divided.

use darkirc_core::event_graph;

use super::ConfigError;
use super::section::Section;
use super::value::number;

const MIB: u64 = 1 << 20;

/// What the program, the store and the history take, whatever the budget.
const FIXED_MEMORY_MIB: u64 = 32;
const LEAST_MEMORY_MIB: i64 = 64;
const LEAST_DISK_MIB: i64 = 256;
/// A tebibyte of memory, or a pebibyte of disk.
const MOST_MEMORY_MIB: i64 = 1 << 20;
const MOST_DISK_MIB: i64 = 1 << 30;

/// The store takes up to this many times the bytes that the history counts.
const HISTORY_OVERHEAD: u64 = 6;

/// The memory and the disk that a node keeps to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budgets {
    /// `memory_mib`.
    pub memory_mib: u64,
    /// `disk_mib`.
    pub disk_mib: u64,
}

impl Default for Budgets {
    fn default() -> Self {
        Self { memory_mib: 128, disk_mib: 8192 }
    }
}

impl Budgets {
    pub(super) fn read(top: &mut Section<'_>, archive_mode: bool) -> Result<Self, ConfigError> {
        let mut budgets = Self::default();
        top.set("memory_mib", &mut budgets.memory_mib, number(LEAST_MEMORY_MIB..=MOST_MEMORY_MIB))?;
        if let Some(mib) = top.get("disk_mib", number(LEAST_DISK_MIB..=MOST_DISK_MIB))? {
            budgets.disk_mib = mib;
            if archive_mode {
                top.warn("disk_mib", "what archive_mode keeps comes on top of this, without limit");
            }
        }
        Ok(budgets)
    }

    /// For the graph's index, and for its events.
    pub(crate) fn graph(self) -> event_graph::Budget {
        event_graph::Budget::new(self.memory_share(12), self.disk_mib.saturating_mul(MIB) / 4)
    }

    /// For what connections have yet to send, and have partly received.
    pub(crate) fn buffer_bytes(self) -> usize {
        self.memory_share(4).try_into().unwrap_or(usize::MAX)
    }

    /// For the events that wait in the engine.
    pub(crate) fn waiting_bytes(self) -> usize {
        self.memory_share(3).try_into().unwrap_or(usize::MAX)
    }

    /// What the history may count, so that it takes the disk that the events leave.
    pub(super) fn history_bytes(self) -> u64 {
        let left = self.disk_mib.saturating_mul(MIB).saturating_sub(self.graph().disk_bytes);
        left / HISTORY_OVERHEAD
    }

    /// So many 24ths of the memory that is not fixed. Five are left for a message while it is
    /// decoded or built, for what each connection needs, and for gaps in the heap.
    fn memory_share(self, parts: u64) -> u64 {
        self.memory_mib.saturating_sub(FIXED_MEMORY_MIB).saturating_mul(MIB).saturating_mul(parts)
            / 24
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::config::{Config, DEFAULT_CONFIG, Extensions, flags};

    fn parse(text: &str) -> Result<(Extensions, Vec<String>), String> {
        let parsed =
            Config::parse_extended(Path::new("c.toml"), text.as_bytes(), &flags::Flags::default());
        parsed.map(|(config, extensions)| (extensions, config.warnings)).map_err(|e| e.to_string())
    }

    /// The index, the buffers, what waits, the events and the history, in MiB.
    fn shares(text: &str) -> [u64; 5] {
        let Extensions { budgets, history, .. } = parse(text).unwrap().0;
        let [buffers, waiting] =
            [budgets.buffer_bytes(), budgets.waiting_bytes()].map(|n| n as u64);
        let graph = budgets.graph();
        [graph.memory_bytes, buffers, waiting, graph.disk_bytes, history.max_bytes].map(|n| n / MIB)
    }

    #[test]
    fn each_part_follows_its_budget() {
        assert_eq!(shares(DEFAULT_CONFIG), [48, 16, 12, 2048, 1024]);
        assert_eq!(shares("memory_mib = 224\ndisk_mib = 800"), [96, 32, 24, 200, 100]);
        assert_eq!(parse("").unwrap().0, Extensions::default());
    }

    #[test]
    fn a_history_that_is_asked_for_outranks_the_disk_budget_with_a_warning() {
        for (text, mib, key) in [
            ("disk_mib = 800\nhistory.max_mib = 500", 500, "history.max_mib: "),
            ("disk_mib = 800\narchive_mode = true", u64::MAX / MIB, "disk_mib: "),
        ] {
            assert_eq!(shares(text)[4], mib);
            assert!(parse(text).unwrap().1.concat().contains(key), "{text}");
        }
        let within = parse("disk_mib = 800\nhistory.max_mib = 100").unwrap().1;
        assert!(!within.concat().contains("_mib"), "{within:?}");
    }

    #[test]
    fn a_budget_that_is_too_small_is_refused_with_the_least() {
        assert!(
            parse("memory_mib = 63")
                .unwrap_err()
                .contains("memory_mib: expected a whole number from 64 ")
        );
        assert!(
            parse("disk_mib = 255")
                .unwrap_err()
                .contains("disk_mib: expected a whole number from 256 ")
        );
    }
}
