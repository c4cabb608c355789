//! What a peer has and we could not take: saying so, and fetching it once there is room.

use std::collections::BTreeMap;

use super::Engine;
use super::context::Context;
use super::room::Claim;
use crate::event_graph::DagId;
use crate::kvdb::StoreError;

/// How often we look whether there is room again.
const CHECK_MS: u64 = 1000;
/// How often the wait doubles while asking again does not bring everything.
const MAX_DOUBLINGS: u32 = 4;
/// A peer's tips do not show an event that it is handing over. So while there is still no room, a
/// refusal is remembered for this long whatever they show.
const LINGER_MS: u64 = 30_000;

/// Why the node is not taking all that its peers have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shortage {
    /// This DAG is full, and takes nothing from anyone.
    Full(DagId),
    /// A peer has used up its share of this DAG. Some of its events are left out, and chat goes on.
    Share(DagId),
    /// The store takes no events.
    Store(StoreError),
}

impl Shortage {
    /// What is worse for the user sorts higher: the store, then the newest hour, the static DAG last.
    fn gravity(&self) -> impl Ord + use<> {
        match self {
            Self::Store(_) => (true, None, true),
            Self::Full(dag) => (false, dag.slot(), true),
            Self::Share(dag) => (false, dag.slot(), false),
        }
    }
}

/// The DAGs in which one peer has events that we have left out.
#[derive(Default)]
pub(super) struct LeftOut {
    refusals: BTreeMap<DagId, Refusal>,
    check_ms: u64,
}

/// The last refusal in one DAG.
struct Refusal {
    cause: Shortage,
    claim: Claim,
    at_ms: u64,
    /// The peer is not asked again before then.
    retry_ms: u64,
    retries: u32,
}

impl LeftOut {
    pub fn is_empty(&self) -> bool {
        self.refusals.is_empty()
    }
}

impl Engine {
    /// Why the node is not taking all that its peers have, if so; of several reasons, the worst.
    /// It ends when the events have been fetched, or the peers that had them have gone.
    pub fn shortage(&self) -> Option<Shortage> {
        let refusals = self.active_peers().flat_map(|peer| peer.conn.left_out.refusals.values());
        let worst = refusals.map(|refusal| &refusal.cause).max_by_key(|cause| cause.gravity());
        let failure = self.shared.store_failure.clone();
        failure.map(|why| Shortage::Store(StoreError::Failed(why))).or_else(|| worst.cloned())
    }

    /// Whether [`Engine::shortage`] may have changed since the last call.
    pub(in crate::event_graph) fn take_has_shortage_news(&mut self) -> bool {
        std::mem::take(&mut self.shared.has_shortage_news)
    }
}

impl Context<'_> {
    /// Notes that the peer has an event that we do not take. `error` is the store's, if it had one.
    pub fn leave_out(&mut self, claim: Claim, error: Option<StoreError>) {
        let cause = match error {
            Some(error) => Shortage::Store(error),
            None if self.shared.graph.is_full(claim.dag) => Shortage::Full(claim.dag),
            None => Shortage::Share(claim.dag),
        };
        let at_ms = self.now_ms();
        let left_out = &mut self.conn.left_out;
        let earlier = left_out.refusals.remove(&claim.dag).filter(|it| it.cause == cause);
        self.shared.has_shortage_news |= earlier.is_none();
        let (retry_ms, retries) =
            earlier.map_or((at_ms + CHECK_MS, 0), |it| (it.retry_ms, it.retries));
        left_out.refusals.insert(claim.dag, Refusal { cause, claim, at_ms, retry_ms, retries });
    }

    /// Notes that we hold all the tips that the peer had in a DAG when we asked, at `asked_ms`.
    pub fn note_caught_up(&mut self, dag: DagId, asked_ms: u64) {
        let Some(&Refusal { claim, at_ms, .. }) = self.conn.left_out.refusals.get(&dag) else {
            return;
        };
        if asked_ms >= at_ms + LINGER_MS
            || (asked_ms >= at_ms && self.has_space() && self.admits(claim))
        {
            self.conn.left_out.refusals.remove(&dag);
            self.shared.has_shortage_news = true;
        }
    }

    /// Asks for the tips of each DAG in which there is now room for what was left out.
    pub fn retry_left_out(&mut self) {
        if self.conn.left_out.is_empty() || !self.due(self.conn.left_out.check_ms) {
            return;
        }
        let now_ms = self.now_ms();
        let has_space = self.has_space();
        let mut refusals = std::mem::take(&mut self.conn.left_out.refusals);
        let count = refusals.len();
        refusals.retain(|&dag, _| self.shared.is_repaired(dag));
        self.shared.has_shortage_news |= refusals.len() < count;
        for (&dag, refusal) in &mut refusals {
            let is_full = matches!(refusal.cause, Shortage::Full(_));
            let has_room =
                if is_full { !self.shared.graph.is_full(dag) } else { self.admits(refusal.claim) };
            if has_space && has_room && refusal.retry_ms <= now_ms {
                refusal.retries = MAX_DOUBLINGS.min(refusal.retries + 1);
                refusal.retry_ms = now_ms + (CHECK_MS << refusal.retries);
                self.conn.want_tips(dag, now_ms);
            }
        }
        self.conn.left_out = LeftOut { refusals, check_ms: now_ms + CHECK_MS };
        self.conn.wake_at(now_ms + CHECK_MS);
    }

    fn has_space(&self) -> bool {
        self.shared.graph.journal.store().check_space().is_ok()
    }
}
