//! The handle through which protocols use one connection.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use event_listener::Event;
use parking_lot::Mutex;

use super::bans::Bans;
use super::buffers::Account;
use super::metering::{Meter, Metering};
use super::monitor::Monitor;
use super::send_queue::SendQueue;
use super::{Activity, Address, Frame, Identity, Message, Payload, Traffic};
use crate::codec::decode;

/// A peer with this much waiting to be sent to it is disconnected.
pub(super) const MAX_BACKLOG_BYTES: usize = 16 << 20;

const MAX_STRIKES: u32 = 5;

/// Names a connection. Never reused within a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChannelId(pub u64);

impl fmt::Display for ChannelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}

/// Why a connection exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Session {
    /// The peer dialled us.
    Inbound,
    /// It is one of the configured peers.
    Manual,
    /// It fills an outbound slot.
    Outbound,
    /// We are asking a seed for addresses.
    Seed,
    /// We are checking that an address works.
    Probe,
}

impl Session {
    /// Its name in the RPC and the log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Inbound => "inbound",
            Self::Manual => "manual",
            Self::Outbound => "outbound",
            Self::Seed => "seed",
            Self::Probe => "probe",
        }
    }

    /// Whether we will hang up at once, so that no protocol should hear of it.
    pub(super) fn is_visit(self) -> bool {
        matches!(self, Self::Seed | Self::Probe)
    }
}

/// What the handshake told us.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerInfo {
    /// Whether the peer dialled us.
    pub inbound: bool,
    /// Whether the connection may run over Tor, I2P or Nym.
    pub anonymous: bool,
    /// The features that the peer listed.
    pub features: Vec<(String, u32)>,
    /// Its clock minus ours, to within a second.
    pub clock_offset_ms: i64,
    /// How long it may take to answer a request.
    pub reply_timeout: Duration,
}

impl PeerInfo {
    /// The number listed with the feature `name`.
    pub fn feature(&self, name: &str) -> Option<u32> {
        self.features.iter().find(|(listed, _)| listed == name).map(|(_, value)| *value)
    }
}

/// A payload before decoding.
pub(super) enum RawPayload<'a> {
    Whole(&'a [u8]),
    Oversized(Vec<u8>),
}

