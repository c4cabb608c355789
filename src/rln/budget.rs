//! This node's own slots. One is written as used before its proof can be made, so a crash or a
//! clock that is set back can waste a slot but never use it twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use darkirc_circuit::{Prover, nullifier, to_bytes};

use super::gate::Memory;
use super::proof::{Proof, signal};
use super::{Commitment, EPOCH_MS, Identity, Rln, epoch_at};
use crate::codec::record;
use crate::event_graph::{Blob, Event};
use crate::kvdb::{Batch, Store, StoreError, Ticket};

/// The [`UsedSlots`] of each commitment. It outlives the identity's removal.
const TREE: &str = "darkirc_rln_slots";
/// Under this key is the first epoch that is safe to use after the store has lost writes.
const AFTER_DAMAGE_KEY: &[u8] = b"after damage";
const RECORD_VERSION: u8 = 1;
/// Two days of constant use.
const MAX_EPOCHS: usize = 288;

/// Why an identity cannot send now. The text is for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReserveError {
    /// Every slot of this epoch is used.
    #[error("this epoch's budget is used up")]
    Exhausted {
        /// When the next epoch starts.
        until_ms: u64,
    },
    /// The members file lacks it.
    #[error("it is not in the network's members file")]
    NotMember,
    /// Its secret is public.
    #[error("it has been slashed, and the network refuses its messages")]
    Slashed,
    /// The record of used slots no longer says what was used at this time.
    #[error("the clock has been set back too far to know which slots are unused")]
    ClockSetBack,
    /// The record of used slots cannot be read or written.
    #[error("its used slots cannot be recorded: {0}")]
    Store(#[from] StoreError),
}

#[derive(Default, bincode::Encode, bincode::Decode)]
struct UsedSlots {
    /// Epochs before this one have been forgotten.
    floor: u64,
    /// The first unused slot of each epoch.
    next: BTreeMap<u64, u16>,
}

/// A slot that is this holder's alone.
pub struct Reservation {
    /// The write that marks it as used.
    pub ticket: Ticket,
    rln: Arc<Rln>,
    identity: Identity,
    epoch: u64,
    pub(super) slot: u16,
}

/// If damage or a restore may have taken the record of a used slot, gives up the rest of this epoch and
/// the next, which a clock that was ahead may have begun.
pub fn allow_for_lost_slots(store: &dyn Store, wall_ms: u64) -> Result<(), StoreError> {
    let is_damaged =
        store.damage().is_some_and(|it| !it.is_told && it.doubted_trees.contains(TREE));
    let restored_from_ms = store.restored_from_ms()?;
    if is_damaged || restored_from_ms.is_some() {
        // A new machine's clock may not be set yet.
        let epoch = epoch_at(wall_ms.max(restored_from_ms.unwrap_or(0)));
        let safe_epoch = record::encode(RECORD_VERSION, &epoch.saturating_add(2));
        store.write(TREE, Batch::default().put(AFTER_DAMAGE_KEY, safe_epoch))?;
    }
    Ok(())
}

impl Rln {
    /// The slots that `member` has used, or why it may not send.
    fn used_slots(
        &self,
        memory: &Memory,
        member: &Commitment,
        epoch: u64,
    ) -> Result<UsedSlots, ReserveError> {
        if !self.members().contains(member) {
            return Err(ReserveError::NotMember);
        } else if memory.slashed.contains_key(member) {
            return Err(ReserveError::Slashed);
        }
        let safe_epoch = self.store.get(TREE, AFTER_DAMAGE_KEY)?;
        let safe_epoch = safe_epoch.and_then(|it| record::decode::<u64>(RECORD_VERSION, &it).ok());
        if let Some(safe_epoch) = safe_epoch.filter(|&safe_epoch| epoch < safe_epoch) {
            return Err(ReserveError::Exhausted { until_ms: safe_epoch.saturating_mul(EPOCH_MS) });
        }
        let stored = self.store.get(TREE, &to_bytes(&member.0))?;
        let used = stored.map(|bytes| record::decode(RECORD_VERSION, &bytes)).transpose();
        let used: UsedSlots =
            used.map_err(|why| StoreError::Failed(why.to_string()))?.unwrap_or_default();
        if epoch < used.floor { Err(ReserveError::ClockSetBack) } else { Ok(used) }
    }

