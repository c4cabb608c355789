//! What the most verbose log and the outbound tree must never hold. `make security-review` runs it.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use darkirc::chat::SecretKey;
use darkirc::delivery::{Record, TREE};
use darkirc_core::kvdb::{SledStore, StoreError, StorePtr};
use darkirc_core::rln::Identity;

use crate::support::*;

const PASSWORD: &str = "purple-otter-password";
const WRONG_PASSWORD: &str = "mistyped-otter-password";
const PLAINTEXT: &str = "zebra-whisper";

/// Lower-case words that show a line to be about receipts.
const RECEIPT_WORDS: [&str; 9] =
    ["deliver", "receipt", "status", "has {", "nack", "witness", "holder", "held by", "pending"];

/// The ways in which a log statement could print `bytes`.
fn spellings(bytes: &[u8]) -> [String; 5] {
    let list = format!("{bytes:?}").trim_matches(['[', ']']).to_owned();
    let text = String::from_utf8_lossy(bytes).into_owned();
    [
        text,
        list,
        hex::encode(bytes),
        bs58::encode(bytes).into_string(),
        BASE64_STANDARD.encode(bytes),
    ]
}

fn log_in(node: &Node, nick: &str) -> Irc {
    let irc = Irc::connect(node.irc_port.number());
    irc.send(format!("PASS {PASSWORD}\r\nNICK {nick}\r\nUSER {nick} 0 * :{nick}"));
    irc.expect(" 001 ");
    irc.join("#vault")
}

#[test]
fn a_verbose_run_logs_no_secret_and_stores_no_peer_address() {
    let [vault, alices, bobs] = [(); 3].map(|()| SecretKey::generate());
    let (identity, members) = (Identity::generate(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&members, identity.commitment().to_string()).unwrap();
    let hash = bcrypt::hash(PASSWORD, 4).unwrap();
    let config = |ours: &SecretKey, theirs: &SecretKey| {
        let (vault, ours, theirs) = (vault.to_base58(), ours.to_base58(), theirs.public_key());
        Config::with(format!(
            "password = {hash:?}
             rln_enabled = true
             rln.members = {:?}
             net.magic_bytes = [1, 2, 3, 4]
             delivery.retry_secs = 1
             channel.'#vault'.secret = '{}'
             contact.ally = {{ dm_chacha_public = '{theirs}', my_dm_chacha_secret = '{}' }}",
            members.path(),
            *vault,
            *ours
        ))
        .args(&["-vvvv"])
    };

    // Messages that wait for a peer, a restart, receipts, a wrong password and two reloads.
    let mut receiver = Node::new(config(&bobs, &alices));
    let mut sender = Node::spawn(config(&alices, &bobs).peer(&receiver));
    let alice = log_in(&sender, "alice");
    alice.send(format!("PRIVMSG NickServ :IMPORT main {}", *identity.to_secret_text()));
    alice.send(format!("PRIVMSG #vault :{PLAINTEXT} one\r\nPRIVMSG ally :{PLAINTEXT} two"));
    wait_until("both are pending", || sender.delivery_states() == ["pending"; 2]);
    sender.restart();
    receiver.start();
    let bob = log_in(&receiver, "bob");
    bob.expect(&format!("{PLAINTEXT} one"));
    bob.expect(&format!("{PLAINTEXT} two"));
    wait_until("both are delivered", || !sender.delivery_states().contains(&"pending".into()));
    let intruder = Irc::connect(sender.irc_port.number());
    let sasl = BASE64_STANDARD.encode(format!("\0eve\0{WRONG_PASSWORD}"));
    intruder.send(format!("CAP REQ :sasl\r\nAUTHENTICATE PLAIN\r\nAUTHENTICATE {sasl}"));
    intruder.expect(" 904 ");
    sender.signal("HUP");
    sender.expect_log("Reloaded");
    std::fs::write(sender.config_path(), format!("secret = {}", *vault.to_base58())).unwrap();
    sender.signal("HUP");
    sender.expect_log("Keeping the old config");
    let records = sender.rpc("delivery.list");
    assert!(sender.terminate().success() && receiver.terminate().success());

    let log = sender.log() + &receiver.log();
    assert!(log.contains("DEBUG"), "the log is not verbose");
    let mut leaks = BTreeSet::new();
    let rln_secret = identity.to_secret_text().trim_start_matches("rln-secret-").to_owned();
    let keys = [vault, alices, bobs].map(|key| key.to_base58().to_string());
    let keys = keys
        .iter()
        .chain([&rln_secret])
        .map(|key| ("a key", bs58::decode(key).into_vec().unwrap()));
    let passwords =
        [PASSWORD, WRONG_PASSWORD, &sasl, &hash].map(|text| ("the password", text.into()));
    for (what, secret) in keys.chain(passwords).chain([("plaintext", PLAINTEXT.into())]) {
        leaks.extend(spellings(&secret).iter().any(|form| log.contains(form)).then_some(what));
    }

    let ids =
        records.as_array().unwrap().iter().map(|record| &record["event_id"].as_str().unwrap()[..8]);
    let receipt_words: Vec<_> = ids.chain(RECEIPT_WORDS).collect();
    for line in log.to_lowercase().lines() {
        // A channel's number is as good as its address, since other lines could tie the two.
        let has_peer =
            ["127.0.0.1", "peer #", "peerid", "channel("].iter().any(|word| line.contains(word));
        if has_peer && receipt_words.iter().any(|word| line.contains(word)) {
            leaks.insert("a peer with receipt state");
        }
    }

    let store: StorePtr = SledStore::open(&sender.home().join("db"), 1 << 20).unwrap();
    let mut stored = 0;
    let inspect = |key: &[u8], value: &[u8]| {
        Record::decode(value).unwrap();
        let bytes = [key, value].concat();
        let holds = |part: &[u8]| bytes.windows(part.len()).any(|window| window == part);
        if holds(b"127.0.0.1") || holds(b"tcp://") || holds(&[127, 0, 0, 1]) {
            leaks.insert("an address in the outbound tree");
        }
        stored += 1;
        Ok::<_, StoreError>(())
    };
    store.for_each(TREE, inspect).unwrap();
    assert!(stored >= 2);
    assert!(
        leaks.is_empty(),
        "{:#?}",
        leaks.iter().map(|what| format!("leak: {what}")).collect::<Vec<_>>()
    );
}
