//! Puts a node together, and takes it apart again.

use std::sync::Arc;

use darkirc_core::clock::{ClockPtr, SystemClock};
use darkirc_core::event_graph::{AdmissionPtr, EventGraph};
use darkirc_core::kvdb::{SledStore, StoreError, StorePtr};
use darkirc_core::net::{NetError, P2p, P2pPtr};
use darkirc_core::rln::{self, Rln};
use log::{info, warn};
use smol::Task;
use smol::net::TcpListener;

use crate::config::{Config, ConfigError, Extensions, Source};
use crate::irc::{self, IrcServer, ListenError};
use crate::nickserv::{NickServ, NoIdentities};
use crate::{delivery, rpc};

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
    irc: Arc<IrcServer>,
    rpc: Task<()>,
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
        let cache_bytes = config.sled_cache_mb << 20;
        let store: StorePtr = SledStore::open(&config.datastore, cache_bytes).map_err(in_store)?;

        let irc_address = config.irc_listen.host_and_port().unwrap_or_default();
        let irc_listener = irc::Listener::bind(&irc_address, config.irc_tls).await?;
        let rpc_address = config.rpc.listen.host_and_port().unwrap_or_default();
        let rpc_listener = TcpListener::bind(&rpc_address).await;
        let rpc_listener = rpc_listener.map_err(|error| StartError::Rpc(rpc_address, error))?;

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

        let p2p = P2p::new(config.net, clock.clone())?;
        let graph = EventGraph::open(config.event_graph, store.clone(), clock.clone(), admission);
        let graph = graph.map_err(in_store)?;
        // Someone who found Tor missing and has no history yet can still choose to do without.
        let records = store.scan(delivery::TREE, &[], 1).map_err(in_store)?;
        let is_guarded = !config.allow_linking && (graph.last_seq() > 0 || !records.is_empty());
        if is_guarded && config.exposure.differs_from_last(&store).map_err(in_store)? {
            let path = config.datastore.display().to_string();
            return Err(StartError::Linkable(path, config.exposure.other_way()));
        }
        let network = p2p.clone();
        let irc = IrcServer::open(irc::Parts {
            settings: config.irc,
            delivery: config.delivery,
            store: store.clone(),
            graph: graph.clone(),
            clock,
            limiter: nickserv.clone().map(|nickserv| nickserv as _),
            services: vec![nickserv.map_or(Arc::new(NoIdentities), |nickserv| nickserv as _)],
            reload: Box::new(move || reload(&source)),
            trouble: Box::new(move || network.trouble()),
        });
        let irc = irc.map_err(in_store)?;
        irc.delivery().set_send_mode(extensions.send);

        config.exposure.record(&store).await.map_err(in_store)?;
        graph.start(&p2p);
        p2p.start().await?;
        irc.start(irc_listener);
        let methods = rpc::Methods {
            p2p: p2p.clone(),
            graph: graph.clone(),
            delivery: irc.delivery().clone(),
            disabled: config.rpc.disabled_methods,
        };
        let rpc = smol::spawn(rpc::serve(rpc_listener, methods));
        info!("Node started. Connect an IRC client to {}", config.irc_listen);
        Ok(Self { store, graph, p2p, irc, rpc })
    }

    /// Reads the channels, contacts, autojoin and password again. A bad file changes nothing.
    pub fn reload(&self) {
        // The server logs the outcome.
        let _ = self.irc.rehash();
    }

    /// Says goodbye to clients and peers, and waits until everything is on disk.
    pub async fn stop(self) -> Result<(), StoreError> {
        self.rpc.cancel().await;
        self.irc.stop().await;
        self.p2p.stop().await;
        self.graph.stop();
        self.store.synced(self.store.progress().written).await
    }
}

fn reload(source: &Source) -> Result<irc::Settings, String> {
    let config = source.load().map_err(|error| error.to_string())?;
    config.warnings.iter().for_each(|warning| warn!("{warning}"));
    Ok(config.irc)
}
