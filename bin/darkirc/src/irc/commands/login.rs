//! Registration, passwords, and keeping or ending the connection.

use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::context::{Context, Slow};
use super::{channels, info};
use crate::chat::{Device, MAX_LINES, is_nick, is_reserved};
use crate::irc::caps::{Cap, OFFERED};
use crate::irc::client::Client;
use crate::irc::limits::{MAX_MULTILINE_BYTES, MAX_USER_BYTES};
use crate::irc::line::{Line, mask};
use crate::irc::silence::Silence;
use crate::irc::text::clip;

const MAX_SASL_FAILURES: u8 = 3;
const SASL_CHUNK_BYTES: usize = 400;
const MAX_SASL_BYTES: usize = 3 * SASL_CHUNK_BYTES;

/// Without a configured password, any is right.
fn check(context: &mut Context<'_>, password: Option<String>, then: fn(&mut Context<'_>, bool)) {
    match (context.hub.password.clone(), password) {
        (Some(hash), Some(password)) => {
            context.response.slow = Some(Slow::Password { hash, password, then })
        }
        (hash, _) => then(context, hash.is_none()),
    }
}

fn try_register(context: &mut Context<'_>) {
    let client = &mut *context.client;
    if client.registered.is_some()
        || client.login.negotiating
        || client.nick.is_empty()
        || client.login.user.is_empty()
    {
        return;
    }
    let password = client.login.password.take();
    if client.login.sasl.take().is_some() {
        context.numeric(906, &[], "SASL authentication aborted");
    }
    if context.client.login.authenticated {
        register(context, true)
    } else {
        check(context, password, register)
    }
}

fn register(context: &mut Context<'_>, admitted: bool) {
    if !admitted {
        context.numeric(464, &[], "Password incorrect");
        return context.close("This node needs its password, with PASS or SASL PLAIN");
    }
    context.client.registered = Some(Instant::now());
    context.client.feed.notices_due = true;
    context.client.device = device_of(context.client);
    context.chat().history().meet(&mut context.client.device);
    context.client.silence =
        Silence::load(&*context.shared.setup.store, &context.client.device.user);
    info::welcome(context);
    context.client.follow_keyring(context.shared.chat());
    tell_of_unread(context);
    if !context.client.caps.has(Cap::NoAutojoin) {
        for name in [context.hub.autojoin.clone(), context.chat().invited_channels()].concat() {
            channels::join_one(context, &name);
        }
    }
}

/// A client that fetches its own history asks only for what is new since it last ran. On its first
/// run it would never learn of a direct message that has been waiting.
fn tell_of_unread(context: &mut Context<'_>) {
    if !context.client.caps.has(Cap::ChatHistory) {
        return;
    }
    let (history, follows) = (context.chat().history(), context.client.feed.follows.values());
    let unread = follows.filter(|follow| history.has_unread(&follow.conversation).unwrap_or(true));
    let names = unread.map(|follow| follow.name.as_str()).collect::<Vec<_>>().join(", ");
    if !names.is_empty() {
        context.notice(&format!("Unread direct messages from {names}. /query shows them."));
    }
}

/// Programs differ in the capabilities that they ask for, which tells them apart if they have no
/// `@device`. The real name can tell two copies of one program apart.
fn device_of(client: &Client) -> Device {
    let (login, caps) = (&client.login, client.caps.names());
    let name = match &login.sasl_device {
        Some(device) if !login.user.contains('@') => format!("{}@{device}", login.user),
        _ => login.user.clone(),
    };
    Device::of(&name, format!("{caps}\n{}", login.real_name).as_bytes())
}

pub(super) fn cap(context: &mut Context<'_>, line: &Line) {
    let subcommand = line.param(0).to_ascii_uppercase();
    let client = &mut *context.client;
    let (verb, text) = match subcommand.as_str() {
        "LS" => {
            let with_values = line.param(1).parse().is_ok_and(|version: u32| version >= 302);
            client.login.is_version_302 |= with_values;
            let offer = |(cap, name): (Cap, &str)| match cap {
                Cap::Sasl if with_values => format!("{name}=PLAIN"),
                Cap::Multiline if with_values => {
                    format!("{name}=max-bytes={MAX_MULTILINE_BYTES},max-lines={MAX_LINES}")
                }
                _ => name.to_owned(),
            };
            ("LS", OFFERED.map(offer).join(" "))
        }
        "LIST" => ("LIST", client.caps.names()),
        "REQ" => {
            // Version 302 includes it for good.
            let is_refused = client.login.is_version_302
                && line.param(1).split(' ').any(|word| word == "-cap-notify");
            let changed = client.caps.after(line.param(1)).filter(|_| !is_refused);
            client.caps = changed.unwrap_or(client.caps);
            (if changed.is_some() { "ACK" } else { "NAK" }, line.param(1).to_owned())
        }
        "END" => {
            client.login.negotiating = false;
            return try_register(context);
        }
        _ => return context.numeric(410, &[line.param(0)], "Invalid CAP command"),
    };
    client.login.negotiating |= verb != "LIST";
    let reply = client.server_line("CAP", &[client.name(), verb]).text(text);
    context.reply(reply);
}

