//! What events say: chat messages, in the clear or sealed for a secret channel or a contact.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod dedup;
mod keyring;
mod keys;
mod names;
mod password;
mod privmsg;
mod sealing;
#[cfg(test)]
mod tests;

pub use dedup::Dedup;
pub use keyring::{
    Author, Channel, ComposeError, Contact, Conversation, Draft, Keyring, KeyringError, Message,
};
pub use keys::{KeyError, PublicKey, SecretKey};
pub use names::{MAX_NAME_BYTES, fold, is_channel, is_nick, is_nick_char, is_reserved};
pub use password::{PasswordError, PasswordHash};
pub use privmsg::{MAX_TEXT_BYTES, Privmsg};
