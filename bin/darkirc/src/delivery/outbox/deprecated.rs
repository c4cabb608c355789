//! Released methods whose work [`Outbox::poll`] now does.

use darkirc_core::event_graph::proto::{EventPutResult, EventPutStatus, GraphMessage};
use darkirc_core::event_graph::{PeerId, Signal};

use super::{Graph, Outbox};

impl Outbox {
    /// Takes a peer's status for any event.
    #[deprecated(note = "`poll` takes the evidence from the engine; give the status to that alone")]
    pub fn on_status(&mut self, graph: &mut dyn Graph, peer: PeerId, status: EventPutStatus) {
        let engine = graph.engine();
        engine.receive(peer, GraphMessage::EventPutStatus(status));
        let record =
            self.ledger.watched.get(&status.id).and_then(|&key| self.ledger.get(key).ok()?);
        if let (EventPutResult::Has { .. }, Some(link)) =
            (status.result, record.and_then(|it| it.link()))
        {
            engine.witness(link);
        }
        self.poll(graph);
    }

    /// Takes a signal from the event graph.
    #[deprecated(note = "`poll` takes what it needs from the engine")]
    pub fn on_signal(&mut self, graph: &mut dyn Graph, _signal: Signal) {
        self.poll(graph);
    }

    /// Makes up for signals that were lost.
    #[deprecated(note = "`poll` takes what it needs from the engine")]
    pub fn rescan(&mut self, graph: &mut dyn Graph) {
        self.poll(graph);
    }
}
