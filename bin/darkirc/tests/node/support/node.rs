//! A `darkirc` process with a home directory and ports of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::SystemTime;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Irc, PATIENCE, Port, clock, poll, wait_until};

/// The program under test.
pub const BINARY: &str = env!("CARGO_BIN_EXE_darkirc");

/// The node logs this once all its listeners are open.
const STARTED: &str = "Node started";

/// How a node differs from the plain one, which is alone, synced, and listens on `tcp`.
#[derive(Clone, Default)]
pub struct Config {
    /// URLs of manual peers; see [`Node::url`].
    pub peers: Vec<String>,
    /// TOML merged over the plain config key by key, so it may override any setting.
    pub toml: String,
    /// More command-line arguments.
    pub args: Vec<String>,
    /// A command to run the node under, such as `["strace", "-f"]`.
    pub wrapper: Vec<String>,
    /// Shifts the wall clock, such as `"-2h"`. A shift in plain seconds is exact: it is not moved
    /// away from the turn of the hour. Needs `faketime`.
    pub clock: Option<String>,
}

impl Config {
    /// The plain config with `toml` merged over it.
    pub fn with(toml: impl Into<String>) -> Self {
        Self { toml: toml.into(), ..Self::default() }
    }

    /// Also dials `node`.
    pub fn peer(mut self, node: &Node) -> Self {
        self.peers.push(node.url());
        self
    }

    /// Also passes `args`.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|arg| arg.to_string()));
        self
    }
}

/// A node. Dropping it kills the process, and prints its log if the test is failing.
pub struct Node {
    /// Applies from the next [`Node::start`] or [`Node::write_config`].
    pub config: Config,
    /// The IRC listener.
    pub irc_port: Port,
    /// The listener for peers.
    pub p2p_port: Port,
    /// The JSON-RPC listener.
    pub rpc_port: Port,
    home: TempDir,
    shift_secs: i64,
    process: Option<Child>,
}

