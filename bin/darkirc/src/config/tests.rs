use std::time::Duration;

use clap::Parser;
use darkirc_core::net::{BanPolicy, BlacklistEntry, PUBLIC_MAGIC, Profile, Scheme};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SECRET: &str = "GTWjvi7XursUsNJZRQ6fFvPo5j3RZ494Q8EDgwVsA7mr";
const PUBLIC: &str = "ERS2Pj9Udw5kgiCt5NEWuqKMa9imhTVKtXbVKojpzsen";
const HASH: &str = "$2b$12$GgN9OTbFQN5cwfxPjM9KoeFZWKAYBn1cvCRwaKhcjQNDAfaEJxlLy";
const A_PEER: &str = "\n[net.profiles.tor]\npeers = ['tor://a.onion:1']";

fn parse(text: &str, flags: &str) -> Result<Config, String> {
    let cli = Cli::try_parse_from(["darkirc"].into_iter().chain(flags.split_whitespace())).unwrap();
    Config::parse(Path::new("c.toml"), text.as_bytes(), &cli.overrides).map_err(|e| e.to_string())
}

#[track_caller]
fn error(text: &str, flags: &str) -> String {
    parse(text, flags).err().unwrap_or_else(|| panic!("accepted: {text} {flags}"))
}

fn urls(addresses: &[Address]) -> String {
    addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

fn fingerprint(config: &Config, name: &str) -> Option<[u8; 16]> {
    config.irc.keyring.conversation(name).unwrap().fingerprint
}

#[test]
fn the_default_is_tor_only_and_one_flag_chooses_clearnet() {
    let config = parse(DEFAULT_CONFIG, "").unwrap();
    let seeds = config.net.collect(|profile| &profile.seeds);
    assert_eq!((config.warnings.len(), config.net.magic_bytes), (0, PUBLIC_MAGIC));
    assert_eq!(seeds.iter().map(Address::scheme).collect::<Vec<_>>(), [Scheme::TOR; 2]);
    assert!(!config.net.can_dial(&"tcp+tls://h.invalid:1".parse().unwrap()));
    assert!(config.net.collect(|profile| &profile.inbound).is_empty());

    let clearnet = parse(DEFAULT_CONFIG, "--clearnet").unwrap().net;
    assert_ne!(clearnet.hostlist, config.net.hostlist);
    let seeds = clearnet.collect(|profile| &profile.seeds);
    assert_eq!(seeds.iter().map(Address::scheme).collect::<Vec<_>>(), [Scheme::TCP_TLS; 2]);
}

#[test]
fn a_run_that_never_connects_directly_keeps_off_the_clearnet_hostlist() {
    let hostlist = |net: &str| {
        let path = parse(&format!("[net]\n{net}"), "").unwrap().net.hostlist.unwrap();
        path.file_name().unwrap().to_owned()
    };
    let both = "active_profiles = ['tor', 'tcp+tls']";
    assert_eq!(hostlist(both), "hostlist-clearnet.tsv");
    assert_eq!(hostlist(&format!("{both}\nmixed_profiles = ['tcp+tls']")), "hostlist.tsv");
    assert_eq!(hostlist("active_profiles = ['tor', 'unix']"), "hostlist.tsv");
}

#[test]
fn a_listener_beyond_loopback_exposes_a_tor_node() {
    for (host, exposure) in [("127.0.0.1", Exposure::Hidden), ("0.0.0.0", Exposure::Direct)] {
        let config = parse(DEFAULT_CONFIG, &format!("--accept tcp://{host}:1")).unwrap();
        let is_warned = config.warnings.iter().any(|warning| warning.contains("IP address"));
        assert_eq!((config.exposure, is_warned), (exposure, exposure == Exposure::Direct));
    }
    for host in ["0.0.0.0", "[::]", "192.168.1.5"] {
        let problem = error(DEFAULT_CONFIG, &format!("--accept tor://{host}:1"));
        assert!(problem.contains("loopback"), "{problem}");
    }
}

#[test]
fn clearnet_keeps_the_datastore_and_publishes_no_onion_service() {
    let [hidden, direct] = ["", "--clearnet"].map(|flags| parse("", flags).unwrap().datastore);
    assert_eq!(hidden, direct, "it knows the used slots, and which channels had a secret");
    for table in ["net", "net.profiles.'tcp+tls'"] {
        let problem = error(&format!("{table}.inbound = ['tor://127.0.0.1:1']"), "--clearnet");
        assert!(problem.contains("inbound: an onion service"), "{problem}");
    }
}

#[test]
fn a_hidden_name_on_a_direct_node_is_warned_of() {
    let text = "net.inbound = ['tcp://127.0.0.1:1']\nnet.external_addrs = ['tor://a.onion:1']";
    assert_eq!(parse(text, "").unwrap().warnings, [""; 0]);
    let warnings = parse(text, "--clearnet").unwrap().warnings;
    assert!(matches!(&warnings[..], [only] if only.contains("IP address")), "{warnings:?}");
}

#[test]
fn mixed_schemes_under_socks5_go_to_the_proxy_that_is_set_or_nowhere() {
    let (tor, nym) = ("--tor-socks5-proxy socks5://[::1]:1", "--nym-socks5-proxy socks5://[::1]:2");
    for active in ["'socks5'", "'socks5+tls'", "'nym', 'socks5'"] {
        let text = format!(
            "[net]\nactive_profiles = [{active}]\nmixed_profiles = ['tcp+tls']\n\
             peers = ['tcp+tls://h.invalid:1']"
        );
        let outcome = |flags: &str| {
            let config = parse(&text, flags).unwrap();
            (config.net.tor_socks5_proxy.socket_addr().unwrap().port(), config.warnings.len())
        };
        assert_eq!([tor, nym, &format!("{tor} {nym}")].map(outcome), [(1, 0), (2, 0), (1, 1)]);
        let problem = error(&text, "");
        assert!(
            problem.contains("tor_socks5_proxy") && problem.contains("nym_socks5"),
            "{problem}"
        );
    }
    let by_address =
        "net.active_profiles = ['socks5']\nnet.peers = ['socks5://[::1]:1/h.invalid:1']";
    assert_eq!(parse(by_address, "").unwrap().warnings, [""; 0]);
}

#[test]
fn a_nym_proxy_that_tor_takes_the_place_of_is_warned_of() {
    for net in ["", "active_profiles = ['socks5', 'tor']\nmixed_profiles = ['tcp']"] {
        let text = format!("[net]\nnym_socks5_proxy = 'socks5://[::1]:2'\n{net}{A_PEER}");
        let Config { warnings, net, .. } = parse(&text, "").unwrap();
        assert!(matches!(&warnings[..], [only] if only.contains("nym_socks5_proxy: ")), "{text}");
        assert_eq!(net.tor_socks5_proxy.socket_addr().unwrap().port(), 9050);
    }
}

#[test]
fn a_profile_that_is_active_and_mixed_neither_listens_nor_names_an_address() {
    let text = "net.active_profiles = ['tor', 'tcp+tls']
        [net.profiles.'tcp+tls']
        seeds = ['tcp+tls://seed.invalid:1']
        inbound = ['tcp+tls://0.0.0.0:1']
        external_addrs = ['tcp+tls://us.invalid:1']";
    let lists = |flags| {
        let Config { net, exposure, warnings, .. } = parse(text, flags).unwrap();
        let Profile { seeds, inbound, external_addrs, .. } = &net.profiles[&Scheme::TCP_TLS];
        ([seeds.len(), inbound.len(), external_addrs.len()], exposure, warnings)
    };
    assert_eq!(lists("").0, [1, 1, 1]);
    let (lengths, exposure, warnings) = lists("--mixed-profiles tcp+tls");
    assert_eq!((lengths, exposure, warnings.len()), ([1, 0, 0], Exposure::Hidden, 2));
    assert!(warnings[0].contains("inbound: ignored"), "{warnings:?}");
    assert_eq!(lists("--mixed-profiles tcp+tls --accept tcp+tls://127.0.0.1:1").0, [1, 1, 0]);
}

#[test]
fn quic_is_refused_by_name_unless_it_is_unused() {
    for (text, flags) in [
        ("net.active_profiles = ['tor', 'quic']", ""),
        ("net.mixed_profiles = ['QUIC']", ""),
        ("net.profiles.tor.seeds = ['quic://h.invalid:1']", ""),
        ("net.inbound = ['quic+tls://127.0.0.1:1']", ""),
        ("", "--network-profiles quic"),
        ("", "--peers quic://h.invalid:1"),
        ("", "--external-addrs quic://h.invalid:1"),
    ] {
        let problem = error(text, flags);
        assert!(problem.contains("the quic transport is not supported"), "{problem}");
    }
    let unused = format!(
        "net.blacklist = [['a.invalid', ['quic'], []], ['b.invalid', ['quic', 'tor'], []]]
         {A_PEER}
         [net.profiles.quic]
         inbound = ['quic://127.0.0.1:1']"
    );
    let config = parse(&unused, "").unwrap();
    let kept = BlacklistEntry::new("b.invalid", vec![Scheme::TOR], Vec::new()).unwrap();
    assert_eq!((config.warnings.len(), config.net.blacklist), (0, vec![kept]));
}

#[test]
fn every_commented_line_of_the_default_is_valid() {
    let uncommented = DEFAULT_CONFIG
        .replace("\n#", "\n")
        .replace("tcp://127.0.0.1:6667", "tcp+tls://127.0.0.1:6667");
    assert_eq!(parse(&uncommented, "").unwrap().warnings, [""; 0]);
}

#[test]
fn every_key_of_0_5_1_is_honoured_or_warned_of_once() {
    let text = format!(
        r##"irc_listen = "tcp+tls://127.0.0.1:1"
        irc_tls_cert = "cert"
        irc_tls_secret = "key"
        password = "{HASH}"
        autojoin = ["#a"]
        datastore = "/db"
        sled_cache_mb = 2
        dags_count = 3
        history_retention_dags = 4
        archive_mode = true
        skip_dag_sync = true
        fast_mode = true
        rln_enabled = false
        zk_key_datastore = "zk"
        zk_key_sled_cache_mb = 1
        replay_mode = true
        replay_datastore = "replay"
        log = "~/log"
        verbose = 2
        rpc = {{ rpc_listen = "tcp://127.0.0.1:2", rpc_disabled_methods = ["ping"] }}
        channel."#vault" = {{ secret = "{SECRET}", topic = "t" }}
        contact.ally = {{ dm_chacha_public = "{PUBLIC}", my_dm_chacha_secret = "{SECRET}" }}
        [net]
        magic_bytes = [1, 2, 3, 4]
        active_profiles = ["tor", "i2p"]
        mixed_profiles = ["tcp+tls"]
        tor_socks5_proxy = "socks5://127.0.0.1:3"
        i2p_socks5_proxy = "socks5://127.0.0.1:4/"
        nym_socks5_proxy = "socks5://127.0.0.1:5"
        outbound_connections = 6
        inbound_connections = 7
        hostlist = "/hosts"
        p2p_datastore = "/p2p"
        blacklist = [["example.org", ["tcp"], [1]]]
        ban_policy = "Relaxed"
        localnet = true
        node_id = ""
        disable_greys = true
        known_peer_percent = 8
        getaddrs_max = 9
        greylist_refinery_interval = 10
        time_with_no_connections = 11
        outbound_peer_discovery_cooloff_time = 12
        outbound_peer_discovery_attempt_time = 13
        channel_heartbeat_interval = 14
        outbound_connect_timeout = 99
        peers = ["i2p://a.i2p:1"]
        [net.profiles."tor"]
        seeds = ["tor://b.onion:1"]
        inbound = ["tor://127.0.0.1:1"]
        external_addrs = ["tor://c.onion:1"]
        outbound_connect_timeout = 15
        channel_handshake_timeout = 16
        [net.profiles."tcp"]
        peers = ["tcp://[your address]:1"]"##
    );
    let c = parse(&text, "").unwrap();
    let warned: Vec<_> = c.warnings.iter().map(|w| w.split(": ").nth(1).unwrap()).collect();
    assert_eq!(warned, OBSOLETE.map(|(key, _)| key));
    assert_eq!(c.irc_tls, Some(TlsFiles { cert: "cert".into(), key: "key".into() }));
    assert_eq!(
        (c.irc.password.as_ref().unwrap().to_string(), &c.irc.autojoin[0][..]),
        (HASH.into(), "#a")
    );
    assert!(fingerprint(&c, "#Vault").is_some() && fingerprint(&c, "ally").is_some());
    assert_eq!((c.datastore, c.sled_cache_mb, c.verbose), ("/db".into(), 2, 2));
    assert_eq!(c.log, Some(std::env::home_dir().unwrap().join("log")));
    let g = c.event_graph;
    assert_eq!(
        (g.sync_slots, g.retention_slots, g.archive_mode, g.skip_dag_sync),
        (3, 4, true, true)
    );
    assert_eq!(c.rpc.disabled_methods, ["ping"]);

    let n = &c.net;
    let listeners = [
        &c.irc_listen,
        &c.rpc.listen,
        &n.tor_socks5_proxy,
        &n.i2p_socks5_proxy,
        &n.nym_socks5_proxy,
    ];
    assert_eq!(listeners.map(|address| address.socket_addr().unwrap().port()), [1, 2, 3, 4, 5]);
    assert_eq!(
        (n.outbound_connections, n.inbound_connections, n.known_peer_percent, n.getaddrs_max),
        (6, 7, 8, 9)
    );
    assert_eq!(
        (n.magic_bytes, n.ban_policy, n.localnet, n.disable_greys),
        ([1, 2, 3, 4], BanPolicy::Relaxed, true, true)
    );
    assert_eq!(
        (&n.hostlist, &n.p2p_datastore, n.blacklist.len()),
        (&Some("/hosts".into()), &Some("/p2p".into()), 1)
    );
    let tor = &n.profiles[&Scheme::TOR];
    let times = [
        n.greylist_refinery_interval,
        n.time_with_no_connections,
        n.outbound_peer_discovery_cooloff_time,
        n.outbound_peer_discovery_attempt_time,
        tor.channel_heartbeat_interval.unwrap(),
        tor.outbound_connect_timeout.unwrap(),
        tor.channel_handshake_timeout.unwrap(),
    ];
    assert_eq!(times, [10, 11, 12, 13, 14, 15, 16].map(Duration::from_secs));
    assert_eq!(urls(&n.collect(|p| &p.peers)), "i2p://a.i2p:1");
    let lists = [&tor.seeds[..], &tor.inbound, &tor.external_addrs].concat();
    assert_eq!(urls(&lists), "tor://b.onion:1 tor://127.0.0.1:1 tor://c.onion:1");
}

#[test]
fn flags_take_the_place_of_keys() {
    let flags = format!(
        "-vv --log /log --irc-listen tcp://127.0.0.1:1 --rpc-listen tcp://127.0.0.1:2 \
         --rpc-disabled-methods ping --datastore /db --sled-cache-mb 2 --dags-count 3 \
         --history-retention-dags 4 --archive-mode --skip-dag-sync --fast-mode --password {HASH} \
         --accept tcp://127.0.0.1:6 --peers tor://p.onion:1,tor://q.onion:1 --seeds tor://s.onion:1 \
         --external-addrs tor://e.onion:1 --inbound-slots 5 --outbound-slots 6 --localnet \
         --hostlist /hosts --p2p-datastore /p2p --network-profiles tor --network-profiles i2p \
         --mixed-profiles tcp --disable-greys --tor-socks5-proxy socks5://127.0.0.1:3 \
         --i2p-socks5-proxy socks5://127.0.0.1:4 --nym-socks5-proxy socks5://127.0.0.1:5"
    );
    let c = parse(DEFAULT_CONFIG, &flags).unwrap();
    let (n, g) = (&c.net, &c.event_graph);
    assert!(matches!(&c.warnings[..], [only] if only.starts_with("--fast-mode: does nothing")));
    let listeners = [
        &c.irc_listen,
        &c.rpc.listen,
        &n.tor_socks5_proxy,
        &n.i2p_socks5_proxy,
        &n.nym_socks5_proxy,
    ];
    assert_eq!(listeners.map(|address| address.socket_addr().unwrap().port()), [1, 2, 3, 4, 5]);
    let paths =
        [c.log.clone(), Some(c.datastore.clone()), n.hostlist.clone(), n.p2p_datastore.clone()];
    assert_eq!(paths, ["/log", "/db", "/hosts", "/p2p"].map(|path| Some(path.into())));
    assert_eq!((c.verbose, c.sled_cache_mb, g.sync_slots, g.retention_slots), (2, 2, 3, 4));
    assert_eq!((n.inbound_connections, n.outbound_connections), (5, 6));
    assert_eq!(
        (n.active_profiles.len(), n.mixed_profiles.len(), c.rpc.disabled_methods.len()),
        (2, 1, 1)
    );
    assert!(
        g.archive_mode
            && g.skip_dag_sync
            && n.localnet
            && n.disable_greys
            && c.irc.password.is_some()
    );
    let tor = &n.profiles[&Scheme::TOR];
    assert_eq!(
        urls(&[&tor.seeds[..], &tor.peers, &tor.inbound, &tor.external_addrs].concat()),
        "tor://s.onion:1 tor://p.onion:1 tor://q.onion:1 tcp://127.0.0.1:6 tor://e.onion:1"
    );
}

#[test]
fn a_bad_value_names_the_file_the_key_and_what_was_expected() {
    for (text, start) in [
        ("irc_listen = '127.0.0.1:6667'", "irc_listen: expected an address such as tcp://"),
        ("irc_listen = 'tcp+tls://127.0.0.1:1'", "irc_tls_cert: missing"),
        ("archive_mode = 'yes'", "archive_mode: expected true or false"),
        ("password = 'hunter2'", "password: expected a bcrypt hash"),
        ("autojoin = ['#a', 'b']", "autojoin: item 2: expected #"),
        ("net = 1", "net: expected a table"),
        ("net.magic_bytes = [1, 2, 3, 256]", "net.magic_bytes: expected four numbers"),
        ("net.active_profiles = ['tls']", "net.active_profiles: item 1: unknown scheme"),
        ("net.blacklist = ['h']", "net.blacklist: item 1: expected [host,"),
        (
            "net.profiles.tor.peers = ['tcp://h:1']",
            "net.profiles.\"tor\".peers: tcp://h:1: its scheme",
        ),
        ("delivery.retry_secs = 0", "delivery.retry_secs: expected a whole number from 1 to"),
        ("event_graph.flood_limit = -1", "event_graph.flood_limit: expected a whole number"),
        ("rln_enabled = true", "rln_enabled: the public network has no rate limit"),
        ("rln_enabled = true\nnet.magic_bytes = [1, 2, 3, 4]", "rln.members: missing"),
        ("\nlog = /tmp/x", "line 2 (log): "),
    ] {
        let error = error(text, "");
        assert!(error.starts_with(&format!("c.toml: {start}")), "{error}");
    }
    assert!(error("log =\u{a0}'x'", "").contains("non-breaking spaces"));
    assert!(error("", "--dags-count 0").starts_with("--dags-count: expected"));
    assert!(error(DEFAULT_CONFIG, "--peers tcp://h:1").starts_with("--peers: no profile"));
}

#[test]
fn a_misplaced_or_mistyped_secret_stops_the_start_and_is_never_quoted() {
    for (text, named) in [
        ("[channel.'#vault']\nsecert = 'KEY'", "channel.\"#vault\".secert: unknown key"),
        ("[channel.'#vault']\nsecret = 'KEY0'", "channel.\"#vault\".secret: expected a key"),
        ("[channel.'#vault']\nsecret = KEY", "line 2 (secret)"),
        ("[channel.'#vault']\nsecret = 'KEY", "line 2 (secret)"),
        ("[channel.vault]\nsecret = 'KEY'", "[channel.\"vault\"]: expected a name"),
        ("[channels.'#vault']\nsecrte = 'KEY'", "channels.\"#vault\": this belongs in"),
        ("[[channel]]\nsecret = 'KEY'", "channel: expected a table"),
        ("[net]\n#[channel.'#vault']\nsecret = 'KEY'", "net.secret: this belongs in"),
        ("[contacts.ally]\nmy_dm_chacha_secret = 'KEY'", "contacts.ally.my_dm_chacha_secret"),
        ("[contact.ally]\nmy_dm_chacha_secret = 'KEY'", "contact.ally.dm_chacha_public: missing"),
        ("[contact.ally]\nsecret = 'KEY'", "contact.ally.secret: unknown key"),
    ] {
        let error = error(&text.replace("KEY", SECRET), "");
        assert!(error.contains(named) && !error.contains(&SECRET[..8]), "{error}");
    }
}

#[test]
fn other_unknown_keys_and_risky_settings_warn() {
    for (text, warning) in [
        ("auto_join = []", "auto_join: unknown key, ignored; did you mean autojoin?"),
        ("net.outbound_conections = 1", "did you mean outbound_connections?"),
        ("rpc.archive_mode = true", "it belongs above the first table"),
        ("localnet = true", "it belongs in [net]"),
        ("rpc.rpc_disabled_methods = ['p2p.getinfo']", "did you mean p2p.get_info?"),
        ("irc_listen = 'tcp://0.0.0.0:1'", "irc_listen: with no password"),
        ("rpc.rpc_listen = 'tcp://0.0.0.0:1'", "RPC has no password"),
        ("net.active_profiles = ['tor', 'tcp']", "some peers see this machine's IP address"),
        ("net.seeds = ['tcp://h:1']", "net.seeds: no profile in net.active_profiles can reach"),
        ("dags_count = 25", "dags_count: only as many"),
    ] {
        let warnings = parse(&format!("{text}{A_PEER}"), "").unwrap().warnings;
        assert!(matches!(&warnings[..], [only] if only.contains(warning)), "{warnings:?}");
    }
}

#[test]
fn a_misspelt_or_misplaced_password_is_refused() {
    for key in ["pasword", "Password", "irc_password", "delivery.password"] {
        let problem = error(&format!("{key} = '{HASH}'"), "");
        assert!(problem.contains(&format!("{key}: ")) && !problem.contains(HASH), "{problem}");
    }
    assert!(parse("net.tor_control_password = 'x'", "").is_ok());
}

#[test]
fn a_byte_order_mark_crlf_and_spaces_around_a_key_change_nothing() {
    let plain = parse(&format!("[channel.'#vault']\nsecret = '{SECRET}'\n"), "").unwrap();
    let pasted =
        parse(&format!("\u{feff}[channel.'#vault']\r\nsecret = ' {SECRET}\u{a0}'\r\n"), "");
    assert_eq!(
        fingerprint(&pasted.unwrap(), "#vault"),
        Some(fingerprint(&plain, "#vault").unwrap())
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_config_never_allows_a_direct_connection(at: prop::sample::Index, byte: u8) {
        let mut bytes = DEFAULT_CONFIG.lines().filter(|l| !l.starts_with('#')).collect::<Vec<_>>().join("\n").into_bytes();
        *at.get_mut(&mut bytes) = byte;
        if let Ok(config) = Config::parse(Path::new("c.toml"), &bytes, &Overrides::default()) {
            prop_assert!(!config.net.can_dial(&"tcp+tls://h.invalid:1".parse().unwrap()));
        }
    }
}

#[test]
fn send_takes_three_values_and_strict_warns_without_tor() {
    let read = |text: &str| {
        let read = Config::parse_extended(Path::new("f"), text.as_bytes(), &flags::Flags::new());
        read.map(|(mut config, extensions)| {
            config.warnings.retain(|warning| warning.contains("delivery"));
            (extensions.send, config.warnings.concat())
        })
    };
    assert_eq!(read(""), Ok((SendMode::Private, String::new())));
    assert_eq!(read("delivery.send = 'flood'"), Ok((SendMode::Flood, String::new())));
    assert_eq!(read("delivery.send = 'Strict'"), Ok((SendMode::Strict, String::new())));
    let (_, warning) = read("delivery.send = 'strict'\nnet.active_profiles = ['tcp']").unwrap();
    assert!(warning.contains("delivery.send: no message will leave"), "{warning}");
    let error = read("delivery.send = 'stict'").unwrap_err().to_string();
    assert_eq!(error, r#"f: delivery.send: expected "private", "strict" or "flood""#);
}

fn locate(text: &str) -> Location {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Source::new(&Cli { config: Some(file.path().into()), ..Cli::default() }).unwrap().locate()
}

#[test]
fn a_node_is_found_whatever_else_is_wrong_in_its_config() {
    let good = "datastore = '/db' # here\r\n[rpc]\r\nrpc_listen = 'tcp://127.0.0.1:1'\r\nowner_only = true";
    for (before, after) in [
        ("\u{feff}", "\nautojoin = 1"),
        ("\u{feff}", "\n[net\nlocalnet = tru"),
        ("autojoin = ['#dev'\n", ""),
        ("[oops\n#datastore = '/old'\n", "\n[net]\np2p_datastore = '/other'"),
    ] {
        let found = locate(&format!("{before}{good}{after}"));
        assert_eq!(found.datastore, Ok("/db".into()), "{before}{after}");
        assert_eq!(found.rpc_listen.unwrap().to_string(), "tcp://127.0.0.1:1");
        assert!(found.is_owner_only);
    }
    assert!(locate("irc_listen = 'none'").rpc_listen.is_ok());
    assert_eq!(locate("broken").datastore, Ok(parse("", "").unwrap().datastore));
}

#[test]
fn a_slip_in_the_keys_for_tor_never_leads_to_the_public_relays() {
    for text in [
        "net.tor_bridge = []",
        "net.bridges = []",
        "tor_bridges = []",
        "[delivery]\ntor_bridges = []",
        "[net.profiles.i2p]\ntor_brigdes = []",
        "[tor]\nUseBridges = 1",
    ] {
        assert!(error(text, "").contains("the key is `tor_bridges`, under [net]"), "{text}");
    }
    assert!(error("net.torclient = 'daemon'", "").contains("the key is `tor_client`"));
    let client = |text: &str| {
        let read = Config::parse_extended(Path::new("f"), text.as_bytes(), &Default::default());
        read.unwrap().1.tor.client
    };
    for text in ["net.tor_socks_proxy = ''", "net.profiles.tor.tor_socks5_proxy = ''"] {
        assert_eq!(client(text), Some(crate::tor::Client::Daemon), "{text}");
    }
    assert_eq!(client("net.i2p_socks5_proxy = 'socks5://h:1'\nchannel.'#bridge'.topic = ''"), None);
}

#[test]
fn a_datastore_that_cannot_be_read_does_not_become_the_default() {
    for text in [
        "datastore = '/db",
        "datastore = “/db”",
        "datastore: /db",
        "datastor = '/db'",
        "datastore = 1",
        "[rpc]\ndatastore = '/db'",
        "datastore = '/a'\ndatastore = '/b'",
        "d\0a\0t\0a\0s\0t\0o\0r\0e\0",
    ] {
        assert!(locate(text).datastore.is_err(), "{text}");
    }
}

#[test]
fn only_a_new_config_closes_the_rpc_and_none_serves_metrics_unasked() {
    let read = |text: &str| {
        let (_, it) =
            Config::parse_extended(Path::new("f"), text.as_bytes(), &Default::default()).unwrap();
        (it.is_rpc_owner_only, it.metrics_listen)
    };
    assert_eq!([read(""), read(DEFAULT_CONFIG)], [(false, None), (true, None)]);
}
