//! The darkirc chat node.

pub mod chat;
