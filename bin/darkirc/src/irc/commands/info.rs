//! What the server says about itself.

use std::collections::HashSet;

use super::context::Context;
use crate::chat::{MAX_NAME_BYTES, fold};
use crate::irc::caps::Cap;
use crate::irc::limits;
use crate::irc::line::{Line, mask};
use crate::irc::shared::Rehashed;
use crate::timestamp::format_time;

const VERSION: &str = concat!("darkirc-", env!("CARGO_PKG_VERSION"));
const MAX_TOKENS_PER_LINE: usize = 13;

const MOTD: [&str; 7] = [
    "This server is your own node of an anonymous peer-to-peer chat network.",
    "Anyone can read a channel that has no secret, and anyone can use any nick.",
    "If a message of yours does not reach a peer, you are told where you wrote it.",
    "To talk in private: /msg KeyServ HELP",
    "To see what is on its way: /msg DeliveryServ STATUS",
    "To find an old message: /quote SEARCH words",
    "For the other commands: /quote HELP",
];

pub(super) fn welcome(context: &mut Context<'_>) {
    context.numeric(
        1,
        &[],
        &format!("Welcome to the DarkIRC network, {}", mask(&context.client.nick)),
    );
    context.numeric(
        2,
        &[],
        &format!("Your host is {}, running version {VERSION}", context.server()),
    );
    context.numeric(
        3,
        &[],
        &format!("This server was started {}", format_time(context.shared.started_ms)),
    );
    context.bare_numeric(4, &[context.server(), VERSION, "i", "bns"]);
    isupport(context);
    lusers(context);
    motd(context);
    context.shared.update_condition(context.hub);
    context.notice(&context.hub.condition.describe());
    for warning in context.hub.shortage.text().into_iter().chain(context.shared.limit_warning()) {
        context.notice(&warning);
    }
}

fn isupport(context: &mut Context<'_>) {
    let (names, targets) = (limits::MAX_NAMES_TARGETS, limits::MAX_TARGETS);
    let has_batches = context.client.viewer().takes_multiline();
    let tokens = format!(
        "AWAYLEN={} CASEMAPPING=ascii CHANLIMIT=#:{} CHANMODES=b,,,ns CHANNELLEN={MAX_NAME_BYTES} CHANTYPES=# \
         CHATHISTORY={} CLIENTTAGDENY=*,-draft/react,-draft/reply,-draft/unreact,-reply MONITOR={} \
         MSGREFTYPES=msgid,timestamp NETWORK=DarkIRC NICKLEN={MAX_NAME_BYTES} \
         PREFIX= SILENCE={} TARGMAX=JOIN:,PART:,NAMES:{names},PRIVMSG:{targets},NOTICE:{targets},WHOIS:1 TOPICLEN={} USERLEN={}",
        limits::MAX_AWAY_BYTES,
        limits::MAX_CHANNELS,
        if has_batches { limits::MAX_PAGE_BATCHES } else { limits::MAX_PAGE_LINES },
        limits::MAX_MONITORED,
        limits::MAX_SILENCED,
        limits::MAX_TOPIC_BYTES,
        limits::MAX_USER_BYTES,
    );
    for tokens in tokens.split(' ').collect::<Vec<_>>().chunks(MAX_TOKENS_PER_LINE) {
        context.numeric(5, tokens, "are supported by this server");
    }
}

pub(super) fn lusers(context: &mut Context<'_>) {
    let locals = || context.hub.present().chain([&*context.client]);
    let nicks = locals().map(|client| fold(&client.nick)).collect::<HashSet<_>>().len();
    let (clients, peers) = (locals().count(), context.shared.setup.graph.status().peers);
    context.numeric(251, &[], &format!("There are {nicks} users and 0 invisible on 1 servers"));
    context.numeric(254, &[&context.hub.rooms.len().to_string()], "channels formed");
    context.numeric(255, &[], &format!("I have {clients} clients and {peers} servers"));
}

pub(super) fn motd(context: &mut Context<'_>) {
    context.numeric(375, &[], &format!("- {} Message of the day -", context.server()));
    for text in MOTD {
        context.numeric(372, &[], &format!("- {text}"));
    }
    context.numeric(376, &[], "End of /MOTD command");
}

pub(super) fn time(context: &mut Context<'_>, _: &Line) {
    context.numeric(391, &[context.server()], &format_time(context.now_ms));
}

pub(super) fn version(context: &mut Context<'_>, _: &Line) {
    context.numeric(351, &[VERSION, context.server()], "Speaks the darkirc 0.5 protocol");
    isupport(context);
}

pub(super) fn info(context: &mut Context<'_>, _: &Line) {
    context.numeric(371, &[], &format!("{VERSION}: {}", env!("CARGO_PKG_DESCRIPTION")));
    context.numeric(
        371,
        &[],
        concat!("Free software under the licence ", env!("CARGO_PKG_LICENSE")),
    );
    context.numeric(374, &[], "End of INFO list");
}

pub(super) fn admin(context: &mut Context<'_>, _: &Line) {
    context.numeric(256, &[context.server()], "Administrative info");
    context.numeric(257, &[], "This node is run by whoever started it.");
    context.numeric(258, &[], "The network has no operators.");
    context.numeric(259, &[], "There is no contact address.");
}

pub(super) fn rehash(context: &mut Context<'_>, _: &Line) {
    let Rehashed { outcome, news } = context.shared.rehash(context.hub);
    match outcome {
        Ok(()) => context.numeric(382, &["config"], "Reloaded the channels, contacts and password"),
        Err(why) if context.client.caps.has(Cap::StandardReplies) => {
            let why = why.split_whitespace().collect::<Vec<_>>().join(" ");
            context.fail(&["REHASH", "INVALID_CONFIG"], &format!("Keeping the old config: {why}"));
        }
        Err(why) => context.notice(&format!("Keeping the old config: {why}")),
    }
    for text in news {
        context.notice(&text);
    }
}
