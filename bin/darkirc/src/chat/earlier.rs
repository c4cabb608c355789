//! What darkirc 0.5.1 and format 1 recorded of who had been shown what.
//!
//! Format 1 stored its marks under hashes of the user and the conversation. They cannot be listed,
//! so they stay as they are, and are looked up when that user comes.

use darkirc_core::codec::record;
use darkirc_core::kvdb::Store;

use super::keyring::Conversation;
use super::message::{MessageId, StoredMessage};
use super::store::rows::Source;

const CURSOR_TREE: &str = "darkirc_irc_cursors";
const READ_TREE: &str = "darkirc_irc_read";
/// The journal numbers of the later generations of messages that had been shown.
const REPEAT_TREE: &str = "darkirc_irc_repeats";
const VERSION: u8 = 1;

/// A mark that cannot be read counts as none: lines are then repeated, never lost.
fn mark<T: bincode::Decode<()>>(
    store: &dyn Store,
    tree: &str,
    login: &str,
    conversation: &Conversation,
) -> Option<T> {
    let fields = (login, &conversation.name, conversation.fingerprint);
    let key = blake3::hash(&record::encode(VERSION, &fields));
    record::decode(VERSION, &store.get(tree, key.as_bytes()).ok()??).ok()
}

pub(super) fn read_marker(store: &dyn Store, login: &str, of: &Conversation) -> Option<u64> {
    mark(store, READ_TREE, login, of)
}

pub(super) fn is_repeat(store: &dyn Store, seq: u64) -> bool {
    matches!(store.get(REPEAT_TREE, &seq.to_be_bytes()), Ok(Some(_)))
}

/// What one user had been shown of one conversation.
pub(super) struct ShownEarlier {
    last_seq: u64,
    next_msgid: u64,
    /// darkirc 0.5.1's tree of the events that it showed this user, if there is one.
    legacy_tree: Option<String>,
}

impl ShownEarlier {
    pub fn load(store: &dyn Store, login: &str, conversation: &Conversation) -> Self {
        let (last_seq, next_msgid) =
            mark(store, CURSOR_TREE, login, conversation).unwrap_or((0, 0));
        let tree = format!("darkirc_user_{login}");
        let has_tree = store.scan(&tree, &[], 1).is_ok_and(|page| !page.is_empty());
        Self { last_seq, next_msgid, legacy_tree: has_tree.then_some(tree) }
    }

    pub fn covers(&self, store: &dyn Store, message: &StoredMessage) -> bool {
        let seq = match &message.source {
            Source::Typed(typist) => return typist.msgid < self.next_msgid && !typist.is_again,
            Source::Network { seq } => *seq,
        };
        let (Some(tree), MessageId::Event(id)) = (&self.legacy_tree, message.id) else {
            return seq <= self.last_seq;
        };
        seq <= self.last_seq
            || matches!(store.get(tree, &message.alias.unwrap_or(id).0), Ok(Some(_)))
    }
}
