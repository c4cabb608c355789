//! The keys of the IRC server.

use darkirc_core::net::{Address, Network};
use toml::Value;

use super::ConfigError;
use super::section::Section;
use super::value::{listener, parsed, path, text};
use crate::chat;
use crate::irc::TlsFiles;

pub(super) const IRC_LISTEN: &str = "tcp://127.0.0.1:6667";
const MAX_SERVER_NAME_BYTES: usize = 63;

/// The address, and whether there is to be no listener after all.
pub(super) fn irc_listener(value: Value) -> Result<(Address, bool), String> {
    let is_none = value.as_str().is_some_and(|word| word.trim().eq_ignore_ascii_case("none"));
    let value = if is_none { IRC_LISTEN.into() } else { value };
    let file =
        parsed(value.clone()).ok().filter(|it: &Address| it.scheme().network == Network::Unix);
    let address = file.map_or_else(|| listener(IRC_LISTEN, true)(value), Ok);
    let others = r#"or unix:///path/to/irc.sock, or "none""#;
    Ok((address.map_err(|problem| format!("{problem}, {others}"))?, is_none))
}

/// Clients tell a server from a nick by the dot.
pub(super) fn server_name(value: Value) -> Result<String, String> {
    let name = text(value)?.trim().to_owned();
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    if name.len() > MAX_SERVER_NAME_BYTES || !name.contains('.') || !name.split('.').all(is_label) {
        return Err("expected a host name with a dot in it, such as irc.example.org".into());
    }
    Ok(name)
}

pub(super) fn irc_tls(
    top: &mut Section<'_>,
    listen: &Address,
) -> Result<Option<TlsFiles>, ConfigError> {
    let mut file = |key| match (top.get(key, path)?, listen.scheme().tls) {
        (None, true) => Err(top.error(key, "missing: a tcp+tls:// irc_listen needs this PEM file")),
        (Some(_), false) => {
            top.warn(key, "unused: IRC is not encrypted unless irc_listen starts with tcp+tls://");
            Ok(None)
        }
        (file, _) => Ok(file),
    };
    Ok(file("irc_tls_cert")?.zip(file("irc_tls_secret")?).map(|(cert, key)| TlsFiles { cert, key }))
}

pub(super) fn channel_name(value: Value) -> Result<String, String> {
    let name = Some(text(value)?.trim().to_owned()).filter(|name| chat::is_channel(name));
    name.ok_or_else(|| "expected # and 1 to 23 ASCII characters, without comma or space".into())
}
