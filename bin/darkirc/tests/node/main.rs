//! Tests of real `darkirc` processes on loopback. One crate, so that they link once.

pub mod support;

mod delivery;
mod irc;
mod network;
mod rln;
mod rpc;
mod startup;
