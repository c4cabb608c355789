//! What `darkirc status` and the metrics say of a node as a whole, and whether it can deliver.

use std::sync::Arc;

use darkirc_core::clock::{ClockPtr, Now};
use darkirc_core::event_graph::{EventGraph, SpareState};
use darkirc_core::kvdb::StorePtr;
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::delivery::{self, RateLimiter, SendMode};
use crate::exposure::Exposure;
use crate::tor;

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How the node reaches its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Route {
    /// Over Tor, and no peer sees its IP address.
    Tor,
    /// Without Tor, and peers see it.
    Direct,
    /// Over Tor, but some peers see it.
    Mixed,
    /// Without Tor, through other proxies alone.
    Proxy,
}

impl Route {
    pub fn of(config: &Config) -> Self {
        match (config.net.uses_tor(), config.exposure) {
            (true, Exposure::Hidden) => Self::Tor,
            (true, Exposure::Direct) => Self::Mixed,
            (false, Exposure::Hidden) => Self::Proxy,
            (false, Exposure::Direct) => Self::Direct,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Tor => "tor",
            Self::Direct => "direct",
            Self::Mixed => "mixed",
            Self::Proxy => "proxy",
        }
    }
}

/// Why a message that was written now would not be delivered.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("no peers")]
    NoPeers,
    #[error("still syncing")]
    Syncing,
    #[error("{0}")]
    ClockSkew(String),
    #[error("the datastore cannot be written: {0}")]
    Store(String),
    #[error("no rate-limit identity can be used")]
    NoIdentity,
    #[error("send = \"strict\" needs Tor")]
    StrictWithoutTor,
    /// The node finds this out only when somebody writes, or may.
    #[error("send = \"strict\" needs a spare connection, and no host is known for one")]
    NoSpare,
}

pub(crate) struct Health {
    pub route: Route,
    pub tor: tor::SharedStatus,
    pub started: Now,
    pub send_mode: SendMode,
    pub graph: Arc<EventGraph>,
    pub store: StorePtr,
    pub clock: ClockPtr,
    pub limiter: Option<Arc<dyn RateLimiter>>,
}

impl Health {
    pub fn uptime_ms(&self) -> u64 {
        self.clock.now().mono_ms.saturating_sub(self.started.mono_ms)
    }

    /// None if the node can deliver.
    pub fn obstacles(&self) -> Vec<Obstacle> {
        let (status, lacks_spare) = self.graph.with_engine(|engine| {
            (engine.status(), engine.wants_spare() && engine.spare() == SpareState::Unavailable)
        });
        let mut obstacles = Vec::new();
        if status.peers == 0 {
            obstacles.push(Obstacle::NoPeers);
        } else if !status.synced {
            obstacles.push(Obstacle::Syncing);
        }
        obstacles.extend(delivery::clock_skew(status.clock_skew_ms).map(Obstacle::ClockSkew));
        obstacles.extend(self.store_failure().map(Obstacle::Store));
        if self.limiter.as_ref().is_some_and(|it| it.slots(self.clock.now().wall_ms).is_none()) {
            obstacles.push(Obstacle::NoIdentity);
        }
        match (self.send_mode, self.route) {
            (SendMode::Strict, Route::Direct | Route::Proxy) => {
                obstacles.push(Obstacle::StrictWithoutTor);
            }
            (SendMode::Strict, _) if lacks_spare => {
                obstacles.push(Obstacle::NoSpare);
            }
            _ => {}
        }
        obstacles
    }

    pub fn store_failure(&self) -> Option<String> {
        let damage = self.store.damage().filter(|damage| damage.needs_restart);
        let damage = damage.map(|_| "it is damaged, and the node needs a restart".to_owned());
        let no_room = || self.store.check_space().err().map(|why| why.to_string());
        damage.or_else(no_room).or_else(|| self.store.progress().failed)
    }
}
