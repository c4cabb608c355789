//! Cuts a client's bytes into lines of text, in bounded memory.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use encoding_rs::WINDOWS_1252;
use smol::io::{AsyncBufReadExt, AsyncRead, BufReader};

/// With the `@` and the space that follows them.
const MAX_TAG_BYTES: usize = 8191;
/// What follows the tags, without the line ending.
const MAX_REST_BYTES: usize = 4096;
const MAX_LINE_BYTES: usize = MAX_TAG_BYTES + MAX_REST_BYTES + 2;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Input {
    Line(String),
    TooLong,
}

pub(super) struct LineReader<R>(BufReader<R>);

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(stream: BufReader<R>) -> Self {
        Self(stream)
    }

    /// The next line, or `None` when the stream ends or fails. Half a line is not a line.
    pub async fn next(&mut self) -> Option<Input> {
        let mut line = Vec::new();
        loop {
            let buffered = self.0.fill_buf().await.ok()?;
            let piece = buffered.split_inclusive(|&byte| byte == b'\n').next()?;
            let (used, complete) = (piece.len(), piece.ends_with(b"\n"));
            if line.len() <= MAX_LINE_BYTES {
                line.extend_from_slice(piece);
            }
            self.0.consume(used);
            if complete {
                return Some(interpret(&line));
            }
            smol::future::yield_now().await;
        }
    }
}

fn interpret(line: &[u8]) -> Input {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let first_word = line.split_inclusive(|&byte| byte == b' ').next();
    let tags = first_word.filter(|word| word.starts_with(b"@")).map_or(0, <[u8]>::len);
    if tags > MAX_TAG_BYTES || line.len().saturating_sub(tags) > MAX_REST_BYTES {
        return Input::TooLong;
    }
    let mut text = String::with_capacity(line.len());
    for chunk in line.utf8_chunks() {
        text.push_str(chunk.valid());
        text.push_str(&WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0);
    }
    // These would end the line for some of the clients that are shown it.
    if line.contains(&b'\r') || line.contains(&0) {
        text = text.replace(['\r', '\0'], " ");
    }
    Input::Line(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all(bytes: &[u8]) -> Vec<Input> {
        let mut reader = LineReader::new(BufReader::new(bytes));
        std::iter::from_fn(|| smol::block_on(reader.next())).collect()
    }

    #[test]
    fn bytes_that_are_not_utf8_are_read_as_windows_1252() {
        let expected = ["café é ’€", "a b c"].map(|text| Input::Line(text.into()));
        assert_eq!(read_all(b"caf\xe9 \xc3\xa9 \x92\x80\r\na\rb\0c\nunfinished"), expected);
    }

    #[test]
    fn tags_and_the_rest_have_limits_of_their_own() {
        let line =
            |tags: usize, rest| format!("@{} {}\r\n", "t".repeat(tags - 2), "r".repeat(rest));
        let lines = [line(8191, 4096), line(8192, 1), line(9, 4097), line(9, 1 << 20), line(9, 1)];
        let refused: Vec<_> = read_all(lines.concat().as_bytes())
            .iter()
            .map(|input| *input == Input::TooLong)
            .collect();
        assert_eq!(refused, [false, true, true, true, false]);
    }
}
