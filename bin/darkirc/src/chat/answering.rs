//! What the chat does unasked: it reads invited contacts' packets and answers them, and tells those
//! who write under a retired secret.

use std::collections::{BTreeMap, HashMap};

use darkirc_core::event_graph::{EventId, SLOT_MS};
use darkirc_core::kvdb::StoreError;
use log::warn;
use rand::Rng;

use super::composer::Errand;
use super::history::State;
use super::intake::Finding;
use super::keyring::{Author, Conversation, Keyring, Retired};
use super::names::{KEY_SERV, fold, is_channel};
use super::pairs::{Body, Chores, Incoming, NewSecret, News, Pair, Received, Sighting};
use super::schedule::Warning;
use super::secrets::{self, Secret};
use super::service::Chat;
use super::store::NewMessage;
use super::store::rows::Source;
use super::wording;
use crate::delivery::{ANYBODY, Fingerprint, Receipts, Submission, SubmitError, Terms};

/// The wait before looking again whether an event under a retired secret has spread.
const RECHECK_MS: u64 = 5000;

impl Chat {
    pub(super) fn act_on(&self, state: &mut State, finding: Finding) -> Result<(), StoreError> {
        match finding {
            Finding::Packet { seq, sighting, incoming } => self
                .read_packet(state, seq, sighting, *incoming)
                .inspect_err(|_| state.intake.go_back()),
            Finding::Returned(msgid) => {
                state.own.note_returned(msgid);
                Ok(())
            }
            Finding::Stale { message, retired, sighting } => {
                self.note_stale(state, &message, retired, sighting)
            }
        }
    }

    fn read_packet(
        &self,
        state: &mut State,
        seq: u64,
        sighting: Sighting,
        incoming: Incoming,
    ) -> Result<(), StoreError> {
        let (id, now, keyring) = (incoming.id, state.messages.time.now, self.keyring());
        let mut reading = self.keys.pairs.read(&incoming, sighting, now.wall_ms)?;
        let (mut rotated, mut is_news) = (None, false);
        match reading.received.body.clone() {
            Some(Body::Text { first, written_ms, relation, text }) => {
                let fresh = state.messages.fresh.len();
                state.messages.add_once(NewMessage {
                    conversation: Conversation {
                        name: fold(&reading.pair.name),
                        fingerprint: Some(id),
                    },
                    id: Some(first.map_or(sighting.event(), EventId)),
                    event: Some(sighting.event()),
                    written_ms: written_ms.min(sighting.stamp_ms),
                    sent_ms: sighting.slot().start_ms(),
                    arrived_ms: state.messages.time.latest_ms(),
                    is_news: true,
                    source: Source::Network { seq },
                    author: Author::Contact,
                    text,
                    relation,
                    spelling: None,
                    seal: None,
                })?;
                is_news = state.messages.fresh.len() > fresh;
            }
            Some(Body::Secret(new)) => {
                // The notice may be the only copy of the secret, so it is stored first. That takes a
                // lock which comes before the pairs'.
                let pair = reading.abandon();
                let notice;
                (rotated, notice) = self.weigh_secret(&keyring, &pair.name, &new)?;
                if let Some(notice) = notice {
                    self.tell(&pair.user, notice)?;
                    is_news = true;
                }
                reading = self.keys.pairs.read(&incoming, sighting, now.wall_ms)?;
            }
            Some(Body::Nothing) | None => {}
        }
        let (pair, Received { receipts, news, .. }) = reading.finish(is_news, |mut change| {
            if let Some(secret) = &rotated {
                change = secret.saving(change);
            }
            state.intake.save_packet(seq, &mut state.messages, change)
        })?;
        state.schedule.note_packet(id, now.mono_ms, self.store.progress().written);

        for &news in &news {
            self.tell(&pair.user, wording::news(&pair.name, news))?;
            match news {
                News::Refused(_) => self.remove_pair(state, id)?,
                News::Receipts(false) => self.delivery.stop_expecting(id)?,
                _ => {}
            }
        }
        if rotated.is_some() || news.contains(&News::Ready) {
            self.follow_keys(state, &keyring)?;
        }
        let is_named =
            |token| receipts.iter().any(|&(first, last)| (first..=last).contains(&token));
        if !receipts.is_empty()
            && let Err(why) = self.delivery.on_receipts(id, is_named)
        {
            warn!("Cannot record a contact's receipt, so a message will be sent again: {why}");
        }
        Ok(())
    }

    /// The channel whose present secret `new` replaces, as it is with that, and what to tell the user.
    /// Whoever knows only a retired secret has been left out, and can change nothing.
    fn weigh_secret(
        &self,
        keyring: &Keyring,
        contact: &str,
        new: &NewSecret,
    ) -> Result<(Option<Secret>, Option<String>), StoreError> {
        let (now_ms, fingerprint) = (self.clock.now().wall_ms, secrets::fingerprint(new.secret));
        if keyring.keyed().any(|(_, keys, _)| keys.fingerprint == fingerprint) {
            return Ok((None, None));
        }
        // Present secrets come first.
        let followed = keyring
            .keyed()
            .find(|(name, keys, _)| is_channel(name) && new.replaces.contains(&keys.fingerprint));
        Ok(match followed {
            Some((name, _, None)) => {
                let mut secret = self.secret_of(keyring, name)?;
                if let Some(secret) = &mut secret {
                    secret.rotate(new.secret, new.rotated_ms.min(now_ms));
                }
                (secret, Some(wording::rotated(contact, name)))
            }
            Some((name, _, Some(_))) => (None, Some(wording::rotated_from_retired(contact, name))),
            None => (None, Some(wording::unknown_secret(contact, new, now_ms))),
        })
    }

