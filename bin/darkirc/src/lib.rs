//! The darkirc chat node.

#![cfg_attr(test, allow(clippy::string_slice))]

pub mod backup;
pub mod chat;
pub mod check;
pub mod cli;
pub mod commands;
pub mod config;
pub mod delivery;
pub mod exposure;
mod health;
pub mod irc;
pub mod logging;
mod metrics;
pub mod nickserv;
pub mod node;
pub mod passphrase;
mod reload;
pub mod rpc;
mod timestamp;
pub mod tools;
mod tor;
mod trouble;
