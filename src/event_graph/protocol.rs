//! Connects the event graph to the network's channels.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use log::warn;
use parking_lot::Mutex;

use super::dag::LARGE_BYTES;
use super::proto::{
    EventPut, EventPutStatus, EventRep, GraphMessage, HeaderRep, HeaderReq, LIMIT_FEATURE,
    RangeRep, RangeReq, STATUS_FEATURE, StaticPut,
};
use super::{Engine, EventGraph, Header, PeerId, PeerProfile};
use crate::codec::Reader;
use crate::net::{Channel, ChannelPtr, Message, Payload, Protocol};

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// The event graph as the network sees it.
pub struct ProtocolEventGraph {
    graph: Arc<EventGraph>,
    last_warning: Mutex<Option<Instant>>,
}

impl From<&ChannelPtr> for PeerId {
    fn from(channel: &ChannelPtr) -> Self {
        Self(channel.id().0)
    }
}

/// Logs a frame's command, unless it is of a kind that every handover causes. The order of those
/// frames would show in the log which events are our own. A stride causes a request for headers and
/// our reply too, so callers leave those out.
fn trace_frame(channel: &Channel, message: &GraphMessage, direction: &str) {
    let command = match message {
        GraphMessage::HeaderReq(_) => HeaderReq::NAME,
        GraphMessage::HeaderRep(_) => HeaderRep::NAME,
        GraphMessage::RangeReq(_) => RangeReq::NAME,
        GraphMessage::RangeRep(_) => RangeRep::NAME,
        _ => return,
    };
    channel.trace_frame(command, direction);
}

pub(super) fn send(channel: &Channel, message: &GraphMessage) {
    if !matches!(message, GraphMessage::HeaderRep(_)) {
        trace_frame(channel, message, "sent to");
    }
    match message {
        // One event for each of many peers could take all the memory. The peer can still fetch it.
        GraphMessage::EventPut(put) if is_beyond_room(channel, put) => {}
        // A legacy peer would strike for the next static event, having no parent for it.
        GraphMessage::StaticPut(message)
            if is_beyond_room(channel, &message.put) && !profile(channel).is_legacy() => {}
        GraphMessage::EventPut(message) => channel.send(&**message),
        GraphMessage::StaticPut(message) => channel.send(&**message),
        GraphMessage::EventPutStatus(message) => channel.send(message),
        GraphMessage::TipReq(message) => channel.send(message),
        GraphMessage::TipRep(message) => channel.send(message),
        GraphMessage::HeaderReq(message) => channel.send(message),
        GraphMessage::HeaderRep(message) => channel.send(message),
        GraphMessage::EventReq(message) => channel.send(message),
        GraphMessage::EventRep(message) => channel.send(message),
        GraphMessage::RangeReq(message) => channel.send(message),
        GraphMessage::RangeRep(message) => channel.send(message),
    }
}

fn is_beyond_room(channel: &Channel, put: &EventPut) -> bool {
    put.payload_bytes() >= LARGE_BYTES && put.payload_bytes() > channel.spare_bytes()
}

fn profile(channel: &Channel) -> PeerProfile {
    let info = channel.info();
    PeerProfile {
        features: info.features.clone(),
        inbound: info.inbound,
        anonymous: info.anonymous,
        clock_offset_ms: info.clock_offset_ms,
        reply_timeout_ms: info.reply_timeout.as_millis().min(u32::MAX.into()) as u64,
    }
}

