//! What can be asked about nicks. It is little: no user name, host or idle time is ever told.

use std::collections::BTreeMap;

use super::{Context, channels};
use crate::chat::{fold, is_channel};
use crate::irc::client::Client;
use crate::irc::line::{ANON_HOST, ANON_USER};
use crate::irc::service::SERVICE_USER;
use crate::irc::text::clip;
use crate::irc::{Line, SERVER_NAME};

pub(super) const MAX_AWAY_BYTES: usize = 300;
const MAX_USERHOST_NICKS: usize = 5;
const REMOTE: &str = "Someone on the network; nicks are not authenticated";

pub(super) struct Person {
    pub nick: String,
    about: &'static str,
    away: Option<String>,
    user_and_host: [&'static str; 2],
}

impl Person {
    fn new(nick: &str, about: &'static str) -> Self {
        Self { nick: nick.to_owned(), about, away: None, user_and_host: [ANON_USER, ANON_HOST] }
    }

    fn local(client: &Client) -> Self {
        Self { away: client.away.clone(), ..Self::new(&client.nick, "A client of this node") }
    }
}

/// The asking client, then the others.
fn locals<'a>(context: &'a Context<'_>) -> impl Iterator<Item = &'a Client> {
    [&*context.client].into_iter().chain(context.hub.present())
}

/// This node's clients in a channel, and the remote nicks that spoke there last. Each nick once.
pub(super) fn members(context: &Context<'_>, name: &str) -> Vec<Person> {
    let history = &context.hub.history;
    let Some(channel) = history.keyring.conversation(name).filter(|_| is_channel(name)) else {
        return Vec::new();
    };
    let here = locals(context).filter(|client| client.is_in(&channel.name)).map(Person::local);
    let mut members = BTreeMap::new();
    for person in here.chain(history.index.speakers(&channel).map(|nick| Person::new(nick, REMOTE)))
    {
        members.entry(fold(&person.nick)).or_insert(person);
    }
    members.into_values().collect()
}

fn find(context: &Context<'_>, nick: &str) -> Option<Person> {
    let history = &context.hub.history;
    if let Some(service) = context.server.service(nick) {
        let user_and_host = [SERVICE_USER, SERVER_NAME];
        return Some(Person {
            user_and_host,
            ..Person::new(service.name(), "A service of this node")
        });
    }
    let contact = || history.keyring.spelling(nick).filter(|name| !is_channel(name));
    let mut speakers =
        context.client.feed.follows.values().flat_map(|f| history.index.speakers(&f.conversation));
    (locals(context).find(|client| client.has_nick(nick)).map(Person::local))
        .or_else(|| {
            contact().map(|name| Person::new(name, "A contact; direct messages are encrypted"))
        })
        .or_else(|| {
            speakers
                .find(|known| known.eq_ignore_ascii_case(nick))
                .map(|nick| Person::new(nick, REMOTE))
        })
}

/// Whether `nick` fits a mask with `*` and `?`.
fn fits(mask: &str, nick: &str) -> bool {
    // For each length, whether the mask so far fits that much of the nick.
    let mut fitting: Vec<_> = (0..=nick.len()).map(|length| length == 0).collect();
    for wanted in mask.bytes() {
        let mut before = std::mem::replace(&mut fitting[0], false);
        fitting[0] = before && wanted == b'*';
        for (place, byte) in nick.bytes().enumerate() {
            let now = match wanted {
                b'*' => fitting[place] || fitting[place + 1],
                _ => before && (wanted == b'?' || wanted.eq_ignore_ascii_case(&byte)),
            };
            before = std::mem::replace(&mut fitting[place + 1], now);
        }
    }
    fitting[nick.len()]
}

pub(super) fn who(context: &mut Context<'_>, line: &Line) {
    let mask = line.params.first().map_or("*", String::as_str);
    let (channel, found) = if mask.starts_with('#') {
        (channels::spelling(context, mask), members(context, mask))
    } else if mask.contains(['*', '?']) {
        let matching = locals(context).filter(|client| fits(mask, &client.nick));
        let by_nick: BTreeMap<_, _> = matching.map(|c| (fold(&c.nick), Person::local(c))).collect();
        ("*".to_owned(), by_nick.into_values().collect())
    } else {
        ("*".to_owned(), find(context, mask).into_iter().collect())
    };
    for Person { nick, about, away, user_and_host: [user, host] } in found {
        let flag = if away.is_some() { "G" } else { "H" };
        context.numeric(
            352,
            &[&channel, user, host, SERVER_NAME, &nick, flag],
            &format!("0 {about}"),
        );
    }
    context.numeric(315, &[mask], "End of WHO list");
}

pub(super) fn whois(context: &mut Context<'_>, line: &Line) {
    let Some(asked) = line.params.last().filter(|nick| !nick.is_empty()) else {
        return context.numeric(431, &[], "No nickname given");
    };
    if let Some(Person { nick, about, away, user_and_host: [user, host] }) = find(context, asked) {
        context.numeric(311, &[&nick, user, host, "*"], about);
        let has_them = |name: &&String| {
            members(context, name).iter().any(|m| m.nick.eq_ignore_ascii_case(&nick))
        };
        let mine = context.client.feed.follows.values().map(|follow| &follow.name);
        let shared: Vec<_> = mine.filter(has_them).cloned().collect();
        context.numeric_list(319, &[&nick], &shared);
        context.numeric(312, &[&nick, SERVER_NAME], "Your darkirc node");
        if let Some(away) = away {
            context.numeric(301, &[&nick], &away);
        }
    } else {
        context.numeric(401, &[asked], "No such nick");
    }
    context.numeric(318, &[asked], "End of /WHOIS list");
}

fn asked_for<'a>(context: &'a Context<'_>, line: &'a Line) -> impl Iterator<Item = Person> {
    line.params.iter().flat_map(|param| param.split(' ')).filter_map(|nick| find(context, nick))
}

