//! The client's end of a connection, for the commands.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use darkirc_core::net::Address;
use serde_json::{Value, json};
use socket2::Socket;

use super::socket;

/// How long a node may take over a reply.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 64 << 20;

pub(crate) struct Client(BufReader<Socket>);

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    /// There was no reply, so the node may or may not have done it.
    #[error(transparent)]
    Lost(#[from] io::Error),
    #[error("{message}")]
    Refused { code: i32, message: String },
}

impl Client {
    /// Connects to the owner's socket.
    pub fn in_datastore(datastore: &Path) -> io::Result<Self> {
        Ok(Self(BufReader::new(socket::connect(datastore, PATIENCE)?)))
    }

    /// Any user may be listening there, so it is to be told nothing private.
    pub(super) fn on_port(address: &Address) -> io::Result<Self> {
        let socket = TcpStream::connect(address.host_and_port().unwrap_or_default())?;
        Ok(Self(BufReader::new(socket.into())))
    }

    pub fn call(&mut self, method: &str, params: Value) -> Result<Value, CallError> {
        self.call_within(PATIENCE, method, params)
    }

    pub fn call_within(
        &mut self,
        patience: Duration,
        method: &str,
        params: Value,
    ) -> Result<Value, CallError> {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        // A node that turns a client away says why, and may have hung up by now.
        let written = self.0.get_mut().write_all(format!("{request}\n").as_bytes());
        let mut reply =
            self.read(Some(patience)).map_err(|error| written.err().unwrap_or(error))?;
        if let Some(result) = reply.get_mut("result") {
            return Ok(result.take());
        }
        let code = reply.pointer("/error/code").and_then(Value::as_i64);
        let message = reply.pointer("/error/message").and_then(Value::as_str).unwrap_or_default();
        let code = code.and_then(|code| code.try_into().ok()).unwrap_or_default();
        Err(CallError::Refused { code, message: message.to_owned() })
    }

    /// Waits for a notification, and returns its method and its one parameter.
    pub fn notification(&mut self) -> io::Result<(String, Value)> {
        let mut line = self.read(None)?;
        let method = line.get("method").and_then(Value::as_str).unwrap_or_default().to_owned();
        Ok((method, line.pointer_mut("/params/0").map(Value::take).unwrap_or_default()))
    }

    fn read(&mut self, patience: Option<Duration>) -> io::Result<Value> {
        self.0.get_ref().set_read_timeout(patience)?;
        let mut line = Vec::new();
        match (&mut self.0).take(MAX_REPLY_BYTES).read_until(b'\n', &mut line) {
            Ok(_) if line.ends_with(b"\n") => Ok(serde_json::from_slice(&line)?),
            Ok(_) => Err(io::Error::other("the node hung up")),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(io::Error::other("the node did not reply in time"))
            }
            Err(error) => Err(error),
        }
    }
}
