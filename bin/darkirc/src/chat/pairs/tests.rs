//! Two pairs, with the test as the network.

#![allow(clippy::arithmetic_side_effects)]

use std::sync::Arc;

use darkirc_core::event_graph::{EventId, SLOT_MS, Slot};
use darkirc_core::kvdb::{Batch, MemoryStore, Store, StorePtr};
use proptest::prelude::*;
use vodozemac::olm::OlmMessage;

use super::letter::Letter;
use super::packet::{Packet, Payload};
use super::runs::Runs;
use super::*;
use crate::chat::invite::{ChannelGrant, Grant, Invite, WordError};
use crate::chat::{Privmsg, SecretKey, verification};
use crate::delivery::{Fingerprint, Parent, Relation, RelationKind};

const VECTORS: &str =
    include_str!("../../../../../openspec/specs/private-conversations/vectors.md");
const NOW_MS: u64 = 1_800_000_000_000;
const DAY_MS: u64 = 24 * SLOT_MS;

/// An event's content and timestamp.
type Sent = (Vec<u8>, u64);

struct Side {
    store: Arc<MemoryStore>,
    pairs: Pairs,
    id: Fingerprint,
    now_ms: u64,
}

impl Side {
    fn new(pair: &Pair) -> Self {
        let store = MemoryStore::new();
        let pairs = Pairs::open(&(store.clone() as StorePtr)).unwrap();
        Self { id: pairs.add(pair).unwrap(), store, pairs, now_ms: NOW_MS }
    }

    fn guest_of(&self) -> Self {
        let Standing::Invited { word, .. } = self.pairs.get(self.id).unwrap().standing else {
            panic!("it has been accepted")
        };
        Self::new(&Pair::accept("alice", "bob", &Invite::parse(&word).unwrap()).unwrap())
    }

    /// All that it has on disk, as a backup or a thief would take it.
    fn copy(&self) -> Self {
        let store = MemoryStore::new();
        for (key, value) in self.store.scan("darkirc_pairs", &[], 9).unwrap() {
            store.write("darkirc_pairs", Batch::default().put(key, value)).unwrap();
        }
        Self { pairs: Pairs::open(&(store.clone() as StorePtr)).unwrap(), store, ..*self }
    }

    /// As `darkirc restore` leaves it.
    fn restored(self) -> Self {
        self.store.write("darkirc_meta", Batch::default().put("restored_from", vec![])).unwrap();
        Self { pairs: Pairs::open(&(self.store.clone() as StorePtr)).unwrap(), ..self }
    }

    /// The ratchet key and the place in its chain, which name the key of a packet of this side's.
    fn message_key(&self, (content, _): &Sent) -> ([u8; 32], u64) {
        let pair = self.pairs.get(self.id).unwrap();
        let shared = crate::chat::sealing::Sealer::new(&pair.theirs().unwrap(), &pair.secret());
        let message = match packet::Sealed::of(content).unwrap().open(&shared).unwrap().0.payload {
            Payload::Olm(OlmMessage::Normal(message)) => message,
            Payload::Olm(OlmMessage::PreKey(first)) => first.message().clone(),
            Payload::Refused(_) => panic!("it is no message"),
        };
        (message.ratchet_key().to_bytes(), message.chain_index())
    }

    fn write(&self, body: Body, token: Option<u64>) -> Sent {
        (self.pairs.write(self.id, body, token, self.now_ms).unwrap().unwrap(), self.now_ms)
    }

    fn say(&self, text: &str, token: u64) -> Sent {
        self.write(words(text, None), Some(token))
    }

    fn hear(&self, sent: &Sent) -> Received {
        self.hear_as(sent, true)
    }

    fn hear_as(&self, (content, stamp_ms): &Sent, is_news: bool) -> Received {
        let Some(incoming) = self.pairs.recognise(content) else { return Received::default() };
        let sighting = Sighting::new(Slot::at(*stamp_ms), EventId(rand::random()), *stamp_ms);
        let reading = self.pairs.read(&incoming, sighting, self.now_ms).unwrap();
        reading.finish(is_news, |change| self.store.commit(change).map(drop)).unwrap().1
    }

