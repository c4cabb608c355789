//! An invite, and what an invited contact seals.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| darkirc::chat::fuzz_private(bytes));
