//! A Media over QUIC relay with a delivery ledger.
//!
//! Section numbers are those of draft-ietf-moq-transport-20.
//!
//! An Object travels `wire` → `relay::ingest` → `relay::track` (which asks the [`ledger`]) →
//! `relay::writers` → `relay::outlet` → `wire`.

pub mod address;
mod budget;
pub mod client;
mod dial;
mod filter;
pub mod ledger;
pub mod lines;
pub mod monitor;
mod ranges;
pub mod relay;
pub mod session;
pub mod tls;
pub mod token;
pub mod transport;
pub mod wire;

use std::time::Duration;

/// The result of `future`, or `None` if it takes longer than `limit`.
pub async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    smol::future::or(async { Some(future.await) }, async {
        smol::Timer::after(limit).await;
        None
    })
    .await
}

/// Which of two futures finished first.
enum Either<L, R> {
    Left(L),
    Right(R),
}

/// Waits for one of two futures and drops the other. `left` wins a tie.
async fn either<L, R>(
    left: impl Future<Output = L>,
    right: impl Future<Output = R>,
) -> Either<L, R> {
    smol::future::or(async { Either::Left(left.await) }, async { Either::Right(right.await) }).await
}

/// Waits until `check` gives a value, looking again each time `changed` fires.
async fn wait_for<T>(changed: &event_listener::Event, mut check: impl FnMut() -> Option<T>) -> T {
    loop {
        if let Some(value) = check() {
            return value;
        }
        let listener = changed.listen();
        if let Some(value) = check() {
            return value;
        }
        listener.await;
    }
}
