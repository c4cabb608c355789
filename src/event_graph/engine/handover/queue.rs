//! The own events that a peer has yet to be sent: a chain for each conversation, and they take turns.

use std::collections::VecDeque;

use crate::event_graph::EventId;
use crate::event_graph::engine::candidate::Candidate;

/// A longer chain is not light, whatever its last event is.
const MAX_LIGHT_EVENTS: usize = 32;

pub(super) struct Chain {
    /// Each is a child of the one before. There is at least one.
    pub events: VecDeque<Candidate>,
    ends_light: bool,
}

impl Chain {
    pub fn is_light(&self) -> bool {
        self.ends_light && self.events.len() <= MAX_LIGHT_EVENTS
    }

    fn ends_in_parent_of(&self, event: &Candidate) -> bool {
        self.events.back().is_some_and(|last| event.header().parents.contains(&last.id))
    }
}

/// The chain that has waited longest comes first.
#[derive(Default)]
pub(super) struct Queue(Vec<Chain>);

impl Queue {
    /// Adds an event behind its parent, or as a chain of its own.
    pub fn push(&mut self, event: Candidate, is_light: bool) {
        match self.0.iter_mut().rfind(|chain| chain.ends_in_parent_of(&event)) {
            Some(chain) => {
                chain.events.push_back(event);
                chain.ends_light = is_light;
            }
            None => self.0.push(Chain { events: [event].into(), ends_light: is_light }),
        }
    }

    /// Joins up the chains, after events were added whose descendants were here already.
    pub fn rejoin(&mut self) {
        let mut events = Vec::new();
        for chain in std::mem::take(&mut self.0) {
            events.extend(chain.events.into_iter().map(|event| (event, chain.ends_light)));
        }
        events.sort_by_key(|(event, _)| (event.header().layer, event.id));
        for (event, is_light) in events {
            self.push(event, is_light);
        }
    }

    /// Drops events from the head of each chain for as long as they are `over`.
    pub fn trim(&mut self, mut is_over: impl FnMut(&EventId) -> bool) {
        self.0.retain_mut(|chain| {
            while chain.events.pop_front_if(|event| is_over(&event.id)).is_some() {}
            !chain.events.is_empty()
        });
    }

    /// The chains with their places, in the order of their turns. Light ones go first.
    pub fn turns(&self) -> impl Iterator<Item = (usize, &Chain)> {
        let chains = self.0.iter().enumerate();
        let light = chains.clone().filter(|(_, chain)| chain.is_light());
        light.chain(chains.filter(|(_, chain)| !chain.is_light()))
    }

    /// Takes the first `count` events of the chain at `place`, which has then had its turn.
    pub fn take(&mut self, place: usize, count: usize) -> Vec<Candidate> {
        let mut chain = self.0.remove(place);
        let taken = chain.events.drain(..count).collect();
        if !chain.events.is_empty() {
            self.0.push(chain);
        }
        taken
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
