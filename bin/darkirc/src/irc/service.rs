//! Nicks that are answered by the node itself.

use std::sync::Arc;

use crate::chat::{Chat, KEY_SERV};

pub(super) const DELIVERY_SERV: &str = "DeliveryServ";
pub(super) const SERVICE_USER: &str = "service";

/// A nick that takes commands. What is said to it never reaches the network.
pub trait Service: Send + Sync {
    /// Its nick, which must be one that [`crate::chat::is_reserved`] keeps from people.
    fn name(&self) -> &'static str;

    /// The lines that answer `user`'s command.
    fn answer(&self, user: &str, command: &str) -> Vec<String>;
}

pub(super) struct DeliveryServ(pub Arc<Chat>);

impl Service for DeliveryServ {
    fn name(&self) -> &'static str {
        DELIVERY_SERV
    }

    fn answer(&self, user: &str, command: &str) -> Vec<String> {
        self.0.ask_delivery(user, command)
    }
}

pub(super) struct KeyServ(pub Arc<Chat>);

impl Service for KeyServ {
    fn name(&self) -> &'static str {
        KEY_SERV
    }

    fn answer(&self, user: &str, command: &str) -> Vec<String> {
        self.0.ask_keys(user, command).lines
    }
}

/// The source of a service's lines. No peer's line has this host.
pub(super) fn service_mask(nick: &str, server: &str) -> String {
    format!("{nick}!{SERVICE_USER}@{server}")
}
