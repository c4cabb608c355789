//! What a server is made from.

use std::sync::Arc;

use darkirc_core::clock::ClockPtr;
use darkirc_core::event_graph::EventGraph;
use darkirc_core::kvdb::StorePtr;
use log::{error, info};
use smol::future::Boxed;

use super::service::Service;
use crate::chat::{Chat, Keyring, PasswordHash};
use crate::delivery::{self, RateLimiter};

/// The dot makes it a name that no nick can have.
pub(crate) const DEFAULT_SERVER_NAME: &str = "darkirc.local";

/// The settings that `REHASH` reloads.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The channels and contacts.
    pub keyring: Keyring,
    /// What clients must give with `PASS` or SASL.
    pub password: Option<PasswordHash>,
    /// The channels that clients are put in when they register.
    pub autojoin: Vec<String>,
}

/// What a server with a chat of its own is made from.
pub struct Parts {
    /// The settings to start with.
    pub settings: Settings,
    /// The outbound tracker's settings.
    pub delivery: delivery::Settings,
    /// The datastore.
    pub store: StorePtr,
    /// Where messages come from and go.
    pub graph: Arc<EventGraph>,
    /// The time.
    pub clock: ClockPtr,
    /// On a rate-limited network, what gives each message its proof.
    pub limiter: Option<Arc<dyn RateLimiter>>,
    /// Services besides `DeliveryServ`.
    pub services: Vec<Arc<dyn Service>>,
    /// Reads the config again, or says what is wrong with it.
    pub reload: Box<dyn Fn() -> Result<Settings, String> + Send + Sync>,
    /// Why there are no peers, in plain words, if that is known.
    pub trouble: Box<dyn Fn() -> Option<String> + Send + Sync>,
}

/// What a server for an existing chat is made from. The fields are as in [`Parts`].
pub(crate) struct Setup {
    pub chat: Arc<Chat>,
    pub server_name: Arc<str>,
    pub password: Option<PasswordHash>,
    pub autojoin: Vec<String>,
    pub store: StorePtr,
    pub graph: Arc<EventGraph>,
    pub clock: ClockPtr,
    pub services: Vec<Arc<dyn Service>>,
    pub reload: Box<dyn Fn() -> Reloaded + Send + Sync>,
    pub trouble: Box<dyn Fn() -> Option<String> + Send + Sync>,
    /// Completes when `trouble` may have changed.
    pub trouble_changed: Box<dyn Fn() -> Boxed<()> + Send + Sync>,
}

/// What came of reading the config again.
pub(crate) struct Reloaded {
    /// The settings, whose keys the chat now has, or why the old ones stay.
    pub settings: Result<Settings, String>,
    /// Sentences for the user. They name contacts and secret channels, so they are not logged.
    pub news: Vec<String>,
}

impl Reloaded {
    /// Gives `chat` the keys of `settings`, and logs the outcome.
    pub fn apply(chat: &Chat, settings: Result<Settings, String>) -> Self {
        let old = chat.keyring();
        let settings = settings.and_then(|settings| {
            let keyring = settings.keyring.clone();
            chat.set_keyring(keyring).map_err(|why| format!("datastore: {why}"))?;
            Ok(settings)
        });
        match &settings {
            Ok(_) => info!("Reloaded the channels, contacts and password from the config"),
            Err(why) => error!("Keeping the old config: {why}"),
        }
        let changes = chat.keyring().changes_since(&old);
        Self { settings, news: changes.into_iter().map(|it| format!("Reloaded: {it}.")).collect() }
    }
}
