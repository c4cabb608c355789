//! The server, and the tasks that all clients depend on.

use std::sync::Arc;
use std::time::Duration;

use darkirc_core::kvdb::StoreError;
use log::warn;
use parking_lot::Mutex;
use smol::future::{FutureExt, yield_now};
use smol::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use smol::{Task, Timer};

use super::certificate::Certificate;
use super::client::{Client, ClientId};
use super::connection::{self, after};
use super::listener::{Listener, Stream};
use super::settings::{DEFAULT_SERVER_NAME, Parts, Reloaded, Settings, Setup};
use super::shared::Shared;
use crate::chat::{self, Chat};
use crate::delivery::Delivery;

const MAX_CLIENTS: usize = 256;
/// The least time between two notices of what the node is doing.
const STATUS_PERIOD: Duration = Duration::from_secs(1);
/// How often [`Parts::trouble`] is looked at, which has no way to say that it has changed.
const TROUBLE_PERIOD: Duration = Duration::from_secs(3);
/// Nothing says when the clock jumps, so it is looked at this often.
const CLOCK_PERIOD: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const SHUTDOWN_TIME: Duration = Duration::from_secs(1);

/// Serves IRC clients.
pub struct IrcServer {
    shared: Arc<Shared>,
    /// It starts and stops the chat too.
    owns_chat: bool,
    tasks: Mutex<Vec<Task<()>>>,
}

impl IrcServer {
    pub(crate) fn new(setup: Setup) -> Arc<Self> {
        Arc::new(Self {
            shared: Arc::new(Shared::new(setup)),
            owns_chat: false,
            tasks: Mutex::default(),
        })
    }

    /// Opens a [`Chat`], and a server for it. Nothing runs until [`IrcServer::start`].
    pub fn open(parts: Parts) -> Result<Arc<Self>, StoreError> {
        let Parts { settings, delivery, store, graph, clock, limiter, services, reload, trouble } =
            parts;
        let Settings { keyring, password, autojoin } = settings;
        let defaults = chat::Parts::new(store.clone(), graph.clone(), clock.clone());
        let chat = Chat::open(chat::Parts { keyring, delivery, limiter, ..defaults })?;
        let trouble_changed = Box::new(|| after(TROUBLE_PERIOD, ()).boxed());
        let reloaded_chat = chat.clone();
        let reload = Box::new(move || Reloaded::apply(&reloaded_chat, reload()));
        let setup = Setup {
            chat,
            server_name: DEFAULT_SERVER_NAME.into(),
            password,
            autojoin,
            store,
            graph,
            clock,
            services,
            reload,
            trouble,
            trouble_changed,
        };
        Ok(Arc::new(Self {
            shared: Arc::new(Shared::new(setup)),
            owns_chat: true,
            tasks: Mutex::default(),
        }))
    }

    /// The chat's outbound tracker.
    pub fn delivery(&self) -> &Arc<Delivery> {
        self.shared.chat().delivery()
    }

    /// Serves the clients of `listener`.
    pub fn start(self: &Arc<Self>, listener: Listener) {
        if self.owns_chat {
            self.shared.setup.chat.start();
        }
        self.tasks.lock().extend([
            smol::spawn(pass_on_messages(self.shared.clone())),
            smol::spawn(pass_on_notices(self.shared.clone())),
            smol::spawn(report_status(self.shared.clone())),
            smol::spawn(accept(self.shared.clone(), listener)),
        ]);
    }

    /// Says goodbye to the clients and ends all tasks.
    pub async fn stop(&self) {
        let tasks = std::mem::take(&mut *self.tasks.lock());
        for task in tasks {
            task.cancel().await;
        }
        for client in self.shared.hub.lock().clients.values_mut() {
            client.close("The node is shutting down");
        }
        self.all_have_left().or(after(SHUTDOWN_TIME, ())).await;
        if self.owns_chat {
            self.shared.chat().stop();
        }
    }

    /// Reads the config again, and tells the log and the clients. If it is bad, the old one stays.
    pub fn rehash(&self) -> Result<(), String> {
        self.shared.rehash(&mut self.shared.hub.lock()).outcome
    }

    async fn all_have_left(&self) {
        loop {
            let left = self.shared.client_left.listen();
            if self.shared.hub.lock().clients.is_empty() {
                return;
            }
            left.await;
        }
    }
}

async fn accept(shared: Arc<Shared>, listener: Listener) {
    for id in 0.. {
        let certificate = listener.certificate.clone();
        match listener.accept().await {
            Ok(Stream::Tcp(socket)) => admit(&shared, id, socket, certificate).await,
            Ok(Stream::Unix(socket)) => admit(&shared, id, socket, certificate).await,
            Err(error) => {
                warn!("Cannot accept an IRC client: {error}");
                Timer::after(RETRY_DELAY).await;
            }
        }
        yield_now().await;
    }
}

async fn admit(
    shared: &Arc<Shared>,
    id: ClientId,
    mut socket: impl AsyncRead + AsyncWrite + Clone + Unpin + Send + 'static,
    certificate: Option<Arc<Certificate>>,
) {
    if shared.hub.lock().clients.len() < MAX_CLIENTS {
        let (client, wake) = Client::new(shared.setup.server_name.clone());
        shared.hub.lock().clients.insert(id, client);
        shared.chat().delivery().set_attended(true);
        smol::spawn(connection::serve(shared.clone(), id, socket, certificate, wake)).detach();
    } else if certificate.is_none() {
        // A new socket's buffer has room, so this does not wait.
        let _ = socket.write_all(b"ERROR :Too many connections\r\n").await;
    }
}

async fn pass_on_messages(shared: Arc<Shared>) {
    let mut announced = shared.limit_warning();
    loop {
        let changed = shared.chat().listen();
        {
            let (hub, warning) = (&mut *shared.hub.lock(), shared.limit_warning());
            if let Some(text) = warning.as_ref().filter(|_| warning != announced) {
                hub.announce(text, shared.now_ms());
            }
            announced = warning;
            shared.follow_keys(hub);
            hub.wake_all();
        }
        changed.await;
    }
}

async fn pass_on_notices(shared: Arc<Shared>) {
    loop {
        let noticed = shared.chat().delivery().listen();
        for client in shared.hub.lock().present_mut() {
            client.feed.notices_due = true;
            client.wake();
        }
        noticed.await;
    }
}

async fn report_status(shared: Arc<Shared>) {
    loop {
        let changed = shared.setup.graph.listen().or((shared.setup.trouble_changed)());
        shared.update_condition(&mut shared.hub.lock());
        changed.or(after(CLOCK_PERIOD, ())).await;
        Timer::after(STATUS_PERIOD).await;
    }
}
