//! What a node does about one invited contact. It has no clock, disk or network of its own.

use bincode::{Decode, Encode};
use darkirc_core::event_graph::{EventId, SLOT_MS};
use zeroize::Zeroizing;

use super::agenda::{Agenda, Chores, Need, QUIET_MS, Sighting};
use super::letter::{Body, Letter};
use super::packet::{Packet, Payload, Refusal};
use super::runs::{Runs, Span};
use super::sessions::Sessions;
use crate::chat::invite::{Grant, Invite, VALID_DAYS};
use crate::chat::keys::{PublicKey, SecretKey};
use crate::chat::text::is_blank;

const DAY_MS: u64 = 24 * SLOT_MS;
/// For so long after an invite expires, a guest who accepted it in time may still be heard.
const GRACE_MS: u64 = VALID_DAYS * DAY_MS;
/// They take about 30 days.
const MAX_GREETINGS: u32 = 40;
const MAX_NONCES: usize = 512;
const MAX_STRANGERS: usize = 4;
const MAX_REFUSALS: u8 = 3;

#[derive(Clone, Encode, Decode)]
pub(in crate::chat) enum Standing {
    /// We are the inviter, and nobody has accepted.
    Invited {
        word: String,
        expires_ms: u64,
    },
    /// We are the guest, and have had no answer.
    Accepted {
        greetings: u32,
        greeted_ms: u64,
    },
    Ready,
}

/// It is on disk as it stands here.
#[derive(Clone, Encode, Decode)]
pub(in crate::chat) struct Pair {
    pub name: String,
    /// Who is told of it.
    pub user: String,
    pub standing: Standing,
    pub gets_receipts: bool,
    /// When the letter was made that said so.
    gets_receipts_ms: u64,
    secret: [u8; 32],
    pub(super) invite_key: [u8; 32],
    theirs: Option<[u8; 32]>,
    /// The guest has shown that they have had an answer.
    is_welcomed: bool,
    /// Whoever else has used the invite, and how often they have been refused.
    strangers: Vec<([u8; 32], u8)>,
    pub(super) sessions: Sessions,
    /// Those of the latest packets, with when each was made, oldest first.
    nonces: Vec<(u64, u64)>,
    /// When the latest was made of those that are no longer there.
    forgotten_ms: u64,
    shown: Runs,
    agenda: Agenda,
    renewal_told_ms: u64,
}

/// What the user is to be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::chat) enum News {
    Ready,
    /// The inviter has turned us away.
    Refused(Refusal),
    /// We have turned a guest away.
    TurnedAway(Refusal),
    Unanswered,
    Renewing,
    Receipts(bool),
}

/// What a packet brought.
#[derive(Default)]
pub(in crate::chat) struct Received {
    /// Unless it is a repeat.
    pub body: Option<Body>,
    /// The token of that body, for [`Pair::note_taken`].
    pub token: Option<u64>,
    pub receipts: Vec<Span>,
    pub news: Vec<News>,
}

impl Pair {
    /// The inviter's pair.
    pub fn invite(name: &str, user: &str, now_ms: u64) -> Option<Self> {
        let (secret, mut sessions) = (SecretKey::generate(), Sessions::new(true));
        let grant = Grant::Contact { public: secret.public_key(), offer: sessions.make_offer()? };
        let invite = Invite::new(grant, now_ms);
        let standing = Standing::Invited { word: invite.word(), expires_ms: invite.expires_ms() };
        Some(Self::new(name, user, standing, &secret, &invite, sessions))
    }

    /// The guest's pair, unless the invite's keys are unusable.
    pub fn accept(name: &str, user: &str, invite: &Invite) -> Option<Self> {
        let (Grant::Contact { public, offer }, mut sessions) =
            (&invite.grant, Sessions::new(false))
        else {
            return None;
        };
        sessions.answer(*offer, 0).then_some(())?;
        let standing = Standing::Accepted { greetings: 0, greeted_ms: 0 };
        let pair = Self::new(name, user, standing, &SecretKey::generate(), invite, sessions);
        Some(Self { theirs: Some(public.to_bytes()), ..pair })
    }

    fn new(
        name: &str,
        user: &str,
        standing: Standing,
        secret: &SecretKey,
        invite: &Invite,
        sessions: Sessions,
    ) -> Self {
        Self {
            name: name.to_owned(),
            user: user.to_owned(),
            standing,
            gets_receipts: true,
            gets_receipts_ms: 0,
            secret: secret.to_bytes(),
            invite_key: invite.key(),
            theirs: None,
            is_welcomed: false,
            strangers: Vec::new(),
            sessions,
            nonces: Vec::new(),
            shown: Runs::default(),
            forgotten_ms: 0,
            agenda: Agenda::default(),
            renewal_told_ms: 0,
        }
    }

