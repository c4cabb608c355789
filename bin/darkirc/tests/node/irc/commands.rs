//! Each command's replies, and what the clients of one node see of each other.

use super::*;

#[test]
fn each_command_has_its_standard_replies() {
    let node = Node::spawn(Config::with("channel.'#Dev'.topic = 'From the config'"));
    let (alice, _carol) = (node.irc("alice"), node.irc("carol").join("#other"));
    let expected = [
        ("join #dev", "JOIN 332 333 353 366"),
        ("JOIN #dev", ""),
        ("JOIN dev,#é,##x", "403 403 403"),
        ("JOIN", "461"),
        ("PART #other,nowhere", "442 403"),
        ("PRIVMSG", "411"),
        ("PRIVMSG #dev", "412"),
        ("PRIVMSG #other,carol,# :x", "404 401 403"),
        ("PRIVMSG a,b,c,d,e :x", "407"),
        ("NOTICE carol :x", ""),
        ("TOPIC #other", "331"),
        ("TOPIC #nowhere\r\nTOPIC #nowhere :x", "403 403"),
        ("TOPIC #other :x", "442"),
        ("TOPIC #dev :\r\nTOPIC #dev", "TOPIC 331"),
        ("NAMES #other,#empty", "353 366 366"),
        ("LIST", "321 322 322 323"),
        ("LIST #DEV", "321 322 323"),
        ("WHO #dev", "352 315"),
        ("WHO *a*", "352 352 315"),
        ("WHOIS alice", "311 319 312 318"),
        ("WHOIS nobody\r\nWHOIS", "401 318 431"),
        ("AWAY :lunch\r\nWHOIS alice\r\nAWAY", "306 311 319 312 301 318 305"),
        ("MODE #dev\r\nMODE #dev b\r\nMODE #dev +o alice", "324 329 368 482"),
        ("MODE alice\r\nMODE alice +ix\r\nMODE carol", "221 MODE 501 502"),
        ("TIME\r\nVERSION\r\nINFO\r\nADMIN", "391 351 005 005 371 371 374 256 257 258 259"),
        ("HELP join\r\nHELP nothing", "704 705 706 524"),
        ("OPER a b", "421"),
        ("JOIN 0", "PART"),
    ];
    for (command, replies) in expected {
        assert_eq!(verbs(&alice, command), replies, "{command}");
    }
    let nameless = Irc::connect(node.irc_port.number());
    nameless.send("NICK bob\r\nUSER bob 0 * :");
    nameless.expect(" 461 ");
    alice.expect(" 332 alice #Dev :From the config");
    assert_eq!(ask(&alice, "ISON CAROL nobody deliveryserv")[0].params[1], "carol DeliveryServ");
    assert_eq!(ask(&alice, "USERHOST carol")[0].params[1], "carol=+~anon@darkirc");
}

#[test]
fn clients_see_nicks_come_and_go_and_may_share_one() {
    let node = plain_node();
    let watcher = node.irc("watcher").join("#dev");
    let (laptop, phone) = (node.irc("alice").join("#dev"), node.irc("alice").join("#dev"));
    ask(&phone, "NICK mobile\r\nNICK mobile2\r\nTOPIC #dev :news\r\nNICK alice\r\nPART #dev");
    laptop.send("PART #dev :brb\r\nJOIN #dev\r\nNICK ally\r\nQUIT :bye");
    watcher.expect("QUIT");
    let seen =
        watcher.seen("!~anon@darkirc ").into_iter().map(|line| line.replace("!~anon@darkirc", ""));
    let expected = [
        ":watcher JOIN #dev",
        ":alice JOIN #dev",
        ":mobile JOIN #dev",
        ":mobile NICK mobile2",
        ":mobile2 TOPIC #dev :news",
        ":mobile2 PART #dev :Now known as alice",
        ":alice PART #dev :brb",
        ":alice JOIN #dev",
        ":alice PART #dev :Now known as ally",
        ":ally JOIN #dev",
        ":ally QUIT :Quit: bye",
    ];
    assert_eq!(seen.collect::<Vec<_>>(), expected);
    assert!(laptop.seen("NICK mobile").iter().all(|line| !line.starts_with(":alice!")));
}

#[test]
fn a_label_comes_back_on_an_ack_a_line_or_a_batch() {
    let node = plain_node();
    let alice = node
        .irc_with_caps("alice", "labeled-response batch echo-message message-tags")
        .join("#dev");
    for (command, first) in
        [("JOIN #dev", "ACK"), ("PRIVMSG #dev :hi", "PRIVMSG"), ("NAMES #dev", "BATCH")]
    {
        alice.send(format!("@label=is-{first} {command}"));
        assert_eq!(parse(&alice.expect(&format!("label=is-{first}"))).verb, first);
    }
    alice.round_trip();
    let batch = parse(&alice.expect("label=is-BATCH")).params[0].replace('+', "");
    assert_eq!(alice.seen(&format!("@batch={batch} ")).len(), 2);
    assert_eq!((alice.seen("label=").len(), alice.seen(&format!("BATCH -{batch}")).len()), (3, 1));
}
