//! How a running node gives a snapshot to whoever can open its datastore's directory.
//!
//! To connect is to ask. The node sends the pieces and then an end or a failure.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, BufWriter, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use darkirc_core::kvdb::{SledStore, StoreError};
use log::{info, warn};
use smol::channel::{Receiver, Sender};
use smol::future::FutureExt;
use smol::{Async, Task, Timer};

use super::archive::{self, Kind};

const NAME: &str = "darkirc_backup.sock";
/// A snapshot keeps expired events on the disk, so a command that stops reading is dropped.
const PATIENCE: Duration = Duration::from_secs(120);
const ACCEPT_RETRY: Duration = Duration::from_secs(1);
const BUFFER_BYTES: usize = 64 << 10;

/// Gives out one snapshot at a time.
pub(crate) struct Server {
    path: PathBuf,
    /// Dropping the sender ends the task.
    serving: Option<(Sender<()>, Task<()>)>,
}

impl Server {
    /// Never fails for want of the socket, which some file systems cannot have.
    pub fn start(datastore: &Path, store: &Arc<SledStore>) -> Result<Self, StoreError> {
        let listener = listen(datastore).inspect_err(|why| {
            warn!("A backup can be made only while the node is stopped: can't make {NAME}: {why}");
        });
        let serving = listener.ok().map(|listener| {
            let (running, stopped) = smol::channel::bounded(1);
            (running, smol::spawn(serve(listener, store.clone(), stopped)))
        });
        Ok(Self { path: datastore.join(NAME), serving })
    }

    /// A backup that is being made fails.
    pub async fn stop(self) {
        if let Some((running, task)) = self.serving {
            drop(running);
            task.await;
            let _ = fs::remove_file(self.path);
        }
    }
}

/// Calls `open` with a path to the socket that is short enough for one.
fn at_socket<T>(datastore: &Path, open: fn(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let path = datastore.join(NAME);
    if SocketAddr::from_pathname(&path).is_ok() {
        return open(path);
    }
    let directory = File::open(datastore)?;
    open(format!("/proc/self/fd/{}/{NAME}", directory.as_raw_fd()).into())
}

/// The store has made the directory its owner's alone, and its lock shows that any socket is stale.
fn listen(datastore: &Path) -> io::Result<Async<UnixListener>> {
    let _ = fs::remove_file(datastore.join(NAME));
    let listener = at_socket(datastore, UnixListener::bind)?;
    fs::set_permissions(datastore.join(NAME), Permissions::from_mode(0o600))?;
    Async::new(listener)
}

async fn serve(listener: Async<UnixListener>, store: Arc<SledStore>, stopped: Receiver<()>) {
    loop {
        let accepted = async { Some(listener.accept().await) };
        let Some(accepted) = async { stopped.recv().await.ok().and(None) }.or(accepted).await
        else {
            return;
        };
        match accepted.and_then(|(stream, _)| blocking(stream)) {
            Ok(stream) => attend(Arc::new(stream), store.clone(), &stopped).await,
            Err(_) => drop(Timer::after(ACCEPT_RETRY).await),
        }
    }
}

fn blocking(stream: Async<UnixStream>) -> io::Result<UnixStream> {
    let stream = stream.into_inner()?;
    stream.set_nonblocking(false)?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// Returns once the thread that sends has let go of the store.
async fn attend(stream: Arc<UnixStream>, store: Arc<SledStore>, stopped: &Receiver<()>) {
    let (output, watched) = (stream.clone(), stopped.clone());
    let sending = smol::unblock(move || send(&output, &store, || !watched.is_closed()));
    let hang_up = async {
        let _ = stopped.recv().await;
        let _ = stream.shutdown(Shutdown::Both);
        smol::future::pending().await
    };
    match sending.or(hang_up).await {
        Ok(()) => info!("Gave a snapshot of the datastore to `darkirc backup`"),
        Err(why) => warn!("A backup was not finished: {why}"),
    }
}

fn send(
    stream: &UnixStream,
    store: &SledStore,
    may_go_on: impl Fn() -> bool,
) -> Result<(), StoreError> {
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, stream);
    let put = |piece: &[u8]| Ok(archive::write(&mut output, Kind::Piece, piece)?);
    let sent = store.snapshot(may_go_on).and_then(|snapshot| snapshot.read(put));
    let ended = match &sent {
        Ok(()) => archive::write(&mut output, Kind::End, &[]),
        Err(why) => archive::write(&mut output, Kind::Failure, why.to_string().as_bytes()),
    };
    let flushed = ended.and_then(|()| output.flush());
    sent.and(flushed.map_err(StoreError::from))
}

/// Asks the node that runs on `datastore` for a snapshot, if one does.
pub(super) fn connect(datastore: &Path) -> Option<BufReader<UnixStream>> {
    let stream = at_socket(datastore, UnixStream::connect).ok()?;
    Some(BufReader::with_capacity(BUFFER_BYTES, stream))
}
