//! Rate-limited networks, with real proofs.

use std::time::{Duration, SystemTime};

use darkirc_core::rln::Identity;
use rand::Rng;
use tempfile::NamedTempFile;

use crate::support::{Config, Irc, Node, wait_until};

struct Network {
    members: NamedTempFile,
    limit: u16,
    /// An hour's start, in seconds. Every clock is set from it, so no test meets a real turn.
    hour: u64,
}

fn now_secs() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

impl Network {
    fn of(identities: &[&Identity], limit: u16) -> Self {
        let members = NamedTempFile::new().unwrap();
        let lines: Vec<_> =
            identities.iter().map(|identity| identity.commitment().to_string()).collect();
        std::fs::write(&members, lines.join("\n")).unwrap();
        Self { members, limit, hour: now_secs().next_multiple_of(3600) }
    }

    /// A node whose clock now shows `secs` past the hour.
    fn config(&self, secs: u64) -> Config {
        let (members, limit) = (self.members.path(), self.limit);
        let toml = format!(
            "rln_enabled = true\nrln = {{ members = {members:?}, message_limit = {limit} }}
            net.magic_bytes = [1, 2, 3, 4]\ndelivery.retry_secs = 1"
        );
        let shift = (self.hour + secs) as i64 - now_secs() as i64;
        Config { clock: Some(format!("{shift:+}")), ..Config::with(toml) }
    }
}

#[track_caller]
fn nickserv(irc: &Irc, command: &str) -> String {
    let before = irc.seen(":NickServ!").len();
    irc.send(format!("PRIVMSG NickServ :{command}"));
    irc.round_trip();
    irc.seen(":NickServ!")[before..].join("\n")
}

fn member(node: &Node, nick: &str, identity: &Identity) -> Irc {
    let irc = node.irc_with_caps(nick, "echo-message").join("#dev");
    nickserv(&irc, &format!("IMPORT main {}", *identity.to_secret_text()));
    irc
}

fn texts(irc: &Irc) -> Vec<String> {
    irc.seen("PRIVMSG #dev :")
        .iter()
        .map(|line| line.rsplit(':').next().unwrap().to_owned())
        .collect()
}

#[test]
fn three_nodes_chat_and_messages_over_the_budget_wait_for_the_next_epoch() {
    let (alices, bobs) = (Identity::generate(), Identity::generate());
    let network = Network::of(&[&alices, &bobs], 3);
    let mut relay = Node::spawn(network.config(0));
    let [mut here, mut there] = [(); 2].map(|()| Node::spawn(network.config(0).peer(&relay)));
    let (alice, bob) = (here.irc("alice").join("#dev"), member(&there, "bob", &bobs));
    bob.send("PRIVMSG #dev :0");
    alice.expect("PRIVMSG #dev :0");
    (1..=5).for_each(|n| alice.send(format!("PRIVMSG #dev :{n}")));
    alice.expect("/msg NickServ IMPORT");
    here.run("status --check").ends(8, "no rate-limit identity");
    assert!(
        nickserv(&alice, &format!("import Main {}", *alices.to_secret_text())).contains("3 of 3")
    );
    bob.expect("PRIVMSG #dev :3");
    alice.expect("budget is used up until");
    wait_until("two wait", || {
        here.delivery_states().iter().filter(|state| *state == "delivered").count() == 3
    });
    assert!(
        here.delivery_states().contains(&"parked".into())
            && nickserv(&alice, "BUDGET").contains("0 of 3")
    );
    assert_eq!(texts(&bob), ["0", "1", "2", "3"]);

    for node in [&mut relay, &mut there, &mut here] {
        node.config.clock = network.config(597).clock;
        node.restart();
    }
    let carol = there.irc("carol").join("#dev");
    carol.expect("PRIVMSG #dev :5");
    assert_eq!(texts(&carol), ["0", "1", "2", "3", "4", "5"]);
}

