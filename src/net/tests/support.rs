//! A node with a recording protocol, and a peer that sends whatever a test wants.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::clock::TestClock;
use crate::codec::{Decode, DecodeError, Encodable, Reader, decode, encode_bytes};
use crate::net::frame::FrameHeader;
use crate::net::wire::{APP_NAME, Ping, Pong, Semver, Verack, Version};
use crate::net::*;

pub const PATIENCE: Duration = Duration::from_secs(90);
pub const NOW_MS: u64 = 1_798_166_553_000;

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn address(text: &str) -> Address {
    text.parse().unwrap()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note(pub Vec<u8>);

impl Encodable for Note {
    fn encode<W: Write>(&self, writer: &mut W) -> io::Result<usize> {
        encode_bytes(&self.0, writer)
    }
}

impl Decode for Note {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.bytes().map(|bytes| Self(bytes.to_vec()))
    }
}

impl_p2p_message!(Note, "Test::Note", 1 << 20, Metering::DEFAULT);

pub fn note(text: &str) -> Note {
    Note(text.into())
}

#[derive(Default)]
pub struct Recorder {
    pub notes: Mutex<Vec<Payload<Note>>>,
    pub started: Mutex<Vec<ChannelPtr>>,
    pub stopped: Mutex<Vec<ChannelId>>,
}

impl Protocol for Recorder {
    fn features(&self) -> Vec<(String, u32)> {
        vec![("notes".into(), 7)]
    }

    fn init(self: Arc<Self>, channel: &ChannelPtr) {
        self.started.lock().push(channel.clone());
        channel.add_dispatch(move |_, payload| self.notes.lock().push(payload));
    }

    fn stopped(&self, channel: &ChannelPtr) {
        self.stopped.lock().push(channel.id());
    }
}

pub struct Node {
    pub p2p: P2pPtr,
    pub clock: Arc<TestClock>,
    pub recorder: Arc<Recorder>,
}

impl Node {
    pub fn plain() -> Self {
        Self::with(|_| ())
    }

    pub fn with(change: impl FnOnce(&mut Settings)) -> Self {
        let (mut settings, clock) = (Settings::loopback(), TestClock::new(NOW_MS));
        change(&mut settings);
        let (p2p, recorder) =
            (P2p::new(settings, clock.clone()).unwrap(), Arc::<Recorder>::default());
        p2p.register_protocol(recorder.clone());
        smol::block_on(p2p.start()).unwrap();
        Self { p2p, clock, recorder }
    }

    pub fn address(&self) -> Address {
        Address::try_from(&self.p2p.listen_addrs()[0]).unwrap()
    }

    pub fn connect(&self, address: &Address) -> Result<ChannelPtr, NetError> {
        smol::block_on(self.p2p.connect(&address.to_string().parse().unwrap()))
    }

    pub fn stop(&self) {
        smol::block_on(self.p2p.stop());
    }

    /// The `n`th channel that it ever had.
    #[track_caller]
    pub fn channel(&self, n: usize) -> ChannelPtr {
        wait_until("a peer connects", || self.recorder.started.lock().len() > n);
        self.recorder.started.lock()[n].clone()
    }

    #[track_caller]
    pub fn notes(&self, count: usize) -> Vec<Payload<Note>> {
        wait_until("the notes arrive", || self.recorder.notes.lock().len() >= count);
        self.recorder.notes.lock().clone()
    }
}

pub fn version() -> Version {
    Version {
        node_id: String::new(),
        app_name: APP_NAME.into(),
        version: Semver::OURS,
        unix_secs: NOW_MS / 1000,
        receiver: "tcp://127.0.0.1:1/".into(),
        receiver_resolved: None,
        external_addrs: Vec::new(),
        features: Vec::new(),
    }
}

pub fn verack() -> Verack {
    Verack { version: Semver::OURS, app_name: APP_NAME.into() }
}

pub fn listen() -> (TcpListener, Address) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = address(&format!("tcp://{}", listener.local_addr().unwrap()));
    (listener, address)
}

pub struct Script(pub TcpStream);

impl Script {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    #[track_caller]
    pub fn accept(listener: &TcpListener) -> Self {
        let mut accepted = None;
        listener.set_nonblocking(true).unwrap();
        wait_until("the node dials", || {
            accepted = listener.accept().ok();
            accepted.is_some()
        });
        Self::new(accepted.unwrap().0)
    }

    pub fn dial(node: &Node) -> Self {
        Self::new(TcpStream::connect(node.address().socket_addr().unwrap()).unwrap())
    }

    /// Dials and completes the handshake.
    pub fn peer(node: &Node) -> Self {
        let mut peer = Self::dial(node);
        peer.handshake();
        peer
    }

    pub fn handshake(&mut self) -> Version {
        self.send(&version());
        self.send(&verack());
        let theirs = self.expect();
        self.expect::<Verack>();
        theirs
    }

    pub fn send(&mut self, message: &impl Message) {
        self.send_frame(&Frame::new(message));
    }

    pub fn send_frame(&mut self, frame: &Frame) {
        self.write(&frame.to_bytes(PUBLIC_MAGIC));
    }

    /// A failure shows in what the node does next.
    pub fn write(&mut self, bytes: &[u8]) {
        let _ = self.0.write_all(bytes);
    }

    /// The next frame, or `None` if the node hung up between frames.
    pub fn frame(&mut self) -> Option<(String, Vec<u8>)> {
        let (mut head, mut byte) = (Vec::new(), [0]);
        let header = loop {
            if let Err(error) = self.0.read_exact(&mut byte) {
                assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "the node stayed silent");
                assert!(head.is_empty(), "half a header");
                return None;
            }
            head.extend(byte);
            match FrameHeader::read(&mut Reader::new(&head), PUBLIC_MAGIC) {
                Err(DecodeError::Truncated) => {}
                header => break header.unwrap(),
            }
        };
        let mut payload = vec![0; header.len];
        self.0.read_exact(&mut payload).expect("half a frame");
        Some((header.command, payload))
    }

    #[track_caller]
    pub fn expect<M: Message>(&mut self) -> M {
        let found = std::iter::from_fn(|| self.frame()).find(|(command, _)| command == M::NAME);
        decode(&found.unwrap_or_else(|| panic!("hung up before a {}", M::NAME)).1).unwrap()
    }

    /// Returns once the node has handled all that was sent.
    #[track_caller]
    pub fn round_trip(&mut self) {
        let nonce = rand::random();
        self.send(&Ping { nonce });
        while self.expect::<Pong>().nonce != nonce {}
    }

    /// Reads until the node hangs up, and returns the commands.
    pub fn rest(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.frame()).map(|(command, _)| command).collect()
    }
}
