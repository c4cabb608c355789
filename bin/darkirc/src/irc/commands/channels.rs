//! Joining channels, and what can be asked about them.

use std::collections::BTreeMap;

use super::context::Context;
use super::lookup::{Person, conversation, locals, members, spelling, stored_speakers};
use super::{markers, people};
use crate::chat::{Conversation, fold, is_channel};
use crate::irc::caps::Cap;
use crate::irc::hub::{Room, Topic};
use crate::irc::limits::{MAX_CHANNELS, MAX_NAMES_TARGETS, MAX_TOPIC_BYTES};
use crate::irc::line::{Line, mask};
use crate::irc::text::clip;

const KEY_REFUSAL: &str = "A channel key protects nothing on this network, so it is refused. For an \
                           encrypted channel: /msg KeyServ INVITE #name";

/// The channel called `name`. If no channel can be, the client is told.
fn channel_called(context: &mut Context<'_>, name: &str) -> Option<Conversation> {
    let found = conversation(context, name).filter(|_| is_channel(name));
    if found.is_none() {
        context.numeric(403, &[name], "No such channel: a name is # and 1 to 23 ASCII characters");
    }
    found
}

/// The same, if a client of this node is in it or the config names it.
fn existing(context: &mut Context<'_>, name: &str) -> Option<Conversation> {
    let channel = channel_called(context, name)?;
    let is_configured = context.chat().keyring().spelling(name).is_some()
        || context.hub.autojoin.iter().any(|it| it.eq_ignore_ascii_case(name));
    if !is_configured && !context.hub.rooms.contains_key(&channel.name) {
        context.numeric(403, &[name], "No such channel: nobody on this node has joined it");
        return None;
    }
    Some(channel)
}

/// The channel called `name`, if the client is in it. Otherwise it is told.
fn joined(context: &mut Context<'_>, name: &str) -> Option<Conversation> {
    let channel = existing(context, name)?;
    if !context.client.is_in(&channel.name) {
        context.numeric(442, &[name], "You're not on that channel");
        return None;
    }
    Some(channel)
}

pub(super) fn join(context: &mut Context<'_>, line: &Line) {
    if line.param(0) == "0" {
        for name in context.client.channels() {
            part_one(context, &name, None);
        }
        return;
    }
    let mut keys = line.param(1).split(',');
    for name in line.param(0).split(',') {
        match keys.next().filter(|key| !key.is_empty()) {
            Some(_) => {
                context.numeric(475, &[name], KEY_REFUSAL);
                // irssi shows its own words for the numeric.
                context.notice(KEY_REFUSAL);
            }
            None => join_one(context, name),
        }
    }
}

pub(super) fn join_one(context: &mut Context<'_>, name: &str) {
    let Some(channel) = channel_called(context, name).filter(|c| !context.client.is_in(&c.name))
    else {
        return;
    };
    if context.client.channels().len() >= MAX_CHANNELS {
        return context.numeric(405, &[name], "You have joined too many channels");
    }
    let name = spelling(context, name);
    let room = Room { name: name.clone(), topic: None };
    context.hub.rooms.entry(channel.name.clone()).or_insert(room);
    context.hub.tell_join(&channel.name, &context.client.nick, context.now_ms);
    context.client.follow(&name, channel.clone(), context.shared.chat());
    let speakers = stored_speakers(context, &channel);
    if let Some(follow) = context.client.feed.follows.get_mut(&channel.name) {
        for nick in speakers.iter().rev() {
            follow.roster.add_speaker(nick);
        }
    }
    context.reply(Line::from_nick(&context.client.nick, "JOIN", &[&name]));
    show_topic(context, &name);
    if context.client.caps.has(Cap::ReadMarker) {
        context.reply(markers::read_marker(context, &name, &channel));
    }
    show_names(context, &name);
    context.reply(context.client.privacy_notice(&name, &channel));
}

pub(super) fn part(context: &mut Context<'_>, line: &Line) {
    let why = line.params.get(1).map(String::as_str);
    for name in line.param(0).split(',') {
        part_one(context, name, why);
    }
}

fn part_one(context: &mut Context<'_>, name: &str, why: Option<&str>) {
    let Some(channel) = joined(context, name) else { return };
    let line = Line::from_nick(&context.client.nick, "PART", &[&spelling(context, name)]);
    context.reply(line.text_if_any(why));
    // Leaving is how a user who has been told accepts that the secret is gone, or in doubt.
    let follow = context.client.feed.follows.get(&channel.name);
    if follow.is_some_and(|follow| follow.told_of_lost_secret) {
        context.chat().accept_lost_secret(&context.client.device.user, name);
    }
    context.client.feed.unfollow(&channel.name);
    context.hub.tell_part(&channel.name, &context.client.nick, why, context.now_ms);
    context.hub.close_if_empty(&channel.name);
}

