//! Copies the events of a darkirc 0.5.1 datastore into the journal, leaving its trees as they are.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::collections::HashSet;

use log::{info, warn};

use super::graph::{Graph, InsertError};
use super::journal::Origin;
use super::proto::{Blob, EventPut};
use super::{DagId, Event, EventId, MAX_CONTENT_BYTES};
use crate::codec::decode;
use crate::kvdb::{Batch, StoreError, StorePtr};

/// Has a key for each tree that has been copied.
const DONE_TREE: &str = "darkirc_imported";

/// Imports every tree of events that has not been imported, oldest first.
pub(super) fn import_legacy_trees(graph: &mut Graph) -> Result<(), StoreError> {
    let store = graph.journal.store().clone();
    let mut dags: Vec<DagId> =
        store.tree_names().iter().filter_map(|name| name.parse().ok()).collect();
    dags.sort();
    let mut copied = 0;
    for dag in dags {
        let name = dag.to_string();
        if store.get(DONE_TREE, name.as_bytes())?.is_none() {
            copied = usize::saturating_add(copied, import_tree(graph, &store, dag)?);
            store.write(DONE_TREE, Batch::default().put(name, Vec::new()))?;
        }
    }
    if copied > 0 {
        info!("Imported {copied} events from a darkirc 0.5 datastore");
    }
    Ok(())
}

fn import_tree(graph: &mut Graph, store: &StorePtr, dag: DagId) -> Result<usize, StoreError> {
    let expired = graph.history_floor().is_some_and(|floor| dag < floor.into());
    if expired {
        return Ok(0);
    }
    let name = dag.to_string();
    let mut order = Vec::new();
    let mut unusable = 0;
    store.for_each(&name, |key, bytes| {
        match decode::<Event>(bytes) {
            Ok(Event { header, .. }) if header.layer == 0 => {}
            Ok(Event { header, .. }) => order.push((header.layer, header.timestamp, key.to_vec())),
            Err(_) => unusable = usize::saturating_add(unusable, 1),
        }
        Ok::<_, StoreError>(())
    })?;
    order.sort();
    let archived = if order.is_empty() { HashSet::new() } else { archived_ids(graph, dag)? };
    let mut copied = 0;
    for (.., key) in order {
        let Some(Ok(mut event)) = store.get(&name, &key)?.map(|bytes| decode::<Event>(&bytes))
        else {
            continue;
        };
        let id = event.id();
        if archived.contains(&id) || graph.dag(dag).is_some_and(|dag| dag.contains(&id)) {
            continue;
        }
        if event.header.check().and(event.check_content()).is_err() {
            unusable = usize::saturating_add(unusable, 1);
            continue;
        }
        if event.content.len() > MAX_CONTENT_BYTES {
            event.content = Vec::new();
        }
        let put = EventPut { event, blob: Blob::default() };
        let stored = match graph.dag(dag) {
            Some(_) => graph.insert_if_room(dag, id, &put, &Origin::Foreign).map(drop),
            None => graph.journal.append(dag, &Origin::Foreign, &put).map(drop).map_err(Into::into),
        };
        match stored {
            Ok(()) => copied = usize::saturating_add(copied, 1),
            Err(InsertError::Store(error)) => return Err(error),
            Err(_) => unusable = usize::saturating_add(unusable, 1),
        }
    }
    if unusable > 0 {
        warn!(
            "{unusable} events in the datastore's tree {name} are damaged, lack a parent or exceed the limit for an hour, and were not imported"
        );
    }
    Ok(copied)
}

/// What an interrupted import has already copied of a slot that is only archived.
fn archived_ids(graph: &Graph, dag: DagId) -> Result<HashSet<EventId>, StoreError> {
    let mut ids = HashSet::new();
    if graph.dag(dag).is_none() {
        // Trees are copied one at a time, so such entries are the last in the journal.
        for seq in (1..=graph.journal.last_seq()).rev() {
            match graph.journal.reader.entry(seq)? {
                Some(entry) if entry.dag == dag => ids.insert(entry.put.event.id()),
                _ => break,
            };
        }
    }
    Ok(ids)
}
