//! Puts a node together, and takes it apart again.

use std::sync::Arc;

use darkirc_core::clock::{ClockPtr, SystemClock};
use darkirc_core::event_graph::{AdmissionPtr, EventGraph, Slot};
use darkirc_core::kvdb::{SledStore, StoreError, StorePtr};
use darkirc_core::net::{NetError, P2p, P2pPtr};
use darkirc_core::rln::{self, Rln};
use log::{info, warn};
use smol::Task;
use smol::future::FutureExt;
use smol::net::TcpListener;

use crate::chat::{self, Chat};
use crate::config::{Config, ConfigError, Extensions, SecretsOnDisk, Source};
use crate::health::{Health, Route};
use crate::irc::{self, IrcServer, ListenError};
use crate::nickserv::{NickServ, NoIdentities};
use crate::reload::Reloader;
use crate::{backup, delivery, metrics, passphrase, rpc, tor, trouble};

/// Why a node did not start. Each names the setting to change.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// A file that the config names can't be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The store can't be opened or read.
    #[error("datastore: can't use {0}: {1}")]
    Store(String, StoreError),
    /// The store was last used with direct connections and is now to be hidden, or the reverse.
    #[error(
        "datastore: {0} was last used {1}. Peers can recognise a datastore, so using it both ways \
         can tie your messages to your IP address. Accept that with --allow-linking, or name \
         another with --datastore. A new one has no history, does not know which channels had a \
         secret, and must not be given the same rate-limit identity"
    )]
    Linkable(String, &'static str),
    /// IRC clients can't be served.
    #[error(transparent)]
    Irc(#[from] ListenError),
    /// RPC clients can't be served.
    #[error("rpc.rpc_listen: can't listen on {0}: {1}")]
    Rpc(String, std::io::Error),
    /// The network can't start.
    #[error(transparent)]
    Net(#[from] NetError),
}

/// A running node.
pub struct Node {
    store: StorePtr,
    graph: Arc<EventGraph>,
    p2p: P2pPtr,
    chat: Arc<Chat>,
    irc: Option<Arc<IrcServer>>,
    reloader: Arc<Reloader>,
    /// The RPC, the metrics, and the watch on the peers.
    tasks: Vec<Task<()>>,
    backups: backup::Server,
}

impl Node {
    /// The same as [`Node::start_extended`], with the extensions that are in the file of `source`.
    pub async fn start(config: Config, source: Source) -> Result<Self, StartError> {
        let extensions = match source.path.exists() {
            true => source.load_extended()?.1,
            false => Extensions::default(),
        };
        Self::start_extended(config, extensions, source).await
    }

    /// Opens the store and every listener, and only then connects to anyone.
    pub async fn start_extended(
        config: Config,
        extensions: Extensions,
        source: Source,
    ) -> Result<Self, StartError> {
        let in_store = |error| StartError::Store(config.datastore.display().to_string(), error);
        let clock: ClockPtr = SystemClock::new();
        let (route, started) = (Route::of(&config), clock.now());
        let passphrase =
            passphrase::obtain(&config.datastore, extensions.passphrase_file.as_deref());
        let passphrase = passphrase.map_err(in_store)?;
        let store = SledStore::unlock(
            &config.datastore,
            config.sled_cache_mb << 20,
            passphrase.as_deref().map(String::as_str),
        );
        let sled = store.map_err(in_store)?;
        let store: StorePtr = sled.clone();
        drop(passphrase);

        let irc_listener = match extensions.is_without_irc {
            true => None,
            false => Some(irc::Listener::open(&config.irc_listen, config.irc_tls).await?),
        };
        let certificate = irc_listener.as_ref().and_then(|listener| listener.certificate.clone());
        if let Some(warning) = certificate.as_ref().and_then(|it| it.warning()) {
            warn!("{warning}");
        }
        let rpc_address = config.rpc.listen.host_and_port().unwrap_or_default();
        let rpc_listener = TcpListener::bind(&rpc_address).await;
        let rpc_listener = rpc_listener.map_err(|error| StartError::Rpc(rpc_address, error))?;
        let owner_socket = rpc::OwnerSocket::open(&config.datastore);
        let metrics_listener = metrics::listen(extensions.metrics_listen.as_ref()).await;
        let metrics_listener =
            metrics_listener.map_err(|why| ConfigError::of_key("metrics.listen", why))?;

        let (magic, retention_slots) = (config.net.magic_bytes, config.event_graph.retention_slots);
        let members = config.rln.map(|limit| limit.members()).transpose()?;
        let rln = members.map(|members| {
            Rln::open(
                rln::Settings { members, magic, retention_slots },
                store.clone(),
                clock.clone(),
            )
        });
        let rln = rln.transpose().map_err(in_store)?;
        let nickserv = rln.clone().map(|rln| NickServ::open(rln, store.clone(), clock.clone()));
        let nickserv = nickserv.transpose().map_err(in_store)?;
        let admission = rln.map(|rln| rln as AdmissionPtr);

        let irc::Settings { keyring, password, autojoin } = config.irc;
        if !config.event_graph.archive_mode {
            let floor = Slot::at(clock.now().wall_ms).back(retention_slots.saturating_sub(1));
            chat::rescue_expiring(&store, &keyring, floor, clock.now()).map_err(in_store)?;
        }
        let tor = tor::Plan::new(&config.net, &extensions.tor, &store).await.map_err(in_store)?;
        let p2p = P2p::new(config.net, clock.clone())?;
        p2p.set_buffer_bytes(extensions.budgets.buffer_bytes());
        let budget = extensions.budgets.graph();
        let graph = EventGraph::open_within(
            budget,
            config.event_graph,
            store.clone(),
            clock.clone(),
            admission,
        );
        let graph = graph.map_err(in_store)?;
        graph.set_waiting_bytes(extensions.budgets.waiting_bytes());
        // Someone who found Tor missing and has no history yet can still choose to do without.
        let records = store.scan(delivery::TREE, &[], 1).map_err(in_store)?;
        let is_guarded = !config.allow_linking && (graph.last_seq() > 0 || !records.is_empty());
        if is_guarded && config.exposure.differs_from_last(&store).map_err(in_store)? {
            let path = config.datastore.display().to_string();
            return Err(StartError::Linkable(path, config.exposure.other_way()));
        }
        let on_disk = SecretsOnDisk::new(source.path.clone());
        let chat = Chat::open(chat::Parts {
            receipt_delay: extensions.receipt_delay.unwrap_or(chat::DEFAULT_RECEIPT_DELAY),
            has_secret_on_disk: Box::new(move |channel| on_disk.has(channel)),
            keyring,
            history: extensions.history,
            delivery: config.delivery,
            limiter: nickserv.clone().map(|nickserv| nickserv as _),
            ..chat::Parts::new(store.clone(), graph.clone(), clock.clone())
        });
        let chat = chat.map_err(in_store)?;
        chat.delivery().set_send_mode(extensions.send);

        tor.record(&store).await.map_err(in_store)?;
        config.exposure.record(&store).await.map_err(in_store)?;
        config.exposure.leave_hint(&config.datastore);
        let backups = backup::Server::start(&config.datastore, &sled).map_err(in_store)?;
        let health = Arc::new(Health {
            route,
            tor: tor.start(&p2p)?,
            started,
            send_mode: extensions.send,
            graph: graph.clone(),
            store: store.clone(),
            clock: clock.clone(),
            limiter: nickserv.clone().map(|nickserv| nickserv as _),
        });
        let mut tasks = vec![smol::spawn(trouble::log_isolation(graph.clone(), clock.clone()))];
        graph.start(&p2p);
        p2p.start().await?;
        chat.start();
        let reloader = Arc::new(Reloader::new(source, chat.clone(), certificate));
        let server_name = extensions.server_name.as_deref().unwrap_or(irc::DEFAULT_SERVER_NAME);
        let irc = irc_listener.map(|listener| {
            let (reloader, network, watched) = (reloader.clone(), p2p.clone(), p2p.clone());
            let irc = IrcServer::new(irc::Setup {
                chat: chat.clone(),
                server_name: server_name.into(),
                password,
                autojoin,
                store: store.clone(),
                graph: graph.clone(),
                clock,
                services: vec![nickserv.map_or(Arc::new(NoIdentities), |nickserv| nickserv as _)],
                reload: Box::new(move || reloader.reload()),
                trouble: Box::new(move || network.trouble()),
                trouble_changed: Box::new(move || watched.trouble_changed().boxed()),
            });
            irc.start(listener);
            irc
        });
        let methods = rpc::Methods {
            p2p: p2p.clone(),
            graph: graph.clone(),
            delivery: chat.delivery().clone(),
            disabled: config.rpc.disabled_methods,
        };
        let extras = rpc::Extras {
            chat: chat.clone(),
            health: health.clone(),
            listen: config.rpc.listen,
            is_owner_only: extensions.is_rpc_owner_only,
        };
        tasks.push(smol::spawn(rpc::serve_node(rpc_listener, owner_socket, methods, extras)));
        tasks.extend(
            metrics_listener.map(|it| smol::spawn(metrics::serve(it, health, p2p.clone()))),
        );
        match irc {
            Some(_) => info!("Node started. Connect an IRC client to {}", config.irc_listen),
            None => info!("Node started, without an IRC listener"),
        }
        Ok(Self { store, graph, p2p, chat, irc, reloader, tasks, backups })
    }

    /// The conversations, for a program that runs a node of its own.
    pub fn chat(&self) -> &Arc<Chat> {
        &self.chat
    }

    /// Reads the channels, contacts, autojoin, password and certificate again, and reopens the log.
    /// A bad file changes nothing.
    pub fn reload(&self) {
        // The log and the IRC clients are told the outcome.
        match &self.irc {
            Some(irc) => drop(irc.rehash()),
            None => drop(self.reloader.reload()),
        }
    }

    /// Says goodbye to clients and peers, and waits until everything is on disk.
    pub async fn stop(self) -> Result<(), StoreError> {
        for task in self.tasks {
            task.cancel().await;
        }
        self.backups.stop().await;
        if let Some(irc) = &self.irc {
            irc.stop().await;
        }
        self.chat.stop();
        self.p2p.stop().await;
        self.graph.stop();
        self.store.synced(self.store.progress().written).await?;
        if let Err(error) = smol::unblock(move || self.store.prepare_to_stop()).await {
            warn!("All is saved, but the next start will take longer: {error}");
        }
        Ok(())
    }
}
