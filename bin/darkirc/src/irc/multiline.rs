//! A message of several lines, as a client sends it in a `draft/multiline` batch.

use super::limits::MAX_MULTILINE_BYTES;
use super::line::Line;
use crate::chat::MAX_LINES;

pub(super) const BATCH_TYPE: &str = "draft/multiline";
/// On a line that continues the one before it.
pub(super) const CONCAT_TAG: &str = "draft/multiline-concat";

/// Why a batch is refused: what follows `FAIL BATCH`, and words.
#[derive(Clone)]
pub(super) struct Fault(pub Vec<String>, pub &'static str);

impl Fault {
    pub fn invalid(why: &'static str) -> Self {
        Self(vec!["MULTILINE_INVALID".into()], why)
    }
}

pub(super) struct Multiline {
    /// The `BATCH` line, which has the reference, the target and the message's tags.
    pub opening: Line,
    verb: Option<String>,
    text: String,
    count: usize,
    /// The client has been told, and the rest of the batch is dropped.
    pub is_refused: bool,
}

impl Multiline {
    pub fn new(opening: Line) -> Self {
        Self { opening, verb: None, text: String::new(), count: 0, is_refused: false }
    }

    pub fn reference(&self) -> &str {
        self.opening.param(0).trim_start_matches('+')
    }

    pub fn add(&mut self, line: &Line) -> Result<(), Fault> {
        let (verb, target) = (line.verb.to_ascii_uppercase(), self.opening.param(2));
        let (text, continues) = (line.param(1), line.tag(CONCAT_TAG).is_some());
        if !["PRIVMSG", "NOTICE"].contains(&verb.as_str())
            || *self.verb.get_or_insert(verb.clone()) != verb
        {
            return Err(Fault::invalid("Expected only PRIVMSG or only NOTICE"));
        } else if !line.param(0).eq_ignore_ascii_case(target) {
            let params = ["MULTILINE_INVALID_TARGET", target, line.param(0)];
            return Err(Fault(params.map(String::from).into(), "A line has another target"));
        } else if continues && text.is_empty() {
            return Err(Fault::invalid("A blank line cannot continue another"));
        }
        if self.count > 0 && !continues {
            self.text.push('\n');
        }
        self.text.push_str(text);
        self.count += 1;
        let over =
            |code: &str, limit: usize, why| Err(Fault(vec![code.into(), limit.to_string()], why));
        if self.text.len() > MAX_MULTILINE_BYTES {
            over("MULTILINE_MAX_BYTES", MAX_MULTILINE_BYTES, "The message is too long")
        } else if self.count > MAX_LINES {
            over("MULTILINE_MAX_LINES", MAX_LINES, "The message has too many lines")
        } else {
            Ok(())
        }
    }

    /// The whole as one command, with line feeds in its text.
    pub fn finish(self) -> Result<Line, Fault> {
        let verb = self.verb.filter(|_| self.text.contains(|c| c != '\n'));
        let verb = verb.ok_or_else(|| Fault::invalid("The message has only blank lines"))?;
        let line = Line::new(None, &verb, &[self.opening.param(2)]).text(self.text);
        Ok(Line { tags: self.opening.tags, ..line })
    }
}
