//! Fan-out to subscribers, none of which can stall the publisher or make it use more memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use smol::channel::{Receiver, Sender, bounded};

/// Sends each item to every subscriber. One that falls behind loses its oldest items.
pub struct Publisher<T> {
    capacity: usize,
    subscribers: Mutex<Vec<(Sender<T>, Arc<AtomicBool>)>>,
}

impl<T: Clone> Publisher<T> {
    /// A publisher whose subscribers may each be `capacity` items behind.
    pub fn new(capacity: usize) -> Self {
        Self { capacity: capacity.max(1), subscribers: Mutex::default() }
    }

    /// Receives what is published from now on.
    pub fn subscribe(&self) -> Subscription<T> {
        let (sender, items) = bounded(self.capacity);
        let missed = Arc::<AtomicBool>::default();
        let mut subscribers = self.subscribers.lock();
        subscribers.retain(|(sender, _)| !sender.is_closed());
        subscribers.push((sender, missed.clone()));
        Subscription { items, missed }
    }

    /// Publishes `item` without waiting.
    pub fn notify(&self, item: T) {
        self.subscribers.lock().retain(|(sender, missed)| {
            let displaced = sender.force_send(item.clone());
            if matches!(displaced, Ok(Some(_))) {
                missed.store(true, Ordering::Relaxed);
            }
            displaced.is_ok()
        });
    }
}

/// One subscriber's queue. Dropping it unsubscribes.
pub struct Subscription<T> {
    items: Receiver<T>,
    missed: Arc<AtomicBool>,
}

impl<T> Subscription<T> {
    /// The next item, or `None` once the publisher is gone.
    pub async fn receive(&self) -> Option<T> {
        self.items.recv().await.ok()
    }

    /// The next item, if one is waiting.
    pub fn try_receive(&self) -> Option<T> {
        self.items.try_recv().ok()
    }

    /// Whether items were lost since the last call.
    pub fn take_missed(&self) -> bool {
        self.missed.swap(false, Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_subscriber_loses_its_oldest_items_and_is_told() {
        let publisher = Publisher::new(2);
        let (slow, quick) = (publisher.subscribe(), publisher.subscribe());
        for item in 1..=3 {
            publisher.notify(item);
            assert_eq!(quick.try_receive(), Some(item));
        }
        assert_eq!([(); 3].map(|()| slow.try_receive()), [Some(2), Some(3), None]);
        assert_eq!(
            [slow.take_missed(), slow.take_missed(), quick.take_missed()],
            [true, false, false]
        );
    }
}
