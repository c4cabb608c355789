//! One downstream subgroup stream: a queue that the track fills, and the task that empties it.

use crate::wire::ResetCode;
use crate::wire::object::{Object, Subgroup, SubgroupWriter};
use crate::{budget::Budget, transport::Transport};
use parking_lot::Mutex;
use smol::{Timer, future::FutureExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};
use std::{collections::VecDeque, future::poll_fn, ops::ControlFlow};

/// The delivery timeouts in force (§8).
#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    object: Option<Duration>,
    subgroup: Option<Duration>,
}

impl Timeouts {
    /// From the publisher's and the subscriber's milliseconds, where 0 is none.
    pub fn new(object: [u64; 2], subgroup: [u64; 2]) -> Self {
        let shorter =
            |pair: [u64; 2]| pair.into_iter().filter(|&ms| ms > 0).min().map(Duration::from_millis);
        Self { object: shorter(object), subgroup: shorter(subgroup) }
    }
}

pub(super) struct Lane {
    pub header: Subgroup,
    /// The QUIC stream priority it should have.
    pub priority: AtomicI32,
    timeouts: Timeouts,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    /// The first stays here while it is being written.
    objects: VecDeque<Arc<Object>>,
    /// How much of the session's backlog this lane holds.
    charged: usize,
    end: Option<End>,
    task: Option<Waker>,
}

#[derive(Clone, Copy)]
enum End {
    /// Send the queue, then a FIN.
    Finish(Instant),
    /// Send the queue, then reset.
    Cut,
    /// Reset now.
    Abandon(ResetCode),
}

impl Queue {
    fn wake(&mut self) {
        if let Some(task) = self.task.take() {
            task.wake();
        }
    }
}

impl Lane {
    pub fn new(header: Subgroup, timeouts: Timeouts) -> Self {
        Self { header, priority: AtomicI32::new(0), timeouts, queue: Mutex::default() }
    }

    /// False if `object` has properties and the stream's header leaves no place for them.
    pub fn can_carry(&self, object: &Object) -> bool {
        self.header.has_properties || object.properties.is_empty() || self.is_abandoned()
    }

    pub fn is_abandoned(&self) -> bool {
        matches!(self.queue.lock().end, Some(End::Abandon(_)))
    }

    /// Charges `cost` to the backlog and queues `object`, if any. False if there is no room.
    /// A lane that has ended discards the Object, and returns true.
    pub fn try_push(&self, object: Option<&Arc<Object>>, cost: usize, backlog: &Budget) -> bool {
        let mut queue = self.queue.lock();
        if queue.end.is_some() {
            return true;
        }
        if !backlog.try_take(cost) {
            return false;
        }
        queue.charged += cost;
        if let Some(object) = object {
            queue.objects.push_back(object.clone());
        }
        queue.wake();
        true
    }

    pub fn finish(&self) {
        self.end(End::Finish(Instant::now()));
    }

    pub fn cut(&self) {
        self.end(End::Cut);
    }

    fn end(&self, end: End) {
        let mut queue = self.queue.lock();
        queue.end.get_or_insert(end);
        queue.wake();
    }

    /// Drops the queue and has the stream reset.
    pub fn abandon(&self, code: ResetCode, backlog: &Budget) {
        let mut queue = self.queue.lock();
        if !matches!(queue.end, Some(End::Abandon(_))) {
            queue.end = Some(End::Abandon(code));
        }
        queue.objects = VecDeque::new();
        backlog.release(std::mem::take(&mut queue.charged));
        queue.wake();
    }