    pub fn is_inviter(&self) -> bool {
        self.sessions.is_inviter
    }

    pub fn came_from(&self, invite: &Invite) -> bool {
        self.invite_key == invite.key()
    }

    pub fn secret(&self) -> SecretKey {
        SecretKey::from_bytes(self.secret)
    }

    pub fn theirs(&self) -> Option<PublicKey> {
        PublicKey::from_bytes(self.theirs?).ok()
    }

    pub fn gives_receipts(&self) -> bool {
        !self.agenda.withholds_receipts
    }

    pub fn switch_receipts(&mut self, is_on: bool, now_ms: u64) {
        self.agenda.switch_receipts(is_on, now_ms);
    }

    /// After a restore. What the contact sends can still be read, and the first packet of ours that they
    /// get renews the session.
    pub(super) fn abandon_session(&mut self) -> Option<()> {
        match self.standing {
            Standing::Invited { .. } => Some(()),
            Standing::Accepted { .. } => self.sessions.abandon(true),
            Standing::Ready => self.sessions.abandon(false),
        }
    }

    /// Takes a packet that `author` has sealed, as a `greeting` with the invite's box or not.
    pub(super) fn receive(
        &mut self,
        (packet, nonce): (Packet, u64),
        (author, is_greeting): ([u8; 32], bool),
        sighting: Sighting,
        now_ms: u64,
    ) -> Received {
        let mut received = Received::default();
        let is_copy =
            packet.made_ms != sighting.stamp_ms || self.nonces.iter().any(|it| it.0 == nonce);
        if is_copy || packet.is_from_inviter == self.is_inviter() {
            return received;
        }
        if let Some(why) = self.refusal_for(author, now_ms) {
            received.news.extend(self.turn_away(author, why, sighting));
            return received;
        }
        let message = match (&packet.payload, &self.standing) {
            (Payload::Olm(message), _) => message,
            (&Payload::Refused(why), Standing::Accepted { .. }) => {
                return Received { news: vec![News::Refused(why)], ..received };
            }
            (Payload::Refused(_), _) => return received,
        };
        let opened = self.sessions.decrypt(message, packet.epoch);
        let is_first = matches!(self.standing, Standing::Invited { .. });
        // A clock that was ahead may have set it.
        self.forgotten_ms = self.forgotten_ms.min(now_ms);
        // An old one may be a copy of one that was read. If it is not, it will be sent again.
        if opened.is_none() && (is_first || packet.made_ms <= self.forgotten_ms) {
            return received;
        }
        self.nonces.push((nonce, packet.made_ms));
        if self.nonces.len() > MAX_NONCES {
            self.forgotten_ms = self.forgotten_ms.max(self.nonces.remove(0).1);
        }
        if !matches!(self.standing, Standing::Ready) {
            (self.standing, self.theirs) = (Standing::Ready, Some(author));
            received.news.push(News::Ready);
        }
        self.is_welcomed |= !is_greeting;

        let has_answered =
            packet.offer.is_some_and(|offer| self.sessions.answer(offer, packet.epoch));
        let need = match &opened {
            _ if is_first => Some(Need::Welcome),
            _ if has_answered => Some(Need::Resend),
            Some(opened) if opened.begins_session => Some(Need::Resend),
            Some(_) => (!self.is_welcomed).then_some(Need::WelcomeAgain),
            None => Some(Need::Offer),
        };
        // The user is told, or a contact could ask for answers unnoticed.
        if matches!(need, Some(Need::Resend | Need::Offer))
            && self.renewal_told_ms.abs_diff(now_ms) >= SLOT_MS
        {
            self.renewal_told_ms = now_ms;
            received.news.push(News::Renewing);
        }
        if let Some(need) = need {
            self.agenda.prompt(need, sighting);
        }
        if let Some(Ok(letter)) = opened.map(|opened| Letter::decode(&opened.plain)) {
            self.read(letter, sighting, now_ms, &mut received);
        }
        received
    }

