//! A chat message as an event's content holds it.

use darkirc_core::codec::{DecodeError, Reader, encode_bytes};

/// The most text that one message carries.
pub const MAX_TEXT_BYTES: usize = 512;

const VERSION_AND_TYPE: [u8; 2] = [0, 0];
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
        let mut reader = Reader::new(content);
        if reader.read() != Ok(VERSION_AND_TYPE) {
            return Err(DecodeError::Invalid("message version or type"));
        }
        let (channel, nick, text) = (reader.text()?, reader.text()?, reader.text()?);
        let trailer = (reader.read() == Ok(RECREATION_TAG)).then(|| reader.bytes().ok()).flatten();
        Ok(Self { channel, nick, text, trailer })
    }

    /// The content for an event.
    pub fn encode(&self) -> Vec<u8> {
        let mut content = VERSION_AND_TYPE.to_vec();
        // Writing to a vector cannot fail.
        for field in [self.channel, self.nick, self.text] {
            let _ = encode_bytes(field.as_bytes(), &mut content);
        }
        if let Some(trailer) = self.trailer {
            content.push(RECREATION_TAG);
            let _ = encode_bytes(trailer, &mut content);
        }
        content
    }
}
