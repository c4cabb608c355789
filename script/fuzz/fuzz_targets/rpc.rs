//! A JSON-RPC request.

#![no_main]

use darkirc::rpc::request::Request;

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    match Request::parse(line) {
        Ok(request) => assert!(!request.id.unwrap_or_default().to_string().contains('\n')),
        Err(error) => assert!(matches!(error.code, -32700 | -32600)),
    }
});
