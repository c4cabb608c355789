//! Conversations: their keys, their history, and the way a message is sent.
//!
//! [`Chat`] is the service that IRC, the RPC and bots use. The [`Keyring`] turns messages into the
//! content of events and back.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod content;
mod dedup;
mod device;
mod earlier;
mod extras;
mod history;
mod intake;
mod keyring;
mod keys;
mod lost_secrets;
mod message;
mod names;
mod own;
mod password;
mod privmsg;
mod sealing;
mod search;
mod sending;
mod service;
mod settings;
mod store;
#[cfg(test)]
mod tests;
mod text;
mod time;

pub use content::{ComposeError, Draft, Message};
pub use dedup::Dedup;
pub(crate) use device::Device;
pub use history::History;
pub(crate) use history::{Backlog, MAX_SPEAKERS, Unseen};
pub(crate) use intake::rescue_expiring;
pub use keyring::{Author, Channel, Contact, Conversation, Keyring, KeyringError};
pub use keys::{KeyError, PublicKey, SecretKey};
pub(crate) use message::LATE_MS;
pub use message::{End, MessageId, Page, Related, StoredMessage};
pub use names::{MAX_NAME_BYTES, fold, is_channel, is_nick, is_nick_char, is_reserved};
pub use password::{PasswordError, PasswordHash};
pub use privmsg::{MAX_TEXT_BYTES, Privmsg};
pub use search::Query;
pub(crate) use sending::Typed;
pub use sending::{SendError, Sender};
pub use service::{Chat, Parts};
pub use settings::{HistorySettings, Retention};
pub(crate) use text::{CTCP, MAX_LINES, Speech, lines, split};