    fn read(&self, sent: &Sent) -> Option<String> {
        match self.hear(sent).body? {
            Body::Text { text, .. } => Some(text),
            _ => None,
        }
    }

    fn chores(&self, has_spread: bool) -> Chores {
        self.pairs.edit(self.id, |pair| pair.poll(|_| Some(has_spread), self.now_ms, 0)).unwrap().0
    }

    fn answer(&self) -> Option<Sent> {
        self.chores(true).must_write.then(|| self.write(Body::Nothing, None))
    }
}

fn words(text: &str, relation: Option<Relation>) -> Body {
    Body::Text { first: None, written_ms: NOW_MS, relation, text: text.into() }
}

fn inviter() -> Side {
    Side::new(&Pair::invite("bob", "alice", NOW_MS).unwrap())
}

fn ready() -> (Side, Side) {
    let alice = inviter();
    let bob = alice.guest_of();
    assert_eq!(alice.hear(&bob.answer().unwrap()).news, [News::Ready]);
    assert_eq!(bob.hear(&alice.answer().unwrap()).news, [News::Ready]);
    assert!(alice.answer().is_none() && bob.answer().is_none());
    (alice, bob)
}

/// Passes answers to and fro until neither has one, and tells who is to send their messages again.
fn settle(sides: [&Side; 2]) -> [bool; 2] {
    let mut must_resend = [false; 2];
    for _ in 0..6 {
        let chores = sides.map(|side| side.chores(true));
        let answers =
            [0, 1].map(|n| chores[n].must_write.then(|| sides[n].write(Body::Nothing, None)));
        for n in 0..2 {
            must_resend[n] |= chores[n].must_resend;
            answers[n].iter().for_each(|sent| drop(sides[1 - n].hear(sent)));
        }
        if answers.iter().all(Option::is_none) {
            return must_resend;
        }
    }
    panic!("they go on answering each other")
}

#[test]
fn todays_keys_do_not_open_yesterdays_traffic() {
    let alice = inviter();
    let bob = alice.guest_of();
    let mut captured = Vec::new();
    for n in 0..6 {
        // The first is sent before the inviter has answered.
        let (author, reader) = if n % 3 == 0 { (&bob, &alice) } else { (&alice, &bob) };
        let sent = author.say("secret", n);
        assert!(reader.copy().read(&sent).is_some(), "the keys of its time open it");
        reader.hear(&sent);
        captured.push(sent);
    }
    for side in [&alice, &bob] {
        let stolen = side.pairs.get(side.id).unwrap();
        for (content, _) in &captured {
            // A thief skips the checks for copies, and has both sides' lasting keys.
            let shared =
                crate::chat::sealing::Sealer::new(&stolen.theirs().unwrap(), &stolen.secret());
            let (packet, _) = packet::Sealed::of(content).unwrap().open(&shared).unwrap();
            let Payload::Olm(message) = packet.payload else { panic!("it is no message") };
            assert!(stolen.sessions.clone().decrypt(&message, packet.epoch).is_none());
        }
    }
}

#[test]
fn a_relay_cannot_tell_texts_receipts_and_key_changes_apart() {
    let alice = inviter();
    let bob = alice.guest_of();
    let greeting = bob.say(&"x".repeat(140), 1);
    alice.hear(&greeting);
    let channel = format!("#{}", "c".repeat(23));
    let secret =
        NewSecret { channel, secret: [1; 32], rotated_ms: NOW_MS, replaces: vec![[2; 16]; 4] };
    let guest = SecretKey::generate().public_key().to_bytes();
    let again =
        Body::Text { first: Some([3; 32]), written_ms: 1, relation: None, text: "again".into() };
    let contents = [
        greeting.0,
        alice.answer().unwrap().0,
        alice.say("hi", 1).0,
        alice.write(again, Some(1)).0,
        bob.write(Body::Secret(secret), Some(2)).0,
        alice.pairs.refuse(alice.id, guest, Refusal::Used, NOW_MS).unwrap(),
    ];
    let shape = |content: &Vec<u8>| {
        let fields = Privmsg::decode(content).unwrap();
        assert!(
            fields.trailer.is_none() && fields.encode() == *content,
            "nothing follows the text"
        );
        [fields.channel, fields.nick, fields.text]
            .map(|it| bs58::decode(it).into_vec().unwrap().len())
    };
    assert_eq!(contents.each_ref().map(shape), [[64, 64, 552]; 6]);
    assert_eq!(shape(&bob.say(&"x".repeat(512), 3).0), [64, 64, 1064]);
}

