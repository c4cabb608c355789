//! What `KeyServ` says unasked.

use super::invite::Invite;
use super::pairs::{NewSecret, News, Refusal};
use crate::delivery::{quote, span};

/// Goes to whoever writes under a retired secret. darkirc 0.5.1 shows it too.
pub(super) const WARNING: &str = "You are writing with this channel's old secret. It was rotated, and \
                                  those who have the new one do not see your messages. Ask a member \
                                  for a new invite.";

pub(super) fn news(name: &str, news: News) -> String {
    match news {
        News::Ready => format!(
            "Your conversation with {name} is ready: /query {name}. To be sure who has the other end, \
             compare codes: /msg KeyServ VERIFY {name}"
        ),
        News::Refused(Refusal::Used) => format!(
            "The invite from {name} was refused: it has been used by someone else. Tell {name}, and \
             ask for a new one."
        ),
        News::Refused(Refusal::Expired) => {
            format!("The invite from {name} was refused: it had expired. Ask for a new one.")
        }
        News::TurnedAway(Refusal::Used) => format!(
            "Someone tried your invite for {name} after it had been used, and was refused. One of the \
             two may be an impostor, so compare codes: /msg KeyServ VERIFY {name}"
        ),
        News::TurnedAway(Refusal::Expired) => format!(
            "Someone tried your invite for {name} after it had expired, and was refused. For a new one: \
             /msg KeyServ INVITE {name}"
        ),
        News::Unanswered => format!(
            "The node of {name} has not answered in about 30 days, and is no longer asked. FORGET \
             {name}, and ask for a new invite."
        ),
        News::Renewing => format!(
            "The session with {name} is being renewed, as happens after one of you restores a backup. \
             What could not be read will be sent again."
        ),
        News::Receipts(true) => format!("{name} gives receipts again."),
        News::Receipts(false) => format!(
            "{name} has switched receipts off, so your messages are not sent again for want of one. If \
             their node is off for over a day, it misses them."
        ),
    }
}

pub(super) fn rotated(contact: &str, channel: &str) -> String {
    format!(
        "{contact} has rotated the secret of {channel}. You have the new one, and keep the history."
    )
}

pub(super) fn rotated_from_retired(contact: &str, channel: &str) -> String {
    format!(
        "{contact} has rotated an old secret of {channel}, which changes nothing here. Either they have \
         been left out, or two members rotated at once. If they belong, one of you gives the other an invite: INVITE {channel}"
    )
}

pub(super) fn unknown_secret(contact: &str, new: &NewSecret, now_ms: u64) -> String {
    let NewSecret { channel, secret, rotated_ms, .. } = new.clone();
    let word = Invite::to_channel(&channel, secret, rotated_ms, now_ms).word();
    format!(
        "{contact} has sent you a secret for {channel}. It does not follow from one that you use, so \
         nothing has changed. To use it:\n/msg KeyServ ACCEPT {word}"
    )
}

pub(super) fn own_stale(channel: &str, text: &str) -> String {
    format!(
        "Your message {} went to {channel} under its old secret, so those who had the new one did not \
         see it. Write it again.",
        quote(text, 0)
    )
}

pub(super) fn maybe_stale(channel: &str, ago_ms: u64) -> String {
    format!(
        "{channel} has a new secret here. If others changed theirs earlier, they have not seen what you \
         wrote since then. You last wrote there {} ago.",
        span(ago_ms)
    )
}

pub(super) fn others_stale(channel: &str) -> String {
    format!(
        "Someone has written to {channel} with an old secret. It is not shown, and a warning goes back under that secret."
    )
}
