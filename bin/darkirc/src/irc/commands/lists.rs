//! `MONITOR` and `SILENCE`, the two lists of nicks that a client keeps on the server.

use super::context::Context;
use crate::chat::MAX_NAME_BYTES;
use crate::irc::limits::{MAX_MONITORED, MAX_SILENCED};
use crate::irc::line::{ANON_HOST, ANON_USER, Line};
use crate::irc::monitor::{comma_lists, report};
use crate::irc::wildcard::fits;

/// A contact's name may be this long.
const MAX_MASK_NICK_BYTES: usize = 2 * MAX_NAME_BYTES;
const MAX_MASK_BYTES: usize = 64;

pub(super) fn monitor(context: &mut Context<'_>, line: &Line) {
    let is_nick = |nick: &&str| {
        (1..=MAX_MASK_NICK_BYTES).contains(&nick.len()) && !nick.contains([' ', '!', '@', '*', '#'])
    };
    let nicks: Vec<_> = line.param(1).split(',').filter(is_nick).collect();
    let list = &mut context.client.monitor.0;
    match line.param(0).to_ascii_uppercase().as_str() {
        "+" | "-" if line.param(1).is_empty() => context.needs_more("MONITOR"),
        "+" => watch(context, &nicks),
        "-" => list.retain(|(known, _)| !nicks.iter().any(|nick| nick.eq_ignore_ascii_case(known))),
        "C" => list.clear(),
        "L" => {
            let nicks: Vec<_> = list.iter().map(|(nick, _)| nick.clone()).collect();
            context.response.lines.extend(comma_lists(context.numeric_start(732, &[]), &nicks));
            context.numeric(733, &[], "End of MONITOR list");
        }
        "S" => {
            let nicks: Vec<_> = std::mem::take(list).into_iter().map(|(nick, _)| nick).collect();
            watch(context, &nicks.iter().map(String::as_str).collect::<Vec<_>>());
        }
        other => context.fail(&["MONITOR", "UNKNOWN_COMMAND", other], "Expected +, -, C, L or S"),
    }
}

fn watch(context: &mut Context<'_>, nicks: &[&str]) {
    let (mut states, mut refused) = (Vec::new(), Vec::new());
    for &nick in nicks {
        let state = (nick.to_owned(), context.shared.is_online(context.hub, context.client, nick));
        let list = &mut context.client.monitor.0;
        list.retain(|(known, _)| !known.eq_ignore_ascii_case(nick));
        if list.len() < MAX_MONITORED {
            list.push(state.clone());
            states.push(state);
        } else {
            refused.push(nick);
        }
    }
    context.response.lines.extend(report(context.server(), context.client.name(), &states));
    for nick in refused {
        context.numeric(734, &[&MAX_MONITORED.to_string(), nick], "Monitor list is full");
    }
}

pub(super) fn silence(context: &mut Context<'_>, line: &Line) {
    if line.param(0).is_empty() || context.client.has_nick(line.param(0)) {
        for mask in context.client.silence.0.clone() {
            context.bare_numeric(271, &[&mask]);
        }
        return context.numeric(272, &[], "End of SILENCE list");
    }
    for change in line.param(0).split(',') {
        change_silence(context, change);
    }
}

fn change_silence(context: &mut Context<'_>, change: &str) {
    let (sign, given) = match change.strip_prefix('-') {
        Some(given) => ('-', given),
        None => ('+', change.strip_prefix('+').unwrap_or(change)),
    };
    let Some(mask) = whole_mask(given) else {
        let why = format!("Give a nick: everybody is {ANON_USER}@{ANON_HOST}");
        return context.fail(&["SILENCE", "INVALID_MASK", given], &why);
    };
    let mut silence = context.client.silence.clone();
    silence.0.retain(|known| !known.eq_ignore_ascii_case(&mask));
    if sign == '+' && silence.0.len() >= MAX_SILENCED {
        return context.numeric(511, &[&mask], "Your SILENCE list is full");
    } else if sign == '+' {
        silence.0.push(mask.clone());
    }
    let user = &context.client.device.user;
    match silence.save(&*context.shared.setup.store, user) {
        Ok(ticket) => context.response.ticket = Some(ticket),
        Err(why) => return context.fail(&["SILENCE", "INTERNAL_ERROR"], &why.to_string()),
    }
    for other in context.hub.present_mut().filter(|other| other.device.user == *user) {
        other.silence = silence.clone();
    }
    context.client.silence = silence;
    context.reply(Line::from_nick(&context.client.nick, "SILENCE", &[&format!("{sign}{mask}")]));
}

/// `nick!user@host`, unless that would fit everybody or nobody.
fn whole_mask(given: &str) -> Option<String> {
    let (nick, rest) = given.split_once('!').unwrap_or((given, "*@*"));
    let names_someone = nick.contains(|c| c != '*' && c != '?') && !nick.contains(['@', ' ']);
    let mask = format!("{nick}!{rest}");
    let can_fit = fits(rest, &format!("{ANON_USER}@{ANON_HOST}"));
    (names_someone && can_fit && mask.len() <= MAX_MASK_BYTES).then_some(mask)
}