/// The text, who set it, and when.
fn topic_of(context: &Context<'_>, name: &str) -> Option<(String, String, u64)> {
    let keyring = context.chat().keyring();
    let topic = match context.hub.rooms.get(&fold(name)).and_then(|room| room.topic.as_ref()) {
        Some(Topic { text, setter, time_ms }) => (text.as_str(), setter.as_str(), *time_ms),
        None => (keyring.topic(name)?, context.server(), context.shared.started_ms),
    };
    (!topic.0.is_empty()).then(|| (topic.0.replace(['\r', '\n'], " "), topic.1.to_owned(), topic.2))
}

/// Tells whether there is one.
fn show_topic(context: &mut Context<'_>, name: &str) -> bool {
    let Some((text, setter, time_ms)) = topic_of(context, name) else { return false };
    context.numeric(332, &[name], &text);
    context.bare_numeric(333, &[name, &setter, &(time_ms / 1000).to_string()]);
    true
}

pub(super) fn topic(context: &mut Context<'_>, line: &Line) {
    let name = spelling(context, line.param(0));
    let Some(text) = line.params.get(1) else {
        if existing(context, &name).is_some() && !show_topic(context, &name) {
            context.numeric(331, &[&name], "No topic is set");
        }
        return;
    };
    let Some(channel) = joined(context, &name) else { return };
    let text = clip(text, MAX_TOPIC_BYTES).to_owned();
    let change = Line::from_nick(&context.client.nick, "TOPIC", &[&name]).text(&text);
    if let Some(room) = context.hub.rooms.get_mut(&channel.name) {
        room.topic =
            Some(Topic { text, setter: context.client.nick.clone(), time_ms: context.now_ms });
    }
    for other in context.hub.in_any(&[channel.name]) {
        other.announce([change.clone()], context.now_ms);
    }
    context.reply(change);
}

fn show_names(context: &mut Context<'_>, name: &str) {
    let (folded, with_hosts) = (fold(name), context.client.caps.has(Cap::UserhostInNames));
    let here = locals(context).filter(|client| client.is_in(&folded));
    let here: Vec<_> = here.map(|client| client.nick.clone()).collect();
    if let Some(follow) = context.client.feed.follows.get_mut(&folded) {
        for nick in here {
            follow.roster.add_local(&nick);
        }
    }
    let entry = |person: Person| if with_hosts { mask(&person.nick) } else { person.nick };
    let nicks: Vec<_> = members(context, name).into_iter().map(entry).collect();
    let secret = conversation(context, name).is_some_and(|c| c.fingerprint.is_some());
    context.numeric_list(353, &[if secret { "@" } else { "=" }, name], &nicks);
    context.numeric(366, &[name], "End of /NAMES list");
}

pub(super) fn names(context: &mut Context<'_>, line: &Line) {
    for name in line.params.first().map_or("*", String::as_str).split(',').take(MAX_NAMES_TARGETS) {
        show_names(context, &spelling(context, name));
    }
}

/// The channels that are joined on this node or named in its config.
pub(super) fn list(context: &mut Context<'_>, line: &Line) {
    let keyring = context.chat().keyring();
    let configured = keyring.conversations().map(|channel| channel.name);
    let joined = context.hub.rooms.keys().chain(&context.hub.autojoin).cloned();
    let wanted = |name: &String| {
        line.params.is_empty()
            || line.param(0).split(',').any(|asked| asked.eq_ignore_ascii_case(name))
    };
    let known = configured.chain(joined).filter(|name| is_channel(name)).filter(wanted);
    let known: BTreeMap<_, _> = known.map(|name| (fold(&name), spelling(context, &name))).collect();
    context.numeric(321, &["Channel"], "Users  Name");
    for name in known.values() {
        let count = members(context, name).len().to_string();
        let topic = topic_of(context, name).map(|topic| topic.0).unwrap_or_default();
        context.numeric(322, &[name, &count], &topic);
    }
    context.numeric(323, &[], "End of /LIST");
}

pub(super) fn mode(context: &mut Context<'_>, line: &Line) {
    if !line.param(0).starts_with('#') {
        return people::user_mode(context, line);
    }
    let name = spelling(context, line.param(0));
    let Some(channel) = existing(context, &name) else { return };
    match line.param(1).trim_start_matches('+') {
        "" => {
            context.bare_numeric(
                324,
                &[&name, if channel.fingerprint.is_some() { "+ns" } else { "+n" }],
            );
            context.bare_numeric(329, &[&name, &(context.shared.started_ms / 1000).to_string()]);
        }
        "b" if line.params.len() == 2 => context.numeric(368, &[&name], "End of channel ban list"),
        _ => context.numeric(482, &[&name], "This network has no channel operators"),
    }
}
