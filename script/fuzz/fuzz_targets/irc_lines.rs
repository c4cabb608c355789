//! A client's bytes as lines, and a peer's words as text to show.

#![no_main]
#![allow(dead_code, reason = "the private modules are compiled in whole")]

#[path = "../../../bin/darkirc/src/irc/reader.rs"]
mod reader;
#[path = "../../../bin/darkirc/src/irc/text.rs"]
mod text;

#[path = "../../../bin/darkirc/src/chat/text.rs"]
mod speech;

/// What those modules import.
mod chat {
    pub use darkirc::chat::*;

    pub(crate) use crate::speech::{Speech, lines};
}

use darkirc::chat as privmsg;
use darkirc::irc::Line;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut lines = reader::LineReader::new(smol::io::BufReader::new(bytes));
    while let Some(input) = smol::future::block_on(lines.next()) {
        let reader::Input::Line(text) = input else { continue };
        let Some(line) = Line::parse(&text) else { continue };
        let mut written = String::new();
        line.write_to(&mut written);
        assert!(!written.strip_suffix("\r\n").unwrap().contains(['\r', '\n', '\0']));
    }
    let words = String::from_utf8_lossy(bytes);
    assert!(!chat::is_reserved(&text::safe_nick(&words)));
    for text::Piece { text: piece, .. } in text::safe_pieces(&words, 40) {
        let plain = chat::Speech::of(&piece).words;
        assert!(piece.len() <= 40 && !plain.contains(['\r', '\n', '\0', '\x01', '\x1b']));
    }
});
