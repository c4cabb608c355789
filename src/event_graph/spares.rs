//! Keeps one spare connection open for as long as the engine wants one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use log::debug;
use rand::Rng;
use smol::Timer;
use smol::future::or;

use super::{EventGraph, ProtocolEventGraph};
use crate::net::{ChannelPtr, SpareDialler};

/// A connection that ends sooner has failed.
const SHORTEST_LIFE: Duration = Duration::from_secs(3);
/// The longest pause before the next dial, which keeps two hosts from linking one spare's end to the
/// next one's start.
const PAUSE: Duration = Duration::from_secs(3);
/// That pause doubles with each failure in a row, up to this many times.
const PAUSE_DOUBLINGS: u32 = 3;

pub(super) async fn keep_spare(graph: Arc<EventGraph>, mut dialler: SpareDialler) {
    let mut failures = 0;
    loop {
        let news = graph.listen_as_sender();
        let hosts_changed = dialler.listen();
        if !graph.with_engine(|engine| engine.wants_spare()) {
            news.await;
            continue;
        }
        let host = dialler.choose();
        graph.with_engine(|engine| engine.set_spares_available(host.is_some()));
        let Some(host) = host else {
            hosts_changed.await;
            continue;
        };
        let life = match dialler.dial(host).await {
            Ok(channel) => hold(&graph, &dialler, &channel).await,
            Err(error) => {
                debug!("Can't open a spare connection: {error}");
                Duration::ZERO
            }
        };
        failures = if life < SHORTEST_LIFE { PAUSE_DOUBLINGS.min(failures + 1) } else { 0 };
        let pause = (PAUSE * (1 << failures)).mul_f64(rand::thread_rng().r#gen());
        Timer::after(pause).await;
    }
}

/// Returns once the connection has closed, with how long it lasted.
async fn hold(graph: &Arc<EventGraph>, dialler: &SpareDialler, channel: &ChannelPtr) -> Duration {
    let opened = Instant::now();
    ProtocolEventGraph::new(graph.clone()).init_spare(channel);
    or(channel.until_stopped(), dialler.woke()).await;
    channel.stop();
    graph.detach(channel.into());
    opened.elapsed()
}
