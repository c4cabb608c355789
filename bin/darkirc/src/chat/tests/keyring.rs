//! The keyring, and the bytes that it makes and reads.

use proptest::prelude::*;

use super::*;

// Made by darkirc 0.5.1. The keys protect nothing.
const VAULT_SECRET: &str = "GTWjvi7XursUsNJZRQ6fFvPo5j3RZ494Q8EDgwVsA7mr";
const VAULT_FIELDS: [&str; 3] = [
    "4rNqbjJ6Xeqcdw9SaKNo9YPhCdvrNCyWo7PmYC1ApPdZJXGDYU86usN2ZKg8NxhsJPTn5vst3V7HbwMLbh8a2t4c",
    "4zUYWwRwB6iAF5cUEdAGRJVGkeX9cr7LuAnRxpaXhrYnipRPG1G9DPEC5qN5FQmhE46ntu6RsuQCeGscd5bzqvv4",
    "8nUkSM9EyTJPLuwuAEiKkxhHax2byYJZXZU1WyakD8pj3uRXMX6RpME7PQxVmpMtrJcBpjxSRvSq79WLp",
];
const SENDER_SECRET: &str = "Ak3LREsu15SYcxurBkJFfFmAj4CcMA4iHYhWvtjCERTe";
const SENDER_PUBLIC: &str = "ERS2Pj9Udw5kgiCt5NEWuqKMa9imhTVKtXbVKojpzsen";
const RECIPIENT_SECRET: &str = "FUCiS1L3AZ9wHYZfJ5GoS2anr3JKGoVyqAR78HPVSZp6";
const RECIPIENT_PUBLIC: &str = "4xX6iZWAuEEyq6YpHs3oUyf6AapMFqKN4QRoqF4qvXVe";
const DIRECT_FIELDS: [&str; 3] = [
    "5dbyNQq2Vq8tT5L9V7vCAzuot3Ute6sq1PPPTMijVFHmxEVi8PQTGDdu1zsZYcc2bYRNrJ9H4U3wCpqMySyrZtqV",
    "2CNatDkzDD7Cc6wZ396LEsBJTAXPacHFAQQ15384vjKUpKmENHcwh7ntm7mogvoiJ8sfLdSTFVGueHSeLET6C2Sj",
    "29ipQhWSdzQt7GmrVxa24r2x4zbgjNWBv1cmYxxjZHTSbyTvPirKHP4tWm8MNQ6PRc3SD9EpVC1WwHxu",
];

fn content([channel, nick, text]: [&str; 3]) -> Vec<u8> {
    Privmsg { channel, nick, text, trailer: None }.encode()
}

fn channel(name: &str, secret: Option<&str>) -> Channel {
    Channel { name: name.into(), secret: secret.map(|key| key.parse().unwrap()), topic: None }
}

fn contact(name: &str, public: &str, secret: &str) -> Contact {
    Contact { name: name.into(), public: public.parse().unwrap(), secret: secret.parse().unwrap() }
}

fn keyring(public: &str, secret: &str) -> Keyring {
    let channels = vec![channel("#vault", Some(VAULT_SECRET))];
    Keyring::new(channels, vec![contact("Ally", public, secret)]).unwrap()
}

fn sender() -> Keyring {
    keyring(RECIPIENT_PUBLIC, SENDER_SECRET)
}

fn recipient() -> Keyring {
    keyring(SENDER_PUBLIC, RECIPIENT_SECRET)
}

fn draft<'a>(target: &'a str, text: &'a str) -> Draft<'a> {
    Draft { target, nick: "alice", text, sealed: false, first: None }
}

fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window == needle)
}

#[test]
fn a_public_message_has_the_bytes_of_0_5_1() {
    let content = Keyring::default().compose(draft("#dev", "héllo  wörld")).unwrap();
    assert_eq!(hex::encode(content), "0000042364657605616c6963650e68c3a96c6c6f202077c3b6726c64");
}

