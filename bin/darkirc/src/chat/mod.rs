//! Conversations: their keys, their history, and the way a message is sent.
//!
//! [`Chat`] is the service that IRC, the RPC and bots use. The [`Keyring`] turns messages into the
//! content of events and back.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod answering;
mod bots;
mod boxed;
mod composer;
mod content;
mod damage;
mod dedup;
mod device;
mod earlier;
mod extras;
mod following;
mod history;
mod intake;
mod invite;
mod keyring;
mod keys;
mod keyserv;
mod lost_secrets;
mod message;
mod names;
mod own;
mod pairs;
mod password;
mod privmsg;
mod rekeying;
mod schedule;
mod sealing;
mod search;
mod secrets;
mod sending;
mod service;
mod settings;
mod store;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod upkeep;
mod verification;
mod wording;

pub(crate) use bots::{BotLine, NotSent};
pub use content::{ComposeError, Draft, Message};
pub use dedup::Dedup;
pub(crate) use device::Device;
pub(crate) use following::{Anchor, Bookmark, Reference};
pub use history::History;
pub(crate) use history::{Backlog, MAX_SPEAKERS, Unseen};
pub(crate) use intake::rescue_expiring;
pub use keyring::{Author, Channel, Contact, Conversation, Keyring, KeyringError};
pub use keys::{KeyError, PublicKey, SecretKey};
pub use keyserv::KeyAnswer;
pub(crate) use message::LATE_MS;
pub use message::{End, MessageId, Page, Related, StoredMessage};
pub(crate) use names::KEY_SERV;
pub use names::{MAX_NAME_BYTES, fold, is_channel, is_nick, is_nick_char, is_reserved};
#[cfg(fuzzing)]
pub use pairs::fuzz_private;
pub use password::{PasswordError, PasswordHash};
pub use privmsg::{MAX_TEXT_BYTES, Privmsg};
pub use search::Query;
pub(crate) use sending::Typed;
pub use sending::{SecretOnDisk, SendError, Sender};
pub use service::{Chat, Parts};
pub(crate) use settings::DEFAULT_RECEIPT_DELAY;
pub use settings::{HistorySettings, Retention};
pub(crate) use text::{CTCP, MAX_LINES, Speech, lines, split};
