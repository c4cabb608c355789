//! What a track wants of the upstreams, and which of them have yet to say whether they have it.

use super::route::Route;

pub(super) struct Demand {
    /// The route to ask with. `None` while no subscriber justifies asking.
    route: Option<Route>,
    /// Changes whenever asking starts or stops.
    round: u64,
    /// By upstream: whether its first answer of this round is still to come.
    undecided: Vec<bool>,
}

impl Demand {
    pub fn new(upstreams: usize) -> Self {
        Self { route: None, round: 0, undecided: vec![false; upstreams] }
    }

    /// How many upstreams the relay has.
    pub fn count(&self) -> usize {
        self.undecided.len()
    }

    pub fn route(&self) -> Option<&Route> {
        self.route.as_ref()
    }

    pub fn round(&self) -> u64 {
        self.round
    }

    /// Returns whether that is a change.
    pub fn set(&mut self, route: Option<&Route>) -> bool {
        if route == self.route.as_ref() {
            return false;
        }
        if route.is_some() != self.route.is_some() {
            self.round += 1;
            self.undecided.fill(route.is_some());
        }
        self.route = route.cloned();
        true
    }

    pub fn decide(&mut self, round: u64, upstream: usize) {
        if let Some(undecided) = self.undecided.get_mut(upstream).filter(|_| round == self.round) {
            *undecided = false;
        }
    }

    pub fn is_undecided(&self) -> bool {
        self.undecided.contains(&true)
    }
}
