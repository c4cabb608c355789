//! The darkirc chat node.

pub mod chat;
pub mod delivery;
pub mod irc;
pub mod nickserv;
