//! A bounded set of integers, stored as runs.
#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

/// The most separate runs a set holds. One more, and it forgets its lowest.
pub(crate) const MAX_RUNS: usize = 1024;

/// Sorted inclusive runs that neither touch nor overlap.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct RangeSet(Vec<(u64, u64)>);

impl RangeSet {
    /// The run that holds `value`, or else the first one above it.
    pub fn run_from(&self, value: u64) -> Option<(u64, u64)> {
        self.0.get(self.0.partition_point(|&(_, last)| last < value)).copied()
    }

    /// The memory that it has allocated.
    pub fn footprint(&self) -> usize {
        self.0.capacity().saturating_mul(size_of::<(u64, u64)>())
    }

    /// The end of the run that holds `value`.
    pub fn end_of_run(&self, value: u64) -> Option<u64> {
        self.run_from(value).filter(|run| run.0 <= value).map(|run| run.1)
    }

    pub fn contains(&self, value: u64) -> bool {
        self.covers(value, value)
    }

    pub fn covers(&self, first: u64, last: u64) -> bool {
        self.run_from(first).is_some_and(|run| run.0 <= first && last <= run.1)
    }

    pub fn insert(&mut self, first: u64, last: u64) {
        debug_assert!(first <= last);
        let from = self.0.partition_point(|run| run.1.saturating_add(1) < first);
        let to = self.0.partition_point(|run| run.0 <= last.saturating_add(1));
        if let Some([lowest, others @ ..]) = self.0.get_mut(from..to) {
            let highest = others.last().map_or(lowest.1, |run| run.1);
            *lowest = (lowest.0.min(first), highest.max(last));
            self.0.drain(from.saturating_add(1)..to);
        } else {
            self.0.insert(from, (first, last));
            if self.0.len() > MAX_RUNS {
                self.0.remove(0);
            }
        }
    }
}

#[cfg(test)]
#[allow(clippy::arithmetic_side_effects)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    proptest! {
        #[test]
        fn agrees_with_a_plain_set(runs in prop::collection::vec((0..60u64, 0..5u64), 0..30)) {
            let (mut set, mut model) = (RangeSet::default(), BTreeSet::new());
            for (first, extra) in runs {
                set.insert(first, first + extra);
                model.extend(first..=first + extra);
            }
            for value in 0..70 {
                prop_assert_eq!(set.contains(value), model.contains(&value));
                let three = (value..=value + 2).all(|v| model.contains(&v));
                prop_assert_eq!(set.covers(value, value + 2), three);
            }
        }
    }

    #[test]
    fn forgets_its_lowest_run_when_full() {
        let mut set = RangeSet::default();
        for n in 0..=MAX_RUNS as u64 {
            set.insert(2 * n, 2 * n);
        }
        assert_eq!((set.0.len(), set.contains(0), set.contains(2)), (MAX_RUNS, false, true));
    }
}
