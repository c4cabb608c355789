//! A relay's address, as people write it (§3.1).

use std::{fmt, io, net::IpAddr, net::SocketAddr, str::FromStr};
use url::Url;

const DEFAULT_PORT: u16 = 443;

/// `moqt://` or a bare `HOST:PORT` for raw QUIC, or `https://` for WebTransport. It may hold a
/// token, so it prints only its scheme, host and port.
#[derive(Clone, PartialEq, Eq)]
pub struct Address(Url);

impl FromStr for Address {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let invalid = |why: &dyn fmt::Display| {
            io::Error::new(io::ErrorKind::InvalidInput, format!("invalid relay address: {why}"))
        };
        let text = text.trim();
        let whole = if text.contains("://") { text.into() } else { format!("moqt://{text}") };
        let url = Url::parse(&whole).map_err(|error| invalid(&error))?;
        if !matches!(url.scheme(), "moqt" | "https") {
            return Err(invalid(&"it must start with moqt:// or https://"));
        }
        if url.host_str().is_none_or(str::is_empty) {
            return Err(invalid(&"it has no host"));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid(&"a token goes in ?jwt=TOKEN, not before an @"));
        }
        Ok(Self(url))
    }
}

impl Address {
    /// The name that the relay's certificate must have.
    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// Whether it names this machine without a look-up that someone else could answer.
    pub(crate) fn is_loopback(&self) -> bool {
        let host = self.host();
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// Looks the host up, preferring IPv4.
    pub async fn resolve(&self) -> io::Result<SocketAddr> {
        let found = smol::net::resolve((self.host(), self.port())).await?;
        let address = found.into_iter().min_by_key(SocketAddr::is_ipv6);
        address.ok_or_else(|| io::Error::other("the name has no address"))
    }

    /// The URL to send in CONNECT, if it names WebTransport.
    pub(crate) fn web_url(&self) -> Option<&Url> {
        (self.0.scheme() == "https").then_some(&self.0)
    }

    pub(crate) fn authority(&self) -> &str {
        self.0.authority()
    }

    /// The path and the query.
    pub(crate) fn path(&self) -> String {
        let path = Some(self.0.path()).filter(|path| !path.is_empty()).unwrap_or("/");
        self.0.query().map_or_else(|| path.into(), |query| format!("{path}?{query}"))
    }

    fn port(&self) -> u16 {
        self.0.port().unwrap_or(DEFAULT_PORT)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", self.0.scheme(), self.0.host_str().unwrap_or_default(), self.port())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_sent_with_its_token_and_shown_without() {
        for (text, shown, path) in [
            ("127.0.0.1:4443", "moqt://127.0.0.1:4443", "/"),
            ("moqt://[::1]:1?jwt=secret\r\n", "moqt://[::1]:1", "/?jwt=secret"),
            ("https://relay.example/a?jwt=secret", "https://relay.example:443", "/a?jwt=secret"),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!((format!("{address:?}"), address.path()), (shown.into(), path.into()));
        }
        for text in ["http://a/?jwt=secret", "a:port?jwt=secret", "moqt:///?jwt=secret", "secret@a"]
        {
            assert!(!text.parse::<Address>().unwrap_err().to_string().contains("secret"));
        }
    }
}