#[test]
fn a_recreation_waits_for_budget_and_then_arrives() {
    let identity = Identity::generate();
    let (ours, theirs) = (Network::of(&[&identity], 1), Network::of(&[&Identity::generate()], 1));
    let theirs = Network { hour: ours.hour, ..theirs };
    let stranger = Node::spawn(theirs.config(0));
    let mut node = Node::spawn(ours.config(0).peer(&stranger));
    member(&node, "alice", &identity).send("PRIVMSG #dev :persistent");
    wait_until("it is refused, and parks", || node.delivery_states() == ["parked", "superseded"]);
    assert!(!stranger.rpc("eventgraph.get_info").to_string().contains("\"layer\":1"));

    let friend = Node::spawn(ours.config(600));
    node.config = ours.config(600).peer(&friend);
    node.restart();
    friend.irc("bob").join("#dev").expect("PRIVMSG #dev :persistent");
    wait_until("it is delivered", || node.delivery_states() == ["delivered", "superseded"]);
}

#[test]
fn being_killed_while_proving_never_gets_the_member_slashed() {
    const KILLS: usize = 20;
    let identity = Identity::generate();
    let network = Network::of(&[&identity], 1000);
    let peer = Node::spawn(network.config(0));
    let mut node = Node::spawn(Config { peers: vec![peer.url()], ..peer.config.clone() });
    for n in 0..KILLS {
        let alice = member(&node, "alice", &identity);
        alice.send(format!("PRIVMSG #dev :{n}"));
        alice.expect(&format!("PRIVMSG #dev :{n}"));
        std::thread::sleep(Duration::from_millis(rand::thread_rng().gen_range(0..400)));
        node.restart();
    }
    let bob = peer.irc("bob").join("#dev");
    bob.expect(&format!("PRIVMSG #dev :{}", KILLS - 1));
    assert_eq!(texts(&bob), (0..KILLS).map(|n| n.to_string()).collect::<Vec<_>>());
    assert!(!peer.log().contains("slashed"));
    let budget = nickserv(&node.irc("alice"), "BUDGET");
    assert!(
        !budget.contains(&format!("has {} of", 1000 - KILLS)),
        "no kill wasted a slot: {budget}"
    );
}

#[test]
fn one_identity_on_two_nodes_is_slashed_on_every_node() {
    let identity = Identity::generate();
    let network = Network::of(&[&identity], 3);
    let twins = [(); 2].map(|()| Node::spawn(network.config(0)));
    let clients = [0, 1].map(|n| {
        let client = member(&twins[n], "alice", &identity);
        client.send(format!("PRIVMSG #dev :from {n}"));
        wait_until("it has its event", || twins[n].delivery_states() == ["pending"]);
        client
    });
    let between = Node::spawn(network.config(0).peer(&twins[0]).peer(&twins[1]));
    for node in [&between, &twins[0], &twins[1]] {
        node.expect_log("is slashed");
    }
    assert!(nickserv(&clients[0], "BUDGET").contains("has been slashed"));
}

#[test]
fn nickserv_keeps_identities_and_their_used_slots() {
    let [first, second, outsider] = [(); 3].map(|()| Identity::generate());
    let network = Network::of(&[&first, &second], 3);
    let mut node = Node::spawn(network.config(0));
    let alice = member(&node, "alice", &first);
    alice.send("PRIVMSG #dev :one");
    wait_until("it has its event", || node.delivery_states() == ["pending"]);
    let import =
        |name, identity: &Identity| format!("IMPORT {name} {}", *identity.to_secret_text());
    let expected = [
        (import("again", &first), "already have"),
        (format!("IMPORT oops {}", first.commitment()), "expected a secret"),
        (import("out", &outsider), "not in the network's members file"),
        (import("spare", &second), "spare has 3 of 3"),
        ("REMOVE main".into(), "no rate-limit identity"),
        (import("back", &first), "back has 2 of 3"),
        ("SWITCH main".into(), "no identity with that name"),
        ("SWITCH Spare".into(), "In use: spare"),
    ];
    for (command, reply) in expected {
        assert!(nickserv(&alice, &command).contains(reply), "{reply}");
    }
    node.restart();
    let list = nickserv(&node.irc("alice"), "LIST");
    assert!(
        list.contains("In use: spare")
            && list.contains(&first.commitment().to_string())
            && !list.contains("main")
    );
    assert!(!(list + &node.log()).contains("rln-secret"));
}
