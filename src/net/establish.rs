//! The life of a connection: the dial, the handshake, and the task that runs until it hangs up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use event_listener::Event;
use smol::future::FutureExt;
use smol::io::AsyncWriteExt;

use super::buffers::{Buffers, EVICTED};
use super::connection::Connection;
use super::frame::FrameReader;
use super::identity::PeerNonce;
use super::magic::WRONG_PORT;
use super::send_queue::SendQueue;
use super::state::{MAX_EXTERNAL_ADDRS, Peer, State};
use super::transport::{self, BoxStream, tls};
use super::trouble::Part;
use super::turns::Turns;
use super::wire::{APP_NAME, Semver, Version};
use super::{
    Activity, Address, BanPolicy, Channel, ChannelPtr, Identity, NetError, PeerInfo, PeerName,
    Protocol, Session, Timeouts, control, handshake, timeout,
};

const MAX_OWN_ALIASES: usize = 256;

const SELF: NetError = NetError::Refused("it is this node's own address");

/// A stream before its handshake.
pub struct NewStream {
    pub stream: BoxStream,
    pub address: Address,
    pub session: Session,
    pub anonymous: bool,
    pub timeouts: Timeouts,
    /// Set for a spare connection.
    pub spare: Option<SpareHandshake>,
}

/// What a spare connection sends in place of the parts of a handshake that tell nodes apart.
pub struct SpareHandshake {
    pub unix_secs: u64,
}

impl SpareHandshake {
    fn apply(&self, version: &mut Version) {
        version.node_id.clear();
        version.external_addrs.clear();
        version.features.clear();
        version.unix_secs = self.unix_secs;
    }
}

impl State {
    /// Connects, and returns once the handshake is done.
    pub async fn dial(
        self: &Arc<Self>,
        address: &Address,
        session: Session,
    ) -> Result<ChannelPtr, NetError> {
        self.admit(address)?;
        if self.is_ours(address) {
            return Err(SELF);
        }
        let configured = matches!(session, Session::Manual | Session::Seed);
        let route = self.route(address, configured || self.settings.localnet)?;
        let anonymous = route.profile.network.is_proxied();
        let timeouts = self.settings.timeouts(route.profile, anonymous);
        let dialled = route.dial(address, timeouts.reply).await;
        self.trouble.dialled(route.profile.network, dialled.as_ref().err());
        let transport::Dialled { stream, local } = dialled?;

        if let Some(end) = local {
            self.dialling_from.lock().insert(end, address.clone());
        }
        let link = NewStream {
            stream,
            address: address.clone(),
            session,
            anonymous,
            timeouts,
            spare: None,
        };
        let channel = self.establish(link).await;
        self.dialling_from.lock().retain(|end, _| Some(*end) != local);
        channel.map_err(|error| if self.is_ours(address) { SELF } else { error })
    }

