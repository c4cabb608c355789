//! What Olm encrypts.

use darkirc_core::codec::{DecodeError, Reader, encode_bytes};

use super::runs::Span;
use crate::chat::names::is_channel;
use crate::chat::privmsg::MAX_TEXT_BYTES;
use crate::chat::secrets::MAX_RETIRED;
use crate::delivery::{Fingerprint, Parent, Relation};

pub(super) const MAX_RECEIPTS: usize = 3;

const NOTHING: u8 = 0;
const TEXT: u8 = 1;
const SECRET: u8 = 2;

#[derive(Clone, PartialEq, Eq)]
pub(in crate::chat) struct Letter {
    /// Whether its author's node gives receipts.
    pub gives_receipts: bool,
    pub receipts: Vec<Span>,
    /// Present if it asks for a receipt.
    pub token: Option<u64>,
    pub body: Body,
}

#[derive(Clone, PartialEq, Eq)]
pub(in crate::chat) enum Body {
    Nothing,
    Text { first: Option<[u8; 32]>, written_ms: u64, relation: Option<Relation>, text: String },
    Secret(NewSecret),
}

/// A channel has been rotated.
#[derive(Clone, PartialEq, Eq)]
pub(in crate::chat) struct NewSecret {
    pub channel: String,
    pub secret: [u8; 32],
    pub rotated_ms: u64,
    /// The secrets that it follows, by which the reader knows the channel, and the author for a member.
    pub replaces: Vec<Fingerprint>,
}

fn push_counted(bytes: &mut Vec<u8>, field: &[u8]) {
    // Writing to a vector cannot fail.
    let _ = encode_bytes(field, bytes);
}

pub(super) fn push_option(bytes: &mut Vec<u8>, field: Option<impl IntoIterator<Item = u8>>) {
    bytes.push(field.is_some().into());
    bytes.extend(field.into_iter().flatten());
}

impl Letter {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![self.gives_receipts.into(), self.receipts.len() as u8];
        for (first, last) in &self.receipts {
            bytes.extend([first.to_le_bytes(), last.to_le_bytes()].concat());
        }
        push_option(&mut bytes, self.token.map(u64::to_le_bytes));
        match &self.body {
            Body::Nothing => bytes.push(NOTHING),
            Body::Text { first, written_ms, relation, text } => {
                bytes.push(TEXT);
                push_option(&mut bytes, *first);
                bytes.extend(written_ms.to_le_bytes());
                push_counted(&mut bytes, &relation.map(Relation::to_bytes).unwrap_or_default());
                push_counted(&mut bytes, text.as_bytes());
            }
            Body::Secret(NewSecret { channel, secret, rotated_ms, replaces }) => {
                bytes.push(SECRET);
                push_counted(&mut bytes, channel.as_bytes());
                bytes.extend(secret);
                bytes.extend(rotated_ms.to_le_bytes());
                bytes.push(replaces.len() as u8);
                bytes.extend(replaces.concat());
            }
        }
        bytes
    }

    /// A later release may add bytes at the end, and kinds of body. Those get no receipt.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(bytes);
        let (gives_receipts, receipts) = (reader.read()?, reader.list(MAX_RECEIPTS)?);
        let token = reader.read()?;
        let body = match reader.read()? {
            TEXT => {
                let (first, written_ms) = (reader.read()?, reader.read()?);
                let relation = Relation::from_bytes(reader.bytes()?);
                let relation = relation.filter(|it| matches!(it.parent, Parent::Event(_)));
                let text = Some(reader.text()?).filter(|text| text.len() <= MAX_TEXT_BYTES);
                let text = text.ok_or(DecodeError::Invalid("text: too long"))?.to_owned();
                Body::Text { first, written_ms, relation, text }
            }
            SECRET => {
                let channel = Some(reader.text()?).filter(|name| is_channel(name));
                Body::Secret(NewSecret {
                    channel: channel.ok_or(DecodeError::Invalid("channel name"))?.to_owned(),
                    secret: reader.read()?,
                    rotated_ms: reader.read()?,
                    replaces: reader.list(MAX_RETIRED)?,
                })
            }
            _ => Body::Nothing,
        };
        Ok(Self { gives_receipts, receipts, token, body })
    }
}
