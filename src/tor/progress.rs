//! How far the client has come, and what holds it up.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use arti_client::status::BlockageKind;
use arti_client::{ErrorKind, HasKind};
use smol::Timer;
use smol::channel::Receiver;

use crate::client::Arti;
use crate::clock::{self, GuardsView, Skew};
use crate::failure;

/// Arti keeps quiet about a blockage for a minute or more.
const PATIENCE: Duration = Duration::from_secs(30);

/// How the client is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// On its way, by this many percent.
    Starting(u8),
    /// It has come this many percent, and gets no further.
    Blocked(u8),
    /// Tor's relays tell another time than this machine, by this much if that is known.
    WrongClock(Option<Skew>),
    /// Tor's network no longer admits this version of Arti.
    Obsolete,
    /// Something on this machine has failed, such as Arti's files.
    Failed(String),
    /// It can carry connections.
    Ready,
}

pub(crate) async fn watch(
    arti: &Arti,
    failures: Receiver<arti_client::Error>,
    guards_view: &OnceLock<GuardsView>,
    report: Box<dyn Fn(Progress) + Send + Sync>,
) {
    let (mut percent, mut advanced) = (0, Instant::now());
    let mut last_failure = None;
    loop {
        let status = arti.bootstrap_status();
        let percent_now = (status.as_frac() * 100.0) as u8;
        if percent_now > percent || status.ready_for_traffic() {
            (advanced, last_failure) = (Instant::now(), None);
        }
        percent = percent_now;
        last_failure = failures.try_recv().ok().and_then(explain).or(last_failure);
        let blockage = status.blocked().map(|blockage| blockage.kind());
        report(if status.ready_for_traffic() {
            let skew = guards_view.get().and_then(GuardsView::skew);
            skew.map_or(Progress::Ready, |skew| Progress::WrongClock(Some(skew)))
        } else if let Some(skew) = clock::estimate(arti) {
            Progress::WrongClock(Some(skew))
        } else if let Some(failure) = &last_failure {
            failure.clone()
        } else if matches!(blockage, Some(BlockageKind::ClockSkewed)) {
            Progress::WrongClock(None)
        } else if advanced.elapsed() > PATIENCE {
            Progress::Blocked(percent)
        } else {
            Progress::Starting(percent)
        });
        Timer::after(Duration::from_secs(1)).await;
    }
}

/// `None` for a failure of the network, which shows as a lack of progress.
fn explain(error: arti_client::Error) -> Option<Progress> {
    match error.kind() {
        ErrorKind::SoftwareDeprecated => Some(Progress::Obsolete),
        ErrorKind::ClockSkew => Some(Progress::WrongClock(None)),
        ErrorKind::TorAccessFailed
        | ErrorKind::TorNetworkTimeout
        | ErrorKind::TorDirectoryError
        | ErrorKind::LocalNetworkError
        | ErrorKind::TransientFailure => None,
        _ => Some(Progress::Failed(failure(error).to_string())),
    }
}
