//! Just enough of Tor's control protocol to publish an onion service.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::io;
use std::net::SocketAddr;

use ring::hmac;
use smol::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use zeroize::Zeroizing;

use super::{BoxStream, Tcp, Transport, Unix};
use crate::net::Address;

const MAX_REPLY_BYTES: u64 = 16 << 10;
const COOKIE_BYTES: usize = 32;
const SERVER_KEY: &[u8] = b"Tor safe cookie authentication server-to-controller hash";
const CLIENT_KEY: &[u8] = b"Tor safe cookie authentication controller-to-server hash";

/// An onion service's key, as Tor writes it: `ED25519-V3:` and base64.
pub struct OnionKey(Zeroizing<String>);

impl OnionKey {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let base64 = text.strip_prefix("ED25519-V3:")?;
        let plain = base64.bytes().all(|b| b.is_ascii_alphanumeric() || b"+/=".contains(&b));
        (plain && base64.len() == 88).then(|| Self(text.to_owned().into()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

/// An authenticated connection. Services made through it end with it.
pub struct Control(BufReader<BoxStream>);

impl Control {
    pub async fn open(address: &Address, password: Option<&str>) -> io::Result<Self> {
        let dialled = match address.path() {
            Some(_) => Unix.dial(address).await,
            None => Tcp { allow_private: true }.dial(address).await,
        };
        let stream = dialled.map_err(io::Error::other)?.stream;
        let mut control = Self(BufReader::with_capacity(1024, stream));
        let info = control.request("PROTOCOLINFO 1").await?;
        let offers =
            |method| field(&info, "METHODS=").is_ok_and(|m| m.split(',').any(|m| m == method));
        let proof = match password {
            _ if offers("NULL") => Zeroizing::default(),
            Some(password) if offers("HASHEDPASSWORD") => hex::encode(password).into(),
            // Plain COOKIE would hand any 32-byte file to whoever holds the port.
            _ if offers("SAFECOOKIE") => control.prove_cookie(&info).await?.into(),
            _ => return Err(io::Error::other("it needs net.tor_control_password")),
        };
        control.request(Zeroizing::new(format!("AUTHENTICATE {}", *proof)).trim_end()).await?;
        Ok(control)
    }

    async fn prove_cookie(&mut self, info: &str) -> io::Result<String> {
        let path =
            quoted(info, "COOKIEFILE=").ok_or_else(|| io::Error::other("it names no cookie"))?;
        let mut cookie = Zeroizing::new(Vec::new());
        let read =
            async { smol::fs::File::open(&path).await?.take(33).read_to_end(&mut cookie).await };
        match read.await {
            Ok(COOKIE_BYTES) => {}
            Ok(_) => return Err(io::Error::other(format!("{path:?} is not a cookie"))),
            Err(error) => return Err(io::Error::other(format!("can't read {path:?}: {error}"))),
        }
        let ours: [u8; 32] = rand::random();
        let reply =
            self.request(&format!("AUTHCHALLENGE SAFECOOKIE {}", hex::encode(ours))).await?;
        let bytes = |name| hex::decode(field(&reply, name)?).map_err(io::Error::other);
        let message = Zeroizing::new([&cookie[..], &ours, &bytes("SERVERNONCE=")?].concat());
        let key = |key| hmac::Key::new(hmac::HMAC_SHA256, key);
        hmac::verify(&key(SERVER_KEY), &message, &bytes("SERVERHASH=")?)
            .map_err(|_| io::Error::other("it does not know Tor's cookie"))?;
        Ok(hex::encode(hmac::sign(&key(CLIENT_KEY), &message)))
    }

    /// Forwards the same port of an onion service to `target`. Returns the service's host name,
    /// and its key if there was none.
    pub async fn add_onion(
        &mut self,
        key: Option<&OnionKey>,
        target: SocketAddr,
    ) -> io::Result<(String, Option<OnionKey>)> {
        let spec = key.map_or("NEW:ED25519-V3", OnionKey::expose);
        let command = Zeroizing::new(format!("ADD_ONION {spec} Port={},{target}", target.port()));
        let reply = self.request(&command).await?;
        let new_key = field(&reply, "PrivateKey=").ok().and_then(OnionKey::parse);
        Ok((format!("{}.onion", field(&reply, "ServiceID=")?), new_key))
    }

    /// Returns when Tor hangs up.
    pub async fn closed(mut self) {
        let _ = smol::io::copy(&mut self.0, smol::io::sink()).await;
    }

    async fn request(&mut self, command: &str) -> io::Result<Zeroizing<String>> {
        self.0.write_all(Zeroizing::new(format!("{command}\r\n")).as_bytes()).await?;
        let mut reply = Zeroizing::<String>::default();
        let mut input = (&mut self.0).take(MAX_REPLY_BYTES);
        loop {
            let start = reply.len();
            input.read_line(&mut reply).await?;
            match reply.get(start..).unwrap_or_default() {
                line if line.starts_with("250 ") => return Ok(reply),
                line if line.starts_with("250-") => {}
                "" => return Err(io::Error::other("it hung up")),
                // The rest of the line may quote what we sent.
                line => {
                    let words = line.split(['"', ':']).next().unwrap_or_default().trim();
                    let words: String = words.chars().take(80).collect();
                    return Err(io::Error::other(format!("it answered {words:?}")));
                }
            }
        }
    }
}

fn field<'a>(reply: &'a str, name: &str) -> io::Result<&'a str> {
    let value = reply.split_once(name).and_then(|(_, rest)| rest.split_whitespace().next());
    value.ok_or_else(|| io::Error::other(format!("its answer lacks {name}")))
}

/// A value in double quotes, with backslash escapes and octal bytes.
fn quoted(reply: &str, name: &str) -> Option<String> {
    let mut bytes = reply.split_once(name)?.1.strip_prefix('"')?.bytes();
    let mut value = Vec::new();
    loop {
        value.push(match bytes.next()? {
            b'"' => return String::from_utf8(value).ok(),
            b'\\' => match bytes.next()? {
                digit @ b'0'..=b'3' => {
                    let digits = [digit, bytes.next()?, bytes.next()?];
                    u8::from_str_radix(str::from_utf8(&digits).ok()?, 8).ok()?
                }
                escaped => escaped,
            },
            plain => plain,
        });
    }
}
