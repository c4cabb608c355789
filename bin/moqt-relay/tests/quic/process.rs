//! The `moqt-relay` program as a child process.

use crate::support::*;
use smol::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use smol::process::{Child, ChildStderr, ChildStdout, Command, Stdio};
use smol::stream::StreamExt;
use std::net::SocketAddr;

pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_moqt-relay"));
    command.args(args).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// What a command that must fail says.
pub async fn failure(args: &[&str]) -> String {
    let output = command(args).output().await.unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

/// A relay. Dropping it kills it.
pub struct Process {
    pub child: Child,
    pub address: SocketAddr,
    stdout: Lines<BufReader<ChildStdout>>,
    stderr: Lines<BufReader<ChildStderr>>,
}

pub async fn start(args: &[&str]) -> Process {
    start_at(([127, 0, 0, 1], 0).into(), args).await
}

pub async fn start_at(address: SocketAddr, args: &[&str]) -> Process {
    Process::spawn(command(args).args(["--listen", &address.to_string()])).await
}

impl Process {
    pub async fn spawn(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines();
        let stderr = BufReader::new(child.stderr.take().unwrap()).lines();
        let first = stdout.next().await.expect("the relay did not start").unwrap();
        let address = first.strip_prefix("listening on moqt://").unwrap().parse().unwrap();
        Self { child, address, stdout, stderr }
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{}", self.address)
    }

    pub async fn client(&self, scheme: &str) -> Client {
        Client::connect_url(&self.url(scheme), &Trust::Anyone).await.unwrap()
    }

    /// The rest of the next line of its output that starts with `label`.
    pub async fn printed(&mut self, label: &str) -> String {
        let rest =
            |line: std::io::Result<String>| line.unwrap().strip_prefix(label).map(String::from);
        self.stdout.find_map(rest).await.unwrap()
    }

    /// Its log, up to the next line that holds `text`.
    pub async fn logged(&mut self, text: &str) -> String {
        let mut log = String::new();
        while !log.contains(text) {
            log +=
                &self.stderr.next().await.unwrap_or_else(|| panic!("no {text} in {log}")).unwrap();
        }
        log
    }

    /// Sends SIGKILL, and returns the address once it is free.
    pub async fn kill(mut self) -> SocketAddr {
        self.child.kill().unwrap();
        self.child.status().await.unwrap();
        self.address
    }

    pub async fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    }
}

/// The response to `GET path`.
pub async fn get(address: &str, path: &str) -> String {
    http(address, &format!("GET {path} HTTP/1.1\r\nHost: relay\r\n\r\n")).await
}

pub async fn http(address: &str, request: &str) -> String {
    let mut stream = smol::net::TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}
