//! Tor, built in.
