//! The history in the order of arrival, and bots' lines.

use super::*;

fn all_from(rig: &Rig, within: Option<&str>, mut next: u64) -> Vec<StoredMessage> {
    let (within, mut all) = (within.map(|name| rig.conversation(name)), Vec::new());
    while next < rig.chat.present().next {
        let (messages, end) = rig.chat.read_from(within.as_ref(), next).unwrap();
        all.extend(messages);
        next = end;
    }
    all
}

fn texts_from(rig: &Rig, within: Option<&str>, next: u64) -> Vec<String> {
    all_from(rig, within, next).into_iter().map(|message| message.text).collect()
}

fn line<'a>(target: &'a str, key: &'a str) -> BotLine<'a> {
    let (nick, text, key) = ("bot", "quartz", Some(key));
    BotLine { target, nick, text, reply_to: None, key, is_private: false, needs_receipt: false }
}

#[test]
fn conversations_are_merged_in_order_from_any_place_and_across_batches() {
    let (rig, texts) = (Rig::new(), Vec::from_iter((0..1100).map(|n| n.to_string())));
    for (n, text) in texts.iter().enumerate() {
        rig.say(["#a", "#b", "#a", "#c", "#a"][n % 5], text);
    }
    for next in [0, 1, 75, 76, 77, 1099, 1100] {
        assert_eq!(texts_from(&rig, None, next), texts[next as usize..], "from {next}");
    }
    rig.save();
    let rig = rig.restart();
    assert_eq!(texts_from(&rig, None, 1097), texts[1097..]);
    assert_eq!(texts_from(&rig, Some("#b"), 1087), ["1091", "1096"]);
}

#[test]
fn a_crash_changes_no_order_that_was_fixed() {
    let after_crash = |is_fixed: bool| {
        let rig = Rig::new();
        rig.say("#dev", "ours");
        rig.hear("#dev", "theirs", 0);
        if is_fixed {
            rig.chat.fix_orders().unwrap();
        }
        texts_from(&rig.restart(), None, 0)
    };
    assert_eq!([after_crash(false), after_crash(true)], [["theirs", "ours"], ["ours", "theirs"]]);
}

#[test]
fn following_reads_nothing_and_hides_the_public_namesake_of_a_secret_channel() {
    let rig = Rig::new();
    rig.chat.set_keyring(Keyring::default()).unwrap();
    let public = Draft { target: "#vault", nick: "eve", text: "open", sealed: false, first: None };
    rig.receive(Keyring::default().compose(public).unwrap(), rig.net.now_ms());
    assert_eq!(texts_from(&rig, None, 0), ["open"]);
    rig.chat.set_keyring(keys("ally", 3)).unwrap();
    rig.hear("#vault", "sealed", 0);
    assert_eq!(texts_from(&rig, None, 0), ["sealed"]);
    assert!(rig.chat.history().has_unread(&rig.conversation("#vault")).unwrap());
}

#[test]
fn a_bookmark_outlasts_its_message_and_fits_no_other_history() {
    let (mut rig, other) = (Rig::new(), Rig::new());
    rig.hear("#dev", "old", 0);
    let bookmark = Bookmark::after(&rig.messages("#dev")[0]);
    let reference = bookmark.to_string().parse().unwrap();
    assert_eq!(other.chat.anchor(None, reference), Ok(Anchor::Unknown));
    other.hear("#dev", "another", 0);
    assert_eq!(other.chat.anchor(None, reference), Ok(Anchor::Unknown));
    assert_eq!(rig.chat.anchor(None, reference), Ok(Anchor::Held(bookmark)));
    rig.pass_days(3);
    rig.hear("#dev", "new", 0);
    assert_eq!(rig.chat.anchor(None, reference), Ok(Anchor::Expired(bookmark)));
    assert_eq!(texts_from(&rig, None, bookmark.next), ["new"]);
}

#[test]
fn a_retry_is_known_even_once_the_secret_is_gone_and_a_new_line_is_then_refused() {
    let rig = Rig::new();
    let first = rig.chat.submit(&line("#vault", "k")).unwrap();
    rig.chat.set_keyring(Keyring::default()).unwrap();
    let again = rig.chat.submit(&line("#VAULT", "k")).unwrap();
    assert_eq!((again.msgids, first.is_retry, again.is_retry), (first.msgids, false, true));
    assert_eq!(rig.chat.submit(&line("#dev", "k")).err(), Some(NotSent::KeyReused));
    assert_eq!(rig.chat.submit(&line("#vault", "l")).err(), Some(SendError::SecretGone.into()));
}
