//! What several fuzz targets share.

use std::fmt::Debug;
use std::net::{Shutdown, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use darkirc::chat::{Channel, Contact, Keyring, SecretKey};
use darkirc::irc::{self, IrcServer, Listener};
use darkirc::nickserv::NoIdentities;
use darkirc_core::clock::TestClock;
use darkirc_core::codec::{decode, encode};
use darkirc_core::event_graph::test_helpers::START_MS;
use darkirc_core::event_graph::{self, EventGraph};
use darkirc_core::kvdb::{MemoryStore, StoreError};
use darkirc_core::net::{self, Message, P2p};
use smol::future::{FutureExt, zip};
use smol::io::{AsyncReadExt, AsyncWriteExt};

/// A secret channel `#vault` and a contact `ally`.
pub fn keyring() -> Keyring {
    let key = |text: &str| text.parse::<SecretKey>().unwrap();
    let vault = key("GTWjvi7XursUsNJZRQ6fFvPo5j3RZ494Q8EDgwVsA7mr");
    let mine = key("FUCiS1L3AZ9wHYZfJ5GoS2anr3JKGoVyqAR78HPVSZp6");
    let contact = Contact { name: "ally".into(), public: vault.public_key(), secret: mine };
    let channel = Channel { name: "#vault".into(), secret: Some(vault), topic: None };
    Keyring::new(vec![channel], vec![contact]).unwrap()
}

/// Whatever decodes must encode to the same bytes.
pub fn assert_canonical<M: Message + Debug>(bytes: &[u8]) {
    if let Ok(message) = decode::<M>(bytes) {
        assert_eq!(encode(&message), bytes, "{message:?}");
    }
}

/// Starts a node without peers on `store`, has one IRC client send `input`, and checks that all
/// that comes back is lines of a legal length.
pub fn irc_session(store: Arc<MemoryStore>, input: Vec<u8>) -> Result<(), StoreError> {
    // On the executor's thread, as in a real node.
    smol::future::block_on(smol::spawn(async move {
        let clock = TestClock::new(START_MS);
        let settings = event_graph::Settings {
            skip_dag_sync: true,
            retention_slots: 2,
            sync_slots: 2,
            ..Default::default()
        };
        let graph = EventGraph::open(settings, store.clone(), clock.clone(), None)?;
        let settings = irc::Settings { keyring: keyring(), ..Default::default() };
        let server = IrcServer::open(irc::Parts {
            settings: settings.clone(),
            delivery: Default::default(),
            store: store.clone(),
            graph: graph.clone(),
            clock: clock.clone(),
            limiter: None,
            services: vec![Arc::new(NoIdentities)],
            reload: Box::new(move || Ok(settings.clone())),
            trouble: Box::new(|| None),
        })?;
        let p2p = P2p::new(net::Settings::loopback(), clock).unwrap();
        let (address, listener) = listen().await;
        graph.start(&p2p);
        server.start(listener);
        let disk = async {
            loop {
                store.sync();
                smol::Timer::after(Duration::from_micros(200)).await;
            }
        };
        check_lines(&converse(&address, &input).or(disk).await);
        let listed = server.delivery().list().and(server.delivery().undelivered());
        // The server lingers over a closed connection, which is too long to wait for.
        smol::spawn(async move {
            server.stop().await;
            graph.stop();
        })
        .detach();
        listed.map(drop)
    }))
}

async fn listen() -> (String, Listener) {
    loop {
        let free = TcpListener::bind("127.0.0.1:0").and_then(|probe| probe.local_addr());
        let address = free.unwrap().to_string();
        if let Ok(listener) = Listener::bind(&address, None).await {
            return (address, listener);
        }
    }
}

async fn converse(address: &str, input: &[u8]) -> Vec<u8> {
    let mut reader = smol::net::TcpStream::connect(address).await.unwrap();
    let (mut writer, mut output) = (reader.clone(), Vec::new());
    let write = async {
        let _ = writer.write_all(&[input, b"\r\nQUIT\r\n"].concat()).await;
    };
    let _ = zip(write, reader.read_to_end(&mut output)).await;
    let _ = reader.shutdown(Shutdown::Both);
    output
}

fn check_lines(output: &[u8]) {
    for line in output.split_inclusive(|byte| *byte == b'\n') {
        let Some(line) = line.strip_suffix(b"\r\n") else { continue };
        let line = str::from_utf8(line).unwrap();
        let body = if line.starts_with('@') { line.split_once(' ').unwrap().1 } else { line };
        assert!(body.len() <= 510 && !line.contains(['\r', '\0']), "{line:?}");
    }
}
