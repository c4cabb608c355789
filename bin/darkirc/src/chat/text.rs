//! Splits long text without losing any.

use unicode_segmentation::GraphemeCursor;

use super::privmsg::MAX_TEXT_BYTES;

/// Starts and ends a request that clients answer by themselves.
pub(crate) const CTCP: char = '\x01';
const ACTION: &str = "\x01ACTION ";
/// The most lines that one message is shown as. The last holds all the rest.
pub(crate) const MAX_LINES: usize = 64;
/// What fits in an IRC line beside the longest names, so that no reader splits a part again.
const PART_BYTES: usize = 412;
const LINE_ENDS: [char; 2] = ['\r', '\n'];

pub(super) fn is_blank(text: &str) -> bool {
    text.trim_matches(LINE_ENDS).is_empty()
}

/// The lines of `text`, which end at a CR, an LF or both. Blank ones at either end are left out.
pub(crate) fn lines(text: &str) -> Vec<&str> {
    let (mut lines, mut rest) = (Vec::new(), text.trim_matches(LINE_ENDS));
    while lines.len() < MAX_LINES - 1
        && let Some((line, end_and_rest)) = rest.find(LINE_ENDS).map(|at| rest.split_at(at))
    {
        lines.push(line);
        rest = end_and_rest.strip_prefix("\r\n").or(end_and_rest.get(1..)).unwrap_or_default();
    }
    lines.push(rest);
    lines
}

/// Pieces of at most `max` bytes that add up to `text`.
pub(crate) fn split(mut text: &str, max: usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let piece;
        (piece, text) = text.split_at_checked(end_of_piece(text, max)?)?;
        (!piece.is_empty()).then_some(piece)
    })
}

/// After a line, or else after a space, or else between graphemes.
fn end_of_piece(text: &str, max: usize) -> Option<usize> {
    let limit = text.floor_char_boundary(max).max(text.ceil_char_boundary(1));
    if limit == text.len() {
        return Some(limit);
    }
    let start = text.get(..limit)?;
    if let Some(line_end) = start.rfind(LINE_ENDS) {
        return line_end.checked_add(1);
    }
    if let Some(word) = start.rfind(' ').and_then(|space| space.checked_add(1)) {
        // A word that must be cut anyway may as well fill this piece.
        let length = text.get(word..)?.split([' ', '\r', '\n']).next()?.len();
        if length <= max && is_boundary(text, word) {
            return Some(word);
        }
    }
    Some((1..=limit).rev().find(|&end| is_boundary(text, end)).unwrap_or(limit))
}

fn is_boundary(text: &str, at: usize) -> bool {
    text.is_char_boundary(at)
        && GraphemeCursor::new(at, text.len(), true).is_boundary(text, 0) == Ok(true)
}

/// A message's words, and whether they are a `/me`.
#[derive(Clone, Copy)]
pub(crate) struct Speech<'a> {
    pub words: &'a str,
    pub action: bool,
}

impl<'a> Speech<'a> {
    pub fn of(text: &'a str) -> Self {
        let action = text.strip_prefix(ACTION).or((text == "\x01ACTION\x01").then_some(""));
        let words = action.map_or(text, |rest| rest.strip_suffix(CTCP).unwrap_or(rest));
        Self { words, action: action.is_some() }
    }

    /// The messages that carry it: one if that can be, and else parts that each fit in an IRC line.
    pub(super) fn parts(self) -> Vec<String> {
        let whole = self.pieces(MAX_TEXT_BYTES);
        let mut parts = if whole.len() == 1 { whole } else { self.pieces(PART_BYTES) };
        parts.retain(|part| !is_blank(part));
        parts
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
    fn a_long_word_moves_to_the_next_piece_only_if_it_fits_there() {
        let link = format!("https://example.org/{}", "a".repeat(60));
        assert_eq!(split(&format!("see also {link}"), 85).last(), Some(link.as_str()));
        assert_eq!(split("a bcdefghijk", 6).collect::<Vec<_>>(), ["a bcde", "fghijk"]);
    }

    #[test]
    fn a_split_keeps_graphemes_whole() {
        for grapheme in ["👨‍👩‍👧", "🇩🇪", "e\u{301}", "각"] {
            for max in 18..60 {
                let text = grapheme.repeat(30);
                assert!(split(&text, max).all(|piece| piece.len() % grapheme.len() == 0));
            }
        }
    }

    #[test]
    fn lines_end_in_any_way_and_are_not_too_many() {
        assert_eq!(lines("\na\r\nb\rc\n\nd\r\n"), ["a", "b", "c", "", "d"]);
        let many = "a\n".repeat(MAX_LINES + 2);
        assert_eq!(lines(&many)[MAX_LINES - 1..], ["a\na\na"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

        #[test]
        fn pieces_fit_and_add_up(text in "[ aé€😀\n\u{301}]{0,200}", max in 4..80usize) {
            let pieces: Vec<_> = split(&text, max).collect();
            prop_assert!(pieces.iter().all(|piece| (1..=max).contains(&piece.len())));
            prop_assert_eq!(pieces.concat(), text);
        }
    }
}
