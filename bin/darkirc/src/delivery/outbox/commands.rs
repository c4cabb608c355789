//! What users can ask about, and do to, their undelivered messages.

use darkirc_core::kvdb::StoreError;

use super::{Graph, Outbox, SubmitError};
use crate::delivery::record::{Record, State};
use crate::delivery::{MsgId, Submission};

/// A message that is open or has failed.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Undelivered {
    /// Its id.
    pub msgid: MsgId,
    /// Its channel or contact.
    pub target: String,
    /// Where its newest generation stands.
    pub state: State,
    /// Why, in plain words.
    pub reason: String,
    /// When it was accepted.
    pub created_ms: u64,
    /// What it says, which only its author is shown.
    #[serde(skip)]
    pub message: Submission,
}

impl Outbox {
    /// The messages that are queued, parked or pending, each with the time it was accepted.
    pub fn unsent(&self) -> Vec<(MsgId, u64, Submission)> {
        let open = self.pending.values().chain(self.queued.values());
        open.map(|record| (record.key.msgid, record.created_ms, record.message.clone())).collect()
    }

    /// The failed messages, then the open ones in the order they will be delivered.
    pub fn undelivered(&self, graph: &mut dyn Graph) -> Result<Vec<Undelivered>, StoreError> {
        let mut failed = Vec::new();
        self.tracker.for_each(|record| {
            failed.extend(Some(record).filter(|record| record.state == State::Failed))
        })?;
        let describe = |record: &Record| Undelivered {
            msgid: record.key.msgid,
            target: record.message.target.clone(),
            state: record.state,
            reason: record.failure.clone().unwrap_or_else(|| self.reason(graph.engine(), record)),
            created_ms: record.created_ms,
            message: record.message.clone(),
        };
        Ok(failed
            .iter()
            .chain(self.pending.values())
            .chain(self.queued.values())
            .map(describe)
            .collect())
    }

    /// The newest generation of one of `user`'s messages, with all known evidence applied.
    pub(in crate::delivery) fn find(
        &mut self,
        graph: &mut dyn Graph,
        user: &str,
        msgid: MsgId,
    ) -> Result<Option<Record>, StoreError> {
        self.close_witnessed(graph)?;
        Ok(self.tracker.latest(msgid)?.filter(|record| record.message.user == user))
    }

    /// Queues a failed message again, behind the others, or hurries an open one.
    pub(in crate::delivery) fn retry(
        &mut self,
        graph: &mut dyn Graph,
        record: &Record,
    ) -> Result<(), SubmitError> {
        self.schedule.prompt();
        self.unpark();
        if record.state != State::Failed {
            return Ok(());
        }
        self.check_room(1)?;
        let now = graph.engine().now();
        let position = self.next_number(now.wall_ms);
        let again = Record { position, announced: true, ..record.successor(0, now.wall_ms) };
        self.commit(vec![record.closed(State::Superseded, now.wall_ms), again.clone()])?;
        self.telling.watch(&again, now.mono_ms);
        Ok(())
    }

    /// Gives up an open or failed message, and removes its words.
    pub(in crate::delivery) fn cancel(
        &mut self,
        graph: &mut dyn Graph,
        record: &Record,
    ) -> Result<(), StoreError> {
        let wall_ms = graph.engine().now().wall_ms;
        if record.state.is_open() {
            self.tell_if_run_ends(std::slice::from_ref(record), wall_ms)?;
        }
        self.withdraw(graph, record, vec![record.closed(State::Cancelled, wall_ms)])?;
        self.telling.forget(record);
        Ok(())
    }
}
