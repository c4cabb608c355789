//! Long messages, those of several lines, and how a message is spelt for darkirc 0.5.1.

use super::*;

const MULTILINE: &str = "draft/multiline batch message-tags";

/// What another node's reader is shown of `text`, in a channel and from a nick with long names.
fn carried(texts_sent: &[&str]) -> Vec<Vec<String>> {
    let (here, channel, nick) = (plain_node(), format!("#{}", "c".repeat(23)), "n".repeat(24));
    let there = Node::spawn(Config::default().peer(&here));
    let (writer, reader) = (here.irc(&nick).join(&channel), there.irc("bob").join(&channel));
    let mut shown = Vec::new();
    for (n, text) in texts_sent.iter().enumerate() {
        let before = texts(&reader).len();
        writer.send(format!("PRIVMSG {channel} :{text}\r\nPRIVMSG {channel} :end {n}"));
        reader.expect(&format!(":end {n}"));
        let mut lines = texts(&reader).split_off(before);
        lines.pop();
        shown.push(lines);
    }
    assert!(reader.lines().iter().all(|line| line.len() <= 510));
    shown
}

#[test]
fn long_text_is_split_once_and_never_inside_a_link_or_a_grapheme() {
    let link = "https://example.org/archive/2024/notes-from-the-weekly-meeting.html";
    let (prose, japanese, flags) = ("word ".repeat(80) + link, "語".repeat(510), "🇩🇪".repeat(99));
    let shown = carried(&[&prose, &japanese, &flags]);
    assert_eq!(shown[0], ["word ".repeat(80), link.into()]);
    assert_eq!((shown[1].len(), shown[1].concat()), (4, japanese));
    assert_eq!(shown[2], ["🇩🇪".repeat(51), "🇩🇪".repeat(48)]);
}

#[test]
fn bytes_that_are_not_utf_8_are_read_as_windows_1252() {
    let node = plain_node();
    let (alice, bob) = (node.irc("alice").join("#dev"), node.irc("bob").join("#dev"));
    alice.send(b"PRIVMSG #dev :\x93caf\xe9\x94 is 5 \x80");
    bob.expect("PRIVMSG #dev :“café” is 5 €");
}

#[test]
fn a_peers_message_is_shown_line_by_line_whatever_its_version_and_type() {
    let mut later = content("#dev", "bob", "from a later release");
    later[..2].copy_from_slice(&[1, 7]);
    let events = chain(1, [content("#dev", "bob", "agenda:\r\n\nQUIT :one\ntwo\n"), later]);
    let node = node_holding(Config::default(), &events);

    let plain = node.irc("plain").join("#dev");
    plain.expect("later release");
    assert_eq!(texts(&plain), ["agenda:", "QUIT :one", "two", "from a later release"]);
    let modern = node.irc_with_caps("modern", MULTILINE).join("#dev");
    modern.expect("later release");
    let batched = modern.seen("@batch=lines ").into_iter().map(|it| parse(&it).params[1].clone());
    assert_eq!(batched.collect::<Vec<_>>(), ["agenda:", "", "QUIT :one", "two"]);
}

#[test]
fn a_multiline_batch_is_one_message() {
    let here = plain_node();
    let there = Node::spawn(Config::default().peer(&here));
    let alice = here.irc_with_caps("alice", MULTILINE).join("#dev");
    let (bob, carol) =
        (there.irc_with_caps("bob", MULTILINE).join("#dev"), there.irc("carol").join("#dev"));
    alice.send(
        "BATCH +b draft/multiline #dev\r\n@batch=b PRIVMSG #dev :one\r\n@batch=b PRIVMSG #dev :t\r\n\
         @batch=b;draft/multiline-concat PRIVMSG #dev :wo\r\nBATCH -b",
    );
    bob.expect("BATCH -lines");
    carol.expect(":two");
    assert_eq!([texts(&bob), texts(&carol)], [["one", "two"]; 2]);
    assert!(parse(&bob.expect("BATCH +lines draft/multiline #dev")).tag("msgid").is_some());
    assert_eq!(here.delivery_states().len(), 1);
}

#[test]
fn a_faulty_multiline_batch_is_refused_once_and_none_of_it_leaves() {
    let node = plain_node();
    let alice = node.irc_with_caps("alice", MULTILINE).join("#dev").join("#other");
    let long = format!("PRIVMSG #dev :{}", "x".repeat(400));
    for (lines, code) in [
        (
            vec!["PRIVMSG #dev :a", "PRIVMSG #other :b", "PRIVMSG #dev :c"],
            "MULTILINE_INVALID_TARGET",
        ),
        (vec!["PRIVMSG #dev :a", "NOTICE #dev :b"], "MULTILINE_INVALID"),
        (vec!["PRIVMSG #dev :", "PRIVMSG #dev :"], "MULTILINE_INVALID"),
        (vec!["PRIVMSG #dev :a"; 70], "MULTILINE_MAX_LINES"),
        (vec![long.as_str(); 12], "MULTILINE_MAX_BYTES"),
    ] {
        let body: String = lines.iter().map(|line| format!("@batch=b {line}\r\n")).collect();
        let answer = ask(&alice, format!("BATCH +b draft/multiline #dev\r\n{body}BATCH -b"));
        let failures = answer.iter().filter(|line| line.verb == "FAIL");
        assert_eq!(failures.map(|line| line.params[1].as_str()).collect::<Vec<_>>(), [code]);
    }
    let batch = "BATCH +b draft/multiline #dev\r\n@batch=b PRIVMSG #dev :a\r\nBATCH -b";
    assert_eq!(verbs(&node.irc("bob").join("#dev"), batch), "FAIL");
    assert_eq!(node.delivery_states().len(), 0);
}

#[test]
fn an_answer_is_spelt_as_others_spell_it_but_not_as_one_peer_has_planted() {
    let heard = ["#philosophy", "#PhiLOsoPhY", "#PhiLOsoPhY"];
    let events = chain(2, heard.map(|channel| content(channel, "bob", channel)));
    let there = plain_node();
    let here = node_holding(Config::default().peer(&there), &events);
    let alice = here.irc("alice").join("#Philosophy").join("#Empty").join("#darkfi");
    let bob = there.irc("bob").join("#DarkFi");
    bob.send("PRIVMSG #DarkFi :live");
    alice.expect(":live");
    alice.expect(":#PhiLOsoPhY");
    alice.send("PRIVMSG #Philosophy :a\r\nPRIVMSG #Empty :b\r\nPRIVMSG #darkfi :c");
    let mut spellings = Vec::new();
    crate::support::wait_until("all three have come", || {
        let contents = contents(&there);
        let fields = contents.iter().filter_map(|content| Privmsg::decode(content).ok());
        spellings =
            fields.filter(|it| it.nick == "alice").map(|it| it.channel.to_owned()).collect();
        spellings.len() == 3
    });
    spellings.sort();
    assert_eq!(spellings, ["#DarkFi", "#Empty", "#philosophy"]);
}
