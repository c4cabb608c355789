//! What is inside a backup's encryption. A running node sends its snapshot in the same parts.
//!
//! ```text
//! archive  "darkirc backup\n", version, [config], onion keys, pieces of the snapshot, end
//! part     kind, length as 4 bytes, contents
//! ```

use std::io::{self, Read, Write};

use zeroize::Zeroizing;

const MAGIC: &[u8; 15] = b"darkirc backup\n";
const VERSION: u8 = 1;
/// As large as a config can be, and twice the largest record.
pub(super) const MAX_PART_BYTES: u32 = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    End = 0,
    Config = 1,
    /// The port as 2 bytes, and then the file.
    OnionKey = 2,
    Piece = 3,
    /// Why the node cannot go on with its snapshot. It is in no file.
    Failure = 4,
}

pub(super) type Contents = Zeroizing<Vec<u8>>;

pub(super) fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::other(why.into())
}

pub(super) fn write_start(output: &mut impl Write) -> io::Result<()> {
    output.write_all(MAGIC)?;
    output.write_all(&[VERSION])
}

pub(super) fn read_start(input: &mut impl Read) -> io::Result<()> {
    let mut start = Vec::new();
    input.take(size_of_val(MAGIC) as u64).read_to_end(&mut start)?;
    if start != MAGIC {
        return Err(invalid("it is encrypted with age, but is no darkirc backup"));
    }
    match read_array(input)? {
        [VERSION] => Ok(()),
        [other] => Err(invalid(format!(
            "its format is version {other}, and this release reads version {VERSION}: upgrade darkirc"
        ))),
    }
}

pub(super) fn write(output: &mut impl Write, kind: Kind, contents: &[u8]) -> io::Result<()> {
    let len = u32::try_from(contents.len()).ok().filter(|&len| len <= MAX_PART_BYTES);
    let len = len.ok_or_else(|| invalid("a file or a record of over 4 MiB cannot be backed up"))?;
    output.write_all(&[kind as u8])?;
    output.write_all(&len.to_le_bytes())?;
    output.write_all(contents)
}

pub(super) fn read(input: &mut impl Read) -> io::Result<(Kind, Contents)> {
    let [kind, len @ ..] = read_array::<5>(input)?;
    let kinds = [Kind::End, Kind::Config, Kind::OnionKey, Kind::Piece, Kind::Failure];
    let (kind, len) = (kinds.into_iter().find(|it| *it as u8 == kind), u32::from_le_bytes(len));
    let kind = kind.filter(|_| len <= MAX_PART_BYTES);
    let kind = kind.ok_or_else(|| invalid("it is damaged: a part is unknown or too large"))?;
    let mut contents = Contents::new(vec![0; len as usize]);
    input.read_exact(&mut contents)?;
    Ok((kind, contents))
}

fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}
