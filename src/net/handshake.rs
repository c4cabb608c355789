//! The exchange of `version` and `verack`.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use smol::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::buffers::Account;
use super::frame::FrameReader;
use super::wire::{APP_NAME, Semver, Verack, Version};
use super::{Frame, Message, NetError};
use crate::codec::decode;

/// How much a peer may send besides its handshake before that is done.
pub const MAX_EARLY_BYTES: usize = 128 << 10;

/// Sends `ours` and returns the peer's. Other frames that arrive meanwhile stay in `reader`.
pub async fn exchange(
    reader: &mut FrameReader<impl AsyncRead + Unpin>,
    writer: &mut (impl AsyncWrite + Unpin),
    magic: [u8; 4],
    account: &Account,
    ours: &Version,
    is_ourselves: impl Fn(&Version) -> bool,
) -> Result<Version, NetError> {
    send(writer, magic, ours).await?;
    let mut theirs = None;
    let mut acknowledged = false;
    let mut early = Vec::new();
    let mut held = account.hold(0);
    loop {
        let header = reader.header().await?;
        match header.command.as_str() {
            Version::NAME if theirs.is_none() => {
                let version: Version = receive(reader, header.len).await?;
                check(&version.app_name, &version.version)?;
                if is_ourselves(&version) {
                    return Err(NetError::Refused("it is this node"));
                }
                let verack = Verack { version: Semver::OURS, app_name: APP_NAME.into() };
                send(writer, magic, &verack).await?;
                theirs = Some(version);
            }
            Verack::NAME if !acknowledged => {
                let verack: Verack = receive(reader, header.len).await?;
                check(&verack.app_name, &verack.version)?;
                acknowledged = true;
            }
            _ if early.len().saturating_add(header.len) > MAX_EARLY_BYTES => {
                return Err(NetError::violation("too much before its handshake"));
            }
            command => {
                // The reader's buffer grows to hold the frame, and `early` grows by doubling.
                held.grow(
                    header.len.saturating_add(command.len()).saturating_add(16).saturating_mul(3),
                );
                Frame::raw(command, reader.take(header.len).await?).append_to(magic, &mut early)
            }
        }
        if let Some(theirs) = theirs.take_if(|_| acknowledged) {
            reader.put_back(&early);
            return Ok(theirs);
        }
    }
}

async fn send(
    writer: &mut (impl AsyncWrite + Unpin),
    magic: [u8; 4],
    message: &impl Message,
) -> Result<(), NetError> {
    writer.write_all(&Frame::new(message).to_bytes(magic)).await?;
    Ok(writer.flush().await?)
}

async fn receive<M: Message>(
    reader: &mut FrameReader<impl AsyncRead + Unpin>,
    len: usize,
) -> Result<M, NetError> {
    if len > M::MAX_BYTES {
        return Err(NetError::violation(format!("a {} of {len} bytes", M::NAME)));
    }
    decode(reader.take(len).await?)
        .map_err(|error| NetError::violation(format!("a malformed {}: {error}", M::NAME)))
}

fn check(app_name: &str, version: &Semver) -> Result<(), NetError> {
    let Semver { major, minor, .. } = *version;
    if (app_name, major, minor) == (APP_NAME, Semver::OURS.major, Semver::OURS.minor) {
        return Ok(());
    }
    let name: String = app_name.chars().take(32).collect();
    Err(NetError::violation(format!("a handshake for {name:?} {major}.{minor}, not darkirc 0.5")))
}
