//! The darkirc chat node.

#![cfg_attr(test, allow(clippy::string_slice))]

pub mod backup;
pub mod chat;
pub mod check;
pub mod cli;
pub mod config;
pub mod delivery;
pub mod exposure;
pub mod irc;
pub mod logging;
pub mod nickserv;
pub mod node;
pub mod passphrase;
mod reload;
pub mod rpc;
mod timestamp;
pub mod tools;
mod tor;
mod trouble;