impl Node {
    /// A node that is not running yet.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            irc_port: Port::reserve(),
            p2p_port: Port::reserve(),
            rpc_port: Port::reserve(),
            home: tempfile::Builder::new().prefix("darkirc-").tempdir().unwrap(),
            shift_secs: clock::shift_secs(),
            process: None,
        }
    }

    /// A node that is not running yet, with a datastore of format 1 and its clock at five minutes
    /// after that was written.
    pub fn of_format_1(config: Config) -> Self {
        let shift = 1_798_164_900 - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
        let node = Self::new(Config { clock: Some(format!("{shift:+}")), ..config });
        let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-1.tar.gz");
        let unpacked = Command::new("tar").args(["-xzf", archive, "-C"]).arg(node.home()).status();
        assert!(unpacked.unwrap().success());
        node
    }

    /// A running node.
    #[track_caller]
    pub fn spawn(config: Config) -> Self {
        let mut node = Self::new(config);
        node.start();
        node
    }

    /// Its `$HOME`, which holds `config.toml`, `log` and the datastore `db`.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Its config file.
    pub fn config_path(&self) -> PathBuf {
        self.home().join("config.toml")
    }

    /// Where peers reach it.
    pub fn url(&self) -> String {
        format!("tcp://127.0.0.1:{}", self.p2p_port)
    }

    /// Writes [`Node::config`] to the config file.
    pub fn write_config(&self) {
        let Self { irc_port, rpc_port, config: Config { peers, .. }, .. } = self;
        let (datastore, inbound) = (self.home().join("db"), self.url());
        let plain = format!(
            r#"irc_listen = "tcp://127.0.0.1:{irc_port}"
            datastore = {datastore:?}
            skip_dag_sync = true
            autojoin = []
            rpc.rpc_listen = "tcp://127.0.0.1:{rpc_port}"
            [net]
            localnet = true
            outbound_connections = 0
            inbound_connections = 64
            active_profiles = ["tcp"]
            profiles.tcp = {{ seeds = [], peers = {peers:?}, inbound = [{inbound:?}] }}"#
        );
        let mut table = plain.parse().unwrap();
        merge(&mut table, self.config.toml.parse().unwrap());
        fs::write(self.config_path(), table.to_string()).unwrap();
    }

    /// A command that runs the program with this node's config file and home.
    pub fn command(&self) -> Command {
        let shift = self.config.clock.as_ref().map(|shift| clock::add(shift, self.shift_secs));
        let faketime = shift.iter().flat_map(|shift| ["faketime", "-f", shift]);
        let wrapper = self.config.wrapper.iter().map(String::as_str);
        let mut words: Vec<_> = wrapper.chain(faketime).chain([BINARY]).collect();
        let has_faketime = words.contains(&"faketime");
        if has_faketime {
            // Any killed faketime leaves these, and the next with its process id then fails.
            let clear = r#"rm -f /dev/shm/sem.faketime_sem_$$ /dev/shm/faketime_shm_$$; exec "$@""#;
            words.splice(..0, ["sh", "-c", clear, "sh"]);
        }
        let mut words = words.into_iter();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).arg("--config").arg(self.config_path()).args(&self.config.args);
        command.env("HOME", self.home()).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        if self.shift_secs != 0 && !has_faketime {
            clock::shift(&mut command, self.shift_secs);
        }
        command.env_remove("XDG_CONFIG_HOME").env_remove("XDG_DATA_HOME").stdin(Stdio::null());
        command
    }

    /// Writes the config and starts the process, without waiting for it.
    pub fn launch(&mut self) {
        assert!(self.process.is_none(), "the node is already running");
        self.write_config();
        let log = File::options().create(true).append(true).open(self.home().join("log")).unwrap();
        let mut command = self.command();
        // Its own group, so that a signal also reaches a node under a wrapper.
        command.stdout(log.try_clone().unwrap()).stderr(log).process_group(0);
        self.process = Some(command.spawn().unwrap_or_else(|e| panic!("{command:?}: {e}")));
    }

    /// Writes the config, starts the process and waits until it listens.
    #[track_caller]
    pub fn start(&mut self) {
        let earlier_starts = self.log().matches(STARTED).count();
        self.wait_for_datastore();
        self.launch();
        wait_until("the node has started", || {
            assert!(self.is_running(), "the node exited while starting");
            self.log().matches(STARTED).count() > earlier_starts
        });
    }

    /// The process id, which is the wrapper's if there is one.
    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the node is not running").id()
    }

    /// Whether the process is alive.
    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| process.try_wait().unwrap().is_none())
    }

    /// Sends a signal by name, such as `"HUP"`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} -- -{}", self.pid());
        Command::new("sh").args(["-c", &kill]).status().unwrap();
    }

    /// Waits for the process to end.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let process = self.process.as_mut().expect("the node is not running");
        let status = poll(|| process.try_wait().unwrap()).expect("the node did not exit");
        // Other programs that use faketime would trip over these.
        for leftover in ["sem.faketime_sem", "faketime_shm"] {
            let _ = fs::remove_file(format!("/dev/shm/{leftover}_{}", process.id()));
        }
        self.process = None;
        status
    }

    /// `kill -9`. Does nothing to a node that is not running.
    pub fn kill(&mut self) {
        if !self.is_running() {
            self.process = None;
            return;
        }
        self.signal("KILL");
        self.wait_for_exit();
        self.wait_for_datastore();
    }

    /// Waits until nothing has its datastore open. A wrapper can be gone before the node is, and sled
    /// lets go only a moment after it is dropped.
    pub fn wait_for_datastore(&self) {
        if let Ok(database) = File::open(self.home().join("db/db")) {
            poll(|| database.try_lock().ok());
        }
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.wait_for_exit()
    }

    /// `kill -9`, then a start on the same data and ports.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    /// All that it has printed, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.home().join("log")).unwrap_or_default()).into_owned()
    }

    /// Waits until the log contains `text`.
    #[track_caller]
    pub fn expect_log(&self, text: &str) {
        wait_until(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    /// A registered IRC client that has joined nothing; see [`Irc::join`].
    #[track_caller]
    pub fn irc(&self, nick: &str) -> Irc {
        self.irc_with_caps(nick, "")
    }

    /// The same, with these space-separated capabilities.
    #[track_caller]
    pub fn irc_with_caps(&self, nick: &str, caps: &str) -> Irc {
        Irc::register(self.irc_port.number(), nick, caps)
    }

    /// The result of a JSON-RPC method that takes no parameters.
    #[track_caller]
    pub fn rpc(&self, method: &str) -> Value {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.rpc_port.number())).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": []});
        stream.write_all(format!("{request}\n").as_bytes()).unwrap();
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line).unwrap();
        let reply: Value = serde_json::from_str(&line).unwrap();
        reply.get("result").unwrap_or_else(|| panic!("{method}: {reply}")).clone()
    }

    /// The state of every record in `delivery.list`, sorted.
    #[track_caller]
    pub fn delivery_states(&self) -> Vec<String> {
        let records = self.rpc("delivery.list");
        let state = |record: &Value| record["state"].as_str().unwrap().to_owned();
        let mut states: Vec<_> = records.as_array().unwrap().iter().map(state).collect();
        states.sort();
        states
    }

    /// How many peers it is connected to.
    #[track_caller]
    pub fn peer_count(&self) -> usize {
        self.rpc("p2p.get_info")["channels"].as_array().unwrap().len()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- log of the node at {} ---\n{}", self.url(), self.log());
        }
    }
}

fn merge(base: &mut toml::Table, over: toml::Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(over)) => merge(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
