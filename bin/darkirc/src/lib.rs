//! The darkirc chat node.

pub mod chat;
pub mod cli;
pub mod config;
pub mod delivery;
pub mod irc;
pub mod logging;
pub mod nickserv;
pub mod node;
pub mod rpc;
pub mod tools;
