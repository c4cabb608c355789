//! What the chat does about writes that the datastore has lost, to damage or to a restore.

use darkirc_core::event_graph::{EventId, SLOT_MS};
use darkirc_core::kvdb::StoreError;
use darkirc_core::rln;
use log::info;

use super::history::State;
use super::service::Chat;
use super::store::MessageStore;
use super::store::rows::Row;
use crate::delivery::{ANYBODY, MsgId, quote};
use crate::timestamp::format_minute;
use crate::trouble;

/// What the notices are shown under.
const TARGET: &str = "Datastore";
/// How far back each conversation is searched for messages of ours, and how many are named in all.
const SEARCHED_ROWS: usize = 20_000;
const MAX_NAMED: usize = 100;

impl Chat {
    /// Tells of damage once, and takes back from the journal what the history has lost.
    pub(super) fn tell_of_damage(&self, state: &mut State) -> Result<(), StoreError> {
        self.tell_of_restore()?;
        let Some(damage) = self.store.damage().filter(|damage| !damage.is_told) else {
            return Ok(());
        };
        self.delivery.tell(ANYBODY, TARGET, trouble::damage(&damage))?;
        if damage.lost_since_ms.is_some() {
            state.messages.tables.allow_gaps()?;
            self.tell_of_lost_records(&mut state.messages)?;
            state.intake.read_all_again()?;
            state.save()?;
            self.history.touched.notify(1);
        }
        self.store.note_damage_told(&damage);
        Ok(())
    }

    /// Tells of a restore once. The pairs and the channels' secrets allowed for it as they were opened.
    fn tell_of_restore(&self) -> Result<(), StoreError> {
        let Some(taken_ms) = self.store.restored_from_ms()? else { return Ok(()) };
        // Rate limits may be switched on only at a later start.
        rln::allow_for_lost_slots(&*self.store, self.clock.now().wall_ms)?;
        // Fails the messages that `check_not_restored` objects to, while it still does.
        self.delivery.wake();
        self.delivery.poll();
        let text = Self::consequences_of_restore(taken_ms).join(" ");
        self.delivery.tell(ANYBODY, TARGET, text.clone())?;
        info!("{text}");
        self.store.note_restore_handled()
    }

    /// What the user must know about a restore to the time `taken_ms`.
    pub(crate) fn consequences_of_restore(taken_ms: u64) -> [String; 4] {
        [
            format!(
                "This node is restored from a backup of {}. Contacts and secrets that came since are gone, \
                 as are messages that peers no longer have.",
                format_minute(taken_ms)
            ),
            "A secret channel may have been rotated since, and one that you made or joined since is now \
             public: check /msg KeyServ LIST. A line to a secret channel, or to any channel if KeyServ has \
             had a secret, is refused until you leave it and come back."
                .into(),
            "Sessions with invited contacts renew themselves once both of you have been online.".into(),
            "On a rate-limited network, messages wait for up to 20 minutes. Never run two copies of one \
             datastore."
                .into(),
        ]
    }

    /// Names the messages that are in the history, and that nothing is left to deliver.
    fn tell_of_lost_records(&self, messages: &mut MessageStore) -> Result<(), StoreError> {
        // Older ones have lost their records in the ordinary way.
        let (oldest, mut named) = (self.graph.with_engine(|engine| engine.oldest_slot()), 0_usize);
        for row in own_rows(messages, oldest.start_ms().saturating_add(SLOT_MS))? {
            let (Some(typist), Some(words)) = (row.typist(), &row.words) else { continue };
            let is_in_graph = |id| self.graph.with_engine(|engine| engine.holds(&EventId(id)));
            if named < MAX_NAMED
                && !row.id.is_some_and(is_in_graph)
                && self.delivery.outbound(MsgId(typist.msgid))?.is_none()
            {
                let quote = quote(&words.text, 0);
                let text = format!("Lost: {quote} may not have been delivered. Send it again.");
                self.delivery.tell(&typist.user, TARGET, text)?;
                named = named.saturating_add(1);
            }
        }
        Ok(())
    }
}

/// The rows of what was written on this node since then.
fn own_rows(messages: &mut MessageStore, since_ms: u64) -> Result<Vec<Row>, StoreError> {
    let (mut rows, mut from) = (Vec::new(), 0);
    while let Some(number) = messages.tables.next_log(from)? {
        for position in messages.shown(number)?.rev().take(SEARCHED_ROWS) {
            let row = messages.tables.row((number, position))?;
            if row.typist().is_some() && row.written_ms >= since_ms && rows.len() < SEARCHED_ROWS {
                rows.push(row.clone());
            }
        }
        from = number.saturating_add(1);
    }
    rows.sort_by_key(|row| row.order);
    Ok(rows)
}
