//! Makes a peer's words safe to show, and splits long text without losing any.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::borrow::Cow;

use crate::chat::{MAX_NAME_BYTES, is_nick_char, is_reserved};

/// Starts and ends a request that clients answer by themselves.
pub(super) const CTCP: char = '\x01';
const ACTION: &str = "\x01ACTION ";
/// Tab, and the codes for bold, colour, reset, monospace, reverse, italic, strike and underline.
const FORMATTING: [char; 10] =
    ['\t', '\x02', '\x03', '\x04', '\x0f', '\x11', '\x16', '\x1d', '\x1e', '\x1f'];
/// How far back from the limit a split looks for a space.
const LONGEST_WORD_BYTES: usize = 32;

/// A valid nick that is not a service's, as close to `claimed` as can be.
pub(super) fn safe_nick(claimed: &str) -> String {
    let allowed = |c| if is_nick_char(c) { c } else { '_' };
    let mut nick: String = claimed.chars().take(MAX_NAME_BYTES).map(allowed).collect();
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

/// Pieces of at most `max` bytes that add up to `text`, each ending at a space if one is near.
pub(super) fn split(mut text: &str, max: usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut end = text.floor_char_boundary(max).max(text.ceil_char_boundary(1));
        if end < text.len() {
            let space = text.get(..end)?.rfind(' ').map(|at| at.saturating_add(1));
            end = space.filter(|&at| end.saturating_sub(at) < LONGEST_WORD_BYTES).unwrap_or(end);
        }
        let piece;
        (piece, text) = text.split_at_checked(end)?;
        (!piece.is_empty()).then_some(piece)
    })
}

/// A message's words, and whether they are a `/me`.
#[derive(Clone, Copy)]
pub(super) struct Speech<'a> {
    pub words: &'a str,
    action: bool,
}

impl<'a> Speech<'a> {
    pub fn of(text: &'a str) -> Self {
        let action = text.strip_prefix(ACTION).or((text == "\x01ACTION\x01").then_some(""));
        let words = action.map_or(text, |rest| rest.strip_suffix(CTCP).unwrap_or(rest));
        Self { words, action: action.is_some() }
    }

    /// Message texts of at most `max` bytes. Each piece of an action is an action.
    pub fn pieces(self, max: usize) -> Vec<String> {
        if !self.action {
            return split(self.words, max).map(str::to_owned).collect();
        }
        let pieces = split(self.words, max.saturating_sub(ACTION.len()).saturating_sub(1));
        let pieces = pieces.chain(self.words.is_empty().then_some(""));
        pieces.map(|piece| format!("{ACTION}{piece}{CTCP}")).collect()
    }

    /// The same, with nothing left that a client would act on.
    pub fn safe_pieces(self, max: usize) -> Vec<String> {
        Speech { words: &visible(self.words), action: self.action }.pieces(max)
    }
}

/// The start of `text`, in at most `max` bytes.
pub(super) fn clip(text: &str, max: usize) -> &str {
    text.get(..text.floor_char_boundary(max)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_split_keeps_characters_words_and_actions_whole() {
        let text = "a".repeat(511) + "é";
        assert_eq!(Speech::of(&text).pieces(512), [&text[..511], "é"]);
        assert_eq!(Speech::of("one two three").pieces(10), ["one two ", "three"]);
        let pieces = Speech::of("\x01ACTION waves twice").pieces(15);
        assert_eq!(pieces, ["\x01ACTION waves \x01", "\x01ACTION twice\x01"]);
    }

    #[test]
    fn only_an_action_stays_a_ctcp() {
        let shown = |text| Speech::of(text).safe_pieces(400).concat();
        assert_eq!(shown("\x01VERSION\x01"), "␁VERSION␁");
        assert_eq!(shown("\x01ACTION a\x01\x01TIME\x01"), "\x01ACTION a␁␁TIME\x01");
        assert_eq!(shown("a\r\nb\x1b[2J\u{9b}"), "a␍␊b␛[2J\u{fffd}");
        assert_eq!(shown("\x02bold\x0f\t é "), "\x02bold\x0f\t é ");
    }

    #[test]
    fn a_nick_cannot_be_a_service_a_server_or_more_than_a_word() {
        let shown = ["nickSERV", "darkirc.local", "a b\r\n:c!d", "", "[ok]`"].map(safe_nick);
        assert_eq!(shown, ["anon-nickSERV", "darkirc_local", "a_b___c_d", "anon-", "[ok]`"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

        #[test]
        fn pieces_fit_and_add_up(text in "[ aé€😀]{0,200}", max in 4..80usize) {
            let pieces: Vec<_> = split(&text, max).collect();
            prop_assert!(pieces.iter().all(|piece| (1..=max).contains(&piece.len())));
            prop_assert_eq!(pieces.concat(), text);
        }
    }
}
