//! The tasks that keep a chat's history up to date, and log its trouble.

use std::sync::Arc;

use darkirc_core::kvdb::StoreError;
use log::error;
use smol::future::{FutureExt, yield_now};

use super::history::State;
use super::service::Chat;
use crate::trouble;

/// With this many changed records, nothing more is read until they are saved.
const MAX_UNSAVED: usize = 1024;
const RETRY_MS: u64 = 1000;
const WATCH_MS: u64 = 2000;
/// The longest sleep, so that history expires on a node that hears nothing.
const IDLE_MS: u64 = 10 * 60_000;

impl Chat {
    pub(super) async fn run(self: Arc<Self>) {
        let mut is_failing = false;
        loop {
            let (arrived, touched) = (self.graph.listen(), self.history.touched.listen());
            let outcome = self.turn();
            if let Some(why) = outcome.as_ref().err().filter(|_| !is_failing) {
                error!("Cannot keep the history up to date, and will keep trying: {why}");
            }
            is_failing = outcome.is_err();
            let wake_ms = match outcome {
                Ok(None) => {
                    yield_now().await;
                    continue;
                }
                Ok(Some(wake_ms)) => wake_ms,
                Err(_) => self.clock.now().mono_ms.saturating_add(RETRY_MS),
            };
            let reported = async {
                if let Some(report) = self.reports.receive().await {
                    self.history.lock().own.note(&report);
                }
            };
            arrived.or(touched).or(reported).or(self.clock.sleep_until(wake_ms)).await;
        }
    }

    /// Logs trouble, and its end. Nothing announces damage or the return of space, so it looks.
    pub(super) async fn watch(self: Arc<Self>) {
        let mut logged = trouble::Logged::default();
        loop {
            logged.update(&self.graph, &*self.store, self.clock.now().mono_ms);
            if self.store.damage().is_some_and(|damage| !damage.is_told) {
                self.history.touched.notify(1);
            }
            self.clock.sleep_until(self.clock.now().mono_ms.saturating_add(WATCH_MS)).await;
        }
    }

    /// Does some work, and returns when there is more, unless that is at once.
    pub(super) fn turn(&self) -> Result<Option<u64>, StoreError> {
        let state = &mut *self.history.lock();
        let (now, network, last_seq) =
            self.graph.with_engine(|engine| (engine.now(), engine.status(), engine.last_seq()));
        state.messages.time.learn(now, &network);
        let limit_reached_ms = state.messages.tables.summary.limit_reached_ms;
        let outcome = self.work(state, last_seq);
        self.publish(state);
        // Clients are not kept waiting for a history that cannot be read.
        let completes = !state.is_complete && outcome.is_err();
        if completes || limit_reached_ms != state.messages.tables.summary.limit_reached_ms {
            state.is_complete |= completes;
            self.changed.notify(usize::MAX);
        }
        if outcome? {
            return Ok(None);
        }
        let idle_ms = state.messages.time.now.mono_ms.saturating_add(IDLE_MS);
        let answer_ms = self.answer(state)?;
        Ok(Some(state.save_by_ms.unwrap_or(idle_ms).min(answer_ms)))
    }

    /// Tells whether more is left.
    fn work(&self, state: &mut State, last_seq: u64) -> Result<bool, StoreError> {
        state.own.note_all(&self.reports);
        if state.messages.tables.changed_count() >= MAX_UNSAVED {
            state.save()?;
        }
        if let Some(finding) =
            state.intake.step(&mut state.messages, &mut state.own, &self.keys, last_seq)?
        {
            self.act_on(state, finding)?;
        }
        let is_behind = state.intake.is_behind(last_seq);
        // After a start, the journal has the older messages.
        if state.is_complete || !is_behind {
            state.own.settle(&mut state.messages, &self.delivery)?;
        }
        if !state.is_complete && !is_behind {
            state.is_complete = true;
            self.changed.notify(usize::MAX);
        }
        if state.is_complete {
            self.tell_of_damage(state)?;
        }
        let is_sweeping = state.expiry.step(&mut state.messages)?;
        if state.messages.tables.changed_count() > 0 {
            state.note_changed();
        }
        if state.save_by_ms.is_some_and(|ms| ms <= state.messages.time.now.mono_ms) {
            state.save()?;
        }
        Ok(is_behind || is_sweeping)
    }
}
