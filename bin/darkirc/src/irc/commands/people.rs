//! What can be asked about nicks. It is little: no user name, host or idle time is ever told.

use std::collections::BTreeMap;

use super::context::Context;
use super::lookup::{Person, find, find_all, locals, members, spelling};
use crate::chat::fold;
use crate::irc::limits::MAX_AWAY_BYTES;
use crate::irc::line::Line;
use crate::irc::text::clip;
use crate::irc::wildcard::fits;

const MAX_USERHOST_NICKS: usize = 5;

pub(super) fn who(context: &mut Context<'_>, line: &Line) {
    let mask = line.params.first().map_or("*", String::as_str);
    let (channel, found) = if mask.starts_with('#') {
        (spelling(context, mask), members(context, mask))
    } else if mask.contains(['*', '?']) {
        let matching = locals(context).filter(|client| fits(mask, &client.nick));
        let by_nick: BTreeMap<_, _> = matching.map(|c| (fold(&c.nick), Person::local(c))).collect();
        ("*".to_owned(), by_nick.into_values().collect())
    } else {
        ("*".to_owned(), find(context, mask).into_iter().collect())
    };
    for Person { nick, about, away, user, host, .. } in found {
        let flag = if away.is_some() { "G" } else { "H" };
        context.numeric(
            352,
            &[&channel, user, &host, context.server(), &nick, flag],
            &format!("0 {about}"),
        );
    }
    context.numeric(315, &[mask], "End of WHO list");
}

pub(super) fn whois(context: &mut Context<'_>, line: &Line) {
    let Some(asked) = line.params.last().filter(|nick| !nick.is_empty()) else {
        return context.numeric(431, &[], "No nickname given");
    };
    if let Some(Person { nick, about, away, user, host, is_contact }) = find(context, asked) {
        context.numeric(311, &[&nick, user, &host, "*"], about);
        let has_them = |name: &&String| {
            members(context, name).iter().any(|m| m.nick.eq_ignore_ascii_case(&nick))
        };
        let mine = context.client.feed.follows.values().map(|follow| &follow.name);
        let shared: Vec<_> = mine.filter(|name| !is_contact && has_them(name)).cloned().collect();
        context.numeric_list(319, &[&nick], &shared);
        context.numeric(312, &[&nick, context.server()], "Your darkirc node");
        if let Some(away) = away {
            context.numeric(301, &[&nick], &away);
        }
    } else {
        context.numeric(401, &[asked], "No such nick");
    }
    context.numeric(318, &[asked], "End of /WHOIS list");
}

fn asked_for(context: &Context<'_>, line: &Line) -> impl Iterator<Item = Person> + use<> {
    let nicks: Vec<_> = line.params.iter().flat_map(|param| param.split(' ')).collect();
    find_all(context, &nicks).into_iter()
}

pub(super) fn userhost(context: &mut Context<'_>, line: &Line) {
    let describe = |Person { nick, away, user, host, .. }| {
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
