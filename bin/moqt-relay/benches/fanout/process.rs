//! A relay's process, and what Linux says of it.

use crate::Result;
use moqt_relay::relay::Limits;
use smol::process::{Child, Command, Stdio};
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

/// Linux reports CPU time in hundredths of a second on every architecture in use.
const TICKS_PER_SECOND: f64 = 100.0;

/// Dropping it kills the relay.
pub struct RelayProcess {
    pub address: SocketAddr,
    child: Child,
}

impl RelayProcess {
    /// Starts our relay, or `reference` with a cache of the same size, and waits until it listens.
    pub async fn start(reference: Option<&str>) -> Result<Self> {
        let address = UdpSocket::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = Command::new(reference.unwrap_or(env!("CARGO_BIN_EXE_moqt-relay")));
        command.args(["--listen", &address.to_string()]);
        if reference.is_some() {
            command.args(["--listen-tls-generate", "localhost", "--auth-public", "**"]);
            command.args(["--cache-capacity", &Limits::DEFAULT.track_cache_size.to_string()]);
            command.args(["--log-level", "error"]);
        }
        let mut child = command.stdout(Stdio::null()).kill_on_drop(true).spawn()?;
        let port = format!(":{:04X} ", address.port());
        while !std::fs::read_to_string("/proc/net/udp")?.contains(&port) {
            if let Some(status) = child.try_status()? {
                return Err(format!("it did not start: {status}").into());
            }
            smol::Timer::after(Duration::from_millis(10)).await;
        }
        Ok(Self { address, child })
    }

    /// User and system time of all threads.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let fields = stat.rsplit_once(')').ok_or("unexpected /proc/PID/stat")?.1.split_whitespace();
        let ticks: std::result::Result<f64, _> =
            fields.skip(11).take(2).map(str::parse::<f64>).sum();
        Ok(ticks? / TICKS_PER_SECOND)
    }

    pub fn peak_mib(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
        Ok(kib.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
    }
}
