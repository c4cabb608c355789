//! WeeChat, irssi and senpai from Debian, on a terminal, and `ii`.

use std::fs;
use std::process::{Command, Stdio};

use super::*;
use crate::support::{KillOnDrop, Terminal, wait_until};

/// Runs a client, and goes to the window of `#dev`.
fn attached(command: &str) -> Terminal {
    let terminal = Terminal::start(command);
    wait_until("the channel has a window", || {
        terminal.tmux(&["send-keys", "M-2"]);
        terminal.screen().contains("#dev")
    });
    terminal
}

fn weechat_for(node: &Node) -> String {
    let port = node.irc_port.number();
    let server =
        format!("/server add darkirc 127.0.0.1/{port} -notls -nicks=alice -username=alice");
    // By default the key for the current window jumps away from it.
    let stay = "/set weechat.look.jump_current_to_previous_buffer off";
    format!("weechat -t -P irc -r '{stay};{server};/connect darkirc'")
}

fn wait_for_alice_to_leave(node: &Node) {
    wait_until("it has left", || {
        ask(&node.irc_with_caps("probe", "no-autojoin"), "ISON alice")[0].params[1].is_empty()
    });
}

/// Talks with no peer, sees the notices in the channel's and the query's window, and reattaches.
fn chat_with(command: impl Fn(&Node) -> String) {
    let [alices, bobs] = [(); 2].map(|()| SecretKey::generate());
    let node = Node::spawn(Config::with(
        "autojoin = ['#dev']\n".to_owned() + &contact_table("bob", &bobs, &alices),
    ));
    let attach = || attached(&command(&node));
    let terminal = attach();
    terminal.enter("is anyone here?");
    terminal.expect("Pending");
    terminal.enter("/query bob");
    terminal.enter("psst");
    assert!(
        !terminal.expect("[DeliveryServ] Pending").contains("anyone"),
        "it is not the query's window"
    );

    let other = Node::spawn(Config::with(contact_table("alice", &alices, &bobs)).peer(&node));
    let bob = other.irc("bob").join("#dev");
    bob.expect("PRIVMSG #dev :is anyone here?");
    bob.expect("PRIVMSG bob :psst");
    terminal.expect("[DeliveryServ] Delivered");
    terminal.tmux(&["send-keys", "M-2"]);
    terminal.expect("anyone");
    bob.send("PRIVMSG #dev :I am now");
    let screen = terminal.expect("I am now");
    println!("{screen}");
    assert!(screen.contains("Delivered") && !screen.contains("psst"), "{screen}");
    terminal.enter("/me waves");
    bob.expect("ACTION waves");
    drop(terminal);

    wait_for_alice_to_leave(&node);
    bob.send("PRIVMSG #dev :while you were away");
    assert!(!attach().expect("while you were away").contains("I am now"));
}

#[test]
fn weechat() {
    chat_with(weechat_for);
}

#[test]
fn irssi() {
    chat_with(|node| format!("irssi -c 127.0.0.1 -p {} -n alice", node.irc_port));
}

#[test]
fn ii() {
    let (here, home) =
        (Node::spawn(Config::with("autojoin = ['#dev']")), tempfile::tempdir().unwrap());
    let there = Node::spawn(Config::default().peer(&here));
    let bob = there.irc("bob").join("#dev");
    let mut ii = Command::new("ii");
    ii.args(["-s", "127.0.0.1", "-n", "alice", "-p", &here.irc_port.to_string(), "-i"])
        .arg(home.path());
    let _ii = KillOnDrop(ii.stdout(Stdio::null()).spawn().expect("ii is needed"));
    let channel = home.path().join("127.0.0.1/#dev");
    bob.send("PRIVMSG #dev :hello ii");
    wait_until("ii shows it", || {
        fs::read_to_string(channel.join("out")).is_ok_and(|out| out.contains("<bob> hello ii"))
    });
    fs::write(channel.join("in"), "hello bob\n").unwrap();
    bob.expect(":alice!~anon@darkirc PRIVMSG #dev :hello bob");
    wait_until("it is delivered", || here.delivery_states() == ["delivered"]);
}

