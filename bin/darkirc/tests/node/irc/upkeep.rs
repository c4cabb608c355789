//! Reloading, checking the config, and a wrong clock.

use std::fs;

use super::*;

#[test]
fn a_reload_reopens_the_log_and_tells_clients_what_changed_or_failed() {
    let (mine, theirs) = (SecretKey::generate(), SecretKey::generate());
    let before = contact_table("bob", &theirs, &mine) + &secret_table("#plans", &mine);
    let mut node = Node::spawn(Config::with(format!("log = '~/file.log'\n{before}")));
    let irc = node.irc("alice");

    fs::rename(node.home().join("file.log"), node.home().join("rotated.log")).unwrap();
    let after = contact_table("carol", &mine, &theirs) + &secret_table("#plans", &theirs);
    node.config.toml = format!("log = '~/file.log'\nnet.inbound_connections = 3\n{after}");
    node.write_config();
    node.signal("HUP");
    irc.expect("removed the contact bob");
    irc.expect("added the contact carol");
    irc.expect("the secret channel #plans has a new key");
    assert!(irc.expect("only at a restart").ends_with(": net.inbound_connections"));
    let log = fs::read_to_string(node.home().join("file.log")).unwrap();
    assert!(log.contains("Reloaded") && !log.contains("carol") && !log.contains("plans"), "{log}");

    fs::write(node.config_path(), "autojoin = 3").unwrap();
    node.signal("HUP");
    assert!(irc.expect("Keeping the old config").contains("autojoin"));
}

#[test]
fn a_reload_never_removes_the_password_from_a_listener_that_stays_open() {
    let hash = darkirc::chat::PasswordHash::new("secret").unwrap();
    let mut node = Node::spawn(Config::with(format!("password = '{hash}'")));
    node.config.toml = format!("irc_listen = 'unix://{}/irc.sock'", node.home().display());
    node.write_config();
    node.signal("HUP");
    node.expect_log("Keeping the old password");
    let irc = Irc::connect(node.irc_port.number());
    irc.send("NICK eve\r\nUSER eve 0 * :Eve");
    irc.expect(" 464 ");
}

#[test]
fn a_config_that_would_not_start_is_not_called_valid() {
    let mut node = Node::new(Config::default());
    let (home, rpc_port) = (node.home().display().to_string(), node.rpc_port.number());
    fs::write(node.home().join("file"), "not the passphrase").unwrap();
    let other = plain_node();
    for (toml, key) in [
        (format!("irc_listen = 'tcp://127.0.0.1:{}'", other.irc_port), "irc_listen"),
        ("log = '~/file/log'".to_owned(), "log"),
        ("log = '~'".into(), "log"),
        ("datastore = '~/file'".into(), "datastore"),
        ("datastore = '/proc/darkirc'".into(), "datastore"),
        ("net.hostlist = '~'".into(), "net.hostlist"),
        ("irc_listen = 'tcp://192.0.2.1:6667'".into(), "irc_listen"),
        (format!("irc_listen = 'tcp://localhost:{rpc_port}'"), "irc_listen"),
        (format!("irc_listen = 'unix://{home}/missing/irc.sock'"), "irc_listen"),
        (format!("net.profiles.tcp.inbound = ['tcp://127.0.0.1:{rpc_port}']"), "inbound"),
    ] {
        node.config.toml = toml.clone();
        node.launch();
        assert!(!node.wait_for_exit().success(), "{toml}");
        let check = node.command().arg("--check-config").output().unwrap();
        let complaint = String::from_utf8_lossy(&check.stderr);
        assert!(!check.status.success() && complaint.contains(key), "{toml}: {complaint}");
    }

    fs::write(node.home().join("right"), "the passphrase").unwrap();
    node.config.toml = "passphrase_file = '~/right'".into();
    node.start();
    let check = |args: &[&str]| {
        let output = node.command().arg("--check-config").args(args).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(check(&["--passphrase-file", &format!("{home}/file")]).contains("passphrase is wrong"));
    let direct = check(&[]);
    assert!(direct.contains("will not use Tor") && direct.contains("is valid"), "{direct}");
    let hidden = check(&["--network-profiles", "tor"]);
    assert!(hidden.contains("will use Tor") && hidden.contains("--allow-linking"), "{hidden}");
}

#[test]
fn the_server_has_the_name_that_the_config_gives_it() {
    let node = Node::spawn(Config::with("server_name = 'irc.example.org'"));
    let irc = node.irc("alice").join("#dev");
    irc.send("WHO #dev\r\nWHOIS DeliveryServ\r\nDeliveryServ HELP\r\nVERSION\r\nMOTD");
    irc.round_trip();
    assert!(irc.expect(" 004 ").starts_with(":irc.example.org 004 alice irc.example.org "));
    assert_eq!(irc.seen("darkirc.local"), [""; 0]);
}

#[test]
fn a_client_is_told_of_a_wrong_clock_and_not_that_all_is_ready() {
    let far = plain_node();
    let near = Node::spawn(Config { clock: Some("-1h".into()), ..Config::default().peer(&far) });
    let irc = near.irc("alice");
    irc.expect("your clock is 60 minutes behind");
    assert_eq!(irc.seen("Ready"), [""; 0]);
}
