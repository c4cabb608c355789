//! `darkirc backup` and `darkirc restore`.

use std::fs;
use std::io::{Read, Write};
use std::iter::once;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use darkirc::chat::SecretKey;
use darkirc_core::rln::Identity;

use crate::support::{BINARY, Config, Irc, Node, Terminal, wait_until};

const WORDS: &str = "correct horse";

/// What a command prints, or its error. It runs in the node's home, where `words` has the passphrase.
fn run(node: &Node, line: &str) -> Result<String, String> {
    fs::write(node.home().join("words"), format!("\u{feff}{WORDS}\r\n")).unwrap();
    let output = node.command().args(line.split(' ')).current_dir(node.home()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[track_caller]
fn back_up(node: &Node) {
    run(node, "backup file --passphrase-file words").unwrap();
}

fn restore(node: &Node) -> Result<String, String> {
    run(node, "restore file --passphrase-file words")
}

#[track_caller]
fn lose_and_restore(node: &mut Node) -> String {
    node.kill();
    fs::remove_dir_all(node.home().join("db")).unwrap();
    restore(node).unwrap()
}

#[track_caller]
fn assert_says(outcome: Result<String, String>, text: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.contains(text)), "{outcome:?}");
}

#[track_caller]
fn say(irc: &Irc, channel: &str, text: &str) {
    irc.send(format!("PRIVMSG {channel} :{text}"));
    irc.expect(&format!("PRIVMSG {channel} :{text}"));
}

fn names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

/// An age file that is quick to open.
fn encrypt(plain: &[u8]) -> Vec<u8> {
    let mut recipient = age::scrypt::Recipient::new(WORDS.into());
    recipient.set_work_factor(10);
    let encryptor = age::Encryptor::with_recipients(once(&recipient as _)).unwrap();
    let mut output = encryptor.wrap_output(Vec::new()).unwrap();
    output.write_all(plain).unwrap();
    output.finish().unwrap()
}

/// Makes the node's backup quick to open, and returns what is in it.
fn cheapen(node: &Node) -> Vec<u8> {
    let (file, mut plain) = (fs::read(node.home().join("file")).unwrap(), Vec::new());
    let identity = age::scrypt::Identity::new(WORDS.into());
    let input = age::Decryptor::new(file.as_slice()).unwrap().decrypt(once(&identity as _));
    input.unwrap().read_to_end(&mut plain).unwrap();
    fs::write(node.home().join("file"), encrypt(&plain)).unwrap();
    plain
}

#[test]
fn unsent_messages_come_back_and_only_a_public_one_leaves_unasked() {
    let vault = format!("channel.\"#vault\".secret = \"{}\"", *SecretKey::generate().to_base58());
    let mut node = Node::spawn(Config::with(&vault));
    let alice = node.irc_with_caps("alice", "echo-message").join("#dev").join("#vault");
    say(&alice, "#dev", "quartz");
    say(&alice, "#vault", "granite");
    back_up(&node);
    assert_eq!(mode(&node.home().join("file")), 0o600);
    assert_says(restore(&node), "overwrites no datastore");
    say(&alice, "#dev", "too late");
    assert!(lose_and_restore(&mut node).contains("may have been rotated"));

    let reader = Node::spawn(Config::with(&vault));
    let bob = reader.irc("bob").join("#dev").join("#vault");
    node.config.peers.push(reader.url());
    node.start();
    bob.expect("PRIVMSG #dev :quartz");
    let alice = node.irc_with_caps("alice", "echo-message").join("#dev").join("#vault");
    alice.expect("restored from a backup");
    alice.expect("Failed: \"granite\" (it comes from a backup");
    node.irc("carol").join("#dev").expect("PRIVMSG #dev :quartz");
    alice.send("PRIVMSG #vault :basalt");
    alice.expect("may have lost a newer secret");
    alice.send("PRIVMSG #dev :marble");
    bob.expect("PRIVMSG #dev :marble");
    assert!(bob.seen("PRIVMSG #vault").is_empty() && bob.seen("too late").is_empty());
    assert!(node.rpc("node.status")["trouble"].is_null());
    alice.send("PRIVMSG DeliveryServ :RETRY ALL");
    bob.expect("PRIVMSG #vault :granite");
}

