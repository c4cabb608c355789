//! The `[net]` table and its profiles.

use std::path::Path;

use darkirc_core::net::{Address, BanPolicy, BlacklistEntry, Network, Profile, Scheme, Settings};
use toml::Value;

use super::ConfigError;
use super::section::Section;
use super::value::{list, number, parsed, path, proxy, seconds, some, switch, text};
use crate::exposure::Exposure;
use crate::tor;

type AddressList = fn(&mut Profile) -> &mut Vec<Address>;

const ADDRESS_LISTS: [(&str, AddressList); 4] = [
    ("seeds", |profile| &mut profile.seeds),
    ("peers", |profile| &mut profile.peers),
    ("inbound", |profile| &mut profile.inbound),
    ("external_addrs", |profile| &mut profile.external_addrs),
];

pub fn read(
    mut net: Section<'_>,
    datastore: &Path,
) -> Result<(Settings, tor::Settings), ConfigError> {
    let mut s = Settings::default();
    net.set("magic_bytes", &mut s.magic_bytes, magic)?;
    net.set("node_id", &mut s.node_id, text)?;
    net.set("active_profiles", &mut s.active_profiles, list(parsed))?;
    net.set("mixed_profiles", &mut s.mixed_profiles, list(parsed))?;
    let tor = super::tor::read(&mut net)?;
    read_proxies(&mut net, &mut s)?;
    net.set("tor_control", &mut s.tor_control, some(control_port))?;
    net.set("tor_control_password", &mut s.tor_control_password, some(text))?;
    net.set("outbound_connections", &mut s.outbound_connections, number(0..=1000))?;
    net.set("inbound_connections", &mut s.inbound_connections, number(0..=100_000))?;
    let blacklist = net.get("blacklist", list(blacklist_entry))?;
    s.blacklist = blacklist.into_iter().flatten().flatten().collect();
    net.set("ban_policy", &mut s.ban_policy, ban_policy)?;
    net.set("localnet", &mut s.localnet, switch)?;
    net.set("disable_greys", &mut s.disable_greys, switch)?;
    net.set("known_peer_percent", &mut s.known_peer_percent, number(0..=100))?;
    net.set("getaddrs_max", &mut s.getaddrs_max, number(0..=u32::MAX.into()))?;
    for (key, setting) in [
        ("greylist_refinery_interval", &mut s.greylist_refinery_interval),
        ("time_with_no_connections", &mut s.time_with_no_connections),
        ("outbound_peer_discovery_cooloff_time", &mut s.outbound_peer_discovery_cooloff_time),
        ("outbound_peer_discovery_attempt_time", &mut s.outbound_peer_discovery_attempt_time),
    ] {
        net.set(key, setting, seconds)?;
    }
    read_profiles(&mut net, &mut s)?;
    refuse_exposed_onion(&net, &s)?;
    let directory = net.get("p2p_datastore", path)?.unwrap_or_else(|| datastore.join("p2p"));
    // An address planted over Tor and then dialled directly would tie the node to its IP address.
    let name = match exposure(&s) {
        Exposure::Hidden => "hostlist.tsv",
        Exposure::Direct => "hostlist-clearnet.tsv",
    };
    s.hostlist = Some(net.get("hostlist", path)?.unwrap_or_else(|| directory.join(name)));
    s.p2p_datastore = Some(directory);
    warn_of_surprises(&net, &s);
    if !tor.bridges.is_empty() && !s.uses_tor() {
        net.warn("tor_bridges", "unused, since net.active_profiles has no tor");
    }
    Ok((s, tor))
}

