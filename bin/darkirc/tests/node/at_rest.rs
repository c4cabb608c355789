//! What the datastore's files give away, and the passphrase.

use std::fs;
use std::io::Write;
use std::process::{Command, Output, Stdio};

use crate::support::{Config, Node};

const VAULT: &str = "channel.'#vault'.secret = '4vJ9JU1bJJE96FWSJKvHsmmFADCg4gpZQff4P3bkLKi'\n";

fn is_on_disk(node: &Node, text: &str) -> bool {
    let grep = Command::new("grep").args(["-raqF", text]).arg(node.home().join("db")).status();
    assert!(matches!(grep.as_ref().unwrap().code(), Some(0 | 1)));
    grep.unwrap().success()
}

/// Runs the program to its end, with the node's config.
fn run(node: &Node, args: &[&str], input: &str) -> Output {
    node.write_config();
    let mut command = node.command();
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // It may exit without reading.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap()
}

fn refusal(node: &Node, args: &[&str], input: &str) -> String {
    let output = run(node, args, input);
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn no_text_and_no_name_is_readable() {
    let mut node = Node::spawn(Config::with(VAULT));
    let irc = node.irc("quartz-user").join("#vault").join("#dev");
    irc.send("PRIVMSG #vault :quartz-secret\r\nPRIVMSG #dev :quartz-cancelled");
    irc.expect("NOTICE #dev :Pending");
    irc.send("PRIVMSG DeliveryServ :CANCEL ALL");
    irc.expect("Cancelled 2");
    node.kill();
    let found = ["darkirc_outbound", "quartz", "#vault"].map(|text| is_on_disk(&node, text));
    assert_eq!(found, [true, false, false]);
}

#[test]
fn an_upgrade_from_format_1_leaves_no_plaintext_and_replays_nothing_withdrawn() {
    let mut node = Node::of_format_1(Config::with(VAULT));
    let found =
        |node: &Node| ["pending and sealed", "#vault", "had failed"].map(|it| is_on_disk(node, it));
    assert_eq!(found(&node), [true; 3]);
    node.start();
    let dave = node.irc("dave").join("#vault").join("#dev");
    dave.expect("#vault :was pending and sealed");
    dave.expect("was pending behind");
    assert!(dave.seen("had failed").is_empty() && dave.seen("cancelled").is_empty());
    node.kill();
    assert_eq!(found(&node), [false; 3]);
}

#[test]
fn a_passphrase_locks_the_datastore_and_comes_from_a_file_or_a_credential() {
    let mut node = Node::spawn(Config::with(VAULT));
    let irc = node.irc_with_caps("alice", "echo-message").join("#vault");
    irc.send("PRIVMSG #vault :kept");
    irc.expect("PRIVMSG #vault :kept");
    assert!(refusal(&node, &["--set-passphrase"], "x\n").contains("another process"));
    node.terminate();
    assert!(run(&node, &["--set-passphrase"], "open sésame\n").status.success());

    let (file, before) =
        (node.home().join("passphrase"), fs::read(node.home().join("db/db")).unwrap());
    let with_file = ["--passphrase-file", file.to_str().unwrap()];
    assert!(refusal(&node, &[], "").contains("needs its passphrase"));
    assert!(refusal(&node, &with_file, "").contains("the passphrase file"));
    assert!(refusal(&node, &["--set-passphrase"], "wrong\nnew\n").contains("passphrase is wrong"));
    assert!(
        refusal(&node, &[&with_file[..], &["--check-config"]].concat(), "")
            .contains("passphrase file")
    );
    fs::write(&file, b"\xff\xfeo\0").unwrap();
    assert!(refusal(&node, &with_file, "").contains("save it as UTF-8"));
    fs::write(&file, "open sesame\n").unwrap();
    assert!(refusal(&node, &with_file, "").contains("passphrase is wrong"));
    assert!(fs::read(node.home().join("db/db")).unwrap() == before);

    fs::write(&file, "\u{feff}open se\u{301}same\r\n").unwrap();
    let credential = ["env".into(), format!("CREDENTIALS_DIRECTORY={}", node.home().display())];
    for (user, config) in [
        ("bob", Config::with(format!("{VAULT}passphrase_file = {file:?}"))),
        ("carol", Config { wrapper: credential.into(), ..Config::with(VAULT) }),
    ] {
        node.config = config;
        node.start();
        node.irc(user).join("#vault").expect(":kept");
        node.terminate();
    }
    node.config = Config::with(VAULT);
    assert!(run(&node, &["--set-passphrase"], "open sésame\n\n").status.success());
    node.start();
}

#[test]
fn a_passphrase_written_into_the_config_is_refused() {
    let node = Node::new(Config::with("passphrase = 'quartz'"));
    let error = refusal(&node, &["--check-config"], "");
    assert!(error.contains("passphrase_file") && !error.contains("quartz"), "{error}");
}

#[test]
fn a_pending_message_of_format_1_fails_if_its_key_changes_with_the_upgrade() {
    let mut node = Node::of_format_1(Config::with(VAULT.replace("4vJ9", "5vJ9")));
    node.start();
    let states = || node.rpc("delivery.list").as_array().unwrap().clone();
    crate::support::wait_until("it has failed", || {
        states().iter().any(|record| record["target"] == "#vault" && record["state"] == "failed")
    });
}
