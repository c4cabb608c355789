//! Starting and stopping, and the flags that print and exit.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use darkirc::chat::PasswordHash;

use crate::support::*;

/// Runs the program to its end, and returns its output, or its error output if it failed.
fn run(command: &mut Command, input: &str) -> Result<String, String> {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().permissions().mode() & 0o777
}

/// The log of a node that must fail to start.
#[track_caller]
fn failure(mut node: Node) -> String {
    node.launch();
    assert_eq!(node.wait_for_exit().code(), Some(1));
    node.log()
}

#[test]
fn a_bad_config_exits_naming_the_file_the_key_and_what_was_expected() {
    let node = Node::new(Config::with("net.outbound_connections = 'many'"));
    let expected = format!(
        "darkirc: {}: net.outbound_connections: expected a whole number from 0 to 1000, without quotes\n",
        node.config_path().display()
    );
    assert_eq!(failure(node), expected);
}

#[test]
fn every_failure_to_start_names_the_setting_to_change() {
    type Pick = fn(&Node) -> &Port;
    let ports: [(&str, Pick); 3] = [
        ("irc_listen: ", |node| &node.irc_port),
        ("rpc.rpc_listen: ", |node| &node.rpc_port),
        ("net.profiles.\"tcp\".inbound: ", |node| &node.p2p_port),
    ];
    for (key, port) in ports {
        let node = Node::new(Config::default());
        let _taken = TcpListener::bind((Ipv4Addr::LOCALHOST, port(&node).number())).unwrap();
        let log = failure(node);
        assert!(log.contains(key), "{log}");
    }
    let running = Node::spawn(Config::default());
    let (used, under_a_file) = (running.home().join("db"), running.config_path().join("x"));
    for (key, path) in [("datastore", &used), ("datastore", &under_a_file), ("log", &under_a_file)]
    {
        let log = failure(Node::new(Config::with(format!("{key} = {path:?}"))));
        assert!(log.contains(&format!("darkirc: {key}: ")), "{log}");
    }
}

#[test]
#[cfg(target_env = "gnu")]
fn a_node_tells_the_allocator_to_give_memory_back_unless_its_user_has() {
    let environment = |wrapper: &[&str]| {
        let wrapper = wrapper.iter().map(ToString::to_string).collect();
        let node = Node::spawn(Config { wrapper, ..Config::default() });
        fs::read_to_string(format!("/proc/{}/environ", node.pid())).unwrap()
    };
    assert!(environment(&["env", "-u", "MALLOC_ARENA_MAX"]).contains("MALLOC_ARENA_MAX=1\0"));
    assert!(environment(&["env", "MALLOC_ARENA_MAX=4"]).contains("MALLOC_ARENA_MAX=4\0"));
}

#[test]
fn a_config_named_on_the_command_line_is_never_invented() {
    let node = Node::new(Config::default());
    // With these, even a node that wrongly starts has nowhere to go.
    let nowhere = format!("socks5://127.0.0.1:{}", node.p2p_port);
    let flags = ["--tor-socks5-proxy", &nowhere, "--seeds", "tor://seed.onion:1"];
    assert!(run(node.command().args(flags), "").unwrap_err().contains("no such file"));
    assert!(!node.config_path().exists());
}

#[test]
fn the_first_start_writes_a_private_config_and_waits_for_tor() {
    crate::support::namespace::run_alone(first_start);
}

fn first_start() {
    let home = tempfile::tempdir().unwrap();
    let [irc_port, rpc_port, no_tor] = [(); 3].map(|()| Port::reserve());
    let command = || {
        let mut command = Command::new(BINARY);
        command.env("HOME", home.path()).env_remove("XDG_CONFIG_HOME").stderr(Stdio::null());
        command.arg(format!("--rpc-listen=tcp://127.0.0.1:{rpc_port}"));
        command
    };
    let log = home.path().join("log");
    let mut start = command();
    start.arg(format!("--irc-listen=tcp://127.0.0.1:{irc_port}")).arg("--log").arg(&log);
    start
        .arg(format!("--tor-socks5-proxy=socks5://127.0.0.1:{no_tor}"))
        .arg("--seeds=tor://seed.onion:1");
    let _node = KillOnDrop(start.spawn().unwrap());
    let logged = |text| fs::read_to_string(&log).is_ok_and(|log| log.contains(text));
    wait_until("it says what to do", || logged("Node started") && logged("systemctl start tor"));

    let irc = Irc::register(irc_port.number(), "alice", "echo-message");
    irc.expect("Tor is not running");
    irc.send("PRIVMSG #dev :kept for later");
    irc.expect("PRIVMSG #dev :kept for later");
    let status = run(command().arg("status"), "").unwrap();
    for part in ["Peers:       0", "Tor is not running", "Undelivered: 1", "to #dev, queued"] {
        assert!(status.contains(part), "{status}");
    }
    let config = home.path().join(".config/darkfi/darkirc_config.toml");
    assert_eq!(
        run(command().arg("--default-config"), "").unwrap(),
        fs::read_to_string(&config).unwrap()
    );
    let datastore = home.path().join(".local/share/darkfi/darkirc/darkirc_db");
    assert_eq!([mode(config), mode(log), mode(datastore)], [0o600, 0o600, 0o700]);
}

