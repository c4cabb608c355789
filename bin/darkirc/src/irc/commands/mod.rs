//! The commands, as rows of a table. All replies to one go through one buffer, which is what
//! labels and batches are applied to.

mod channels;
mod history;
mod info;
mod login;
mod messages;
mod people;

use std::time::Instant;

use darkirc_core::kvdb::Ticket;

use super::caps::Cap;
use super::client::{Client, ClientId};
use super::hub::Hub;
use super::reader::Input;
use super::text::split;
use super::{IrcServer, Line};
use crate::irc::text::clip;

const MAX_LABEL_BYTES: usize = 64;
/// How much of a client's own parameter a reply repeats.
const MAX_QUOTED_BYTES: usize = 64;

/// When a command may be used.
#[derive(Clone, Copy, PartialEq, Eq)]
enum When {
    Always,
    Unregistered,
    Registered,
}

/// The name, the fewest parameters, when it is allowed, and the handler.
type Command = (&'static str, usize, When, fn(&mut Context<'_>, &Line));

const COMMANDS: &[Command] = &[
    ("PRIVMSG", 0, When::Registered, messages::privmsg),
    ("NOTICE", 0, When::Registered, messages::notice),
    // Typing notifications and reactions would tell the network more than the user wrote.
    ("TAGMSG", 0, When::Registered, |_, _| {}),
    ("PING", 1, When::Always, login::ping),
    ("PONG", 0, When::Always, login::pong),
    ("CAP", 1, When::Always, login::cap),
    ("PASS", 1, When::Unregistered, login::pass),
    ("AUTHENTICATE", 1, When::Always, login::authenticate),
    ("NICK", 0, When::Always, login::nick),
    ("USER", 4, When::Unregistered, login::user),
    ("QUIT", 0, When::Always, login::quit),
    ("JOIN", 1, When::Registered, channels::join),
    ("PART", 1, When::Registered, channels::part),
    ("TOPIC", 1, When::Registered, channels::topic),
    ("NAMES", 0, When::Registered, channels::names),
    ("LIST", 0, When::Registered, channels::list),
    ("MODE", 1, When::Registered, channels::mode),
    ("WHO", 0, When::Registered, people::who),
    ("WHOIS", 0, When::Registered, people::whois),
    ("USERHOST", 1, When::Registered, people::userhost),
    ("ISON", 1, When::Registered, people::ison),
    ("AWAY", 0, When::Registered, people::away),
    ("CHATHISTORY", 0, When::Registered, history::chathistory),
    ("MARKREAD", 0, When::Registered, history::markread),
    ("LUSERS", 0, When::Registered, |context, _| info::lusers(context)),
    ("MOTD", 0, When::Registered, |context, _| info::motd(context)),
    ("TIME", 0, When::Registered, info::time),
    ("VERSION", 0, When::Registered, info::version),
    ("INFO", 0, When::Registered, info::info),
    ("ADMIN", 0, When::Registered, info::admin),
    ("REHASH", 0, When::Registered, info::rehash),
];

/// The answer to one command, as it is put together.
#[derive(Default)]
struct Response {
    label: Option<String>,
    lines: Vec<Line>,
    /// The write that must be durable before the lines go.
    ticket: Option<Ticket>,
    /// A password to check before the answer is complete.
    check: Option<login::Check>,
    /// Why the connection ends after it.
    close: Option<String>,
}

/// What a handler works with.
struct Context<'a> {
    server: &'a IrcServer,
    /// Its clients are the others.
    hub: &'a mut Hub,
    client: &'a mut Client,
    response: Response,
    now_ms: u64,
}

/// Handles one line from the client `id`.
pub(super) async fn handle(server: &IrcServer, id: ClientId, input: Input) {
    let line = match input {
        Input::Line(text) => Line::parse(&text).ok_or(None),
        Input::TooLong => Err(Some("Input line was too long")),
    };
    let mut unfinished = run(server, id, Response::default(), |context| match &line {
        Ok(line) => dispatch(context, line),
        Err(Some(why)) => {
            context.numeric(417, &[], why);
            // It may have been an HTTP request line, whose body must not be obeyed.
            if context.client.registered.is_none() {
                context.close(why);
            }
        }
        Err(None) => {}
    })
    .await;
    while let Some(mut response) = unfinished {
        let Some(check) = response.check.take() else { return };
        let right = server.verify(check.hash, check.password).await;
        unfinished = run(server, id, response, |context| (check.then)(context, right)).await;
    }
}

