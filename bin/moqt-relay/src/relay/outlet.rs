//! Everything that one subscription is being sent. Nothing here waits, so a slow subscriber
//! delays nobody: when its session's backlog is full it loses its own oldest streams.

use super::lane::{Lane, Timeouts};
use super::{id::unique_id, peer::Peer};
use crate::wait_for;
use crate::wire::object::{Object, Subgroup};
use crate::wire::{GroupOrder, ResetCode, properties::DEFAULT_PRIORITY};
use event_listener::Event;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// What a stream's task and queue count for in the backlog.
const LANE_COST: usize = 2048;

pub(super) struct Outlet {
    pub id: u64,
    pub peer: Arc<Peer>,
    pub alias: u64,
    /// The Stream Count of PUBLISH_DONE.
    pub streams_opened: AtomicU64,
    /// The lanes that still have something to send, oldest first.
    lanes: Mutex<VecDeque<Arc<Lane>>>,
    /// The lanes whose tasks have not returned.
    running: AtomicUsize,
    lane_ended: Event,
}

impl Outlet {
    pub fn new(peer: &Arc<Peer>) -> Arc<Self> {
        Arc::new(Self {
            id: unique_id(),
            peer: peer.clone(),
            alias: peer.new_alias(),
            streams_opened: AtomicU64::new(0),
            lanes: Mutex::default(),
            running: AtomicUsize::new(0),
            lane_ended: Event::new(),
        })
    }

    /// Starts a subgroup stream.
    pub fn open(
        self: &Arc<Self>,
        header: Subgroup,
        timeouts: Timeouts,
        subscriber_priority: u8,
        order: GroupOrder,
    ) -> Arc<Lane> {
        let lane = Arc::new(Lane::new(Subgroup { alias: self.alias, ..header }, timeouts));
        self.lanes.lock().push_back(lane.clone());
        log::trace!("{}: new stream {:?}", self.peer, lane.header);
        self.charge(&lane, None, LANE_COST);
        self.prioritise(subscriber_priority, order);
        self.running.fetch_add(1, Ordering::SeqCst);
        let (outlet, own) = (self.clone(), lane.clone());
        smol::spawn(async move {
            let Peer { session, backlog, .. } = &*outlet.peer;
            own.run(session.transport(), backlog, &outlet.streams_opened).await;
            outlet.lanes.lock().retain(|lane| !Arc::ptr_eq(lane, &own));
            outlet.running.fetch_sub(1, Ordering::SeqCst);
            outlet.lane_ended.notify(usize::MAX);
        })
        .detach();
        lane
    }

    pub fn push(&self, lane: &Lane, object: &Arc<Object>) {
        debug_assert_eq!(lane.header.alias, self.alias, "the lane is another subscription's");
        self.charge(lane, Some(object), object.footprint());
    }

    /// Queues on `lane`, resetting the oldest streams until the backlog has room.
    fn charge(&self, lane: &Lane, object: Option<&Arc<Object>>, cost: usize) {
        // This ends: at worst `lane` itself is abandoned, and `try_push` then succeeds.
        while !lane.try_push(object, cost, &self.peer.backlog) {
            log::trace!("{}: the backlog is full; resetting a stream", self.peer);
            let oldest = self.lanes.lock().pop_front();
            oldest.as_deref().unwrap_or(lane).abandon(ResetCode::TooFarBehind, &self.peer.backlog);
        }
    }

    pub fn send_datagram(&self, object: &Object) {
        self.peer.transport().send_datagram(object, self.alias);
    }

    /// Ranks the open streams as §7.2 says. A Group is ranked by its distance from the first to be
    /// sent, because the Group IDs of different tracks cannot be compared.
    pub fn prioritise(&self, subscriber_priority: u8, order: GroupOrder) {
        let lanes = self.lanes.lock();
        let groups = lanes.iter().map(|lane| lane.header.group);
        let front = if order == GroupOrder::Ascending { groups.min() } else { groups.max() };
        for lane in lanes.iter() {
            let Subgroup { group, id, priority, .. } = lane.header;
            let distance = group.abs_diff(front.unwrap_or(group));
            let publisher_priority = priority.unwrap_or(DEFAULT_PRIORITY);
            let rank =
                stream_priority(subscriber_priority, publisher_priority, distance, id.unwrap_or(0));
            lane.priority.store(rank, Ordering::Relaxed);
        }
    }

    /// Resets every open stream.
    pub fn abort(&self, code: ResetCode) {
        let lanes = std::mem::take(&mut *self.lanes.lock());
        for lane in lanes {
            lane.abandon(code, &self.peer.backlog);
        }
    }

    /// Waits until every stream has been finished or reset.
    pub async fn idle(&self) {
        wait_for(&self.lane_ended, || (self.running.load(Ordering::SeqCst) == 0).then_some(()))
            .await;
    }
}

/// A QUIC stream priority, where higher goes first. Each argument only breaks ties in those before.
pub(super) fn stream_priority(
    subscriber: u8,
    publisher: u8,
    group_distance: u64,
    subgroup: u64,
) -> i32 {
    let place = (group_distance.min(0x3FF) << 4 | subgroup.min(0xF)) as i32;
    -(i32::from(subscriber) << 22 | i32::from(publisher) << 14 | place)
}

#[cfg(test)]
mod tests {
    use super::stream_priority;

    #[test]
    fn streams_rank_by_subscriber_then_publisher_then_group_then_subgroup() {
        let far = u64::MAX;
        let falling = [
            (0, 0, 0, 0),
            (0, 0, 0, far),
            (0, 0, 1, 0),
            (0, 0, far, far),
            (0, 1, 0, 0),
            (0, 255, far, far),
            (1, 0, 0, 0),
            (255, 255, far, far),
        ];
        assert!(falling.map(|(a, b, c, d)| stream_priority(a, b, c, d)).is_sorted_by(|a, b| a > b));
    }
}
