//! Registration and passwords.

use base64::prelude::{BASE64_STANDARD, Engine};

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
        "001 002 003 004 005 005 251 254 255 375 372 372 372 372 372 372 372 376"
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