    /// The first slot that neither our record nor the network shows as used. The network knows of
    /// slots that were used from another datastore.
    fn next_slot(&self, memory: &Memory, used: &UsedSlots, identity: &Identity, epoch: u64) -> u16 {
        let external = self.external(epoch);
        let limit = self.members().limit();
        let unseen =
            |&slot: &u16| memory.seen(epoch, &nullifier(&identity.0, external, slot)).is_empty();
        (used.next.get(&epoch).copied().unwrap_or(0)..limit).find(unseen).unwrap_or(limit)
    }

    /// How many more messages `identity` can send in the epoch of `wall_ms`.
    pub fn budget(&self, identity: &Identity, wall_ms: u64) -> Result<u16, ReserveError> {
        let memory = self.memory.lock();
        let epoch = epoch_at(wall_ms);
        let used = self.used_slots(&memory, &identity.commitment(), epoch)?;
        Ok(self.members().limit() - self.next_slot(&memory, &used, identity, epoch))
    }

    /// Takes a slot for an event that is stamped `wall_ms`.
    pub fn reserve(
        self: &Arc<Self>,
        identity: &Identity,
        wall_ms: u64,
    ) -> Result<Reservation, ReserveError> {
        // Held to the end, so that two callers never read the same record of used slots.
        let memory = self.memory.lock();
        let member = identity.commitment();
        let epoch = epoch_at(wall_ms);
        let mut used = self.used_slots(&memory, &member, epoch)?;
        let slot = self.next_slot(&memory, &used, identity, epoch);
        if slot >= self.members().limit() {
            return Err(ReserveError::Exhausted { until_ms: (epoch + 1).saturating_mul(EPOCH_MS) });
        }
        debug_assert!(used.next.get(&epoch).is_none_or(|&next| next <= slot), "a slot is reused");
        used.next.insert(epoch, slot + 1);
        if used.next.len() > MAX_EPOCHS {
            used.floor = used.next.pop_first().map_or(used.floor, |(oldest, _)| oldest + 1);
        }
        let batch =
            Batch::default().put(to_bytes(&member.0), record::encode(RECORD_VERSION, &used));
        let ticket = self.store.write(TREE, batch)?;
        Ok(Reservation { ticket, rln: self.clone(), identity: identity.clone(), epoch, slot })
    }

    /// Prepared once for each identity, which more than halves the time of its later proofs.
    pub(super) fn prover(&self, identity: &Identity) -> Result<Arc<Prover>, String> {
        let member = identity.commitment();
        let mut provers = self.provers.lock();
        if let Some(prover) = provers.get(&member) {
            return Ok(prover.clone());
        }
        let (position, siblings) =
            self.members().path(&member).ok_or_else(|| ReserveError::NotMember.to_string())?;
        let prover = Arc::new(self.circuit.prover(
            identity.0.clone(),
            self.members().limit(),
            position,
            siblings,
        )?);
        provers.insert(member, prover.clone());
        Ok(prover)
    }
}

impl Reservation {
    /// The blob for `event`, once [`Reservation::ticket`] is synced. Slow: keep it off the async
    /// thread.
    pub fn prove(self, event: &Event) -> Result<Blob, String> {
        let Self { ticket, rln, identity, epoch, slot } = self;
        if rln.store.progress().synced < ticket {
            return Err("its slot is not recorded as used yet".into());
        } else if epoch_at(event.header.timestamp) != epoch {
            return Err("its slot is from another epoch".into());
        }
        let (snark, share) = rln.circuit.prove(
            &*rln.prover(&identity)?,
            rln.external(epoch),
            slot,
            signal(event),
        )?;
        Ok(Proof { members: rln.members().count() as u32, share, snark }.to_blob())
    }
}
