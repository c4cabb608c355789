//! The commands, as rows of a table.

mod batch;
mod channels;
mod context;
mod help;
mod history;
mod info;
mod lists;
mod login;
mod lookup;
mod markers;
mod messages;
mod people;
mod search;

use std::time::Instant;

use log::trace;

use self::context::{Context, Response, Slow};
use super::client::ClientId;
use super::line::Line;
use super::multiline::Fault;
use super::reader::Input;
use super::shared::Shared;

/// When a command may be used.
#[derive(Clone, Copy, PartialEq, Eq)]
enum When {
    Always,
    Unregistered,
    Registered,
}

/// The name, how many parameters it needs that are not empty, when it is allowed, and the handler.
type Command = (&'static str, usize, When, fn(&mut Context<'_>, &Line));

const COMMANDS: &[Command] = &[
    ("PRIVMSG", 0, When::Registered, messages::privmsg),
    ("NOTICE", 0, When::Registered, messages::notice),
    ("TAGMSG", 1, When::Registered, messages::tagmsg),
    ("BATCH", 1, When::Registered, batch::batch),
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
    ("MONITOR", 1, When::Registered, lists::monitor),
    ("SILENCE", 0, When::Registered, lists::silence),
    ("AWAY", 0, When::Registered, people::away),
    ("CHATHISTORY", 0, When::Registered, history::chathistory),
    ("MARKREAD", 0, When::Registered, markers::markread),
    ("SEARCH", 0, When::Registered, search::search),
    ("LUSERS", 0, When::Registered, |context, _| info::lusers(context)),
    ("MOTD", 0, When::Registered, |context, _| info::motd(context)),
    ("TIME", 0, When::Registered, info::time),
    ("VERSION", 0, When::Registered, info::version),
    ("INFO", 0, When::Registered, info::info),
    ("ADMIN", 0, When::Registered, info::admin),
    ("HELP", 0, When::Registered, help::help),
    ("REHASH", 0, When::Registered, info::rehash),
];

/// Handles one line from the client `id`.
pub(super) async fn handle(shared: &Shared, id: ClientId, input: Input) {
    let first = |context: &mut Context<'_>| match input {
        Input::Line(text) => {
            if let Some(line) = Line::parse(&text) {
                dispatch(context, &line);
            }
        }
        Input::TooLong => refuse_long_line(context),
    };
    let mut unfinished = run(shared, id, Response::default(), first).await;
    while let Some(mut response) = unfinished {
        unfinished = match response.slow.take() {
            Some(Slow::Password { hash, password, then }) => {
                let right = shared.verify(hash, password).await;
                run(shared, id, response, |context| then(context, right)).await
            }
            Some(Slow::Search { query, then }) => {
                let found = query.run(shared.chat().history()).await;
                run(shared, id, response, |context| then(context, found)).await
            }
            None => None,
        };
    }
}

/// Runs `step` once the history is complete. Returns the response if it has slow work left.
async fn run(
    shared: &Shared,
    id: ClientId,
    response: Response,
    step: impl FnOnce(&mut Context<'_>),
) -> Option<Response> {
    loop {
        let changed = shared.chat().listen();
        {
            let hub = &mut *shared.hub.lock();
            if shared.follow_keys(hub) {
                let mut client = hub.clients.remove(&id)?;
                client.last_input = Instant::now();
                let (now_ms, before) =
                    (shared.now_ms(), (client.is_present(), client.nick.clone()));
                let mut context = Context { shared, hub, client: &mut client, response, now_ms };
                step(&mut context);
                let unfinished = context.finish();
                let has_changed = before.0 != client.is_present() || before.1 != client.nick;
                hub.clients.insert(id, client);
                if has_changed {
                    hub.share_nicks();
                }
                hub.wake_monitors();
                return unfinished;
            }
        }
        changed.await;
    }
}

fn refuse_long_line(context: &mut Context<'_>) {
    const WHY: &str = "Input line was too long";
    context.numeric(417, &[], WHY);
    batch::refuse(context, Fault::invalid("One of its lines was too long"));
    // It may have been an HTTP request line, whose body must not be obeyed.
    if context.client.registered.is_none() {
        context.close(WHY);
    }
}

fn dispatch(context: &mut Context<'_>, line: &Line) {
    let command = COMMANDS.iter().find(|command| command.0.eq_ignore_ascii_case(&line.verb));
    if context.client.closing.is_some() && command.is_none_or(|command| command.0 != "PONG") {
        return;
    }
    // Only the table's own word: an unknown verb may be a password typed in the wrong place.
    trace!("IRC command {}", command.map_or("unknown", |command| command.0));
    context.take_label(line);
    let registered = context.client.registered.is_some();
    match command {
        // A web page can make a browser send lines to a local port, but they start like this.
        _ if !registered && line.params.len() == 2 && line.param(1).starts_with("HTTP/") => {
            context.close("This is an IRC server, not a web server");
        }
        None if !registered && line.verb.starts_with('{') => {
            context.close("This is the IRC port. JSON-RPC is served at rpc_listen");
        }
        Some((_, _, When::Registered, _)) | None if !registered => {
            context.numeric(451, &[], "You have not registered");
        }
        Some((_, _, When::Unregistered, _)) if registered => {
            context.numeric(462, &[], "You may not reregister")
        }
        _ if line.tag("batch").is_some() && context.client.may_send_batches() => {
            batch::collect(context, line)
        }
        Some(&(name, needed, ..)) if (0..needed).any(|place| line.param(place).is_empty()) => {
            context.needs_more(name)
        }
        Some((.., handler)) => handler(context, line),
        None => match context.shared.service(&line.verb) {
            Some(service) => messages::ask(context, service, &line.params.join(" ")),
            None => context.numeric(421, &[&line.verb], "Unknown command"),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_its_help() {
        let mut commands: Vec<_> = COMMANDS.iter().map(|command| command.0).collect();
        commands.sort();
        let topics: Vec<_> = help::TOPICS.iter().map(|topic| help::command_of(topic.0)).collect();
        assert_eq!(commands, topics);
    }
}
