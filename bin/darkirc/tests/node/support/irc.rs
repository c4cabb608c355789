//! A line-based IRC client that answers pings and remembers all that it was sent.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::poll;

/// One connection to a node's IRC port. Dropping it hangs up without a `QUIT`.
pub struct Irc(Arc<Connection>);

struct Connection {
    writer: Mutex<TcpStream>,
    lines: Mutex<Vec<String>>,
    closed: AtomicBool,
}

impl Connection {
    fn write(&self, line: &[u8]) -> std::io::Result<()> {
        self.writer.lock().write_all(&[line, b"\r\n"].concat())
    }

    fn read(&self, stream: TcpStream) {
        for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line).trim_end_matches('\r').to_owned();
            if let Some(token) = line.strip_prefix("PING ") {
                let _ = self.write(format!("PONG {token}").as_bytes());
            }
            self.lines.lock().push(line);
        }
        self.closed.store(true, Ordering::SeqCst);
    }
}

impl Irc {
    /// Connects without registering.
    pub fn connect(port: u16) -> Self {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).expect("no IRC listener");
        stream.set_nodelay(true).unwrap();
        let connection = Arc::new(Connection {
            writer: Mutex::new(stream.try_clone().unwrap()),
            lines: Mutex::default(),
            closed: AtomicBool::new(false),
        });
        let reader = connection.clone();
        std::thread::spawn(move || reader.read(stream));
        Self(connection)
    }

    /// Connects and registers with `nick` as nick and username. `caps` may be empty.
    #[track_caller]
    pub fn register(port: u16, nick: &str, caps: &str) -> Self {
        let irc = Self::connect(port);
        irc.send(format!("CAP LS 302\r\nNICK {nick}\r\nUSER {nick} 0 * :{nick}"));
        if !caps.is_empty() {
            irc.send(format!("CAP REQ :{caps}"));
        }
        irc.send("CAP END");
        irc.expect(" 001 ");
        irc
    }

    /// Joins `channel` and waits for the confirmation.
    #[track_caller]
    pub fn join(self, channel: &str) -> Self {
        self.send(format!("JOIN {channel}"));
        self.expect_line(channel, |line| line.contains(" JOIN ") && line.contains(channel));
        self
    }

    /// Sends one line; the line ending is added.
    #[track_caller]
    pub fn send(&self, line: impl AsRef<[u8]>) {
        self.0.write(line.as_ref()).expect("the node closed the IRC connection");
    }

    /// Every line received so far.
    pub fn lines(&self) -> Vec<String> {
        self.0.lines.lock().clone()
    }

    /// The lines received so far that contain `text`.
    pub fn seen(&self, text: &str) -> Vec<String> {
        self.0.lines.lock().iter().filter(|line| line.contains(text)).cloned().collect()
    }

    /// The first line, past or future, that contains `text`.
    #[track_caller]
    pub fn expect(&self, text: &str) -> String {
        self.expect_line(text, |line| line.contains(text))
    }

    /// The first line, past or future, that `matches`; `what` names it if there is none.
    #[track_caller]
    pub fn expect_line(&self, what: &str, matches: impl Fn(&str) -> bool) -> String {
        let found = poll(|| {
            let closed = self.is_closed();
            let line = self.0.lines.lock().iter().find(|line| matches(line)).cloned();
            (closed || line.is_some()).then_some(line)
        });
        match found.flatten() {
            Some(line) => line,
            None => panic!("no IRC line with {what:?} among:\n{}", self.lines().join("\n")),
        }
    }

    /// Returns once the node has handled every line sent so far.
    #[track_caller]
    pub fn round_trip(&self) {
        let token = format!("round-trip-{}", rand::random::<u64>());
        self.send(format!("PING :{token}"));
        self.expect(&token);
    }

    /// Whether the node has hung up.
    pub fn is_closed(&self) -> bool {
        self.0.closed.load(Ordering::SeqCst)
    }
}

impl Drop for Irc {
    fn drop(&mut self) {
        let _ = self.0.writer.lock().shutdown(Shutdown::Both);
    }
}