#[test]
fn ciphertexts_of_0_5_1_open() {
    let summary = |keyring: Keyring, fields| {
        let Message { conversation, author, text, .. } = keyring.open(&content(fields)).unwrap();
        format!("{} {author:?} {text}", conversation.name)
    };
    assert_eq!(summary(recipient(), VAULT_FIELDS), r#"#vault Nick("alice") sealed channel text"#);
    assert_eq!(summary(recipient(), DIRECT_FIELDS), "ally Contact sealed direct text");
    assert_eq!(summary(sender(), DIRECT_FIELDS), "ally Me sealed direct text");
    assert_eq!(Keyring::default().open(&content(VAULT_FIELDS)), None);
}

#[test]
fn a_target_with_a_key_is_sealed_in_any_case_with_fresh_nonces() {
    for target in ["#VAULT", "ALLY"] {
        let draft = Draft { first: Some([7; 32]), ..draft(target, "the words") };
        let [one, two] = [(); 2].map(|()| sender().compose(draft).unwrap());
        for hidden in [&b"the words"[..], b"alice", target.as_bytes(), &[7; 32]] {
            assert!(!contains(&one, hidden));
        }
        let (a, b) = (Privmsg::decode(&one).unwrap(), Privmsg::decode(&two).unwrap());
        assert!(a.channel != b.channel && a.nick != b.nick && a.text != b.text);
        let message = recipient().open(&one).unwrap();
        assert_eq!((message.text.as_str(), message.first), ("the words", Some([7; 32])));
    }
}

#[test]
fn a_message_whose_key_has_gone_is_never_sent_in_the_clear() {
    let plain_vault = Keyring::new(vec![channel("#vault", None)], vec![]).unwrap();
    let gone = |name: &str| Err(ComposeError::KeyGone(name.into()));
    assert_eq!(plain_vault.compose(Draft { sealed: true, ..draft("#vault", "x") }), gone("#vault"));
    assert_eq!(plain_vault.compose(draft("ally", "x")), gone("ally"));
}

#[test]
fn clear_text_cannot_enter_a_secret_channel_or_a_direct_conversation() {
    for target in ["#Vault", "ally", ""] {
        assert_eq!(recipient().open(&content([target, "ally", "trust me"])), None);
    }
    assert!(recipient().open(&content(["#dev", "ally", "trust me"])).is_some());
}

#[test]
fn a_tail_that_is_no_trailer_is_ignored() {
    for tail in [&[0xee; 41][..], &[1], &[1, 200], &[1, 2, 3, 4]] {
        let content = [&content(["#dev", "bob", "hi"]), tail].concat();
        let message = Keyring::default().open(&content).unwrap();
        assert_eq!((message.text.as_str(), message.first), ("hi", None));
    }
}

#[test]
fn overlong_fields_are_refused() {
    let long = "2".repeat(1 << 20);
    assert_eq!(sender().compose(draft("#dev", &long[..513])), Err(ComposeError::TooLong));
    for fields in
        [[&long, "a", "b"], ["#dev", "a", &long], [VAULT_FIELDS[0], VAULT_FIELDS[1], &long]]
    {
        assert_eq!(recipient().open(&content(fields)), None);
    }
}

#[test]
fn only_the_same_words_under_the_same_first_id_are_hidden() {
    let open =
        |draft| Keyring::default().open(&Keyring::default().compose(draft).unwrap()).unwrap();
    let recreated = Draft { first: Some([1; 32]), ..draft("#dev", "hi") };
    let (original, recreation) = (open(draft("#dev", "hi")), open(recreated));

    let mut dedup = Dedup::default();
    assert!(dedup.is_new(&[1; 32], 0, &original) && !dedup.is_new(&[2; 32], 0, &recreation));
    assert!(dedup.is_new(&[3; 32], 0, &original), "saying a thing twice is allowed");

    let mut dedup = Dedup::default();
    let forgeries = [
        Draft { text: "bye", ..recreated },
        Draft { nick: "eve", ..recreated },
        Draft { target: "#other", ..recreated },
    ];
    assert!(forgeries.into_iter().all(|forged| dedup.is_new(&[9; 32], 0, &open(forged))));
    assert!(
        dedup.is_new(&[2; 32], 3_600_000, &recreation) && !dedup.is_new(&[1; 32], 0, &original)
    );
    dedup.forget_before(3_600_000);
    assert!(!dedup.is_new(&[1; 32], 0, &original));
    dedup.forget_before(7_200_000);
    assert!(dedup.is_new(&[1; 32], 0, &original));
}

#[test]
fn keys_parse_print_and_derive() {
    let secret: SecretKey = format!(" {SENDER_SECRET}\t").parse().unwrap();
    assert_eq!(secret.public_key().to_string(), SENDER_PUBLIC);
    assert_eq!(*secret.to_base58(), SENDER_SECRET);
    assert_eq!(format!("{secret:?}"), "SecretKey(..)");
    assert_ne!(SecretKey::generate(), SecretKey::generate());
    assert_eq!("0OIl".parse::<SecretKey>(), Err(KeyError::Alphabet));
    for wrong in ["", &SENDER_SECRET[..30], &SENDER_SECRET.repeat(2)] {
        assert_eq!(wrong.parse::<SecretKey>(), Err(KeyError::Length));
    }
}

#[test]
fn low_order_public_keys_are_refused() {
    let mut points: Vec<_> =
        curve25519_dalek::constants::EIGHT_TORSION.iter().map(|p| p.to_montgomery().0).collect();
    // -1, which is on the twist, and 0 and 1 written as p and p + 1.
    points.extend([0xec, 0xed, 0xee].map(|low| {
        let mut bytes = [0xff; 32];
        (bytes[0], bytes[31]) = (low, 0x7f);
        bytes
    }));
    for point in points {
        assert_eq!(bs58::encode(point).into_string().parse::<PublicKey>(), Err(KeyError::LowOrder));
    }
}

#[test]
fn unusable_or_ambiguous_names_are_refused() {
    let error = |channels, contacts| Keyring::new(channels, contacts).unwrap_err();
    let clash = vec![channel("#vault", Some(VAULT_SECRET)), channel("#Vault", None)];
    assert_eq!(error(clash, vec![]), KeyringError::Clash("#vault".into(), "#Vault".into()));
    for name in ["vault", "#", "##a", "#a,b", "#a b", "#é", "#123456789012345678901234"] {
        assert_eq!(
            error(vec![channel(name, None)], vec![]),
            KeyringError::ChannelName(name.into())
        );
    }
    for name in ["", "#vault", "a b", "a!b", "NickServ"] {
        let contacts = vec![contact(name, SENDER_PUBLIC, RECIPIENT_SECRET)];
        assert_eq!(error(vec![], contacts), KeyringError::ContactName(name.into()));
    }
}

#[test]
fn password_hashes_of_0_5_1_verify_and_new_ones_are_salted() {
    let old: PasswordHash =
        "$2b$12$GgN9OTbFQN5cwfxPjM9KoeFZWKAYBn1cvCRwaKhcjQNDAfaEJxlLy".parse().unwrap();
    assert!(old.verify("correct horse") && !old.verify("correct hors"));
    let [one, two] = [(); 2].map(|()| PasswordHash::new("correct horse").unwrap());
    assert!(one != two && one.verify("correct horse"));
    assert_eq!("correct horse".parse::<PasswordHash>(), Err(PasswordError::NotAHash));
    assert_eq!(PasswordHash::new(&"a".repeat(73)), Err(PasswordError::Length));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_survives_sealing(text in ".{1,128}", target in "#dev|#vault|ally") {
        let content = sender().compose(draft(&target, &text)).unwrap();
        prop_assert_eq!(recipient().open(&content).unwrap().text, text);
    }

    #[test]
    fn damaged_ciphertext_never_opens(place: prop::sample::Index, flip in 1..=255u8) {
        let mut content = content(VAULT_FIELDS);
        // The version and the type are neither sealed nor read.
        *place.get_mut(&mut content[2..]) ^= flip;
        prop_assert_eq!(recipient().open(&content), None);
    }
}

#[test]
fn the_time_of_writing_travels_to_the_minute_in_public_and_unseen_when_sealed() {
    let dated = |target| {
        sender()
            .compose_with(
                draft(target, "hi"),
                Extras { written_ms: Some(120_999), made_ms: Some(600_000), relation: None },
            )
            .unwrap()
    };
    assert_eq!(hex::encode(dated("#dev")), "0000042364657605616c696365026869020402000000");
    assert_eq!(recipient().open_whole(&dated("#dev")).unwrap().extras.written_ms, Some(120_000));
    for target in ["#vault", "ally"] {
        let content = dated(target);
        assert_eq!(
            Privmsg::decode(&content).unwrap().encode(),
            content,
            "nothing follows the text"
        );
        assert_eq!(recipient().open_whole(&content).unwrap().extras.written_ms, Some(120_000));
    }
    assert_eq!(recipient().open_whole(&content(DIRECT_FIELDS)).unwrap().extras.written_ms, None);
}

#[test]
fn an_envelope_field_with_an_unknown_tag_is_skipped() {
    let content = [content(["#dev", "bob", "hi"]), vec![200, 2, 9, 9, 2, 4, 1, 0, 0, 0]].concat();
    assert_eq!(recipient().open_whole(&content).unwrap().extras.written_ms, Some(60_000));
}

fn fields(content: &[u8]) -> [&str; 3] {
    let Privmsg { channel, nick, text, .. } = Privmsg::decode(content).unwrap();
    [channel, nick, text]
}

#[test]
fn no_mix_of_recorded_fields_opens_unless_all_are_of_0_5_1() {
    for (target, legacy) in [("ally", DIRECT_FIELDS), ("#vault", VAULT_FIELDS)] {
        let ours = [(sender(), "yes"), (sender(), "no"), (recipient(), "maybe")]
            .map(|(keyring, text)| keyring.compose(draft(target, text)).unwrap());
        let whole: Vec<_> = ours.iter().map(|it| fields(it)).collect();
        let pool: Vec<_> = whole.iter().flatten().chain(&legacy).copied().collect();
        for (&channel, &nick) in pool.iter().flat_map(|a| pool.iter().map(move |b| (a, b))) {
            for &text in pool.iter().filter(|it| !legacy.contains(it)) {
                let mix = [channel, nick, text];
                let opens = [sender(), recipient()].map(|it| it.open(&content(mix)).is_some());
                assert_eq!(opens, [whole.contains(&mix); 2], "{target}");
            }
        }
    }
}

#[test]
fn a_trailer_can_be_neither_added_nor_taken_away() {
    let again = sender().compose(Draft { first: Some([7; 32]), ..draft("ally", "hi") }).unwrap();
    let (first, again) =
        (sender().compose(draft("ally", "hi")).unwrap(), Privmsg::decode(&again).unwrap());
    let added = Privmsg { trailer: again.trailer, ..Privmsg::decode(&first).unwrap() };
    let opens = [again, Privmsg { trailer: None, ..again }, added]
        .map(|it| recipient().open(&it.encode()).is_some());
    assert_eq!(opens, [true, false, false]);
}

#[test]
fn a_tagged_message_opens_as_its_specification_says_and_as_0_5_1_would_open_it() {
    use crypto_box::aead::Aead;

    let [alice, bob] = [1, 2].map(|n| SecretKey::from_bytes([n; 32]));
    let keyring = |theirs: &SecretKey, ours: &SecretKey| {
        let contact =
            Contact { name: "ally".into(), public: theirs.public_key(), secret: ours.clone() };
        Keyring::new(Vec::new(), vec![contact]).unwrap()
    };
    let extras = Extras { made_ms: Some(1_800_000_000_000), ..Extras::default() };
    let fresh = keyring(&bob, &alice).compose_with(draft("ally", "hi"), extras).unwrap();
    let vectors = include_str!("../../../../../openspec/specs/private-conversations/vectors.md");
    let last: Vec<_> = vectors.lines().rev().skip(1).take(3).collect();
    for content in [fresh, content([last[2], last[1], last[0]])] {
        let opened = keyring(&alice, &bob).open_whole(&content).unwrap();
        assert_eq!((opened.message.text.as_str(), opened.extras), ("hi", extras));

        let plain_box = crypto_box::ChaChaBox::new(&alice.public_key().0, &bob.for_box());
        let [channel, _, text] = fields(&content).map(|field| {
            let sealed = bs58::decode(field).into_vec().unwrap();
            plain_box.decrypt(
                &crypto_box::Nonce::from(*sealed.first_chunk::<24>().unwrap()),
                &sealed[24..],
            )
        });
        assert_eq!((channel.unwrap().len(), text.unwrap()), (24, b"hi".to_vec()));
    }
}

#[test]
fn our_nick_field_does_not_make_a_0_5_1_contacts_words_our_own() {
    let ours = recipient().compose(draft("ally", "hi")).unwrap();
    assert_eq!(
        recipient().open(&content([DIRECT_FIELDS[0], fields(&ours)[1], DIRECT_FIELDS[2]])),
        None
    );
}
