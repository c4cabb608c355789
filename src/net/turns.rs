//! Shares the async thread among the connections that give it much to do.
//!
//! If each merely yielded after its work, every other task would wait for all of them in each
//! round of the executor. So only one of them works in a round: the one that has had least time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use event_listener::Event;
use parking_lot::Mutex;
use smol::future::yield_now;

/// How long a connection may work without waiting for a turn.
const SLICE: Duration = Duration::from_millis(1);

/// A connection's time so far, and a number that breaks ties.
type Place = (Duration, u64);

#[derive(Default)]
pub struct Turns(Mutex<Line>);

#[derive(Default)]
struct Line {
    /// Who has the turn.
    current: Option<Place>,
    waiting: BTreeMap<Place, Arc<Event>>,
    /// The time that the latest to get a turn had had. Nobody counts as having had less, so a
    /// connection cannot save up by being idle.
    floor: Duration,
    next_number: u64,
}

/// One connection's use of the thread.
pub struct Worker<'a> {
    turns: &'a Turns,
    spent: Mutex<Spent>,
}

#[derive(Default)]
struct Spent {
    in_all: Duration,
    since_turn: Duration,
}

impl Turns {
    pub fn worker(&self) -> Worker<'_> {
        Worker { turns: self, spent: Mutex::default() }
    }
}

impl Worker<'_> {
    /// Does `work` that is usually slight: at once, unless the connection has used up its slice.
    pub async fn work<T>(&self, work: impl FnOnce() -> T) -> T {
        let has_time = self.spent.lock().since_turn < SLICE;
        if has_time { self.timed(work) } else { self.work_in_turn(work).await }
    }

    /// Does `work` in the connection's turn, and then lets the other tasks run.
    pub async fn work_in_turn<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self.take_turn().await;
        self.spent.lock().since_turn = Duration::ZERO;
        let result = self.timed(work);
        yield_now().await;
        result
    }

    fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        let (mut spent, took) = (self.spent.lock(), started.elapsed());
        spent.in_all += took;
        spent.since_turn += took;
        result
    }

    async fn take_turn(&self) -> Turn<'_> {
        let (turn, called) = {
            let (mut line, mut spent) = (self.turns.0.lock(), self.spent.lock());
            spent.in_all = spent.in_all.max(line.floor);
            line.next_number += 1;
            let turn = Turn { turns: self.turns, place: (spent.in_all, line.next_number) };
            if line.current.is_none() {
                line.give_to(turn.place);
                return turn;
            }
            let called = line.waiting.entry(turn.place).or_default().listen();
            (turn, called)
        };
        called.await;
        turn
    }
}

impl Line {
    fn give_to(&mut self, place: Place) {
        self.current = Some(place);
        self.floor = self.floor.max(place.0);
    }
}

/// A place in the line, and then the turn itself.
struct Turn<'a> {
    turns: &'a Turns,
    place: Place,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut line = self.turns.0.lock();
        line.waiting.remove(&self.place);
        if line.current.take_if(|current| *current == self.place).is_some()
            && let Some((next, call)) = line.waiting.pop_first()
        {
            line.give_to(next);
            call.notify(1);
        }
    }
}