    /// Opens the stream, counts it in `opened`, and sends until the lane ends.
    pub async fn run(&self, transport: &Transport, backlog: &Budget, opened: &AtomicU64) {
        let connection = transport.connection();
        let mut writer = None;
        let send = async {
            let priority = self.priority.load(Ordering::Relaxed);
            let stream =
                transport.open_uni(priority).await.map_err(|_| ResetCode::SessionClosed)?;
            opened.fetch_add(1, Ordering::SeqCst);
            let writer = writer.insert(SubgroupWriter::new(stream, self.header));
            match self.send_queue(writer, priority, backlog).await? {
                End::Finish(_) => {
                    let _ = writer.stream.finish();
                    if self.timeouts.subgroup.is_some() {
                        acknowledged(&writer.stream).await;
                    }
                    Ok(())
                }
                End::Cut => {
                    linger(connection).await;
                    Err(ResetCode::Cancelled)
                }
                End::Abandon(code) => Err(code),
            }
        };
        let outcome = async { Err(self.interrupted().await) }.or(send).await;
        let Subgroup { alias, group, .. } = self.header;
        log::trace!(
            "session {}: alias {alias}, Group {group}: stream ended: {outcome:?}",
            connection.stable_id()
        );
        if let (Err(code), Some(writer)) = (outcome, &mut writer) {
            transport.reset(&mut writer.stream, code);
        }
        self.abandon(outcome.err().unwrap_or(ResetCode::Cancelled), backlog);
    }

    async fn send_queue(
        &self,
        writer: &mut SubgroupWriter,
        mut priority: i32,
        backlog: &Budget,
    ) -> Result<End, ResetCode> {
        loop {
            let next = self.when(|queue| match queue.objects.front() {
                Some(object) => Some(ControlFlow::Continue(object.clone())),
                None => queue.end.map(ControlFlow::Break),
            });
            let object = match next.await {
                ControlFlow::Continue(object) => object,
                ControlFlow::Break(end) => return Ok(end),
            };
            if self.timeouts.object.is_some_and(|limit| object.received.elapsed() > limit) {
                return Err(ResetCode::DeliveryTimeout);
            }
            let wanted = self.priority.load(Ordering::Relaxed);
            if priority != wanted {
                priority = wanted;
                let _ = writer.stream.set_priority(wanted);
            }
            writer.write(&object).await.map_err(|_| ResetCode::Cancelled)?;
            let mut queue = self.queue.lock();
            // The queue is empty if the lane was abandoned during the write.
            if let Some(sent) = queue.objects.pop_front() {
                debug_assert!(Arc::ptr_eq(&sent, &object), "the front of the queue changed");
                queue.charged -= object.footprint();
                backlog.release(object.footprint());
            }
        }
    }

    /// Waits until the lane is abandoned or its SUBGROUP_DELIVERY_TIMEOUT has passed.
    async fn interrupted(&self) -> ResetCode {
        let abandoned = self.when(|queue| match queue.end {
            Some(End::Abandon(code)) => Some(code),
            _ => None,
        });
        let Some(limit) = self.timeouts.subgroup else { return abandoned.await };
        let expired = async {
            let finished = self.when(|queue| match queue.end {
                Some(End::Finish(at)) => Some(at),
                _ => None,
            });
            let deadline = finished.await.checked_add(limit);
            deadline.map_or_else(Timer::never, Timer::at).await;
            ResetCode::DeliveryTimeout
        };
        abandoned.or(expired).await
    }

    /// Waits until `check` gives a value. Only the lane's own task may: there is one waker.
    fn when<T>(&self, check: impl Fn(&Queue) -> Option<T>) -> impl Future<Output = T> {
        poll_fn(move |context| {
            let mut queue = self.queue.lock();
            let value = check(&queue);
            if value.is_none() && queue.task.is_none() {
                queue.task = Some(context.waker().clone());
            }
            value.map_or(Poll::Pending, Poll::Ready)
        })
    }
}

/// A reset discards whatever the subscriber has not read, so give written Objects time to arrive.
async fn linger(connection: &quinn::Connection) {
    Timer::after(Duration::from_millis(100) + 3 * connection.rtt().min(Duration::from_secs(1)))
        .await;
}

/// Waits until QUIC has forgotten a finished stream. quinn's `stopped` would say so at once, but
/// keeps an entry for the rest of the session if we then reset the stream.
async fn acknowledged(stream: &quinn::SendStream) {
    while stream.priority().is_ok() {
        Timer::after(Duration::from_millis(50)).await;
    }
}
