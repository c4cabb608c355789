//! Registration, passwords and TLS.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_rustls::rustls;
use smol::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::support::wait_until;

fn guarded_node() -> Node {
    Node::spawn(Config::with(format!("password = {:?}", bcrypt::hash("open sesame", 4).unwrap())))
}

fn connect(node: &Node, lines: &str) -> Irc {
    let irc = Irc::connect(node.irc_port.number());
    irc.send(lines);
    irc
}

fn sasl(password: &str) -> String {
    format!(
        "AUTHENTICATE PLAIN\r\nAUTHENTICATE {}\r\n",
        BASE64_STANDARD.encode(format!("\0a\0{password}"))
    )
}

#[test]
fn registration_waits_for_cap_end_and_gives_the_full_welcome() {
    let node = plain_node();
    let irc = connect(&node, "CAP LS 302\r\nNICK alice\r\nUSER a 0 * :A");
    assert!(irc.expect(" LS ").contains("sasl=PLAIN"));
    assert_eq!(
        verbs(&irc, "JOIN #dev\r\nNICK\r\nNICK a.b\r\nNICK NickServ\r\nUSER a\r\nCAP X"),
        "451 431 432 432 461 410"
    );
    assert_eq!(ask(&irc, "CAP REQ :batch unknown")[0].params[1], "NAK");
    assert_eq!(
        verbs(&irc, "CAP END"),
        "001 002 003 004 005 005 251 254 255 375 372 372 372 372 372 376"
    );
    let changes = ask(&irc, "CAP REQ :batch echo-message\r\nCAP REQ -batch\r\nCAP LIST");
    assert_eq!(changes[2].params, ["alice", "LIST", "echo-message"]);
    assert_eq!(verbs(&irc, "USER a 0 * :A\r\nPASS x"), "462 462");
}

#[test]
fn the_password_is_needed_by_pass_or_sasl() {
    let node = guarded_node();
    let register = "NICK alice\r\nUSER a 0 * :A\r\nCAP END\r\nJOIN #dev";
    for right in
        ["PASS :open sesame\r\n".into(), format!("CAP REQ sasl\r\n{}", sasl("open sesame"))]
    {
        connect(&node, &(right + register)).expect(" JOIN #dev");
    }
    for wrong in ["", "PASS :open\r\n"] {
        let irc = connect(&node, &format!("{wrong}{register}"));
        irc.expect(" 464 ");
        wait_until("it hangs up", || irc.is_closed());
        assert!(irc.seen("#dev").is_empty());
    }
}

#[test]
fn three_wrong_sasl_passwords_end_the_connection() {
    let node = guarded_node();
    let irc =
        connect(&node, &format!("CAP REQ sasl\r\n{}{}", sasl("no").repeat(3), sasl("open sesame")));
    irc.expect("ERROR :Too many wrong passwords");
    assert_eq!((irc.seen(" 904 ").len(), irc.seen(" 903 ").len()), (3, 0));
}

#[test]
fn a_browsers_request_cannot_register() {
    let node = plain_node();
    for method in ["POST", "PATCH"] {
        let irc = connect(&node, &format!("{method} / HTTP/1.1\r\n\r\nNICK a\r\nUSER a 0 * :A"));
        wait_until("it hangs up or welcomes", || irc.is_closed() || !irc.seen(" 001 ").is_empty());
        assert_eq!(irc.lines(), ["ERROR :This is an IRC server, not a web server"]);
    }

    let long_url = "a".repeat(5000);
    let irc = connect(&node, &format!("POST /{long_url} HTTP/1.1\r\n\r\nNICK a\r\nUSER a 0 * :A"));
    wait_until("it hangs up or welcomes", || irc.is_closed() || !irc.seen(" 001 ").is_empty());
    assert_eq!(irc.seen(" 001 "), [""; 0]);
}

#[test]
#[allow(deprecated, reason = "ring is the only provider")]
fn the_tls_listener_serves_the_configured_certificate() {
    let mut node = Node::new(Config::default());
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let pem = |label, der: &[u8]| {
        format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
    };
    let (cert, key) = (node.home().join("cert.pem"), node.home().join("key.pem"));
    std::fs::write(&cert, pem("CERTIFICATE", identity.cert.der())).unwrap();
    let port = node.irc_port.number();
    node.config.toml = format!(
        "irc_listen = 'tcp+tls://127.0.0.1:{port}'\nirc_tls_cert = {cert:?}\nirc_tls_secret = {key:?}"
    );
    node.launch();
    assert!(!node.wait_for_exit().success() && node.log().contains("irc_tls_secret"));
    std::fs::write(&key, pem("PRIVATE KEY", &identity.signing_key.serialize_der())).unwrap();
    node.start();

    let mut roots = rustls::RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::ring::default_provider(),
    ));
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let transcript = smol::block_on(async {
        let socket = smol::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        let connector = futures_rustls::TlsConnector::from(Arc::new(config));
        let mut stream = connector.connect("localhost".try_into().unwrap(), socket).await?;
        stream.write_all(b"NICK alice\r\nUSER a 0 * :A\r\nQUIT\r\n").await?;
        stream.flush().await?;
        let mut transcript = String::new();
        stream.read_to_string(&mut transcript).await.map(|_| transcript)
    });
    assert!(transcript.unwrap().contains(" 001 alice "));
}
