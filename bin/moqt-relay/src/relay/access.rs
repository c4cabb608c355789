//! Who may do what: a session's tokens, and the permit that each of its requests runs under (§13).

use crate::token::{self, Claims, Key, Rejection};
use crate::wire::params::{self, Params};
use crate::wire::{CloseCode, Error, Namespace, Refusal, RefusalCode, Result};
use moqtap_codec::kvp::KeyValuePair;
use smol::Timer;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(super) const EXPIRED: Refusal =
    Refusal::new(RefusalCode::ExpiredAuthToken, "the token has expired");
const INVALID: Refusal = Refusal::new(RefusalCode::MalformedAuthToken, "the token is not valid");
const EARLY: Refusal = Refusal::new(RefusalCode::Unauthorized, "the token is not valid yet");
const NO_TOKEN: Refusal = Refusal::new(RefusalCode::Unauthorized, "a token is needed");
const NOT_GRANTED: Refusal =
    Refusal::new(RefusalCode::Unauthorized, "the token does not grant this");

/// The Token Type whose meaning is agreed out of band. Tokens of other types are not ours.
const JWT: u64 = 0;
const NEVER: u64 = u64::MAX;
/// A timer does not follow the wall clock when that is set, so it is looked at this often.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) enum Role {
    Publish,
    /// Also to fetch, to ask for a track's status, and to discover.
    Subscribe,
}

/// The right to act under one namespace, for a time.
pub(super) struct Permit {
    role: Role,
    pub scope: Namespace,
    /// In seconds since 1970.
    expires: AtomicU64,
}

impl Permit {
    /// For a request of the relay's own that rests on no token.
    pub fn unlimited() -> Arc<Self> {
        Arc::new(Self { role: Role::Publish, scope: Namespace::default(), expires: NEVER.into() })
    }

    /// `None` if it does not expire.
    pub fn time_left(&self) -> Option<Duration> {
        let expires = Some(self.expires.load(Relaxed)).filter(|&expires| expires != NEVER)?;
        Some(Duration::from_secs(expires).saturating_sub(token::now()))
    }

    pub fn has_expired(&self) -> bool {
        self.time_left() == Some(Duration::ZERO)
    }

    /// Waits until it has expired.
    pub async fn expiry(&self) {
        while !self.has_expired() {
            self.time_left()
                .map_or_else(Timer::never, |left| Timer::after(left.min(CLOCK_CHECK)))
                .await;
        }
    }
}

/// One session's rights. Without a key, everything is allowed and tokens are ignored.
pub(super) struct Access {
    key: Option<Arc<Key>>,
    /// From the tokens in its URL and SETUP.
    claims: OnceLock<Vec<Claims>>,
}

impl Access {
    pub fn new(key: Option<Arc<Key>>) -> Self {
        Self { key, claims: OnceLock::new() }
    }

    /// Takes the tokens that hold for the whole session. A bad one closes it.
    pub fn admit(&self, query: &[u8], setup: &Params) -> Result<()> {
        let Some(key) = &self.key else { return Ok(()) };
        let in_url = url::form_urlencoded::parse(query).filter(|(name, _)| name == "jwt");
        let in_url = in_url.map(|(_, token)| token.as_bytes().to_vec());
        let claims = verify(key, in_url.chain(jwts(&setup.0))).map_err(|refusal| {
            let code = match refusal.code {
                RefusalCode::ExpiredAuthToken => CloseCode::ExpiredAuthToken,
                RefusalCode::MalformedAuthToken => CloseCode::MalformedAuthToken,
                _ => CloseCode::Unauthorized,
            };
            Error::Violation(code, refusal.reason.into())
        })?;
        self.claims.get_or_init(|| claims);
        Ok(())
    }

    /// The permit for a request with these `parameters`. It lasts as long as the last token to
    /// grant it, of the request's and the session's.
    pub fn permit(
        &self,
        role: Role,
        scope: Namespace,
        parameters: &[KeyValuePair],
    ) -> std::result::Result<Arc<Permit>, Refusal> {
        let expires = match &self.key {
            None => NEVER,
            Some(key) => {
                let own = verify(key, jwts(parameters))?;
                let mut all = own.iter().chain(self.claims.get().into_iter().flatten()).peekable();
                all.peek().ok_or(NO_TOKEN)?;
                let granting = all.filter(|claims| grants(claims, role, &scope));
                granting.map(|claims| claims.expires).max().ok_or(NOT_GRANTED)?
            }
        };
        let permit = Permit { role, scope, expires: expires.into() };
        if permit.has_expired() { Err(EXPIRED) } else { Ok(Arc::new(permit)) }
    }

    /// The permit after a REQUEST_UPDATE of a request for `scope`, which may bring a new token or a
    /// new prefix. Only a token for all of `old`'s scope prolongs the other requests that share it.
    pub fn renew(
        &self,
        old: &Arc<Permit>,
        scope: &Namespace,
        update: &Params,
    ) -> std::result::Result<Arc<Permit>, Refusal> {
        let scope = update.prefix().unwrap_or_else(|| scope.clone());
        let is_covered = scope.starts_with(&old.scope);
        if is_covered && jwts(&update.0).next().is_none() {
            return Ok(old.clone());
        }
        let new = self.permit(old.role, scope, &update.0)?;
        if is_covered {
            new.expires.fetch_max(old.expires.load(Relaxed), Relaxed);
        }
        if new.scope != old.scope {
            return Ok(new);
        }
        old.expires.fetch_max(new.expires.load(Relaxed), Relaxed);
        Ok(old.clone())
    }
}

fn jwts(pairs: &[KeyValuePair]) -> impl Iterator<Item = Vec<u8>> {
    params::tokens(pairs).filter(|(kind, _)| *kind == JWT).map(|(_, token)| token)
}

fn verify(
    key: &Key,
    tokens: impl Iterator<Item = Vec<u8>>,
) -> std::result::Result<Vec<Claims>, Refusal> {
    let claims: std::result::Result<_, _> =
        tokens.map(|token| key.verify(token.trim_ascii())).collect();
    claims.map_err(|rejection| match rejection {
        Rejection::Invalid => INVALID,
        Rejection::Expired => EXPIRED,
        Rejection::NotYetValid => EARLY,
    })
}

/// An empty prefix grants nothing: it is more often an unset variable than a wish to grant all.
fn grants(claims: &Claims, role: Role, scope: &Namespace) -> bool {
    let prefixes = match role {
        Role::Publish => &claims.publish,
        Role::Subscribe => &claims.subscribe,
    };
    prefixes
        .iter()
        .any(|prefix| !prefix.is_empty() && scope.starts_with(&Namespace::from_path(prefix)))
}
