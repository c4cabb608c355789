//! What bots and operators use: the subcommands, and the owner's socket.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::{Node, PATIENCE};

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// Its exit status.
    pub code: i32,
    /// Its standard output.
    pub out: String,
    /// Its standard error.
    pub err: String,
}

impl Ran {
    /// Waits for the end of a command from [`Node::begin`].
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Self { code: output.status.code().unwrap(), out, err }
    }

    /// Checks the exit status, and that standard error has these words.
    #[track_caller]
    pub fn ends(self, code: i32, words: &str) -> Self {
        assert!(self.code == code && self.err.contains(words), "{self:?}");
        self
    }

    /// The output, as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

impl Node {
    /// Starts the program with this node's config, these words and this input.
    pub fn begin(&self, words: &str, input: impl AsRef<[u8]>) -> Child {
        let mut command = self.command();
        command.args(words.split_whitespace());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        // It may exit without reading.
        let _ = child.stdin.take().unwrap().write_all(input.as_ref());
        child
    }

    /// Runs it to its end, without input.
    pub fn run(&self, words: &str) -> Ran {
        Ran::of(self.begin(words, ""))
    }

    /// A connection to the owner's socket.
    pub fn socket(&self) -> Socket {
        let stream = UnixStream::connect(self.home().join("db/darkirc_rpc.sock")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Socket(BufReader::new(stream))
    }
}

/// A JSON-RPC client on the owner's socket.
pub struct Socket(BufReader<UnixStream>);

impl Socket {
    /// The whole reply.
    #[track_caller]
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.0.get_mut().write_all(format!("{request}\n").as_bytes()).unwrap();
        self.line()
    }

    /// The result.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let reply = self.ask(method, params);
        reply.get("result").unwrap_or_else(|| panic!("{method}: {reply}")).clone()
    }

    /// The next line from the node.
    #[track_caller]
    pub fn line(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }
}
