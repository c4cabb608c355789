//! Nodes chat through onion services on a private Tor network. Run it with `make test-tor`.
//!
//! The network has its own directory authorities, so no `tor` here contacts the real one.

#![allow(clippy::restriction, reason = "a panic here is a failed test")]

#[path = "node/support/mod.rs"]
pub mod support;

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use support::{Config, KillOnDrop, Node, Port};
use tempfile::TempDir;

const AUTHORITIES: usize = 3;
const RELAYS: usize = 3;

/// A new network needs a few votes before onion services work.
const TOR_PATIENCE: Duration = Duration::from_secs(600);

const RELAY: &str = "
    SocksPort 0
    Address 127.0.0.1
    AddressDisableIPv6 1
    AssumeReachable 1
    ExitRelay 0
    ContactInfo none
    ServerDNSDetectHijacking 0
    ServerDNSResolvConfFile /dev/null
    ServerDNSTestAddresses";

const AUTHORITY: &str = "
    AuthoritativeDirectory 1
    V3AuthoritativeDirectory 1
    V3AuthVotingInterval 20
    V3AuthVoteDelay 4
    V3AuthDistDelay 4
    TestingV3AuthInitialVotingInterval 20
    TestingV3AuthInitialVoteDelay 4
    TestingV3AuthInitialDistDelay 4
    TestingDirAuthVoteGuard *
    TestingDirAuthVoteHSDir *";

/// One `tor`. A relay's ports are its OR and directory ports, a client's its SOCKS and control ports.
struct Tor {
    process: Option<KillOnDrop>,
    home: TempDir,
    ports: [Port; 2],
    role: String,
}

impl Tor {
    fn new(role: impl FnOnce(&Port, &Port) -> String) -> Self {
        let ports = [Port::reserve(), Port::reserve()];
        Self {
            process: None,
            home: tempfile::tempdir().unwrap(),
            role: role(&ports[0], &ports[1]),
            ports,
        }
    }

    fn relay(extra: &str) -> Self {
        Self::new(|or, dir| format!("ORPort 127.0.0.1:{or}\nDirPort 127.0.0.1:{dir}{RELAY}{extra}"))
    }

    fn client() -> Self {
        Self::new(|socks, control| {
            format!(
                "SocksPort 127.0.0.1:{socks}\nControlPort 127.0.0.1:{control}\nCookieAuthentication 1"
            )
        })
    }

    fn command(&self, authorities: &str) -> Command {
        let (home, torrc) = (self.home.path().display(), self.home.path().join("torrc"));
        let common = format!(
            "TestingTorNetwork 1\nUseDefaultFallbackDirs 0\nDataDirectory {home}\n\
             PathsNeededToBuildCircuits 0.67\nLog notice file {home}/log"
        );
        fs::write(&torrc, format!("{common}\n{}\n{authorities}\n", self.role)).unwrap();
        let mut command = Command::new("tor");
        command.args(["--hush", "--defaults-torrc", "/dev/null", "-f"]).arg(torrc);
        command.stdout(Stdio::null());
        command
    }

    /// Makes an authority's keys, and returns the line that tells the others of it.
    fn make_authority(&self) -> String {
        let ([or, dir], keys) = (&self.ports, self.home.path().join("keys"));
        fs::create_dir(&keys).unwrap();
        let mut gencert = Command::new("tor-gencert");
        gencert.args([
            "--create-identity-key",
            "--passphrase-fd",
            "0",
            "-a",
            &format!("127.0.0.1:{dir}"),
        ]);
        let mut gencert =
            gencert.current_dir(&keys).stdin(Stdio::piped()).spawn().expect("install Debian's tor");
        gencert.stdin.take().unwrap().write_all(b"testing\n").unwrap();
        assert!(gencert.wait().unwrap().success());
        let line = |identity: &str, fingerprint: &str| {
            format!(
                "DirAuthority a{or} orport={or} no-v2 v3ident={identity} 127.0.0.1:{dir} {fingerprint}\n"
            )
        };
        let word_after = |file: &str, word: &str| {
            let text = fs::read_to_string(self.home.path().join(file)).unwrap();
            text.split_whitespace().skip_while(|found| *found != word).nth(1).unwrap().to_owned()
        };
        let identity = word_after("keys/authority_certificate", "fingerprint");
        let mut list = self.command(&line(&identity, &"F".repeat(40)));
        assert!(list.arg("--list-fingerprint").status().unwrap().success(), "{}", self.log());
        line(&identity, &word_after("fingerprint", "Unnamed"))
    }