#[test]
fn another_config_must_keep_the_network_and_a_secret_that_is_put_back_is_in_doubt() {
    let magic = "net.magic_bytes = [1, 2, 3, 4]\ndelivery.send = 'strict'";
    let secret = SecretKey::generate().to_base58();
    let both = format!("{magic}\nchannel.\"#vault\".secret = \"{}\"", *secret);
    let mut node = Node::spawn(Config::with(&both));
    back_up(&node);
    cheapen(&node);
    node.kill();
    fs::remove_dir_all(node.home().join("db")).unwrap();
    for other in ["", "net.magic_bytes = [4, 3, 2, 1]"] {
        node.config.toml = other.into();
        node.write_config();
        assert_says(restore(&node), "net.magic_bytes: the backup's config has [1, 2, 3, 4]");
    }
    node.config.toml = magic.replace("strict", "flood");
    node.write_config();
    assert_says(restore(&node), "delivery.send: the backup's config has \"strict\"");
    node.config.toml = magic.into();
    node.write_config();
    restore(&node).unwrap();
    node.start();
    node.expect_log("restored from a backup");
    node.terminate();
    node.config.toml = both;
    node.start();
    let alice = node.irc("alice").join("#vault");
    alice.send("PRIVMSG #vault :basalt");
    alice.expect("may have lost a newer secret");
}

#[test]
fn a_channel_that_became_secret_since_is_not_written_to_in_the_clear() {
    let mut node = Node::spawn(Config::default());
    let alice = node.irc("alice");
    alice.send("PRIVMSG KeyServ :INVITE #plans");
    alice.expect("JOIN #plans");
    back_up(&node);
    alice.send("PRIVMSG KeyServ :INVITE #later");
    alice.expect("JOIN #later");
    lose_and_restore(&mut node);
    node.start();
    let alice = node.irc_with_caps("alice", "echo-message").join("#later");
    alice.send("PRIVMSG #later :quartz");
    alice.expect("Not sent");
    assert_eq!(node.delivery_states(), [""; 0]);
    alice.send("PART #later\r\nJOIN #later");
    say(&alice, "#later", "granite");
}

#[test]
fn an_invited_contact_recovers_and_what_was_delivered_since_is_shown_once() {
    let config = Config::with("chat.receipt_delay_secs = 0");
    let mut there = Node::spawn(config.clone());
    let mut here = Node::spawn(config.peer(&there));
    let (alice, bob) = (here.irc_with_caps("alice", "echo-message").join("#dev"), there.irc("bob"));
    alice.send("PRIVMSG KeyServ :INVITE bob");
    let line = alice.expect("darkirc1");
    let word = line.split([' ', ':']).find(|word| word.starts_with("darkirc1")).unwrap();
    bob.send(format!("PRIVMSG KeyServ :ACCEPT {word} alice"));
    bob.expect("is ready");
    there.terminate();
    say(&alice, "#dev", "quartz");
    say(&alice, "bob", "granite");
    back_up(&here);
    there.start();
    here.restart();
    let bob = there.irc("bob").join("#dev");
    bob.expect(":quartz");
    bob.expect(":granite");
    say(&here.irc_with_caps("alice", "echo-message"), "bob", "since");
    bob.expect(":since");

    lose_and_restore(&mut here);
    here.start();
    let alice = here.irc("alice").join("#dev");
    alice.send("PRIVMSG bob :after\r\nPRIVMSG #dev :marble");
    bob.expect(":after");
    bob.expect(":marble");
    bob.send("PRIVMSG alice :welcome back");
    alice.expect(":welcome back");
    assert_eq!([":quartz", ":granite", ":after"].map(|text| bob.seen(text).len()), [1; 3]);
}

