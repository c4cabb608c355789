//! The relay.
//!
//! Each file uses only those of its own row and the rows below, and `script/import-circles` finds
//! any circle.
//!
//! | Layer | Files | Owns |
//! |---|---|---|
//! | Endpoint | `server`, `uplink`, `settings` | the sockets, the count of sessions, and reconnecting |
//! | Session | `dispatch`, `control` | a session's incoming streams, SETUP and GOAWAY |
//! | Requests | `discovery`, `subscribe`, `publish`, `fetch`, `fetch_response` | one request each |
//! | Names | `registry` | which tracks, namespaces and watchers exist |
//! | Upstreams | `follow`, `catch_up`, `links` | subscriptions to other relays, and what they missed |
//! | Input | `upstream`, `fetch_upstream`, `ingest`, `batching`, `gate` | requests to publishers, and their Track Aliases |
//! | Track | `track`, `writers`, `subscriber`, `demand`, `memory`, `cache` | a track's ledger, cache, publishers and subscribers |
//! | Output | `outlet`, `lane` | the queues of one subscription |
//! | Peer | `request`, `peer`, `access`, `shares` | a connection, its rights, and the budgets for sending on it |
//! | Basics | `search`, `route`, `limits`, `metrics`, `refusals`, `shutdown`, `id` | |
//!
//! Each session, request and stream is a task. No lock is held across an await, and locks are taken
//! in this order: the registry or a session's aliases, a track, a subscription's queues.

mod access;
mod batching;
mod cache;
mod catch_up;
mod control;
mod demand;
mod discovery;
mod dispatch;
mod fetch;
mod fetch_response;
mod fetch_upstream;
mod follow;
mod gate;
mod id;
mod ingest;
mod lane;
mod limits;
mod links;
mod memory;
mod metrics;
mod outlet;
mod peer;
mod publish;
mod refusals;
mod registry;
mod request;
mod route;
mod search;
mod server;
mod settings;
mod shares;
mod shutdown;
mod subscribe;
mod subscriber;
mod track;
mod uplink;
mod upstream;
mod writers;

pub use limits::Limits;
pub use server::Relay;
pub use settings::Settings;
