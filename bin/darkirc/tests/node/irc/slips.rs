//! Slips that would send a secret in the clear or to nobody, and people who are not who they seem.

use std::fs;

use super::invites::invite;
use super::*;

#[test]
fn joining_says_who_can_read_and_a_key_is_refused() {
    let node = Node::spawn(Config::with(secret_table("#vault", &SecretKey::generate())));
    let alice = node.irc("alice").join("#dev").join("#vault");
    alice.expect("NOTICE #dev :#dev is public");
    alice.expect("NOTICE #vault :#vault is encrypted");
    let keyed = "JOIN #keyed,#open hunter2\r\nPRIVMSG #keyed :quartz";
    assert_eq!(verbs(&alice, keyed), "475 JOIN 353 366 404");
    assert!(alice.expect(" 475 ").contains("KeyServ INVITE"));
    invite(&alice, "#dev");
    alice.expect("NOTICE #dev :#dev is encrypted");
}

#[test]
fn an_invite_or_a_secret_stays_out_of_public_channels_however_it_is_written() {
    let table = secret_table("#vault", &SecretKey::generate());
    let node = Node::spawn(Config::with(&table));
    let alice = node.irc("alice").join("#dev").join("#vault");
    let word = invite(&alice, "bob");
    let (long, cut) = (format!("{}{word}", "x".repeat(400)), word.split_at(40).0.to_owned());
    for text in [format!("\x01ACTION has <{word}>\x01"), word.to_uppercase(), long, cut, table] {
        assert_eq!(verbs(&alice, format!("PRIVMSG #dev :{text}")), "404");
    }
    ask(&alice, format!("NOTICE #dev :{word}"));
    assert!(node.delivery_states().is_empty());
    ask(&alice, format!("PRIVMSG #vault :{word}\r\nPRIVMSG #dev :invites start with darkirc1"));
    assert_eq!(node.delivery_states().len(), 2);
}

#[test]
fn nothing_leaves_in_the_clear_once_the_file_has_a_secret_even_if_that_is_broken() {
    let node = plain_node();
    let alice = node.irc("alice").join("#vault").join("#dev");
    let (config, secret) =
        (fs::read_to_string(node.config_path()).unwrap(), SecretKey::generate().to_base58());
    assert_eq!(verbs(&alice, "PRIVMSG #vault :public so far"), "");
    for table in [
        "[channel.\"#Vault\"]\nsecret = 'KEY'",
        "[channel.\"#vault\"]\nsecert = 'KEY'",
        "[channel.#vault]\nsecret = KEY",
        "[channel.vault]\nsecret = 'KEY'",
        "[channels.'#vault']\nsecret = 'KEY'",
    ] {
        fs::write(node.config_path(), format!("{config}\n{}", table.replace("KEY", &secret)))
            .unwrap();
        assert_eq!(
            verbs(&alice, "PRIVMSG #vault :quartz\r\nPRIVMSG #dev :public"),
            "404",
            "{table}"
        );
    }
    assert!(alice.expect(" 404 ").contains("REHASH"));
    assert_eq!(node.delivery_states().len(), 6);
}

#[test]
fn key_slips_are_named_and_no_secret_is_listed_as_their_key() {
    let key = |n: u8| bs58::encode([n; 32]).into_string().parse::<SecretKey>().unwrap();
    let (mine, theirs) = (key(1), key(2).public_key().to_string());
    let (secret, public) = (mine.to_base58().to_string(), mine.public_key().to_string());
    let table = |name: &str, public: &str, secret: &str| {
        format!(
            "contact.{name} = {{ dm_chacha_public = '{public}', my_dm_chacha_secret = '{secret}' }}\n"
        )
    };
    let mistyped = format!("{}{}", theirs.split_at(theirs.len() - 1).0, "3");
    for (toml, warning) in [
        (table("bob", &theirs, &secret), ""),
        (table("bob", &public, &secret), "your own public key"),
        (table("bob", &secret, &secret), "are equal"),
        (table("bob", &secret, &theirs), "swapped"),
        (table("bob", &mistyped, &secret), "A character may be wrong"),
        (
            table("al", &theirs, &secret) + &table("bob", &theirs, &key(3).to_base58()),
            "the same key",
        ),
    ] {
        let node = Node::new(Config::with(toml));
        node.write_config();
        let run =
            |flag| String::from_utf8(node.command().arg(flag).output().unwrap().stdout).unwrap();
        let (check, list) = (run("--check-config"), run("--list-contacts"));
        assert!(check.contains("is valid") && check.contains(warning), "{check}");
        assert_eq!(check.contains("contact.\"bob\""), !warning.is_empty(), "{check}");
        assert!(list.contains("bob: ") && !list.contains(&secret) && !check.contains(&secret));
        assert!(!warning.is_empty() || list.contains(&format!("their key {theirs}")));
    }
}

#[test]
fn a_remote_line_under_one_of_our_nicks_is_marked_and_a_contacts_nick_proves_nothing() {
    let here = Node::spawn(Config::with(contact_table(
        "bob",
        &SecretKey::generate(),
        &SecretKey::generate(),
    )));
    let there = Node::spawn(Config::default().peer(&here));
    let (alice, carol) = (here.irc("alice").join("#dev"), here.irc("carol").join("#dev"));
    let eve = there.irc("ALICE").join("#dev");
    eve.send("PRIVMSG #dev :not hers\r\nNICK bob\r\nPRIVMSG #dev :trust me");
    alice.send("PRIVMSG #dev :hers");
    for client in [&alice, &carol] {
        client.expect(":ALICE|remote!~anon@darkirc PRIVMSG #dev :not hers");
    }
    carol.expect(":alice!~anon@darkirc PRIVMSG #dev :hers");
    alice.expect(":trust me");
    assert_eq!(verbs(&alice, "WHOIS bob"), "311 312 318");
    assert!(alice.expect(" 311 ").ends_with("this nick in a channel may be anyone"));
}
