//! A stream gives the same frames however it is cut.

#![no_main]

use darkirc_core::net::Frame;
use darkirc_core::net::frame::FrameReader;
use smol::io::AsyncReadExt;

const MAGIC: [u8; 4] = *b"dark";

libfuzzer_sys::fuzz_target!(|input: (u16, &[u8])| {
    let (cut, bytes) = input;
    let (first, second) = bytes.split_at(usize::from(cut).min(bytes.len()));
    let (mut reader, mut rest) = (FrameReader::new(first.chain(second), MAGIC), bytes);
    smol::future::block_on(async {
        while let Ok(header) = reader.header().await
            && let Ok(payload) = reader.take(header.len).await
        {
            let frame = Frame::raw(&header.command, payload).to_bytes(MAGIC);
            rest = rest.strip_prefix(&frame[..]).expect("not the frame that was sent");
        }
    });
});