fn read_proxies(net: &mut Section<'_>, settings: &mut Settings) -> Result<(), ConfigError> {
    net.set("i2p_socks5_proxy", &mut settings.i2p_socks5_proxy, proxy)?;
    let (tor, nym) = (net.get("tor_socks5_proxy", proxy)?, net.get("nym_socks5_proxy", proxy)?);
    let is_active = |network| settings.active_profiles.iter().any(|it| it.network == network);
    let can_mix = |scheme: &Scheme| matches!(scheme.network, Network::Tcp | Network::Tor);
    // An active Tor profile would carry them first.
    let socks5_mixes = is_active(Network::Socks5)
        && !is_active(Network::Tor)
        && settings.mixed_profiles.iter().any(can_mix);
    let is_nym_passed_over = match (&tor, &nym) {
        (None, None) if socks5_mixes => {
            let problem = "a socks5 profile needs a proxy to carry them: set net.tor_socks5_proxy \
                           or net.nym_socks5_proxy";
            return Err(net.error("mixed_profiles", problem));
        }
        (Some(_), Some(_)) => socks5_mixes,
        (None, Some(_)) => is_active(Network::Tor) && !is_active(Network::Nym),
        (_, None) => false,
    };
    if is_nym_passed_over {
        let problem = "traffic goes to Tor's port instead. To use Nym, have no tor in \
                       net.active_profiles, and no net.tor_socks5_proxy";
        net.warn("nym_socks5_proxy", problem);
    }
    // A socks5 profile sends mixed schemes to `tor_socks5_proxy`, which then has no other use.
    if let Some(proxy) = tor.or(nym.clone().filter(|_| socks5_mixes)) {
        settings.tor_socks5_proxy = proxy;
    }
    if let Some(proxy) = nym {
        settings.nym_socks5_proxy = proxy;
    }
    Ok(())
}

fn read_profiles(net: &mut Section<'_>, settings: &mut Settings) -> Result<(), ConfigError> {
    let mut common = Profile::default();
    read_timeouts(net, &mut common)?;
    let mut profiles = net.table("profiles")?;
    for scheme in settings.active_profiles.clone() {
        if settings.profiles.contains_key(&scheme) {
            continue;
        }
        let (mut table, mut profile) = (profiles.table(&scheme.to_string())?, common.clone());
        read_timeouts(&mut table, &mut profile)?;
        for (key, addresses) in ADDRESS_LISTS {
            // Whoever mixes a scheme wants to be seen only through the proxy.
            if matches!(key, "inbound" | "external_addrs")
                && settings.mixed_profiles.contains(&scheme)
            {
                if table.get(key, list(Ok))?.is_some_and(|addresses| !addresses.is_empty()) {
                    table.warn(key, format!("ignored, since {scheme} is in net.mixed_profiles"));
                }
                continue;
            }
            table.set(key, addresses(&mut profile), list(parsed))?;
            if net.flag(key).is_some() {
                addresses(&mut profile).clear();
            }
        }
        profile.seeds.retain(|seed| {
            let reachable = settings.can_dial(seed);
            if !reachable {
                table.warn("seeds", unreachable(seed));
            }
            reachable
        });
        settings.profiles.insert(scheme, profile);
    }
    let is_profile = |name: &&String| name.parse::<Scheme>().is_ok() || Scheme::is_quic(name);
    for inactive in profiles.keys().iter().filter(is_profile) {
        profiles.table(inactive)?.ignore();
    }
    for (key, addresses) in ADDRESS_LISTS {
        for address in net.get(key, list(parsed::<Address>))?.unwrap_or_default() {
            if matches!(key, "seeds" | "peers") && !settings.can_dial(&address) {
                let problem = unreachable(&address);
                if key == "peers" || net.flag(key).is_some() {
                    return Err(net.error(key, problem));
                }
                net.warn(key, problem);
                continue;
            }
            let active = &settings.active_profiles;
            let profile =
                active.iter().find(|scheme| **scheme == address.scheme()).or(active.first());
            let profile = *profile.ok_or_else(|| net.error(key, "net.active_profiles is empty"))?;
            addresses(settings.profile_mut(profile)).push(address);
        }
    }
    Ok(())
}

fn unreachable(address: &Address) -> String {
    format!("no profile in net.active_profiles can reach {address}")
}

fn read_timeouts(table: &mut Section<'_>, profile: &mut Profile) -> Result<(), ConfigError> {
    table.set("outbound_connect_timeout", &mut profile.outbound_connect_timeout, some(seconds))?;
    table.set(
        "channel_handshake_timeout",
        &mut profile.channel_handshake_timeout,
        some(seconds),
    )?;
    table.set("channel_heartbeat_interval", &mut profile.channel_heartbeat_interval, some(seconds))
}

