//! A backup is an age file with a passphrase.

use std::fs::File;
use std::io::{self, BufReader, Chain, Cursor, Read, Write};
use std::iter::once;
use std::path::Path;

use age::stream::{StreamReader, StreamWriter};
use age::{DecryptError, Decryptor, Encryptor, scrypt};

use super::archive::{self, invalid};

/// As the program `age` has it, which takes 256 MiB. This crate would go by the machine's speed, and
/// a fast one could make a file that a small one cannot open.
const WORK_FACTOR: u8 = 18;
/// It takes 1 GiB.
const MAX_WORK_FACTOR: u8 = 20;
const AGE_MAGIC: &[u8] = b"age-encryption.org/";
/// The header of a file with a passphrase has 150 bytes. age would read one of any length.
const MAX_HEADER_BYTES: u64 = 1024;
const DAMAGED: &str = "it is damaged or cut short";

type Input = Chain<Cursor<Vec<u8>>, BufReader<File>>;
pub(super) type Archive = StreamReader<Input>;

/// Begins an archive in `output`.
pub(super) fn encrypt<W: Write>(output: W, passphrase: &str) -> io::Result<StreamWriter<W>> {
    let mut recipient = scrypt::Recipient::new(passphrase.into());
    recipient.set_work_factor(WORK_FACTOR);
    let encryptor = Encryptor::with_recipients(once(&recipient as _)).map_err(io::Error::other)?;
    let mut output = encryptor.wrap_output(output)?;
    archive::write_start(&mut output)?;
    Ok(output)
}

/// A file that is worth asking a passphrase for.
pub(super) struct Locked(Decryptor<Input>);

impl Locked {
    pub fn open(path: &Path) -> io::Result<Self> {
        let (mut file, mut head) = (BufReader::new(File::open(path)?), Vec::new());
        (&mut file).take(MAX_HEADER_BYTES).read_to_end(&mut head)?;
        if !head.starts_with(AGE_MAGIC) {
            return Err(invalid("it is no darkirc backup, or its start is damaged"));
        } else if !Decryptor::new_buffered(head.as_slice()).map_err(refusal)?.is_scrypt() {
            return Err(invalid("it is no darkirc backup, since it has no passphrase"));
        }
        Decryptor::new_buffered(Cursor::new(head).chain(file)).map(Self).map_err(refusal)
    }

    /// The archive, from its first part on.
    pub fn unlock(self, passphrase: &str) -> io::Result<Archive> {
        let mut identity = scrypt::Identity::new(passphrase.into());
        identity.set_max_work_factor(MAX_WORK_FACTOR);
        let mut input = self.0.decrypt(once(&identity as _)).map_err(refusal)?;
        archive::read_start(&mut input).map_err(explain)?;
        Ok(input)
    }
}

/// Words an error in reading an [`Archive`].
pub(super) fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => invalid(DAMAGED),
        _ => error,
    }
}

fn refusal(error: DecryptError) -> io::Error {
    invalid(match error {
        DecryptError::DecryptionFailed => {
            "the passphrase is wrong, or the file's header is damaged"
        }
        DecryptError::ExcessiveWork { .. } => {
            "it is damaged, or no darkirc backup: its passphrase would take over 1 GiB of memory"
        }
        DecryptError::UnknownFormat => "it is damaged, or of a newer version of age",
        _ => DAMAGED,
    })
}
