//! Replies and reactions.

use super::*;

const TAGS: &str = "message-tags echo-message";

#[track_caller]
fn id_of(irc: &Irc, text: &str) -> String {
    let line = irc.expect_line(text, |line| line.contains(" PRIVMSG ") && line.ends_with(text));
    parse(&line).tag("msgid").unwrap().to_owned()
}

fn parent(line: &str) -> Option<String> {
    parse(line).tag("+draft/reply").map(str::to_owned)
}

#[test]
fn they_cross_nodes_in_every_kind_of_conversation_and_0_5_1_sees_no_reaction() {
    let [vault, alices, bobs] = [(); 3].map(|()| SecretKey::generate());
    let config = |name, theirs, mine| {
        Config::with(secret_table("#vault", &vault) + &contact_table(name, theirs, mine))
    };
    let here = Node::spawn(config("bob", &bobs, &alices));
    let there = Node::spawn(config("alice", &alices, &bobs).peer(&here));
    let alice = here.irc_with_caps("alice", TAGS).join("#dev").join("#vault");
    let bob = there.irc_with_caps("bob", TAGS).join("#dev").join("#vault");
    let plain = here.irc("plain").join("#dev");
    for (out, back) in [("#dev", "#dev"), ("#vault", "#vault"), ("bob", "alice")] {
        let question = format!("lunch, {out}?");
        alice.send(format!("PRIVMSG {out} :{question}"));
        let (hers, his) = (id_of(&alice, &question), id_of(&bob, &question));
        bob.send(format!(
            "@+draft/reply={his};+draft/react=ok\\s{out} TAGMSG {back}\r\n\
             @+draft/reply={his};+draft/unreact=ok\\s{out} TAGMSG {back}\r\n\
             @+typing=active TAGMSG {back}\r\n\
             @+draft/reply={his} PRIVMSG {back} :at noon, {out}"
        ));
        for text in [format!("/react=ok\\s{out}"), format!("/unreact=ok\\s{out}")] {
            assert_eq!(parent(&alice.expect(&text)), Some(hers.clone()), "{text}");
        }
        assert_eq!(parent(&alice.expect(&format!(":at noon, {out}"))), Some(hers));
    }
    assert_eq!(there.delivery_states().len(), 9, "typing stays on the node");
    plain.expect(":at noon, #dev");
    assert!(plain.seen("TAGMSG").is_empty() && plain.seen(":ok").is_empty());

    let contents = contents(&here);
    let fields: Vec<_> = contents.iter().filter_map(|it| Privmsg::decode(it).ok()).collect();
    let in_dev = fields.iter().filter(|it| it.channel == "#dev" && it.nick == "bob");
    assert_eq!(in_dev.map(|it| it.text).collect::<Vec<_>>(), ["at noon, #dev"]);
    let is_sealed = |it: &Privmsg| !it.channel.is_empty() && !it.channel.starts_with('#');
    let sealed = contents.iter().filter(|it| Privmsg::decode(it).is_ok_and(|it| is_sealed(&it)));
    let has_no_envelope =
        |content: &Vec<u8>| Privmsg::decode(content).unwrap().encode() == *content;
    assert_eq!(sealed.map(has_no_envelope).collect::<Vec<_>>(), [true; 8]);
}

#[test]
fn a_reply_to_a_line_that_was_written_offline_finds_it() {
    let network = plain_node();
    let bob = network.irc_with_caps("bob", TAGS).join("#dev");
    let mut node = Node::spawn(Config::with("skip_dag_sync = false"));
    let alice = node.irc_with_caps("alice", TAGS).join("#dev");
    alice.send("PRIVMSG #dev :first");
    let local = id_of(&alice, ":first");
    alice.send(format!("@+draft/reply={local} PRIVMSG #dev :second"));
    assert_eq!(parent(&alice.expect(":second")), Some(local));
    node.config = node.config.clone().peer(&network);
    node.restart();
    assert_eq!(parent(&bob.expect(":second")), Some(id_of(&bob, ":first")));
}

#[test]
fn no_id_crosses_into_another_conversation() {
    let here = Node::spawn(Config::with(secret_table("#vault", &SecretKey::generate())));
    let there = Node::spawn(Config::default().peer(&here));
    let bob = there.irc("bob").join("#dev");
    let alice = here.irc_with_caps("alice", TAGS).join("#dev").join("#vault");
    alice.send("PRIVMSG #vault :hidden");
    let hidden = id_of(&alice, ":hidden");
    for tags in [format!("+draft/reply={hidden};"), "+draft/reply=junk;".into(), String::new()] {
        assert_eq!(verbs(&alice, format!("@{tags}+draft/react=x TAGMSG #dev")), "404");
    }
    alice.send(format!("@+draft/reply={hidden} PRIVMSG #dev :in the open"));
    bob.expect(":in the open");
    assert!(contents(&there).contains(&content("#dev", "alice", "in the open")));
}

#[test]
fn a_page_is_full_for_a_client_that_is_shown_no_reactions() {
    let node = plain_node();
    let alice = node.irc_with_caps("alice", TAGS).join("#dev");
    alice.send("PRIVMSG #dev :one\r\nPRIVMSG #dev :two");
    let reaction =
        format!("@+draft/reply={};+draft/react=x TAGMSG #dev\r\n", id_of(&alice, ":two"));
    ask(&alice, reaction.repeat(40) + "PRIVMSG #dev :three");
    let page = |caps: &str| {
        let reader = node.irc_with_caps("bob", &format!("draft/chathistory batch {caps}"));
        let lines = ask(&reader.join("#dev"), "CHATHISTORY LATEST #dev * 3").into_iter();
        let lines = lines.filter(|line| line.tag("batch").is_some());
        lines.map(|line| line.params.last().unwrap().clone()).collect::<Vec<_>>()
    };
    assert_eq!(page(""), ["one", "two", "three"]);
    assert_eq!(page("message-tags"), ["#dev", "#dev", "three"]);
}
