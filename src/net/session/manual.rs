//! Stays connected to a configured peer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::STABLE;
use crate::net::backoff::backoff;
use crate::net::state::State;
use crate::net::{Address, Session, timeout};

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub async fn run(state: Arc<State>, address: Address) {
    let mut failures = 0;
    let mut last_error = String::new();
    loop {
        match state.dial(&address, Session::Manual).await {
            Ok(channel) => {
                let connected = Instant::now();
                channel.until_stopped().await;
                failures = if connected.elapsed() > STABLE { 0 } else { failures + 1 };
                last_error.clear();
            }
            Err(error) => {
                failures += 1;
                if error.to_string() != last_error {
                    log::warn!("Can't connect to {address}, and will keep trying: {error}");
                    last_error = error.to_string();
                }
            }
        }
        let wait = backoff(FIRST_WAIT, failures, LONGEST_WAIT, &mut rand::thread_rng());
        if timeout(wait, state.woke.listen()).await.is_some() {
            failures = 0;
        }
    }
}
