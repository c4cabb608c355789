//! Whether this machine's clock is far from the relays'.

use std::time::{Duration, Instant, SystemTime};

use tor_proto::ClockSkew;

use crate::client::Arti;

/// Arti's own bound for a skew that matters.
const NOTABLE: Duration = Duration::from_secs(15 * 60);
/// A clock that moves by more than this has been set, or the machine has slept.
const JUMP: Duration = Duration::from_secs(60);

/// How far the clock is off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skew {
    /// It tells a later time than the relays.
    Ahead(Duration),
    /// It tells an earlier one.
    Behind(Duration),
}

impl Skew {
    /// To the minute, so that it does not change with each measurement.
    fn if_notable(skew: ClockSkew) -> Option<Self> {
        let rounded = Duration::from_secs(skew.magnitude().as_secs().saturating_add(30) / 60 * 60);
        match skew.if_above(NOTABLE) {
            ClockSkew::Fast(_) => Some(Self::Ahead(rounded)),
            ClockSkew::Slow(_) => Some(Self::Behind(rounded)),
            ClockSkew::None => None,
        }
    }
}

/// What several relays agree on. Arti meets that many only while it fails to bootstrap.
pub(crate) fn estimate(arti: &Arti) -> Option<Skew> {
    let estimate = arti.circmgr().ok()?.skew_events().get().filter(|it| it.noteworthy())?;
    Skew::if_notable(estimate.skew())
}

/// What a guard said. Arti bootstraps with a clock that is hours off, but peers would not accept it.
pub(crate) struct GuardsView {
    skew: Option<Skew>,
    taken: (SystemTime, Instant),
}

impl GuardsView {
    pub async fn ask(arti: &Arti) -> Option<Self> {
        let directory = arti.dirmgr().ok()?.timely_netdir().ok()?;
        let tunnel =
            arti.circmgr().ok()?.get_or_launch_dir(directory.as_ref().into()).await.ok()?;
        let skew = Skew::if_notable(tunnel.first_hop_clock_skew().await.ok()?);
        Some(Self { skew, taken: (SystemTime::now(), Instant::now()) })
    }

    /// A guard tells the time only when we connect, so its word ends when the clock is set.
    pub fn skew(&self) -> Option<Skew> {
        let expected = self.taken.0.checked_add(self.taken.1.elapsed())?;
        let moved = expected.elapsed().unwrap_or_else(|backwards| backwards.duration());
        self.skew.filter(|_| moved < JUMP)
    }
}
