//! What a user can ask about their messages, and do with them.

use std::collections::VecDeque;

use darkirc_core::event_graph::Engine;
use darkirc_core::kvdb::StoreError;

use super::explaining::{doubt, forecast};
use super::{Graph, Outbox, SubmitError};
use crate::delivery::MsgId;
use crate::delivery::message::is_same_user;
use crate::delivery::reason::{Doubt, Forecast};
use crate::delivery::receipt::{Receipt, Wait};
use crate::delivery::record::{Conversation, Record, Stage, State};
use crate::delivery::selection::Selection;

impl Outbox {
    pub(in crate::delivery) fn select(
        &self,
        user: &str,
        word: &str,
    ) -> Result<Selection, StoreError> {
        Selection::of(&self.ledger.tracker, user, word)
    }

    /// The current generation of one of `user`'s messages, with all known evidence applied.
    pub(in crate::delivery) fn find(
        &mut self,
        graph: &mut dyn Graph,
        user: &str,
        msgid: MsgId,
    ) -> Result<Option<Record>, StoreError> {
        self.assess(graph)?;
        Ok(self
            .ledger
            .tracker
            .current(msgid)?
            .filter(|record| is_same_user(&record.conversation.user, user)))
    }

    /// The newest `limit` of `user`'s messages that are delivered and still kept, and their number.
    pub(in crate::delivery) fn unconfirmed_of(
        &self,
        user: &str,
        selection: &Selection,
        limit: usize,
    ) -> Result<(Vec<Record>, usize), StoreError> {
        let (mut newest, mut count) = (VecDeque::new(), 0);
        self.ledger.tracker.for_each(|record| {
            let is_kept = record.state() == State::Delivered
                && record.words().is_some()
                && !record.is_received()
                && !record.expects_receipt();
            let is_selected = selection.includes(record.key.msgid, &record.conversation.target);
            if is_kept && is_selected && is_same_user(&record.conversation.user, user) {
                count += 1;
                newest.push_back(record);
                if newest.len() > limit {
                    newest.pop_front();
                }
            }
        })?;
        Ok((newest.into(), count))
    }

    /// How long a conversation's messages will wait, if that can be told.
    pub(in crate::delivery) fn forecast(
        &self,
        engine: &mut Engine,
        of: &Conversation,
    ) -> Option<Forecast> {
        forecast(&self.maker, &self.courier, &self.ledger, engine, of)
    }

    pub(in crate::delivery) fn doubt(&self, engine: &Engine) -> Doubt {
        doubt(self.courier.mode, engine)
    }

    /// Queues a failed message again, behind the others, or hurries an open one.
    pub(in crate::delivery) fn retry(
        &mut self,
        graph: &mut dyn Graph,
        record: &Record,
    ) -> Result<(), SubmitError> {
        self.courier.hurry(&record.conversation);
        self.unpark();
        if record.state() == State::Delivered {
            self.resender.hurry([record.key.msgid]);
        }
        let Stage::Failed { words, .. } = &record.stage else { return Ok(()) };
        self.check_room(graph.engine(), 1)?;
        let wall_ms = graph.engine().now().wall_ms;
        let [failed, again] = self.ledger.renewal(record, words, 0, wall_ms)?;
        let position = self.ledger.next_number();
        let mut again = Record { position, announced: true, delivered_ms: None, ..again };
        if let Receipt::Awaited(_, wait) = &mut again.receipt {
            *wait = Wait::new(wait.is_expected, wall_ms);
        }
        self.ledger.commit(graph.engine(), vec![failed, again])?;
        Ok(())
    }

    /// Stops working on a message, and removes its words.
    pub(in crate::delivery) fn cancel(
        &mut self,
        graph: &mut dyn Graph,
        record: &Record,
    ) -> Result<(), StoreError> {
        self.used_keys.erase_line(record.key.msgid)?;
        let stage = match record.link() {
            Some(link) if record.state() == State::Delivered => {
                Stage::Settled { link, is_confirmed: record.is_confirmed() }
            }
            link => Stage::Cancelled { link },
        };
        let mut closed = record.at(stage, graph.engine().now().wall_ms);
        if !closed.is_received() {
            closed.receipt = Receipt::Unasked;
        }
        self.ledger.end(graph, record, vec![closed], None)
    }
}
