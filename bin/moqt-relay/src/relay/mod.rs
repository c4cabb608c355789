//! The relay.
//!
//! Each file uses only those of its own row and the rows below, and `script/import-circles` finds
//! any circle.
//!
//! | Layer | Files | Owns |
//! |---|---|---|
//! | Endpoint | `server` | the socket and the count of sessions |
//! | Session | `dispatch`, `control` | a session's incoming streams, SETUP and GOAWAY |
//! | Requests | `discovery`, `subscribe`, `publish`, `fetch`, `fetch_response`, `fetch_upstream` | one request each |
//! | Names | `registry` | which tracks, namespaces and watchers exist |
//! | Input | `upstream`, `ingest` | subscriptions to publishers, and their Track Aliases |
//! | Track | `track`, `writers`, `subscriber`, `cache` | a track's ledger, cache, publishers and subscribers |
//! | Output | `outlet`, `lane` | the queues of one subscription |
//! | Peer | `peer` | a connection, and the budgets for sending on it |
//! | Basics | `limits`, `refusals`, `shutdown`, `id` | |
//!
//! Each session, request and stream is a task. No lock is held across an await, and locks are taken
//! in this order: the registry or a session's aliases, a track, a subscription's queues.

mod access;
mod cache;
mod control;
mod discovery;
mod dispatch;
mod fetch;
mod fetch_response;
mod fetch_upstream;
mod id;
mod ingest;
mod lane;
mod limits;
mod metrics;
mod outlet;
mod peer;
mod publish;
mod refusals;
mod registry;
mod request;
mod server;
mod settings;
mod shutdown;
mod subscribe;
mod subscriber;
mod track;
mod upstream;
mod writers;

pub use limits::Limits;
pub use server::Relay;
pub use settings::Settings;