#[test]
fn a_message_is_read_once_through_loss_reordering_copies_and_reflection() {
    let (alice, bob) = ready();
    let [_lost, second, third] = [1, 2, 3].map(|n| alice.say(&n.to_string(), n));
    let in_another_event = (second.0.clone(), NOW_MS + 1);
    let heard =
        [&third, &in_another_event, &second, &second, &alice.say("2", 2), &alice.say("1", 1)];
    assert_eq!(heard.map(|sent| bob.read(sent).unwrap_or_default()), ["3", "", "2", "", "", "1"]);
    assert_eq!(alice.read(&third), None);
    assert!(alice.answer().is_none());
    assert_eq!(alice.hear(&bob.answer().unwrap()).receipts, [(1, 3)]);
}

#[test]
fn only_a_text_that_is_shown_and_has_spread_draws_a_prompt_receipt() {
    let (alice, mut bob) = ready();
    let first = alice.say("hello", 1);
    bob.hear(&first);
    assert!(!bob.chores(false).must_write);
    assert_eq!(alice.hear(&bob.say("meanwhile", 7)).receipts, []);
    let receipt = bob.answer().unwrap();
    alice.answer().unwrap();
    alice.hear(&receipt);
    assert!(alice.answer().is_none(), "a receipt has none");

    let reaction = Relation { kind: RelationKind::React, parent: Parent::Event([1; 9]) };
    let unknown = alice.write(Body::Nothing, Some(4));
    for sent in
        [first, alice.write(words("+", Some(reaction)), Some(2)), alice.say("\n", 3), unknown]
    {
        bob.hear(&sent);
        assert!(bob.answer().is_none());
    }
    bob.hear(&alice.say("hello", 1));
    bob.hear_as(&alice.say("hello", 9), false);
    assert!(bob.answer().is_none(), "a repeat waits, under any token");
    bob.now_ms += DAY_MS;
    assert!(bob.answer().is_some() && bob.answer().is_none());
}

#[test]
fn a_receipt_waits_at_random_up_to_the_delay() {
    let delays = [(); 12].map(|()| {
        let (alice, bob) = ready();
        bob.hear(&alice.say("hello", 1));
        let mut pair = bob.pairs.get(bob.id).unwrap();
        pair.poll(|_| Some(true), NOW_MS, 30_000);
        pair.wake_ms() - NOW_MS
    });
    assert!(delays.iter().all(|&ms| ms <= 30_000) && delays.iter().any(|&ms| ms != delays[0]));
}

#[test]
fn with_receipts_off_nothing_answers_a_text() {
    let (alice, bob) = ready();
    bob.pairs.edit(bob.id, |pair| pair.switch_receipts(false, NOW_MS)).unwrap();
    assert_eq!(alice.hear(&bob.answer().unwrap()).news, [News::Receipts(false)]);
    assert!(alice.chores(true).must_resend, "what he lacks goes once more");
    assert!(bob.read(&alice.say("hello", 1)).is_some() && bob.answer().is_none());
    assert_eq!(alice.hear(&bob.say("hi", 1)).receipts, []);
}

#[test]
fn the_session_heals_whoever_restores_a_backup_and_whoever_then_writes() {
    for (restored, first) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let mut sides = <[Side; 2]>::from(ready());
        let backup = sides[restored].copy();
        for n in 0..6 {
            assert!(sides[n % 2].read(&sides[1 - n % 2].say("before", n as u64)).is_some());
        }
        settle(sides.each_ref());
        sides[restored] = backup;
        let mut renewals = 0;
        for (token, author) in (100..104).zip([first, 1 - first].into_iter().cycle()) {
            let say = || sides[1 - author].hear(&sides[author].say("after", token));
            let Received { body: None, news, .. } = say() else { continue };
            assert_eq!(news, [News::Renewing]);
            assert!(settle(sides.each_ref())[author] && say().body.is_some());
            renewals += 1;
        }
        assert_eq!(renewals, 1);
    }
}

