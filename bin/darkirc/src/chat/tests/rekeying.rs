//! Copies of private messages, and channels whose secret changes.

use super::*;

fn vault(seed: u8) -> Keyring {
    let secret = Some(SecretKey::from_bytes([seed; 32]));
    Keyring::new(vec![Channel { name: "#vault".into(), secret, topic: None }], Vec::new()).unwrap()
}

impl Rig {
    fn sealed(&self, keyring: &Keyring, target: &str, text: &str) -> Vec<u8> {
        let extras = Extras { made_ms: Some(self.net.now_ms()), ..Extras::default() };
        keyring
            .compose_with(Draft { target, nick: "bob", text, sealed: true, first: None }, extras)
            .unwrap()
    }

    fn hear_under(&self, keyring: &Keyring, text: &str) {
        self.receive(self.sealed(keyring, "#vault", text), self.net.now_ms());
    }

    fn ask_keys(&self, line: &str) -> String {
        let lines = self.chat.ask_keys("alice", line).lines;
        self.settle();
        lines.join("\n")
    }

    fn set_keyring(&self, keyring: Keyring) {
        self.chat.set_keyring(keyring).unwrap();
        self.settle();
    }
}

#[test]
fn a_copy_is_not_shown_beside_its_message_nor_once_that_has_expired() {
    let mut rig = Rig::new();
    rig.meet_peer();
    let content = rig.sealed(&keys("ally", 3), "#vault", "pay him");
    for later_ms in [0, 1] {
        rig.receive(content.clone(), rig.net.now_ms() + later_ms);
    }
    assert_eq!(rig.texts("#vault"), ["pay him"]);
    rig.read("#vault");
    rig.pass_days(40);
    assert!(!rig.stores("pay him"));
    rig.receive(content, rig.net.now_ms());
    assert_eq!(rig.texts("#vault"), [""; 0]);
}

#[test]
fn a_channel_keeps_its_history_through_a_new_secret_in_the_config_even_after_a_gap() {
    let rig = Rig::new();
    rig.hear_under(&vault(1), "first");
    rig.set_keyring(vault(5));
    rig.hear_under(&vault(5), "second");
    rig.set_keyring(Keyring::default());
    assert_eq!(rig.texts("#vault"), [""; 0]);
    rig.set_keyring(vault(6));
    assert_eq!(rig.texts("#vault"), ["first", "second"]);

    let channel = |name: &str, seed| Channel {
        name: name.into(),
        secret: Some(SecretKey::from_bytes([seed; 32])),
        topic: None,
    };
    rig.set_keyring(
        Keyring::new(vec![channel("#vault", 6), channel("#old", 1)], Vec::new()).unwrap(),
    );
    rig.hear_under(&vault(1), "elsewhere");
    assert_eq!(
        [rig.texts("#vault"), rig.texts("#old")],
        [["first", "second"], ["first", "elsewhere"]]
    );
}

#[test]
fn a_rotation_outlasts_a_restart_until_the_config_has_a_newer_secret() {
    let rig = Rig::new();
    rig.hear_under(&vault(1), "before");
    let under_way = (rig.sealed(&vault(1), "#vault", "under way"), rig.net.now_ms());
    for _ in 0..6 {
        assert!(rig.ask_keys("ROTATE #vault").contains("has a new secret"));
    }
    let rotated = rig.conversation("#vault");
    rig.save();
    let rig = rig.restart();
    assert_eq!(rig.conversation("#vault"), rotated);
    assert!(rig.ask_keys("FORGET #vault").contains("is in the config"));

    rig.set_keyring(vault(7));
    assert_eq!(rig.conversation("#vault"), vault(7).conversation("#vault").unwrap());
    rig.receive(under_way.0, under_way.1);
    assert_eq!(rig.texts("#vault"), ["before"]);
}

#[test]
fn what_was_written_before_a_rotation_is_shown_and_what_comes_after_is_not() {
    let rig = Rig::new();
    let under_way = (rig.sealed(&vault(1), "#vault", "under way"), rig.net.now_ms());
    rig.ask_keys("ROTATE #vault");
    rig.net.clock.advance(1000);
    rig.receive(under_way.0, under_way.1);
    rig.hear_under(&vault(1), "left out");
    assert_eq!(rig.texts("#vault"), ["under way"]);
}

#[test]
fn forgetting_deletes_the_keys_and_the_history_and_nothing_then_leaves_in_the_clear() {
    let rig = Rig::new();
    rig.ask_keys("INVITE #plans");
    let keyring = rig.chat.keyring();
    rig.receive(rig.sealed(&keyring, "#plans", "unread words"), rig.net.now_ms());
    assert!(rig.stores("unread words") && rig.ask_keys("LIST").contains("#plans"));
    rig.say("#plans", "unsent words");
    assert!(rig.ask_keys("FORGET #plans").contains("Cancelled 1 message"));
    assert!(
        !rig.stores("unsent words")
            && !rig.stores("unread words")
            && !rig.ask_keys("LIST").contains("#plans")
    );
    assert!(rig.is_to_be_erased_now("darkirc_secrets_by_name"));
    let line = Typed { target: "#plans", text: "oops", ..Typed::default() };
    assert_eq!(
        rig.chat.accept(&Sender::new("alice", "alice"), &line).err(),
        Some(SendError::SecretGone)
    );
}

