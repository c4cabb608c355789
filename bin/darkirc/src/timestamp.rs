//! Times as IRCv3 writes them, and as people read them.

use std::time::{Duration, SystemTime};

/// The last moment that the timestamp format can express.
const MAX_TIME_MS: u64 = 253_402_300_799_999;

pub(crate) fn format_time(ms: u64) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(ms.min(MAX_TIME_MS));
    humantime::format_rfc3339_millis(time).to_string()
}

/// Such as `2026-01-02 03:04 UTC`.
pub(crate) fn format_minute(ms: u64) -> String {
    format!("{:.16} UTC", format_time(ms).replace('T', " "))
}

/// Any time before 1970 is 0. A client may ask from the year 1.
pub(crate) fn parse_time(text: &str) -> Option<u64> {
    if let Some((year, rest)) = text.split_at_checked(4)
        && year.parse().is_ok_and(|year: u16| year < 1970)
    {
        return parse_time(&format!("2000{rest}")).map(|_| 0);
    }
    let time = text.is_ascii().then(|| humantime::parse_rfc3339(text))?.ok()?;
    time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}

/// Reads `timestamp=` and a time.
pub(crate) fn parse_timestamp(param: &str) -> Option<u64> {
    parse_time(param.strip_prefix("timestamp=")?)
}
