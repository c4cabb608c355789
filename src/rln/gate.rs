//! Which events are admitted.
//!
//! An event that honest nodes have built on must stay admissible, or a double signal would split
//! the graph. So a fetch takes a few events of one slot, and a slashed member's up to the slash,
//! where a put is refused.

use std::collections::{BTreeMap, HashMap, HashSet};

use darkirc_circuit::{Fr, Share, nullifier};
use log::info;

use super::proof::Proof;
use super::slashes::{Slash, Slashed};
use super::{Commitment, EPOCH_MS, Identity, Rln, epoch_at};
use crate::event_graph::proto::EventPut;
use crate::event_graph::{Admission, DagId, Route, SLOT_MS, Verdict};

const MAX_EVENTS_PER_SLOT: usize = 4;
/// Bounds the static events for one slashed member. Every neighbour may announce the slash, and once
/// the secret is public anyone can.
const MAX_SLASH_EVENTS: usize = 64;

const REFUSED: Verdict = Verdict { admit: false, announce: None };

pub(super) struct Memory {
    /// The shares of admitted events, by epoch and nullifier.
    shares: BTreeMap<u64, HashMap<Fr, Vec<Share>>>,
    pub slashed: HashMap<Commitment, Slashed>,
}

impl Memory {
    pub fn new(slashed: HashMap<Commitment, Slashed>) -> Self {
        Self { shares: BTreeMap::new(), slashed }
    }

    /// The shares seen in one slot.
    pub fn seen(&self, epoch: u64, nullifier: &Fr) -> &[Share] {
        self.shares.get(&epoch).and_then(|slots| slots.get(nullifier)).map_or(&[], Vec::as_slice)
    }

    fn remember(&mut self, epoch: u64, share: Share, oldest: u64) {
        if !self.seen(epoch, &share.nullifier).contains(&share) {
            let slot = self.shares.entry(epoch).or_default().entry(share.nullifier).or_default();
            slot.reserve_exact(1);
            slot.push(share);
        }
        self.shares.retain(|&epoch, _| epoch >= oldest);
    }
}

impl Rln {
    fn epoch_now(&self) -> u64 {
        epoch_at(self.clock.now().wall_ms)
    }

    /// No retained slot has events from before this epoch.
    fn oldest_epoch(&self) -> u64 {
        let slots = u64::from(self.settings.retention_slots) + 1;
        self.epoch_now().saturating_sub(slots * (SLOT_MS / EPOCH_MS))
    }

    fn check_event(&self, put: &EventPut, route: Route) -> Verdict {
        let epoch = epoch_at(put.event.header.timestamp);
        let valid = Proof::of(put).filter(|proof| {
            let root = self.members().root_of_first(proof.members as usize);
            root.is_some_and(|root| {
                self.circuit.verify(&proof.snark, &proof.share, root, self.external(epoch))
            })
        });
        let Some(Proof { share, .. }) = valid else { return REFUSED };

        let mut memory = self.memory.lock();
        let mut slashes = memory.slashed.values().map(|slashed| &slashed.slash);
        let last_epoch =
            slashes.find(|slash| share.is_by(&slash.identity.0)).map(|slash| slash.last_epoch);
        let seen = memory.seen(epoch, &share.nullifier);
        let revealed =
            seen.iter().find_map(|other| share.reveal(other)).filter(|_| last_epoch.is_none());
        let admit = match route {
            Route::Put => last_epoch.is_none() && revealed.is_none(),
            Route::Fetch => {
                last_epoch.is_none_or(|last| epoch <= last)
                    && (seen.len() < MAX_EVENTS_PER_SLOT || seen.contains(&share))
            }
        };
        if admit {
            memory.remember(epoch, share, self.oldest_epoch());
        }
        drop(memory);
        let slash = revealed
            .map(|secret| Slash { identity: Identity(secret), last_epoch: self.epoch_now() });
        let news = slash.and_then(|slash| self.learn(slash));
        Verdict { admit, announce: news.map(|slash| slash.encode()) }
    }

    fn check_slash(&self, put: &EventPut) -> Verdict {
        let Some(slash) = Slash::decode(&put.event.content).filter(|_| put.blob.0.is_empty())
        else {
            return REFUSED;
        };
        let member = slash.identity.commitment();
        let id = put.event.id();
        let claimed = slash.last_epoch;
        let (learnt_epoch, has_room) = match self.memory.lock().slashed.get(&member) {
            Some(Slashed { learnt_epoch, events, .. }) => {
                (*learnt_epoch, events.len() < MAX_SLASH_EVENTS || events.contains(&id))
            }
            None => (self.epoch_now(), true),
        };
        // A later epoch would let the member go on talking.
        if !self.members().contains(&member)
            || !has_room
            || claimed > learnt_epoch.saturating_add(1)
        {
            return REFUSED;
        }
        let correction = self.learn(slash).filter(|slash| slash.last_epoch > claimed);
        self.recall(DagId::Static, put);
        Verdict { admit: true, announce: correction.map(|slash| slash.encode()) }
    }

    /// Takes in a claim, and returns it if it is news. It is first extended over the member's events
    /// that are held here, or a backdated slash would keep new nodes from syncing those.
    fn learn(&self, mut slash: Slash) -> Option<Slash> {
        let member = slash.identity.commitment();
        let now = self.epoch_now();
        if !self.is_slashed(&member) {
            let mut later = slash.last_epoch.saturating_add(1).max(self.oldest_epoch())..=now + 1;
            let spoke = later.rfind(|&epoch| self.has_spoken(&slash.identity, epoch));
            slash.last_epoch = spoke.unwrap_or(slash.last_epoch);
        }
        let mut memory = self.memory.lock();
        if memory
            .slashed
            .get(&member)
            .is_some_and(|known| known.slash.last_epoch >= slash.last_epoch)
        {
            return None;
        }
        if !memory.slashed.contains_key(&member) {
            info!("The member {member} is slashed: its secret has been revealed");
        }
        let known = memory.slashed.entry(member).or_insert_with(|| Slashed {
            slash: slash.clone(),
            learnt_epoch: now,
            events: HashSet::new(),
        });
        known.slash = slash.clone();
        known.save(&*self.store);
        Some(slash)
    }

    fn has_spoken(&self, identity: &Identity, epoch: u64) -> bool {
        let external = self.external(epoch);
        let used = |slot| {
            let nullifier = nullifier(&identity.0, external, slot);
            !self.memory.lock().seen(epoch, &nullifier).is_empty()
        };
        let anyone_spoke = self.memory.lock().shares.contains_key(&epoch);
        anyone_spoke && (0..self.members().limit()).any(used)
    }
}

impl Admission for Rln {
    fn check(&self, dag: DagId, put: &EventPut, route: Route) -> Verdict {
        match dag {
            DagId::Static => self.check_slash(put),
            DagId::Hour(_) => self.check_event(put, route),
        }
    }

    fn recall(&self, dag: DagId, put: &EventPut) {
        let mut memory = self.memory.lock();
        if dag == DagId::Static {
            // The slash itself was saved before its event was.
            let member = Slash::decode(&put.event.content).map(|slash| slash.identity.commitment());
            if let Some(slashed) = member.and_then(|member| memory.slashed.get_mut(&member)) {
                slashed.events.insert(put.event.id());
            }
        } else if let Some(proof) = Proof::of(put) {
            memory.remember(epoch_at(put.event.header.timestamp), proof.share, self.oldest_epoch());
        }
    }
}
