//! Splits long text without losing any.

/// Starts and ends a request that clients answer by themselves.
pub(crate) const CTCP: char = '\x01';
const ACTION: &str = "\x01ACTION ";
/// How far back from the limit a split looks for a space.
const LONGEST_WORD_BYTES: usize = 32;

/// Pieces of at most `max` bytes that add up to `text`, each ending at a space if one is near.
pub(crate) fn split(mut text: &str, max: usize) -> impl Iterator<Item = &str> {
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
