//! One of our nodes: the production engine and outbox, on a disk that can lose its last writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use darkirc::chat::{Draft, Keyring};
use darkirc::delivery::{
    self, Composer, FullReport, Graph, MsgId, Outbox, Record, Report, SendMode, State, Submission,
    SubmitError,
};
use darkirc_core::clock::Now;
use darkirc_core::event_graph::{self, Action, Engine, EventId, Outgoing, PeerId, SpareState};
use darkirc_core::kvdb::{FaultyStore, MemoryStore, StorePtr, Ticket};
use rand::Rng;
use rand::rngs::StdRng;

use crate::Variant;
use crate::check::Count;
use crate::disk::{Disk, Wreck};
use crate::world::{Input, Output};

pub const USER: &str = "user";

/// Something that the user typed.
pub struct Typed {
    pub text: String,
    pub msgid: MsgId,
    /// It is echoed once this is synced, and forgotten in a crash before then.
    ticket: Option<Ticket>,
    pub cancellation: Option<Cancellation>,
    /// The user cancelled it when a spare's host held it and it had not come back. That withdraws
    /// its event, so later messages no longer descend from it, and it is lost if that host lied.
    pub is_withdrawn: bool,
}

pub struct Cancellation {
    ticket: Option<Ticket>,
    /// The node had had no connection since the message was typed.
    pub never_left: bool,
}

pub enum Command {
    Say(String),
    /// The same as another user, or to another channel.
    #[cfg(test)]
    SayAs {
        user: &'static str,
        target: &'static str,
        text: String,
    },
    /// Cancels the message with this text, which may or may not have left.
    Cancel(String, bool),
}

struct Chat(Keyring, Variant);

impl Composer for Chat {
    fn compose(&self, message: &Submission, first: Option<EventId>) -> Result<Vec<u8>, String> {
        let Submission { nick, target, text, sealed, .. } = message;
        let first = first.filter(|_| self.1 != Variant::NoTrailer).map(|id| id.0);
        self.0
            .compose(Draft { target, nick, text, sealed: *sealed, first })
            .map_err(|error| error.to_string())
    }
}

/// The engine, with the mechanism of the variant switched off.
struct Switched {
    engine: Engine,
    variant: Variant,
}

impl Graph for Switched {
    fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }

    fn rebroadcast(&mut self, outgoing: &Outgoing, only: Option<PeerId>) -> Vec<(PeerId, u64)> {
        match self.variant {
            // The round still runs, and meets silence.
            Variant::NoRebroadcast => Vec::new(),
            _ => self.engine.offer_to(outgoing, only),
        }
    }
}

pub struct Node {
    pub disk: Disk,
    pub store: StorePtr,
    /// Its next crash also damages the disk.
    pub flips_a_bit: bool,
    /// How each echoed message that damage has taken was lost.
    pub lost: Vec<Count>,
    pub typed: Vec<Typed>,
    pub commands: Vec<Command>,
    /// It crashes on reaching this write.
    pub crash_at: Option<Ticket>,
    /// Time spent suspended, which its monotonic clock does not count.
    pub slept_ms: u64,
    /// It runs over Tor, and can open spare connections.
    pub has_spares: bool,
    /// How many hours it fetches.
    pub sync_slots: u32,
    /// The records that its last input changed.
    pub reports: Vec<FullReport>,
    variant: Variant,
    starts_synced: bool,
    process: Option<(Switched, Outbox)>,
    flush_at: Option<u64>,
    sync_at: Option<u64>,
}

pub fn keyring() -> Keyring {
    Keyring::new(Vec::new(), Vec::new()).unwrap()
}

impl Node {
    pub fn new(variant: Variant, starts_synced: bool) -> Self {
        let (typed, commands, crash_at, process, flush_at, sync_at) = Default::default();
        let disk = match variant {
            Variant::BadDisks => Disk::Bad(FaultyStore::new()),
            _ => Disk::Sound(MemoryStore::new()),
        };
        Self {
            store: disk.store(),
            disk,
            flips_a_bit: false,
            lost: Vec::new(),
            typed,
            commands,
            crash_at,
            slept_ms: 0,
            has_spares: false,
            sync_slots: 24,
            reports: Vec::new(),
            variant,
            starts_synced,
            process,
            flush_at,
            sync_at,
        }
    }

