//! Brings the records of format 1 up to date.

use darkirc_core::event_graph::Engine;
use darkirc_core::kvdb::{Migration, Store, StoreError};

use super::record::Stage;
use super::stored::{self, Version1};
use super::tracker::{self, TREE};
use super::{Composer, Fingerprint};

/// No key has it, so a message that is tied to it fails.
const UNKNOWN_KEY: Fingerprint = [0; 16];
const TO_FORMAT_2: Migration = Migration::new("outbound records of format 2", TREE);

/// Every step can be repeated, so a crash at any point only means that it is.
pub(super) fn migrate(
    store: &dyn Store,
    composer: &dyn Composer,
    engine: &mut Engine,
) -> Result<(), StoreError> {
    if TO_FORMAT_2.is_done(store)? {
        return Ok(());
    }
    // Format 1 kept own events in the graph whether or not a peer held them. The engine takes one
    // out only while it is not watched, so this must run before the ledger opens.
    let mut unheld = Vec::new();
    store.for_each(TREE, |_, bytes| {
        match Version1::decode(bytes).ok().and_then(|record| record.event()) {
            Some((link, true)) => {
                engine.witness(link);
            }
            Some((link, false)) => unheld.push(link),
            None => {}
        }
        Ok::<_, StoreError>(())
    })?;
    for link in unheld {
        engine.withdraw(link);
    }
    TO_FORMAT_2.run(store, |key, bytes| {
        let mut record = tracker::read(key, bytes)?;
        // Format 1 knew only the name. An event shows the key, and without one the best guess is the
        // key that the name has now.
        record.fingerprint = match &record.stage {
            Stage::Outside(words, _, outgoing) if words.sealed => {
                Some(composer.fingerprint_in(&outgoing.put.event.content).unwrap_or(UNKNOWN_KEY))
            }
            _ if record.words().is_some_and(|words| !words.sealed) => None,
            _ => composer.fingerprint(&record.conversation.target),
        };
        Ok(stored::encode(&record))
    })
}
