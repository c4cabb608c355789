//! Finds the channels and people that a command names.

use std::collections::BTreeMap;

use super::context::Context;
use crate::chat::{Conversation, fold, is_channel};
use crate::irc::client::Client;
use crate::irc::line::{ANON_HOST, ANON_USER};
use crate::irc::service::SERVICE_USER;

const REMOTE: &str = "Someone on the network; nicks are not authenticated";
const CONTACT: &str = "Your contact in direct messages only; this nick in a channel may be anyone";

pub(super) struct Person {
    pub is_contact: bool,
    pub nick: String,
    pub about: &'static str,
    pub away: Option<String>,
    pub user: &'static str,
    pub host: String,
}

impl Person {
    fn new(nick: &str, about: &'static str) -> Self {
        Self {
            is_contact: false,
            nick: nick.to_owned(),
            about,
            away: None,
            user: ANON_USER,
            host: ANON_HOST.into(),
        }
    }

    pub fn local(client: &Client) -> Self {
        Self { away: client.away.clone(), ..Self::new(&client.nick, "A client of this node") }
    }
}

/// The asking client, then the others.
pub(super) fn locals<'a>(context: &'a Context<'_>) -> impl Iterator<Item = &'a Client> {
    [&*context.client].into_iter().chain(context.hub.present())
}

/// How this node spells the channel or contact that a client called `name`.
pub(super) fn spelling(context: &Context<'_>, name: &str) -> String {
    let keyring = context.chat().keyring();
    let room = context.hub.rooms.get(&fold(name)).map(|room| room.name.as_str());
    room.or(keyring.spelling(name)).unwrap_or(name).to_owned()
}

pub(super) fn conversation(context: &Context<'_>, name: &str) -> Option<Conversation> {
    context.chat().keyring().conversation(name)
}

/// The remote nicks that spoke last in a channel, the latest first. If that cannot be read, the
/// feed will say so.
pub(super) fn stored_speakers(context: &Context<'_>, channel: &Conversation) -> Vec<String> {
    let nicks = context.chat().history().speakers(channel).unwrap_or_default();
    nicks
        .iter()
        .map(|nick| context.client.viewer().nick_of(nick, false))
        .filter(|nick| !context.client.silence.covers(nick))
        .collect()
}

/// In a channel that the client has joined, they are those that it has been told of.
fn speakers(context: &Context<'_>, channel: &Conversation) -> impl Iterator<Item = Person> + use<> {
    let nicks = match context.client.feed.follows.get(&channel.name) {
        Some(follow) => follow.roster.speakers().map(str::to_owned).collect(),
        None => stored_speakers(context, channel),
    };
    nicks.into_iter().map(|nick| Person::new(&nick, REMOTE))
}

/// This node's clients in a channel, and the remote nicks that spoke there last. Each nick once.
pub(super) fn members(context: &Context<'_>, name: &str) -> Vec<Person> {
    let Some(channel) = conversation(context, name).filter(|_| is_channel(name)) else {
        return Vec::new();
    };
    let here = locals(context).filter(|client| client.is_in(&channel.name)).map(Person::local);
    let mut members = BTreeMap::new();
    for person in here.chain(speakers(context, &channel)) {
        members.entry(fold(&person.nick)).or_insert(person);
    }
    members.into_values().collect()
}

/// Those of the `nicks` that the client can know of, in the same order.
pub(super) fn find_all(context: &Context<'_>, nicks: &[&str]) -> Vec<Person> {
    let mut found: Vec<_> = nicks.iter().map(|nick| find_here(context, nick)).collect();
    for follow in context.client.feed.follows.values().filter(|it| it.conversation.is_channel()) {
        if found.iter().all(Option::is_some) {
            break;
        }
        let mut speakers: BTreeMap<_, _> =
            speakers(context, &follow.conversation).map(|it| (fold(&it.nick), it)).collect();
        for (place, nick) in found.iter_mut().zip(nicks).filter(|(place, _)| place.is_none()) {
            *place = speakers.remove(&fold(nick));
        }
    }
    found.into_iter().flatten().collect()
}

pub(super) fn find(context: &Context<'_>, nick: &str) -> Option<Person> {
    find_all(context, &[nick]).pop()
}

/// A service, a client of this node, or a contact.
fn find_here(context: &Context<'_>, nick: &str) -> Option<Person> {
    if let Some(service) = context.shared.service(nick) {
        return Some(Person {
            user: SERVICE_USER,
            host: context.server().into(),
            ..Person::new(service.name(), "A service of this node")
        });
    }
    if let Some(client) = locals(context).find(|client| client.has_nick(nick)) {
        return Some(Person::local(client));
    }
    let keyring = context.chat().keyring();
    let contact = keyring.spelling(nick).filter(|name| !is_channel(name))?;
    Some(Person { is_contact: true, ..Person::new(contact, CONTACT) })
}
