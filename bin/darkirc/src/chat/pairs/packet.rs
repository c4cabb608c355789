//! What the box of two contacts' lasting keys holds, and the content of its event.

use darkirc_core::codec::{DecodeError, Reader, encode_bytes};
use vodozemac::olm::OlmMessage;

use super::letter::push_option;
use crate::chat::invite::Offer;
use crate::chat::keys::PublicKey;
use crate::chat::names::MAX_NAME_BYTES;
use crate::chat::privmsg::Privmsg;
use crate::chat::sealing::{Sealer, field_bytes};

/// A packet is padded to once or twice this. The first holds all but a long text.
const PADDED_BYTES: usize = 512;
const USED: u8 = 2;
const EXPIRED: u8 = 3;

/// Why an inviter turns a guest away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(in crate::chat) enum Refusal {
    Used,
    Expired,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Payload {
    Olm(OlmMessage),
    Refused(Refusal),
}

#[derive(Clone, PartialEq, Eq)]
pub(in crate::chat) struct Packet {
    pub(super) is_from_inviter: bool,
    /// The timestamp of its event. In any other it is a copy.
    pub(super) made_ms: u64,
    /// That of the session which its author uses.
    pub(super) epoch: u32,
    /// Asks for a new session.
    pub(super) offer: Option<Offer>,
    pub(super) payload: Payload,
}

impl Packet {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![self.is_from_inviter.into()];
        bytes.extend(self.made_ms.to_le_bytes());
        bytes.extend(self.epoch.to_le_bytes());
        push_option(&mut bytes, self.offer);
        match &self.payload {
            Payload::Olm(message) => {
                let (kind, message) = message.to_parts();
                bytes.push(kind as u8);
                // Writing to a vector cannot fail.
                let _ = encode_bytes(&message, &mut bytes);
            }
            Payload::Refused(Refusal::Used) => bytes.push(USED),
            Payload::Refused(Refusal::Expired) => bytes.push(EXPIRED),
        }
        bytes.resize(bytes.len().next_multiple_of(PADDED_BYTES), 0);
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(bytes);
        let (is_from_inviter, made_ms) = (reader.read()?, reader.read()?);
        let (epoch, offer) = (reader.read()?, reader.read()?);
        let payload = match reader.read()? {
            USED => Payload::Refused(Refusal::Used),
            EXPIRED => Payload::Refused(Refusal::Expired),
            kind => {
                let message = OlmMessage::from_parts(usize::from(kind), reader.bytes()?);
                Payload::Olm(message.map_err(|_| DecodeError::Invalid("Olm message"))?)
            }
        };
        Ok(Self { is_from_inviter, made_ms, epoch, offer, payload })
    }

    /// An event's content. A guest who has had no answer yet gives the invite's box and their own
    /// key, without which the inviter cannot make the `shared` box.
    pub(super) fn seal(
        &self,
        shared: &Sealer,
        greeting: Option<(&Sealer, &PublicKey)>,
    ) -> Option<Vec<u8>> {
        let mut head = greeting.map_or(Vec::new(), |(_, public)| public.to_bytes().into());
        head.resize(2 * MAX_NAME_BYTES, 0);
        let (probe, (channel, nick)) =
            (greeting.map_or(shared, |it| it.0), head.split_at(MAX_NAME_BYTES));
        let fields = Privmsg {
            channel: &probe.seal_field(channel)?,
            nick: &probe.seal_field(nick)?,
            text: &shared.seal_field(&self.encode())?,
            trailer: None,
        };
        Some(fields.encode())
    }
}

/// The fields of an event that may hold a packet.
pub(super) struct Sealed<'a> {
    fields: Privmsg<'a>,
    probe: Vec<u8>,
}

impl<'a> Sealed<'a> {
    pub fn of(content: &'a [u8]) -> Option<Self> {
        let fields = Privmsg::decode(content).ok()?;
        Some(Self { probe: field_bytes(fields.channel, MAX_NAME_BYTES)?, fields })
    }

    pub fn is_for(&self, sealer: &Sealer) -> bool {
        sealer.open(&self.probe).is_some()
    }

    /// The key of the guest who sealed it with this invite's box.
    pub fn guest(&self, invite: &Sealer) -> Option<PublicKey> {
        let mut head = invite.open(&self.probe)?;
        head.extend(invite.open(&field_bytes(self.fields.nick, MAX_NAME_BYTES)?)?);
        PublicKey::from_bytes(*head.first_chunk()?).ok()
    }

    /// The packet, and the random start of its nonce, by which a copy is known.
    pub fn open(&self, shared: &Sealer) -> Option<(Packet, u64)> {
        let sealed = field_bytes(self.fields.text, 2 * PADDED_BYTES)?;
        let packet = Packet::decode(&shared.open(&sealed)?).ok()?;
        Some((packet, u64::from_le_bytes(*sealed.first_chunk()?)))
    }
}