#[test]
fn sighup_reloads_or_keeps_the_config_and_sigterm_exits_cleanly() {
    let mut node = Node::spawn(Config::default());
    node.config.toml = "autojoin = ['#new']".into();
    node.write_config();
    node.signal("HUP");
    node.expect_log("Reloaded");
    fs::write(node.config_path(), "autojoin = 1").unwrap();
    node.signal("HUP");
    node.expect_log("autojoin: expected a list");
    node.irc("alice")
        .expect_line("the join", |line| line.contains(" JOIN ") && line.contains("#new"));
    assert!(node.terminate().success());
    node.write_config();
    assert!(run(node.command().arg("status"), "").unwrap_err().contains("no node answers"));
}

#[test]
fn generated_keys_make_a_working_config() {
    let mut node = Node::new(Config::default());
    let tool = |node: &Node, args: &[&str], input| run(node.command().args(args), input);
    let (ours, theirs) =
        [(); 2].map(|()| tool(&node, &["--gen-chacha-keypair"], "").unwrap()).into();
    let last_word = |text: &str| text.split_whitespace().last().unwrap().to_owned();
    let secret = ours.split('"').nth(5).unwrap();
    assert_eq!(tool(&node, &["--get-chacha-pubkey", secret], "").unwrap().trim(), last_word(&ours));
    assert_eq!(
        tool(&node, &["--get-chacha-pubkey", "-"], secret).unwrap().trim(),
        last_word(&ours)
    );
    assert!(tool(&node, &["--get-chacha-pubkey", "0"], "").unwrap_err().contains("base58"));

    let hash = last_word(&tool(&node, &["--encrypt-password"], "correct horse\r\n").unwrap());
    assert!(hash.parse::<PasswordHash>().unwrap().verify("correct horse"));
    let channel = tool(&node, &["--gen-channel-secret"], "").unwrap();
    let contact = ours.replace("THEIR PUBLIC KEY", &last_word(&theirs));
    node.config.toml = format!("password = {hash:?}\n{channel}{contact}");
    node.write_config();
    fs::set_permissions(node.config_path(), fs::Permissions::from_mode(0o644)).unwrap();
    let checked = tool(&node, &["--check-config"], "").unwrap();
    assert!(checked.contains("chmod 600") && checked.ends_with("is valid\n"), "{checked}");
    let listed =
        format!("name: their key {}, your public key {}\n", last_word(&theirs), last_word(&ours));
    assert_eq!(tool(&node, &["--list-contacts"], "").unwrap(), listed);
    assert!(!node.home().join("db").exists());
}

#[test]
fn the_example_configs_are_valid() {
    let examples =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../contrib/config")).unwrap();
    let paths: Vec<_> = examples.map(|entry| entry.unwrap().path()).collect();
    assert_eq!(paths.len(), 5);
    for path in paths {
        let checked = run(Command::new(BINARY).args(["--check-config", "--config"]).arg(&path), "");
        let checked = checked.unwrap();
        assert!(checked.ends_with(" is valid\n") && !checked.contains("warning"), "{checked}");
    }
}

#[test]
fn status_needs_no_readable_config_if_the_address_is_given() {
    let node = Node::spawn(Config::default());
    std::fs::write(node.config_path(), "broken").unwrap();
    let address = format!("tcp://127.0.0.1:{}", node.rpc_port.number());
    let status = run(node.command().args(["--rpc-listen", &address, "status"]), "").unwrap();
    assert!(status.contains("Peers:"), "{status}");
}

#[test]
fn a_datastore_is_not_used_both_with_and_without_a_proxy() {
    let proxy = Port::reserve();
    let proxied = format!(
        "net.active_profiles = ['tor']\nnet.tor_socks5_proxy = 'socks5://127.0.0.1:{proxy}'\n"
    );
    let mut node = Node::spawn(Config::with(&proxied));
    // Nothing can be recognised in it yet.
    node.config = Config::default();
    node.restart();
    node.irc_with_caps("alice", "echo-message").join("#dev").send("PRIVMSG #dev :mine");
    wait_until("it is recorded", || !node.delivery_states().is_empty());
    for other_way in [proxied.as_str(), ""] {
        assert!(node.terminate().success());
        node.config.toml = other_way.into();
        let count = |node: &Node, text| node.log().matches(text).count();
        let [starts, refusals] = ["Node started", "--allow-linking"].map(|text| count(&node, text));
        node.launch();
        wait_until("it stops or starts", || {
            !node.is_running() || count(&node, "Node started") > starts
        });
        assert!(!node.is_running(), "it started");
        assert!(!node.wait_for_exit().success());
        assert_eq!(count(&node, "--allow-linking"), refusals + 1);
        node.config.toml = format!("allow_linking = true\n{other_way}");
        node.start();
        node.config.toml = other_way.into();
        node.restart();
    }
}

#[test]
fn a_node_without_an_irc_listener_relays_and_keeps_history() {
    let mut quiet = Node::spawn(Config::default().args(&["--irc-listen", "none"]));
    quiet.expect_log("without an IRC listener");
    assert!(std::net::TcpStream::connect(("127.0.0.1", quiet.irc_port.number())).is_err());
    let [left, right] = [(); 2].map(|()| Node::spawn(Config::default().peer(&quiet)));
    left.irc("alice").join("#dev").send("PRIVMSG #dev :through it");
    right.irc("bob").join("#dev").expect(":through it");
    quiet.signal("HUP");
    quiet.expect_log("Reloaded");
    quiet.terminate();
    quiet.config = Config::default();
    quiet.start();
    quiet.irc("carol").join("#dev").expect(":through it");
}
