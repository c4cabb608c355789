//! Private messages that darkirc 0.5.1 can read: those under a channel's secret, or to a contact of
//! the config.
//!
//! It seals each field by itself, so anyone can mix the fields of recorded messages. Ours have a
//! tag over them all, and marked nonces, which show that a tag must be there.

use zeroize::Zeroizing;

use super::extras::{CHANNEL_FIELD_BYTES, Extras};
use super::keys::{PublicKey, SecretKey};
use super::names::MAX_NAME_BYTES;
use super::privmsg::{MAX_READ_TEXT_BYTES, Privmsg};
use super::sealing::{Mac, SealId, Sealer, field_bytes, is_mac, mac, seal_id};
use crate::delivery::Fingerprint;

/// What is sealed in a field that only shows which key was used.
const BLANK: [u8; MAX_NAME_BYTES] = [0; MAX_NAME_BYTES];

pub(super) struct Keys {
    pub fingerprint: Fingerprint,
    pub secret: SecretKey,
    /// The contact's key, or that of the channel's secret.
    pub theirs: PublicKey,
    ours: PublicKey,
    shared: Sealer,
    /// Seals the channel field of what darkirc 0.5.1 is not to show. It cannot open that.
    aside: Sealer,
    /// For a contact: the box that only we can open, which marks our own messages.
    own: Option<Sealer>,
    tag_key: Zeroizing<[u8; 32]>,
    seal_key: Zeroizing<[u8; 32]>,
}

/// Who a message says that it is from.
pub(super) enum Writer {
    Nick(String),
    Contact,
    Me,
}

pub(super) struct Unsealed {
    pub writer: Writer,
    pub text: String,
    pub first: Option<[u8; 32]>,
    pub extras: Extras,
    pub seal: SealId,
}

impl Keys {
    pub fn of_channel(secret: SecretKey) -> Self {
        Self::new(secret.public_key(), secret, None)
    }

    pub fn of_contact(theirs: PublicKey, secret: SecretKey) -> Self {
        let own = Sealer::of(&secret);
        Self::new(theirs, secret, Some(own))
    }

    fn new(theirs: PublicKey, secret: SecretKey, own: Option<Sealer>) -> Self {
        Self {
            fingerprint: secret.fingerprint(&theirs),
            ours: secret.public_key(),
            shared: Sealer::new(&theirs, &secret),
            aside: Sealer::of(&SecretKey::from_bytes(*secret.derive("darkirc aside box", &theirs))),
            tag_key: secret.derive("darkirc field tag", &theirs),
            seal_key: secret.derive("darkirc seal id", &theirs),
            own,
            theirs,
            secret,
        }
    }

    pub fn seal(
        &self,
        nick: &str,
        text: &str,
        first: Option<[u8; 32]>,
        extras: Extras,
    ) -> Option<Vec<u8>> {
        let mut padded_nick = nick.as_bytes().to_vec();
        padded_nick.resize(MAX_NAME_BYTES, 0);
        let nick = match &self.own {
            Some(own) => own.seal_field(&BLANK)?,
            None => self.shared.seal_field(&padded_nick)?,
        };
        let trailer = match first {
            Some(id) => Some(self.shared.seal(&id)?),
            None => None,
        };
        let text = self.shared.seal_field(text.as_bytes())?;
        let fields = Privmsg { channel: "", nick: &nick, text: &text, trailer: trailer.as_deref() };
        let mut channel = extras.channel_field();
        channel.extend(self.tag(&self.ours, &channel, fields));
        let probe = if extras.is_reaction() { &self.aside } else { &self.shared };
        Some(Privmsg { channel: &probe.seal_field(&channel)?, ..fields }.encode())
    }

    /// `probe` is the decoded channel field.
    pub fn unseal(&self, probe: &[u8], fields: Privmsg<'_>) -> Option<Unsealed> {
        let (channel, is_aside) = match self.shared.open(probe) {
            Some(channel) => (channel, false),
            None => (self.aside.open(probe)?, true),
        };
        let nick = field_bytes(fields.nick, MAX_NAME_BYTES)?;
        let text = field_bytes(fields.text, MAX_READ_TEXT_BYTES)?;
        let writer = match &self.own {
            Some(own) if own.open(&nick).is_some() => Writer::Me,
            Some(_) => Writer::Contact,
            None => {
                let padded = self.shared.open(&nick)?;
                Writer::Nick(String::from_utf8_lossy(&padded).trim_end_matches('\0').to_owned())
            }
        };
        let is_tagged = is_aside
            || [probe, &nick, &text].iter().any(|it| self.shared.is_marked(it))
            || self.own.as_ref().is_some_and(|own| own.is_marked(&nick));
        let mut extras = Extras::default();
        if is_tagged {
            let (head, tag) = channel.split_at_checked(CHANNEL_FIELD_BYTES)?;
            let author = if matches!(writer, Writer::Me) { &self.ours } else { &self.theirs };
            extras = Extras::in_channel_field(head);
            if !is_mac(tag, self.tag(author, head, fields)) || extras.is_reaction() != is_aside {
                return None;
            }
        }
        Some(Unsealed {
            writer,
            text: String::from_utf8_lossy(&self.shared.open(&text)?).into_owned(),
            first: fields.trailer.and_then(|sealed| self.shared.open(sealed)?.try_into().ok()),
            extras,
            seal: seal_id(&self.seal_key, &text),
        })
    }

    /// The author's key gives the direction.
    fn tag(&self, author: &PublicKey, head: &[u8], fields: Privmsg<'_>) -> Mac {
        let (nick, text) = (fields.nick.as_bytes(), fields.text.as_bytes());
        mac(
            &self.tag_key,
            &[&author.to_bytes(), head, nick, text, fields.trailer.unwrap_or_default()],
        )
    }
}
