//! Finds addresses while outbound slots are empty: from peers first, and then from the seeds.

use std::sync::Arc;
use std::time::Duration;

use smol::Timer;
use smol::future::FutureExt;

use super::PROXY_RETRY;
use crate::net::backoff::backoff;
use crate::net::hosts::{Colour, Source};
use crate::net::state::State;
use crate::net::trouble::Part;
use crate::net::{Activity, Address, DiscoveryStep, NetError, Session, control, timeout};

const FIRST_WAIT: Duration = Duration::from_secs(1);

/// A network may be too small to fill the slots. With some peers we search this much less often.
const SLOWDOWN_WITH_PEERS: u32 = 20;

pub async fn run(state: Arc<State>) {
    let settings = &state.settings;
    let mut rounds = 0;
    let mut announced = Vec::new();
    loop {
        let changed = state.changed.listen();
        let external = state.external.lock().clone();
        if !has_empty_slot(&state) && external == announced {
            rounds = 0;
            changed.await;
            continue;
        }
        let note = |step| state.monitor.note(|| Activity::Discovery(rounds + 1, step));
        let channels = state.channels();
        if external == announced && !channels.is_empty() {
            note(DiscoveryStep::AskPeers);
            for channel in &channels {
                control::ask(&state, channel);
            }
            Timer::after(settings.outbound_peer_discovery_attempt_time).await;
        }
        let mut proxy_down = false;
        if has_empty_slot(&state) || external != announced {
            note(DiscoveryStep::VisitSeeds);
            let outcomes = visit_seeds(&state).await;
            proxy_down = outcomes.iter().any(|o| matches!(o, Err(NetError::ProxyDown { .. })));
            if outcomes.is_empty() || outcomes.iter().any(Result::is_ok) {
                announced = external;
            }
        }
        note(DiscoveryStep::Wait);
        let has_no_peer = state.channels().is_empty();
        let longest = match (has_no_peer, proxy_down) {
            (true, true) => PROXY_RETRY,
            (true, false) => settings.outbound_peer_discovery_cooloff_time,
            (false, _) => settings.outbound_peer_discovery_cooloff_time * SLOWDOWN_WITH_PEERS,
        };
        let wait = backoff(FIRST_WAIT, rounds, longest, &mut rand::thread_rng());
        let interruption = state.woke.listen().or(lost_last_peer(&state, has_no_peer));
        rounds = if timeout(wait, interruption).await.is_some() { 0 } else { rounds + 1 };
    }
}

fn has_empty_slot(state: &State) -> bool {
    let channels = state.channels();
    let filled = channels.iter().filter(|channel| channel.session() == Session::Outbound).count();
    filled < state.settings.outbound_connections
}

async fn lost_last_peer(state: &State, mut has_no_peer: bool) {
    loop {
        state.changed.listen().await;
        let had_no_peer = std::mem::replace(&mut has_no_peer, state.channels().is_empty());
        if has_no_peer && !had_no_peer {
            // A peer that comes and goes must not drive us to the seeds at its own pace.
            Timer::after(FIRST_WAIT).await;
            return;
        }
    }
}

async fn visit_seeds(state: &Arc<State>) -> Vec<Result<(), NetError>> {
    let start = |seed: &Address| smol::spawn(visit(state.clone(), seed.clone()));
    let visits: Vec<_> = state.seeds.iter().map(start).collect();
    let mut outcomes = Vec::new();
    for visit in visits {
        outcomes.push(visit.await);
    }
    let unanswered = !outcomes.is_empty()
        && outcomes
            .iter()
            .all(|o| o.as_ref().is_err_and(|e| !matches!(e, NetError::ProxyDown { .. })));
    let problem = "No seed answers. Check this machine's connection and the seeds in the config; \
                   -v logs each failure. The node keeps trying.";
    state.trouble.set(Part::Seeds, (unanswered && !state.is_online()).then(|| problem.into()));
    outcomes
}

async fn visit(state: Arc<State>, seed: Address) -> Result<(), NetError> {
    let channel = match state.dial(&seed, Session::Seed).await {
        Ok(channel) => channel,
        Err(error) => {
            log::debug!("Can't visit the seed {seed}: {error}");
            return Err(error);
        }
    };
    // The handler of `addr` hangs up.
    let answered = timeout(channel.info().reply_timeout, channel.until_stopped()).await;
    channel.stop();

    // A seed that lists features is a full node, and a peer of last resort. Any other would ban
    // us for talking to it as one.
    let alone = state.channels().is_empty();
    if alone && !channel.info().features.is_empty() && control::is_shareable(&state, &seed) {
        let mut hosts = state.hosts.lock();
        if !hosts.has_untried() {
            hosts.insert(seed, Colour::White, state.unix_secs(), Source::Trusted);
            state.changed.notify(usize::MAX);
        }
    }
    answered.ok_or(NetError::TimedOut("waiting for addresses"))
}
