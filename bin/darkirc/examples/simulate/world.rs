//! Virtual time, and the connections between the simulated hosts.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use darkirc::chat::Privmsg;
use darkirc_core::event_graph::proto::{GraphMessage, LIMIT_FEATURE, STATUS_FEATURE};
use darkirc_core::event_graph::{PeerId, PeerProfile};
use darkirc_core::net::{Identity, PeerName};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;

use crate::check::{Count, Tally};
use crate::legacy::Legacy;
use crate::liars::Liar;
use crate::node::{Command, Node};
use crate::spies::Tap;
use crate::spread::Sent;

/// How long a connection to a host that has gone quiet takes to be noticed as dead.
const DEAD_AFTER_MS: u64 = 45_000;

/// One way.
pub const TOR_LATENCY_MS: std::ops::Range<u64> = 300..700;

pub enum Kind {
    Ours(Box<Node>),
    Legacy(Box<Legacy>),
    Liar(Liar),
}

pub struct Host {
    pub kind: Kind,
    /// Its wall clock minus true time.
    pub skew_ms: i64,
    /// Crashed or suspended.
    pub away: bool,
    /// How many connections it has had.
    pub connections: u64,
    /// It has a spare connection, or is opening one.
    has_spare: bool,
    wake_ms: u64,
}

impl Host {
    pub fn new(kind: Kind, skew_ms: i64) -> Self {
        Self { kind, skew_ms, away: false, connections: 0, has_spare: false, wake_ms: u64::MAX }
    }
}

/// Two hosts that connect whenever they can. The first dials.
pub struct Link {
    pub ends: [usize; 2],
    pub latency_ms: u64,
    pub cut_until: u64,
    pub connection: Option<PeerId>,
    /// It runs over Tor, so the second host cannot tell who dialled.
    pub anonymous: bool,
    /// It is a spare connection of the first host, and is made only once.
    pub is_spare: bool,
}

impl Link {
    pub fn new(ends: [usize; 2], latency_ms: u64) -> Self {
        Self { ends, latency_ms, cut_until: 0, connection: None, anonymous: false, is_spare: false }
    }
}

#[derive(Debug)]
pub enum Input {
    Connect(PeerId, PeerProfile, Identity),
    ConnectSpare(PeerId, PeerProfile, Identity),
    Disconnect(PeerId),
    Message(PeerId, GraphMessage),
    Wake,
}

pub enum Output {
    Send(PeerId, GraphMessage),
    Close(PeerId),
    /// A strike or a ban.
    Punish(PeerId, String),
    WantSpare,
    Crashed,
}

/// Something that happens at a time.
type Happening = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now_ms: u64,
    pub rng: StdRng,
    pub hosts: Vec<Host>,
    pub links: Vec<Link>,
    pub tally: Tally,
    /// How many replies with events there have been.
    pub fetches: usize,
    /// What the spies see, if there are any.
    pub tap: Option<Tap>,
    /// The bytes on the wire, if they are counted.
    pub sent: Option<Sent>,
    /// The link of every connection there has been.
    connections: Vec<usize>,
    agenda: BTreeMap<(u64, u64), Happening>,
    scheduled: u64,
    trace: Option<usize>,
}

impl World {
    pub fn new(now_ms: u64, rng: StdRng, trace: Option<usize>) -> Self {
        let (hosts, links, tally, connections, agenda) = Default::default();
        Self {
            now_ms,
            rng,
            hosts,
            links,
            tally,
            fetches: 0,
            tap: None,
            sent: None,
            connections,
            agenda,
            scheduled: 0,
            trace,
        }
    }

    pub fn after(&mut self, delay_ms: u64, happening: impl FnOnce(&mut Self) + 'static) {
        self.scheduled += 1;
        self.agenda.insert((self.now_ms + delay_ms, self.scheduled), Box::new(happening));
    }