#[test]
fn irssi_is_shown_what_weechat_read_while_it_was_away() {
    let node = Node::spawn(Config::with("autojoin = ['#dev']"));
    let irssi = format!("irssi -c 127.0.0.1 -p {} -n alice", node.irc_port);
    let irssi = format!(
        "mkdir .irssi; echo 'settings = {{ core = {{ user_name = \"alice\"; }}; }};' > .irssi/config; {irssi}"
    );
    drop(attached(&irssi));
    wait_for_alice_to_leave(&node);
    let weechat = attached(&weechat_for(&node));
    node.irc("bob").send("PRIVMSG #dev :for both");
    weechat.expect("for both");
    // Its answer to the PING after that line comes before this.
    weechat.enter("read it");
    node.irc("carol").expect(":read it");
    attached(&irssi).expect("for both");
}

/// It asks for its history with `CHATHISTORY`, and is sent none unasked.
#[test]
fn senpai() {
    let [alices, bobs] = [(); 2].map(|()| SecretKey::generate());
    let here = Node::spawn(Config::with(
        "autojoin = ['#dev']\n".to_owned() + &contact_table("bob", &bobs, &alices),
    ));
    let there = Node::spawn(Config::with(contact_table("alice", &alices, &bobs)).peer(&here));
    let bob = there.irc("bob").join("#dev");
    bob.send("PRIVMSG #dev :said before\r\nPRIVMSG alice :said in private");
    wait_until("both have come", || there.delivery_states() == ["delivered"; 2]);

    let config = format!("address irc+insecure://127.0.0.1:{}\\nnickname alice\\n", here.irc_port);
    let terminal = Terminal::start(&format!("printf '{config}' > config; senpai -config config"));
    terminal.expect("#dev");
    terminal.enter("/buffer 1");
    terminal.expect("Unread direct messages from bob");
    terminal.enter("/buffer #dev");
    terminal.expect("said before");
    terminal.enter("an answer");
    bob.expect(":alice!~anon@darkirc PRIVMSG #dev :an answer");
    bob.send("PRIVMSG #dev :said live");
    let screen = terminal.expect("said live");
    let counts = ["said before", "an answer", "said live"].map(|it| screen.matches(it).count());
    assert_eq!(counts, [1; 3], "{screen}");
    terminal.enter("/query bob");
    terminal.expect("said in private");
}

/// The guide's walk-through.
#[test]
fn weechat_invites_irssi() {
    let here = Node::spawn(Config::with("chat.receipt_delay_secs = 1"));
    let there = Node::spawn(Config::with("chat.receipt_delay_secs = 1").peer(&here));
    let alice = Terminal::start(&weechat_for(&here));
    let bob = Terminal::start(&format!("irssi -c 127.0.0.1 -p {} -n bob", there.irc_port));
    alice.expect("/msg KeyServ HELP");
    bob.expect("/msg KeyServ HELP");
    alice.tmux(&["resize-window", "-x", "300"]);
    bob.tmux(&["resize-window", "-x", "300"]);

    alice.enter("/msg KeyServ INVITE bob");
    let screen = alice.expect("darkirc1");
    let word = screen.split_whitespace().find(|it| it.starts_with("darkirc1")).unwrap();
    bob.enter(&format!("/msg KeyServ ACCEPT {word} alice"));
    alice.expect("Your conversation with bob is ready");
    // irssi has opened a window for KeyServ.
    bob.tmux(&["send-keys", "M-2"]);
    println!("{}", bob.expect("Your conversation with alice is ready"));
    alice.enter("/query bob");
    alice.enter("only you can read this");
    bob.enter("/query alice");
    bob.expect("only you can read this");
    bob.enter("and I do");
    println!("{}", alice.expect("and I do"));
    wait_until("it has a receipt", || here.rpc("delivery.list")[0]["received"] == true);
}
