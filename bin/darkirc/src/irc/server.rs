//! The server: it owns the outbound tracker, and runs the tasks that all clients depend on.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use darkirc_core::clock::ClockPtr;
use darkirc_core::event_graph::{EventGraph, EventId};
use darkirc_core::kvdb::{StoreError, StorePtr};
use event_listener::Event;
use log::{error, info, warn};
use parking_lot::{Mutex, RwLock};
use smol::future::{FutureExt, yield_now};
use smol::io::AsyncWriteExt;
use smol::{Task, Timer};

use super::client::ClientId;
use super::connection::{self, after};
use super::history::History;
use super::hub::Hub;
use super::marks::Marks;
use super::service::DeliveryServ;
use super::status::Phase;
use super::{Listener, Service};
use crate::chat::{Draft, Keyring, PasswordHash};
use crate::delivery::{self, Composer, Delivery, RateLimiter, Submission};

const MAX_CLIENTS: usize = 256;
/// Passwords are checked one at a time, and a wrong one holds up the next this long.
const WRONG_PASSWORD_DELAY: Duration = Duration::from_secs(1);
/// The least time between two notices of what the node is doing.
const STATUS_PERIOD: Duration = Duration::from_secs(1);
/// How often the reason for having no peers is looked at.
const TROUBLE_PERIOD: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const SHUTDOWN_TIME: Duration = Duration::from_secs(1);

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

/// What an [`IrcServer`] is made from.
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

/// The tracker's view of the keyring, behind a lock of its own.
struct KeyringComposer(RwLock<Keyring>);

impl Composer for KeyringComposer {
    fn compose(&self, message: &Submission, first: Option<EventId>) -> Result<Vec<u8>, String> {
        let Submission { nick, target, text, sealed, .. } = message;
        let draft = Draft { target, nick, text, sealed: *sealed, first: first.map(|id| id.0) };
        self.0.read().compose(draft).map_err(|error| error.to_string())
    }
}

/// Serves IRC clients.
pub struct IrcServer {
    pub(super) hub: Mutex<Hub>,
    pub(super) store: StorePtr,
    pub(super) graph: Arc<EventGraph>,
    pub(super) services: Vec<Arc<dyn Service>>,
    pub(super) started_ms: u64,
    clock: ClockPtr,
    delivery: Arc<Delivery>,
    composer: Arc<KeyringComposer>,
    reload: Box<dyn Fn() -> Result<Settings, String> + Send + Sync>,
    trouble: Box<dyn Fn() -> Option<String> + Send + Sync>,
    /// Fires when the index needs building or is built, and when a client leaves.
    changed: Event,
    password_turn: smol::lock::Mutex<()>,
    tasks: Mutex<Vec<Task<()>>>,
}

impl IrcServer {
    /// Opens the outbound tracker. Nothing runs until [`IrcServer::start`].
    pub fn open(parts: Parts) -> Result<Arc<Self>, StoreError> {
        let Parts {
            settings,
            delivery,
            store,
            graph,
            clock,
            limiter,
            mut services,
            reload,
            trouble,
        } = parts;
        let Settings { keyring, password, autojoin } = settings;
        let composer = Arc::new(KeyringComposer(RwLock::new(keyring.clone())));
        let delivery = Delivery::open(delivery::Parts {
            settings: delivery,
            store: store.clone(),
            graph: graph.clone(),
            clock: clock.clone(),
            composer: composer.clone(),
            limiter,
        })?;
        services.push(Arc::new(DeliveryServ(delivery.clone())));
        let hub = Hub {
            clients: BTreeMap::new(),
            rooms: HashMap::new(),
            history: History::new(graph.journal().clone(), Marks(store.clone()), keyring)?,
            password,
            autojoin,
            phase: Phase::Connecting { trouble: None }.next(&graph.status(), &trouble),
        };
        Ok(Arc::new(Self {
            hub: Mutex::new(hub),
            store,
            graph,
            services,
            started_ms: clock.now().wall_ms,
            clock,
            delivery,
            composer,
            reload,
            trouble,
            changed: Event::new(),
            password_turn: smol::lock::Mutex::new(()),
            tasks: Mutex::default(),
        }))
    }

    /// The outbound tracker.
    pub fn delivery(&self) -> &Arc<Delivery> {
        &self.delivery
    }

    /// Starts the tracker's tasks, and serves the clients of `listener`.
    pub fn start(self: &Arc<Self>, listener: Listener) {
        self.delivery.set_attended(false);
        self.delivery.start();
        self.tasks.lock().extend([
            smol::spawn(self.clone().index()),
            smol::spawn(self.clone().pass_on_notices()),
            smol::spawn(self.clone().report_status()),
            smol::spawn(self.clone().accept(listener)),
        ]);
    }

    /// Says goodbye to the clients and ends all tasks.
    pub async fn stop(&self) {
        let tasks = std::mem::take(&mut *self.tasks.lock());
        for task in tasks {
            task.cancel().await;
        }
        self.hub
            .lock()
            .clients
            .values_mut()
            .for_each(|client| client.close("The node is shutting down"));
        self.until(|hub| hub.clients.is_empty()).or(after(SHUTDOWN_TIME, ())).await;
        self.delivery.stop();
    }

    /// Reads the config again and logs the outcome. If it is bad, the old one stays.
    pub fn rehash(&self) -> Result<(), String> {
        self.rehash_locked(&mut self.hub.lock())
    }

