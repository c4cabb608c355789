//! Loopback ports that stay a test's own, also while its node is down.

use std::fmt;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use rand::Rng;

/// Below the ephemeral range, so the kernel never gives one to an outgoing connection.
const RANGE: Range<u16> = 12_000..32_000;

/// A TCP port reserved until this is dropped.
pub struct Port {
    number: u16,
    /// Holding the UDP port of the same number keeps other tests, in any process, away.
    _claim: UdpSocket,
}

impl Port {
    /// Reserves a port that nothing listens on.
    pub fn reserve() -> Self {
        let claim = |number| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim: claim })
        };
        (0..1000).find_map(|_| claim(rand::thread_rng().gen_range(RANGE))).expect("no free port")
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}