fn refuse_exposed_onion(net: &Section<'_>, settings: &Settings) -> Result<(), ConfigError> {
    let is_onion = |address: &Address| address.scheme().network == Network::Tor;
    if settings.collect(|profile| &profile.inbound).iter().any(is_onion) && !has_proxy(settings) {
        let problem = "an onion service on a node that connects only directly would be tied to \
                       its IP address; move it to [net.profiles.tor]";
        return Err(net.error("inbound", problem));
    }
    Ok(())
}

fn has_proxy(settings: &Settings) -> bool {
    settings.active_profiles.iter().any(|scheme| scheme.network.is_proxied())
}

pub fn exposure(settings: &Settings) -> Exposure {
    let direct = |s: &Scheme| s.network == Network::Tcp && !settings.mixed_profiles.contains(s);
    let listens = !settings.collect(|profile| &profile.inbound).iter().all(Address::is_local);
    if listens || settings.active_profiles.iter().any(direct) {
        Exposure::Direct
    } else {
        Exposure::Hidden
    }
}

fn warn_of_surprises(net: &Section<'_>, settings: &Settings) {
    let silent =
        |(_, p): (_, &Profile)| p.seeds.is_empty() && p.peers.is_empty() && p.inbound.is_empty();
    if settings.active().all(silent) {
        let problem = "no active profile has seeds, peers or inbound, so only hosts in the hostlist \
                       can be reached; `darkirc --default-config` shows the public seeds";
        net.warn("active_profiles", problem);
    }
    if has_proxy(settings) && exposure(settings) == Exposure::Direct {
        let problem = "direct connections or a listener beyond loopback are on beside a proxy, so \
                       some peers see this machine's IP address; net.mixed_profiles sends \
                       outbound ones through the proxy";
        net.warn("active_profiles", problem);
    }
    let is_hidden = |address: &Address| address.scheme().network.is_proxied();
    if !has_proxy(settings) && settings.collect(|p| &p.external_addrs).iter().any(is_hidden) {
        net.warn("external_addrs", "peers can tie its hidden name to this machine's IP address");
    }
    if !settings.node_id.is_empty() {
        net.warn("node_id", "every peer is told it, and can recognise this node by it");
    }
}

fn magic(value: Value) -> Result<[u8; 4], String> {
    let bytes = list(number::<u8>(0..=255))(value).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or_else(|| "expected four numbers from 0 to 255, such as [251, 229, 199, 181]".into())
}

fn control_port(value: Value) -> Result<Address, String> {
    let fits = |address: &Address| address.scheme() == Scheme::TCP || address.path().is_some();
    let address = parsed(value).ok().filter(fits);
    address.ok_or_else(|| "expected tcp://127.0.0.1:9051 or unix:///run/tor/control".into())
}

fn ban_policy(value: Value) -> Result<BanPolicy, String> {
    match text(value)?.trim().to_lowercase().as_str() {
        "strict" => Ok(BanPolicy::Strict),
        "relaxed" => Ok(BanPolicy::Relaxed),
        _ => Err("expected \"Strict\" or \"Relaxed\"".into()),
    }
}

/// `None` for an entry that is only about quic, and so can match nothing.
fn blacklist_entry(value: Value) -> Result<Option<BlacklistEntry>, String> {
    let fields = value.as_array().and_then(|fields| <[Value; 3]>::try_from(fields.clone()).ok());
    let [host, schemes, ports] =
        fields.ok_or("expected [host, [schemes], [ports]], such as [\"example.org\", [], []]")?;
    let scheme = |value: Value| match value.as_str() {
        Some(name) if Scheme::is_quic(name) => Ok(None),
        _ => parsed(value).map(Some),
    };
    let (schemes, ports) = (list(scheme)(schemes)?, list(number(0..=65_535))(ports)?);
    if !schemes.is_empty() && schemes.iter().all(Option::is_none) {
        return Ok(None);
    }
    let entry =
        BlacklistEntry::new(text(host)?.trim(), schemes.into_iter().flatten().collect(), ports);
    entry.map(Some).map_err(|error| error.to_string())
}
