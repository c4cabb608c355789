//! The promises, checked once the network has healed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use darkirc::chat::Dedup;
use darkirc::delivery::{FullReport, MsgId, Record, State, TREE};
use darkirc_core::event_graph::{Arrival, CARRIER_CONTENT, Origin, Slot};

use crate::node::{Node, USER, keyring};
use crate::world::{Kind, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Count {
    Echoed,
    Confirmed,
    Recreated,
    Cancelled,
    ReportedFailed,
    /// Messages that some reader got before an earlier one, from an hour that it had missed.
    AheadOfMissedHour,
    Carriers,
    Crashes,
    /// Damage took its record, and the store said that it was damaged.
    LostToDamage,
    /// Damage took its record in a way that no store can tell from a torn write.
    LostAsIfTorn,
    /// It was shown twice or out of order, and its author was told of damage.
    UpsetByDamage,
    // The rest are broken promises.
    Missing,
    LostInSilence,
    /// It is missing from a legacy host.
    Stranded,
    Duplicated,
    OutOfOrder,
    CancelledButShown,
    Unresolved,
    Punished,
}

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    counts: BTreeMap<Count, usize>,
    pub problems: Vec<String>,
}

impl Tally {
    pub fn count(&mut self, what: Count, number: usize) {
        *self.counts.entry(what).or_default() += number;
    }

    pub fn problem(&mut self, what: Count, detail: String) {
        self.count(what, 1);
        self.problems.push(format!("{what:?}: {detail}"));
    }

    #[cfg(test)]
    pub fn get(&self, what: Count) -> usize {
        self.counts.get(&what).copied().unwrap_or(0)
    }

    pub fn add(&mut self, other: &Self) {
        for (&what, &number) in &other.counts {
            self.count(what, number);
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts.iter().try_for_each(|(what, number)| write!(f, "  {what:?} {number}"))
    }
}

#[derive(Default)]
struct Sightings {
    /// Where in the journal, and from which slot, the reader was shown the message.
    shown: Vec<(u64, Slot)>,
    /// The slot of each generation that the node holds, shown or hidden.
    slots: Vec<Slot>,
}

/// By the message's text.
type Shown = HashMap<String, Sightings>;

fn shown(node: &Node, tally: &mut Tally) -> Shown {
    let (mut shown, mut dedup, keyring) = (Shown::new(), Dedup::default(), keyring());
    let (journal, mut after) = (node.running().expect("every node is back").0.journal(), 0);
    while let page @ [_, ..] = &journal.arrivals(after, 1000).unwrap()[..] {
        for Arrival { seq, id, slot, event, origin } in page {
            after = *seq;
            tally.count(
                Count::Carriers,
                (*origin != Origin::Foreign && event.content == CARRIER_CONTENT).into(),
            );
            let Some(message) = keyring.open(&event.content) else { continue };
            let is_new = dedup.is_new(&id.0, slot.start_ms(), &message);
            let seen = shown.entry(message.text).or_default();
            seen.shown.extend(is_new.then_some((*seq, *slot)));
            seen.slots.push(*slot);
        }
    }
    shown
}

/// Which legacy hosts a message must reach. They take nothing from a closed hour, so not all can.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Those that its author dials, unless it was confirmed.
    DialledPeers,
    /// Every host from this one on.
    From(usize),
}

pub fn promises(world: World, reach: Reach) -> Tally {
    let World { hosts, links, mut tally, .. } = world;
    let (mut nodes, mut legacy_hosts, keyring) = (Vec::new(), Vec::new(), keyring());
    for (number, host) in hosts.iter().enumerate() {
        match &host.kind {
            Kind::Ours(node) => nodes.push((number, &**node, shown(node, &mut tally))),
            Kind::Legacy(legacy) => {
                let texts = legacy.contents().filter_map(|it| Some(keyring.open(it)?.text));
                legacy_hosts.push((number, texts.collect::<HashSet<_>>()));
            }
            Kind::Liar(_) => {}
        }
    }
    for &(author, node, _) in &nodes {
        let others = nodes.iter().filter(|(reader, ..)| *reader != author);
        let readers: Vec<_> = others.map(|(reader, _, shown)| (*reader, shown)).collect();
        let records = records(node);
        for &how in &node.lost {
            match how {
                Count::LostInSilence => tally.problem(how, format!("a message of host {author}")),
                _ => tally.count(how, 1),
            }
        }
        check_author(author, node, &records, &readers, &mut tally);
        for (host, texts) in &legacy_hosts {
            let is_owed = match reach {
                Reach::From(first) => *host >= first,
                Reach::DialledPeers => {
                    links.iter().any(|it| it.ends == [author, *host] && !it.is_spare)
                }
            };
            let lacked = node.typed.iter().filter(|it| is_owed && !texts.contains(&it.text));
            for typed in lacked.filter(|typed| typed.cancellation.is_none()) {
                let is_excused = |full: &FullReport| {
                    full.report.state == State::Failed
                        || (full.confirmed && reach == Reach::DialledPeers)
                };
                if !records[&typed.msgid].iter().any(is_excused) {
                    let detail = format!("message {} of host {author} on host {host}", typed.text);
                    tally.problem(Count::Stranded, detail);
                }
            }
        }
    }
    tally
}

