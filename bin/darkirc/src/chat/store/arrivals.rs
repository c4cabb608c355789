//! Finds rows by their order of arrival, which rises with the position in every log.

use std::collections::BTreeMap;
use std::ops::Range;

use darkirc_core::kvdb::StoreError;

use super::messages::MessageStore;
use super::rows::Place;

impl MessageStore {
    /// The first position in a log whose row has this order or a later one.
    pub fn position_from(&mut self, number: u64, order: u64) -> Result<u64, StoreError> {
        let Range { start: mut low, end } = self.shown(number)?;
        let mut high = end;
        // Most logs have nothing so new, which their last row shows.
        let mut middle = end.saturating_sub(1);
        while low < high {
            let row = self.tables.row((number, middle))?;
            if row.order < order && !row.is_lost() {
                low = middle.saturating_add(1);
            } else {
                high = middle;
            }
            middle = low.midpoint(high);
        }
        // A lost row may have led the search too far back.
        while low < end && self.tables.row((number, low))?.order < order {
            low = low.saturating_add(1);
        }
        Ok(low)
    }

    /// Adds a log's rows with these orders to `earliest`, which keeps the first `limit` of all.
    pub fn collect_earliest(
        &mut self,
        number: u64,
        orders: Range<u64>,
        limit: usize,
        earliest: &mut BTreeMap<u64, Place>,
    ) -> Result<(), StoreError> {
        for position in self.position_from(number, orders.start)?..self.shown(number)?.end {
            let row = self.tables.row((number, position))?;
            let last = earliest.keys().next_back().filter(|_| earliest.len() >= limit);
            if row.order >= last.copied().unwrap_or(orders.end) {
                break;
            } else if !row.is_lost() {
                earliest.insert(row.order, (number, position));
            }
            if earliest.len() > limit {
                earliest.pop_last();
            }
        }
        Ok(())
    }
}
