//! TLS, Unix sockets, and clients that come to the wrong kind of port.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_rustls::pki_types::CertificateDer;
use futures_rustls::rustls::version::{TLS12, TLS13};
use futures_rustls::rustls::{self, SupportedProtocolVersion};

use super::*;

const VISIT: &[u8] = b"NICK alice\r\nUSER a 0 * :A\r\nQUIT\r\n";

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

/// Writes a new certificate and key, as a Windows editor would save them.
fn certify(node: &Node, last_year: i32) -> CertificateDer<'static> {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let der = params.self_signed(&key).unwrap().der().clone();
    let save = |name, text: String| {
        fs::write(node.home().join(name), format!("\u{feff}{}", text.replace('\n', "\r\n")))
    };
    save("cert.pem", pem("CERTIFICATE", &der)).unwrap();
    save("key.pem", pem("PRIVATE KEY", &key.serialize_der())).unwrap();
    der
}

/// A node that is not running yet, and has no certificate.
fn tls_node() -> Node {
    let mut node = Node::new(Config::default());
    node.config.toml = format!(
        "irc_listen = 'tcp+tls://127.0.0.1:{}'\nirc_tls_cert = '~/cert.pem'\nirc_tls_secret = '~/key.pem'",
        node.irc_port
    );
    node.write_config();
    node
}

/// What a client that trusts only `trusted` is sent for registering and quitting.
#[allow(deprecated, reason = "ring is the only provider")]
fn visit(
    node: &Node,
    trusted: &CertificateDer<'static>,
    version: &'static SupportedProtocolVersion,
) -> io::Result<String> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(trusted.clone()).unwrap();
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[version])
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut client = rustls::ClientConnection::new(config.into(), "localhost".try_into().unwrap());
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, node.irc_port.number()))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    talk(rustls::Stream::new(client.as_mut().unwrap(), &mut socket))
}

fn talk(mut stream: impl Read + Write) -> io::Result<String> {
    let mut transcript = String::new();
    stream.write_all(VISIT)?;
    stream.read_to_string(&mut transcript).map(|_| transcript)
}

#[test]
fn both_versions_of_tls_are_served_and_a_renewal_needs_no_restart() {
    let mut node = tls_node();
    let first = certify(&node, 4000);
    node.start();
    for version in [&TLS12, &TLS13] {
        assert!(visit(&node, &first, version).unwrap().contains(" 001 alice "), "{version:?}");
    }

    fs::write(node.home().join("key.pem"), "half written").unwrap();
    node.signal("HUP");
    node.expect_log("Keeping the old TLS certificate: irc_tls_secret");
    assert!(visit(&node, &first, &TLS13).is_ok());

    // A broken config does not hold up the certificate.
    let second = certify(&node, 4000);
    fs::write(node.config_path(), "broken").unwrap();
    node.signal("HUP");
    node.expect_log("Serving the new TLS certificate");
    assert!(visit(&node, &second, &TLS13).is_ok());
    assert!(visit(&node, &first, &TLS13).is_err());
    node.expect_log("An IRC client could not connect");
}

#[test]
fn an_unusable_certificate_is_named_with_its_cure_by_the_check_and_by_a_start() {
    let mut node = tls_node();
    let read = |name| fs::read_to_string(node.home().join(name)).unwrap();
    certify(&node, 4000);
    let other_key = read("key.pem");
    let der = certify(&node, 4000);
    let (cert, key) = (read("cert.pem"), read("key.pem"));
    let locked_key = key.replace("PRIVATE", "ENCRYPTED PRIVATE");
    for (cert, key, cure) in [
        (key.as_bytes(), &cert, "are the two swapped?"),
        (cert.as_bytes(), &other_key, "not that of the first certificate"),
        (cert.as_bytes(), &locked_key, "openssl pkey"),
        (cert.as_bytes(), &pem("PRIVATE KEY", b"?"), "openssl req"),
        (&der[..], &key, "converts DER"),
    ] {
        fs::write(node.home().join("cert.pem"), cert).unwrap();
        fs::write(node.home().join("key.pem"), key).unwrap();
        let check = node.command().arg("--check-config").output().unwrap();
        let complaint = String::from_utf8_lossy(&check.stderr);
        assert!(!check.status.success() && complaint.contains(cure), "{cure}: {complaint}");
        node.launch();
        assert!(!node.wait_for_exit().success() && node.log().contains(cure), "{cure}");
    }
    certify(&node, 2020);
    node.start();
    assert!(node.log().contains("has expired: renew it"));
}

#[test]
fn a_client_on_the_wrong_kind_of_port_is_told_at_once() {
    let mut secure = tls_node();
    let certificate = certify(&secure, 4000);
    secure.start();
    let irc = Irc::connect(secure.irc_port.number());
    irc.send("NICK alice");
    irc.expect("ERROR :This port needs TLS");
    secure.expect_log("This port needs TLS");

    let plain = plain_node();
    for _ in 0..3 {
        let error = visit(&plain, &certificate, &TLS13).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }
    assert_eq!(plain.log().matches("This port has no TLS").count(), 1);

    let irc = Irc::connect(plain.irc_port.number());
    irc.send(r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#);
    irc.expect("rpc_listen");

    for (port, words) in [(&plain.rpc_port, "the RPC port"), (&plain.p2p_port, "for other nodes")] {
        let irc = Irc::connect(port.number());
        irc.send("CAP LS 302");
        assert!(irc.expect("belongs on irc_listen").starts_with("ERROR :This "), "{words}");
        irc.expect(words);
    }
    plain.expect_log("A program that is no node connected");
}

#[test]
fn a_unix_socket_is_its_owners_alone_and_survives_a_kill() {
    let mut node = Node::new(Config::default());
    let path = node.home().join("irc.sock");
    node.config.toml = format!("irc_listen = 'unix://{}'", path.display());
    fs::write(&path, "precious").unwrap();
    node.launch();
    assert!(!node.wait_for_exit().success());
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
    fs::remove_file(&path).unwrap();

    node.start();
    node.restart();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(talk(UnixStream::connect(&path).unwrap()).unwrap().contains(" 001 alice "));
    node.terminate();
    assert!(!path.exists());
}
