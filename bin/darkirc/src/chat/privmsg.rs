//! A chat message as an event's content holds it.
//!
//! darkirc 0.5.1 reads the channel, the nick and the text. What follows them is the *envelope*:
//! fields of a tag byte and counted bytes. A field with an unknown tag is skipped.

use darkirc_core::codec::{DecodeError, Reader, encode_bytes};

/// The most text that one message carries.
pub const MAX_TEXT_BYTES: usize = 512;

/// Text somewhat over that is still shown; beyond this it is not chat.
pub(super) const MAX_READ_TEXT_BYTES: usize = 4 * MAX_TEXT_BYTES;

const MAX_ENVELOPE_FIELDS: usize = 32;
const VERSION_AND_TYPE: [u8; 2] = [0, 0];
/// This field comes first, where an earlier release looks for it.
const RECREATION_TAG: u8 = 1;

/// The fields of a message, each either in the clear or sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Privmsg<'a> {
    /// The channel, or a sealed constant by which receivers find the right key.
    pub channel: &'a str,
    /// Who the author claims to be.
    pub nick: &'a str,
    /// What was said.
    pub text: &'a str,
    /// In a recreated message, the id of its first event. darkirc 0.5.1 ignores it.
    pub trailer: Option<&'a [u8]>,
}

impl<'a> Privmsg<'a> {
    /// Reads an event's content. Bytes after the text that are not a trailer are ignored.
    pub fn decode(content: &'a [u8]) -> Result<Self, DecodeError> {
        Self::decode_with_envelope(content).map(|(fields, _)| fields)
    }

    pub(super) fn decode_with_envelope(
        content: &'a [u8],
    ) -> Result<(Self, Envelope<'a>), DecodeError> {
        let mut reader = Reader::new(content);
        // darkirc 0.5.1 shows a message whatever these say.
        let _version_and_type: [u8; 2] = reader.read()?;
        let (channel, nick, text) = (reader.text()?, reader.text()?, reader.text()?);
        let mut envelope = Envelope(Vec::new());
        while envelope.0.len() < MAX_ENVELOPE_FIELDS
            && let (Ok(tag), Ok(bytes)) = (reader.read(), reader.bytes())
        {
            envelope.0.push((tag, bytes));
        }
        Ok((Self { channel, nick, text, trailer: envelope.field(RECREATION_TAG) }, envelope))
    }

    /// The content for an event.
    pub fn encode(&self) -> Vec<u8> {
        let mut content = VERSION_AND_TYPE.to_vec();
        // Writing to a vector cannot fail.
        for field in [self.channel, self.nick, self.text] {
            let _ = encode_bytes(field.as_bytes(), &mut content);
        }
        if let Some(trailer) = self.trailer {
            Envelope::add(&mut content, RECREATION_TAG, trailer);
        }
        content
    }
}

pub(super) struct Envelope<'a>(Vec<(u8, &'a [u8])>);

impl<'a> Envelope<'a> {
    pub fn field(&self, wanted: u8) -> Option<&'a [u8]> {
        self.0.iter().find(|(tag, _)| *tag == wanted).map(|(_, bytes)| *bytes)
    }

    pub fn add(content: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
        content.push(tag);
        // Writing to a vector cannot fail.
        let _ = encode_bytes(bytes, content);
    }
}