type Handler = dyn Fn(&ChannelPtr, RawPayload<'_>) + Send + Sync;
/// From a request's payload, the room that its reply needs.
type Sizer = dyn Fn(&[u8]) -> usize + Send + Sync;

pub(super) struct Dispatch {
    pub max_bytes: usize,
    pub rate: Metering,
    pub meter: Mutex<Meter>,
    pub handler: Box<Handler>,
    /// Set for a request.
    pub sizer: Option<Box<Sizer>>,
}

/// A connection whose handshake is done. No method blocks or calls back into a protocol.
pub struct Channel {
    id: ChannelId,
    info: PeerInfo,
    identity: Identity,
    address: Address,
    session: Session,
    /// `None` if banning its address would hit others, or the policy forbids it.
    bans: Option<Arc<Bans>>,
    /// `None` for a spare connection.
    monitor: Option<Arc<Monitor>>,
    dispatches: Mutex<HashMap<&'static str, Arc<Dispatch>>>,
    pub(super) queue: SendQueue,
    strikes: AtomicU32,
    stopped: AtomicBool,
    stopping: Event,
}

/// A shared [`Channel`].
pub type ChannelPtr = Arc<Channel>;

impl Channel {
    pub(super) fn new(
        info: PeerInfo,
        identity: Identity,
        address: Address,
        session: Session,
        bans: Option<Arc<Bans>>,
        monitor: Option<Arc<Monitor>>,
        queue: SendQueue,
    ) -> ChannelPtr {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        // Gaps among the ids that a monitor sees would count the spare connections.
        static NEXT_SPARE_ID: AtomicU64 = AtomicU64::new(1 << 62);
        let ids = if monitor.is_some() { &NEXT_ID } else { &NEXT_SPARE_ID };
        Arc::new(Self {
            id: ChannelId(ids.fetch_add(1, Ordering::Relaxed)),
            info,
            identity,
            address,
            session,
            bans,
            monitor,
            dispatches: Mutex::default(),
            queue,
            strikes: AtomicU32::new(0),
            stopped: AtomicBool::new(false),
            stopping: Event::new(),
        })
    }

    /// Its id.
    pub fn id(&self) -> ChannelId {
        self.id
    }

    /// What the handshake told us.
    pub fn info(&self) -> &PeerInfo {
        &self.info
    }

    /// Which peer it leads to.
    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The address that we dialled, or that the peer came from. Never log it with receipt state.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Why it exists.
    pub fn session(&self) -> Session {
        self.session
    }

    /// Calls `handler` for each `M`, in order, on the reader task. Replaces an earlier handler,
    /// and is dropped when the channel stops.
    pub fn add_dispatch<M: Message>(
        &self,
        handler: impl Fn(&ChannelPtr, Payload<M>) + Send + Sync + 'static,
    ) {
        self.add_handler(None, handler);
    }

    /// The same for a request. Requests are handled in order, but wait while other frames pass:
    /// until the peer has read the earlier replies, and the next can be afforded. While memory is
    /// scarce, `room_for` is asked how large that will be.
    pub(crate) fn add_request<M: Message>(
        &self,
        room_for: impl Fn(M) -> usize + Send + Sync + 'static,
        handler: impl Fn(&ChannelPtr, Payload<M>) + Send + Sync + 'static,
    ) {
        let sizer = move |payload: &[u8]| decode(payload).map_or(0, &room_for);
        self.add_handler(Some(Box::new(sizer)), handler);
    }

    fn add_handler<M: Message>(
        &self,
        sizer: Option<Box<Sizer>>,
        handler: impl Fn(&ChannelPtr, Payload<M>) + Send + Sync + 'static,
    ) {
        let handler = Box::new(move |channel: &ChannelPtr, raw: RawPayload<'_>| {
            channel.note_traffic::<M>(Activity::Received);
            let payload = match raw {
                RawPayload::Whole(bytes) => {
                    decode(bytes).map_or_else(Payload::Undecodable, Payload::Whole)
                }
                RawPayload::Oversized(prefix) => Payload::Oversized { prefix },
            };
            handler(channel, payload)
        });
        let dispatch = Arc::new(Dispatch {
            max_bytes: M::MAX_BYTES,
            rate: M::METERING,
            meter: Mutex::default(),
            handler,
            sizer,
        });
        let mut dispatches = self.dispatches.lock();
        if !self.is_stopped() {
            dispatches.insert(M::NAME, dispatch);
        }
    }

    /// Queues `message`.
    pub fn send(&self, message: &impl Message) {
        self.send_message(message);
    }

    /// [`Channel::send`], with a name for the message's type.
    fn send_message<M: Message>(&self, message: &M) {
        self.note_traffic::<M>(Activity::Sent);
        if self.takes_more() {
            self.queue.push_message(message);
        }
    }

    fn note_traffic<M: Message>(&self, direction: fn(Traffic) -> Activity) {
        if let Some(monitor) =
            self.monitor.as_ref().filter(|_| M::IS_MONITORED && !self.is_stopped())
        {
            monitor.note(|| {
                let (address, wall_ms) = (self.address.clone(), monitor.wall_ms());
                direction(Traffic { channel: self.id, address, command: M::NAME, wall_ms })
            });
        }
    }

    /// Logs that a frame was `"sent to"` or `"received from"` the peer. Each protocol chooses which of
    /// its commands are safe to log. Visits and spare connections are left out: the traffic on a
    /// spare shows when this node wrote something.
    pub(crate) fn trace_frame(&self, command: &str, direction: &str) {
        if !self.session.is_visit() {
            log::trace!("{command} {direction} peer {}", self.id);
        }
    }

    /// Queues `frame`. A peer that is 16 MiB behind is disconnected instead.
    pub fn send_frame(&self, frame: Frame) {
        if self.takes_more() {
            self.queue.push_frame(&frame);
        }
    }

    fn takes_more(&self) -> bool {
        if !self.is_stopped() && self.backlog_bytes() >= MAX_BACKLOG_BYTES {
            self.account().evict();
            self.stop();
        }
        !self.is_stopped() && !self.account().is_evicted()
    }

    /// How much is queued and not yet written to the socket.
    pub fn backlog_bytes(&self) -> usize {
        self.queue.bytes()
    }

    /// How much could be queued now without any connection having to wait for it.
    pub(crate) fn spare_bytes(&self) -> usize {
        self.account().spare_bytes()
    }

    pub(super) fn account(&self) -> &Account {
        self.queue.account()
    }

    /// Counts an offence. The fifth disconnects.
    pub fn strike(&self, why: &str) {
        if self.is_stopped() {
            return;
        }
        let strikes = self.strikes.fetch_add(1, Ordering::SeqCst).saturating_add(1);
        log::debug!("Strike {strikes} for peer {}: {why}", self.id);
        if strikes >= MAX_STRIKES {
            log::warn!("Dropping peer {} after {strikes} strikes, the last for: {why}", self.id);
            self.stop();
        }
    }

    /// How many strikes it has.
    pub fn strikes(&self) -> u32 {
        self.strikes.load(Ordering::SeqCst)
    }

    /// Disconnects, and refuses the host for an hour. An inbound peer from loopback or an
    /// anonymity network is only disconnected: its address is everyone's.
    pub fn ban(&self, why: &str) {
        if let Some(bans) = &self.bans {
            bans.ban(&self.address);
        }
        if !self.is_stopped() {
            let action = if self.bans.is_some() { "Banning" } else { "Dropping" };
            log::warn!("{action} peer {}: {why}", self.id);
            self.stop();
        }
    }

    /// Disconnects. No frame is left half written if the peer is still reading.
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        self.stopping.notify(usize::MAX);
        self.queue.close();
    }

    /// Whether it has been stopped, by either side.
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    /// Returns once it has been stopped.
    pub async fn until_stopped(&self) {
        let stopping = self.stopping.listen();
        if !self.is_stopped() {
            stopping.await;
        }
    }

    pub(super) fn dispatch(&self, command: &str) -> Option<Arc<Dispatch>> {
        self.dispatches.lock().get(command).cloned()
    }

    pub(super) fn clear_dispatches(&self) {
        // Dropped outside the lock, since a handler may own anything.
        let dispatches = std::mem::take(&mut *self.dispatches.lock());
        drop(dispatches);
    }
}

/// Leaves out the address, so that it can't reach a log by accident.
impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Channel({})", self.id)
    }
}
