//! A request stream as the relay holds it: under a permit, and with a deadline for each write.

use super::access::Permit;
use super::peer::Peer;
use crate::session;
use crate::wire::params::{Params, key};
use crate::wire::{Error, Message, Namespace, Refusal, ResetCode, Result};
use crate::{Either, either, timeout};
use std::sync::Arc;

const EXPIRED: u64 = ResetCode::ExpiredAuthToken as u64;

/// Whether `error` is how a [`Request`] says that its permit has expired.
pub(super) fn is_expiry(error: &Error) -> bool {
    matches!(error, Error::Cancelled(EXPIRED))
}

/// Every wait on it fails once its permit has expired, and dropping it then tells the peer why.
pub(super) struct Request {
    inner: session::Request,
    peer: Arc<Peer>,
    pub permit: Arc<Permit>,
    /// The namespace or prefix that it names, which may be narrower than its permit's.
    scope: Namespace,
    finished: bool,
}

impl Drop for Request {
    fn drop(&mut self) {
        if !self.finished && self.permit.has_expired() {
            self.cancel(ResetCode::ExpiredAuthToken);
        }
    }
}

impl Request {
    pub fn new(
        inner: session::Request,
        peer: &Arc<Peer>,
        permit: Arc<Permit>,
        scope: Namespace,
    ) -> Self {
        Self { inner, peer: peer.clone(), permit, scope, finished: false }
    }

    /// Cancels the request if the peer does not take the message in time.
    pub async fn send(&mut self, message: &Message) -> Result<()> {
        let write = timeout(self.peer.max_stall, self.inner.send(message));
        let code = match either(write, self.permit.expiry()).await {
            Either::Left(Some(outcome)) => return outcome,
            Either::Left(None) => ResetCode::TooFarBehind,
            Either::Right(()) => ResetCode::ExpiredAuthToken,
        };
        self.cancel(code);
        Err(Error::Cancelled(code as u64))
    }

    /// Sends REQUEST_ERROR and ends the request.
    pub async fn refuse(mut self, refusal: Refusal) -> Result<()> {
        self.send_refusal(refusal).await
    }

    async fn send_refusal(&mut self, refusal: Refusal) -> Result<()> {
        log::trace!("refusing the request on {}: {refusal}", self.inner.stream.id());
        self.send(&refusal.message()).await?;
        self.finish().await;
        Ok(())
    }

    /// As [`session::Request::finish`].
    pub async fn finish(&mut self) {
        self.finished = true;
        self.inner.send_fin().await;
    }

    /// As [`session::Request::reply`].
    pub async fn reply(&mut self) -> Result<Message> {
        while_permitted(&self.permit, self.inner.reply()).await?
    }

    /// As [`session::Request::next`].
    pub async fn next(&mut self) -> Result<Message> {
        while_permitted(&self.permit, self.inner.next()).await?
    }

    /// The Request ID and parameters of `message`, which must be a valid REQUEST_UPDATE, or why its
    /// sender may not make it.
    pub fn check_update(
        &mut self,
        message: Message,
    ) -> Result<std::result::Result<(u64, Params), Refusal>> {
        let Message::RequestUpdate(update) = message else {
            return Err(Error::unexpected(&message));
        };
        self.peer.session.check_request(update.request_id, &update.parameters)?;
        let params = Params(update.parameters);
        Ok(self.peer.access.renew(&self.permit, &self.scope, &params).map(|permit| {
            self.permit = permit;
            if let Some(prefix) = params.prefix() {
                self.scope = prefix;
            }
            (update.request_id.into(), params)
        }))
    }

    /// [`Self::check_update`] for a request that a refused update simply ends (§10.9.1).
    pub async fn take_update(&mut self, message: Message) -> Result<Params> {
        match self.check_update(message)? {
            Ok((_, params)) => Ok(params),
            Err(refusal) => {
                self.send_refusal(refusal).await?;
                Err(Error::Cancelled(ResetCode::Cancelled as u64))
            }
        }
    }

    /// The parameters of an answer that accepts it: EXPIRES, if its token does.
    pub fn terms(&self) -> Params {
        let left = self.permit.time_left().map(|left| left.as_millis().clamp(1, u32::MAX.into()));
        Params::default().with_number(key::EXPIRES, left.map(|ms| ms as u64))
    }

    fn cancel(&mut self, code: ResetCode) {
        self.peer.transport().reset(&mut self.inner.stream, code);
        self.inner.reader.stop(code);
    }
}

/// The result of `step`, unless `permit` expires first.
pub(super) async fn while_permitted<T>(
    permit: &Permit,
    step: impl Future<Output = T>,
) -> Result<T> {
    match either(permit.expiry(), step).await {
        Either::Left(()) => Err(Error::Cancelled(EXPIRED)),
        Either::Right(value) => Ok(value),
    }
}
