//! Any commands from one client, through a socket into a whole IRC server.

#![no_main]

use darkirc_core::kvdb::MemoryStore;

const REGISTERED: &[u8] = b"CAP REQ :batch draft/chathistory draft/read-marker echo-message \
    labeled-response message-tags server-time standard-replies\r\nCAP END\r\n\
    NICK alice\r\nUSER alice 0 * :alice\r\nJOIN #dev\r\nPRIVMSG #dev :hello\r\n";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = match bytes.strip_prefix(b"!") {
        Some(unregistered) => unregistered.to_vec(),
        None => [REGISTERED, bytes].concat(),
    };
    darkirc_fuzz::irc_session(MemoryStore::new(), input).unwrap();
});
