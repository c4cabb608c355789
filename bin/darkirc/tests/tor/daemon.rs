//! Nodes that all use Tor daemons.

use std::fs;

use crate::network::NETWORK;
use crate::support::{self, Node, Port};
use crate::{has_confirmed, onion_address, wait_for_tor};

#[test]
fn a_message_leaves_on_a_spare_circuit_and_comes_back_confirmed() {
    let clients = [NETWORK.daemon(), NETWORK.daemon()];
    let port = Port::reserve();
    let mut service =
        Node::spawn(clients[0].node(&format!("inbound = ['tor://127.0.0.1:{port}']")));
    let address = onion_address(&service);
    assert!(service.terminate().success());
    service.start();
    assert_eq!(onion_address(&service), address, "the service lost its key");

    let second_port = Port::reserve();
    let second = format!("inbound = ['tor://127.0.0.1:{second_port}'], peers = ['{address}']");
    let second = Node::spawn(clients[0].node(&second));
    let second_address = onion_address(&second);
    wait_for_tor("the services are connected", || second.rpc("node.status")["synced"] == true);

    // Its one peer is the first service. In strict mode nothing can leave that way, so the message
    // must go to the only other host that it knows, and come back through the first.
    let mut visitor = Node::new(clients[1].node(&format!("peers = ['{address}']")));
    let hostlist = visitor.home().join("hosts.tsv");
    fs::write(&hostlist, format!("white\t{second_address}\t0\n")).unwrap();
    visitor.config.toml += &format!("\nhostlist = {hostlist:?}\n[delivery]\nsend = 'strict'");
    visitor.start();
    let (alice, bob) = (visitor.irc("alice").join("#dev"), service.irc("bob").join("#dev"));
    alice.send("PRIVMSG #dev :typed before there was a circuit");
    wait_for_tor("the message is confirmed", || has_confirmed(&visitor));
    bob.expect("PRIVMSG #dev :typed before there was a circuit");
    assert_eq!(visitor.peer_count(), 1, "a spare is no peer");

    bob.send("PRIVMSG #dev :and back through the onion");
    wait_for_tor("the answer has come", || !alice.seen(":and back through the onion").is_empty());
    support::wait_until("the receipt", || {
        service.delivery_states().contains(&"delivered".to_owned())
    });
}
