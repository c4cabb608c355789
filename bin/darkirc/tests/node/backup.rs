//! `darkirc backup` and `darkirc restore`.
