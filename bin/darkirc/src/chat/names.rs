//! The rules for nicks and channel names.

/// The longest nick, and the longest channel name with its `#`.
pub const MAX_NAME_BYTES: usize = 24;

/// The service that makes and takes invites.
pub(crate) const KEY_SERV: &str = "KeyServ";

/// Clients trust these names, and some send them a password when asked.
const RESERVED: [&str; 9] = [
    "keyserv",
    "deliveryserv",
    "nickserv",
    "chanserv",
    "memoserv",
    "operserv",
    "hostserv",
    "saslserv",
    "darkirc",
];

/// The form in which two names that differ only in case are equal.
pub fn fold(name: &str) -> String {
    name.to_ascii_lowercase()
}

/// Whether a nick may contain `c`.
pub fn is_nick_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_[]\\^{}|`".contains(c)
}

/// Whether the network allows this nick.
pub fn is_nick(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(is_nick_char)
}

/// Whether the network allows this channel name.
pub fn is_channel(name: &str) -> bool {
    name.strip_prefix('#').is_some_and(|rest| {
        (1..MAX_NAME_BYTES).contains(&rest.len())
            && !rest.starts_with('#')
            && rest.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',')
    })
}

/// Whether the name is the server's or a service's, which no person may have.
pub fn is_reserved(name: &str) -> bool {
    RESERVED.iter().any(|reserved| reserved.eq_ignore_ascii_case(name))
}

/// A contact's name never travels, so it only has to work as a nick in an IRC line.
pub(super) fn is_contact_name(name: &str) -> bool {
    (1..=2 * MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with(['#', '&', '$', ':'])
        && !name.contains(|c: char| c.is_control() || c.is_whitespace() || ",!@*?".contains(c))
        && !is_reserved(name)
}
