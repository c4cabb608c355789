//! What a command's handler works with. All its replies go through one buffer, which is what labels
//! and batches are applied to.

use darkirc_core::kvdb::{StoreError, Ticket};

use crate::chat::{Chat, PasswordHash, Query, StoredMessage, split};
use crate::irc::caps::Cap;
use crate::irc::client::Client;
use crate::irc::hub::Hub;
use crate::irc::line::Line;
use crate::irc::multiline::BATCH_TYPE;
use crate::irc::shared::Shared;
use crate::irc::text::clip;

/// How much of a client's own parameter a reply repeats.
const MAX_QUOTED_BYTES: usize = 64;
const MAX_LABEL_BYTES: usize = 64;

/// Work that is done without the hub's lock, and the handler that takes its outcome.
pub(super) enum Slow {
    Password { hash: PasswordHash, password: String, then: fn(&mut Context<'_>, bool) },
    Search { query: Query, then: fn(&mut Context<'_>, Found) },
}

pub(super) type Found = Result<Vec<StoredMessage>, StoreError>;

/// The answer to one command, as it is put together.
#[derive(Default)]
pub(super) struct Response {
    pub label: Option<String>,
    pub lines: Vec<Line>,
    /// The write that must be durable before the lines go.
    pub ticket: Option<Ticket>,
    /// What has to be done before the answer is complete.
    pub slow: Option<Slow>,
    /// Why the connection ends after it.
    close: Option<String>,
}

pub(super) struct Context<'a> {
    pub shared: &'a Shared,
    /// Its clients are the others.
    pub hub: &'a mut Hub,
    pub client: &'a mut Client,
    pub response: Response,
    pub now_ms: u64,
}

fn quoted(param: &str) -> &str {
    clip(param, MAX_QUOTED_BYTES)
}

/// Such a batch takes the label itself.
fn is_one_multiline(lines: &[Line]) -> bool {
    let outer: Vec<_> = lines.iter().filter(|line| line.tag("batch").is_none()).collect();
    matches!(outer[..], [start, _] if start.verb == "BATCH" && start.param(1) == BATCH_TYPE)
}

impl<'a> Context<'a> {
    pub fn chat(&self) -> &'a Chat {
        self.shared.chat()
    }

    /// What the server calls itself.
    pub fn server(&self) -> &'a str {
        &self.shared.setup.server_name
    }

    /// Makes the response the answer to `line`.
    pub fn take_label(&mut self, line: &Line) {
        let label = line.tag("label").filter(|label| (1..=MAX_LABEL_BYTES).contains(&label.len()));
        let is_wanted = self.client.caps.has(Cap::LabeledResponse);
        self.response.label = label.filter(|_| is_wanted).map(str::to_owned);
    }

    pub fn reply(&mut self, line: Line) {
        self.response.lines.push(line);
    }

    pub fn numeric_start(&self, code: u16, params: &[&str]) -> Line {
        let params: Vec<_> =
            [self.client.name()].into_iter().chain(params.iter().map(|p| quoted(p))).collect();
        self.client.server_line(&format!("{code:03}"), &params)
    }

    pub fn numeric(&mut self, code: u16, params: &[&str], text: &str) {
        self.reply(self.numeric_start(code, params).text(text));
    }

    /// A numeric whose last parameter is not free text.
    pub fn bare_numeric(&mut self, code: u16, params: &[&str]) {
        self.reply(self.numeric_start(code, params));
    }

    /// As many numerics as it takes to list `words`.
    pub fn numeric_list(&mut self, code: u16, params: &[&str], words: &[String]) {
        let start = self.numeric_start(code, params);
        for piece in split(&words.join(" "), start.room()) {
            self.reply(start.clone().text(piece.trim_end()));
        }
    }

    pub fn needs_more(&mut self, command: &str) {
        self.numeric(461, &[command], "Not enough parameters");
    }

    pub fn notice(&mut self, text: &str) {
        self.response.lines.extend(self.client.server_notices(text));
    }

    /// A standard reply: the command, a code, and what it is about.
    pub fn fail(&mut self, params: &[&str], text: &str) {
        let params: Vec<_> = params.iter().map(|param| quoted(param)).collect();
        self.reply(self.client.server_line("FAIL", &params).text(text));
    }

    pub fn close(&mut self, why: &str) {
        self.response.close = Some(why.to_owned());
    }

    /// Queues the response, or returns it if it is not complete.
    pub fn finish(self) -> Option<Response> {
        if self.response.slow.is_some() {
            return Some(self.response);
        }
        let Response { label, mut lines, ticket, close, .. } = self.response;
        if let Some(label) = label {
            match lines.len() {
                0 => lines.push(self.client.server_line("ACK", &[])),
                1 => {}
                _ if is_one_multiline(&lines) => {}
                _ => lines = self.client.batch(&["labeled-response"], lines),
            }
            if let Some(first) = lines.first_mut() {
                first.tags.insert(0, ("label".into(), label));
            }
        }
        self.client.queue(lines, ticket);
        if let Some(why) = close {
            self.client.close(&why);
        }
        None
    }
}
