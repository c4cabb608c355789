//! Looks for messages. There is no index of words, which would be a second copy of them to erase.

use darkirc_core::kvdb::StoreError;
use smol::future::yield_now;

use super::history::History;
use super::keyring::{Author, Conversation};
use super::message::{End, StoredMessage};

/// How many messages are looked at before other tasks get a turn.
const STEP: usize = 512;

/// What to look for. A message must fit all that is given.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Query {
    /// Where to look.
    pub conversations: Vec<Conversation>,
    /// Words that the text must all contain, in any case and order.
    pub words: String,
    /// The author's nick, or the contact's name.
    pub from: Option<String>,
    /// The nick that stands for this node's side of direct messages.
    pub own_nick: String,
    /// The earliest time. With this the oldest matches are returned, and otherwise the newest.
    pub after_ms: Option<u64>,
    /// The latest time.
    pub before_ms: Option<u64>,
    /// The most matches to return.
    pub limit: usize,
}

impl Query {
    fn fits(&self, message: &StoredMessage, words: &[&str]) -> bool {
        let author = match &message.author {
            Author::Nick(nick) => nick,
            Author::Contact => &message.conversation.name,
            Author::Me => &self.own_nick,
        };
        if message.is_reaction()
            || self.from.as_ref().is_some_and(|from| !from.eq_ignore_ascii_case(author))
        {
            return false;
        }
        let text = message.text.to_lowercase();
        words.iter().all(|word| text.contains(word))
    }

    /// The matches, oldest first.
    pub async fn run(&self, history: &History) -> Result<Vec<StoredMessage>, StoreError> {
        let from = if self.after_ms.is_some() { End::Oldest } else { End::Newest };
        let mut found = Vec::new();
        for conversation in &self.conversations {
            found.extend(self.run_in(history, conversation, from).await?);
            found.sort_by_key(|message| (message.time_ms, message.order));
            match from {
                End::Oldest => found.truncate(self.limit),
                End::Newest => found = found.split_off(found.len().saturating_sub(self.limit)),
            }
        }
        Ok(found)
    }

    /// At least the `limit` matches that are nearest to one end, if there are so many.
    async fn run_in(
        &self,
        history: &History,
        conversation: &Conversation,
        from: End,
    ) -> Result<Vec<StoredMessage>, StoreError> {
        let lowered = self.words.to_lowercase();
        let words: Vec<_> = lowered.split_whitespace().collect();
        let until_ms = self.before_ms.unwrap_or(u64::MAX).saturating_add(1);
        let start = history.position_at(conversation, self.after_ms.unwrap_or(0))?;
        let (mut left, mut found) =
            (start..history.position_at(conversation, until_ms)?, Vec::new());
        while found.len() < self.limit {
            let page = history.page(conversation, left.clone(), from, STEP)?;
            let is_last = page.messages.len() < STEP;
            found.extend(page.messages.into_iter().filter(|message| self.fits(message, &words)));
            yield_now().await;
            match from {
                _ if is_last => break,
                End::Oldest => left.start = page.covered.end,
                End::Newest => left.end = page.covered.start,
            }
        }
        Ok(found)
    }
}