/// Runs `step` once the history is ready. Returns the response if it waits for a password check.
async fn run(
    server: &IrcServer,
    id: ClientId,
    response: Response,
    step: impl FnOnce(&mut Context<'_>),
) -> Option<Response> {
    loop {
        {
            let hub = &mut *server.hub.lock();
            if hub.history.ready {
                let mut client = hub.clients.remove(&id)?;
                client.last_input = Instant::now();
                let mut context =
                    Context { server, hub, client: &mut client, response, now_ms: server.now_ms() };
                step(&mut context);
                let unfinished = context.finish();
                hub.clients.insert(id, client);
                return unfinished;
            }
        }
        server.until(|hub| hub.history.ready).await;
    }
}

fn dispatch(context: &mut Context<'_>, line: &Line) {
    let command = COMMANDS.iter().find(|command| command.0.eq_ignore_ascii_case(&line.verb));
    if context.client.closing.is_some() && command.is_none_or(|command| command.0 != "PONG") {
        return;
    }
    let label = line.tag("label").filter(|label| (1..=MAX_LABEL_BYTES).contains(&label.len()));
    if context.client.caps.has(Cap::LabeledResponse) {
        context.response.label = label.map(str::to_owned);
    }
    let registered = context.client.registered.is_some();
    match command {
        // A web page can make a browser send lines to a local port, but they start like this.
        _ if !registered && line.params.len() == 2 && line.param(1).starts_with("HTTP/") => {
            context.close("This is an IRC server, not a web server");
        }
        Some((_, _, When::Registered, _)) | None if !registered => {
            context.numeric(451, &[], "You have not registered");
        }
        Some((_, _, When::Unregistered, _)) if registered => {
            context.numeric(462, &[], "You may not reregister")
        }
        Some(&(name, fewest, ..)) if line.params.len() < fewest => context.needs_more(name),
        Some((.., handler)) => handler(context, line),
        None => match context.server.service(&line.verb) {
            Some(service) => messages::ask(context, service, &line.params.join(" ")),
            None => context.numeric(421, &[&line.verb], "Unknown command"),
        },
    }
}

fn quoted(param: &str) -> &str {
    clip(param, MAX_QUOTED_BYTES)
}

impl Context<'_> {
    fn reply(&mut self, line: Line) {
        self.response.lines.push(line);
    }

    fn numeric_start(&self, code: u16, params: &[&str]) -> Line {
        let params: Vec<_> =
            [self.client.name()].into_iter().chain(params.iter().map(|p| quoted(p))).collect();
        Line::from_server(&format!("{code:03}"), &params)
    }

    fn numeric(&mut self, code: u16, params: &[&str], text: &str) {
        self.reply(self.numeric_start(code, params).text(text));
    }

    /// A numeric whose last parameter is not free text.
    fn bare_numeric(&mut self, code: u16, params: &[&str]) {
        self.reply(self.numeric_start(code, params));
    }

    /// As many numerics as it takes to list `words`, each under 32 bytes.
    fn numeric_list(&mut self, code: u16, params: &[&str], words: &[String]) {
        let start = self.numeric_start(code, params);
        for piece in split(&words.join(" "), start.room()) {
            self.reply(start.clone().text(piece.trim_end()));
        }
    }

    fn needs_more(&mut self, command: &str) {
        self.numeric(461, &[command], "Not enough parameters");
    }

    fn notice(&mut self, text: &str) {
        self.response.lines.extend(self.client.server_notices(text));
    }

    /// A standard reply: the command, a code, and what it is about.
    fn fail(&mut self, params: &[&str], text: &str) {
        let params: Vec<_> = params.iter().map(|param| quoted(param)).collect();
        self.reply(Line::from_server("FAIL", &params).text(text));
    }

    fn close(&mut self, why: &str) {
        self.response.close = Some(why.to_owned());
    }

    /// Queues the response, or returns it if it is not complete.
    fn finish(self) -> Option<Response> {
        if self.response.check.is_some() {
            return Some(self.response);
        }
        let Response { label, mut lines, ticket, close, .. } = self.response;
        if let Some(label) = label {
            match lines.len() {
                0 => lines.push(Line::from_server("ACK", &[])),
                1 => {}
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
