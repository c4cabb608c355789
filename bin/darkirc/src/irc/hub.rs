//! The state that all connections share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::client::{Client, ClientId};
use super::line::Line;
use super::status::Condition;
use crate::chat::PasswordHash;
use crate::trouble::Told;

pub(super) struct Topic {
    pub text: String,
    pub setter: String,
    pub time_ms: u64,
}

/// A channel that a client of this node is in.
pub(super) struct Room {
    /// As clients are shown it: the config's spelling, or else that of the first to join.
    pub name: String,
    /// Set by a client. It takes the place of the config's, and never leaves the node.
    pub topic: Option<Topic>,
}

pub(super) struct Hub {
    /// All but the one whose command is being handled.
    pub clients: BTreeMap<ClientId, Box<Client>>,
    /// By folded name.
    pub rooms: HashMap<String, Room>,
    /// The chat's keys whose conversations the clients follow.
    pub keys_followed: Option<u64>,
    pub password: Option<PasswordHash>,
    pub autojoin: Vec<String>,
    pub condition: Condition,
    /// Why the node is not taking in all that others say, as clients were last told.
    pub shortage: Told,
}

/// Clients may share a nick, so others are told of a nick's coming and going, not a connection's.
impl Hub {
    pub fn present(&self) -> impl Iterator<Item = &Client> {
        self.clients.values().map(|client| &**client).filter(|client| client.is_present())
    }

    pub fn present_mut(&mut self) -> impl Iterator<Item = &mut Client> {
        self.clients.values_mut().map(|client| &mut **client).filter(|client| client.is_present())
    }

    pub fn announce(&mut self, text: &str, now_ms: u64) {
        for client in self.present_mut() {
            client.announce(client.server_notices(text), now_ms);
        }
    }

    pub fn wake_all(&self) {
        self.present().for_each(Client::wake);
    }

    fn has_nick(&self, nick: &str) -> bool {
        self.present().any(|client| client.has_nick(nick))
    }

    /// Lets every client know the nicks that are this node's.
    pub fn share_nicks(&mut self) {
        let nicks: Arc<[_]> = self.present().map(|client| client.nick.clone()).collect();
        for client in self.present_mut() {
            client.local_nicks = nicks.clone();
        }
    }

    /// Has the clients that monitor nicks look for changes.
    pub fn wake_monitors(&self) {
        self.present().filter(|client| !client.monitor.0.is_empty()).for_each(Client::wake);
    }

    /// Everyone who is in one of `channels`.
    pub fn in_any(&mut self, channels: &[String]) -> impl Iterator<Item = &mut Client> {
        self.present_mut().filter(|client| channels.iter().any(|channel| client.is_in(channel)))
    }

    /// Tells those in a channel who do not know `nick` there that it joins.
    pub fn tell_join(&mut self, channel: &str, nick: &str, now_ms: u64) {
        for client in self.present_mut() {
            if let Some(follow) = client.feed.follows.get_mut(channel)
                && follow.roster.add_local(nick)
            {
                let line = Line::from_nick(nick, "JOIN", &[&follow.name]);
                client.announce([line], now_ms);
            }
        }
    }

    /// Tells a channel that `nick` parts, unless another client keeps that nick in it.
    pub fn tell_part(&mut self, channel: &str, nick: &str, why: Option<&str>, now_ms: u64) {
        if self.present().any(|client| client.has_nick(nick) && client.is_in(channel)) {
            return;
        }
        for client in self.present_mut() {
            if let Some(follow) = client.feed.follows.get_mut(channel)
                && follow.roster.remove(nick)
            {
                let line = Line::from_nick(nick, "PART", &[&follow.name]).text_if_any(why);
                client.announce([line], now_ms);
            }
        }
    }

    /// Tells `client`'s channels that it will be called `nick`.
    pub fn tell_rename(&mut self, client: &Client, nick: &str, now_ms: u64) {
        let channels = client.channels();
        if self.has_nick(&client.nick) || self.has_nick(nick) {
            for channel in channels {
                self.tell_part(
                    &channel,
                    &client.nick,
                    Some(&format!("Now known as {nick}")),
                    now_ms,
                );
                self.tell_join(&channel, nick, now_ms);
            }
            return;
        }
        for other in self.in_any(&channels) {
            other.feed.note_rename(&client.nick, nick);
            other.announce([Line::from_nick(&client.nick, "NICK", &[nick])], now_ms);
        }
    }

    /// Takes `client` out of all its channels.
    pub fn quit(&mut self, client: &mut Client, why: &str, now_ms: u64) {
        let channels = client.channels();
        if self.has_nick(&client.nick) {
            for channel in &channels {
                self.tell_part(channel, &client.nick, Some(why), now_ms);
            }
        } else {
            for other in self.in_any(&channels) {
                for follow in other.feed.follows.values_mut() {
                    follow.roster.remove(&client.nick);
                }
                other.announce([Line::from_nick(&client.nick, "QUIT", &[]).text(why)], now_ms);
            }
        }
        client.feed.follows.clear();
        for channel in &channels {
            self.close_if_empty(channel);
        }
    }

    pub fn close_if_empty(&mut self, channel: &str) {
        if !self.clients.values().any(|client| client.is_in(channel)) {
            self.rooms.remove(channel);
        }
    }
}
