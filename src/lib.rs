//! The parts of a darkirc node that know nothing of IRC or chat.

#![cfg_attr(test, allow(clippy::string_slice))]

pub mod clock;
pub mod codec;
pub mod event_graph;
pub mod kvdb;
pub mod net;
pub mod private_file;
pub mod publisher;
pub mod rln;
