//! Invited contacts. What one of two nodes keeps about the other is a *pair*.
//!
//! A `Letter` is encrypted with Olm, which makes it a `Packet`. That is padded, and sealed in the
//! box of the two nodes' lasting keys as a `Privmsg` which no key of darkirc 0.5.1 opens. The
//! [`Pair`] decides what to answer, and [`Pairs`] keeps it on disk.

mod agenda;
mod directory;
#[cfg(any(test, fuzzing))]
mod fuzzing;
mod letter;
mod packet;
mod pair;
mod runs;
mod sessions;
#[cfg(test)]
mod tests;

pub(super) use agenda::{Chores, Sighting};
pub(super) use directory::{Incoming, MAX_PAIRS, Pairs};
#[cfg(fuzzing)]
pub use fuzzing::fuzz_private;
pub(super) use letter::{Body, NewSecret};
pub(super) use packet::Refusal;
pub(super) use pair::{News, Pair, Received, Standing};