    fn note_stale(
        &self,
        state: &mut State,
        message: &NewMessage,
        retired: Retired,
        sighting: Sighting,
    ) -> Result<(), StoreError> {
        let (channel, now) = (&message.conversation.name, state.messages.time.now);
        let warning = state
            .schedule
            .warnings
            .entry(retired.fingerprint)
            .or_insert_with(|| Warning::new(channel));
        if message.author == Author::Nick(KEY_SERV.into()) {
            // One member's warning is enough.
            (warning.sighting, warning.given_ms) = (None, Some(now.mono_ms));
        } else if let Source::Typed(typist) = &message.source {
            return self.tell(&typist.user, wording::own_stale(channel, &message.text));
        } else if warning
            .given_ms
            .is_none_or(|given_ms| now.mono_ms.saturating_sub(given_ms) >= SLOT_MS)
        {
            warning.sighting = Some(sighting);
        }
        Ok(())
    }

    /// Sends the answers that are due, and returns the monotonic time of the next.
    pub(super) fn answer(&self, state: &mut State) -> Result<u64, StoreError> {
        let now = state.messages.time.now;
        for id in state.schedule.due_pairs(now) {
            // A receipt must not outlast its message in a power cut.
            let is_saved = state.schedule.unsynced <= self.store.progress().synced;
            let wait_ms = if is_saved { self.tend(id, now.wall_ms)? } else { Some(0) };
            state.schedule.note_tended(id, now.mono_ms, wait_ms);
        }
        let warning_ms = self.give_warnings(&mut state.schedule.warnings, now.mono_ms)?;
        Ok(state.schedule.next_ms().min(warning_ms))
    }

    /// Returns how long the pair can be left alone: 0 if it waits for something other than a time.
    fn tend(&self, id: Fingerprint, now_ms: u64) -> Result<Option<u64>, StoreError> {
        let pair = self.keys.pairs.get(id)?;
        let verdicts: HashMap<_, _> = self.graph.with_engine(|engine| {
            pair.sightings()
                .map(|it| (it.event(), engine.may_answer(it.slot(), &it.event())))
                .collect()
        });
        let may_answer = |event| verdicts.get(&event).copied().flatten();
        let poll = |pair: &mut Pair| {
            let chores = pair.poll(may_answer, now_ms, self.answer_delay_ms);
            (chores, pair.wake_ms(), pair.sightings().next().is_some())
        };
        let ((Chores { must_resend, must_write, refusals }, news), wake_ms, is_waiting) =
            self.keys.pairs.edit(id, poll)?;
        if let Some(news) = news {
            self.tell(&pair.user, wording::news(&pair.name, news))?;
        }
        for (guest, why) in refusals {
            self.send_quietly(KEY_SERV, String::new(), Errand::Refusal(id, guest, why));
        }
        if must_resend {
            self.delivery.resend_to(id);
        }
        // A letter that overtook a long paste would cost the reader its keys to that.
        if must_write
            && self.keyring().pair(&pair.name) == Some(id)
            && !self.delivery.is_sending(id)
        {
            self.send_quietly(&pair.name, String::new(), Errand::Answer);
        }
        let wait_ms = (wake_ms < u64::MAX).then(|| wake_ms.saturating_sub(now_ms));
        Ok(if is_waiting { Some(0) } else { wait_ms })
    }

    fn give_warnings(
        &self,
        warnings: &mut BTreeMap<Fingerprint, Warning>,
        now_ms: u64,
    ) -> Result<u64, StoreError> {
        let mut next_ms = u64::MAX;
        for (&retired, warning) in warnings {
            let Some(sighting) = warning.sighting else {
                warning.due_ms = None;
                continue;
            };
            if warning.due_ms.is_none() {
                match self.graph.with_engine(|it| it.may_answer(sighting.slot(), &sighting.event()))
                {
                    Some(true) => {
                        let delay_ms = rand::thread_rng().gen_range(0..=self.answer_delay_ms);
                        warning.due_ms = Some(now_ms.saturating_add(delay_ms));
                    }
                    Some(false) => next_ms = next_ms.min(now_ms.saturating_add(RECHECK_MS)),
                    None => warning.sighting = None,
                }
            }
            if warning.due_ms.take_if(|due_ms| *due_ms <= now_ms).is_some() {
                (warning.sighting, warning.given_ms) = (None, Some(now_ms));
                self.send_quietly(
                    &warning.channel,
                    wording::WARNING.into(),
                    Errand::Warning(retired),
                );
                self.tell(ANYBODY, wording::others_stale(&warning.channel))?;
            }
            next_ms = next_ms.min(warning.due_ms.unwrap_or(u64::MAX));
        }
        Ok(next_ms)
    }

    pub(super) fn submit_errand(
        &self,
        user: &str,
        target: &str,
        text: String,
        errand: Errand,
        receipts: Option<Receipts>,
    ) -> Result<(), SubmitError> {
        let (user, nick, target) = (user.into(), KEY_SERV.into(), target.into());
        let terms = Terms {
            receipts,
            errand: Some(errand.into()),
            steps_ratchet: true,
            ..Terms::default()
        };
        self.delivery
            .submit_on(vec![Submission { user, nick, target, text, sealed: true }], terms)
            .map(drop)
    }

    /// If it cannot be sent, the other side will ask again.
    fn send_quietly(&self, target: &str, text: String, errand: Errand) {
        if let Err(why) = self.submit_errand(ANYBODY, target, text, errand, None) {
            log::debug!("Cannot send an answer: {why}");
        }
    }

    pub(super) fn tell(&self, user: &str, text: String) -> Result<(), StoreError> {
        self.delivery.tell(user, KEY_SERV, text)
    }
}
