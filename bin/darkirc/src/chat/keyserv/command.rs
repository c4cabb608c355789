//! One command to `KeyServ`, and its outcome.

use darkirc_core::kvdb::StoreError;

use crate::chat::history::State;
use crate::chat::invite::WordError;
use crate::chat::keyring::Keyring;
use crate::chat::names::{is_channel, is_contact_name};
use crate::chat::service::Chat;

/// What `KeyServ` has to say to a command.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct KeyAnswer {
    /// They may hold secrets.
    pub lines: Vec<String>,
    /// A channel that the user is now to be in.
    pub channel: Option<String>,
}

impl<const N: usize> From<[String; N]> for KeyAnswer {
    fn from(lines: [String; N]) -> Self {
        Self { lines: lines.into(), channel: None }
    }
}

/// Why a command changed nothing.
pub(super) struct Refused(pub String);

impl From<StoreError> for Refused {
    fn from(error: StoreError) -> Self {
        Self(format!("the datastore failed: {error}"))
    }
}

impl From<WordError> for Refused {
    fn from(error: WordError) -> Self {
        Self(error.to_string())
    }
}

pub(super) type Outcome = Result<KeyAnswer, Refused>;

pub(super) fn refuse<T>(why: impl Into<String>) -> Result<T, Refused> {
    Err(Refused(why.into()))
}

pub(super) struct Command<'a> {
    pub chat: &'a Chat,
    pub state: &'a mut State,
    /// As it was when the command began.
    pub keyring: Keyring,
    pub user: &'a str,
    pub now_ms: u64,
}

impl Command<'_> {
    pub fn unknown(&self, name: &str) -> Outcome {
        match self.chat.keys.pairs.named(name) {
            Some(_) => refuse(format!("{name} has not accepted your invite yet")),
            None if is_channel(name) || is_contact_name(name) => refuse(format!(
                "{name} is none of your contacts or secret channels. LIST shows them"
            )),
            None => refuse("that is no name of a contact or a channel"),
        }
    }
}