    fn read(&mut self, letter: Letter, sighting: Sighting, now_ms: u64, received: &mut Received) {
        received.receipts = letter.receipts;
        // Letters come in any order. The time that is kept may be from a clock that was ahead.
        if sighting.stamp_ms >= self.gets_receipts_ms
            || self.gets_receipts_ms > now_ms.saturating_add(SLOT_MS)
        {
            self.gets_receipts_ms = sighting.stamp_ms;
            if std::mem::replace(&mut self.gets_receipts, letter.gives_receipts)
                != letter.gives_receipts
            {
                received.news.push(News::Receipts(letter.gives_receipts));
                if !letter.gives_receipts {
                    self.agenda.prompt(Need::LastResend, sighting);
                }
            }
        }
        let token = match &letter.body {
            Body::Nothing => return,
            Body::Text { text, .. } if is_blank(text) => return,
            Body::Text { relation: Some(relation), .. } if relation.kind.is_reaction() => None,
            _ => letter.token,
        };
        match token {
            Some(token) if self.shown.contains(token) => self.note_taken(token, false, sighting),
            _ => (received.body, received.token) = (Some(letter.body), token),
        }
    }

    /// A body has been dealt with. Only one that `is_news` to the user gets a prompt receipt.
    pub(super) fn note_taken(&mut self, token: u64, is_news: bool, sighting: Sighting) {
        self.shown.insert(token);
        self.agenda.prompt(
            if is_news { Need::Receipt(token) } else { Need::ReceiptAgain(token) },
            sighting,
        );
    }

    fn refusal_for(&self, author: [u8; 32], now_ms: u64) -> Option<Refusal> {
        match self.standing {
            Standing::Invited { expires_ms, .. } => {
                (now_ms > expires_ms.saturating_add(GRACE_MS)).then_some(Refusal::Expired)
            }
            _ => (self.theirs != Some(author)).then_some(Refusal::Used),
        }
    }

    fn turn_away(&mut self, stranger: [u8; 32], why: Refusal, sighting: Sighting) -> Option<News> {
        let is_new = self.strangers.iter().all(|&(known, _)| known != stranger);
        if is_new && self.strangers.len() < MAX_STRANGERS {
            self.strangers.push((stranger, 0));
        }
        let (_, refusals) = self.strangers.iter_mut().find(|(known, _)| *known == stranger)?;
        if *refusals < MAX_REFUSALS {
            *refusals = refusals.saturating_add(1);
            self.agenda.prompt(Need::Refuse(stranger, why), sighting);
        }
        is_new.then_some(News::TurnedAway(why))
    }

    /// The events that call for an answer once they have spread.
    pub fn sightings(&self) -> impl Iterator<Item = Sighting> {
        self.agenda.sightings()
    }

    /// See [`Agenda::poll`].
    pub fn poll(
        &mut self,
        may_answer: impl Fn(EventId) -> Option<bool>,
        now_ms: u64,
        delay_ms: u64,
    ) -> (Chores, Option<News>) {
        let news = self.greet(now_ms);
        (self.agenda.poll(may_answer, now_ms, delay_ms), news)
    }

    /// When [`Pair::poll`] has something to do, its prompts aside.
    pub fn wake_ms(&self) -> u64 {
        self.agenda.due_ms.unwrap_or(u64::MAX).min(match self.standing {
            Standing::Accepted { greetings, greeted_ms } if greetings <= MAX_GREETINGS => {
                greeted_ms.saturating_add(greeting_wait_ms(greetings))
            }
            _ => u64::MAX,
        })
    }

    /// A guest writes until the inviter answers.
    fn greet(&mut self, now_ms: u64) -> Option<News> {
        let Standing::Accepted { greetings, greeted_ms } = self.standing else { return None };
        if greetings > MAX_GREETINGS || greeted_ms.abs_diff(now_ms) < greeting_wait_ms(greetings) {
            return None;
        }
        self.standing =
            Standing::Accepted { greetings: greetings.saturating_add(1), greeted_ms: now_ms };
        self.agenda.write_now(now_ms);
        (greetings == MAX_GREETINGS).then_some(News::Unanswered)
    }

    /// A packet with `body`, and with whatever else the contact is owed.
    pub(super) fn write(&mut self, body: Body, token: Option<u64>, now_ms: u64) -> Option<Packet> {
        let (receipts, must_offer) = self.agenda.settle(now_ms);
        if must_offer {
            self.sessions.make_offer()?;
        }
        let letter = Letter { gives_receipts: self.gives_receipts(), receipts, token, body };
        let (message, epoch) = self.sessions.encrypt(&Zeroizing::new(letter.encode()))?;
        Some(Packet {
            is_from_inviter: self.is_inviter(),
            made_ms: now_ms,
            epoch,
            offer: self.sessions.offer(),
            payload: Payload::Olm(message),
        })
    }
}

/// The wait after this many greetings.
fn greeting_wait_ms(greetings: u32) -> u64 {
    greetings
        .checked_sub(1)
        .map_or(0, |doublings| SLOT_MS.saturating_mul(2u64.saturating_pow(doublings)).min(QUIET_MS))
}