#[test]
fn a_command_that_cannot_be_carried_out_says_why_and_quotes_no_invite() {
    let (rig, other) = (Rig::new(), Rig::new());
    let word = |rig: &Rig, name: &str| {
        let answer = rig.ask_keys(&format!("invite {name}"));
        answer.split_whitespace().find(|it| it.starts_with("darkirc1")).unwrap().to_owned()
    };
    let (own, theirs, plans, second) =
        (word(&rig, "bob"), word(&other, "alice"), word(&other, "#plans"), word(&other, "al"));
    assert_eq!(word(&rig, "bob"), own);
    word(&rig, "#plans");
    let (start, end) = theirs.split_at(70);
    assert!(rig.ask_keys(&format!("ACCEPT {start} {end} carol")).starts_with("Accepted"));
    let refusals = [
        (format!("ACCEPT {own} dave"), "your own invite"),
        (format!("ACCEPT {theirs} dave"), "already used"),
        (format!("ACCEPT {} dave", second.split_at(90).0), "damaged"),
        (format!("ACCEPT dave {second}"), "no invite"),
        (format!("ACCEPT {second}"), "add the name"),
        (format!("ACCEPT {second} ALLY"), "have a contact called"),
        (format!("ACCEPT {second} {second}"), "work as a nick"),
        (format!("ACCEPT {plans}"), "another secret here"),
        (format!("ACCEPT {plans} dave"), "a channel's name"),
        (format!("FORGET {second}"), "no name"),
        (second.clone(), "unknown command"),
        ("INVITE".into(), "expected INVITE <name>"),
        ("INVITE KeyServ".into(), "work as a nick"),
        ("INVITE carol".into(), "have a contact called"),
        ("ROTATE #dev".into(), "only a secret channel"),
        ("ROTATE #plans carol bob".into(), "bob has not accepted"),
        ("EXPORT ally".into(), "only a secret channel"),
        ("RECEIPTS ally OFF".into(), "only an invited contact"),
        ("FORGET ally".into(), "is in the config"),
    ];
    let before: Vec<_> = rig.chat.keyring().conversations().collect();
    for (command, cause) in refusals {
        let answer = rig.ask_keys(&command);
        assert!(answer.starts_with("Refused") && answer.contains(cause), "{cause}: {answer}");
        assert!(!answer.contains(second.split_at(20).0));
    }
    assert!(rig.chat.keyring().conversations().eq(before));
    rig.jump(8 * DAY_MS as i64);
    assert!(rig.ask_keys(&format!("ACCEPT {second} dave")).contains("expired"));
    assert_ne!(word(&rig, "bob"), own);
}

#[test]
fn a_member_who_was_left_out_cannot_hide_a_message_by_taking_its_nonce() {
    use crypto_box::aead::Aead;

    let rig = Rig::new();
    rig.ask_keys("ROTATE #vault");
    let target = rig.sealed(&rig.chat.keyring(), "#vault", "the target");
    let sealed = bs58::decode(Privmsg::decode(&target).unwrap().text).into_vec().unwrap();
    let (nonce, old) = (*sealed.first_chunk::<24>().unwrap(), SecretKey::from_bytes([1; 32]));
    let old_box = crypto_box::ChaChaBox::new(&old.public_key().0, &old.for_box());
    let [channel, nick, text] = [&[0; 24][..], b"carol", b"ok"].map(|plain| {
        bs58::encode([&nonce[..], &old_box.encrypt(&nonce.into(), plain).unwrap()].concat())
            .into_string()
    });
    let forged = Privmsg { channel: &channel, nick: &nick, text: &text, trailer: None };
    rig.receive(forged.encode(), rig.net.now_ms() - 1);
    rig.receive(target, rig.net.now_ms());
    assert_eq!(rig.texts("#vault"), ["ok", "the target"]);
}

#[test]
fn whoever_wrote_under_a_secret_that_is_replaced_is_told_that_it_may_have_been_in_vain() {
    let rig = Rig::new();
    let told = |user| {
        rig.chat
            .delivery()
            .notices(user)
            .iter()
            .filter(|it| it.text.contains("have not seen what you wrote"))
            .count()
    };
    rig.say("#vault", "unaware");
    rig.ask_keys("ROTATE #vault");
    assert_eq!(told("alice"), 1);
    rig.set_keyring(vault(5));
    assert_eq!([told("alice"), told("eve")], [2, 0]);
}

#[test]
fn a_rotation_by_a_clock_that_was_ahead_holds_once_that_is_right() {
    let rig = Rig::new();
    rig.jump(3 * DAY_MS as i64);
    rig.ask_keys("ROTATE #vault");
    rig.jump(-3 * DAY_MS as i64);
    rig.hear_under(&vault(1), "left out");
    assert_eq!(rig.texts("#vault"), [""; 0]);
}

#[test]
fn forgetting_a_channel_stops_its_secret_and_tells_other_users_of_their_messages() {
    let (rig, other) = (Rig::new(), Rig::new());
    let invite = other.ask_keys("INVITE alice");
    rig.ask_keys(&format!(
        "ACCEPT {} bob",
        invite.split(' ').find(|it| it.starts_with("darkirc1")).unwrap()
    ));
    rig.ask_keys("INVITE #plans");
    rig.ask_keys("ROTATE #plans bob");
    rig.say("#plans", "hers");
    assert_eq!(rig.chat.delivery().undelivered().unwrap().len(), 2);
    rig.chat.ask_keys("eve", "FORGET #plans");
    assert_eq!(rig.chat.delivery().undelivered().unwrap().len(), 0);
    let notices = rig.chat.delivery().notices("alice");
    assert_eq!(notices.iter().filter(|it| it.text.starts_with("Cancelled 1 message")).count(), 2);
}
