//! Lets a fuzzer past the checksum and the seals, to the decoders that only a contact can reach.

use bech32::{Bech32m, Hrp};
use darkirc_core::event_graph::{EventId, Slot};

use super::agenda::Sighting;
use super::letter::Letter;
use super::packet::Packet;
use super::pair::Pair;
use crate::chat::invite::Invite;

/// Takes `bytes` as an invite, as a letter and as a packet. What decodes must encode to the same.
pub fn fuzz_private(bytes: &[u8]) {
    let _ = Invite::parse(&String::from_utf8_lossy(bytes));
    if let Ok(word) = bech32::encode::<Bech32m>(Hrp::parse_unchecked("darkirc"), bytes)
        && let Ok(invite) = Invite::parse(&word)
    {
        assert_eq!(invite.word(), word);
        Pair::accept("alice", "bob", &invite);
    }
    if let Ok(letter) = Letter::decode(bytes) {
        assert!(Letter::decode(&letter.encode()) == Ok(letter));
    }
    if let Ok(packet) = Packet::decode(bytes)
        && let Some(mut pair) = Pair::invite("bob", "alice", 0)
    {
        assert!(Packet::decode(&packet.encode()).is_ok());
        let sighting = Sighting::new(Slot::at(0), EventId::NULL, packet.made_ms);
        assert!(pair.receive((packet, 0), ([9; 32], true), sighting, 0).body.is_none());
    }
}
