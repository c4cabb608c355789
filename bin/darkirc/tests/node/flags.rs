//! The command lines that users of darkirc 0.5.1 type.

use crate::support::*;

/// Whether the program succeeds with these words, and all that it prints.
fn run(node: &Node, words: &str) -> (bool, String) {
    node.write_config();
    let output = node.command().args(words.split_whitespace()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_outcome(node: &Node, words: &str, succeeds: bool, says: &str) {
    let (succeeded, output) = run(node, words);
    assert!(succeeded == succeeds && output.contains(says), "{words}: {output}");
}

#[test]
fn flags_that_do_nothing_here_are_accepted_with_a_warning() {
    let node = Node::new(Config::default());
    for (flag, value) in [
        ("--zk-key-datastore", "~/zk"),
        ("--zk-key-sled-cache-mb", "16"),
        ("--replay-mode", ""),
        ("--replay-datastore", "~/replay"),
        ("--fast-mode", ""),
    ] {
        let words = format!("{flag} {value} --check-config");
        assert_outcome(&node, &words, true, &format!("{flag}: does nothing"));
    }
}

#[test]
fn rln_enabled_takes_a_value_or_none_and_overrides_the_file() {
    let (off, on) = (Node::new(Config::default()), Node::new(Config::with("rln_enabled = true")));
    for words in ["--rln-enabled", "--rln-enabled true", "--rln-enabled=true"] {
        let words = format!("{words} --check-config");
        assert_outcome(&off, &words, false, "--rln-enabled: the public network");
    }
    assert_outcome(&on, "--check-config", false, "rln_enabled: the public network");
    assert_outcome(&on, "--rln-enabled false --check-config", true, "is valid");
    assert_outcome(&off, "--rln-enabled no --check-config", false, "true, false");
}

#[test]
fn a_list_flag_takes_values_after_spaces() {
    let node = Node::new(Config::default());
    let (good, bad) = ("tcp://127.0.0.1:1", "tcp://nowhere");
    for flag in ["--accept", "--peers", "--seeds", "--external-addrs"] {
        let words = format!("--check-config {flag} {good} {good},{good} {flag} {good} {bad}");
        assert_outcome(&node, &words, false, &format!("{flag}: item 5"));
    }
    let words = "--network-profiles tor i2p --mixed-profiles tcp tcp+tls \
                 --rpc-disabled-methods ping pong --check-config";
    assert_outcome(&node, words, true, "there is no method \"pong\"");
}

#[test]
fn two_words_name_the_certificate_and_its_key() {
    let mut node = Node::new(Config::default());
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let [cert, key] = [
        ("CERTIFICATE", made.cert.der().to_vec()),
        ("PRIVATE KEY", made.signing_key.serialize_der()),
    ]
    .map(|(label, der)| {
        let body = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, der);
        let path = node.home().join(label);
        std::fs::write(&path, format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n"))
            .unwrap();
        path.display().to_string()
    });
    let listen = format!("tcp+tls://127.0.0.1:{}", node.irc_port);
    node.config = Config::default().args(&["--irc-listen", &listen, &cert, &key]);
    node.start();
    node.signal("HUP");
    node.expect_log("Reloaded");
}

#[test]
fn a_subcommand_is_still_told_from_a_value() {
    let node = Node::spawn(Config::default());
    for words in ["status", "--seeds tcp://127.0.0.1:1 status", "--datastore status status"] {
        assert_outcome(&node, words, true, "Peers:");
    }
    let words = format!("--rln-enabled status --rpc-listen tcp://127.0.0.1:{}", node.rpc_port);
    assert!(!run(&node, &words).1.contains("invalid value"));
    let stopped = Node::new(Config::default());
    stopped.write_config();
    assert_outcome(&stopped, "--datastore status --check-config", true, "is valid");
    assert_outcome(&node, "stauts", false, "'status'");
    assert_outcome(&node, "--localnet false --archive-mode false --check-config", false, "'false'");
}
