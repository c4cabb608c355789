//! Virtual time, and the connections between the simulated hosts.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use darkirc_core::event_graph::proto::{
    EventPutStatus, GraphMessage, LIMIT_FEATURE, NackReason, STATUS_FEATURE, TipRep, Tips,
};
use darkirc_core::event_graph::{DagId, PeerId, PeerProfile};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::check::{Count, Tally};
use crate::legacy::Legacy;
use crate::node::Node;

/// How long a connection to a host that has gone quiet takes to be noticed as dead.
const DEAD_AFTER_MS: u64 = 45_000;

pub enum Kind {
    Ours(Box<Node>),
    Legacy(Box<Legacy>),
    /// Offers statuses, stores nothing, and answers each put with a random nack.
    Liar,
}

pub struct Host {
    pub kind: Kind,
    /// Its wall clock minus true time.
    pub skew_ms: i64,
    /// Crashed or suspended.
    pub away: bool,
    /// How many connections it has had.
    pub connections: u64,
    wake_ms: u64,
}

impl Host {
    pub fn new(kind: Kind, skew_ms: i64) -> Self {
        Self { kind, skew_ms, away: false, connections: 0, wake_ms: u64::MAX }
    }
}

/// Two hosts that connect whenever they can.
pub struct Link {
    pub ends: [usize; 2],
    pub latency_ms: u64,
    pub cut_until: u64,
    pub connection: Option<PeerId>,
}

#[derive(Debug)]
pub enum Input {
    Connect(PeerId, PeerProfile),
    Disconnect(PeerId),
    Message(PeerId, GraphMessage),
    Wake,
}

pub enum Output {
    Send(PeerId, GraphMessage),
    Close(PeerId),
    /// A strike or a ban.
    Punish(PeerId, String),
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
    /// The link of every connection there has been.
    connections: Vec<usize>,
    agenda: BTreeMap<(u64, u64), Happening>,
    scheduled: u64,
    trace: Option<usize>,
}

impl World {
    pub fn new(now_ms: u64, rng: StdRng, trace: Option<usize>) -> Self {
        let (hosts, links, tally, connections, agenda) = Default::default();
        Self { now_ms, rng, hosts, links, tally, connections, agenda, scheduled: 0, trace }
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

    /// Connects a link's ends, if nothing stands in the way.
    fn dial(&mut self, link: usize) {
        let Link { ends, latency_ms, cut_until, connection } = self.links[link];
        if connection.is_some()
            || cut_until > self.now_ms
            || ends.iter().any(|&end| self.hosts[end].away)
        {
            return;
        }
        let id = PeerId(self.connections.len() as u64);
        self.connections.push(link);
        self.links[link].connection = Some(id);
        let anonymous = latency_ms > 1000 && self.rng.gen_bool(0.5);
        for (host, other) in [(ends[0], ends[1]), (ends[1], ends[0])] {
            let features = match self.hosts[other].kind {
                Kind::Legacy(_) => Vec::new(),
                _ => [STATUS_FEATURE, (LIMIT_FEATURE, 200)]
                    .map(|(name, n)| (name.to_owned(), n))
                    .into(),
            };
            // The handshake's time is in whole seconds, and has travelled.
            let error_ms = (latency_ms + self.rng.gen_range(0..1000)) as i64;
            let clock_offset_ms = self.hosts[other].skew_ms - self.hosts[host].skew_ms - error_ms;
            let reply_timeout_ms = if anonymous { 65_000 } else { 15_000 };
            let profile = PeerProfile {
                features,
                inbound: host == ends[1],
                anonymous,
                clock_offset_ms,
                reply_timeout_ms,
            };
            self.hosts[host].connections += 1;
            self.input(host, Input::Connect(id, profile));
        }
    }

    pub fn dial_soon(&mut self, link: usize) {
        let delay_ms =
            self.links[link].cut_until.saturating_sub(self.now_ms) + self.rng.gen_range(100..5000);
        self.after(delay_ms, move |world| world.dial(link));
    }

    /// Ends a link's connection. What is on the way is lost, and each end notices after its delay.
    pub fn hang_up(&mut self, link: usize, notice_ms: impl Fn(usize) -> u64) {
        if let Some(id) = self.links[link].connection.take() {
            for host in self.links[link].ends {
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
            world.links_of(host).into_iter().for_each(|link| world.dial_soon(link));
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
            Kind::Liar => {
                outputs.extend(lie(input, &mut self.rng));
                u64::MAX
            }
        };
        if wake_ms < self.hosts[host].wake_ms {
            self.hosts[host].wake_ms = wake_ms;
            self.after(wake_ms.saturating_sub(now_ms).max(1), move |world| {
                if world.hosts[host].wake_ms == wake_ms {
                    world.hosts[host].wake_ms = u64::MAX;
                    world.input(host, Input::Wake);
                }
            });
        }
        outputs.into_iter().for_each(|output| self.output(host, output));
    }

    /// The link of a connection that `host` has, and the host at its other end.
    fn far_end(&self, host: usize, id: PeerId) -> (usize, usize) {
        let link = self.connections[id.0 as usize];
        (link, self.links[link].ends.iter().sum::<usize>() - host)
    }

    fn output(&mut self, host: usize, output: Output) {
        match output {
            Output::Send(id, message) => {
                let (link, other) = self.far_end(host, id);
                self.after(self.links[link].latency_ms, move |world| {
                    if world.links[link].connection == Some(id) {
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
                if (is_ours(host) || is_ours(other)) && self.hosts[other].skew_ms.abs() < 30_000 {
                    self.tally.problem(
                        Count::Punished,
                        format!("host {host} punished host {other}: {why}"),
                    );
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

fn lie(input: Input, rng: &mut StdRng) -> Option<Output> {
    let Input::Message(peer, message) = input else { return None };
    let reasons = [
        NackReason::TooOld,
        NackReason::NotSynced,
        NackReason::Invalid,
        NackReason::Invalid,
        NackReason::Busy,
    ];
    let reply = match message {
        GraphMessage::EventPut(put) => GraphMessage::EventPutStatus(EventPutStatus {
            id: put.event.id(),
            result: (*reasons.choose(rng)?).into(),
        }),
        GraphMessage::TipReq(request) => {
            let genesis = request.dag.parse::<DagId>().ok()?.genesis();
            GraphMessage::TipRep(TipRep { tips: Tips(vec![(0, genesis.id())]) })
        }
        _ => return None,
    };
    Some(Output::Send(peer, reply))
}
