//! The outbox's part in readers' receipts.

use std::collections::BTreeMap;

use darkirc_core::kvdb::{StoreError, Transaction, Urgency};

use super::{Graph, Outbox};
use crate::delivery::message::is_same_user;
use crate::delivery::reason::News;
use crate::delivery::receipt::{Errand, Receipt, Wait};
use crate::delivery::record::{Conversation, Record, State};
use crate::delivery::selection::Selection;
use crate::delivery::{Fingerprint, SubmitError, TREE};

impl Outbox {
    /// The node of `reader` has the messages whose tokens `is_named` picks.
    pub(in crate::delivery) fn on_receipts(
        &mut self,
        graph: &mut dyn Graph,
        reader: Fingerprint,
        is_named: impl Fn(u64) -> bool,
    ) -> Result<(), SubmitError> {
        let (wall_ms, mut received) = (graph.engine().now().wall_ms, Vec::new());
        for record in self.awaited_from(reader, is_named)? {
            received.push(Record { receipt: Receipt::Received, updated_ms: wall_ms, ..record });
        }
        let (failed, others): (Vec<_>, _) =
            received.into_iter().partition(|record| record.state() == State::Failed);
        if !others.is_empty() {
            self.ledger.commit(graph.engine(), others)?;
        }
        // A retry brings it back into the history, and tells its author that it has arrived.
        failed.iter().try_for_each(|record| self.retry(graph, record))
    }

    /// `reader` has switched receipts off. What they may not have is kept for a day, to go once more.
    pub(in crate::delivery) fn stop_expecting(
        &mut self,
        graph: &mut dyn Graph,
        reader: Fingerprint,
    ) -> Result<(), StoreError> {
        let mut records = self.awaited_from(reader, |_| true)?;
        for record in &mut records {
            if let Receipt::Awaited(_, wait) = &mut record.receipt {
                *wait = Wait::new(false, graph.engine().now().wall_ms);
            }
        }
        self.ledger.commit(graph.engine(), records).map(drop)
    }

    /// Sends again all that `reader` may not have. If their key is gone, that fails it.
    pub(in crate::delivery) fn resend_to(&mut self, reader: Fingerprint) {
        let has_event = |&msgid| self.ledger.unsent(msgid).is_none_or(|it| it.link().is_some());
        let awaited = self.ledger.awaited.iter();
        let made = awaited.filter(|&(msgid, it)| it.reader == reader && has_event(msgid));
        self.resender.hurry(made.map(|(&msgid, _)| msgid));
    }

    /// `user` has forgotten these `keys`, so every message under one is cancelled, as are the `errands`.
    /// Other users are told of theirs. Returns how many of `user`'s may not have arrived.
    pub(in crate::delivery) fn cancel_under(
        &mut self,
        graph: &mut dyn Graph,
        user: &str,
        keys: &[Fingerprint],
        errands: &[Errand],
    ) -> Result<u64, StoreError> {
        let (mut msgids, mut unsure) = (Vec::new(), BTreeMap::<Conversation, u64>::new());
        self.ledger.tracker.for_each(|record| {
            let is_affected = record.fingerprint.is_some_and(|key| keys.contains(&key))
                || record.errand.as_ref().is_some_and(|errand| errands.contains(errand));
            if is_affected && record.kept_words().is_some() {
                msgids.push(record.key.msgid);
                if !record.is_quiet()
                    && (record.state() != State::Delivered || record.expects_receipt())
                {
                    *unsure.entry(record.conversation).or_default() += 1;
                }
            }
        })?;
        self.used_keys.erase_under(keys)?;
        let mut own = 0;
        for (conversation, count) in unsure {
            match is_same_user(&conversation.user, user) {
                true => own += count,
                false => self.ledger.tell(
                    &conversation,
                    &News::KeyForgotten(count),
                    Transaction::default(),
                )?,
            }
        }
        // Newest first, or each would have those built on it made again.
        for msgid in msgids.into_iter().rev() {
            if let Some(record) = self.ledger.tracker.current(msgid)? {
                self.cancel(graph, &record)?;
            }
        }
        self.ledger.tracker.0.commit(Transaction::default().erasing(TREE, Urgency::Now))?;
        Ok(own)
    }

    /// Whether a message under this key has yet to reach the graph.
    pub(in crate::delivery) fn is_sending(&self, key: Fingerprint) -> bool {
        self.ledger.all_unsent().any(|record| record.fingerprint == Some(key))
    }

    /// `user`'s messages that are delivered, and wait for a receipt. Oldest first.
    pub(in crate::delivery) fn unreceived_of(
        &self,
        user: &str,
        selection: &Selection,
    ) -> Result<Vec<Record>, StoreError> {
        let mut records = Vec::new();
        for awaiting in self.ledger.awaited.values().filter(|it| it.wait.is_expected) {
            records.extend(self.ledger.get(awaiting.key)?.filter(|record| {
                record.state() == State::Delivered
                    && is_same_user(&record.conversation.user, user)
                    && selection.includes(record.key.msgid, &record.conversation.target)
            }));
        }
        Ok(records)
    }

    fn awaited_from(
        &self,
        reader: Fingerprint,
        is_named: impl Fn(u64) -> bool,
    ) -> Result<Vec<Record>, StoreError> {
        let mut records = Vec::new();
        for awaiting in self.ledger.awaited.values() {
            if awaiting.reader == reader && is_named(awaiting.token) {
                records.extend(self.ledger.get(awaiting.key)?);
            }
        }
        Ok(records)
    }
}
