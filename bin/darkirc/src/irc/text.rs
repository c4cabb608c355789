//! Makes a peer's words safe to show.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::borrow::Cow;

use crate::chat::{MAX_NAME_BYTES, Speech, is_nick_char, is_reserved, lines};

/// Tab, and the codes for bold, colour, reset, monospace, reverse, italic, strike and underline.
const FORMATTING: [char; 10] =
    ['\t', '\x02', '\x03', '\x04', '\x0f', '\x11', '\x16', '\x1d', '\x1e', '\x1f'];

/// A valid nick that is not a service's, as close to `claimed` as can be.
pub(super) fn safe_nick(claimed: &str) -> String {
    let allowed = |c| if is_nick_char(c) { c } else { '_' };
    let mut nick = String::with_capacity(MAX_NAME_BYTES);
    nick.extend(claimed.chars().take(MAX_NAME_BYTES).map(allowed));
    if nick.is_empty() || is_reserved(&nick) {
        nick.insert_str(0, "anon-");
    }
    nick
}

/// Replaces each control character other than formatting with its visible symbol.
pub(super) fn visible(text: &str) -> Cow<'_, str> {
    let harmful = |c: char| c.is_control() && !FORMATTING.contains(&c);
    let symbol = |c: char| match c {
        '\0'..' ' => char::from_u32(0x2400 | u32::from(c)).unwrap_or(char::REPLACEMENT_CHARACTER),
        _ => char::REPLACEMENT_CHARACTER,
    };
    if text.contains(harmful) {
        text.chars().map(|c| if harmful(c) { symbol(c) } else { c }).collect()
    } else {
        text.into()
    }
}

/// The text of one IRC line.
pub(super) struct Piece {
    pub text: String,
    /// It follows the piece before it without a line break.
    pub continues: bool,
}

/// Pieces of at most `max` bytes, with nothing left that a client would act on. A blank line is an
/// empty piece.
pub(super) fn safe_pieces(text: &str, max: usize) -> Vec<Piece> {
    let (Speech { words, action }, mut pieces) = (Speech::of(text), Vec::new());
    for line in lines(words) {
        if line.is_empty() && !words.is_empty() {
            pieces.push(Piece { text: String::new(), continues: false });
            continue;
        }
        let texts = Speech { words: &visible(line), action }.pieces(max).into_iter().enumerate();
        pieces.extend(texts.map(|(place, text)| Piece { text, continues: place > 0 }));
    }
    pieces
}

/// The start of `text`, in at most `max` bytes.
pub(super) fn clip(text: &str, max: usize) -> &str {
    text.get(..text.floor_char_boundary(max)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_action_stays_a_ctcp() {
        let shown = |text| {
            safe_pieces(text, 400).into_iter().map(|it| it.text).collect::<Vec<_>>().join("|")
        };
        assert_eq!(shown("\x01VERSION\x01"), "␁VERSION␁");
        assert_eq!(shown("\x01ACTION a\x01\x01TIME\x01"), "\x01ACTION a␁␁TIME\x01");
        assert_eq!(shown("a\r\nb\x1b[2J\u{9b}"), "a|b␛[2J\u{fffd}");
        assert_eq!(shown("a\n\x01TIME\x01"), "a|␁TIME␁");
        assert_eq!(shown("\x01ACTION a\nb\x01"), "\x01ACTION a\x01|\x01ACTION b\x01");
        assert_eq!(shown("\x02bold\x0f\t é "), "\x02bold\x0f\t é ");
    }

    #[test]
    fn a_nick_cannot_be_a_service_a_server_or_more_than_a_word() {
        let shown = ["nickSERV", "darkirc.local", "a b\r\n:c!d", "", "[ok]`"].map(safe_nick);
        assert_eq!(shown, ["anon-nickSERV", "darkirc_local", "a_b___c_d", "anon-", "[ok]`"]);
    }
}
