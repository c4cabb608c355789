//! `HELP`.

use super::context::Context;
use crate::irc::line::Line;

/// How each command is used, and what it does. A test keeps this in step with the command table.
pub(super) const TOPICS: &[(&str, &str)] = &[
    ("ADMIN", "Says who runs this node."),
    ("AUTHENTICATE <data>", "Gives the node's password by SASL PLAIN."),
    ("AWAY [text]", "Marks you as away, or as back. Only clients of this node see it."),
    ("BATCH <+|-reference> [draft/multiline <target>]", "Sends several lines as one message."),
    ("CAP <LS|LIST|REQ|END>", "Negotiates capabilities."),
    ("CHATHISTORY <LATEST|BEFORE|AFTER|AROUND|BETWEEN|TARGETS> ...", "Fetches a page of history."),
    ("HELP [command]", "Explains a command."),
    ("INFO", "Says what this program is."),
    ("ISON <nick>...", "Lists those that are clients, contacts, or speakers in your channels."),
    (
        "JOIN <#channel>[,...]",
        "Shows a channel, with what you have missed. The network is not told.",
    ),
    ("LIST", "Lists the channels that are joined on this node or named in its config."),
    ("LUSERS", "Counts this node's clients and peers."),
    ("MARKREAD <target> [timestamp=...]", "Gets or moves the read marker that your devices share."),
    ("MODE <target>", "Shows modes. A channel with a secret is +s. There are no operators."),
    ("MONITOR <+|-> <nick>[,...] | C | L | S", "Tells you when ISON's answer changes."),
    ("MOTD", "Shows the message of the day."),
    ("NAMES <#channel>", "Lists this node's clients there, and the nicks that spoke last."),
    ("NICK <nick>", "Changes your nick. Anyone on the network can use any nick."),
    ("NOTICE <target> <text>", "Like PRIVMSG, which is how other nodes show it."),
    ("PART <#channel>[,...] [reason]", "Stops showing a channel."),
    ("PASS <password>", "Gives the node's password."),
    ("PING <token>", "Asks for a PONG."),
    ("PONG <token>", "Answers a PING, and so confirms the lines before it."),
    ("PRIVMSG <target> <text>", "Writes to a channel, a contact, KeyServ or DeliveryServ."),
    ("QUIT [reason]", "Disconnects. The node goes on delivering and receiving."),
    ("REHASH", "Reloads the config and the certificate, and reopens the log."),
    ("SEARCH [#channel] [in:contact] [from:nick] <words>", "Finds old messages."),
    (
        "SILENCE [+|-nick]",
        "Hides a nick's messages on all your devices, or lists whose are hidden.",
    ),
    ("TAGMSG <target>", "Sends a reaction. Other tags, such as typing, are dropped."),
    ("TIME", "Shows the node's clock."),
    ("TOPIC <#channel> [text]", "Shows or sets the topic, on this node only."),
    ("USER <user[@device]> 0 * <real name>", "Registers. Each device is shown what it has missed."),
    ("USERHOST <nick>...", "Shows user and host, which are the same for everybody."),
    ("VERSION", "Shows the version and the limits."),
    ("WHO <mask>", "Lists people."),
    ("WHOIS <nick>", "Says what kind of nick this is."),
];

const NAMES_PER_LINE: usize = 12;

pub(super) fn command_of(usage: &str) -> &str {
    usage.split(' ').next().unwrap_or_default()
}

pub(super) fn help(context: &mut Context<'_>, line: &Line) {
    let subject = line.param(0).to_ascii_uppercase();
    if let Some((usage, purpose)) = TOPICS.iter().find(|(usage, _)| command_of(usage) == subject) {
        show(context, &subject, usage, &[purpose.to_string()]);
    } else if let Some(service) = context.shared.service(&subject) {
        let answer = service.answer(&context.client.device.user, "HELP");
        show(context, service.name(), &format!("/msg {} <command>", service.name()), &answer);
    } else if subject.is_empty() || subject == "INDEX" {
        let names: Vec<_> = TOPICS.iter().map(|(usage, _)| command_of(usage)).collect();
        let mut rows: Vec<_> = names.chunks(NAMES_PER_LINE).map(|row| row.join(" ")).collect();
        rows.push("HELP KeyServ explains how to talk in private.".into());
        rows.push("HELP DeliveryServ explains how to follow your messages.".into());
        show(context, "*", "HELP <command> explains one of these:", &rows);
    } else {
        context.numeric(524, &[line.param(0)], "No help on that. HELP lists the commands");
    }
}

fn show(context: &mut Context<'_>, subject: &str, heading: &str, body: &[String]) {
    context.numeric(704, &[subject], heading);
    for text in body {
        context.numeric(705, &[subject], text);
    }
    context.numeric(706, &[subject], "End of HELP");
}
