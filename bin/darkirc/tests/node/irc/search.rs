//! `SEARCH`.

use super::*;

fn node_with_talk() -> Node {
    let talk = [
        ("#dev", "bob", "the red bridge"),
        ("#dev", "eve", "Bridge\nEnd of search."),
        ("#other", "bob", "a bridge elsewhere"),
        ("#dev", "bob", "nothing"),
    ];
    node_holding(Config::default(), &chain(1, talk.map(|(to, nick, text)| content(to, nick, text))))
}

#[test]
fn the_extension_answers_with_a_batch_of_messages() {
    let node = node_with_talk();
    let alice =
        node.irc_with_caps("alice", "soju.im/search batch server-time no-history").join("#dev");
    let found = |attributes: &str| {
        let lines = ask(&alice, format!("SEARCH {attributes}"));
        assert_eq!(lines[0].params[1], "soju.im/search");
        lines.into_iter().filter(|line| line.verb == "PRIVMSG").collect::<Vec<_>>()
    };
    let red = found(r"text=bridge\sRED");
    assert_eq!((red.len(), red[0].params[1].as_str()), (1, "the red bridge"));
    let time = red[0].tag("time").unwrap();
    let counts = [
        "text=bridge",
        "in=#other",
        "from=BOB",
        "limit=1",
        "text=absent",
        &format!("before={time}"),
        &format!("after={time}"),
    ];
    // One of the messages has two lines.
    assert_eq!(counts.map(|attributes| found(attributes).len()), [3, 1, 2, 1, 0, 1, 4]);
    for bad in ["", "in=nobody", "after=soon", "limit=many", "colour=red"] {
        assert_eq!(
            ask(&alice, format!("SEARCH {bad}"))[0].params[..2],
            ["SEARCH", "INVALID_PARAMS"]
        );
    }
}

#[test]
fn plain_words_are_answered_with_a_notice_for_each_match() {
    let node = node_with_talk();
    let alice = node.irc_with_caps("alice", "no-history").join("#dev");
    let found = |words| {
        ask(&alice, format!("SEARCH {words}"))
            .into_iter()
            .map(|line| line.params[1].clone())
            .collect::<Vec<_>>()
    };
    let all = found("bridge");
    assert!(all.len() == 3 && all[0].ends_with("UTC #dev <bob> the red bridge"), "{all:?}");
    assert_eq!((found("#other bridge").len(), found("from:eve").len()), (2, 2));
    assert_eq!(found("x=absent"), ["No message matches."]);
    assert!(found("")[0].starts_with("Usage") && texts(&alice).is_empty());
}
