//! The sentences that users read. The outbox deals only in the types of `reason`.

use std::time::{Duration, SystemTime};

use darkirc_core::event_graph::proto::NackReason;

use super::Refusal;
use super::reason::{Doubt, Forecast, News, Reason};
use super::receipt::PATIENCE_DAYS;
use super::record::Failure;

const QUOTE_CHARS: usize = 32;
/// A clock this far off gets events refused, or is about to.
const SKEW_WARNING_MS: u64 = 45_000;

/// The start of `text` in quotes, without control characters, and how many messages follow it.
pub(crate) fn quote(text: &str, others: usize) -> String {
    let action = text.strip_prefix("\u{1}ACTION ");
    let words = action.unwrap_or(text).trim_end_matches(char::is_control).replace('\n', " ");
    let mut chars = words.chars().filter(|c| !c.is_control());
    let start: String = chars.by_ref().take(QUOTE_CHARS).collect();
    let ellipsis = if chars.next().is_some() { "..." } else { "" };
    let rest = if others > 0 { format!(" and {others} more") } else { String::new() };
    format!("\"{start}{ellipsis}\"{rest}")
}

/// Such as "1 peer" or "3 peers".
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A length of time in the largest unit of which it has about two.
pub(crate) fn span(ms: u64) -> String {
    let units = [(86_400_000, "day"), (3_600_000, "hour"), (60_000, "minute")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| ms >= size * 3 / 2).unwrap_or((1000, "second"));
    count(ms.saturating_add(size / 2) / size, unit)
}

/// What to say about our clock being `skew_ms` ahead of our peers', if that matters.
pub(crate) fn clock_skew(skew_ms: i64) -> Option<String> {
    let direction = if skew_ms > 0 { "ahead of" } else { "behind" };
    let size = Some(skew_ms.unsigned_abs()).filter(|&size| size >= SKEW_WARNING_MS);
    size.map(|size| format!("your clock is {} {direction} your peers'", span(size)))
}

pub(super) fn news(news: &News) -> String {
    match news {
        News::Pending { text, others, reason: why, forecast: ahead } => {
            let (quote, why) = (quote(text, *others), reason(why));
            let ahead = ahead.map(|it| format!(" {}", forecast(it, "here"))).unwrap_or_default();
            format!("Pending: {quote} ({why}). It is saved, and will be sent.{ahead}")
        }
        News::Delivered { text, others } => format!("Delivered: {}.", quote(text, *others)),
        News::DeliveredAfterAll { text } => format!("Delivered after all: {}.", quote(text, 0)),
        News::LeftBeforeCancel(msgid) => {
            format!("Delivered: message {msgid} had left before you cancelled it.")
        }
        News::Failed { msgid, text, others, reason: why } => {
            let which = if *others == 0 { msgid.to_string() } else { "ALL".to_owned() };
            let (quote, why) = (quote(text, *others), reason(why));
            format!("Failed: {quote} ({why}). To try again: /msg DeliveryServ RETRY {which}")
        }
        News::KeyForgotten(messages) => format!(
            "Cancelled {} that may not have arrived: another user of this node has had KeyServ forget the key.",
            count(*messages, "message")
        ),
        News::Unconfirmed(cause) => format!(
            "Your messages reach a peer, but are not confirmed to go further: {}. They are kept, \
             and offered to new peers. You will be told when that changes.",
            doubt(*cause)
        ),
        News::ConfirmedAgain => "Your messages are being confirmed again.".to_owned(),
    }
}

/// Such as "320 lines wait here, for about 3 minutes."
pub(super) fn forecast(Forecast { messages, wait_ms }: Forecast, place: &str) -> String {
    let verb = if messages == 1 { "waits" } else { "wait" };
    format!("{} {verb} {place}, for about {}.", count(messages, "line"), span(wait_ms))
}

