//! One IRC line, parsed or to be written.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

/// The most that a line we write has between its tags and its CRLF.
pub(super) const MAX_BODY_BYTES: usize = 510;

const TAG_ESCAPES: [(char, char); 5] =
    [(';', ':'), (' ', 's'), ('\\', '\\'), ('\r', 'r'), ('\n', 'n')];

/// An IRC message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// Names and unescaped values, in order.
    pub tags: Vec<(String, String)>,
    /// Who it is from.
    pub source: Option<String>,
    /// The command or numeric.
    pub verb: String,
    /// The parameters. Only the last can be empty, hold a space or start with a colon.
    pub params: Vec<String>,
    /// Whether the last parameter has a colon even if it needs none.
    pub trailing: bool,
}

fn next_word<'a>(rest: &mut &'a str) -> &'a str {
    let (word, after) = rest.split_once(' ').unwrap_or((rest, ""));
    *rest = after.trim_start_matches(' ');
    word
}

fn unescape(value: &str) -> String {
    let plain = |code| TAG_ESCAPES.iter().find(|pair| pair.1 == code).map_or(code, |pair| pair.0);
    let mut chars = value.chars();
    let next =
        || chars.next().and_then(|c| if c == '\\' { chars.next().map(plain) } else { Some(c) });
    std::iter::from_fn(next).collect()
}

/// Names and unescaped values, from `name=value;name=value`.
pub(super) fn parse_tags(text: &str) -> Vec<(String, String)> {
    let tags = text.split(';').filter(|tag| !tag.is_empty());
    let pairs = tags.map(|tag| tag.split_once('=').unwrap_or((tag, "")));
    pairs.map(|(name, value)| (name.to_owned(), unescape(value))).collect()
}

/// Whether it can be a parameter other than the last.
fn is_word(param: &str) -> bool {
    !param.is_empty() && !param.starts_with(':') && !param.contains(' ')
}

impl Line {
    /// Parses a line without its ending. `None` if it has no command.
    pub fn parse(text: &str) -> Option<Self> {
        let (mut line, mut rest) = (Self::default(), text.trim_start_matches(' '));
        if let Some(tagged) = rest.strip_prefix('@') {
            rest = tagged;
            line.tags = parse_tags(next_word(&mut rest));
        }
        if let Some(sourced) = rest.strip_prefix(':') {
            rest = sourced;
            line.source = Some(next_word(&mut rest).to_owned());
        }
        line.verb = next_word(&mut rest).to_owned();
        while !rest.is_empty() {
            match rest.strip_prefix(':') {
                Some(text) => return Some(line.text(text)).filter(|line| !line.verb.is_empty()),
                None => line.params.push(next_word(&mut rest).to_owned()),
            }
        }
        (!line.verb.is_empty()).then_some(line)
    }

    /// The value of a tag. Of several with one name, the last counts.
    pub fn tag(&self, name: &str) -> Option<&str> {
        self.tags.iter().rev().find(|tag| tag.0 == name).map(|tag| tag.1.as_str())
    }

    /// Appends the line and a CRLF to `out`. Whatever its fields hold, that is one line within
    /// IRC's length limit.
    pub fn write_to(&self, out: &mut String) {
        for (place, (name, value)) in self.tags.iter().enumerate() {
            out.extend([if place == 0 { "@" } else { ";" }, name]);
            out.extend((!value.is_empty()).then_some('='));
            for c in value.chars().filter(|&c| c != '\0') {
                match TAG_ESCAPES.iter().find(|pair| pair.0 == c) {
                    Some(&(_, code)) => out.extend(['\\', code]),
                    None => out.push(c),
                }
            }
        }
        out.extend((!self.tags.is_empty()).then_some(' '));

        let start = out.len();
        if let Some(source) = &self.source {
            out.extend([":", source, " "]);
        }
        out.push_str(&self.verb);
        if let Some((last, others)) = self.params.split_last() {
            for param in others {
                out.extend([" ", if is_word(param) { param } else { "*" }]);
            }
            out.extend([if self.trailing || !is_word(last) { " :" } else { " " }, last]);
        }
        out.truncate(out.floor_char_boundary(start.saturating_add(MAX_BODY_BYTES)));
        if out.bytes().skip(start).any(|byte| matches!(byte, b'\r' | b'\n' | 0)) {
            let body = out.split_off(start);
            out.push_str(&body.replace(['\r', '\n', '\0'], "?"));
        }
        out.push_str("\r\n");
    }