    /// Runs the handshake, and leaves the connection running in a task of its own.
    pub async fn establish(self: &Arc<Self>, link: NewStream) -> Result<ChannelPtr, NetError> {
        let NewStream { stream, address, session, anonymous, timeouts, spare } = link;
        let inbound = session == Session::Inbound;
        let magic = self.settings.magic_bytes;
        let protocols = if session.is_visit() { Vec::new() } else { self.protocols.lock().clone() };
        let is_local = !anonymous && address.is_local();
        let mut ours = self.version(&address, inbound, anonymous, &protocols);
        // Only a full node lists features, and a visit must not look like one.
        let nonce =
            (!ours.features.is_empty()).then(|| self.nonces.add_to(inbound, is_local, &mut ours));
        if let Some(spare) = &spare {
            spare.apply(&mut ours);
        }
        // With one budget for both, a spare's host and a peer could signal to each other.
        let buffers = if spare.is_some() { &Buffers::for_spare() } else { &self.buffers };
        let account = buffers.open_account(!inbound);
        let handshake = async {
            let stream = match (address.scheme().tls, inbound) {
                (false, _) => stream,
                (true, true) => tls::accept(stream).await?,
                (true, false) => tls::connect(stream).await?,
            };
            let (reader, mut writer) = smol::io::split(stream);
            let mut reader = FrameReader::new(reader, magic);
            let is_ourselves = |theirs: &Version| {
                if inbound {
                    return self.is_dialling_from(&address);
                }
                let is_ourselves = self.has_own_nonce(theirs);
                if is_ourselves && spare.is_none() {
                    keep_latest(&mut self.own_aliases.lock(), address.clone());
                }
                is_ourselves
            };
            let theirs =
                handshake::exchange(&mut reader, &mut writer, magic, &account, &ours, is_ourselves)
                    .await;
            let refused = reader.refused_magic().filter(|_| theirs.is_err() && spare.is_none());
            if inbound && is_local && refused.is_some_and(|it| self.notice_client(it)) {
                writer.write_all(format!("\r\nERROR :{WRONG_PORT}\r\n").as_bytes()).await?;
            }
            let theirs = theirs.map_err(|error| {
                refused.and_then(|magic| self.explain_magic(magic, session)).unwrap_or(error)
            })?;
            Ok::<_, NetError>((reader, writer, theirs))
        };
        let evicted = async {
            account.until_evicted().await;
            Err(EVICTED)
        };
        let (reader, writer, theirs) = timeout(timeouts.handshake, handshake.or(evicted))
            .await
            .ok_or(NetError::TimedOut("in the handshake"))??;
        if self.stopping.load(Ordering::SeqCst) {
            return Err(NetError::Refused("the node is stopping"));
        }
        if inbound && self.is_full() {
            return Err(NetError::Refused("net.inbound_connections is reached"));
        }

        let offset_secs = i128::from(theirs.unix_secs) - i128::from(self.unix_secs());
        let peer_nonce = PeerNonce::read(&theirs.features).filter(|_| is_local);
        let aliases = aliases(&address, &theirs.external_addrs);
        let twin = peer_nonce.as_ref().and_then(|peer_nonce| self.twin_of(peer_nonce));
        let identity = Identity::of(&address, inbound, anonymous, twin, &aliases);
        let info = PeerInfo {
            inbound,
            anonymous,
            features: theirs.features,
            // Clamped far enough from the ends that adding a timestamp can't overflow.
            clock_offset_ms: (offset_secs * 1000).clamp(-1 << 60, 1 << 60) as i64,
            reply_timeout: timeouts.reply,
        };
        let shared_address = inbound && (anonymous || address.is_local());
        // Nothing that happens on a spare connection may change what peers can see of the node.
        let is_spare = spare.is_some();
        let is_strict = self.settings.ban_policy == BanPolicy::Strict;
        let bans = (is_strict && !shared_address && !is_spare).then(|| self.bans.clone());
        let monitor = (!is_spare).then(|| self.monitor.clone());
        let channel = Channel::new(
            info,
            identity,
            address,
            session,
            bans,
            monitor,
            SendQueue::new(magic, account),
        );
        if inbound {
            self.monitor
                .note(|| Activity::InboundConnected(channel.id(), channel.address().clone()));
        }
        let connection = Connection::new(channel.clone(), reader, writer, timeouts);
        if is_spare {
            control::attach_to_spare(&channel);
            *self.spare.lock() = Some(channel.clone());
        } else {
            control::attach(self, &channel);
            *self.last_contact.lock() = Some(Instant::now());
            self.trouble.set(Part::Magic, None);
            self.trouble.set(Part::Seeds, None);
        }
        if !session.is_visit() {
            let peer = Peer { channel: channel.clone(), aliases, peer_nonce };
            self.peers.lock().insert(channel.id(), peer);
            log::log!(level(&channel), "Connected to {} ({})", channel.address(), session.name());
        }
        self.open.fetch_add(1, Ordering::SeqCst);
        self.open_inbound.fetch_add(inbound.into(), Ordering::SeqCst);
        for protocol in &protocols {
            protocol.clone().init(&channel);
        }
        let served = self.clone().serve(channel.clone(), connection, protocols, is_spare);
        smol::spawn(async move {
            served.await;
            drop(nonce);
        })
        .detach();
        self.changed.notify(usize::MAX);
        Ok(channel)
    }

    /// Whether a connection from `remote` is one that we are making. If so, the address that we
    /// dialled is noted as our own.
    fn is_dialling_from(&self, remote: &Address) -> bool {
        let dialled = remote.socket_addr().and_then(|end| self.dialling_from.lock().remove(&end));
        let Some(address) = dialled else { return false };
        keep_latest(&mut self.own_aliases.lock(), address);
        true
    }

