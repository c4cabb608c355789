//! The phrases that users read.

use std::time::{Duration, SystemTime};

use super::Refusal;

const QUOTE_CHARS: usize = 32;
/// A clock this far off gets events refused, or is about to.
const SKEW_WARNING_MS: u64 = 45_000;

/// The start of `text` in quotes, without control characters, and how many messages follow it.
pub(super) fn quote(text: &str, others: usize) -> String {
    let action = text.strip_prefix("\u{1}ACTION ");
    let mut chars = action.unwrap_or(text).chars().filter(|c| !c.is_control());
    let start: String = chars.by_ref().take(QUOTE_CHARS).collect();
    let ellipsis = if chars.next().is_some() { "..." } else { "" };
    let rest = if others > 0 { format!(" and {others} more") } else { String::new() };
    format!("\"{start}{ellipsis}\"{rest}")
}

/// Such as "1 peer" or "3 peers".
pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A length of time in the largest unit of which it has about two.
pub(super) fn span(ms: u64) -> String {
    let units = [(86_400_000, "day"), (3_600_000, "hour"), (60_000, "minute")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| ms >= size * 3 / 2).unwrap_or((1000, "second"));
    count(ms.saturating_add(size / 2) / size, unit)
}

/// What to say about our clock being `skew_ms` ahead of our peers', if that matters.
pub(super) fn clock_skew(skew_ms: i64) -> Option<String> {
    let direction = if skew_ms > 0 { "ahead of" } else { "behind" };
    let size = Some(skew_ms.unsigned_abs()).filter(|&size| size >= SKEW_WARNING_MS);
    size.map(|size| format!("your clock is {} {direction} your peers'", span(size)))
}

pub(super) fn refusal(refusal: &Refusal) -> String {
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
