//! An event's content, with its trailer, in the clear and sealed.

#![no_main]

use std::sync::LazyLock;

use darkirc::chat::{Draft, Keyring, Privmsg};

static KEYRING: LazyLock<Keyring> = LazyLock::new(darkirc_fuzz::keyring);

libfuzzer_sys::fuzz_target!(|content: &[u8]| {
    // Without a key, nobody can speak in a conversation that has one.
    assert!(KEYRING.open(content).is_none_or(|message| message.conversation.fingerprint.is_none()));
    let Ok(fields) = Privmsg::decode(content) else { return };
    assert_eq!(Privmsg::decode(&fields.encode()), Ok(fields));

    let Privmsg { channel: target, nick, text, trailer } = fields;
    let first = trailer.and_then(|id| id.try_into().ok());
    let Ok(sealed) = KEYRING.compose(Draft { target, nick, text, sealed: true, first }) else {
        return;
    };
    let opened = KEYRING.open(&sealed).map(|message| (message.text, message.first));
    assert_eq!(opened, text.contains(|c| c != '\r' && c != '\n').then(|| (text.to_owned(), first)));
    // A key holder's channel field in front of anything at all.
    let channel = Privmsg::decode(&sealed).unwrap().channel;
    assert_eq!(KEYRING.open(&Privmsg { channel, ..fields }.encode()), None);
});
