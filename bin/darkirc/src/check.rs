//! `--check-config`: tries all that a start depends on, and changes nothing. A node may be running.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use darkirc_core::kvdb::SledStore;
use darkirc_core::net::Address;
use rustix::fs::{Access, access};

use crate::config::{Config, Extensions, Source};
use crate::health::Route;
use crate::irc::Certificate;
use crate::node::StartError;
use crate::{logging, passphrase};

/// What to print if a node would start. `passphrase_file` is the flag, which overrides the key.
pub fn run(source: &Source, passphrase_file: Option<&Path>) -> Result<String, Box<dyn Error>> {
    let (config, extensions) = source.load_extended()?;
    let mut warnings = config.warnings.clone();
    if let Some(limit) = &config.rln {
        limit.members()?;
    }
    if let Some(files) = config.irc_tls.clone() {
        warnings.extend(Certificate::load(files)?.warning());
    }
    check_files(&config)?;
    let passphrase_file = passphrase_file.or(extensions.passphrase_file.as_deref());
    warnings.extend(check_datastore(&config, passphrase_file)?);
    let is_running = SledStore::is_in_use(&config.datastore);
    check_listeners(&config, &extensions, is_running)?;

    let mut lines: Vec<_> = warnings.iter().map(|text| format!("warning: {text}")).collect();
    if is_running {
        lines.push(
            "A node is running on this datastore, and must stop before another starts.".into(),
        );
    }
    lines.push(describe_route(&config).into());
    lines.push(format!("{} is valid\n", source.path.display()));
    Ok(lines.join("\n"))
}

fn describe_route(config: &Config) -> &'static str {
    match Route::of(config) {
        Route::Tor => "The node will use Tor. Peers will not see your IP address.",
        Route::Mixed => {
            "The node will use Tor, but not only Tor. Some peers will see your IP address."
        }
        Route::Proxy => "The node will not use Tor, unless another proxy that it uses leads there.",
        Route::Direct => "The node will not use Tor. Peers will see your IP address.",
    }
}

fn check_files(config: &Config) -> Result<(), String> {
    if let Some(log) = &config.log {
        may_write(log, Kind::File).map_err(|error| logging::unwritable(log, &error))?;
    }
    if let Some(hostlist) = config.net.hostlist.as_ref().filter(|path| path.exists()) {
        let opened = std::fs::File::open(hostlist).and_then(|_| has_kind(hostlist, Kind::File));
        opened.map_err(|why| format!("net.hostlist: can't read {}: {why}", hostlist.display()))?;
    }
    Ok(())
}

/// Returns warnings.
fn check_datastore(config: &Config, file: Option<&Path>) -> Result<Vec<String>, StartError> {
    let (datastore, mut warnings) = (&config.datastore, Vec::new());
    let in_store = |error| StartError::Store(datastore.display().to_string(), error);
    may_write(datastore, Kind::Directory).map_err(|error| in_store(error.into()))?;
    if passphrase::check(datastore, file).map_err(in_store)? {
        let warning = "datastore: it is locked, so a start needs a terminal or passphrase_file";
        warnings.push(warning.into());
    }
    if !config.allow_linking && config.exposure.differs_from_hint(datastore) {
        let linkable =
            StartError::Linkable(datastore.display().to_string(), config.exposure.other_way());
        warnings.push(format!("unless it is still empty, the node will not start. {linkable}"));
    }
    Ok(warnings)
}

/// An address that is in use is taken to be the node's own, if that `is_running`.
fn check_listeners(
    config: &Config,
    extensions: &Extensions,
    is_running: bool,
) -> Result<(), String> {
    let mut listeners = vec![("rpc.rpc_listen".to_owned(), &config.rpc.listen)];
    if !extensions.is_without_irc {
        listeners.push(("irc_listen".to_owned(), &config.irc_listen));
    }
    listeners.extend(extensions.metrics_listen.iter().map(|it| ("metrics.listen".to_owned(), it)));
    let mut inbound: Vec<(String, &Address)> = Vec::new();
    for (scheme, profile) in config.net.active() {
        for address in &profile.inbound {
            if inbound.iter().all(|(_, known)| *known != address) {
                inbound.push((format!("net.profiles.\"{scheme}\".inbound"), address));
            }
        }
    }
    listeners.extend(inbound);

    for (place, (key, address)) in listeners.iter().enumerate() {
        if let Some((other, _)) = listeners[..place].iter().find(|(_, it)| overlap(it, address)) {
            return Err(format!("{key}: can't listen on {address}: {other} has that address"));
        }
        match try_listening(address) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::AddrInUse && is_running => {}
            Err(error) => return Err(format!("{key}: can't listen on {address}: {error}")),
        }
    }
    Ok(())
}

fn overlap(a: &Address, b: &Address) -> bool {
    let covers = |wide: SocketAddr, other: SocketAddr| {
        wide.ip() == other.ip() || (wide.ip().is_unspecified() && wide.is_ipv4() == other.is_ipv4())
    };
    match a.socket_addr().zip(b.socket_addr()) {
        Some((a, b)) => a.port() == b.port() && a.port() != 0 && (covers(a, b) || covers(b, a)),
        None => (a.path(), a.host_and_port()) == (b.path(), b.host_and_port()),
    }
}

fn try_listening(address: &Address) -> io::Result<()> {
    let Some(path) = address.path() else {
        return TcpListener::bind(address.host_and_port().unwrap_or_default()).map(drop);
    };
    socket2::SockAddr::unix(path)?;
    if path.symlink_metadata().is_ok_and(|existing| !existing.file_type().is_socket()) {
        return Err(io::Error::other("something other than a socket has that name"));
    }
    if UnixStream::connect(path).is_ok() {
        return Err(ErrorKind::AddrInUse.into());
    }
    let directory = path.parent().ok_or(ErrorKind::InvalidInput)?;
    has_kind(directory, Kind::Directory)?;
    Ok(access(directory, Access::WRITE_OK)?)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    File,
    Directory,
}

fn has_kind(path: &Path, kind: Kind) -> io::Result<()> {
    match (path.metadata()?.is_dir(), kind) {
        (true, Kind::File) => Err(ErrorKind::IsADirectory.into()),
        (false, Kind::Directory) => Err(ErrorKind::NotADirectory.into()),
        _ => Ok(()),
    }
}

/// Fails unless `path` can be written, or made with all that is missing above it.
fn may_write(path: &Path, kind: Kind) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let nearest = path.ancestors().find(|it| it.exists()).ok_or(ErrorKind::NotFound)?;
    has_kind(nearest, if nearest == path { kind } else { Kind::Directory })?;
    if nearest == path {
        return Ok(access(nearest, Access::WRITE_OK)?);
    }
    // Permissions do not tell all: root can make no file in /proc either.
    let probe = nearest.join(format!(".darkirc-check-{:08x}", rand::random::<u32>()));
    std::fs::create_dir(&probe)?;
    std::fs::remove_dir(&probe)
}
