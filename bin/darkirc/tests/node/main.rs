//! Tests of real `darkirc` processes on loopback. One crate, so that they link once.

#![allow(clippy::restriction, reason = "a panic here is a failed test")]

pub mod support;

mod at_rest;
mod backup;
mod bots;
mod delivery;
mod flags;
mod hostile;
mod irc;
mod leaks;
mod monitoring;
mod network;
mod rln;
mod rpc;
mod startup;
mod trouble;