pub(super) fn pass(context: &mut Context<'_>, line: &Line) {
    // Some clients send a password with spaces and no colon.
    context.client.login.password = Some(line.params.join(" "));
}

pub(super) fn authenticate(context: &mut Context<'_>, line: &Line) {
    let (client, word) = (&mut *context.client, line.param(0));
    if client.login.authenticated || client.registered.is_some() {
        return context.numeric(907, &[], "You have already authenticated");
    }
    match client.login.sasl.take() {
        _ if !client.caps.has(Cap::Sasl) => {
            context.numeric(904, &[], "Request the sasl capability first")
        }
        _ if word == "*" => context.numeric(906, &[], "SASL authentication aborted"),
        None if word.eq_ignore_ascii_case("PLAIN") => {
            client.login.sasl = Some(String::new());
            context.reply(Line::new(None, "AUTHENTICATE", &["+"]));
        }
        None => {
            context.numeric(908, &["PLAIN"], "are available SASL mechanisms");
            context.numeric(904, &[], "SASL authentication failed");
        }
        Some(earlier) if word.len() > SASL_CHUNK_BYTES || earlier.len() >= MAX_SASL_BYTES => {
            context.numeric(905, &[], "SASL message too long");
        }
        Some(earlier) if word.len() == SASL_CHUNK_BYTES => client.login.sasl = Some(earlier + word),
        Some(earlier) => match plain(&(earlier + if word == "+" { "" } else { word })) {
            Some((account, password)) => {
                let device =
                    account.split_once('@').map(|(_, device)| clip(device, MAX_USER_BYTES));
                client.login.sasl_device = device.map(str::to_owned);
                check(context, Some(password), sasl_done);
            }
            None => sasl_done(context, false),
        },
    }
}

/// The account and the password. The node has one password, which goes with any account.
fn plain(base64: &str) -> Option<(String, String)> {
    let fields = String::from_utf8(BASE64_STANDARD.decode(base64).ok()?).ok()?;
    let (account, password) = fields.split_once('\0')?.1.split_once('\0')?;
    Some((account.to_owned(), password.to_owned()))
}

fn sasl_done(context: &mut Context<'_>, right: bool) {
    if right {
        context.client.login.authenticated = true;
        let nick = context.client.name().to_owned();
        context.numeric(900, &[&mask(&nick), &nick], "You are now logged in");
        return context.numeric(903, &[], "SASL authentication successful");
    }
    context.numeric(904, &[], "SASL authentication failed");
    context.client.login.failures += 1;
    if context.client.login.failures >= MAX_SASL_FAILURES {
        context.close("Too many wrong passwords");
    }
}

pub(super) fn nick(context: &mut Context<'_>, line: &Line) {
    let nick = line.param(0);
    if nick.is_empty() {
        context.numeric(431, &[], "No nickname given");
    } else if !is_nick(nick) {
        context.numeric(432, &[nick], "A nick has 1 to 24 letters, digits or -_[]\\^{}|`");
    } else if is_reserved(nick) {
        context.numeric(432, &[nick], "That nick is reserved for a service");
    } else if context.client.registered.is_none() {
        context.client.nick = nick.to_owned();
        try_register(context);
    } else if context.client.nick != nick {
        context.hub.tell_rename(context.client, nick, context.now_ms);
        let old = std::mem::replace(&mut context.client.nick, nick.to_owned());
        context.client.feed.note_rename(&old, nick);
        context.reply(Line::from_nick(&old, "NICK", &[nick]));
    }
}

pub(super) fn user(context: &mut Context<'_>, line: &Line) {
    context.client.login.user = clip(line.param(0), MAX_USER_BYTES).to_owned();
    context.client.login.real_name = line.param(3).to_owned();
    try_register(context);
}

pub(super) fn ping(context: &mut Context<'_>, line: &Line) {
    context.reply(context.client.server_line("PONG", &[context.server()]).text(line.param(0)));
}

pub(super) fn pong(context: &mut Context<'_>, line: &Line) {
    let (chat, client) = (context.chat(), &mut *context.client);
    for token in &line.params {
        for received in client.feed.pong(token) {
            client.note_received(received, chat);
        }
    }
    chat.history().save();
    // More may have been sent since, and need a `PING` of its own.
    client.wake();
}

pub(super) fn quit(context: &mut Context<'_>, line: &Line) {
    let why = format!("Quit: {}", line.param(0));
    context.hub.quit(context.client, why.trim_end_matches([':', ' ']), context.now_ms);
    context.close("Goodbye");
}
