//! Explaining a connection that begins with the wrong magic bytes: a peer that is kept apart only
//! by darkirc 0.5.1's two defaults for them, or a client on the wrong port.

use std::sync::atomic::Ordering;

use super::state::State;
use super::trouble::Part;
use super::{NetError, PUBLIC_MAGIC, Session};

/// What darkirc 0.5.1 uses if its config has no `magic_bytes`. We use the public network's then.
const UNSET_MAGIC: [u8; 4] = [0xd9, 0xef, 0xb6, 0x7d];

/// Sent to a client as a line of its own, after the binary `version` that it has already had.
pub const WRONG_PORT: &str = "This port is for other nodes. An IRC client belongs on irc_listen, \
                              and an RPC client on rpc_listen";

impl State {
    /// Whether `first` is the start of a line of text or of a TLS handshake. Logs that once.
    pub fn notice_client(&self, first: [u8; 4]) -> bool {
        let is_text = first.iter().all(|byte| byte.is_ascii_graphic() || *byte == b' ');
        let is_client =
            (is_text || first.starts_with(&[0x16, 3])) && first != self.settings.magic_bytes;
        if is_client && !self.has_warned_of_client.swap(true, Ordering::Relaxed) {
            log::warn!("A program that is no node connected to an inbound address. {WRONG_PORT}");
        }
        is_client
    }

    /// The error for a handshake that began with `theirs`, if that is a default and is not ours.
    pub fn explain_magic(&self, theirs: [u8; 4], session: Session) -> Option<NetError> {
        let whose = match theirs {
            _ if theirs == self.settings.magic_bytes => return None,
            PUBLIC_MAGIC => "the public network",
            UNSET_MAGIC => "a darkirc 0.5.1 whose config sets none",
            _ => return None,
        };
        let advice = format!(
            "the magic bytes of {whose}. To join its network, set net.magic_bytes = {theirs:?}. To \
             have it join this one, set {:?} there",
            self.settings.magic_bytes
        );
        // Anyone can send these bytes, so only a host from the config is worth telling the user of.
        let is_configured = matches!(session, Session::Manual | Session::Seed);
        if is_configured && !self.is_online() {
            self.trouble.set(Part::Magic, Some(format!("A host in the config uses {advice}.")));
        } else if !self.has_warned_of_magic.swap(true, Ordering::Relaxed) {
            log::warn!("Refused a host that uses {advice}");
        }
        Some(NetError::violation(advice))
    }
}
