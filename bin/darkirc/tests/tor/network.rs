//! A private Tor network of C daemons, and clients for it.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use tempfile::TempDir;

use crate::support::{Config, KillOnDrop, Port, namespace};
use crate::wait_for_tor;

const AUTHORITIES: usize = 3;
const RELAYS: usize = 5;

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

/// On a test network a daemon changes an onion service's keys every 24 votes, and Arti has to be told.
const AUTHORITY: &str = "
    AuthoritativeDirectory 1
    V3AuthoritativeDirectory 1
    V3AuthVotingInterval 20
    V3AuthVoteDelay 4
    V3AuthDistDelay 4
    TestingV3AuthInitialVotingInterval 20
    TestingV3AuthInitialVoteDelay 4
    TestingV3AuthInitialDistDelay 4
    ConsensusParams hsdir_interval=8
    TestingDirAuthVoteGuard *
    TestingDirAuthVoteHSDir *";

/// All tests share it. The end of the namespace ends its processes.
pub static NETWORK: LazyLock<Network> = LazyLock::new(Network::start);

pub struct Network {
    relays: Vec<Tor>,
    /// The lines that name the authorities in a `torrc`.
    authorities: String,
}

impl Network {
    fn start() -> Self {
        namespace::assert_only_loopback();
        let mut relays: Vec<_> = (0..AUTHORITIES).map(|_| Tor::relay(AUTHORITY)).collect();
        let authorities: String = relays.iter().map(Tor::make_authority).collect();
        relays.extend((0..RELAYS).map(|_| Tor::relay("")));
        relays.iter_mut().for_each(|tor| tor.start(&authorities));
        wait_for_tor("the relays are in the consensus", || {
            let consensus = relays[0].read("cached-microdesc-consensus");
            consensus.matches("\nr ").count() == relays.len()
        });
        Self { relays, authorities }
    }

    /// A client that has bootstrapped.
    pub fn daemon(&self) -> Tor {
        self.bootstrap(Tor::client())
    }

    /// An obfs4 bridge that has bootstrapped, and its line.
    pub fn bridge(&self) -> (Tor, String) {
        let port = Port::reserve();
        let bridge = self.bootstrap(Tor::relay(&format!(
            "\nBridgeRelay 1\nPublishServerDescriptor 0\nExtORPort auto
             ServerTransportPlugin obfs4 exec /usr/bin/obfs4proxy
             ServerTransportListenAddr obfs4 127.0.0.1:{port}"
        )));
        let template = bridge.read("pt_state/obfs4_bridgeline.txt");
        let (_, parameters) = template.rsplit_once("<FINGERPRINT>").expect("install obfs4proxy");
        let fingerprint = bridge.word_after("fingerprint", "Unnamed");
        (bridge, format!("obfs4 127.0.0.1:{port} {fingerprint}{}", parameters.trim_end()))
    }

    fn bootstrap(&self, mut tor: Tor) -> Tor {
        tor.start(&self.authorities);
        wait_for_tor("a daemon has bootstrapped", || tor.read("log").contains("100%"));
        tor
    }

    /// The config of a node with the built-in Tor, with these keys in its profile.
    pub fn built_in(&self, profile: &str) -> Config {
        let identity = |tor: &Tor| tor.word_after("keys/authority_certificate", "fingerprint");
        let identities: Vec<_> = self.relays[..AUTHORITIES].iter().map(identity).collect();
        let caches: Vec<_> = self.relays.iter().map(Tor::as_fallback_cache).collect();
        let settings = format!(
            "tor_network.authorities.v3idents = {identities:?}
             tor_network.fallback_caches = [{}]
             # All relays are in one subnet.
             path_rules.ipv4_subnet_family_prefix = 33",
            caches.join(", ")
        );
        let (mut file, path) = tempfile::NamedTempFile::new().unwrap().keep().unwrap();
        file.write_all(settings.as_bytes()).unwrap();
        Config::with(format!(
            "skip_dag_sync = false
             [net]
             localnet = false
             active_profiles = ['tor']
             tor_arti_config = {path:?}
             profiles.tor = {{ {profile} }}"
        ))
    }

    /// The ports at which clients reach the relays.
    pub fn relay_ports(&self) -> Vec<u16> {
        self.relays.iter().map(|tor| tor.ports[0].number()).collect()
    }
}

/// One `tor`. A relay's ports are its OR and directory ports, a client's its SOCKS and control ports.
pub struct Tor {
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
        let identity = self.word_after("keys/authority_certificate", "fingerprint");
        let mut list = self.command(&line(&identity, &"F".repeat(40)));
        assert!(list.arg("--list-fingerprint").status().unwrap().success(), "{}", self.read("log"));
        line(&identity, &self.word_after("fingerprint", "Unnamed"))
    }

    fn start(&mut self, authorities: &str) {
        self.process = Some(KillOnDrop(self.command(authorities).spawn().unwrap()));
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.home.path().join(file)).unwrap_or_default()
    }

    fn word_after(&self, file: &str, word: &str) -> String {
        let text = self.read(file);
        text.split_whitespace().skip_while(|found| *found != word).nth(1).unwrap().to_owned()
    }

    fn as_fallback_cache(&self) -> String {
        let key = fs::read(self.home.path().join("keys/ed25519_master_id_public_key")).unwrap();
        format!(
            "{{ rsa_identity = '{}', ed_identity = '{}', orports = ['127.0.0.1:{}'] }}",
            self.word_after("fingerprint", "Unnamed"),
            BASE64_STANDARD_NO_PAD.encode(&key[key.len() - 32..]),
            self.ports[0]
        )
    }

    /// The circuits that visitors have open to this client's onion services.
    pub fn visitors_circuits(&self) -> Vec<String> {
        let cookie = hex::encode(fs::read(self.home.path().join("control_auth_cookie")).unwrap());
        let mut control =
            TcpStream::connect((Ipv4Addr::LOCALHOST, self.ports[1].number())).unwrap();
        write!(control, "AUTHENTICATE {cookie}\r\nGETINFO circuit-status\r\nQUIT\r\n").unwrap();
        let mut reply = String::new();
        control.read_to_string(&mut reply).unwrap();
        reply.lines().filter(|line| line.contains("HSSR_JOINED")).map(str::to_owned).collect()
    }

    /// The config of a node that uses this client, with these keys in its profile.
    pub fn node(&self, profile: &str) -> Config {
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
            eprintln!("--- log of the tor on port {} ---\n{}", self.ports[0], self.read("log"));
        }
    }
}
