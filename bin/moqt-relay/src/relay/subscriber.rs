//! A subscription as its track sees it, and what the track tells the subscription's task.

use super::{outlet::Outlet, route::Route};
use crate::filter::{Selection, Span};
use crate::wire::properties::TrackProperties;
use crate::wire::{DoneCode, Location, Refusal, RefusalCode};
use smol::channel::{Receiver, Sender, unbounded};
use std::sync::Arc;

/// What SUBSCRIBE_OK and its like say of a track.
#[derive(Clone)]
pub(super) struct Snapshot {
    pub largest: Option<Location>,
    pub properties: Arc<TrackProperties>,
}

/// The content of a PUBLISH_DONE.
#[derive(Clone)]
pub(super) struct Ending {
    pub code: DoneCode,
    pub reason: String,
}

/// What a track tells the task of a subscription.
pub(super) enum Notice {
    Accepted(Snapshot),
    Refused(Refusal),
    Done(Ending),
}

pub(super) struct Subscriber {
    pub outlet: Arc<Outlet>,
    pub selection: Selection,
    /// `None` until the track has a publisher.
    span: Option<Span>,
    /// Whether it waits for a publisher to appear (§10.2.6).
    rendezvous: bool,
    pub route: Route,
    /// Whether it is refused only once every upstream has refused.
    pub awaits_upstreams: bool,
    notices: Sender<Notice>,
}

impl Subscriber {
    pub fn new(
        outlet: Arc<Outlet>,
        selection: Selection,
        rendezvous: bool,
        route: Route,
    ) -> (Self, Receiver<Notice>) {
        let (notices, receiver) = unbounded();
        let awaits_upstreams = !route.is_spent();
        (
            Self { outlet, selection, span: None, rendezvous, route, awaits_upstreams, notices },
            receiver,
        )
    }

    /// Whether the Forward State and Location Filter let `at` through.
    pub fn wants(&self, at: Location) -> bool {
        self.selection.forward && self.span.is_some_and(|span| span.contains(at))
    }

    /// Whether another relay of this kind has passed it on.
    pub fn is_relay(&self) -> bool {
        self.route.hops() > 0
    }

    pub fn is_accepted(&self) -> bool {
        self.span.is_some()
    }

    /// Whether it goes on waiting after `refusal`, because another publisher might yet appear.
    pub fn waits_after(&self, refusal: &Refusal) -> bool {
        self.rendezvous
            && !matches!(
                refusal.code,
                RefusalCode::UnsupportedExtension | RefusalCode::MalformedTrack
            )
    }

    pub fn accept(&mut self, snapshot: Snapshot) {
        debug_assert!(!self.is_accepted(), "a subscription is accepted once");
        self.locate(snapshot.largest);
        self.notify(Notice::Accepted(snapshot));
    }

    /// Resolves its Location Filter, which may be relative to the Largest Object.
    pub fn locate(&mut self, largest: Option<Location>) {
        self.span = Some(self.selection.span(largest));
    }

    pub fn notify(&self, notice: Notice) {
        // The channel is unbounded, so this fails only if the subscription is gone.
        let _ = self.notices.try_send(notice);
    }
}
