//! A client as tracks and requests see it: a connection to send on, and the budgets for that.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use super::limits::{ANSWER_TIMEOUT, Limits};
use super::refusals::{NO_ANSWER, NO_PUBLISHER};
use super::{access::Access, id::unique_id};
use crate::session::{Request, Session};
use crate::transport::Transport;
use crate::wire::fetch::FetchReader;
use crate::wire::{Error, Message, Refusal, RefusalCode, Result};
use crate::{budget::Budget, timeout};
use parking_lot::Mutex;
use smol::channel::{Receiver, Sender, bounded};
use smol::lock::Semaphore;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::{collections::HashMap, fmt, time::Duration};

/// Few enough that unread fetch streams leave room in a publisher's window for its live Objects.
const MAX_FETCHES: usize = 8;

pub(super) struct Peer {
    pub id: u64,
    pub session: Session,
    pub access: Access,
    /// The Objects and streams that wait to be sent to it.
    pub backlog: Budget,
    /// Limits the relay's concurrent FETCH requests to it.
    pub upstream_turns: Arc<Semaphore>,
    /// Limits the concurrent fetch streams to it, since each may keep an Object in memory.
    pub response_turns: Semaphore,
    /// How long it may take over one step of a fetch response, or one message on a request stream.
    pub max_stall: Duration,
    /// The relay's own FETCH requests that wait for their stream, by Request ID.
    fetches: Mutex<HashMap<u64, Sender<FetchReader>>>,
    next_alias: AtomicU64,
    sent_go_away: AtomicBool,
}

/// Its name in logs, which holds no address.
impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "session {}", self.session.connection.stable_id())
    }
}

impl Peer {
    pub fn new(transport: Transport, access: Access, limits: &Limits) -> Self {
        Self {
            id: unique_id(),
            session: Session::over(transport),
            access,
            backlog: Budget::new(limits.max_backlog),
            upstream_turns: Arc::new(Semaphore::new(MAX_FETCHES)),
            response_turns: Semaphore::new(MAX_FETCHES),
            max_stall: Duration::from_secs(limits.max_fetch_stall),
            fetches: Mutex::default(),
            next_alias: AtomicU64::new(0),
            sent_go_away: AtomicBool::new(false),
        }
    }

    pub fn transport(&self) -> &Transport {
        self.session.transport()
    }

    /// Runs `task`, and closes the session if the task finds that the peer broke the protocol.
    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = Result<()>> + Send + 'static) {
        let (peer, task) = (self.clone(), Box::pin(task));
        smol::spawn(async move {
            if let Err(error) = task.await {
                peer.session.close_if_violation(&error);
            }
        })
        .detach();
    }

    pub fn note_go_away(&self) {
        self.sent_go_away.store(true, Ordering::Relaxed);
    }

    /// Whether the relay may send it new requests: not after its GOAWAY (§10.4).
    pub fn takes_requests(&self) -> bool {
        !self.sent_go_away.load(Ordering::Relaxed) && self.transport().close_reason().is_none()
    }

    /// An unused Track Alias for a subscription of its own.
    pub fn new_alias(&self) -> u64 {
        self.next_alias.fetch_add(1, Ordering::Relaxed)
    }

    /// Sends it a request. Returns its answer, or what to tell the subscriber instead.
    pub async fn ask(&self, first: &Message) -> std::result::Result<(Request, Message), Refusal> {
        log::trace!("{self}: sending {}", first.message_type().name());
        let exchange = async {
            let mut request = self.session.request(first).await?;
            match request.reply().await? {
                Message::RequestError(error) => {
                    if error.redirect.is_some_and(|redirect| !redirect.connect_uri.is_empty()) {
                        return Err(Error::violation("a client's redirect has a URI"));
                    }
                    let code = RefusalCode::from_u64(error.error_code.into());
                    let code = code.filter(|&code| code != RefusalCode::Redirect);
                    Ok(Err(Refusal::new(
                        code.unwrap_or(RefusalCode::InternalError),
                        "the publisher refused",
                    )))
                }
                answer => Ok(Ok((request, answer))),
            }
        };
        match timeout(ANSWER_TIMEOUT, exchange).await {
            Some(Ok(answer)) => answer,
            Some(Err(error)) => {
                self.session.close_if_violation(&error);
                Err(NO_PUBLISHER)
            }
            None => Err(NO_ANSWER),
        }
    }

    /// Where the stream that answers the relay's FETCH will arrive, until `forget_fetch`.
    pub fn expect_fetch(&self, request_id: u64) -> Receiver<FetchReader> {
        let (sender, arrival) = bounded(1);
        self.fetches.lock().insert(request_id, sender);
        arrival
    }

    pub fn forget_fetch(&self, request_id: u64) {
        self.fetches.lock().remove(&request_id);
    }

    /// Hands a fetch stream to its request. If that was cancelled, dropping the stream stops it.
    pub fn deliver_fetch(&self, stream: FetchReader) {
        if let Some(request) = self.fetches.lock().remove(&stream.request_id) {
            let _ = request.try_send(stream);
        }
    }
}