/// What to do with the start of a message that was too large. `None` if it is the peer's fault.
type OnOversized = fn(&mut Engine, PeerId, Reader<'_>) -> Option<()>;

impl ProtocolEventGraph {
    pub(super) fn new(graph: Arc<EventGraph>) -> Arc<Self> {
        Arc::new(Self { graph, last_warning: Mutex::default() })
    }

    fn dispatch<M: Message>(
        &self,
        channel: &ChannelPtr,
        wrap: fn(M) -> GraphMessage,
        on_oversized: OnOversized,
    ) {
        let graph = self.graph.clone();
        channel.add_dispatch(move |channel, payload| match payload {
            Payload::Whole(message) => {
                let message = wrap(message);
                trace_frame(channel, &message, "received from");
                graph.with_engine(|engine| engine.receive(channel.into(), message));
            }
            Payload::Undecodable(error) => channel.strike(&format!("{}: {error}", M::NAME)),
            Payload::Oversized { prefix } => {
                let start = Reader::new(&prefix);
                let excused =
                    graph.with_engine(|engine| on_oversized(engine, channel.into(), start));
                if excused.is_none() {
                    channel.strike(&format!("{} is too large", M::NAME));
                }
            }
        });
    }

    /// The same for a request, which waits until its reply can be afforded.
    fn serve<M: Message>(&self, channel: &ChannelPtr, wrap: fn(M) -> GraphMessage) {
        let (graph, sizer) = (self.graph.clone(), self.graph.clone());
        let peer = PeerId::from(channel);
        channel.add_request(
            move |request| sizer.with_engine(|engine| engine.least_room_for(peer, &wrap(request))),
            move |channel, payload| match payload {
                Payload::Whole(request) => {
                    let request = wrap(request);
                    graph.with_engine(|engine| {
                        if !engine.is_handing_over_to(peer) {
                            trace_frame(channel, &request, "received from");
                        }
                        // Until it has been queued, a reply is in memory twice.
                        engine.set_reply_bytes(channel.spare_bytes() / 2);
                        engine.receive(channel.into(), request);
                    });
                }
                Payload::Undecodable(error) => channel.strike(&format!("{}: {error}", M::NAME)),
                Payload::Oversized { .. } => channel.strike(&format!("{} is too large", M::NAME)),
            },
        );
    }

    /// Attaches everything that darkirc 0.5.1 knows too.
    pub(super) fn init_without_statuses(&self, channel: &ChannelPtr) {
        let profile = profile(channel);
        let identity = channel.identity().clone();
        self.add_dispatches(channel);
        self.graph.attach(channel, |engine| engine.connect_as(channel.into(), profile, identity));
    }

    pub(super) fn init_spare(&self, channel: &ChannelPtr) {
        let profile = profile(channel);
        let identity = channel.identity().clone();
        self.add_dispatches(channel);
        self.graph
            .attach(channel, |engine| engine.connect_spare(channel.into(), profile, identity));
    }

    /// `HeaderPut` is reserved, and is skipped like any unknown command.
    fn add_dispatches(&self, channel: &ChannelPtr) {
        // Legacy peers relay events of any size, so a large one is not its relayer's fault.
        let forgive: OnOversized = |_, _, _| Some(());
        let blame: OnOversized = |_, _, _| None;
        self.dispatch(
            channel,
            |put: EventPut| GraphMessage::EventPut(put.into()),
            |engine, peer, mut start| {
                engine.receive_oversized_put(peer, start.read().ok()?);
                Some(())
            },
        );
        self.dispatch::<EventRep>(channel, GraphMessage::EventRep, |engine, peer, mut start| {
            let first: Header = start.varint().and_then(|_| start.read()).ok()?;
            engine.receive_oversized_events(peer, first);
            Some(())
        });
        self.dispatch(channel, |put: StaticPut| GraphMessage::StaticPut(put.into()), forgive);
        self.dispatch(channel, GraphMessage::RangeRep, forgive);
        self.serve(channel, GraphMessage::TipReq);
        self.dispatch(channel, GraphMessage::TipRep, blame);
        self.serve(channel, GraphMessage::HeaderReq);
        self.dispatch(channel, GraphMessage::HeaderRep, blame);
        self.serve(channel, GraphMessage::EventReq);
        self.serve(channel, GraphMessage::RangeReq);
    }

    /// A status that we cannot read may come from a later release, so it costs the peer nothing.
    fn on_status(&self, channel: &ChannelPtr, payload: Payload<EventPutStatus>) {
        if let Payload::Whole(status) = payload {
            let message = GraphMessage::EventPutStatus(status);
            self.graph.receipt_pub.notify((status, channel.clone()));
            self.graph.with_engine(|engine| engine.receive(channel.into(), message));
            return;
        }
        let mut last_warning = self.last_warning.lock();
        if last_warning.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            *last_warning = Some(Instant::now());
            warn!("Dropped a delivery status that is malformed or of an unknown kind");
        }
    }
}

impl Protocol for ProtocolEventGraph {
    fn features(&self) -> Vec<(String, u32)> {
        let features = [STATUS_FEATURE, (LIMIT_FEATURE, self.graph.settings.flood_limit)];
        features.map(|(name, number)| (name.to_owned(), number)).into()
    }

    fn init(self: Arc<Self>, channel: &ChannelPtr) {
        self.init_without_statuses(channel);
        channel.add_dispatch(move |channel, payload| self.on_status(channel, payload));
    }

    fn stopped(&self, channel: &ChannelPtr) {
        self.graph.detach(channel.into());
    }
}
