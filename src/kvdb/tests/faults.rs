//! The log file on a disk that tears writes, fails syncs, fills up and flips bits.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

/// Writes to two trees through faults, and returns the keys that were taken and how many are synced.
fn write_through_faults(store: &FaultyStore, rng: &mut StdRng) -> (Vec<Vec<u8>>, usize) {
    let (mut taken, mut synced) = (Vec::new(), 0);
    for n in 0..rng.gen_range(1..60_u32) {
        let faults = [Some(Fault::NoSpace), Some(Fault::FailedSyncs), None, None, None];
        store.set_fault(faults[rng.gen_range(0..faults.len())]);
        let batch = Batch::default().put(n.to_be_bytes(), vec![7; rng.gen_range(0..900)]);
        if store
            .commit(Transaction::default().with("left", batch.clone()).with("right", batch))
            .is_ok()
        {
            taken.push(n.to_be_bytes().to_vec());
        }
        if rng.gen_bool(0.4) && store.sync() {
            synced = taken.len();
        }
    }
    (taken, synced)
}

#[test]
fn a_power_cut_keeps_every_synced_write_and_no_write_without_those_before() {
    for seed in 0..500 {
        let (store, mut rng) = (FaultyStore::new(), StdRng::seed_from_u64(seed));
        let (taken, synced) = write_through_faults(&store, &mut rng);
        store.cut_power(&mut rng);
        store.restart().unwrap();
        let kept = keys(&*store, "left");
        assert!(kept.len() >= synced && taken.starts_with(&kept), "seed {seed}");
        assert_eq!((keys(&*store, "right"), store.damage()), (kept, None), "seed {seed}");
    }
}

#[test]
fn a_flipped_bit_always_shows_and_costs_one_write_at_most() {
    for seed in 0..500 {
        let (store, mut rng) = (FaultyStore::new(), StdRng::seed_from_u64(seed));
        let (taken, _) = write_through_faults(&store, &mut rng);
        store.set_fault(None);
        assert!(store.sync());
        // Cuts off what a refused write has left, where a flip would be no damage.
        store.restart().unwrap();
        store.flip_bit(&mut rng);
        store.restart().unwrap();
        assert!(store.damage().is_some(), "seed {seed}");
        assert!(keys(&*store, "left").len() + 1 >= taken.len(), "seed {seed}");
    }
}
