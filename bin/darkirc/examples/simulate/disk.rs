//! A node's disk: one that only loses its last writes, or one that goes wrong in every way.

use std::sync::Arc;

use darkirc_core::kvdb::{Fault, FaultyStore, MemoryStore, Store, StorePtr, Ticket};
use rand::Rng;
use rand::rngs::StdRng;

use crate::node::Command;
use crate::world::{Input, World};

#[derive(Clone)]
pub enum Disk {
    Sound(Arc<MemoryStore>),
    /// It has the real redo log on it.
    Bad(Arc<FaultyStore>),
}

/// What a crash has left.
pub struct Wreck {
    pub last_kept: Ticket,
    /// A power cut took the note of the last sync, and a bit flipped in what that had synced.
    pub looks_torn: bool,
}

impl Disk {
    pub fn store(&self) -> StorePtr {
        match self {
            Self::Sound(store) => store.clone(),
            Self::Bad(store) => store.clone(),
        }
    }

    pub fn flush(&self) {
        if let Self::Sound(store) = self {
            store.flush();
        }
    }

    /// Tells whether that worked.
    pub fn sync(&self) -> bool {
        match self {
            Self::Sound(store) => store.sync(),
            Self::Bad(store) => return store.sync(),
        }
        true
    }

    /// Kills the node or cuts its power.
    pub fn crash(&self, flips_a_bit: bool, rng: &mut StdRng) -> Wreck {
        let is_power_cut = rng.gen_bool(0.5);
        match self {
            Self::Sound(store) => {
                let disk = store.progress();
                let first = if is_power_cut { disk.synced } else { disk.flushed };
                let last_kept = Ticket(rng.gen_range(first.0..=disk.written.0));
                store.crash(last_kept);
                Wreck { last_kept, looks_torn: false }
            }
            Self::Bad(store) => {
                if is_power_cut {
                    store.cut_power(rng);
                }
                let looks_torn = flips_a_bit && !store.flip_bit(rng) && is_power_cut;
                Wreck { last_kept: store.restart().unwrap(), looks_torn }
            }
        }
    }
}

/// Something goes wrong with the disk of `host` while its user types. A fault ends within `for_ms`.
pub fn go_wrong(world: &mut World, rng: &mut StdRng, host: usize, for_ms: u64, n: usize) {
    let Some(node) = world.node(host) else { return };
    let Disk::Bad(store) = node.disk.clone() else { return };
    let (fault, after_ms) = match rng.gen_range(0..3) {
        0 => (Fault::NoSpace, rng.gen_range(0..=for_ms.min(300))),
        1 => (Fault::FailedSyncs, rng.gen_range(0..=for_ms.min(300))),
        _ => {
            node.flips_a_bit = true;
            node.crash_at = Some(Ticket(store.progress().written.0 + rng.gen_range(1..20)));
            return say(world, rng, host, n);
        }
    };
    say(world, rng, host, n);
    let failing = store.clone();
    world.after(after_ms, move |_| failing.set_fault(Some(fault)));
    world.after(for_ms + 1, move |world| {
        store.set_fault(None);
        world.input(host, Input::Wake);
    });
}

fn say(world: &mut World, rng: &mut StdRng, host: usize, n: usize) {
    for line in 0..rng.gen_range(1..8) {
        world.command(host, Command::Say(format!("{n}.{line}")));
    }
}
