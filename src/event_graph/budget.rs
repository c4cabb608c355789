//! How the DAGs share the memory and the disk that the graph may use.
//!
//! A third is divided equally, so that each hour has a share whatever happens in the others. The
//! rest is common, and goes to whichever DAG asks first.

/// What the graph may use in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budget {
    /// For its index.
    pub memory_bytes: u64,
    /// For the events of the retained DAGs. Archived ones do not count.
    pub disk_bytes: u64,
}

impl Budget {
    /// Leaves only the limits in the [`Settings`](super::Settings).
    pub const UNLIMITED: Self = Self::new(u64::MAX, u64::MAX);

    /// A budget of these sizes.
    pub const fn new(memory_bytes: u64, disk_bytes: u64) -> Self {
        Self { memory_bytes, disk_bytes }
    }
}

/// How much of the common part a DAG may ask for.
#[derive(Clone, Copy)]
pub(super) enum Claim {
    /// All that is left.
    Open,
    /// All but an eighth, or a flood in the past could take what the open hour was counting on.
    Closed,
    /// The same, and no more than an eighth, since it is never given back.
    Static,
}

/// One resource.
pub(super) struct Pool {
    share: u64,
    common: u64,
    /// What the DAGs use beyond their shares.
    taken: u64,
    /// A DAG that has room takes an event of any size, and own events need no room.
    margin: u64,
}

impl Pool {
    /// `largest` is the most that one event takes.
    pub fn new(total: u64, dags: u64, largest: usize) -> Self {
        let margin = (dags * largest as u64).clamp(total / 16, total / 2);
        let share = (total - margin) / 3 / dags.max(1);
        Self { share, common: total - margin - share * dags, taken: 0, margin }
    }

    /// A DAG that used `before` now uses `after`.
    pub fn note(&mut self, before: u64, after: u64) {
        self.taken = self.taken + self.beyond_share(after) - self.beyond_share(before);
    }

    /// How much more a DAG may take that uses `used`.
    pub fn room(&self, used: u64, claim: Claim) -> u64 {
        let free = self.common.saturating_sub(self.taken);
        let eighth = self.common / 8;
        let common = match claim {
            Claim::Open => free,
            Claim::Closed => free.saturating_sub(eighth),
            Claim::Static => {
                free.saturating_sub(eighth).min(eighth.saturating_sub(self.beyond_share(used)))
            }
        };
        self.share.saturating_sub(used) + common
    }

    /// Whether the DAGs use more than this budget would have let them.
    pub fn is_overdrawn(&self) -> bool {
        self.taken > self.common + self.margin
    }

    pub fn beyond_share(&self, used: u64) -> u64 {
        used.saturating_sub(self.share)
    }
}