    pub(super) fn new(source: Option<&str>, verb: &str, params: &[&str]) -> Self {
        Self {
            source: source.map(str::to_owned),
            verb: verb.to_owned(),
            params: params.iter().map(|&param| param.to_owned()).collect(),
            ..Self::default()
        }
    }

    pub(super) fn from_nick(nick: &str, verb: &str, params: &[&str]) -> Self {
        Self::new(Some(&mask(nick)), verb, params)
    }

    /// Adds the last parameter, which is free text.
    pub(super) fn text(mut self, text: impl Into<String>) -> Self {
        self.params.push(text.into());
        self.trailing = true;
        self
    }

    pub(super) fn text_if_any(self, text: Option<&str>) -> Self {
        match text {
            Some(text) => self.text(text),
            None => self,
        }
    }

    pub(super) fn tagged(mut self, name: &str, value: impl Into<String>) -> Self {
        self.tags.push((name.to_owned(), value.into()));
        self
    }

    /// The parameter at `place`, or nothing if there are fewer.
    pub(super) fn param(&self, place: usize) -> &str {
        self.params.get(place).map_or("", String::as_str)
    }

    /// How much text still fits.
    pub(super) fn room(&self) -> usize {
        let source = self.source.iter().map(|source| source.len().saturating_add(2));
        let params = self.params.iter().map(|param| param.len().saturating_add(1));
        MAX_BODY_BYTES.saturating_sub(source.chain(params).chain([self.verb.len(), 2]).sum())
    }
}

/// The user name that everyone has.
pub(super) const ANON_USER: &str = "~anon";
/// The host that everyone has.
pub(super) const ANON_HOST: &str = "darkirc";

/// The source of a person's lines.
pub(super) fn mask(nick: &str) -> String {
    [nick, "!", ANON_USER, "@", ANON_HOST].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn written(line: &Line) -> String {
        let mut out = String::new();
        line.write_to(&mut out);
        out
    }

    #[test]
    fn every_part_is_parsed() {
        let line = Line::parse(r"@a=1;b;a=x\sy\:\ :me  PRIVMSG  #dev :: two  spaces ").unwrap();
        assert_eq!((line.tag("a"), line.tag("b"), line.tag("c")), (Some("x y;"), Some(""), None));
        assert_eq!((line.source.as_deref(), line.verb.as_str()), (Some("me"), "PRIVMSG"));
        assert_eq!(line.params, ["#dev", ": two  spaces "]);
        for empty in ["", "  ", "@tag", ":source", "@tag :source "] {
            assert_eq!(Line::parse(empty), None);
        }
    }

    #[test]
    fn text_that_fills_the_room_fills_the_line() {
        let line = Line::from_nick("bob", "PRIVMSG", &["#dev"]);
        let text = "a".repeat(line.room() - 1) + "z";
        let out = written(&line.text(text));
        assert!(out.len() == 512 && out.ends_with("z\r\n"), "{out}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_fields_make_one_short_line(params in prop::collection::vec("[\r\n\0 :aé]{0,900}", 0..4)) {
            let out = written(&Line { params, ..Line::new(Some("a.b"), "NOTICE", &[]) });
            let body = out.strip_suffix("\r\n").unwrap();
            prop_assert!(body.len() <= MAX_BODY_BYTES && !body.contains(['\r', '\n', '\0']));
        }

        #[test]
        fn what_parses_is_written_back_the_same(text in r"(@[ab]=[ab\\s:]{0,6} )?(:a )?a[ab: é]{0,30}") {
            let line = Line::parse(&text).unwrap();
            prop_assert_eq!(Line::parse(written(&line).trim_end_matches("\r\n")), Some(line));
        }
    }
}
