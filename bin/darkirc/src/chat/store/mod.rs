//! The message store: each conversation's messages, in the order in which they came.
//!
//! A conversation has a number, a [`log::Log`], and a row at each position. Changes wait in memory
//! and are saved together, in one transaction with how far the journal has been read. What a crash
//! takes back is therefore read again, from the journal and from the delivery records.

mod ages;
mod arrivals;
pub(super) mod cursor;
mod expiry;
mod index;
pub(super) mod log;
mod messages;
mod redating;
mod rekeying;
pub(super) mod rows;
mod spellings;
pub(super) mod table;
mod tables;

pub(super) use expiry::Expiry;
pub(super) use messages::{MessageStore, NewMessage};
