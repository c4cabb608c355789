//! Gathers a stream's Objects when they follow each other closely and go to a crowd.
//!
//! Most of what an Object costs is a system call for each subscriber, and a batch shares one. Left
//! alone, the relay would batch only once it had used up its core.

use smol::Timer;
use smol::future::poll_once;
use std::pin::pin;
use std::time::{Duration, Instant};

/// With this many subscribers, one pass over them takes a good part of the `GAP`.
const CROWD: usize = 32;
/// The least time between two batches, and so the longest that an Object is held.
const GAP: Duration = Duration::from_millis(3);

#[derive(Default)]
pub(super) struct Batching {
    last_batch: Option<Instant>,
}

impl Batching {
    /// Awaits `read`. What was there already joins the current batch, and the rest starts another.
    pub async fn gather<T>(
        &mut self,
        read: impl Future<Output = T>,
        subscribers: impl FnOnce() -> usize,
    ) -> T {
        let mut read = pin!(read);
        if let Some(ready) = poll_once(&mut read).await {
            return ready;
        }
        let first = read.await;
        if let Some(start) = self.start_batch(Instant::now(), subscribers()) {
            Timer::at(start).await;
        }
        first
    }

    /// When a batch that is ready `now` may start, unless that is at once.
    fn start_batch(&mut self, now: Instant, subscribers: usize) -> Option<Instant> {
        let earliest = self.last_batch.map(|last| last + GAP);
        let later = earliest.filter(|&earliest| subscribers >= CROWD && earliest > now);
        self.last_batch = Some(later.unwrap_or(now));
        later
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For batches that are ready at these milliseconds, how many each is held.
    fn holds(subscribers: usize, ready_ms: &[u64]) -> Vec<u128> {
        let (mut batching, origin) = (Batching::default(), Instant::now());
        let hold = |&ms| {
            let now = origin + Duration::from_millis(ms);
            batching.start_batch(now, subscribers).map_or(0, |start| (start - now).as_millis())
        };
        ready_ms.iter().map(hold).collect()
    }

    #[test]
    fn only_close_objects_for_a_crowd_are_held() {
        assert_eq!(holds(100, &[0, 1, 4, 20, 36]), [0, 2, 2, 0, 0]);
        assert_eq!(holds(10, &[0, 1, 2, 3]), [0; 4]);
    }
}
