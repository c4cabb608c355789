//! The relay over real QUIC on loopback.

mod bad_input;
mod command;
mod delivery;
mod discovery;
mod fetch;
mod gaps;
mod subscribe;
mod support;