#[test]
fn a_restored_pair_uses_no_message_key_again_and_recovers() {
    for (restored, has_moved_on) in [(0, false), (0, true), (1, false), (1, true)] {
        let mut sides = <[Side; 2]>::from(ready());
        sides.rotate_left(restored);
        let [ours, theirs] = sides;
        theirs.hear(&ours.say("before", 1));
        let backup = ours.copy();
        let since = ours.say("since", 2);
        if has_moved_on {
            theirs.hear(&since);
            settle([&ours, &theirs]);
        }
        let under_way = theirs.say("under way", 3);
        // Two starts fail before one gets through.
        let ours = backup.restored().restored().restored();
        assert!(ours.read(&under_way).is_some());
        let after = ours.say("after", 4);
        assert_ne!(ours.message_key(&after), ours.message_key(&since));
        theirs.hear(&after);
        assert!(settle([&ours, &theirs])[0], "what has no receipt goes again");
        assert!(theirs.read(&ours.say("after", 4)).is_some());
        assert!(ours.read(&theirs.say("answer", 5)).is_some());
    }
}

#[test]
fn a_restored_guest_uses_no_message_key_again_and_is_let_in() {
    for was_let_in in [false, true] {
        let alice = inviter();
        let bob = alice.guest_of();
        let (backup, since) = (bob.copy(), bob.say("since", 1));
        if was_let_in {
            alice.hear(&since);
        }
        let bob = backup.restored();
        let after = bob.say("after", 2);
        assert_ne!(bob.message_key(&after), bob.message_key(&since));
        assert_eq!(alice.read(&after).is_none(), was_let_in);
        settle([&alice, &bob]);
        assert!(
            alice.read(&bob.say("one", 3)).is_some() && bob.read(&alice.say("two", 3)).is_some()
        );
    }
}

#[test]
fn two_who_both_restore_end_in_one_session() {
    let [alice, bob] = <[Side; 2]>::from(ready()).map(Side::restored);
    let sent = [alice.say("one", 1), bob.say("two", 1)];
    bob.hear(&sent[0]);
    alice.hear(&sent[1]);
    assert_eq!(settle([&alice, &bob]), [true; 2]);
    assert!(bob.read(&alice.say("one", 1)).is_some() && alice.read(&bob.say("two", 1)).is_some());
}

#[test]
fn two_renewals_that_cross_end_in_one_session() {
    let (alice, bob) = ready();
    let (old_alice, old_bob) = (alice.copy(), bob.copy());
    let sent = [(&alice, &bob), (&bob, &alice)].map(|(author, reader)| {
        (0..3).for_each(|n| drop(author.hear(&reader.say("turn", n))));
        (0..3).for_each(|n| drop(reader.hear(&author.say("turn", n))));
        author.say("unreadable", 50)
    });
    let (alice, bob) = (old_alice, old_bob);
    bob.hear(&sent[0]);
    alice.hear(&sent[1]);
    assert_eq!(settle([&alice, &bob]), [true; 2]);
    assert!(bob.read(&alice.say("one", 60)).is_some() && alice.read(&bob.say("two", 60)).is_some());
}

#[test]
fn an_invite_works_once_and_not_long_after_it_has_expired() {
    let mut alice = inviter();
    let (bob, carol, mut late) = (alice.guest_of(), alice.guest_of(), alice.copy());
    late.now_ms += 15 * DAY_MS;
    alice.now_ms += 13 * DAY_MS;
    assert!(alice.read(&bob.say("first", 1)).is_some());
    for (inviter, why) in [(&alice, Refusal::Used), (&late, Refusal::Expired)] {
        let received = inviter.hear(&carol.say("let me in", 1));
        assert!(received.body.is_none() && received.news == [News::TurnedAway(why)]);
        let (guest, why) = inviter.chores(true).refusals[0];
        let refusal = (inviter.pairs.refuse(inviter.id, guest, why, NOW_MS).unwrap(), NOW_MS);
        assert_eq!(
            [&bob, &carol].map(|it| it.hear(&refusal).news),
            [vec![], vec![News::Refused(why)]]
        );
    }
    (0..20).for_each(|_| drop(alice.hear(&carol.say("again", 1))));
    assert_eq!(alice.chores(true).refusals.len(), 2);
}