    pub(super) fn rehash_locked(&self, hub: &mut Hub) -> Result<(), String> {
        let Settings { keyring, password, autojoin } =
            (self.reload)().inspect_err(|why| error!("Keeping the old config: {why}"))?;
        (hub.password, hub.autojoin) = (password, autojoin);
        *self.composer.0.write() = keyring.clone();
        hub.history.set_keyring(keyring);
        self.changed.notify(usize::MAX);
        self.delivery.wake();
        info!("Reloaded the channels, contacts and password from the config");
        Ok(())
    }

    pub(super) fn now_ms(&self) -> u64 {
        self.clock.now().wall_ms
    }

    pub(super) fn service(&self, nick: &str) -> Option<&dyn Service> {
        self.services.iter().map(|service| &**service).find(|s| s.name().eq_ignore_ascii_case(nick))
    }

    /// Waits for a condition that [`IrcServer::changed`] fires for.
    pub(super) async fn until(&self, holds: impl Fn(&Hub) -> bool) {
        loop {
            let changed = self.changed.listen();
            if holds(&self.hub.lock()) {
                return;
            }
            changed.await;
        }
    }

    pub(super) async fn verify(&self, hash: PasswordHash, password: String) -> bool {
        let _turn = self.password_turn.lock().await;
        let right = smol::unblock(move || hash.verify(&password)).await;
        if !right {
            Timer::after(WRONG_PASSWORD_DELAY).await;
        }
        right
    }

    pub(super) fn remove_client(&self, id: ClientId) {
        let mut hub = self.hub.lock();
        if let Some(mut client) = hub.clients.remove(&id) {
            hub.quit(&mut client, "Connection closed", self.now_ms());
        }
        self.delivery.set_attended(!hub.clients.is_empty());
        self.changed.notify(usize::MAX);
    }

    async fn accept(self: Arc<Self>, Listener { socket, tls }: Listener) {
        for id in 0.. {
            let mut socket = match socket.accept().await {
                Ok((socket, _)) => socket,
                Err(error) => {
                    warn!("Cannot accept an IRC client: {error}");
                    Timer::after(RETRY_DELAY).await;
                    continue;
                }
            };
            if self.hub.lock().clients.len() < MAX_CLIENTS {
                let (client, wake) = connection::new_client();
                self.hub.lock().clients.insert(id, client);
                self.delivery.set_attended(true);
                smol::spawn(connection::serve(self.clone(), id, socket, tls.clone(), wake))
                    .detach();
            } else if tls.is_none() {
                // A new socket's buffer has room, so this does not wait.
                let _ = socket.write_all(b"ERROR :Too many connections\r\n").await;
            }
            yield_now().await;
        }
    }

    async fn index(self: Arc<Self>) {
        loop {
            let (arrived, changed) = (self.graph.listen(), self.changed.listen());
            match self.index_some() {
                Ok(true) => yield_now().await,
                Ok(false) => arrived.or(changed).await,
                Err(why) => {
                    error!("Cannot index the history: {why}");
                    Timer::after(RETRY_DELAY).await;
                }
            }
        }
    }

    /// Tells whether more is left.
    fn index_some(&self) -> Result<bool, StoreError> {
        let hub = &mut *self.hub.lock();
        let order = hub.history.index.last_order();
        let more = hub.history.step(self.graph.last_seq())?;
        if !hub.history.ready && !more {
            hub.history.finish_build(self.delivery.unsent());
            let present = hub.clients.values_mut().filter(|client| client.is_present());
            present.for_each(|client| client.follow_keyring(&hub.history));
            self.changed.notify(usize::MAX);
            hub.wake_all();
        } else if hub.history.ready && hub.history.index.last_order() > order {
            hub.wake_all();
        }
        Ok(more)
    }

    pub(super) fn forget_abandoned(&self, history: &mut History) {
        history.forget_abandoned(&self.delivery.unsent(), self.graph.last_seq());
    }

    async fn pass_on_notices(self: Arc<Self>) {
        loop {
            let noticed = self.delivery.listen();
            for client in self.hub.lock().present_mut() {
                client.feed.notices_due = true;
                client.wake();
            }
            noticed.await;
        }
    }

    async fn report_status(self: Arc<Self>) {
        loop {
            let changed = self.graph.listen();
            if self.check_status() {
                changed.await;
            } else {
                changed.or(after(TROUBLE_PERIOD, ())).await;
            }
            Timer::after(STATUS_PERIOD).await;
        }
    }

    /// Announces a new phase and follows the journal's pruning. Tells whether there are peers.
    fn check_status(&self) -> bool {
        let hub = &mut *self.hub.lock();
        match hub.history.prune(self.graph.status().history_floor) {
            Ok(true) => self.forget_abandoned(&mut hub.history),
            Ok(false) => {}
            Err(why) => warn!("Cannot prune the history: {why}"),
        }
        self.update_phase(hub);
        matches!(hub.phase, Phase::Ready | Phase::Syncing { .. })
    }

    pub(super) fn update_phase(&self, hub: &mut Hub) {
        let phase = hub.phase.next(&self.graph.status(), &self.trouble);
        if phase != hub.phase {
            let (text, now_ms) = (phase.describe(), self.now_ms());
            hub.present_mut()
                .for_each(|client| client.announce(client.server_notices(&text), now_ms));
            hub.phase = phase;
        }
    }
}
