//! The Olm sessions with one contact.
//!
//! A side that cannot read the other makes an [`Offer`] of throw-away keys, and the other answers
//! with a new session. So no lasting key ever opens a message. The box around each packet says who it
//! is from, and Olm's identity keys mean nothing here.

use bincode::{Decode, Encode};
use vodozemac::Curve25519PublicKey;
use vodozemac::olm::{Account, OlmMessage, Session, SessionConfig};
use zeroize::Zeroizing;

use crate::chat::invite::Offer;

/// Packets that were under way at a renewal still open.
const MAX_SESSIONS: usize = 3;
const MAX_OFFERS: usize = 3;
const MAX_ANSWERED: usize = 8;
/// Olm cannot open a first message that is 2,000 ahead, so a session without an answer is begun anew.
const MAX_UNANSWERED: u64 = 1000;

#[derive(Clone, Encode, Decode)]
struct Stored {
    /// One more than any that the side which began it knew of.
    epoch: u32,
    /// Decides between two that the sides began at once.
    is_by_inviter: bool,
    /// vodozemac's, in JSON.
    pickle: Vec<u8>,
}

#[derive(Clone, Encode, Decode)]
pub(super) struct Sessions {
    pub is_inviter: bool,
    /// The first is written with.
    sessions: Vec<Stored>,
    /// Ours that are unanswered, the latest first, each with its account's pickle.
    offers: Vec<(Offer, Vec<u8>)>,
    /// The other side's, the latest first.
    answered: Vec<Offer>,
}

pub(super) struct Opened {
    pub plain: Zeroizing<Vec<u8>>,
    /// It answers an offer of ours.
    pub begins_session: bool,
}

fn pickle(session: &Session) -> Option<Vec<u8>> {
    serde_json::to_vec(&session.pickle()).ok()
}

fn unpickle(stored: &Stored) -> Option<Session> {
    serde_json::from_slice(&stored.pickle).ok().map(Session::from_pickle)
}

impl Sessions {
    pub fn new(is_inviter: bool) -> Self {
        Self { is_inviter, sessions: Vec::new(), offers: Vec::new(), answered: Vec::new() }
    }

    fn epoch(&self) -> u32 {
        self.sessions.first().map_or(0, |session| session.epoch)
    }

    pub fn offer(&self) -> Option<Offer> {
        self.offers.first().map(|&(offer, _)| offer)
    }

    /// Always a new one: after a restore, an earlier one may have been answered already.
    pub fn make_offer(&mut self) -> Option<Offer> {
        let mut account = Account::new();
        let one_time = account.generate_one_time_keys(1).created.pop()?;
        let offer =
            [account.curve25519_key().to_bytes(), one_time.to_bytes()].concat().try_into().ok()?;
        self.offers.insert(0, (offer, serde_json::to_vec(&account.pickle()).ok()?));
        self.offers.truncate(MAX_OFFERS);
        Some(offer)
    }

    /// Begins a session, and tells whether it did. It does not for an offer that it has answered.
    pub fn answer(&mut self, offer: Offer, their_epoch: u32) -> bool {
        let begin = || {
            let key = |bytes| Curve25519PublicKey::from_slice(bytes).ok();
            let (identity, one_time) = offer.split_at(32);
            let session = Account::new().create_outbound_session(
                SessionConfig::version_1(),
                key(identity)?,
                key(one_time)?,
            );
            pickle(&session.ok()?)
        };
        let Some(pickle) = (!self.answered.contains(&offer)).then(begin).flatten() else {
            return false;
        };
        self.answered.insert(0, offer);
        self.answered.truncate(MAX_ANSWERED);
        let epoch = self.epoch().max(their_epoch).saturating_add(1);
        self.add(Stored { epoch, is_by_inviter: self.is_inviter, pickle });
        true
    }

    /// Begins a session to write with, since keys of the present one may have been used by a state that
    /// is lost. The contact cannot read it, unless they are an inviter who has had no greeting yet.
    pub fn abandon(&mut self, is_greeting: bool) -> Option<()> {
        let offer = match is_greeting {
            true => self.answered.pop()?,
            false => {
                // Our packets ask for a real one.
                self.make_offer()?;
                Self::new(false).make_offer()?
            }
        };
        self.answer(offer, 0).then_some(())
    }

    /// Also returns the epoch of the session.
    pub fn encrypt(&mut self, plain: &[u8]) -> Option<(OlmMessage, u32)> {
        let stored = self.sessions.first_mut()?;
        let mut session = unpickle(stored)?;
        let message = session.encrypt(plain).ok()?;
        stored.pickle = pickle(&session)?;
        let epoch = stored.epoch;
        if matches!(&message, OlmMessage::PreKey(it) if it.message().chain_index() >= MAX_UNANSWERED)
            && !self.answered.is_empty()
        {
            let offer = self.answered.remove(0);
            self.answer(offer, epoch);
        }
        Some((message, epoch))
    }

    pub fn decrypt(&mut self, message: &OlmMessage, epoch: u32) -> Option<Opened> {
        for stored in &mut self.sessions {
            if let Some(mut session) = unpickle(stored)
                && let Ok(plain) = session.decrypt(message)
            {
                stored.pickle = pickle(&session)?;
                return Some(Opened { plain: plain.into(), begins_session: false });
            }
        }
        let OlmMessage::PreKey(message) = message else { return None };
        let one_time = message.one_time_key().to_bytes();
        let place = self.offers.iter().position(|(offer, _)| offer.ends_with(&one_time))?;
        let mut account =
            Account::from_pickle(serde_json::from_slice(&self.offers.get(place)?.1).ok()?);
        let inbound = account
            .create_inbound_session(SessionConfig::version_1(), message.identity_key(), message)
            .ok()?;
        self.add(Stored {
            epoch,
            is_by_inviter: !self.is_inviter,
            pickle: pickle(&inbound.session)?,
        });
        self.offers.truncate(place);
        Some(Opened { plain: inbound.plaintext.into(), begins_session: true })
    }

    fn add(&mut self, session: Stored) {
        self.sessions.insert(0, session);
        self.sessions.sort_by_key(|it| std::cmp::Reverse((it.epoch, it.is_by_inviter)));
        self.sessions.truncate(MAX_SESSIONS);
    }
}