#[test]
fn what_a_contact_can_make_a_pair_keep_is_bounded() {
    let mut runs = Runs::default();
    (0..1000).for_each(|n| runs.insert(2 * n));
    assert_eq!((0..2000).filter(|&token| runs.contains(token)).count(), 256);

    let (alice, bob) = ready();
    let size = || bob.store.scan("darkirc_pairs", &[], 1).unwrap()[0].1.len();
    let first = alice.say("x", 1);
    bob.hear(&first);
    let sizes = [0, 600].map(|start| {
        (start..start + 600).for_each(|n| drop(bob.hear(&alice.say("x", (1 << 40) + 2 * n))));
        size()
    });
    assert!(sizes[1] < sizes[0] + 200, "{sizes:?}");
    assert_eq!(bob.hear(&first).news, [], "a copy of a forgotten packet asks for no renewal");
}

#[test]
fn a_guest_is_let_in_however_many_of_their_packets_were_lost() {
    let alice = inviter();
    let bob = alice.guest_of();
    let mut pair = bob.pairs.get(bob.id).unwrap();
    (0..2100).for_each(|_| drop(pair.sessions.encrypt(b"lost")));
    bob.pairs.edit(bob.id, |stored| *stored = pair).unwrap();
    assert!(alice.read(&bob.say("at last", 1)).is_some());
    assert!(bob.read(&alice.say("welcome", 1)).is_some());
}

#[track_caller]
fn assert_is_vector(found: &str) {
    assert!(VECTORS.replace(' ', "").lines().any(|line| line == found.replace(' ', "")), "{found}");
}

#[test]
fn the_formats_have_the_bytes_of_their_specification() {
    let [alice, bob] = [1, 2].map(|n| SecretKey::from_bytes([n; 32]).public_key());
    for grant in [
        Grant::Contact { public: alice.clone(), offer: [3; 64] },
        Grant::Channel(ChannelGrant { name: "#plans".into(), secret: [4; 32], rotated_ms: 9 }),
    ] {
        let invite = Invite::new(grant, NOW_MS);
        assert_is_vector(&invite.word());
        assert!(Invite::parse(&format!("<{}>.", invite.word().to_uppercase())) == Ok(invite));
    }
    assert_is_vector(&verification::code(&alice, &bob));
    assert_is_vector(&verification::code(&bob, &alice));

    let relation = Some(Relation { kind: RelationKind::Reply, parent: Parent::Event([5; 9]) });
    let secret =
        NewSecret { channel: "#a".into(), secret: [4; 32], rotated_ms: 9, replaces: vec![[6; 16]] };
    for (token, body) in
        [(None, Body::Nothing), (Some(8), words("hi", relation)), (Some(8), Body::Secret(secret))]
    {
        let letter = Letter { gives_receipts: true, receipts: vec![(1, 2)], token, body };
        assert_is_vector(&hex::encode(letter.encode()));
        assert!(Letter::decode(&letter.encode()) == Ok(letter));
    }
    let payload = Payload::Refused(Refusal::Expired);
    let packet =
        Packet { is_from_inviter: true, made_ms: NOW_MS, epoch: 2, offer: Some([3; 64]), payload };
    assert_is_vector(hex::encode(packet.encode()).trim_end_matches("00"));
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_invite_with_any_slip_is_damaged(place in 8..176usize, other in "[a-z0-9é]{0,2}") {
        let public = SecretKey::from_bytes([1; 32]).public_key();
        let word = Invite::new(Grant::Contact { public, offer: [3; 64] }, NOW_MS).word();
        let mut slipped = word.clone();
        slipped.replace_range(place..=place, &other);
        prop_assume!(slipped != word);
        prop_assert!(Invite::parse(&slipped) == Err(WordError::Damaged));
    }

    #[test]
    fn no_bytes_upset_a_decoder(bytes in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..200)) {
        super::fuzzing::fuzz_private(&bytes);
    }
}
