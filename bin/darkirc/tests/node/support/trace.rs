//! What a node asks of the network, as `strace` sees it.

use std::fs;

use super::Node;

/// A port is no sign of a lookup: some Tor relays listen on 53.
const SIGNS_OF_A_LOOKUP: [&str; 3] = ["SOCK_DGRAM", "resolv.conf", "/etc/hosts"];

/// The system calls of a node.
pub struct Trace(String);

impl Trace {
    /// Has `node` traced from its next start.
    pub fn attach(node: &mut Node) {
        let file = node.home().join("trace").display().to_string();
        let calls = "trace=socket,connect,openat";
        let strace = ["strace", "-f", "--seccomp-bpf", "-e", calls, "-o", &file];
        node.config.wrapper = strace.map(String::from).into();
    }

    /// What `node` has done so far.
    pub fn of(node: &Node) -> Self {
        Self(fs::read_to_string(node.home().join("trace")).unwrap())
    }

    /// Each attempt to connect, whatever came of it.
    pub fn connects(&self) -> Vec<&str> {
        self.0.lines().filter(|line| line.contains("connect(")).collect()
    }

    /// The attempts to connect to this port of loopback.
    pub fn connects_to_loopback(&self, port: u16) -> Vec<&str> {
        let address = format!("htons({port}), sin_addr=inet_addr(\"127.0.0.1\")");
        self.connects().into_iter().filter(|line| line.contains(&address)).collect()
    }

    /// The calls that belong to looking up a host's name.
    pub fn lookups(&self) -> Vec<&str> {
        let is_lookup = |line: &&str| SIGNS_OF_A_LOOKUP.iter().any(|sign| line.contains(sign));
        self.0.lines().filter(is_lookup).collect()
    }
}
