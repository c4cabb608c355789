//! A bounded set of the tokens that name a contact's messages.
//!
//! A node counts up from a random number at each start, so a restored backup repeats no token, and
//! a few runs of them make a cumulative receipt.

use bincode::{Decode, Encode};

/// Beyond this, the run that has been idle longest is forgotten.
const MAX_RUNS: usize = 256;

/// The first token and the last.
pub(in crate::chat) type Span = (u64, u64);

#[derive(Clone, Copy, Encode, Decode)]
struct Run {
    span: Span,
    /// It has been added to since a receipt last named it.
    is_owed: bool,
}

/// The one that was added to last comes first.
#[derive(Clone, Default, Encode, Decode)]
pub(super) struct Runs(Vec<Run>);

impl Runs {
    pub fn contains(&self, token: u64) -> bool {
        self.0.iter().any(|run| (run.span.0..=run.span.1).contains(&token))
    }

    pub fn insert(&mut self, token: u64) {
        let mut span = (token, token);
        self.0.retain(|&Run { span: (first, last), .. }| {
            let touches = (first.saturating_sub(1)..=last.saturating_add(1)).contains(&token);
            if touches {
                span = (span.0.min(first), span.1.max(last));
            }
            !touches
        });
        self.0.insert(0, Run { span, is_owed: true });
        self.0.truncate(MAX_RUNS);
    }

    pub fn is_owed(&self) -> bool {
        self.0.iter().any(|run| run.is_owed)
    }

    /// Up to `count` runs for a receipt: those that are owed, and then the latest.
    pub fn take(&mut self, count: usize) -> Vec<Span> {
        let mut runs: Vec<_> = self.0.iter_mut().collect();
        runs.sort_by_key(|run| !run.is_owed);
        let mut spans = Vec::new();
        for run in runs.into_iter().take(count) {
            run.is_owed = false;
            spans.push(run.span);
        }
        spans
    }
}