pub(super) fn reason(reason: &Reason) -> String {
    let words = match reason {
        Reason::Parked(why) => return refusal(why),
        Reason::ClockSkew(skew_ms) => return clock_skew(*skew_ms).unwrap_or_default(),
        Reason::Failed { failure: why, attempts } => return failure(why, *attempts),
        Reason::NoPeers => "no peers",
        Reason::Syncing => "still syncing",
        Reason::StoreFailing => "the datastore cannot be written",
        Reason::TooFewPeers => "fewer peers than min_peers",
        Reason::SlotEnding => "waiting for the hour to turn",
        Reason::SlotClosed => "the hour has turned; asking peers what they hold",
        Reason::SpareComing => "waiting for a spare connection over Tor",
        Reason::SpareUnavailable => {
            "waiting for a spare connection, as send = \"strict\" demands; that needs Tor, and a \
             host that answers there"
        }
        Reason::Refused(NackReason::TooOld) => {
            "your clock is behind your peers'; waiting for the hour to turn"
        }
        Reason::Refused(NackReason::NotSynced) => "your peers are still syncing",
        Reason::Refused(NackReason::Busy) => "your peers are busy",
        Reason::Refused(NackReason::Invalid) => "peers refused it",
        Reason::BudgetKept { .. } => {
            "the last of your rate-limit budget is kept for your other conversations"
        }
        Reason::Paced => "sending no faster than peers can relay",
        Reason::NoReceipt => "no peer is known to hold it yet",
    };
    words.to_owned()
}

fn failure(failure: &Failure, attempts: u32) -> String {
    let (what, skew_ms) = match failure {
        Failure::Unsendable(why) => return why.clone(),
        Failure::NotReceived => {
            return format!("the contact's node has given no receipt in {PATIENCE_DAYS} days");
        }
        Failure::SlotClosed { skew_ms } => ("no peer took it before the hour ended", skew_ms),
        Failure::Refused { skew_ms } => ("peers refused it", skew_ms),
    };
    let attempts = count(u64::from(attempts) + 1, "attempt");
    match clock_skew(*skew_ms) {
        Some(skew) => format!("{what}, in {attempts}; {skew}"),
        None => format!("{what}, in {attempts}"),
    }
}

pub(super) fn doubt(doubt: Doubt) -> String {
    let words = match doubt {
        Doubt::ClockSkew(skew_ms) => return clock_skew(skew_ms).unwrap_or_default(),
        Doubt::Flooding => "send = \"flood\" gives them to every peer, which leaves none to ask",
        Doubt::TooFewDialled => {
            "that takes two peers that your node has dialled, and it has fewer, as is normal on a \
             small network"
        }
        Doubt::NoEcho => {
            "none has come back through another peer, so your peers may be dropping them, or be \
             cut off from each other"
        }
    };
    words.to_owned()
}

fn refusal(refusal: &Refusal) -> String {
    match refusal {
        Refusal::BudgetExhausted { until_ms } => {
            let of_day = Duration::from_millis(until_ms % 86_400_000);
            let time =
                humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + of_day).to_string();
            let clock = time.get(11..16).unwrap_or_default();
            format!("your rate-limit budget is used up until {clock} UTC")
        }
        Refusal::Unavailable(why) => why.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn phrases_are_plain() {
        assert_eq!(quote("\u{1}ACTION waves\r\n\u{1}", 2), "\"waves\" and 2 more");
        assert_eq!(quote(&"é".repeat(33), 0), format!("\"{}...\"", "é".repeat(32)));
        assert_eq!(clock_skew(179_000).unwrap(), "your clock is 3 minutes ahead of your peers'");
        assert_eq!(clock_skew(-50_000).unwrap(), "your clock is 50 seconds behind your peers'");
        assert_eq!(clock_skew(44_000), None);
        let budget = Refusal::BudgetExhausted { until_ms: 1_798_164_600_000 };
        assert_eq!(refusal(&budget), "your rate-limit budget is used up until 02:10 UTC");
    }
}
