//! The owner's socket: a file in the datastore that only the node's user can open.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use log::warn;
use smol::net::unix::UnixListener;
use socket2::{Domain, SockAddr, Socket, Type};

const FILE_NAME: &str = "darkirc_rpc.sock";
const BACKLOG: i32 = 128;

/// The node's end. Dropping it removes the file.
pub(crate) struct OwnerSocket {
    pub(super) listener: UnixListener,
    path: PathBuf,
}

impl OwnerSocket {
    /// Call it with the datastore locked. Some file systems have no sockets, and a node runs there too.
    pub fn open(datastore: &Path) -> Option<Self> {
        let path = path_in(datastore);
        match bind(datastore) {
            Ok(listener) => Some(Self { listener, path }),
            Err(why) => {
                let path = path.display();
                warn!("Can't listen on {path}, which `darkirc send` and `tail` need: {why}");
                None
            }
        }
    }
}

impl Drop for OwnerSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub(crate) fn path_in(datastore: &Path) -> PathBuf {
    datastore.join(FILE_NAME)
}

/// It listens only once the file is its owner's alone, so nobody else can slip in before.
fn bind(datastore: &Path) -> io::Result<UnixListener> {
    let path = path_in(datastore);
    if path.symlink_metadata().is_ok_and(|left| left.file_type().is_socket()) {
        // Left behind by a node that was killed.
        fs::remove_file(&path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    with_short_path(datastore, |short| socket.bind(&SockAddr::unix(short)?))?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    socket.listen(BACKLOG)?;
    OwnedFd::from(socket).try_into()
}

/// Connects, and makes sure that no other user listens there in the node's place.
pub(super) fn connect(datastore: &Path, patience: Duration) -> io::Result<Socket> {
    let stream = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // This also bounds the connecting, which blocks once a hung node's backlog is full.
    stream.set_write_timeout(Some(patience))?;
    with_short_path(datastore, |short| stream.connect(&SockAddr::unix(short)?))?;
    let (listener, me) = (listening_user(&stream, datastore)?, rustix::process::geteuid().as_raw());
    if !is_trusted(listener, me, datastore.metadata()?.uid()) {
        let why = format!("it belongs to another user, with the id {listener}");
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
    }
    Ok(stream)
}

/// Root may use the node of whoever owns the datastore.
fn is_trusted(listener: u32, me: u32, datastore_owner: u32) -> bool {
    listener == me || (me == 0 && listener == datastore_owner)
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn listening_user(stream: &Socket, _: &Path) -> io::Result<u32> {
    Ok(rustix::net::sockopt::socket_peercred(stream)?.uid.as_raw())
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn listening_user(_: &Socket, datastore: &Path) -> io::Result<u32> {
    Ok(path_in(datastore).symlink_metadata()?.uid())
}

/// A socket's address holds about 100 bytes. Linux has a short name for any directory that is open.
fn with_short_path<T>(datastore: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = path_in(datastore);
    if SockAddr::unix(&path).is_ok() || !Path::new("/proc/self/fd").exists() {
        return act(&path);
    }
    let directory = File::open(datastore)?;
    act(&path_in(format!("/proc/self/fd/{}", directory.as_raw_fd()).as_ref()))
}

#[cfg(test)]
mod tests {
    use super::is_trusted;

    #[test]
    fn a_client_talks_only_to_its_own_user_or_as_root_to_the_owner_of_the_datastore() {
        assert!(is_trusted(1000, 1000, 1000) && is_trusted(1000, 0, 1000));
        assert!(!is_trusted(1001, 1000, 1000) && !is_trusted(1001, 1000, 1001));
        assert!(!is_trusted(1001, 0, 1000));
    }
}
