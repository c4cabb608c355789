//! Which config key each flag stands for.

use std::collections::BTreeMap;

use toml::Value;

use crate::cli::{LegacyOverrides, Overrides};

/// The flags that were given, by the full name of their key.
pub type Flags = BTreeMap<&'static str, (&'static str, Value)>;

pub fn by_key(given: &Overrides, legacy: &LegacyOverrides) -> Flags {
    let text = |text: &Option<String>| text.clone().map(Value::from);
    let list = |list: &Vec<String>| (!list.is_empty()).then(|| list.clone().into());
    let number = |number: Option<i64>| number.map(Value::from);
    let switch = |on: bool| on.then_some(Value::from(true));
    let clearnet = |schemes: &[&str]| given.clearnet.then(|| schemes.to_vec().into());
    let rows = [
        ("verbose", "-v", (given.verbose > 0).then(|| given.verbose.into())),
        ("log", "--log", text(&given.log)),
        ("irc_listen", "--irc-listen", text(&given.irc_listen)),
        ("password", "--password", text(&given.password)),
        ("datastore", "--datastore", text(&given.datastore)),
        ("allow_linking", "--allow-linking", switch(given.allow_linking)),
        ("sled_cache_mb", "--sled-cache-mb", number(given.sled_cache_mb)),
        ("dags_count", "--dags-count", number(given.dags_count)),
        (
            "history_retention_dags",
            "--history-retention-dags",
            number(given.history_retention_dags),
        ),
        ("archive_mode", "--archive-mode", switch(given.archive_mode)),
        ("skip_dag_sync", "--skip-dag-sync", switch(given.skip_dag_sync)),
        ("fast_mode", "--fast-mode", switch(given.fast_mode)),
        ("rln_enabled", "--rln-enabled", switch(given.rln_enabled)),
        ("rln_enabled", "--rln-enabled", legacy.is_rln_off.then_some(false.into())),
        ("irc_tls_cert", "irc_tls_cert, the first argument", text(&legacy.irc_tls_cert)),
        ("irc_tls_secret", "irc_tls_secret, the second argument", text(&legacy.irc_tls_secret)),
        ("zk_key_datastore", "--zk-key-datastore", text(&legacy.zk_key_datastore)),
        ("zk_key_sled_cache_mb", "--zk-key-sled-cache-mb", number(legacy.zk_key_sled_cache_mb)),
        ("replay_mode", "--replay-mode", switch(legacy.replay_mode)),
        ("replay_datastore", "--replay-datastore", text(&legacy.replay_datastore)),
        ("rpc.rpc_listen", "--rpc-listen", text(&given.rpc_listen)),
        ("rpc.rpc_disabled_methods", "--rpc-disabled-methods", list(&given.rpc_disabled_methods)),
        ("net.active_profiles", "--network-profiles", list(&given.network_profiles)),
        ("net.active_profiles", "--clearnet", clearnet(&["tcp+tls"])),
        ("net.mixed_profiles", "--mixed-profiles", list(&given.mixed_profiles)),
        ("net.mixed_profiles", "--clearnet", clearnet(&[])),
        ("net.inbound", "--accept", list(&given.accept)),
        ("net.peers", "--peers", list(&given.peers)),
        ("net.seeds", "--seeds", list(&given.seeds)),
        ("net.external_addrs", "--external-addrs", list(&given.external_addrs)),
        ("net.inbound_connections", "--inbound-slots", number(given.inbound_slots)),
        ("net.outbound_connections", "--outbound-slots", number(given.outbound_slots)),
        ("net.localnet", "--localnet", switch(given.localnet)),
        ("net.disable_greys", "--disable-greys", switch(given.disable_greys)),
        ("net.hostlist", "--hostlist", text(&given.hostlist)),
        ("net.p2p_datastore", "--p2p-datastore", text(&given.p2p_datastore)),
        ("net.tor_socks5_proxy", "--tor-socks5-proxy", text(&given.tor_socks5_proxy)),
        ("net.i2p_socks5_proxy", "--i2p-socks5-proxy", text(&given.i2p_socks5_proxy)),
        ("net.nym_socks5_proxy", "--nym-socks5-proxy", text(&given.nym_socks5_proxy)),
    ];
    rows.into_iter().filter_map(|(key, flag, value)| Some((key, (flag, value?)))).collect()
}