#[test]
fn no_slot_is_used_after_a_restore_even_by_an_identity_that_had_used_none() {
    let (identity, members) = (Identity::generate(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&members, identity.commitment().to_string()).unwrap();
    let limited = format!(
        "rln_enabled = true\nrln.members = {:?}\nnet.magic_bytes = [1, 2, 3, 4]",
        members.path()
    );
    let mut node = Node::spawn(Config::with(&limited));
    let alice = node.irc("alice");
    alice.send(format!("PRIVMSG NickServ :IMPORT main {}", *identity.to_secret_text()));
    alice.expect("100 of 100");
    back_up(&node);
    cheapen(&node);
    // The second time, the first start has no rate limits.
    for is_off_at_first in [false, true] {
        lose_and_restore(&mut node);
        if is_off_at_first {
            node.config.toml.clear();
            node.start();
            node.expect_log("restored from a backup");
            node.terminate();
            node.config.toml.clone_from(&limited);
        }
        node.start();
        let alice = node.irc("alice").join("#dev");
        alice.send("PRIVMSG NickServ :BUDGET\r\nPRIVMSG #dev :quartz");
        alice.expect("main has 0 of 100 messages left until");
        wait_until("it is parked", || node.delivery_states() == ["parked"]);
    }
}

#[test]
fn a_stopped_node_moves_to_a_new_machine_with_its_config_onion_key_and_passphrase() {
    let config = Config::with("datastore = '~/db'");
    let mut old = Node::new(config.clone());
    let lock = old.home().join("lock");
    fs::write(&lock, "battery staple").unwrap();
    old.config.args = vec!["--passphrase-file".into(), lock.display().to_string()];
    old.start();
    say(&old.irc_with_caps("alice", "echo-message").join("#dev"), "#dev", "quartz");
    old.kill();
    fs::create_dir_all(old.home().join("db/p2p/tor")).unwrap();
    for name in ["onion-9600.key", "tor/state", "onion-1.key.bak"] {
        fs::write(old.home().join("db/p2p").join(name), name).unwrap();
    }
    back_up(&old);
    cheapen(&old);

    let mut new = Node::new(config);
    fs::copy(old.home().join("file"), new.home().join("file")).unwrap();
    let told = restore(&new).unwrap();
    assert!(told.contains("Wrote its config") && told.contains("passphrase that it had"), "{told}");
    let (config, key) =
        (fs::read(old.config_path()).unwrap(), new.home().join("db/p2p/onion-9600.key"));
    assert_eq!(fs::read(new.config_path()).unwrap(), config);
    assert_eq!(names(&new.home().join("db/p2p")), ["onion-9600.key"]);
    assert_eq!(fs::read(&key).unwrap(), b"onion-9600.key");
    assert_eq!(
        [&new.config_path(), &key, &new.home().join("db")].map(|it| mode(it)),
        [0o600, 0o600, 0o700]
    );
    let grep = Command::new("grep").args(["-raqF", "quartz"]).arg(new.home()).status();
    assert_eq!(grep.unwrap().code(), Some(1));
    new.launch();
    assert!(!new.wait_for_exit().success() && new.log().contains("needs its passphrase"));
    new.config.args.clone_from(&old.config.args);
    new.start();
    new.irc("carol").join("#dev").expect(":quartz");

    // A passphrase that is given takes the old one's place, and a config that is there stays.
    fs::write(&lock, "another").unwrap();
    assert!(lose_and_restore(&mut new).contains("config.toml.restored"));
    assert_ne!(fs::read(new.config_path()).unwrap(), config);
    assert_eq!(fs::read(new.home().join("config.toml.restored")).unwrap(), config);
    assert!(darkirc_core::kvdb::SledStore::needs_passphrase(&new.home().join("db")).unwrap());
    new.start();
    assert_eq!(new.delivery_states(), ["pending"]);
}

#[test]
fn a_bad_file_is_a_clear_error_and_leaves_nothing() {
    let mut node = Node::spawn(Config::default());
    back_up(&node);
    let plain = cheapen(&node);
    node.kill();
    fs::remove_dir_all(node.home().join("db")).unwrap();
    fs::remove_file(node.config_path()).unwrap();
    fs::write(node.home().join("other"), "wrong horse").unwrap();
    assert_says(run(&node, "restore file --passphrase-file other"), "the passphrase is wrong");
    assert_says(run(&node, "restore file"), "put --passphrase-file after");

    let (good, (start, parts)) = (encrypt(&plain), plain.split_at(16));
    let (body, end) = plain.split_at(plain.len() - 5);
    let flipped = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat();
    let factor = good.windows(4).position(|bytes| bytes == b" 10\n").unwrap();
    // Long enough for the first of age's chunks to be whole.
    let tree = [&[1, 0xfd, 0, 0xf0][..], &[b'k'; 0xf000], &[0]].concat();
    let piece = [&[1, 1, b't'], &tree[..]].concat();
    let part = [&[3], &(piece.len() as u32).to_le_bytes()[..], &piece].concat();
    let long = encrypt(&[body, &part, &part, end].concat());
    for (file, error) in [
        (Vec::new(), "no darkirc backup"),
        (good[..60].into(), "damaged or cut short"),
        (long[..long.len() - 1].into(), "damaged or cut short"),
        ([&long[..], b"\n"].concat(), "damaged or cut short"),
        (flipped(good.len() / 2), "damaged or cut short"),
        ([&good[..factor], b" 21\n", &good[factor + 4..]].concat(), "over 1 GiB"),
        ([&good[..32], &[b'A'; 1 << 20]].concat(), "damaged or cut short"),
        (encrypt(b"a diary"), "no darkirc backup"),
        (encrypt(body), "damaged or cut short"),
        (encrypt(&[&start[..15], &[2], parts].concat()), "upgrade darkirc"),
        (encrypt(&[body, &[3, 255, 255, 255, 255]].concat()), "too large"),
        (encrypt(&[body, b"\x03\x0b\0\0\0\x02../../evil", end].concat()), "a bad name"),
    ] {
        fs::write(node.home().join("file"), file).unwrap();
        assert_says(restore(&node), error);
        assert_eq!(names(node.home()), ["file", "log", "other", "words"], "{error}");
    }
    fs::write(node.home().join("file"), long).unwrap();
    restore(&node).unwrap();
}

#[test]
fn a_backup_replaces_only_a_backup_and_only_when_it_is_whole() {
    // Too long for a socket's address.
    let datastore = "d".repeat(120);
    let mut node = Node::new(Config::with(format!("datastore = '~/{datastore}'")));
    let (file, datastore) = (node.home().join("file"), node.home().join(datastore));
    let attempt = |node: &Node| run(node, "backup file --passphrase-file words");
    node.write_config();
    assert_says(attempt(&node), "there is no datastore");
    node.start();
    assert_eq!(mode(&datastore.join("darkirc_backup.sock")), 0o600);
    for precious in [b"a diary".to_vec(), encrypt(b"a diary")] {
        fs::write(&file, &precious).unwrap();
        assert_says(attempt(&node), "exists, and is left alone");
        assert_eq!(fs::read(&file).unwrap(), precious);
    }
    let earlier = encrypt(b"darkirc backup\n\x01");
    fs::write(&file, &earlier).unwrap();
    attempt(&node).unwrap();
    assert_ne!(fs::read(&file).unwrap(), earlier);

    fs::write(&file, &earlier).unwrap();
    let (before, log) = (names(node.home()), datastore.join("darkirc_redo"));
    fs::File::options().write(true).open(log).unwrap().write_all(&[0; 64]).unwrap();
    assert_says(attempt(&node), "darkirc_redo is damaged");
    assert_eq!((fs::read(&file).unwrap(), names(node.home())), (earlier, before));
}

#[test]
fn a_typed_passphrase_is_asked_for_twice_and_never_shown() {
    let mut node = Node::spawn(Config::default());
    let type_twice = |again: &str| {
        let home = node.home().display();
        let command = format!("{BINARY} --config config.toml backup file; echo status $?");
        let terminal = Terminal::start(&format!("cd {home}; {command}; sleep 600"));
        terminal.answer_unseen("passphrase:", WORDS);
        terminal.answer_unseen("Again:", again);
        terminal.expect("status ")
    };
    let screen = type_twice("correct house");
    assert!(screen.contains("differ") && screen.contains("status 1"), "{screen}");
    assert!(!node.home().join("file").exists());
    let screen = type_twice(WORDS);
    assert!(screen.contains("status 0") && !screen.contains("horse"), "{screen}");
    lose_and_restore(&mut node);
}
