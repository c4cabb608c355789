//! `SEARCH`: soju's extension for clients that ask for it, and plain words for the others.

use std::collections::BTreeSet;

use super::context::{Context, Found, Slow};
use super::lookup::{conversation, spelling};
use crate::chat::{Author, Conversation, Query, Speech, is_channel};
use crate::irc::caps::Cap;
use crate::irc::line::{Line, parse_tags};
use crate::timestamp::{format_minute, parse_time};

const MAX_MATCHES: usize = 100;
const PLAIN_MATCHES: usize = 20;
const ATTRIBUTES: [&str; 6] = ["in", "from", "after", "before", "text", "limit"];
const USAGE: &str = "Usage: SEARCH [#channel] [in:contact] [from:nick] words";

pub(super) fn search(context: &mut Context<'_>, line: &Line) {
    let (request, mut query) = (line.params.join(" "), Query::default());
    query.own_nick = context.client.nick.clone();
    let is_extension = match request.split_once('=') {
        Some((name, _)) => context.client.caps.has(Cap::Search) || ATTRIBUTES.contains(&name),
        None => false,
    };
    let parsed = match is_extension {
        true => read_attributes(context, &request, &mut query),
        false => read_words(context, &request, &mut query),
    };
    if let Err(why) = parsed {
        return match context.client.caps.has(Cap::Search) {
            true => context.fail(&["SEARCH", "INVALID_PARAMS"], why),
            false => context.notice(why),
        };
    }
    if query.conversations.is_empty() {
        query.conversations = everywhere(context);
    }
    // To a client that did not ask for the extension, a result as a message would look new.
    let then =
        if is_extension && context.client.caps.has(Cap::Search) { as_messages } else { as_notices };
    context.response.slow = Some(Slow::Search { query, then });
}

fn target(context: &Context<'_>, name: &str) -> Result<Vec<Conversation>, &'static str> {
    Ok(vec![conversation(context, name).ok_or("No such channel or contact")?])
}

fn read_attributes(
    context: &Context<'_>,
    request: &str,
    query: &mut Query,
) -> Result<(), &'static str> {
    let time = |text: &str| parse_time(text).ok_or("Expected a time as YYYY-MM-DDThh:mm:ss.sssZ");
    query.limit = MAX_MATCHES;
    for (name, value) in parse_tags(request) {
        match name.as_str() {
            "in" => query.conversations = target(context, &value)?,
            "from" => query.from = Some(value),
            "after" => query.after_ms = Some(time(&value)?),
            "before" => query.before_ms = Some(time(&value)?),
            "text" => query.words = value,
            "limit" => {
                query.limit =
                    MAX_MATCHES.min(value.parse().map_err(|_| "Expected a number as the limit")?)
            }
            _ => return Err("Expected the attributes in, from, after, before, text and limit"),
        }
    }
    Ok(())
}

fn read_words(context: &Context<'_>, request: &str, query: &mut Query) -> Result<(), &'static str> {
    query.limit = PLAIN_MATCHES;
    let mut words = Vec::new();
    for (place, word) in request.split_whitespace().enumerate() {
        match word.split_once(':') {
            _ if place == 0 && is_channel(word) => query.conversations = target(context, word)?,
            Some(("in", name)) => query.conversations = target(context, name)?,
            Some(("from", nick)) => query.from = Some(nick.to_owned()),
            _ => words.push(word),
        }
    }
    query.words = words.join(" ");
    if words.is_empty() && query.from.is_none() { Err(USAGE) } else { Ok(()) }
}

/// The client's channels and contacts, and the channels in the config.
fn everywhere(context: &Context<'_>) -> Vec<Conversation> {
    let keyring = context.chat().keyring();
    let followed = context.client.feed.follows.values().map(|follow| follow.conversation.clone());
    let configured = keyring.conversations().filter(Conversation::is_channel);
    followed.chain(configured).collect::<BTreeSet<_>>().into_iter().collect()
}

fn as_messages(context: &mut Context<'_>, found: Found) {
    let messages = match found {
        Ok(messages) => messages,
        Err(why) => return context.fail(&["SEARCH", "INTERNAL_ERROR"], &why.to_string()),
    };
    let mut lines = Vec::new();
    for message in messages {
        let name = spelling(context, &message.conversation.name);
        lines.extend(context.client.viewer().lines(&message, &name));
    }
    context.response.lines.extend(context.client.batch(&["soju.im/search"], lines));
}

fn as_notices(context: &mut Context<'_>, found: Found) {
    let messages = match found {
        Ok(messages) => messages,
        Err(why) => return context.notice(&format!("The search failed: {why}")),
    };
    for message in &messages {
        let name = spelling(context, &message.conversation.name);
        if context.client.viewer().is_silenced(message, &name) {
            continue;
        }
        let author = match &message.author {
            Author::Nick(nick) => context.client.viewer().nick_of(nick, message.is_own()),
            Author::Contact => name.clone(),
            Author::Me => context.client.nick.clone(),
        };
        // On one line, or a peer's words could pass for a notice of the server's.
        let words = Speech::of(&message.text).words.replace(['\r', '\n'], " ");
        context.notice(&format!("{} {name} <{author}> {words}", format_minute(message.written_ms)));
    }
    context.notice(match messages.len() {
        0 => "No message matches.",
        PLAIN_MATCHES.. => "End of search. There may be more: add a word to narrow it.",
        _ => "End of search.",
    });
}
