//! Keeps the keyring, the history and delivery in step when keys change.

use std::collections::BTreeMap;

use darkirc_core::kvdb::StoreError;
use log::warn;

use super::history::State;
use super::keyring::{Conversation, Keyring};
use super::message::End;
use super::names::{fold, is_channel};
use super::secrets::{self, Secret};
use super::service::Chat;
use super::store::rows::Source;
use super::wording;
use crate::delivery::{ANYBODY, Fingerprint};

/// How many of a channel's last messages are searched for this node's.
const DOUBTED: usize = 1000;
/// How many messages are deleted in one write.
const DISCARDED_AT_ONCE: usize = 1024;

impl Chat {
    /// Changes the config's keys. Those that came by invite stay. Events that the node still has are
    /// read again with the new ones, and waiting messages whose key is gone fail.
    pub fn set_keyring(&self, keyring: Keyring) -> Result<(), StoreError> {
        let (state, configured) = (&mut *self.history.lock(), keyring.configured());
        for secret in secrets::load(&self.store)? {
            let name = &secret.name;
            if configured.keys(name).is_some_and(|keys| !secret.prevails_over(keys.fingerprint)) {
                self.store.commit(secrets::removing(name))?;
                self.tell(ANYBODY, format!("The config has another secret for {name}, which has replaced the one from KeyServ."))?;
            }
        }
        self.follow_keys(state, &configured)
    }

    /// Puts together the config's part of `keyring` and the keys that are stored now.
    pub(super) fn follow_keys(
        &self,
        state: &mut State,
        keyring: &Keyring,
    ) -> Result<(), StoreError> {
        let keyring =
            keyring.with_invited(&secrets::load(&self.store)?, self.keys.pairs.contacts());
        let replaced = state.intake.follow(&mut state.messages, &keyring)?;
        (state.is_complete, state.keys_version) = (false, state.keys_version.wrapping_add(1));
        if let Err(error) = self.guards.lost_secrets.note(&keyring) {
            warn!("Cannot record which channels have a secret: {error}");
        }
        self.keys.set(keyring);
        self.delivery.wake();
        self.history.touched.notify(1);
        self.doubt_last_lines(state, &replaced)
    }

    /// Other members may have left these channels' old secrets at any time before now, and their warning
    /// may never be read here. So each user who has written there lately is told.
    fn doubt_last_lines(&self, state: &mut State, channels: &[String]) -> Result<(), StoreError> {
        for channel in channels.iter().filter_map(|name| self.keyring().conversation(name)) {
            let mut last_ms = BTreeMap::new();
            for message in
                state.messages.page(&channel, 0..u64::MAX, End::Newest, DOUBTED)?.messages
            {
                if let Source::Typed(typist) = message.source {
                    last_ms.insert(typist.user, message.written_ms);
                }
            }
            for (user, written_ms) in last_ms {
                let ago_ms = state.messages.time.now.wall_ms.saturating_sub(written_ms);
                self.tell(&user, wording::maybe_stale(&channel.name, ago_ms))?;
            }
        }
        Ok(())
    }

    /// A secret channel's secrets, as they are stored or would be.
    pub(super) fn secret_of(
        &self,
        keyring: &Keyring,
        name: &str,
    ) -> Result<Option<Secret>, StoreError> {
        let Some(keys) = keyring.keys(name).filter(|_| is_channel(name)) else { return Ok(None) };
        let stored =
            secrets::load(&self.store)?.into_iter().find(|it| fold(&it.name) == fold(name));
        let name = keyring.spelling(name).unwrap_or(name);
        let secret = stored.unwrap_or_else(|| Secret::new(name, keys.secret.to_bytes(), None));
        let overrides = keyring.configured().keys(name).map(|keys| keys.fingerprint);
        Ok(Some(Secret { overrides: overrides.or(secret.overrides), ..secret }))
    }

    /// Deletes an invited contact with their history, and fails the messages that they may not have.
    pub(super) fn remove_pair(&self, state: &mut State, id: Fingerprint) -> Result<(), StoreError> {
        let name = fold(&self.keys.pairs.get(id)?.name);
        self.discard_history(state, &Conversation { name, fingerprint: Some(id) })?;
        self.keys.pairs.remove(id)?;
        state.schedule.forget(id);
        self.follow_keys(state, &self.keyring())?;
        self.delivery.resend_to(id);
        Ok(())
    }

    pub(super) fn discard_history(
        &self,
        state: &mut State,
        conversation: &Conversation,
    ) -> Result<(), StoreError> {
        while state.messages.discard(conversation, DISCARDED_AT_ONCE)? {
            state.save()?;
        }
        state.save()
    }
}