/// Each message's generations.
type Records = HashMap<MsgId, Vec<FullReport>>;

fn records(node: &Node) -> Records {
    let mut records = Records::new();
    for (_, bytes) in node.store.scan(TREE, &[], usize::MAX).unwrap() {
        let full = Record::decode(&bytes).unwrap().full_report();
        records.entry(full.report.msgid).or_default().push(full);
    }
    records
}

fn check_author(
    author: usize,
    node: &Node,
    records: &Records,
    readers: &[(usize, &Shown)],
    tally: &mut Tally,
) {
    let notices = node.running().unwrap().1.notices(USER);
    // A lost write can leave a record as it was before its event was made, or made anew.
    let is_damaged = node.store.damage().is_some();
    let upset = |tally: &mut Tally, what, detail| match is_damaged {
        true => tally.count(Count::UpsetByDamage, 1),
        false => tally.problem(what, detail),
    };
    let mut earlier = vec![Vec::<(u64, Slot, &str)>::new(); readers.len()];
    for typed in &node.typed {
        let (text, generations) = (typed.text.as_str(), &records[&typed.msgid]);
        let states: Vec<_> = generations.iter().map(|full| full.report.state).collect();
        tally.count(Count::Confirmed, generations.iter().any(|full| full.confirmed).into());
        let name = format!("message {text} of host {author} ({states:?})");
        let is_told = notices
            .iter()
            .any(|notice| notice.is_failure && notice.text.ends_with(&typed.msgid.to_string()));
        let has_failed = is_told && states.contains(&State::Failed);
        tally.count(Count::Echoed, 1);
        tally.count(Count::Recreated, (states.len() > 1).into());
        tally.count(Count::ReportedFailed, has_failed.into());
        tally.count(Count::Cancelled, typed.cancellation.is_some().into());

        let times = |&(reader, shown): &(usize, &Shown)| {
            (reader, shown.get(text).map_or(0, |seen| seen.shown.len()))
        };
        let reader_with =
            |wrong: fn(usize) -> bool| readers.iter().map(times).find(|&(_, times)| wrong(times));
        let is_owed = !has_failed && typed.cancellation.is_none() && !typed.is_withdrawn;
        let never_left =
            typed.cancellation.as_ref().is_some_and(|cancellation| cancellation.never_left);
        if let Some((reader, _)) = reader_with(|times| times > 1) {
            upset(tally, Count::Duplicated, format!("{name} on host {reader}"));
        } else if let Some((reader, _)) = reader_with(|times| times == 0).filter(|_| is_owed) {
            tally.problem(Count::Missing, format!("{name} on host {reader}"));
        } else if let Some((reader, _)) = reader_with(|times| times > 0).filter(|_| never_left) {
            tally.problem(Count::CancelledButShown, format!("{name} on host {reader}"));
        } else if is_owed
            && (!states.contains(&State::Delivered) || states.iter().any(|state| state.is_open()))
        {
            tally.problem(Count::Unresolved, name.clone());
        }
        // The user was told that a failed message had lost its place, even if it turned up later.
        if is_owed && !is_told {
            // One that was delivered and then made anew belongs to the hour that the reader missed.
            let held = generations.iter().rev().skip(1).find(|full| full.report.holders > 0);
            let first_slot = held.map(|full| Slot::at(full.report.created_ms));
            for detail in check_order(&name, (text, first_slot), readers, &mut earlier, tally) {
                upset(tally, Count::OutOfOrder, detail);
            }
        }
    }
}

/// Checks a message against those that its author typed before it, on every reader. Returns the breaches.
fn check_order<'a>(
    name: &str,
    (text, first_slot): (&'a str, Option<Slot>),
    readers: &[(usize, &Shown)],
    earlier: &mut [Vec<(u64, Slot, &'a str)>],
    tally: &mut Tally,
) -> Vec<String> {
    let (mut overtook_a_missed_hour, mut breaches) = (false, Vec::new());
    for (&(reader, shown), earlier) in readers.iter().zip(earlier) {
        let Some(&(seq, slot)) = shown.get(text).and_then(|seen| seen.shown.first()) else {
            continue;
        };
        for (_, earlier_slot, earlier_text) in
            earlier.iter().filter(|(earlier_seq, ..)| *earlier_seq > seq)
        {
            if *earlier_slot < slot {
                overtook_a_missed_hour = true;
            } else {
                breaches.push(format!("{name} came before {earlier_text} on host {reader}"));
            }
        }
        let slots = shown[text].slots.iter().copied().chain(first_slot);
        earlier.push((seq, slots.fold(slot, Slot::min), text));
    }
    tally.count(Count::AheadOfMissedHour, overtook_a_missed_hour.into());
    breaches
}
