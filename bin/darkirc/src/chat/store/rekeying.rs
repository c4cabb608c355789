//! What becomes of a conversation's log when its key is replaced or forgotten.

use darkirc_core::kvdb::StoreError;

use super::log::Subject;
use super::messages::MessageStore;
use crate::chat::keyring::Conversation;
use crate::delivery::Fingerprint;

impl MessageStore {
    /// Gives a channel's `new` secret the log of its `old` one, unless it has a log of its own.
    pub fn carry_over(&mut self, old: Fingerprint, new: Fingerprint) -> Result<(), StoreError> {
        let own = self.tables.number(&Subject::Secret(new))?;
        match own.or(self.tables.number(&Subject::Secret(old))?) {
            Some(number) => self.tables.set_number(Subject::Secret(new), Some(number)),
            None => Ok(()),
        }
    }

    /// Keeps two channels apart, if one has a secret that the other had before.
    pub fn keep_apart(&mut self, secrets: &[Fingerprint]) -> Result<(), StoreError> {
        for &secret in secrets {
            let Some(number) = self.tables.number(&Subject::Secret(secret))? else { continue };
            if let Subject::Secret(latest) = self.tables.log(number)?.subject
                && latest != secret
                && secrets.contains(&latest)
            {
                self.tables.set_number(Subject::Secret(secret), None)?;
            }
        }
        Ok(())
    }

    /// Drops up to `limit` of a conversation's messages, read or not, and tells whether more are left.
    pub fn discard(
        &mut self,
        conversation: &Conversation,
        limit: usize,
    ) -> Result<bool, StoreError> {
        let Some(number) = self.number(conversation)? else { return Ok(false) };
        let log = self.tables.edit_log(number)?;
        (log.read, log.readers, log.markers) = (log.end, Vec::new(), Vec::new());
        let mut positions = log.first..log.end;
        for _ in positions.by_ref().take(limit) {
            self.tables.drop_oldest(number)?;
        }
        Ok(!positions.is_empty())
    }
}
