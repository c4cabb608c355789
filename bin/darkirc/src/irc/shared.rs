//! What every connection can reach.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use event_listener::Event;
use log::warn;
use parking_lot::Mutex;
use smol::Timer;

use super::client::{Client, ClientId};
use super::handshake::Mistakes;
use super::hub::Hub;
use super::monitor;
use super::service::{DeliveryServ, KeyServ, Service};
use super::settings::{Reloaded, Settings, Setup};
use super::status::Condition;
use crate::chat::{Chat, PasswordHash};
use crate::timestamp::format_minute;
use crate::trouble;

/// Passwords are checked one at a time, and a wrong one holds up the next this long.
const WRONG_PASSWORD_DELAY: Duration = Duration::from_secs(1);
/// The most changes that one reload tells of.
const MAX_NEWS: usize = 40;
const PASSWORD_STAYS: &str = "Keeping the old password: only a restart removes one";

pub(super) struct Shared {
    pub hub: Mutex<Hub>,
    pub setup: Setup,
    pub started_ms: u64,
    pub client_left: Event,
    pub mistakes: Mistakes,
    password_turn: smol::lock::Mutex<()>,
}

/// What came of a reload, for the client that asked for it.
pub(super) struct Rehashed {
    pub outcome: Result<(), String>,
    pub news: Vec<String>,
}

impl Shared {
    pub fn new(mut setup: Setup) -> Self {
        setup.services.push(Arc::new(DeliveryServ(setup.chat.clone())));
        setup.services.push(Arc::new(KeyServ(setup.chat.clone())));
        let hub = Hub {
            clients: BTreeMap::new(),
            rooms: HashMap::new(),
            keys_followed: None,
            password: setup.password.take(),
            autojoin: std::mem::take(&mut setup.autojoin),
            condition: Condition::default().next(&setup.graph.status(), &setup.trouble),
            shortage: trouble::Told::default(),
        };
        Self {
            hub: Mutex::new(hub),
            started_ms: setup.clock.now().wall_ms,
            setup,
            client_left: Event::new(),
            mistakes: Mistakes::default(),
            password_turn: smol::lock::Mutex::new(()),
        }
    }

    pub fn chat(&self) -> &Chat {
        &self.setup.chat
    }

    pub fn now_ms(&self) -> u64 {
        self.setup.clock.now().wall_ms
    }

    pub fn service(&self, nick: &str) -> Option<&dyn Service> {
        let mut services = self.setup.services.iter().map(|service| &**service);
        services.find(|service| service.name().eq_ignore_ascii_case(nick))
    }

    /// Has the clients follow the chat's keys, and tells whether its history is complete for those.
    /// Until it is, clients wait.
    pub fn follow_keys(&self, hub: &mut Hub) -> bool {
        let keys = self.chat().keys_in_effect();
        if keys.is_some() && keys != std::mem::replace(&mut hub.keys_followed, keys) {
            for client in hub.present_mut() {
                client.follow_keyring(self.chat());
            }
        }
        keys.is_some()
    }

    /// Reads the config again, and tells the clients in `hub` what came of it.
    pub fn rehash(&self, hub: &mut Hub) -> Rehashed {
        let Reloaded { settings, mut news } = (self.setup.reload)();
        let outcome = settings.map(|Settings { password, autojoin, .. }| {
            match password {
                // The listener stays as it is, whatever the file now says of that.
                None if hub.password.is_some() => {
                    warn!("{PASSWORD_STAYS}");
                    news.push(PASSWORD_STAYS.into());
                }
                password if password != hub.password => {
                    news.push(
                        "Reloaded: the node has a new password. Who is connected stays.".into(),
                    );
                    hub.password = password;
                }
                _ => {}
            }
            if autojoin != hub.autojoin {
                news.push("Reloaded: autojoin has changed, for the next to connect.".into());
            }
            hub.autojoin = autojoin;
        });
        if let Err(why) = &outcome {
            hub.announce(&format!("Keeping the old config: {why}"), self.now_ms());
        }
        if news.len() > MAX_NEWS {
            let more = news.split_off(MAX_NEWS).len();
            news.push(format!("Reloaded: {more} more changes."));
        }
        for text in &news {
            hub.announce(text, self.now_ms());
        }
        Rehashed { outcome, news }
    }

    /// Whether `client` can know of this nick.
    pub fn is_online(&self, hub: &Hub, client: &Client, nick: &str) -> bool {
        self.service(nick).is_some()
            || hub.present().chain([client]).any(|local| local.has_nick(nick))
            || self.chat().keyring().spelling(nick).is_some()
            || client.feed.follows.values().any(|follow| follow.roster.has(nick))
    }

    /// Tells a client which of the nicks that it monitors have come or gone.
    pub fn write_presence(&self, hub: &mut Hub, id: ClientId, out: &mut String) {
        let Some(client) = hub.clients.get(&id).filter(|it| !it.monitor.0.is_empty()) else {
            return;
        };
        let (mut states, mut changes) = (client.monitor.0.clone(), Vec::new());
        for (nick, was_online) in &mut states {
            if self.is_online(hub, client, nick) != *was_online {
                *was_online = !*was_online;
                changes.push((nick.clone(), *was_online));
            }
        }
        for line in monitor::report(&client.server, &client.nick, &changes) {
            line.write_to(out);
        }
        hub.clients.entry(id).and_modify(|client| client.monitor.0 = states);
    }

    pub async fn verify(&self, hash: PasswordHash, password: String) -> bool {
        let _turn = self.password_turn.lock().await;
        let right = smol::unblock(move || hash.verify(&password)).await;
        if !right {
            Timer::after(WRONG_PASSWORD_DELAY).await;
        }
        right
    }

    pub fn remove_client(&self, id: ClientId) {
        let mut hub = self.hub.lock();
        if let Some(mut client) = hub.clients.remove(&id) {
            hub.quit(&mut client, "Connection closed", self.now_ms());
        }
        hub.share_nicks();
        hub.wake_monitors();
        self.chat().delivery().set_attended(!hub.clients.is_empty());
        self.client_left.notify(usize::MAX);
    }

    /// Announces a change in what the node is doing.
    pub fn update_condition(&self, hub: &mut Hub) {
        let condition = hub.condition.next(&self.setup.graph.status(), &self.setup.trouble);
        if condition != hub.condition {
            hub.announce(&condition.describe(), self.now_ms());
            hub.condition = condition;
        }
        let shortage = trouble::find_shortage(&self.setup.graph, &*self.setup.store);
        if hub.shortage.update(shortage, self.setup.clock.now().mono_ms) {
            hub.announce(hub.shortage.text().as_deref().unwrap_or(trouble::OVER), self.now_ms());
        }
    }

    /// What to say if the history has lately reached its size limit.
    pub fn limit_warning(&self) -> Option<String> {
        let when = format_minute(self.chat().history().limit_reached_ms()?);
        Some(format!(
            "The history reached its size limit ({when}), so messages were dropped early: the \
             oldest, public ones first, or those of new channels that nobody here has joined. \
             Unread private ones are kept. To keep more, raise max_mib in the config's [history] \
             table."
        ))
    }
}
