//! A line from a bot, which may be the retry of an earlier one.

use darkirc_core::kvdb::Ticket;

use super::message::MessageId;
use super::names::fold;
use super::sending::{SendError, Sender, Typed};
use super::service::Chat;
use crate::delivery::{BOT, EarlierUse, Idempotency, MsgId, RelationKind};

pub(crate) struct BotLine<'a> {
    pub target: &'a str,
    pub nick: &'a str,
    pub text: &'a str,
    pub reply_to: Option<MessageId>,
    /// The idempotency key.
    pub key: Option<&'a str>,
    /// It is not to go to a public channel.
    pub is_private: bool,
    /// It is not to go to a reader who gives no receipt.
    pub needs_receipt: bool,
}

/// A line that the node has taken on.
pub(crate) struct Submitted {
    pub msgids: Vec<MsgId>,
    /// Its key had been used for it, so nothing new is sent.
    pub is_retry: bool,
    /// The bot may be answered once this is synced.
    pub ticket: Ticket,
}

/// Why a bot's line was not taken on.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NotSent {
    #[error("its key was used for another target, nick, text or parent")]
    KeyReused,
    #[error("its key was used for a message that has since been cancelled or forgotten")]
    KeyErased,
    #[error("it is to be private, and that is a public channel")]
    Public,
    #[error("no receipt would come: only an invited contact gives them, and can switch them off")]
    NoReceipts,
    #[error(transparent)]
    Refused(#[from] SendError),
}

impl Chat {
    /// Takes on a bot's line, past the same guards as any other.
    pub(crate) fn submit(&self, line: &BotLine<'_>) -> Result<Submitted, NotSent> {
        // Held throughout, so that two requests with one key cannot both find it unused.
        let state = &mut *self.history.lock();
        let parent = line.reply_to.map(|id| id.to_string()).unwrap_or_default();
        let request = [&fold(line.target), line.nick, line.text, &parent];
        let idempotency = line.key.map(|key| Idempotency::new(key, &request));
        match idempotency.and_then(|asked| self.delivery.earlier_use(&asked)) {
            Some(EarlierUse::Same(msgids)) => {
                let ticket = self.store.progress().written;
                return Ok(Submitted { msgids, is_retry: true, ticket });
            }
            Some(EarlierUse::Other) => return Err(NotSent::KeyReused),
            Some(EarlierUse::Erased) => return Err(NotSent::KeyErased),
            None => {}
        }
        let keyring = self.keyring();
        let conversation = keyring.conversation(line.target).ok_or(SendError::UnknownTarget)?;
        let receipts = keyring.pair(line.target).and_then(|id| self.keys.pairs.receipts_for(id, 0));
        if line.is_private && conversation.fingerprint.is_none() {
            return Err(NotSent::Public);
        } else if line.needs_receipt && !receipts.is_some_and(|it| it.are_expected) {
            return Err(NotSent::NoReceipts);
        }
        let typed = Typed {
            target: keyring.spelling(line.target).unwrap_or(line.target),
            text: line.text,
            refers_to: line.reply_to.map(|id| (RelationKind::Reply, id)),
            idempotency,
            ..Typed::default()
        };
        let (_, accepted) = self.accept_in(state, &Sender::new(BOT, line.nick), &typed)?;
        Ok(Submitted { msgids: accepted.msgids, is_retry: false, ticket: accepted.ticket })
    }
}
