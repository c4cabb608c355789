//! Two invited contacts talk for some weeks, through absences, wrong clocks, power cuts, restored
//! backups and lying relays. These are whole chats, with their history and their real cryptography.
//!
//! A seed fixes what happens to them, but not their keys and nonces, so it replays only roughly.

mod network;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use darkirc::chat::{End, Sender, StoredMessage};
use darkirc::delivery::{MsgId, State};
use darkirc_core::event_graph::SLOT_MS;
use darkirc_core::kvdb::MemoryStore;
use darkirc_core::publisher::Subscription;
use parking_lot::Mutex;
use rand::Rng;
use rand::seq::SliceRandom;

use self::network::{Network, RELAYS, SWALLOWER};
use crate::Variant;

const NAMES: [&str; 2] = ["alice", "bob"];
const DAY_MS: u64 = 24 * SLOT_MS;
const ROUGH_VISITS: usize = 30;
/// Under a day apart, so that each finds what the last left on the network.
const CALM_VISITS: usize = 6;

/// How often each thing happened. Those that start with a capital are breaches.
#[derive(Default)]
pub struct Counts(BTreeMap<&'static str, u64>);

impl Counts {
    fn add(&mut self, what: &'static str, count: u64) {
        *self.0.entry(what).or_default() += count;
    }

    pub fn get(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or(0)
    }

    pub fn breaches(&self) -> u64 {
        ["Missing", "Duplicated", "Forged", "FalseReceipt", "Unresolved", "NotReady"]
            .map(|it| self.get(it))
            .iter()
            .sum()
    }
}

struct Written {
    text: String,
    msgid: MsgId,
    /// Its author was told that it failed.
    is_told: bool,
    /// Its author went back to a backup from before it was written.
    is_rolled_back: bool,
}

struct User {
    heard: Subscription<Arc<StoredMessage>>,
    written: Vec<Written>,
    /// The texts that it has ever been shown.
    shown: BTreeSet<String>,
    away_until_ms: u64,
    /// With how many messages had been written by then.
    backup: Option<(Arc<MemoryStore>, usize)>,
}

struct Run {
    net: Network,
    users: [User; 2],
    counts: Counts,
}

pub fn report(seeds: std::ops::Range<u64>, variant: Variant) -> bool {
    let total = Mutex::new(Counts::default());
    crate::in_parallel(seeds, |seed| {
        let counts = run(seed, variant);
        if counts.breaches() > 0 {
            println!("seed {seed}: {:?}", counts.0);
        }
        let mut total = total.lock();
        total.add("failed seeds", u64::from(counts.breaches() > 0));
        counts.0.into_iter().for_each(|(what, count)| total.add(what, count));
    });
    let total = total.into_inner();
    println!("{variant:?}: {:?}", total.0);
    total.breaches() == 0
}

pub fn run(seed: u64, variant: Variant) -> Counts {
    let net = Network::new(seed);
    let user = |n| User {
        heard: net.chat(n).subscribe(),
        written: Vec::new(),
        shown: BTreeSet::new(),
        away_until_ms: 0,
        backup: None,
    };
    let mut run = Run { users: [user(0), user(1)], net, counts: Counts::default() };
    let invite = run.ask(0, "INVITE bob");
    run.ask(
        1,
        &format!(
            "ACCEPT {} alice",
            invite.split(' ').find(|it| it.starts_with("darkirc1")).unwrap()
        ),
    );
    if variant == Variant::NoReceipts {
        run.ask(0, "RECEIPTS bob OFF");
        run.ask(1, "RECEIPTS alice OFF");
    }
    // They are never online together for this.
    for user in [1, 0, 1] {
        run.calm_visit(&[user], 5 * SLOT_MS);
    }
    run.counts
        .add("NotReady", (0..2).filter(|&n| !run.ask(n, "LIST").contains("ready")).count() as u64);
    for _ in 0..ROUGH_VISITS {
        run.rough_visit();
    }
    for _ in 0..CALM_VISITS {
        run.calm_visit(&[0, 1], 21 * SLOT_MS);
    }
    run.judge();
    run.counts
}

impl Run {
    fn ask(&self, user: usize, command: &str) -> String {
        let lines = self.net.chat(user).ask_keys(NAMES[user], command).lines;
        self.net.hosts[user].store.sync();
        lines.join(" ")
    }

    fn calm_visit(&mut self, users: &[usize], after_ms: u64) {
        self.net.pause(after_ms);
        self.net.connect(RELAYS);
        for &user in users {
            RELAYS.into_iter().for_each(|relay| self.net.connect([user, relay]));
        }
        for _ in 0..200 {
            self.tick(users);
        }
    }

    fn rough_visit(&mut self) {
        let pause_ms = self.net.rng.gen_range(60_000..12 * SLOT_MS);
        self.net.pause(pause_ms);
        self.net.connect(RELAYS);
        let (mut present, mut skews) = (Vec::new(), [0; 2]);
        for (n, skew_ms) in skews.iter_mut().enumerate() {
            let now_ms = self.net.now_ms();
            if self.net.rng.gen_bool(0.06) {
                self.users[n].away_until_ms = now_ms + self.net.rng.gen_range(DAY_MS..7 * DAY_MS);
                self.counts.add("absences", 1);
            }
            if self.users[n].away_until_ms > now_ms || self.net.rng.gen_bool(0.2) {
                continue;
            }
            if self.net.rng.gen_bool(0.08) {
                let size_ms = *[90_000, 2 * SLOT_MS, 3 * DAY_MS, 40 * DAY_MS]
                    .choose(&mut self.net.rng)
                    .unwrap();
                *skew_ms = size_ms as i64 * if self.net.rng.r#gen() { 1 } else { -1 };
                self.net.hosts[n].clock.jump_wall(*skew_ms);
                self.counts.add("wrong clocks", 1);
            }
            self.back_up_or_restore(n);
            self.dial(n);
            present.push(n);
        }
        for _ in 0..self.net.rng.gen_range(5..120) {
            for &n in &present {
                self.act(n);
            }
            if self.net.rng.gen_bool(0.02) {
                self.net.replay();
                self.counts.add("replays", 1);
            }
            self.tick(&present);
        }
        for (host, skew_ms) in self.net.hosts.iter().zip(skews) {
            host.clock.jump_wall(-skew_ms);
        }
    }

    fn dial(&mut self, user: usize) {
        let [one, other] = RELAYS;
        let choices: [&[usize]; 5] = [&[one], &[other], &RELAYS, &[SWALLOWER], &[SWALLOWER, one]];
        for &peer in *choices.choose(&mut self.net.rng).unwrap() {
            self.net.connect([user, peer]);
        }
    }

    fn back_up_or_restore(&mut self, n: usize) {
        if self.net.rng.gen_bool(0.1) {
            self.users[n].backup = Some((self.net.hosts[n].backup(), self.users[n].written.len()));
        } else if let Some((backup, written)) = self.users[n].backup.clone()
            && self.net.rng.gen_bool(0.08)
        {
            self.users[n].written[written..].iter_mut().for_each(|it| it.is_rolled_back = true);
            self.restart(n, Some(&backup));
            self.counts.add("restores", 1);
        }
    }

    fn restart(&mut self, n: usize, backup: Option<&MemoryStore>) {
        self.net.restart(n, backup);
        self.users[n].heard = self.net.chat(n).subscribe();
    }

    fn act(&mut self, n: usize) {
        match self.net.rng.gen_range(0..1000) {
            0..30 => self.write(n),
            // More than Olm keeps the keys of, if they come out of order.
            30 => (0..60).for_each(|_| self.write(n)),
            31..36 => {
                self.restart(n, None);
                self.dial(n);
                self.counts.add("power cuts", 1);
            }
            _ => {}
        }
    }

    fn write(&mut self, n: usize) {
        let (chat, text) =
            (self.net.chat(n), format!("{} {}", NAMES[n], self.users[n].written.len()));
        let (from, reports) = (Sender::new(NAMES[n], NAMES[n]), chat.delivery().subscribe());
        let disk = async {
            self.net.hosts[n].store.sync();
        };
        smol::block_on(smol::future::zip(chat.send(&from, NAMES[1 - n], &text), disk)).0.unwrap();
        let msgid = reports.try_receive().unwrap().msgid;
        self.users[n].written.push(Written { text, msgid, is_told: false, is_rolled_back: false });
    }

    fn tick(&mut self, running: &[usize]) {
        self.net.tick(running);
        for &n in running {
            let user = &mut self.users[n];
            while let Some(message) = user.heard.try_receive() {
                user.shown.extend((!message.is_own()).then(|| message.text.clone()));
            }
            let delivery = self.net.chat(n).delivery();
            for notice in delivery.notices(NAMES[n]) {
                self.counts.add("renewals", notice.text.contains("renewed").into());
                if notice.text.starts_with("Failed") {
                    for failed in delivery
                        .undelivered()
                        .unwrap()
                        .iter()
                        .filter(|it| it.state == State::Failed)
                    {
                        let written =
                            user.written.iter_mut().filter(|it| it.text == failed.message.text);
                        written.for_each(|it| it.is_told = true);
                    }
                }
                delivery.dismiss(notice.id);
            }
        }
    }

    fn judge(&mut self) {
        for (author, reader) in [(0, 1), (1, 0)] {
            let (written, shown) = (&self.users[author].written, &self.users[reader].shown);
            let chat = self.net.chat(reader);
            let conversation = chat.keyring().conversation(NAMES[author]).unwrap();
            let page =
                chat.history().page(&conversation, 0..u64::MAX, End::Oldest, usize::MAX).unwrap();
            let texts: Vec<_> =
                page.messages.iter().filter(|it| !it.is_own()).map(|it| &it.text).collect();
            self.counts.add("Duplicated", (texts.len() - BTreeSet::from_iter(&texts).len()) as u64);
            self.counts.add(
                "Forged",
                shown.iter().filter(|&text| written.iter().all(|it| it.text != *text)).count()
                    as u64,
            );

            let records = self.net.chat(author).delivery().list_in_full().unwrap();
            let waiting =
                self.net.chat(author).delivery().service(NAMES[author], "STATUS").concat();
            self.counts
                .add("Unresolved", waiting.contains("Waiting for the contact's receipt").into());
            for message in written {
                let is_received =
                    records.iter().any(|it| it.report.msgid == message.msgid && it.received);
                self.counts.add(
                    match message {
                        _ if shown.contains(&message.text) => "shown",
                        _ if is_received && !message.is_rolled_back => "FalseReceipt",
                        Written { is_told: true, .. } => "failed with a notice",
                        Written { is_rolled_back: true, .. } => "lost in its author's restore",
                        _ => "Missing",
                    },
                    1,
                );
            }
        }
    }
}