pub(super) fn userhost(context: &mut Context<'_>, line: &Line) {
    let describe = |Person { nick, away, user_and_host: [user, host], .. }| {
        format!("{nick}={}{user}@{host}", if away.is_some() { '-' } else { '+' })
    };
    let found: Vec<_> = asked_for(context, line).take(MAX_USERHOST_NICKS).map(describe).collect();
    context.numeric(302, &[], &found.join(" "));
}

pub(super) fn ison(context: &mut Context<'_>, line: &Line) {
    let found: Vec<_> = asked_for(context, line).map(|person| person.nick).collect();
    if found.is_empty() {
        context.numeric(303, &[], "")
    } else {
        context.numeric_list(303, &[], &found)
    }
}

pub(super) fn away(context: &mut Context<'_>, line: &Line) {
    let text = line.param(0);
    let text = clip(text, MAX_AWAY_BYTES);
    context.client.away = (!text.is_empty()).then(|| text.to_owned());
    match context.client.away {
        Some(_) => context.numeric(306, &[], "You have been marked as being away"),
        None => context.numeric(305, &[], "You are no longer marked as being away"),
    }
}

pub(super) fn user_mode(context: &mut Context<'_>, line: &Line) {
    let (nick, was_invisible) = (line.param(0), context.client.invisible);
    if !context.client.has_nick(nick) {
        return match find(context, nick) {
            Some(_) => context.numeric(502, &[], "Can't change mode for other users"),
            None => context.numeric(401, &[nick], "No such nick"),
        };
    }
    if line.params.len() < 2 {
        return context.bare_numeric(221, &[if was_invisible { "+i" } else { "+" }]);
    }
    let (mut adding, mut unknown) = (true, false);
    for flag in line.param(1).chars() {
        match flag {
            '+' | '-' => adding = flag == '+',
            'i' => context.client.invisible = adding,
            _ => unknown = true,
        }
    }
    if context.client.invisible != was_invisible {
        let change = if was_invisible { "-i" } else { "+i" };
        context.reply(Line::from_nick(
            &context.client.nick,
            "MODE",
            &[&context.client.nick, change],
        ));
    }
    if unknown {
        context.numeric(501, &[], "Unknown MODE flag");
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn masks_fit_whole_nicks_in_any_case() {
        let fits = |mask| super::fits(mask, "Alice");
        assert_eq!(["*", "a*", "*LI*e", "?lic?", "alice*"].map(fits), [true; 5]);
        assert_eq!(["", "a", "*l", "alice?", "b*"].map(fits), [false; 5]);
    }
}