    fn start(&mut self, authorities: &str) {
        self.process = Some(KillOnDrop(self.command(authorities).spawn().unwrap()));
    }

    fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }

    /// The config of a node that uses this client, with these keys in its profile.
    fn node(&self, profile: &str) -> Config {
        let [socks, control] = &self.ports;
        Config::with(format!(
            "skip_dag_sync = false
             [net]
             localnet = false
             active_profiles = ['tor']
             tor_socks5_proxy = 'socks5://127.0.0.1:{socks}'
             tor_control = 'tcp://127.0.0.1:{control}'
             profiles.tor = {{ {profile} }}"
        ))
    }
}

impl Drop for Tor {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- log of the tor on port {} ---\n{}", self.ports[0], self.log());
        }
    }
}

fn wait_for_tor(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TOR_PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(500));
    }
    println!("{what} after {:.0?}", start.elapsed());
}

fn onion_address(node: &Node) -> String {
    let published = || node.rpc("p2p.get_info")["external_addrs"][0].as_str().map(str::to_owned);
    support::poll(published).expect("no onion service was published")
}

#[test]
fn a_message_leaves_on_a_spare_circuit_and_comes_back_confirmed() {
    let mut tors: Vec<_> = (0..AUTHORITIES).map(|_| Tor::relay(AUTHORITY)).collect();
    let authorities: String = tors.iter().map(Tor::make_authority).collect();
    tors.extend((0..RELAYS).map(|_| Tor::relay("")));
    let mut clients = [Tor::client(), Tor::client()];
    tors.iter_mut().chain(&mut clients).for_each(|tor| tor.start(&authorities));
    wait_for_tor("Tor has bootstrapped", || clients.iter().all(|tor| tor.log().contains("100%")));

    let port = Port::reserve();
    let mut service =
        Node::spawn(clients[0].node(&format!("inbound = ['tor://127.0.0.1:{port}']")));
    let address = onion_address(&service);
    assert!(service.terminate().success());
    service.start();
    assert_eq!(onion_address(&service), address, "the service lost its key");

    let second_port = Port::reserve();
    let second = format!("inbound = ['tor://127.0.0.1:{second_port}'], peers = ['{address}']");
    let second = Node::spawn(clients[0].node(&second));
    let second_address = onion_address(&second);
    wait_for_tor("the services are connected", || second.rpc("node.status")["synced"] == true);

    // Its one peer is the first service. In strict mode nothing can leave that way, so the message
    // must go to the only other host that it knows, and come back through the first.
    let mut visitor = Node::new(clients[1].node(&format!("peers = ['{address}']")));
    let hostlist = visitor.home().join("hosts.tsv");
    fs::write(&hostlist, format!("white\t{second_address}\t0\n")).unwrap();
    visitor.config.toml += &format!("\nhostlist = {hostlist:?}\n[delivery]\nsend = 'strict'");
    visitor.start();
    let (alice, bob) = (visitor.irc("alice").join("#dev"), service.irc("bob").join("#dev"));
    alice.send("PRIVMSG #dev :typed before there was a circuit");
    let is_confirmed = |node: &Node| {
        node.rpc("delivery.list")
            .as_array()
            .unwrap()
            .iter()
            .any(|record| record["confirmed"] == true)
    };
    wait_for_tor("the message is confirmed", || is_confirmed(&visitor));
    bob.expect("PRIVMSG #dev :typed before there was a circuit");
    assert_eq!(visitor.peer_count(), 1, "a spare is no peer");

    bob.send("PRIVMSG #dev :and back through the onion");
    wait_for_tor("the answer has come", || !alice.seen(":and back through the onion").is_empty());
    support::wait_until("the receipt", || {
        service.delivery_states().contains(&"delivered".to_owned())
    });
}
