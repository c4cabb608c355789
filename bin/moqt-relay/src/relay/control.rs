//! A session's two control streams, which carry SETUP and GOAWAY (§3.3).

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use super::limits::{ANSWER_TIMEOUT, MAX_REQUEST_UPDATES};
use super::{peer::Peer, route::ID_OPTION, shutdown::Shutdown};
use crate::session::{option, send, token_kinds};
use crate::wire::params::Params;
use crate::wire::{CloseCode, Error, Message, Reader, Result, message, vi};
use crate::{filter::MAX_FILTER_RANGES, timeout, wait_for};
use event_listener::Event;
use moqtap_codec::auth_token::TokenAliasType;
use parking_lot::Mutex;
use smol::future::FutureExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(super) struct Control {
    peer: Arc<Peer>,
    /// The query of its URL, if that came before SETUP.
    query: Mutex<Option<String>>,
    /// Whether the peer's SETUP has arrived.
    set_up: AtomicBool,
    set_up_changed: Event,
}

impl Control {
    pub fn new(peer: Arc<Peer>, query: Option<String>) -> Self {
        Self {
            peer,
            query: query.into(),
            set_up: AtomicBool::new(false),
            set_up_changed: Event::new(),
        }
    }

    /// Waits for the peer's SETUP.
    pub async fn ready(&self) -> Result<()> {
        let check = || self.set_up.load(Ordering::SeqCst).then_some(Ok(()));
        let closed = async { Err(self.peer.transport().closed().await.into()) };
        wait_for(&self.set_up_changed, check).or(closed).await
    }

    /// Writes our control stream, which the caller must keep in `slot` as long as the connection.
    pub async fn write(
        &self,
        slot: &mut Option<quinn::SendStream>,
        options: Params,
        shutdown: &Shutdown,
    ) -> Result<()> {
        let options = options
            .with_bytes(ID_OPTION, self.peer.own_route.own_id())
            .with_number(option::MAX_FILTER_RANGES, MAX_FILTER_RANGES as u64)
            .with_number(option::MAX_REQUEST_UPDATES, MAX_REQUEST_UPDATES as u64);
        let exchange = async {
            let control =
                self.peer.session.send_setup(options).await.map_err(control_stream_failed)?;
            let control = slot.insert(control);
            self.ready().await.map(|()| control)
        };
        let late = || Error::Violation(CloseCode::ControlMessageTimeout, "no SETUP".into());
        let control = timeout(ANSWER_TIMEOUT, exchange).await.ok_or_else(late)??;
        let stopped = control.stopped();
        let stopped = async {
            match stopped.await {
                Err(quinn::StoppedError::ConnectionLost(error)) => error.into(),
                _ => Error::Cancelled(0),
            }
        };
        let go_away = async {
            let grace = shutdown.wait().await;
            let timeout = vi(grace.as_millis().try_into().unwrap_or(u64::MAX));
            let go_away = Message::GoAway(message::GoAway { new_session_uri: Vec::new(), timeout });
            match send(control, &go_away).await {
                Ok(()) => std::future::pending().await,
                Err(error) => error,
            }
        };
        Err(self.failed(stopped.or(go_away).await).await)
    }

    /// Reads the peer's control stream.
    pub async fn read(&self, control: Reader) -> Result<()> {
        match self.read_messages(control).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.failed(error).await),
        }
    }

    async fn failed(&self, error: Error) -> Error {
        if let Error::Cancelled(_) = error {
            self.peer.transport().await_goodbye().await;
        }
        control_stream_failed(error)
    }

    async fn read_messages(&self, mut control: Reader) -> Result<()> {
        let Some(Message::Setup(setup)) = control.message().await? else {
            return Err(Error::violation("a control stream must start with SETUP"));
        };
        let options = Params(setup.options);
        if self.peer.transport().carries_url() || self.peer.is_upstream() {
            refuse_url(&options)?;
        }
        check_setup(&options)?;
        let in_path =
            options.bytes(option::PATH).and_then(|path| path.splitn(2, |&c| c == b'?').nth(1));
        let before = self.query.lock().take().unwrap_or_default();
        self.peer.access.admit(in_path.unwrap_or(before.as_bytes()), &options)?;
        if let Some(id) = options.bytes(ID_OPTION).and_then(|id| id.try_into().ok()) {
            self.peer.set_relay_id(id);
        }
        drop((before, options));
        if self.set_up.swap(true, Ordering::SeqCst) {
            return Err(Error::violation("a second control stream"));
        }
        self.set_up_changed.notify(usize::MAX);
        let mut rule = self.peer.session.go_away_rule();
        loop {
            match control.message().await?.ok_or(Error::Cancelled(0))? {
                Message::GoAway(go_away) => rule.check(&go_away)?,
                other => return Err(Error::unexpected(&other)),
            }
            self.peer.note_go_away();
        }
    }
}

/// A control stream may not end before its session (§3.3).
fn control_stream_failed(error: Error) -> Error {
    match error {
        Error::Closed(_) | Error::Violation(..) => error,
        _ => Error::violation("a control stream was closed"),
    }
}

/// Only a client on raw QUIC may send its URL in SETUP (§10.3.1).
fn refuse_url(options: &Params) -> Result<()> {
    let code = match (options.bytes(option::PATH), options.bytes(option::AUTHORITY)) {
        (Some(_), _) => CloseCode::InvalidPath,
        (_, Some(_)) => CloseCode::InvalidAuthority,
        _ => return Ok(()),
    };
    Err(Error::Violation(code, "SETUP may not name a URL here".into()))
}

/// Every well-formed path and authority is accepted, and all name the same scope.
fn check_setup(options: &Params) -> Result<()> {
    let only = |text: &[u8], extra: &[u8]| {
        let common = b"-._~!$&'()*+,;=:@%";
        text.iter().all(|c| c.is_ascii_alphanumeric() || common.contains(c) || extra.contains(c))
    };
    if let Some(path) = options.bytes(option::PATH)
        && !(matches!(path.first(), None | Some(b'/' | b'?')) && only(path, b"/?"))
    {
        return Err(Error::Violation(CloseCode::MalformedPath, "invalid PATH".into()));
    }
    if options.bytes(option::AUTHORITY).is_some_and(|host| host.is_empty() || !only(host, b"[]")) {
        return Err(Error::Violation(CloseCode::MalformedAuthority, "invalid AUTHORITY".into()));
    }
    if token_kinds(&options.0)
        .any(|kind| matches!(kind, TokenAliasType::Delete | TokenAliasType::UseAlias))
    {
        return Err(Error::violation("SETUP refers to a token alias"));
    }
    Ok(())
}