    /// Whether a host that we dialled has sent a nonce that one of our own listeners has just made.
    fn has_own_nonce(&self, theirs: &Version) -> bool {
        PeerNonce::read(&theirs.features).is_some_and(|it| self.nonces.listener_made(&it))
    }

    /// The name of the node that sent `peer_nonce`, if we have another connection to it.
    fn twin_of(&self, peer_nonce: &PeerNonce) -> Option<PeerName> {
        let is_twin =
            |peer: &&Peer| peer.peer_nonce.as_ref().is_some_and(|it| it.is_twin(peer_nonce));
        self.peers.lock().values().find(is_twin).map(|peer| peer.channel.identity().name())
    }

    async fn serve(
        self: Arc<Self>,
        channel: ChannelPtr,
        mut connection: Connection,
        protocols: Vec<Arc<dyn Protocol>>,
        is_spare: bool,
    ) {
        // A ping at the same moment as on every other connection would tie a spare to them.
        let never = Event::new();
        let reason = match is_spare {
            true => connection.run(&never, &Turns::default()).await,
            false => connection.run(&self.woke, &self.turns).await,
        };
        if channel.info().inbound {
            self.closing_inbound.lock().insert(channel.id(), channel.address().clone());
        }
        if self.peers.lock().remove(&channel.id()).is_some() {
            log::log!(level(&channel), "Disconnected from {}: {reason}", channel.address());
        }
        if channel.info().inbound {
            self.monitor
                .note(|| Activity::InboundDisconnected(channel.id(), channel.address().clone()));
        }
        for protocol in protocols {
            protocol.stopped(&channel);
        }
        self.changed.notify(usize::MAX);
        connection.close().await;
        self.closing_inbound.lock().remove(&channel.id());
        self.open_inbound.fetch_sub(channel.info().inbound.into(), Ordering::SeqCst);
        let were_open = self.open.fetch_sub(1, Ordering::SeqCst);
        debug_assert!(were_open > 0, "a connection closed that was never counted");
        self.changed.notify(usize::MAX);
    }

    fn version(
        &self,
        peer: &Address,
        inbound: bool,
        anonymous: bool,
        protocols: &[Arc<dyn Protocol>],
    ) -> Version {
        let receiver = match inbound && anonymous {
            // The real one is that of our Tor daemon or router.
            true => "tcp://127.0.0.1:1".to_owned(),
            false => peer.without_proxy().to_string(),
        };
        Version {
            node_id: self.settings.node_id.clone(),
            app_name: APP_NAME.into(),
            version: Semver::OURS,
            unix_secs: self.unix_secs(),
            receiver,
            receiver_resolved: None,
            external_addrs: self.advertised(anonymous),
            features: protocols.iter().flat_map(|protocol| protocol.features()).collect(),
        }
    }
}

/// Keeps the list bounded, since peers can invent names for us without end.
fn keep_latest(aliases: &mut VecDeque<Address>, new: Address) {
    aliases.push_front(new);
    aliases.truncate(MAX_OWN_ALIASES);
}

/// Inbound peers are logged only when debugging: they are private, and could fill the log.
fn level(channel: &Channel) -> log::Level {
    if channel.info().inbound { log::Level::Debug } else { log::Level::Info }
}

/// The addresses that a peer claims, as far as we heed them. We don't dial these, so a peer may
/// claim only one that is not at the IP address that we see it at.
fn aliases(seen_at: &Address, claims: &[String]) -> Vec<Address> {
    let ip = |address: &Address| address.socket_addr().map(|socket| socket.ip());
    let seen = ip(seen_at);
    let claims = claims.iter().take(MAX_EXTERNAL_ADDRS).filter_map(|url| url.parse().ok());
    let (mut proven, unproven): (Vec<_>, Vec<_>) =
        claims.partition(|claim| seen.is_some() && ip(claim) == seen);
    proven.extend(unproven.into_iter().take(1));
    proven
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_names_for_this_node_are_kept() {
        let name = |n| format!("tcp://{n}.example.invalid:1").parse().unwrap();
        let mut aliases = VecDeque::new();
        for n in 0..1000 {
            keep_latest(&mut aliases, name(n));
        }
        assert_eq!((aliases.len(), aliases.contains(&name(999))), (256, true));
    }
}