    pub fn run_for(&mut self, ms: u64) {
        let end_ms = self.now_ms + ms;
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= end_ms) {
            self.now_ms = entry.key().0;
            entry.remove()(self);
        }
        self.now_ms = end_ms;
    }

    pub fn wall_ms(&self, host: usize) -> u64 {
        self.now_ms.saturating_add_signed(self.hosts[host].skew_ms)
    }

    pub fn links_of(&self, host: usize) -> Vec<usize> {
        (0..self.links.len()).filter(|&link| self.links[link].ends.contains(&host)).collect()
    }

    /// Wakes every host, and has every link connect.
    pub fn start(&mut self) {
        for host in 0..self.hosts.len() {
            self.input(host, Input::Wake);
        }
        for link in 0..self.links.len() {
            self.dial_soon(link);
        }
    }

    pub fn node(&mut self, host: usize) -> Option<&mut Node> {
        match &mut self.hosts[host].kind {
            Kind::Ours(node) => Some(node),
            _ => None,
        }
    }

    /// Has a host's user type something.
    pub fn command(&mut self, host: usize, command: Command) {
        match (&mut self.hosts[host], command) {
            (Host { away: true, .. }, _) => return,
            (Host { kind: Kind::Ours(node), .. }, command) => node.commands.push(command),
            (Host { kind: Kind::Legacy(legacy), .. }, Command::Say(text)) => {
                let message = Privmsg { channel: "#dev", nick: "old", text: &text, trailer: None };
                legacy.to_say.push(message.encode());
            }
            _ => {}
        }
        self.input(host, Input::Wake);
    }

    /// Connects a link's ends, if nothing stands in the way.
    fn dial(&mut self, link: usize) {
        let Link { ends, latency_ms, cut_until, connection, anonymous, is_spare } =
            self.links[link];
        if connection.is_some()
            || cut_until > self.now_ms
            || ends.iter().any(|&end| self.hosts[end].away)
        {
            return;
        }
        let id = PeerId(self.connections.len() as u64);
        self.connections.push(link);
        self.links[link].connection = Some(id);
        for (host, other) in [(ends[0], ends[1]), (ends[1], ends[0])] {
            let inbound = host == ends[1];
            let mut features = Vec::new();
            if !(matches!(self.hosts[other].kind, Kind::Legacy(_)) || is_spare && inbound) {
                features.extend(
                    [STATUS_FEATURE, (LIMIT_FEATURE, 200)].map(|(it, n)| (it.to_owned(), n)),
                );
            }
            // The handshake's time is in whole seconds, and has travelled. A spare gives the peers'.
            let error_ms = (latency_ms + self.rng.gen_range(0..1000)) as i64;
            let skew_ms = if is_spare && inbound { 0 } else { self.hosts[other].skew_ms };
            let clock_offset_ms = skew_ms - self.hosts[host].skew_ms - error_ms;
            let reply_timeout_ms = if anonymous { 65_000 } else { 15_000 };
            let profile =
                PeerProfile { features, inbound, anonymous, clock_offset_ms, reply_timeout_ms };
            let name = if anonymous && inbound { !id.0 } else { other as u64 + 1 };
            let connect = if is_spare && !inbound { Input::ConnectSpare } else { Input::Connect };
            self.hosts[host].connections += 1;
            self.input(host, connect(id, profile, Identity::new(PeerName(name))));
        }
    }

    pub fn dial_soon(&mut self, link: usize) {
        if !self.links[link].is_spare {
            let cut_ms = self.links[link].cut_until.saturating_sub(self.now_ms);
            let delay_ms = cut_ms + self.rng.gen_range(100..5000);
            self.after(delay_ms, move |world| world.dial(link));
        }
    }

    /// Connects a host that is online to a stranger, or else to a neighbour.
    fn dial_spare(&mut self, host: usize) {
        let links =
            self.links.iter().filter(|link| link.connection.is_some() && link.ends.contains(&host));
        let near: Vec<_> = links.flat_map(|link| link.ends).collect();
        let listeners = (0..self.hosts.len()).filter(|&other| {
            let is_hidden = self.tap.as_ref().is_some_and(|tap| tap.observer == other);
            other != host && !self.hosts[other].away && !is_hidden
        });
        let stranger =
            listeners.clone().filter(|other| !near.contains(other)).choose(&mut self.rng);
        let other = stranger.or_else(|| listeners.choose(&mut self.rng));
        let Some(other) = other.filter(|_| !near.is_empty()) else {
            self.hosts[host].has_spare = false;
            return;
        };
        let link = Link::new([host, other], self.rng.gen_range(TOR_LATENCY_MS));
        self.links.push(Link { anonymous: true, is_spare: true, ..link });
        self.dial(self.links.len() - 1);
    }

    /// Ends a link's connection. What is on the way is lost, and each end notices after its delay.
    pub fn hang_up(&mut self, link: usize, notice_ms: impl Fn(usize) -> u64) {
        let Link { ends, is_spare, .. } = self.links[link];
        if let Some(id) = self.links[link].connection.take() {
            self.hosts[ends[0]].has_spare &= !is_spare;
            for host in ends {
                self.after(notice_ms(host), move |world| world.input(host, Input::Disconnect(id)));
            }
        }
        self.dial_soon(link);
    }

    pub fn cut(&mut self, link: usize, for_ms: u64) {
        self.links[link].cut_until = self.links[link].cut_until.max(self.now_ms + for_ms);
        let notice_ms = if self.rng.gen_bool(0.3) { DEAD_AFTER_MS } else { 0 };
        self.hang_up(link, |_| notice_ms);
    }

    /// Takes a host off the network. It notices its dead connections just after it is back.
    pub fn leave(&mut self, host: usize, for_ms: u64, back: impl FnOnce(&mut Self) + 'static) {
        self.hosts[host].away = true;
        for link in self.links_of(host) {
            self.hang_up(link, |end| if end == host { for_ms + 2000 } else { DEAD_AFTER_MS });
        }
        self.after(for_ms, move |world| {
            (world.hosts[host].away, world.hosts[host].wake_ms) = (false, u64::MAX);
            back(world);
            world.input(host, Input::Wake);
            for link in world.links_of(host) {
                world.dial_soon(link);
            }
        });
    }

    pub fn input(&mut self, host: usize, input: Input) {
        if self.hosts[host].away {
            // A suspended host learns of a closed connection when it wakes.
            if let Input::Disconnect(_) = input {
                self.after(10_000, move |world| world.input(host, input));
            }
            return;
        }
        let (now_ms, wall_ms, mut outputs) = (self.now_ms, self.wall_ms(host), Vec::new());
        if self.trace == Some(host) {
            println!(
                "{} {input:?}",
                humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(wall_ms))
            );
        }
        let wake_ms = match &mut self.hosts[host].kind {
            Kind::Ours(node) => node.handle(input, now_ms, wall_ms, &mut self.rng, &mut outputs),
            Kind::Legacy(legacy) => legacy.handle(input, now_ms, wall_ms, &mut outputs),
            Kind::Liar(liar) => {
                outputs.extend(liar.handle(input, &mut self.rng));
                u64::MAX
            }
        };
        if self.trace == Some(host)
            && let Some(node) = self.node(host)
        {
            node.print_reports();
        }
        if wake_ms < self.hosts[host].wake_ms {
            self.hosts[host].wake_ms = wake_ms;
            self.after(wake_ms.saturating_sub(now_ms).max(1), move |world| {
                if world.hosts[host].wake_ms == wake_ms {
                    world.hosts[host].wake_ms = u64::MAX;
                    world.input(host, Input::Wake);
                }
            });
        }
        for output in outputs {
            self.output(host, output);
        }
    }

    /// The link of a connection that `host` has, and the host at its other end.
    fn far_end(&self, host: usize, id: PeerId) -> (usize, usize) {
        let link = self.connections[id.0 as usize];
        (link, self.links[link].ends.iter().sum::<usize>() - host)
    }

    pub fn output(&mut self, host: usize, output: Output) {
        match output {
            Output::Send(id, message) => {
                let (link, other) = self.far_end(host, id);
                self.fetches += usize::from(matches!(message, GraphMessage::EventRep(_)));
                if let Some(sent) = &mut self.sent {
                    sent.add(&message);
                }
                // Even a liar has the sense not to get itself banned.
                if let (Kind::Liar(_), Kind::Legacy(_), GraphMessage::EventPutStatus(_)) =
                    (&self.hosts[host].kind, &self.hosts[other].kind, &message)
                {
                    return;
                }
                self.after(self.links[link].latency_ms, move |world| {
                    if world.links[link].connection == Some(id) {
                        crate::spies::overhear(world, link, host, &message);
                        world.input(other, Input::Message(id, message));
                    }
                });
            }
            Output::Close(id) => {
                let (link, _) = self.far_end(host, id);
                if self.links[link].connection == Some(id) {
                    self.hang_up(link, |_| 0);
                }
            }
            Output::Punish(id, why) => {
                let (_, other) = self.far_end(host, id);
                let is_ours = |host: usize| matches!(self.hosts[host].kind, Kind::Ours(_));
                // A legacy host does flood when it relays several pastes at once.
                let is_unjust = is_ours(other) || (is_ours(host) && why != "flood");
                if is_unjust && self.hosts[other].skew_ms.abs() < 30_000 {
                    self.tally.problem(
                        Count::Punished,
                        format!("host {host} punished host {other}: {why}"),
                    );
                }
            }
            Output::WantSpare => {
                if !std::mem::replace(&mut self.hosts[host].has_spare, true) {
                    let delay_ms = self.rng.gen_range(1000..5000);
                    self.after(delay_ms, move |world| world.dial_spare(host));
                }
            }
            Output::Crashed => {
                self.tally.count(Count::Crashes, 1);
                let for_ms = self.rng.gen_range(100..60_000);
                self.leave(host, for_ms, |_| ());
            }
        }
    }
}
