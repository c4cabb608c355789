//! The IRC server, as its clients see it.

mod chat;
mod commands;
mod devices;
mod history;
mod input;
mod invites;
mod lines;
mod listeners;
mod login;
mod members;
mod paging;
mod real_clients;
mod relations;
mod search;
mod slips;
mod upkeep;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use darkirc::chat::{Privmsg, SecretKey};
use darkirc::irc::Line;
use darkirc_core::codec::encode;
use darkirc_core::event_graph::{DagId, Event, Slot};
use darkirc_core::kvdb::{Batch, SledStore, Store};

use crate::support::{Config, Irc, Node, PATIENCE};

fn plain_node() -> Node {
    Node::spawn(Config::default())
}

fn parse(line: &str) -> Line {
    Line::parse(line).unwrap()
}

/// Whether it tells of the node's connection, which it may do at any time.
fn is_status(line: &Line) -> bool {
    let starts = ["Connecting to", "Lost all peers", "No peers yet", "Syncing history", "Ready: "];
    line.verb == "NOTICE" && starts.iter().any(|start| line.params[1].starts_with(start))
}

/// The lines that come between sending `command` and the answer to a `PING` after it.
#[track_caller]
fn ask(irc: &Irc, command: impl AsRef<[u8]>) -> Vec<Line> {
    irc.round_trip();
    let before = irc.lines().len();
    irc.send(command);
    irc.round_trip();
    let lines = irc.lines().split_off(before).into_iter().map(|line| parse(&line));
    lines
        .filter(|line| !["PING", "PONG"].contains(&line.verb.as_str()) && !is_status(line))
        .collect()
}

/// The verbs of the answer to `command`, without notices, which can come at any time.
#[track_caller]
fn verbs(irc: &Irc, command: impl AsRef<[u8]>) -> String {
    let verbs = ask(irc, command).into_iter().map(|line| line.verb);
    verbs.filter(|verb| verb != "NOTICE").collect::<Vec<_>>().join(" ")
}

/// The text of every `PRIVMSG` so far.
fn texts(irc: &Irc) -> Vec<String> {
    let lines = irc.lines().into_iter().map(|line| parse(&line));
    lines.filter(|line| line.verb == "PRIVMSG").map(|line| line.params[1].clone()).collect()
}

/// Waits until the node knows that `irc` has received the line with `text`.
#[track_caller]
fn acknowledge(irc: &Irc, text: &str) {
    crate::support::wait_until("a PING follows the line", || {
        let lines = irc.lines();
        lines.iter().skip_while(|line| !line.contains(text)).any(|line| line.starts_with("PING"))
    });
    irc.round_trip();
}

fn secret_table(channel: &str, secret: &SecretKey) -> String {
    format!("channel.{channel:?}.secret = {:?}\n", *secret.to_base58())
}

fn contact_table(name: &str, theirs: &SecretKey, mine: &SecretKey) -> String {
    let (public, secret) = (theirs.public_key(), mine.to_base58());
    format!(
        "contact.{name} = {{ dm_chacha_public = \"{public}\", my_dm_chacha_secret = \"{}\" }}\n",
        *secret
    )
}

fn content(channel: &str, nick: &str, text: &str) -> Vec<u8> {
    Privmsg { channel, nick, text, trailer: None }.encode()
}

/// The content of each event that `node` holds.
fn contents(node: &Node) -> Vec<Vec<u8>> {
    let info = node.rpc("eventgraph.get_info");
    let events = info["eventgraph_info"]["dag"].as_object().unwrap().values();
    events.map(|it| bs58::decode(it["content"].as_str().unwrap()).into_vec().unwrap()).collect()
}

/// A chain of events, a millisecond apart, in the slot `hours` before the open one.
fn chain(hours: u32, contents: impl IntoIterator<Item = Vec<u8>>) -> Vec<Event> {
    // Read once, so that a turn of the hour never puts two chains in one slot.
    static OPEN: LazyLock<Slot> =
        LazyLock::new(|| Slot::at(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64));
    let slot = OPEN.back(hours);
    let grow = |last: &mut Event, content| {
        *last = last.child(last.header.timestamp + 1, content);
        Some(last.clone())
    };
    contents.into_iter().scan(DagId::from(slot).genesis(), grow).collect()
}

/// Writes events to a stopped node's datastore as darkirc 0.5.1 does, and returns the store.
fn plant(node: &Node, events: &[Event]) -> Arc<SledStore> {
    let store = SledStore::open(&node.home().join("db"), 8 << 20).unwrap();
    for event in events {
        let tree = Slot::at(event.header.timestamp).start_ms().to_string();
        store.write(&tree, Batch::default().put(event.id().0, encode(event))).unwrap();
    }
    store
}

/// A running node that holds `events`.
fn node_holding(config: Config, events: &[Event]) -> Node {
    let mut node = Node::new(config);
    plant(&node, events);
    node.start();
    node
}

/// A client that reads only when told to, and answers no `PING`.
struct Passive(BufReader<TcpStream>);

impl Passive {
    fn join(node: &Node, nick: &str, channel: &str) -> Self {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, node.irc_port.number())).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "NICK {nick}\r\nUSER {nick} 0 * :x\r\nJOIN {channel}\r\n").unwrap();
        Self(BufReader::new(stream))
    }

    /// The lines up to the first that contains `text`.
    fn read_until(&mut self, text: &str) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        while lines.last().is_none_or(|line| !line.contains(text)) {
            lines.push(self.0.by_ref().lines().next().expect("the node hung up").unwrap());
        }
        lines
    }
}
