//! Peers that offer statuses, and store and relay nothing.

use darkirc_core::event_graph::proto::{
    EventPutResult, EventPutStatus, GraphMessage, NackReason, TipRep, Tips,
};
use darkirc_core::event_graph::{DagId, EventId, Slot};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::world::{Input, Output};

pub enum Liar {
    /// Answers each put with a random nack.
    Refuser,
    /// Answers each put with `Has`.
    Swallower,
    /// The same, and it names the last as its tip.
    Boaster(Option<(DagId, u64, EventId)>),
}

impl Liar {
    pub fn any(rng: &mut StdRng) -> Self {
        match rng.gen_range(0..3) {
            0 => Self::Refuser,
            1 => Self::Swallower,
            _ => Self::Boaster(None),
        }
    }

    pub fn handle(&mut self, input: Input, rng: &mut StdRng) -> Option<Output> {
        use NackReason::{Busy, Invalid, NotSynced, TooOld};
        let Input::Message(peer, message) = input else { return None };
        let reply = match message {
            GraphMessage::EventPut(put) => {
                let (id, header) = (put.event.id(), put.event.header);
                if let Self::Boaster(last) = self {
                    *last = Some((Slot::at(header.timestamp).into(), header.layer, id));
                }
                let result = match self {
                    Self::Refuser => {
                        (*[TooOld, NotSynced, Invalid, Invalid, Busy].choose(rng)?).into()
                    }
                    _ => EventPutResult::Has { inserted: rng.r#gen() },
                };
                GraphMessage::EventPutStatus(EventPutStatus { id, result })
            }
            GraphMessage::TipReq(request) => {
                let asked = request.dag.parse::<DagId>().ok()?;
                let tip = match *self {
                    Self::Boaster(Some((dag, layer, id))) if dag == asked => (layer, id),
                    _ => (0, asked.genesis().id()),
                };
                GraphMessage::TipRep(TipRep { tips: Tips(vec![tip]) })
            }
            _ => return None,
        };
        Some(Output::Send(peer, reply))
    }
}