    pub fn running(&self) -> Option<(&Engine, &Outbox)> {
        self.process.as_ref().map(|(graph, outbox)| (&graph.engine, outbox))
    }

    fn boot(&self, now: Now, rng: &mut StdRng) -> (Switched, Outbox) {
        // A node does not start on a disk that takes no write at all.
        if let Disk::Bad(store) = &self.disk {
            store.set_fault(None);
        }
        let (skip_dag_sync, sync_slots) = (self.starts_synced, self.sync_slots);
        let settings = event_graph::Settings { skip_dag_sync, sync_slots, ..Default::default() };
        let mut engine =
            Engine::open(settings, self.store.clone(), None, now, rng.r#gen()).unwrap();
        engine.set_dials(true);
        engine.set_spares_available(self.has_spares);
        let mut graph = Switched { engine, variant: self.variant };
        let min_peers = if self.variant == Variant::NoMonitor { usize::MAX } else { 1 };
        let settings = delivery::Settings { min_peers, ..Default::default() };
        let composer = Arc::new(Chat(keyring(), self.variant));
        let mut outbox =
            Outbox::open(settings, self.store.clone(), composer, None, &mut graph).unwrap();
        if self.variant == Variant::Flood {
            outbox.set_send_mode(SendMode::Flood);
        }
        (graph, outbox)
    }

    /// Takes an input, and returns the true time at which it next needs one.
    pub fn handle(
        &mut self,
        input: Input,
        now_ms: u64,
        wall_ms: u64,
        rng: &mut StdRng,
        outputs: &mut Vec<Output>,
    ) -> u64 {
        let now = Now { wall_ms, mono_ms: now_ms - self.slept_ms };
        let (mut graph, mut outbox) = self.process.take().unwrap_or_else(|| self.boot(now, rng));
        graph.engine.set_time(now);
        self.run_disk(now_ms, &mut graph.engine);
        match input {
            Input::Connect(peer, mut profile, identity) => {
                profile.inbound |= self.variant == Variant::NoConfirmation;
                graph.engine.connect_as(peer, profile, identity);
            }
            Input::ConnectSpare(peer, profile, identity) => {
                graph.engine.connect_spare(peer, profile, identity);
            }
            Input::Disconnect(peer) => graph.engine.disconnect(peer),
            Input::Message(peer, message) => graph.engine.receive(peer, message),
            Input::Wake => graph.engine.tick(),
        }
        for command in std::mem::take(&mut self.commands) {
            self.obey(command, &mut graph, &mut outbox);
        }
        outbox.poll(&mut graph);
        self.reports = outbox.take_full_reports();
        carry_out(&mut graph.engine, outputs);

        let disk = self.store.progress();
        if self.crash_at.take_if(|at| *at <= disk.written).is_some() {
            self.crash(rng);
            outputs.push(Output::Crashed);
            return u64::MAX;
        }
        if disk.written > disk.flushed {
            self.flush_at.get_or_insert(now_ms + 1);
        }
        if disk.written > disk.synced {
            self.sync_at.get_or_insert_with(|| now_ms + rng.gen_range(2..200));
        }
        let timers =
            graph.engine.next_deadline().min(outbox.deadline()).saturating_add(self.slept_ms);
        self.process = Some((graph, outbox));
        [self.flush_at, self.sync_at].into_iter().flatten().fold(timers, u64::min)
    }

    /// Prints the records that its last input changed.
    pub fn print_reports(&self) {
        for FullReport { report, confirmed, .. } in &self.reports {
            let typed = self.typed.iter().find(|typed| typed.msgid == report.msgid);
            let text = typed.map_or("?", |typed| &typed.text);
            let Report { state, event_id, attempts, holders, .. } = report;
            println!(
                "    record {text}: {state:?} {event_id:?}, attempts {attempts}, holders {holders}, confirmed {confirmed}"
            );
        }
    }

    fn run_disk(&mut self, now_ms: u64, engine: &mut Engine) {
        if self.flush_at.take_if(|at| *at <= now_ms).is_some() {
            self.disk.flush();
        }
        if self.sync_at.take_if(|at| *at <= now_ms).is_some() {
            let is_synced = self.disk.sync();
            engine.store_progressed();
            for typed in self.typed.iter_mut().filter(|_| is_synced) {
                typed.ticket = None;
                if let Some(cancellation) = &mut typed.cancellation {
                    cancellation.ticket = None;
                }
            }
        }
    }

    fn crash(&mut self, rng: &mut StdRng) {
        let is_damaged = std::mem::take(&mut self.flips_a_bit);
        let Wreck { last_kept, looks_torn } = self.disk.crash(is_damaged, rng);
        self.typed.retain(|typed| typed.ticket.is_none());
        if is_damaged {
            self.count_losses(looks_torn);
        }
        for typed in &mut self.typed {
            // Damage leaves holes, so the number of writes that are left says nothing.
            typed.cancellation.take_if(|it| !is_damaged && it.ticket > Some(last_kept));
            if let Some(cancellation) = &mut typed.cancellation {
                cancellation.ticket = None;
            }
        }
        (self.flush_at, self.sync_at) = (None, None);
    }

    /// Damage can take a message's record, or its cancellation.
    fn count_losses(&mut self, looks_torn: bool) {
        let records = self.store.scan(delivery::TREE, &[], usize::MAX).unwrap();
        let reports = records.iter().map(|(_, bytes)| Record::decode(bytes).unwrap().report());
        let reports: Vec<_> = reports.collect();
        let kept: BTreeSet<_> = reports.iter().map(|report| report.msgid).collect();
        let lost = self.typed.extract_if(.., |typed| !kept.contains(&typed.msgid)).count();
        let how = match self.store.damage() {
            _ if looks_torn => Count::LostAsIfTorn,
            Some(_) => Count::LostToDamage,
            None => Count::LostInSilence,
        };
        self.lost.extend(vec![how; lost]);
        for typed in &mut self.typed {
            let cancels = |it: &Report| it.msgid == typed.msgid && it.state == State::Cancelled;
            if !reports.iter().any(cancels) {
                typed.is_withdrawn |= typed.cancellation.take().is_some();
            }
        }
    }

    fn say(
        &mut self,
        user: &str,
        target: &str,
        text: String,
        graph: &mut Switched,
        outbox: &mut Outbox,
    ) {
        let [user, nick, target] = [user, "nick", target].map(String::from);
        let message = Submission { user, nick, target, text: text.clone(), sealed: false };
        let accepted = match outbox.submit(graph, vec![message]) {
            Err(SubmitError::Store(_)) if self.variant == Variant::BadDisks => return,
            accepted => accepted.unwrap(),
        };
        self.typed.push(Typed {
            text,
            msgid: accepted.msgids[0],
            ticket: Some(accepted.ticket),
            cancellation: None,
            is_withdrawn: false,
        });
    }

    fn obey(&mut self, command: Command, graph: &mut Switched, outbox: &mut Outbox) {
        match command {
            Command::Say(text) => self.say(USER, "#dev", text, graph, outbox),
            #[cfg(test)]
            Command::SayAs { user, target, text } => self.say(user, target, text, graph, outbox),
            Command::Cancel(text, never_left) => {
                let Some(typed) = self.typed.iter_mut().find(|typed| typed.text == text) else {
                    return;
                };
                let was_outside = outbox.unsent().iter().any(|(msgid, ..)| *msgid == typed.msgid);
                let reply = outbox.service(graph, USER, &format!("CANCEL {}", typed.msgid));
                typed.is_withdrawn |= was_outside && reply[0].ends_with("will not be sent again.");
                if reply[0].starts_with("Cancelled 1") {
                    typed.cancellation = Some(Cancellation {
                        ticket: Some(self.store.progress().written),
                        never_left,
                    });
                }
            }
        }
    }
}

fn carry_out(engine: &mut Engine, outputs: &mut Vec<Output>) {
    for action in engine.take_actions() {
        match action {
            Action::Send(peer, message) => outputs.push(Output::Send(peer, message)),
            Action::Strike(peer, fault) => outputs.push(Output::Punish(peer, fault.to_string())),
            Action::Ban(peer) => {
                outputs.extend([Output::Punish(peer, "flood".into()), Output::Close(peer)])
            }
            Action::Disconnect(peer) => outputs.push(Output::Close(peer)),
            Action::Verify(..) => panic!("the simulated network has no rate limits"),
            Action::Signal(_) => {}
        }
    }
    if engine.wants_spare() && engine.spare() == SpareState::Coming {
        outputs.push(Output::WantSpare);
    }
}
