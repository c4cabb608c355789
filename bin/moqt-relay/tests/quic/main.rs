//! The relay over real QUIC on loopback.

#![allow(clippy::restriction, reason = "a panic here is a failed test")]

mod access;
mod bad_input;
mod command;
mod delivery;
mod discovery;
mod fetch;
mod gaps;
mod loops;
mod operation;
mod process;
mod subscribe;
mod support;
mod tree;
mod upstream;
mod web;
