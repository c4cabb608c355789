//! A config file. It is only read, and no node is started.

#![no_main]

use darkirc::config::Config;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = Config::parse("c.toml".as_ref(), bytes, &Default::default()) {
        assert!(error.to_string().starts_with("c.toml: "), "{error}");
    }
});
