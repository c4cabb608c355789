//! One track's recent Objects (§9.1).

use crate::budget::Budget;
use crate::wire::{Location, Status, object::Object, properties::immutable};
use std::{collections::BTreeMap, sync::Arc};

/// Holds Objects of the ledger's window only, and drops the lowest Locations first.
pub(super) struct Cache {
    objects: BTreeMap<Location, Arc<Object>>,
    size: usize,
    limit: usize,
    /// Shared with all other tracks.
    space: Arc<Budget>,
}

impl Cache {
    pub fn new(space: Arc<Budget>, limit: usize) -> Self {
        Self { objects: BTreeMap::new(), size: 0, limit, space }
    }

    pub fn insert(&mut self, object: Arc<Object>, window_start: Option<u64>) {
        let outside = |at: &Location| Some(at.group) < window_start;
        while self.objects.keys().next().is_some_and(outside) {
            self.evict();
        }
        let cost = object.footprint();
        if cost > self.limit
            || outside(&object.location)
            || self.objects.contains_key(&object.location)
        {
            return;
        }
        while self.size + cost > self.limit || !self.space.try_take(cost) {
            if !self.evict() {
                return;
            }
        }
        self.size += cost;
        self.objects.insert(object.location, object);
    }

    /// The first Object of `from`'s Group at or after `from`.
    pub fn first_from(&self, from: Location) -> Option<&Arc<Object>> {
        self.objects.range(from..=Location::new(from.group, u64::MAX)).next().map(|entry| entry.1)
    }

    /// Whether a cached copy differs from `object` where copies may not (§2.4.2, §9.1).
    pub fn contradicts(&self, object: &Object) -> bool {
        self.objects.get(&object.location).is_some_and(|held| {
            (held.subgroup, held.priority) != (object.subgroup, object.priority)
                || (held.status == Status::Normal) != (object.status == Status::Normal)
                || held.payload != object.payload
                || immutable(&held.properties) != immutable(&object.properties)
        })
    }

    /// Gives up Objects while ledgers have overdrawn the shared space.
    pub fn make_room(&mut self) {
        while self.space.is_overdrawn() && self.evict() {}
    }

    pub fn clear(&mut self) {
        while self.evict() {}
        debug_assert_eq!(self.size, 0, "the size counts an Object that is not held");
    }

    fn evict(&mut self) -> bool {
        let Some((_, object)) = self.objects.pop_first() else { return false };
        self.size -= object.footprint();
        self.space.release(object.footprint());
        true
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.space.release(self.size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(group: u64) -> Arc<Object> {
        Arc::new(Object::new(Location::new(group, 0), None, "x".into()))
    }

    fn groups(cache: &Cache) -> Vec<u64> {
        cache.objects.keys().map(|at| at.group).collect()
    }

    #[test]
    fn keeps_within_the_window_its_own_limit_and_the_shared_one() {
        let one = object(0).footprint();
        let space = Arc::new(Budget::new(5 * one));
        let [mut a, mut b] = [(); 2].map(|()| Cache::new(space.clone(), 3 * one));
        for cache in [&mut a, &mut b] {
            for group in 0..6 {
                cache.insert(object(group), Some(0));
            }
        }
        assert_eq!((groups(&a), groups(&b)), (vec![3, 4, 5], vec![4, 5]));
        drop(a);
        b.insert(object(6), Some(0));
        assert_eq!(groups(&b), [4, 5, 6]);
        b.insert(object(1), Some(6));
        assert_eq!(groups(&b), [6]);
    }
}
